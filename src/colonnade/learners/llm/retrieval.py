"""Few-shot examples that are picked from the training rows, for each row by itself."""

import base64
import hashlib
import json
import random
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from colonnade.errors import DataError
from colonnade.learners.llm.base import Pinned
from colonnade.system.group import Group

Row = tuple[str, ...]  # The text of each input, and last that of the answer.

MAX_ROWS = 10_000
BATCH_ROWS, MAX_TOKENS = 32, 512


def _hash(texts: Sequence[str]) -> bytes:
    return hashlib.sha256(json.dumps(list(texts)).encode()).digest()


def sample(batches: Iterable[list[Row]], most: int, group: Group, earlier: Sequence[Row] = ()) -> list[Row]:
    """Return up to so many rows with distinct inputs, whatever their order and the number of workers.

    The `earlier` rows are among the candidates, but for those whose inputs a batch answers anew.
    """

    def lowest(rows: Iterable[Row]) -> list[Row]:
        distinct = {row[:-1]: row for row in sorted(rows, key=_hash)}
        return sorted(distinct.values(), key=lambda row: _hash(row[:-1]))[:most]

    kept: list[Row] = []
    for rows in batches:
        kept += rows
        kept = lowest(kept) if len(kept) > 2 * most else kept
    new = lowest(row for rows in group.gather(lowest(kept)) for row in rows)
    return lowest({row[:-1]: row for row in (*earlier, *new)}.values())


class SentenceEncoder(Pinned):
    """The model that `model_name` names, which gives each text a vector of length 1."""

    key = "prompt.retrieval.model_name"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.lock = threading.Lock()  # A server encodes in several threads, and a tokenizer serves one.

    @cached_property
    def _parts(self) -> tuple[Any, Any, bool]:
        """The tokenizer, the network, and whether the first token stands for the text."""
        with self._place(weights=True) as (place, settings), self._reading() as library:
            tokenizer = library.AutoTokenizer.from_pretrained(place, **settings)
            with torch.random.fork_rng(devices=[]):  # A head that the files lack gets random weights.
                model = library.AutoModel.from_pretrained(place, dtype=torch.float32, **settings).eval()
            try:
                path = library.utils.cached_file(
                    place, "1_Pooling/config.json", revision=settings.get("revision"), local_files_only=True
                )
            except OSError:  # It is not from sentence-transformers.
                return tokenizer, model, False
            with open(path, "rb") as file:
                pooling = json.load(file)
        return (
            tokenizer,
            model,
            bool(pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"),
        )

    def vectors(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return `[texts, width]`: the mean of each text's tokens, or its first where the model says so."""
        order, parts = np.argsort([len(text) for text in texts], kind="stable"), []
        with self.lock, torch.no_grad():
            tokenizer, model, takes_first = self._parts
            limit = min(
                tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", MAX_TOKENS)
            )
            for start in range(0, len(texts), BATCH_ROWS):
                own = [texts[at] for at in order[start : start + BATCH_ROWS]]
                rows = tokenizer(own, truncation=True, max_length=min(limit, MAX_TOKENS)).input_ids
                width = max(*map(len, rows), 1)
                ids = torch.tensor([row + [-1] * (width - len(row)) for row in rows])
                steps = model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long()).last_hidden_state
                parts.append(steps[:, 0] if takes_first else steps.masked_fill(ids[..., None] < 0, 0).sum(1))
        return torch.nn.functional.normalize(torch.cat(parts)).numpy()[np.argsort(order)]


class Retriever:
    """Holds training rows, and picks `k` of them as each row's examples.

    A row is never its own example, which in training would give its answer away. The same holds afterwards,
    so that a row has one prompt.
    """

    def __init__(self, options: Mapping[str, Any], rows: list[Row]) -> None:
        self.count, self.rows = options["k"], rows
        if len(rows) <= self.count:
            raise DataError(
                f"prompt.retrieval.k is {self.count}, which takes {self.count + 1} training rows with "
                f"different inputs and an answer. There are {len(rows)}, which is too few."
            )
        self.encoder = SentenceEncoder(options["model_name"]) if options["type"] == "semantic" else None
        self.places = {row[:-1]: at for at, row in enumerate(rows)}

    @cached_property
    def vectors(self) -> NDArray[np.float32]:
        """The rows' vectors, rounded as they are saved, so that a loaded model picks the same examples."""
        assert self.encoder
        found = self.encoder.vectors(["\n".join(row[:-1]) for row in self.rows])
        return found.astype(np.float16).astype(np.float32)

    def state(self) -> dict[str, Any]:
        """Return what a saved model keeps: the rows, and any vectors with the revision that made them."""
        if self.encoder is None:
            return {"rows": self.rows}
        vectors = base64.b64encode(self.vectors.astype("<f2").tobytes()).decode()
        return {"rows": self.rows, "vectors": vectors, "encoder": self.encoder.saved or self.encoder.origin}

    @classmethod
    def of_state(cls, options: Mapping[str, Any], state: Mapping[str, Any]) -> "Retriever":
        """Rebuild a retriever from what `state` returned."""
        own = cls(options, [tuple(row) for row in state["rows"]])
        if own.encoder:
            own.encoder.saved = state["encoder"]
            flat = np.frombuffer(base64.b64decode(state["vectors"]), "<f2")
            own.vectors = flat.reshape(len(own.rows), -1).astype(np.float32)
        return own

    def examples(self, asked: Sequence[tuple[str, ...]]) -> list[list[Row]]:
        """Return the examples for each row's inputs. The most similar is last, and so next to the row."""
        if self.encoder is None or not asked:
            draws = (random.Random(_hash(cells)) for cells in asked)
            ranked = [draw.sample(range(len(self.rows)), self.count + 1) for draw in draws]
        else:
            likeness = self.encoder.vectors(["\n".join(cells) for cells in asked]) @ self.vectors.T
            ranked = np.argsort(-likeness, kind="stable")[:, : self.count + 1].tolist()
        return [
            [self.rows[at] for at in found if at != self.places.get(cells)][: self.count][::-1]
            for cells, found in zip(asked, ranked, strict=True)
        ]
