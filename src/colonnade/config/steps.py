"""Which inputs keep a vector for each token or time step, for the decoders and combiners that read those."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

from colonnade.config.features import Asked, InputConfig, OutputConfig, resolve_metric
from colonnade.config.protocols import Generates
from colonnade.config.validation import mapping, typed
from colonnade.errors import ConfigError, quote, suggest
from colonnade.registry import lookup

TOKENS = "sequence"
WITH_STEPS = {TOKENS, "timeseries", "audio"}  # Types, or their families.
READER = {"type": "rnn"}
TAGGED_READER = READER | {"embedding_size": 96, "state_size": 96, "dropout": 0.3}
# A tagger answers for every token, so its rows are not cut unless that is asked for.
TAGGED_TOKENS = 1_000_000
LIMIT = "max_sequence_length"


class Entry(NamedTuple):
    """What an input's entry says before it is resolved."""

    family: str
    leader: str  # The input that it is tied to, or else its own name.
    section: dict[str, Any]

    def given(self, part: str) -> dict[str, Any]:
        """Return the entry's section of this name, or nothing unless it is written as keys and values."""
        return typed(self.section.get(part), part) if isinstance(self.section.get(part), Mapping) else {}


def tags(output: OutputConfig) -> bool:
    """Return whether the output's decoder tags the tokens of an input, and doesn't generate its own."""
    decoder = lookup("decoder", output.decoder["type"], output.type) if stepwise(output) else None
    return decoder is not None and not isinstance(decoder.cls, Generates)


def stepwise(output: OutputConfig) -> bool:
    """Return whether the output has logits for each step, as sequence and text outputs do."""
    return bool(lookup("feature_type", output.type).cls.stepwise)


def reads_steps(combiner: Mapping[str, Any] | None) -> bool:
    """Return whether the combiner reads each step of its inputs, and not one vector for each."""
    return bool(combiner and getattr(lookup("combiner", combiner["type"]).cls, "reads_steps", False))


class Needs:
    """Works out what taggers, generators and sequence combiners need from the inputs.

    Making one settles each tagger's `source`, and adds the metric token_f1 to it.

    Args:
        entries: Each input as the user wrote it, with its path in the config.
        outputs: The resolved outputs.
        combiner: The resolved combiner, if the model type has one.
    """

    def __init__(
        self, entries: Sequence[tuple[Any, str]], outputs: list[OutputConfig], combiner: dict[str, Any] | None
    ) -> None:
        self.outputs, self.combiner = outputs, combiner
        self.all_keep = reads_steps(combiner) or any(stepwise(each) and not tags(each) for each in outputs)
        self.main = combiner.get("main_sequence_feature") if combiner else None
        self.entries: dict[str, Entry] = {}
        self.tagged: dict[str, OutputConfig] = {}  # By the leader of the source.
        for given, path in entries if self.all_keep or any(map(stepwise, outputs)) else ():
            section = mapping(given, path)
            family = lookup("feature_type", section.get("type"), path=f"{path}.type").cls.family
            name, tied = str(section.get("name")), section.get("tied")
            self.entries[name] = Entry(family, name if tied is None else str(tied), section)
        for index, output in enumerate(outputs):
            path = f"output_features[{index}]"
            if tags(output):
                output.source = self._source(output, path)
                self.tagged[self.entries[output.source].leader] = output
                if not any(metric["type"] == "token_f1" for metric in output.metrics):
                    output.metrics.append(resolve_metric("token_f1", output.type, path))
            elif output.source is not None:
                raise ConfigError(
                    f"{path}.source is for a tagger. A generator reads every input, so remove it."
                )

    def _source(self, output: OutputConfig, path: str) -> str:
        names = [name for name, entry in self.entries.items() if entry.family == TOKENS]
        if not names:
            raise ConfigError(f"{path}.decoder: a tagger needs a sequence or text input. Add one.")
        if output.source is not None:
            if output.source not in names:
                raise ConfigError(
                    f"{path}.source: no sequence or text input is named {quote(output.source)}. "
                    f"{suggest(output.source, names)}"
                )
            return output.source
        keeping = [name for name in names if _keeps(self.entries[name].given("encoder"))]
        for choices in (names, [name for name in names if name == self.main], keeping):
            if len(choices) == 1:
                return choices[0]
        raise ConfigError(
            f"{path}.source: name the input whose tokens are tagged, one of {', '.join(map(quote, names))}."
        )

    def asked(self, given: Any) -> Asked | None:
        """Return the defaults that make this input keep its steps, or None if nothing reads them."""
        entry = self.entries.get(str(given.get("name"))) if self.entries else None
        if entry is not None and entry.leader in self.tagged:
            return Asked(TAGGED_READER, {"tokenizer": "space", LIMIT: TAGGED_TOKENS}, _keeping)
        if entry is None or not self.all_keep or not WITH_STEPS & {entry.family, entry.section["type"]}:
            return None
        return Asked(READER if entry.family == TOKENS else {}, {}, _keeping)

    def check(self, inputs: list[InputConfig], entries: Sequence[tuple[Any, str]]) -> None:
        """Refuse outputs that don't fit the inputs, and fit each tagger's preprocessing to its source.

        `entries` are the outputs as the user wrote them, each with its path in the config.
        """
        by_name = {each.name: each for each in inputs}
        if self.main is not None and self.main not in by_name:
            raise ConfigError(
                f"combiner.main_sequence_feature: no input is named {quote(self.main)}. "
                f"{suggest(self.main, by_name)}"
            )
        for output, (given, path) in zip(self.outputs, entries, strict=True):
            if stepwise(output):
                _check_output(output, path, self.outputs, self.combiner)
            elif reads_steps(self.combiner) and output.reduce_input in (None, "none"):
                raise ConfigError(f"{path}.reduce_input: a {output.type} output needs one vector. Use sum.")
            if reads_steps(self.combiner) and output.reduce_input == "concat":
                raise ConfigError(f"{path}.reduce_input: rows differ in length, so concat won't do. Use sum.")
            if output.source is not None:
                _fit_to_source(output, by_name[output.source], given.get("preprocessing") or {}, path)


def _keeps(encoder: Mapping[str, Any]) -> bool:
    return encoder.get("reduce_output", "") in (None, "none")


def _keeping(encoder: dict[str, Any], feature_type: str, path: str) -> dict[str, Any]:
    component = lookup("encoder", encoder.get("type"), feature_type, f"{path}.type")
    field = component.schema.model_fields.get("reduce_output")
    return (
        {"reduce_output": None} | encoder if field and type(None) in get_args(field.annotation) else encoder
    )


def _check_output(
    output: OutputConfig, path: str, outputs: list[OutputConfig], combiner: dict[str, Any] | None
) -> None:
    if combiner is None:
        raise ConfigError(f"{path}.type: a {output.type} output needs the model_type ecd.")
    if output.preprocessing.get("ngrams") or output.preprocessing.get("tokenizer") == "hf_tokenizer":
        raise ConfigError(f"{path}.preprocessing: ngrams and hf_tokenizer are for inputs. Remove them.")
    for index, other in enumerate(outputs):
        if output.name in other.dependencies and output.source is None:
            raise ConfigError(
                f"output_features[{index}].dependencies: {quote(output.name)} is written by a generator, "
                "whose answer no other output can read. Remove it."
            )
        if output.name in other.dependencies and other.reduce_dependencies in (None, "none", "concat"):
            raise ConfigError(
                f"output_features[{index}].reduce_dependencies: the tags of {quote(output.name)} have to "
                "become one vector. Use sum, mean, max, last or attention."
            )


def _fit_to_source(output: OutputConfig, source: InputConfig, given: Mapping[str, Any], path: str) -> None:
    if "reduce_output" in source.encoder and not _keeps(source.encoder):
        raise ConfigError(
            f"{path}: a tagger needs a vector for each token of {quote(source.name)}, but its encoder "
            "reduces them to one. Remove its reduce_output."
        )
    if source.preprocessing.get("ngrams") or source.preprocessing.get("tokenizer") == "hf_tokenizer":
        raise ConfigError(
            f"{path}: the encoder {source.encoder['type']} doesn't read word by word, so it can't serve a "
            f"tagger. Remove the encoder of {quote(source.name)}, or choose rnn, stacked_cnn or transformer."
        )
    if "tokenizer" not in given and output.preprocessing.get("tokenizer") == "space_punct":
        output.preprocessing["tokenizer"] = "space"  # B-city is one tag.
    if LIMIT in source.preprocessing and LIMIT in output.preprocessing:
        if given.get(LIMIT, source.preprocessing[LIMIT]) != source.preprocessing[LIMIT]:
            raise ConfigError(
                f"{path}.preprocessing.{LIMIT}: a tagger has the limit of {quote(source.name)}. "
                "Set it there, and remove it here."
            )
        output.preprocessing[LIMIT] = source.preprocessing[LIMIT]
