"""A pretrained model's own tokens. Its tokenizer is saved with our model, so only training needs the hub."""

from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.errors import missing_extra
from colonnade.features.notes import Notes
from colonnade.metrics.accumulator import Accumulator
from colonnade.system import hub
from colonnade.tables.parse.arrays import plain, select
from colonnade.tables.parse.tokens import as_text, blank
from colonnade.tables.ragged import Ragged


class CodeCounts(Accumulator):
    """Counts the rows in which each of a pretrained tokenizer's codes occurs."""

    def __init__(self, coder: "PretrainedTokenizer") -> None:
        self.coder, self.counts, self.rows = coder, np.zeros(coder.size, np.int64), 0

    def update(self, cells: pa.Array) -> None:
        codes = self.coder.encode(cells, Notes()).distinct()
        self.counts += np.bincount(codes.values, minlength=len(self.counts))
        self.rows += len(codes)

    def merge(self, other: Self) -> None:
        self.counts, self.rows = self.counts + other.counts, self.rows + other.rows

    def result(self) -> Self:
        return self


class PretrainedTokenizer:
    """A `Coder` that uses the tokenizer of the pretrained model `name`.

    A code is the tokenizer's id plus 1. Text gets the model's special tokens, and a blank cell gets none.
    """

    def __init__(self, name: str, max_sequence_length: int, lowercase: bool) -> None:
        self.name, self.limit, self.lowercase = name, max_sequence_length, lowercase
        self.written, self.size = "", 0  # The tokenizer's JSON.
        self.counts: list[int] = []
        self.rows = 0

    @property
    def frequencies(self) -> NDArray[np.float64]:
        return np.array(self.counts) / max(self.rows, 1)

    def statistics(self, column: str) -> CodeCounts:
        self._fetch()
        return CodeCounts(self)

    def fit(self, statistics: CodeCounts) -> None:
        self._fetch()
        self.counts, self.rows = statistics.counts.tolist(), statistics.rows

    def state(self) -> dict[str, Any]:
        return {"tokenizer": self.written, "limit": self.limit, "counts": self.counts, "rows": self.rows}

    def load_state(self, state: dict[str, Any]) -> None:
        self._adopt(state["tokenizer"], state["limit"])
        self.counts, self.rows = state["counts"], state["rows"]

    def encode(self, cells: pa.Array, notes: Notes) -> Ragged:
        written = ~blank(cells)
        texts = select(as_text(plain(cells)), written)
        encoded = self.tokenizer.encode_batch_fast(
            (pc.utf8_lower(texts) if self.lowercase else texts).to_pylist()
        )
        lengths, cut = np.zeros(len(cells), np.int64), np.zeros(len(cells), np.bool_)
        lengths[written] = [len(each) for each in encoded]
        cut[written] = [len(each) == self.limit and bool(each.overflowing) for each in encoded]
        notes.add(f"cut to max_sequence_length, {self.limit:,} tokens", cut)
        ids = np.fromiter(chain.from_iterable(each.ids for each in encoded), np.int32, lengths.sum())
        return Ragged.of_lengths(ids + 1, lengths)

    def _fetch(self) -> None:
        if self.written:
            return
        path = hub.located(self.name)
        with hub.reading(self.name, "tokenizer"):
            if file := hub.model_file(self.name, "tokenizer.json"):
                written = file.read_text(encoding="utf-8")
            elif any(hub.model_file(self.name, each) for each in ("tokenizer_config.json", "vocab.txt")):
                with hub.transformers() as library:  # It converts the older formats.
                    converted = library.AutoTokenizer.from_pretrained(path, trust_remote_code=False)
                written = converted.backend_tokenizer.to_str()
            else:
                raise hub.refused(self.name, "is not a text model: it has no tokenizer.")
            self._adopt(written, min(self.limit, _longest(self.name)))
        if self.limit <= (special := self.tokenizer.num_special_tokens_to_add(False)):
            raise hub.refused(
                self.name, f"adds {special} tokens to a text. Set max_sequence_length above that."
            )

    def _adopt(self, written: str, limit: int) -> None:
        try:
            from tokenizers import Tokenizer
        except ImportError:
            raise missing_extra("text", "A pretrained tokenizer") from None
        self.written, self.limit, self.tokenizer = written, limit, Tokenizer.from_str(written)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(max(limit, self.tokenizer.num_special_tokens_to_add(False) + 1))
        self.tokenizer.encode_special_tokens = True  # A "[SEP]" in a cell is text.
        self.size = max(self.tokenizer.get_vocab().values()) + 2


def _longest(name: str) -> int:
    """The most tokens that the model reads."""
    config = hub.model_json(name, "config.json")
    config = config.get("text_config") or config
    positions = config.get("max_position_embeddings") or config.get("n_positions") or 0
    stated = hub.model_json(name, "tokenizer_config.json").get("model_max_length") or 2**31
    if 0 < positions < stated:  # RoBERTa and its kin keep two positions for padding.
        return positions - 2
    return int(stated)
