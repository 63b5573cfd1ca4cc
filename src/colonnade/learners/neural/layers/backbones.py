"""The networks of transformers, loaded from a hub name or a folder, or rebuilt from a saved description."""

import json
from typing import Any, Literal

import torch
from torch import nn

from colonnade.errors import quote
from colonnade.system import hub

Modality = Literal["text", "vision", "audio"]

INPUTS = {"text": "input_ids", "vision": "pixel_values", "audio": "input_features"}
KINDS = {"text": "a text model", "vision": "an image model", "audio": "a Whisper model"}
# Keys that could make transformers fetch or run code, and those that describe only the model's origin.
DROPPED = (
    "auto_map",
    "custom_pipelines",
    "quantization_config",
    "_name_or_path",
    "dtype",
    "torch_dtype",
    "transformers_weights",
)


def _plain(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: _plain(item)
        for key, item in value.items()
        if key not in DROPPED and "_implementation" not in key
    }


def _config(library: Any, described: dict[str, Any]) -> Any:
    return library.AutoConfig.for_model(**_plain(described))


def _encoder(model: Any) -> Any:
    """Return the model's encoder if it also has a decoder, as T5 and Whisper do, and else the whole model."""
    return model.encoder if hasattr(model, "encoder") and hasattr(model, "decoder") else model


def load(name: str, modality: Modality, weights: bool) -> tuple[nn.Module, dict[str, Any]]:
    """Load a model by its hub name or folder. Without `weights`, only its architecture is read.

    Returns the network in float32, and the JSON values from which `rebuild` makes one like it.
    """
    path, missing = hub.located(name), []
    with hub.transformers() as library:
        with hub.reading(name, "architecture"):
            whole = library.AutoConfig.from_pretrained(path, trust_remote_code=False)
            own = getattr(whole, f"{modality}_config", None) or whole  # CLIP holds two networks.
            described = _plain(json.loads(own.to_json_string(use_diff=False)))
            config = _config(library, described)
            reads = getattr(library.MODEL_MAPPING[type(config)], "main_input_name", None)
        is_whisper = config.model_type == "whisper"
        if is_whisper != (modality == "audio") or (not is_whisper and reads != INPUTS[modality]):
            raise hub.refused(
                name, f"is not {KINDS[modality]}: it is of the type {quote(config.model_type)}."
            )
        # Left to itself, transformers would ask a web service to convert a pickle.
        if weights and not hub.has_safetensors(name):
            raise hub.refused(
                name,
                "has no safetensors weights. Pickled ones are not read: load them with transformers, call "
                "save_pretrained, and give that folder.",
            )
        with hub.reading(name, "safetensors weights" if weights else "architecture"):
            settings = {"trust_remote_code": False, "dtype": torch.float32}
            if weights:
                model, report = library.AutoModel.from_pretrained(
                    path, config=config, use_safetensors=True, output_loading_info=True, **settings
                )
                absent = {id(each) for key, each in model.named_parameters() if key in report["missing_keys"]}
                missing = [key for key, each in _encoder(model).named_parameters() if id(each) in absent]
            else:
                model = library.AutoModel.from_config(config, **settings)
    if lacking := [key for key in missing if "pooler" not in key and "mask_token" not in key]:
        raise hub.refused(
            name, f"lacks {len(lacking):,} of its network's weights, such as {quote(lacking[0])}."
        )
    # A pooler that wasn't trained would be random.
    return _encoder(model), {"config": described, "pooler": not any("pooler" in key for key in missing)}


def rebuild(architecture: dict[str, Any]) -> nn.Module:
    """Make a network with random weights from what `load` described. It reads no file and needs no hub."""
    with hub.transformers() as library:
        config = _config(library, architecture["config"])
        return _encoder(library.AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32))
