"""Shapley values by sampled orders.

A row's players are its columns, or for a column of tokens, each token. They are put into the baseline row
one at a time, and each is credited with the change that it makes. The credits of any one order add up to the
whole change, and so does their mean over the orders.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise, permutations
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.explain.baseline import baseline_row, encoded, explained
from colonnade.explain.mixing import InputColumns, Pool
from colonnade.explain.tokens import TokenColumn, has_tokens
from colonnade.features.base import Answer
from colonnade.predict.batch_sizes import read_rows
from colonnade.predict.pipeline import READ_LOGITS, EncodedRows, Pipeline
from colonnade.tables.parse.tokens import Tokens
from colonnade.tables.ragged import Ragged, concatenate
from colonnade.tables.source import Batch

ORDERS = 16
PASS_ROWS = 4_096


@lru_cache(maxsize=256)
def turns(players: int, orders: int, seed: int) -> NDArray[np.int32]:
    """Return `[orders, players]`: the turn at which each player joins, in each order.

    Where there are few enough, it gives all orders, and the credits are exact. Otherwise each random order
    comes with its reverse, which makes the credits exact wherever players interact at most in pairs.
    """
    if math.factorial(min(players, 12)) <= max(orders, 24):
        return np.array(list(permutations(range(players))), np.int32)
    drawn = np.random.default_rng([seed, players]).random(((orders + 1) // 2, players)).argsort(axis=1)
    return np.concatenate([drawn, players - 1 - drawn]).astype(np.int32)


@dataclass
class Attributed:
    """The attributions of one batch.

    In each array of numbers, the first axis is the row and the last the output.
    """

    batch: Batch
    classes: list[NDArray[np.int64] | None]  # For each output.
    values: NDArray[np.float64]
    baselines: NDArray[np.float64]
    by_column: NDArray[np.float64]
    tokens: dict[int, Tokens]  # By the column's place.
    by_token: dict[int, NDArray[np.float64]]  # For the tokens of all rows, end to end.


@dataclass
class _Game:
    """One row's players, and the explained numbers after each turn of each order."""

    row: int
    columns: NDArray[np.int64]  # Of each player, rising.
    turns: NDArray[np.int32]
    path: NDArray[np.float64]  # [orders, players + 1, outputs]

    def credits(self) -> NDArray[np.float64]:
        return np.take_along_axis(np.diff(self.path, axis=1), self.turns[:, :, None], axis=1).mean(axis=0)


_Piece = tuple[_Game, NDArray[np.int64], NDArray[np.int64]]  # With the order and turn of some made-up rows.


class Shapley:
    """Computes what each input column, and each token, adds to a row's answer.

    Args:
        pipeline: The model, bound to the table whose rows are explained.
        seed: Decides the sampled orders.
        orders: How many orders to sample for a row.
        label: The class whose probability is explained. By default, the positive or the likeliest one.
        baseline: Cells of the baseline row, by column. The others are typical of the training rows.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        seed: int,
        orders: int = ORDERS,
        label: Any = None,
        baseline: Mapping[str, Any] | None = None,
    ) -> None:
        layout = pipeline.layout
        self.pipeline, self.seed, self.orders, self.columns = pipeline, seed, orders, InputColumns(layout)
        self.outputs = explained(layout.outputs, label)
        self.baseline = baseline_row(self.columns, baseline)
        single = Pipeline(layout, pipeline.predictor, pipeline.decoder, pipeline.compute)
        self._start = encoded(single, self.columns, self.baseline)
        self._start_pool = self.columns.pool(single, self._start)
        self.tokenized = {
            place: TokenColumn(features[0], layout)
            for place, (name, features) in enumerate(self.columns.features.items())
            if len(features) == 1 and has_tokens(features[0], layout) and self.baseline[name] is None
        }
        logits = sum(each.kept_logits for each in layout.outputs)
        self.room = max(min(PASS_ROWS, read_rows(layout), READ_LOGITS // logits), 1)

    def attribute(self, batch: Batch) -> Attributed:
        """Return the attributions of every row in a batch."""
        rows, size, outputs = self.pipeline.run(self.pipeline.encode(batch)), len(batch), len(self.outputs)
        classes = [each.classes(rows.answers[each.name]) for each in self.outputs]
        start = self._start.answers or self.pipeline.run(self._start).answers
        tokens = {place: own.split(self.cells(batch, place)) for place, own in self.tokenized.items()}
        pool = self.columns.pool(self.pipeline, rows)
        done = Attributed(
            batch,
            classes,
            self._values(rows.answers, classes, np.arange(size)),
            self._values(start, classes, np.arange(size)),
            np.zeros((size, len(self.columns.names), outputs)),
            tokens,
            {place: np.zeros((len(codes.values), outputs)) for place, (_, codes) in tokens.items()},
        )
        # A cell that equals the baseline's changes nothing, and so costs nothing.
        players = (~self.columns.equal(pool, self._start_pool, size)).astype(np.int64)
        for place, (_, codes) in tokens.items():
            players[:, place] *= np.maximum(codes.lengths, 1)
        games = [self._game(done, row, players[row]) for row in range(size) if players[row].any()]
        pool = {key: concatenate([array, self._start_pool[key]]) for key, array in pool.items()}
        for pieces in self._passes(games):
            self._play(pieces, rows, pool, done)
        for game in games:
            credits = game.credits()
            np.add.at(done.by_column[game.row], game.columns, credits)
            for place, (_, codes) in tokens.items():
                if players[game.row, place] == codes.lengths[game.row]:
                    done.by_token[place][slice(*codes.offsets[game.row :][:2])] = credits[
                        game.columns == place
                    ]
        return done

    def cells(self, batch: Batch, place: int) -> pa.Array:
        """Return the batch's raw cells of the input column at position `place`."""
        feature = self.columns.features[self.columns.names[place]][0]
        return batch.data.column(self.pipeline.reader.columns[feature.name].position)

    def _values(self, answers: Mapping[str, Answer], classes: list[Any], rows: NDArray[Any]) -> NDArray[Any]:
        """Return the explained numbers, `[rows, outputs]`. A single answer stands for all the rows."""
        values = [
            np.broadcast_to(each.values(answers[each.name], None if own is None else own[rows]), len(rows))
            for each, own in zip(self.outputs, classes, strict=True)
        ]
        return np.stack(values, axis=1)

    def _game(self, done: Attributed, row: int, players: NDArray[np.int64]) -> _Game:
        columns = np.repeat(np.arange(len(players)), players)
        own = turns(len(columns), self.orders, self.seed)
        path = np.empty((len(own), len(columns) + 1, len(self.outputs)))
        path[:, 0], path[:, -1] = done.baselines[row], done.values[row]
        return _Game(row, columns, own, path)

    def _passes(self, games: list[_Game]) -> Iterator[list[_Piece]]:
        """Group the made-up rows between the baseline and each real row into batches of bounded size."""
        pieces: list[_Piece] = []
        left = self.room
        for game in games:
            orders, between = len(game.turns), len(game.columns) - 1
            waiting = np.arange(orders * between)
            while len(waiting):
                taken, waiting = waiting[:left], waiting[left:]
                pieces.append((game, taken // between, taken % between + 1))
                if not (left := left - len(taken)):
                    yield pieces
                    pieces, left = [], self.room
        if pieces:
            yield pieces

    def _play(self, pieces: list[_Piece], rows: EncodedRows, pool: Pool, done: Attributed) -> None:
        size, ends = len(rows.batch), np.cumsum([0, *(len(order) for _, order, _ in pieces)])
        owners = np.repeat([game.row for game, _, _ in pieces], np.diff(ends))
        donors = np.full((len(owners), len(self.columns.names)), size)  # The baseline is the pool's last row.
        joined = [game.turns[order] < turn[:, None] for game, order, turn in pieces]
        for (game, _, _), inside, start in zip(pieces, joined, ends, strict=False):
            made, players = inside.nonzero()
            donors[start + made, game.columns[players]] = game.row
        pool = dict(pool)
        for place, column in self.tokenized.items():
            words, codes = done.tokens[place]
            kept = concatenate(
                [_kept(codes, place, game, own) for (game, _, _), own in zip(pieces, joined, strict=True)]
            )
            if len(partial := np.flatnonzero((kept.lengths > 0) & (kept.lengths < codes.lengths[owners]))):
                pool[column.key] = concatenate([pool[column.key], column.cells(words, kept.take(partial))])
                donors[partial, place] = size + 1 + np.arange(len(partial))
        batch = replace(rows.batch, rows=rows.batch.rows[owners])
        answers = self.pipeline.run(EncodedRows(batch, self.columns.mix(pool, donors), {})).answers
        values = self._values(answers, done.classes, owners)
        for (game, order, turn), (start, end) in zip(pieces, pairwise(ends), strict=True):
            game.path[order, turn] = values[start:end]


def _kept(codes: Ragged, place: int, game: _Game, joined: NDArray[np.bool_]) -> Ragged:
    """The tokens of one column that have joined, in each made-up row."""
    own, inside = codes.values[slice(*codes.offsets[game.row :][:2])], joined[:, game.columns == place]
    if inside.shape[1] != len(own):  # The cell plays whole, or not at all.
        own, inside = own[:0], inside[:, :0]
    return Ragged.of_padded(np.broadcast_to(own, inside.shape), inside)
