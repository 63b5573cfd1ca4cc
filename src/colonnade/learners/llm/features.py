"""The columns of an LLM: cells that go into the prompt, and the answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.config.features import FeatureConfig, OutputConfig
from colonnade.features.base import Answer, FeatureType, check_fill, to_arrow
from colonnade.features.notes import Notes
from colonnade.features.types.binary import Binary
from colonnade.features.types.category import Category
from colonnade.features.types.number import Number
from colonnade.features.vocabulary import LabelCounts
from colonnade.features.written import Written
from colonnade.learners.llm.tokens import to_codes
from colonnade.metrics.accumulator import Accumulator
from colonnade.tables import strings
from colonnade.tables.parse.labels import label_key
from colonnade.tables.parse.parsed import Context
from colonnade.tables.parse.tokens import as_text, blank
from colonnade.tables.ragged import Ragged
from colonnade.tables.spelling import Parser

# So that 256 rows are read at a time: enough to sort by length, and few enough to lose in a crash.
ROW_BYTES = 2**16
VERDICTS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}


class Field(FeatureType):
    """A column that an LLM reads as text. A missing cell is empty, unless the config gives a fill value."""

    family = "sequence"
    cell_bytes = 0

    def __init__(self, spec: FeatureConfig) -> None:
        own, self.spec, self.name, self.type = spec.preprocessing, spec, spec.name, spec.type
        self.missing_value_strategy = check_fill(own["missing_value_strategy"], own["fill_value"])
        fills = self.missing_value_strategy == "fill_with_const" and own["fill_value"] is not None
        self.fill = str(own["fill_value"]) if fills else ""
        if spec.type == "number":
            self.family = "number"  # type: ignore[misc]
        self.lowercase, self.limit = own["lowercase"], own["max_sequence_length"]

    def parser(self, sample: Callable[[], pa.Array], context: Context) -> Parser | None:
        return Number().parser(sample, context) if self.type == "number" else None

    def cells(self, array: pa.Array, context: Context, notes: Notes) -> pa.Array:
        notes.add("missing", blank(array))
        return array

    def missing(self, cells: Any) -> NDArray[np.bool_]:
        return np.isnan(cells) if isinstance(cells, np.ndarray) else blank(cells)

    def texts(self, cells: Any, fills: bool = True) -> list[str]:
        """Return each cell as the model sees it. Without `fills`, a missing cell stays empty."""
        texts = cells.tolist() if isinstance(cells, np.ndarray) else as_text(cells).to_pylist()
        if self.type in ("number", "category", "binary"):
            texts = [label_key(text) or "" for text in texts]
        fill = self.fill if fills else ""
        return [(text.lower() if self.lowercase else text) if text.strip() else fill for text in texts]


@dataclass(frozen=True)
class Response(Written):
    """What an LLM wrote for a batch. `codes` are the generated tokens, with the end token if there is one."""

    prompt_tokens: Any = None
    texts: Any = None  # None where nothing was generated, as after most epochs.
    unfinished: Any = None
    forced: Ragged | None = None  # The likeliest token at each step of the truth.
    # While preference tuning validates: each row's loss and margin, which are NaN where it has no preference.
    preference_losses: Any = None
    margins: Any = None


@dataclass
class Reply(Answer):
    """An `Answer` that also carries the `Response`, for the token counts and the metrics."""

    response: Any = None


class Longest(Accumulator):
    """Finds the number of tokens in the longest training answer."""

    def __init__(self, feature: "Answered") -> None:
        self.feature, self.tokens = feature, 0

    def update(self, cells: pa.Array) -> None:
        lengths = self.feature.truth(cells, Notes(), training=True).lengths
        self.tokens = max(self.tokens, int(lengths.max(initial=0)))

    def merge(self, other: Self) -> None:
        self.tokens = max(self.tokens, other.tokens)

    def result(self) -> int:
        return self.tokens


class AnswerTokens(Protocol):
    """What a text output needs from the model's prompts, which decide how an answer is tokenized."""

    fine_tunes: bool

    def answer(self, text: str) -> list[int]:
        """Return the tokens of an answer as it follows a prompt, with the end token."""

    def spelled(self, ids: Sequence[int]) -> str:
        """Return an answer's tokens as text."""


class Answered(Field):
    """A text output. Its truth is the whole answer's tokens, and then the end token."""

    stepwise = True
    cell_bytes = ROW_BYTES
    prompts: AnswerTokens
    longest = 0  # Tokens of the longest answer that it was fine-tuned on.

    def statistics(self) -> Longest | None:
        return Longest(self) if self.prompts.fine_tunes else None

    def fit(self, statistics: Longest | None, from_text: bool) -> None:
        self.longest = min(statistics.result(), self.limit or 2**31) if statistics else 0

    def state(self) -> dict[str, Any]:
        return {"longest": self.longest}

    def load_state(self, state: dict[str, Any]) -> None:
        self.longest = state["longest"]

    def token_weights(self) -> None:
        """Return None, since an LLM's tokens have no class weights."""
        return None

    def truth(self, cells: pa.Array, notes: Notes, training: bool) -> Ragged:
        return to_codes([self.prompts.answer(text) if text else [] for text in self.texts(cells, training)])

    def known(self, truth: Any) -> NDArray[np.bool_]:
        return truth.lengths > 0

    def target(self, truth: Any) -> tuple[Any, NDArray[np.bool_]]:
        return truth, self.known(truth)

    def answer(self, logits: Any) -> Reply:
        own = logits
        if not isinstance(own, Response):  # No rows, for the schema.
            own = Response(**vars(own), prompt_tokens=own.codes.lengths, texts=np.array([], object))
        return Reply(own.texts, own.logs, np.exp(own.total), own.likelihoods, own.losses, response=own)

    def note_answer(self, written: Response, notes: Notes) -> None:
        notes.add("stopped unfinished, at max_new_tokens or the model's limit", written.unfinished)

    def columns(self, answer: Any) -> dict[str, pa.Array]:
        return {
            "predictions": strings.array(answer.predictions.tolist()),
            "probability": to_arrow(answer.probabilities),
            "prompt_tokens": to_arrow(answer.response.prompt_tokens),
            "output_tokens": to_arrow(answer.response.codes.lengths),
        }


class Verdict(Field):
    """KTO's column that says whether each row's answer is a good one. Its truth is 1, 0 or NaN."""

    def truth(self, cells: pa.Array, notes: Notes, training: bool) -> NDArray[np.float32]:
        texts = [text.lower() for text in self.texts(cells, fills=False)]
        truth = np.array([VERDICTS.get(text, np.nan) for text in texts], np.float32)
        unknown = np.isnan(truth) & np.array([bool(text) for text in texts], np.bool_)
        notes.add("neither true nor false, so the row is left out of the loss", unknown)
        return truth


class _Listed:
    """A mixin for an output whose labels are those that the config lists, whatever a table holds."""

    def fit(self: Any, statistics: LabelCounts, from_text: bool) -> None:
        labels = self.output.decoder["labels"]
        keys = [label_key(label) for label in labels]
        self.set_classes(
            self._ordered(keys) if self.type == "binary" else keys,
            statistics.result().counts,
            statistics,
            True,
        )
        if all(isinstance(label, bool) for label in labels):
            self.label_type = "bool"


class ListedCategory(_Listed, Category):
    """A category output whose labels come from `decoder.labels`."""


class ListedBinary(_Listed, Binary):
    """A binary output whose labels come from `decoder.labels`."""


def labelled(spec: OutputConfig) -> Any:
    """Return the feature for an LLM's category or binary output."""
    kinds = {"category": (Category, ListedCategory), "binary": (Binary, ListedBinary)}[spec.type]
    feature = kinds[bool(spec.decoder["labels"])](**spec.preprocessing)
    feature.spec, feature.name, feature.type, feature.cell_bytes = spec, spec.name, spec.type, ROW_BYTES
    return feature
