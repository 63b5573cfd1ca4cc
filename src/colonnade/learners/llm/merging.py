"""A folder that plain transformers loads, with the adapter merged into the weights."""

import logging
import shutil
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from colonnade.errors import ConfigError
from colonnade.features.layout import Layout
from colonnade.learners.llm.adapters import MERGEABLE
from colonnade.learners.llm.tokens import to_ids
from colonnade.learners.neural.predictor import build_network
from colonnade.system import hub

logger = logging.getLogger("colonnade")

CHECKED_TOKENS = 256


def write_merged(network: Any, folder: Path, codes: Tensor | None) -> dict[str, Any]:
    """Write the merged model to `folder`, load it as a user would, and return the check's findings.

    The check compares the next token's probabilities after the prompts in `codes`, or after a blank prompt.
    """
    options = network.config.model_options
    if options["adapter"] and (kind := options["adapter"]["type"]) not in MERGEABLE:
        raise ConfigError(
            f"The adapter {kind} changes no weight, so it can't be merged into a model that plain "
            "transformers runs. Keep the saved model, or train an adapter such as lora."
        )
    if options["quantization"]:
        logger.warning("The export has the base's weights unquantized, so its answers may differ a little.")
    config = replace(network.config, model_options=options | {"quantization": None})
    layout = Layout.of(config)
    layout.load_state(network.layout.state())
    own: Any = build_network(config, layout)  # Merging changes the weights, so it is done on a copy.
    own.load_state_dict(network.state_dict())
    prompts = [own.prompts.blank()] if codes is None else to_ids(codes)
    rows = [torch.tensor([row[-CHECKED_TOKENS:]]) for row in prompts]
    with hub.transformers() as library, warnings.catch_warnings(action="ignore"), torch.no_grad():
        before = _next_tokens(own.model, rows)
        merged = own.tuner[0].merge_and_unload() if own.tuner else own.model
        merged.generation_config = library.GenerationConfig(
            eos_token_id=own.prompts.style.stops, pad_token_id=own.prompts.style.end
        )
        merged.save_pretrained(folder)
        own.prompts.base.tokenizer.save_pretrained(folder)
        for path in folder.glob("*.safetensors"):  # safetensors makes its files private.
            shutil.copymode(folder / "config.json", path)
        settings = {"dtype": merged.dtype, "trust_remote_code": own.prompts.base.trusted}
        del own, merged
        after = _next_tokens(library.AutoModelForCausalLM.from_pretrained(folder, **settings), rows)
    return {
        "ran_by": f"transformers {library.__version__}",
        "rows": len(rows),
        "largest_error": float((after - before).abs().max()),
        "bound": 1e-3 if options["dtype"] == "float32" else 0.1,
    }


def _next_tokens(model: Any, rows: list[Tensor]) -> Tensor:
    return torch.cat([model(input_ids=row).logits[:, -1].float().softmax(1) for row in rows])
