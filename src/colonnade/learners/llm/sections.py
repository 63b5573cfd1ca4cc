"""An LLM's config, checked before any data or model is read."""

import logging
from collections.abc import Mapping
from typing import Any

from colonnade.config.components import without_machinery
from colonnade.config.config import Config
from colonnade.config.features import FeatureResolver, InputConfig, OutputConfig
from colonnade.config.preprocessing import resolve_preprocessing
from colonnade.config.trainer import TrainerConfig, resolve_trainer
from colonnade.config.validation import mapping, validated
from colonnade.errors import ConfigError, quote, suggest
from colonnade.learners.llm import adapters, outputs, template
from colonnade.learners.llm.options import Chooser, Input, LlmPreprocessing, LlmTrainerConfig, Rows, Writer
from colonnade.learners.llm.prompts import arrange

__all__ = ["arrange", "needs_table", "resolve", "schemas"]

logger = logging.getLogger("colonnade")

TRAINER = {
    "epochs": 3,
    "batch_size": 8,
    "eval_batch_size": 16,
    "early_stop": 2,
    "use_mixed_precision": False,
    "learning_rate_scheduler": {"decay": "linear", "warmup_fraction": 0.03},
    "gradient_clipping": {"clipglobalnorm": 1.0},
}
ADAPTER_RATE, FULL_RATE = 3e-4, 3e-5
TRAINING_KEYS = ("epochs", "train_steps", "learning_rate")
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "typical_p")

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
    if raw.get("defaults"):
        raise ConfigError("defaults: an LLM has one output and one prompt. Set the keys on the features.")
    options = options | {
        "adapter": adapters.resolve(options["adapter"]),
        "generation": _generation(options["generation"]),
    }
    entries = raw.get("output_features")
    if not isinstance(entries, list | tuple) or len(entries) != 1:
        raise ConfigError(
            "output_features: an LLM has one output, as in [{name: answer, type: text}]. For several "
            "values at once, give it a decoder.json_schema."
        )
    output = outputs.resolve(entries[0], options, FeatureResolver({}, {}))
    inputs = _inputs(raw.get("input_features"), options["prompt"], output)
    _check_examples(options["prompt"]["examples"], inputs, output)
    trainer = _trainer(mapping(raw.get("trainer"), "trainer"), options)
    rows = without_machinery(mapping(raw.get("preprocessing"), "preprocessing"), "preprocessing")
    rows["split"] = resolve_preprocessing({"split": rows.get("split")}).split
    return Config("llm", options, inputs, [output], None, trainer, validated(Rows, rows, "preprocessing"))


def fine_tunes(config: Config) -> bool:
    """Return whether the config trains any weight, rather than only prompting the model."""
    return isinstance(config.trainer, LlmTrainerConfig) and config.trainer.type == "finetune"


def needs_table(config: Config) -> str | None:
    """Return why the config can't predict without training on a table, or None if it can."""
    [output] = config.output_features
    if fine_tunes(config):
        return "Fine-tuning needs a table: train it first."
    if output.type != "text" and not output.decoder["labels"]:
        return "List its labels in output_features[0].decoder.labels, or train it on a table that has them."
    return "Calibration needs a table: train it first." if output.calibration else None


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


def _inputs(entries: Any, prompt: Mapping[str, Any], output: OutputConfig) -> list[InputConfig]:
    """Return the declared inputs, and then the template's other columns as text inputs."""
    if not isinstance(entries, list | tuple | None):
        raise ConfigError("input_features: should be a list, as in [{name: question, type: text}].")
    declared = [_input(entry, f"input_features[{at}]") for at, entry in enumerate(entries or ())]
    named = template.names(template.parse(prompt["template"] or f"{{{template.SAMPLE}}}"))
    if template.TASK in named and not prompt["task"]:
        raise ConfigError("prompt.template has {__task__}, so give a prompt.task.")
    if output.type == "text" and (template.LABELS in named or "{__labels__}" in (prompt["task"] or "")):
        raise ConfigError("prompt: {__labels__} is for a category or binary output. Remove it.")
    if template.CONTEXT in named and not prompt["examples"]:
        raise ConfigError("prompt.template has {__context__}, the place of prompt.examples. Give some.")
    columns = [name for name in named if name not in template.RESERVED]
    if output.column in columns:
        raise ConfigError(
            f"prompt.template: {quote(output.column)} is the output, so it would give the answer away. "
            "Remove it: the answer follows the prompt."
        )
    unused = [each for each in declared if template.SAMPLE not in named and each.name not in columns]
    if unused and columns and len(declared) == 1:  # Ludwig's way: the one input stands for the whole prompt.
        path = "input_features[0]"
        if declared[0].preprocessing != LlmPreprocessing().model_dump():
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
    inputs = declared + [_input({"name": name}, "prompt.template") for name in columns if name not in known]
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


def _trainer(given: dict[str, Any], options: Mapping[str, Any]) -> TrainerConfig:
    given = without_machinery(given, "trainer", LlmTrainerConfig.model_fields)
    automatic = ("epochs", "batch_size", "eval_batch_size", "type")
    given = {
        key: value for key, value in given.items() if key not in automatic or value not in ("auto", None)
    }
    defaults: dict[str, Any] = TRAINER | {"learning_rate": ADAPTER_RATE if options["adapter"] else FULL_RATE}
    if isinstance(bound := given.get("max_batch_size"), int) and bound > 0:
        defaults["batch_size"] = min(defaults["batch_size"], bound)
    asks = options["adapter"] or given.keys() & {*TRAINING_KEYS, "optimizer"}
    kind = given.setdefault("type", "finetune" if asks else "none")
    trainer = resolve_trainer(given, defaults, LlmTrainerConfig)
    if kind == "none":
        changed = [f"trainer.{key}" for key in TRAINING_KEYS if getattr(trainer, key) != defaults.get(key)]
        for key in ["adapter"] if options["adapter"] else changed:
            raise ConfigError(f"{key}: with trainer.type none, nothing is trained. Remove one of the two.")
    elif options["quantization"] and not options["adapter"]:
        raise ConfigError("quantization: quantized weights can't be trained. Add an adapter, or remove it.")
    return trainer
