"""The encoded rows that a blend's learners hold in memory, and their folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.config.config import Config
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.features.matrix import LABELS
from colonnade.features.types.category import RESERVED
from colonnade.learners.shared_cache import GROUP, SharedCache, array_name
from colonnade.tables.cache import Arrays
from colonnade.tables.folds import Folds, copies, count_groups, deal, deal_groups, likeness
from colonnade.tables.hashing import lowest_rows
from colonnade.tables.ragged import concatenate

FOLDS = {"fast": 5, "balanced": 5, "best": 8}
# From so many rows on, one fold tells enough, and one fit on nearly all rows costs far less than several.
ONE_FOLD_ROWS = {"fast": 25_000, "balanced": 100_000, "best": 300_000}
ONE_FOLD_PARTS, INNER_PARTS = 10, 5
SAMPLE_ROWS, SAMPLE_BYTES = 400_000, 2**26  # The most that the learners beside the network hold in memory.
FEWEST_ROWS = 20
MANY_LABELS, LEAST_LIKENESS = 100, 2.5


def fold_count(config: Config, rows: int, validated: bool) -> int:
    """Return how many folds are held out in turn. An ensemble of a given size has one for each member."""
    members = (config.combiner or {}).get("num_members", 1) if config.has_network else None
    if validated or rows >= ONE_FOLD_ROWS[config.preset] or members == 1:
        return 1
    return min(members, rows // 2) if isinstance(members, int) else FOLDS[config.preset]


@dataclass
class Sample:
    """The rows that the learners hold: training rows by their `numbers`, then any validation rows."""

    arrays: Arrays
    numbers: NDArray[np.int64]
    folds: Folds

    @classmethod
    def take(
        cls,
        config: Config,
        layout: Layout,
        training: SharedCache,
        validation: SharedCache,
        seed: int,
    ) -> "Sample":
        """Draw the rows and deal them into folds. Every rank of a group calls this, and gets the same."""
        room = min(SAMPLE_ROWS, max(SAMPLE_BYTES // max(training.row_bytes, 1), 10 * FEWEST_ROWS))
        numbers = np.sort(lowest_rows(min(training.rows, room), training.rows, seed, "sample"))
        arrays = training.take(numbers)
        targets = [arrays[array_name("target", each.name)] for each in layout.outputs]
        strata = np.reshape(targets[0], (len(numbers), -1))[:, 0]
        count = fold_count(config, training.rows, bool(validation.rows))
        dealer, most = deal, ONE_FOLD_PARTS
        if GROUP in arrays:
            groups, dealer = np.asarray(arrays[GROUP]), deal_groups
            fewest = 1 if validation.rows else count if count > 1 else INNER_PARTS
            most = min(count_groups(groups, fewest, config.preprocessing.group), most)
        else:
            groups = copies([arrays[array_name("input", key)] for key in layout.groups], targets)
        if count > 1:
            return cls(arrays, numbers, Folds(dealer(strata, groups, count, seed), tuple(range(count))))
        if validation.rows:
            held = validation.take(
                np.sort(lowest_rows(min(validation.rows, room // 4), validation.rows, seed, "sample"))
            )
            parts = np.append(
                dealer(strata, groups, INNER_PARTS, seed),
                np.full(len(next(iter(held.values()))), INNER_PARTS),
            )
            arrays = {name: concatenate([array, held[name]]) for name, array in arrays.items()}
        else:
            parts = dealer(strata, groups, most, seed)
            parts = np.where(parts == 0, INNER_PARTS, dealer(strata, groups, INNER_PARTS, seed + 1))
        return cls(arrays, numbers, Folds(parts, (INNER_PARTS,)))

    @property
    def inputs(self) -> Arrays:
        """The inputs' arrays, by the layout's group."""
        return {
            name.partition(" ")[2]: array for name, array in self.arrays.items() if name.startswith("input ")
        }

    def of(self, role: str, output: FeatureType) -> NDArray[Any]:
        """Return an output's "target", "share" or "truth"."""
        return np.asarray(self.arrays[array_name(role, output.name)])

    def junk(self, layout: Layout) -> set[str]:
        """Return the inputs of many labels in which sharing a label makes no targets more alike."""
        found = set()
        for at, feature in enumerate(layout.groups.get(LABELS, [])):
            codes = np.asarray(self.arrays[array_name("input", LABELS)])[:, at]
            if codes.max() > MANY_LABELS and all(
                self._likeness(codes, each) < LEAST_LIKENESS for each in layout.outputs
            ):
                found.add(feature.name)
        return found if len(found) < len(layout.inputs) else set()

    def _likeness(self, codes: NDArray[Any], output: FeatureType) -> float:
        """Return how much the targets of two rows with one label go together, in standard errors."""
        rows = self.folds.trains & (self.of("share", output) > 0) & (codes >= RESERVED)
        codes, y = codes[rows], self.of("target", output)[rows]
        if not len(codes):
            return 0.0
        y = (
            y[:, None] == np.arange(min(output.output_size, MANY_LABELS))
            if output.activation == "softmax"
            else y.reshape(len(y), -1)
        )
        alike, error = likeness(codes, y)
        return alike / error * y.shape[1] ** 0.5  # The mean of several columns has less noise than one.

    def groups_held_by_members(self, members: int, groups: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """Return each member's held-out rows among all, with its groups' rows outside the sample."""
        own = np.asarray(self.arrays[GROUP])
        rows = [np.flatnonzero(np.isin(groups, own[held])) for _, held in self.folds]
        return [rows[at % len(rows)] for at in range(members)]

    def held_by_members(self, members: int) -> NDArray[np.int64]:
        """Return the positions of each member's held-out rows, as `[members, n]`, with repeats to fill."""
        rows = [np.flatnonzero(held) for _, held in self.folds]
        return np.stack([np.resize(rows[at % len(rows)], max(map(len, rows))) for at in range(members)])
