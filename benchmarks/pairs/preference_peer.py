"""TRL's losses in the first steps of DPO, ORPO and KTO, on the tiny model that the tests keep.

    python benchmarks/pairs/preference_peer.py

Run it in an environment that has TRL. preference_ours.py is the same on Colonnade, and
`tests/learners/llm/test_preference.py` holds the figures that this prints.
"""

import json
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1", TRL_EXPERIMENTAL_SILENCE="1")

import datasets
import transformers
import trl
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

SAVED = Path(__file__).parents[2] / "tests/learners/llm/saved"
ROWS = json.loads((SAVED / "preferences.json").read_text())
STEPS = {
    "num_train_epochs": 4,
    "optim": "sgd",
    "learning_rate": 0.02,
    "lr_scheduler_type": "constant",
    "max_grad_norm": 0.0,
    "per_device_train_batch_size": 64,
    "logging_steps": 1,
    "save_strategy": "no",
    "report_to": [],
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "disable_tqdm": True,
}
KTO = {"beta": 0.3, "desirable_weight": 1.5, "undesirable_weight": 0.75}
RUNS = {
    "dpo": (trl.DPOTrainer, trl.DPOConfig, {"beta": 0.3}),
    "ipo": (trl.DPOTrainer, trl.DPOConfig, {"beta": 0.3, "loss_type": "ipo"}),
    "orpo": (ORPOTrainer, ORPOConfig, {"beta": 0.3}),
    "kto pairs": (trl.KTOTrainer, trl.KTOConfig, KTO),
    "kto labels": (trl.KTOTrainer, trl.KTOConfig, KTO),
}


def table(name: str, tokenizer: Any) -> datasets.Dataset:
    """Return the rows in TRL's plain format, with the chat's markup written into each prompt."""
    turns = [[{"role": "user", "content": text}] for text in ROWS["question"]]
    prompts = [
        tokenizer.apply_chat_template(own, tokenize=False, add_generation_prompt=True) for own in turns
    ]
    if name == "kto labels":
        return datasets.Dataset.from_dict(
            {"prompt": prompts, "completion": ROWS["chosen"], "label": ROWS["label"]}
        )
    return datasets.Dataset.from_dict(
        {"prompt": prompts, "chosen": ROWS["chosen"], "rejected": ROWS["rejected"]}
    )


def losses(name: str) -> list[float]:
    """Train on all rows at once, and return the loss of each step."""
    trainer_class, config_class, settings = RUNS[name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(SAVED / "base")
    model, reference = (transformers.AutoModelForCausalLM.from_pretrained(SAVED / "base") for _ in range(2))
    # KTO pairs each prompt with the answer before it, so both sides must keep the rows in one order.
    in_order = mock.patch.object(datasets.Dataset, "shuffle", lambda rows, **_: rows)
    with tempfile.TemporaryDirectory() as folder, in_order:
        trainer = trainer_class(
            model=model,
            args=config_class(output_dir=folder, **STEPS, **settings),
            train_dataset=table(name, tokenizer),
            processing_class=tokenizer,
            **({} if name == "orpo" else {"ref_model": reference}),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return [round(entry["loss"], 6) for entry in trainer.state.log_history if "loss" in entry]


if __name__ == "__main__":
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    print(f"TRL {trl.__version__}")
    for name in RUNS:
        print(f"{name}: {losses(name)}")
