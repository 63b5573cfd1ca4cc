"""An LLM's one output in the config: text that it writes, or labels that it chooses from."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from colonnade.config.components import without_machinery
from colonnade.config.features import TOKEN_LOSS, FeatureResolver, OutputConfig, resolve_metric
from colonnade.config.validation import mapping, typed, validated
from colonnade.errors import ConfigError, quote, suggest
from colonnade.learners.llm import constraints
from colonnade.learners.llm.matching import has_patterns
from colonnade.learners.llm.options import Chooser, GenerationOptions, LlmPreprocessing, Match, Writer
from colonnade.tables.parse.labels import label_key

logger = logging.getLogger("colonnade")

PATH = "output_features[0]"
LOSSES = {"text": TOKEN_LOSS, "category": "softmax_cross_entropy", "binary": "binary_weighted_cross_entropy"}
TEXT_METRICS = ("exact_match", "rouge1_fmeasure", "rouge2_fmeasure", "rougeL_fmeasure", "bleu")


def resolve(entry: Any, options: dict[str, Any], resolver: FeatureResolver) -> OutputConfig:
    """Check the config's entry for the output, and return it with its defaults.

    For an output whose labels are scored, it also resets `options["generation"]`, which has no effect there.
    """
    section = mapping(entry, PATH)
    if (kind := section.get("type")) not in tuple(LOSSES):
        raise ConfigError(
            f"{PATH}.type: an LLM's output is text, category or binary, not {quote(kind)}. For a number, "
            "use text with a decoder.regex."
        )
    decoder = without_machinery(typed(section.pop("decoder", None), f"{PATH}.decoder"), f"{PATH}.decoder")
    reading = mapping(section.pop("preprocessing", None), f"{PATH}.preprocessing")
    loss = typed(section.get("loss"), f"{PATH}.loss")
    if loss.get("type") == "next_token_softmax_cross_entropy":  # Ludwig's name.
        del loss["type"]
    if kind == "text":
        output = _text(
            resolver.output(section | {"loss": loss}, PATH), decoder, reading, options["generation"]
        )
    else:
        vocabulary = reading.pop("vocab", None)
        fallback = reading.pop("fallback_label", None)
        if fallback is not None and decoder.setdefault("fallback_label", fallback) != fallback:
            raise ConfigError(f"{PATH}: its two fallback_label keys differ. Keep the decoder's.")
        output = resolver.output(section | {"loss": loss, "preprocessing": reading}, PATH)
        output.decoder = _chooser(decoder, vocabulary, output)
        plain = GenerationOptions(do_sample=False).model_dump(mode="json")
        if options["generation"] != plain and not has_patterns(output.decoder):
            logger.warning(f"generation has no effect on a {kind} output, whose labels are scored.")
            options["generation"] = plain
    _check_plain(output, resolver.output({"name": output.name, "type": kind}, PATH))
    return output


def _check_plain(output: OutputConfig, plain: OutputConfig) -> None:
    for key in ("dependencies", "reduce_input", "reduce_dependencies", "source"):
        if getattr(output, key) != getattr(plain, key):
            raise ConfigError(f"{PATH}.{key}: an LLM's output has no {key}. Remove the key.")
    weights = ("weight", *(("class_weights", "positive_class_weight") if output.type != "text" else ()))
    for key, value in output.loss.items():
        if key not in weights and value != plain.loss.get(key):
            raise ConfigError(
                f"{PATH}.loss.{key}: an LLM's loss is the cross-entropy of its tokens. Remove it."
            )


def _text(
    output: OutputConfig, decoder: dict[str, Any], reading: dict[str, Any], generation: Mapping[str, Any]
) -> OutputConfig:
    path = f"{PATH}.preprocessing"
    output.preprocessing = validated(LlmPreprocessing, without_machinery(reading, path), path).model_dump()
    output.decoder = validated(Writer, decoder, f"{PATH}.decoder").model_dump(mode="json")
    given = {each["type"]: each for each in output.metrics}
    output.metrics = list(
        (given | {name: resolve_metric(name, "text", PATH) for name in TEXT_METRICS}).values()
    )
    if "token_f1" in given:
        raise ConfigError(f"{PATH}.metrics: token_f1 is for a tagger. Remove it.")
    if constraints.grammar(output.decoder):
        for key, plain in (("num_beams", 1), ("stop_strings", []), ("min_new_tokens", None)):
            if generation[key] != plain:
                raise ConfigError(f"generation.{key} can't go with a regex or json_schema. Remove one.")
    return output


def _chooser(decoder: dict[str, Any], vocabulary: Any, output: OutputConfig) -> dict[str, Any]:
    path = f"{PATH}.decoder"
    if vocabulary is not None and decoder.setdefault("labels", vocabulary) != vocabulary:
        raise ConfigError(f"{path}.labels and preprocessing.vocab differ. Keep one of them.")
    own = validated(Chooser, decoder, path)
    wording = {
        label_key(label) or "": _match(words, f"{path}.match.{label}") for label, words in own.match.items()
    }
    labels = own.labels if own.labels is not None else list(own.match) or None
    if labels is not None:
        keys = [label_key(label) for label in labels]
        if None in keys or len(set(keys)) < max(len(keys), 2) or (output.type == "binary" and len(keys) > 2):
            count = "two" if output.type == "binary" else "two or more"
            raise ConfigError(f"{path}.labels: give {count} labels, all different and none blank.")
        for key in wording.keys() - keys:
            raise ConfigError(f"{path}.match: {quote(key)} is not a label. {suggest(key, map(str, keys))}")
        for key, value in output.preprocessing.items():
            if value not in (None, False, "auto", "drop_row") and key != "fallback_true_label":
                raise ConfigError(f"{PATH}.preprocessing.{key} can't go with a list of labels. Remove one.")
    resolved = {"type": own.type, "labels": labels, "match": wording}
    if own.fallback_label is None:
        return resolved
    if not has_patterns(resolved):
        logger.warning(f"{path}.fallback_label is never needed: every answer is a label.")
        return resolved
    if label_key(own.fallback_label) not in keys:
        choices = suggest(str(own.fallback_label), map(str, keys))
        raise ConfigError(f"{path}.fallback_label: {quote(own.fallback_label)} is not a label. {choices}")
    return resolved | {"fallback_label": own.fallback_label}


def _match(given: Match | str, path: str) -> str | dict[str, str]:
    """Return a label's words, or its pattern as a section."""
    if isinstance(given, str) or given.type == "contains":
        return given if isinstance(given, str) else given.value
    try:
        re.compile(given.value)
    except re.error as error:
        raise ConfigError(f"{path}.value is not a regex: {error}.") from None
    return given.model_dump()
