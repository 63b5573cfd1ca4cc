"""An LLM's config, checked before any data or model is read."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from colonnade.config.components import without_machinery
from colonnade.config.config import Config
from colonnade.config.features import FeatureResolver, InputConfig, OutputConfig, check_defaults
from colonnade.config.preprocessing import resolve_preprocessing
from colonnade.config.validation import mapping, overlay, typed, validated
from colonnade.errors import ConfigError, quote, suggest
from colonnade.learners.llm import adapters, ludwig, outputs, template, trainer_section
from colonnade.learners.llm.options import Chooser, Input, LlmPreprocessing, LlmTrainerConfig, Rows, Writer
from colonnade.learners.llm.prompts import arrange

__all__ = ["arrange", "needs_table", "resolve", "schemas"]

logger = logging.getLogger("colonnade")

INPUT_PARTS, OUTPUT_PARTS = ("preprocessing", "encoder"), ("decoder", "loss")
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "typical_p")
SENTENCE_MODELS, DEFAULT_SENTENCE_MODEL = "sentence-transformers", "all-MiniLM-L6-v2"

schemas = {
    "input_features": Input,
    "decoders": {"text": Writer, "category": Chooser, "binary": Chooser},
    "trainer": LlmTrainerConfig,
    "preprocessing": Rows,
}


def resolve(raw: Mapping[str, Any], options: dict[str, Any]) -> Config:
    """Check an LLM's config as it was written, and return it with its defaults.

    `options` holds the model type's own top-level keys.
    """
    if options["adapter"] and options["adapters"]:
        raise ConfigError("adapters: give this section or adapter, not both.")
    if options["is_multimodal"]:
        raise ConfigError("is_multimodal: a prompt is text. For images, use an image input without an LLM.")
    named = options["adapters"]
    options = options | {
        "base_model": ludwig.full_name(options["base_model"]),
        "prompt": options["prompt"] | {"retrieval": _retrieval(options["prompt"]["retrieval"])},
        "adapter": adapters.resolve(ludwig.one_adapter(named) if named else options["adapter"]),
        "adapters": None,
        "model_parameters": _model_parameters(options["model_parameters"]),
        "generation": _generation(options["generation"]),
    }
    defaults = _defaults(raw.get("defaults"))
    entries = raw.get("output_features")
    if not isinstance(entries, list | tuple) or len(entries) != 1:
        raise ConfigError(
            "output_features: an LLM has one output, as in [{name: answer, type: text}]. For several "
            "values at once, give it a decoder.json_schema."
        )
    output = outputs.resolve(
        _under(defaults, entries[0], outputs.PATH, OUTPUT_PARTS), options, FeatureResolver({}, {})
    )
    inputs = _inputs(raw.get("input_features"), options["prompt"], output, defaults)
    _check_examples(options["prompt"]["examples"], inputs, output)
    trainer = trainer_section.resolve(mapping(raw.get("trainer"), "trainer"), options, inputs, output)
    _check_adapter(options, trainer)
    if trainer.type == "none" and (options["model_parameters"] or {}).get("neftune_noise_alpha"):
        raise ConfigError("model_parameters.neftune_noise_alpha is for training. Fine-tune, or remove it.")
    rows = without_machinery(mapping(raw.get("preprocessing"), "preprocessing"), "preprocessing")
    rows["split"] = resolve_preprocessing({"split": rows.get("split")}).split
    return Config("llm", options, inputs, [output], None, trainer, validated(Rows, rows, "preprocessing"))


def fine_tunes(config: Config) -> bool:
    """Return whether the config trains any weight, rather than only prompting the model."""
    return isinstance(config.trainer, LlmTrainerConfig) and config.trainer.type != "none"


def needs_table(config: Config) -> str | None:
    """Return why the config can't predict without training on a table, or None if it can."""
    [output] = config.output_features
    if fine_tunes(config):
        return "Fine-tuning needs a table: train it first."
    if config.model_options["prompt"]["retrieval"]:
        return "Retrieval takes its examples from a table: train it first."
    if output.type != "text" and not output.decoder["labels"]:
        return "List its labels in output_features[0].decoder.labels, or train it on a table that has them."
    return "Calibration needs a table: train it first." if output.calibration else None


def _retrieval(given: dict[str, Any] | None) -> dict[str, Any] | None:
    if given is None or not any(given.values()):
        return None
    path, name = "prompt.retrieval", given["model_name"]
    if given["type"] is None:
        raise ConfigError(f"{path}.type: this key is required. It is random or semantic.")
    if given["index_name"]:
        raise ConfigError(f"{path}.index_name: the index is saved in the model, and has no name. Remove it.")
    if given["type"] == "random" and name:
        raise ConfigError(f"{path}.model_name is for the type semantic. Remove it.")
    if given["type"] == "semantic":
        name = name or DEFAULT_SENTENCE_MODEL
        # sentence-transformers takes a name with no owner for one of its own.
        name = name if "/" in name or Path(name).expanduser().is_dir() else f"{SENTENCE_MODELS}/{name}"
    return {"type": given["type"], "k": given["k"] or 1, "model_name": name}


def _model_parameters(given: dict[str, Any] | None) -> dict[str, Any] | None:
    if given is None:
        return None
    path = "model_parameters.rope_scaling"
    scaling = {key: value for key, value in (given["rope_scaling"] or {}).items() if value is not None}
    scaling = ludwig.renamed(scaling, {"type": "rope_type"}, path)
    for key in sorted({"rope_type", "factor"} - scaling.keys()) if scaling else ():
        raise ConfigError(f"{path}.{key}: this key is required.")
    return given | {"rope_scaling": scaling or None}


def _check_adapter(options: Mapping[str, Any], trainer: LlmTrainerConfig) -> None:
    adapter = options["adapter"] or {}
    if options["quantization"] and adapters.merges_into_base(adapter):
        raise ConfigError(
            "adapter.postprocessor: quantized weights would round the adapter away. Remove it, and merge "
            "with `export --format transformers`, which takes the unquantized ones."
        )
    if options["quantization"] and (start := adapter.get("init_lora_weights")) in ("loftq", "corda"):
        raise ConfigError(
            f"quantization: init_lora_weights {start} needs the unquantized weights. Remove one."
        )
    if (
        options["quantization"]
        and adapter.get("type") in adapters.UNQUANTIZED[options["quantization"]["bits"]]
    ):
        raise ConfigError(f"quantization: the adapter {adapter['type']} needs unquantized weights. Use lora.")
    if adapter.get("type") in adapters.VIRTUAL and options["generation"]["num_beams"] > 1:
        raise ConfigError("generation.num_beams: beams can't follow a learned prompt. Remove the key.")
    if adapter.get("type") == "prefix_tuning" and trainer.enable_gradient_checkpointing:
        raise ConfigError(
            "trainer.enable_gradient_checkpointing: recomputed layers take no prefix. Remove the key."
        )


def _defaults(given: Any) -> dict[str, dict[str, Any]]:
    """Check the `defaults` section, and return it by type."""
    defaults = check_defaults(given)
    for kind in defaults:  # Even those of a type that no input has.
        _input(_under(defaults, {"name": kind, "type": kind}, "defaults", INPUT_PARTS), f"defaults.{kind}")
    return defaults


def _under(defaults: Mapping[str, Any], entry: Any, path: str, parts: tuple[str, ...]) -> dict[str, Any]:
    """Return a feature's entry, with these parts laid over the `defaults` of its type."""
    section = mapping(entry, path)
    kind = str(section.get("type", "text"))
    shared = defaults.get(kind, {})
    return section | {
        part: overlay(
            typed(shared[part], f"defaults.{kind}.{part}"), typed(section.get(part), f"{path}.{part}")
        )
        for part in parts
        if part in shared
    }


def _generation(given: dict[str, Any]) -> dict[str, Any]:
    own, stops = dict(given), given["stop_strings"]
    own["stop_strings"] = [stops] if isinstance(stops, str) else stops
    if "" in own["stop_strings"]:
        raise ConfigError("generation.stop_strings: one of them is empty. Remove it.")
    if (own["min_new_tokens"] or 0) > own["max_new_tokens"]:
        raise ConfigError("generation.min_new_tokens is above generation.max_new_tokens. Lower it.")
    beams, chosen = own["num_beams"] > 1, [key for key in SAMPLING if own[key] is not None]
    if beams and own["do_sample"]:
        raise ConfigError("generation.do_sample: beams don't sample. Remove it, or generation.num_beams.")
    if not beams and (own["length_penalty"] != 1 or own["early_stopping"]):
        key = "early_stopping" if own["early_stopping"] else "length_penalty"
        raise ConfigError(f"generation.{key} is for beams. Remove it, or set generation.num_beams.")
    wanted = bool(chosen) if own["do_sample"] is None else own["do_sample"]
    own["do_sample"] = wanted and not beams and own["temperature"] != 0
    if not own["do_sample"]:
        if idle := [key for key in chosen if own[key]]:
            how = "beams don't sample" if beams else "generation is greedy"
            logger.warning(f"generation: {', '.join(idle)} will have no effect, since {how}.")
        own |= dict.fromkeys(SAMPLING)
    return own


def _inputs(
    entries: Any, prompt: Mapping[str, Any], output: OutputConfig, defaults: Mapping[str, Any]
) -> list[InputConfig]:
    """Return the declared inputs, and then the template's other columns as text inputs."""
    if not isinstance(entries, list | tuple | None):
        raise ConfigError("input_features: should be a list, as in [{name: question, type: text}].")

    def resolved(entry: Any, path: str) -> InputConfig:
        return _input(_under(defaults, entry, path, INPUT_PARTS), path)

    declared = [resolved(entry, f"input_features[{at}]") for at, entry in enumerate(entries or ())]
    named = template.names(template.parse(prompt["template"] or f"{{{template.SAMPLE}}}"))
    if template.TASK in named and not prompt["task"]:
        raise ConfigError("prompt.template has {__task__}, so give a prompt.task.")
    if output.type == "text" and (template.LABELS in named or "{__labels__}" in (prompt["task"] or "")):
        raise ConfigError("prompt: {__labels__} is for a category or binary output. Remove it.")
    if template.CONTEXT in named and not (prompt["examples"] or prompt["retrieval"]):
        raise ConfigError("prompt.template has {__context__}, so give prompt.examples or prompt.retrieval.")
    columns = [name for name in named if name not in template.RESERVED]
    if output.column in columns:
        raise ConfigError(
            f"prompt.template: {quote(output.column)} is the output, so it would give the answer away. "
            "Remove it: the answer follows the prompt."
        )
    unused = [each for each in declared if template.SAMPLE not in named and each.name not in columns]
    if unused and columns and len(declared) == 1:  # Ludwig's way: the one input stands for the whole prompt.
        path = "input_features[0]"
        if declared[0].preprocessing != resolved({"name": "x", "type": declared[0].type}, path).preprocessing:
            raise ConfigError(
                f"{path}.preprocessing: the template doesn't name {quote(declared[0].name)}. List its own "
                "columns as inputs, or bound the prompt with preprocessing.global_max_sequence_length."
            )
        logger.info(f"{path}: the template doesn't name {quote(declared.pop().name)}, so it isn't read.")
    elif unused:
        raise ConfigError(
            f"input_features[{declared.index(unused[0])}]: prompt.template has no {{{unused[0].name}}}. "
            "Add it there, or remove the input."
        )
    known = {each.name for each in declared}
    inputs = declared + [resolved({"name": name}, "prompt.template") for name in columns if name not in known]
    if not inputs:
        raise ConfigError("input_features: list a column, or name one in prompt.template, as in {question}.")
    return inputs


def _input(entry: Any, path: str) -> InputConfig:
    section = without_machinery(mapping(entry, path), path)
    for key in ("name", "column"):
        if isinstance(section.get(key), int):
            section[key] = str(section[key])
    own = validated(Input, section, path)
    return InputConfig(
        name=own.name,
        type=own.type,
        column=own.column or own.name,
        preprocessing=(own.preprocessing or LlmPreprocessing()).model_dump(),
        encoder={"type": "passthrough"},
    )


def _check_examples(examples: list[dict[str, Any]], inputs: list[InputConfig], output: OutputConfig) -> None:
    columns = list(dict.fromkeys(each.column for each in (*inputs, output)))
    for at, example in enumerate(examples):
        for key in example.keys() - set(columns):
            raise ConfigError(
                f"prompt.examples[{at}].{key}: the prompt has no such column. {suggest(key, columns)}"
            )
        for key in [name for name in columns if name not in example] or [output.column]:
            if example.get(key) is None:
                raise ConfigError(f"prompt.examples[{at}].{key}: this key is required.")
