"""Trees as plain arrays, read from the text that LightGBM writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass
class Forest:
    """The nodes of many trees, each tree's together and its root first. A leaf's children are both 0.

    Args:
        sizes: Each tree's number of nodes.
        targets: The logit that each tree adds to.
        columns: The column that each node splits.
        thresholds: A value up to this one goes left.
        left, right: Each node's children, counted within its tree.
        values: What each leaf adds.
        steps: For each tree, how many splits a training row passes, on average.
    """

    sizes: NDArray[np.int64]
    targets: NDArray[np.int64]
    columns: NDArray[np.int64]
    thresholds: NDArray[np.float32]
    left: NDArray[np.int64]
    right: NDArray[np.int64]
    values: NDArray[np.float32]
    steps: NDArray[np.float64]

    @classmethod
    def read(cls, text: str, columns: NDArray[np.int64], targets: Sequence[int], factor: float) -> Self:
        """Read a LightGBM model.

        Args:
            text: What `model_to_string` gave.
            columns: For each of its columns, the position among those of all models.
            targets: The logits that its trees add to, in turn.
            factor: What every leaf's value is multiplied by.
        """
        trees = text.partition("end of trees")[0].split("\nTree=")[1:]
        return cls.joined(
            [cls(*_tree(each, columns, targets[at % len(targets)], factor)) for at, each in enumerate(trees)]
        )

    @classmethod
    def joined(cls, forests: Sequence[Self]) -> Self:
        """Return one forest of all their trees."""
        return cls(*(np.concatenate([getattr(own, each.name) for own in forests]) for each in fields(cls)))


def _tree(text: str, columns: NDArray[np.int64], target: int, factor: float) -> Iterator[NDArray[Any]]:
    lines = dict(line.split("=", 1) for line in text.split("\n") if "=" in line)

    def read(key: str, dtype: type) -> NDArray[Any]:
        return np.array(lines.get(key, "").split(), dtype)

    exact, values = read("threshold", float).clip(-3e38, 3e38), read("leaf_value", float) * factor
    rounded = exact.astype(np.float32)  # Rounded down, a float32 stays on its side.
    rounded = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    splits, leaves, passing = len(exact), np.zeros(len(values), np.int64), read("internal_count", float)
    yield from (np.array([splits + len(values)]), np.array([target]))
    yield np.concatenate([columns[read("split_feature", int)], leaves])
    yield np.concatenate([rounded, leaves], dtype=np.float32)
    for children in (read("left_child", int), read("right_child", int)):  # LightGBM writes leaf i as ~i.
        yield np.concatenate([np.where(children < 0, splits + ~children, children), leaves])
    yield np.concatenate([np.zeros(splits), values], dtype=np.float32)
    yield np.array([passing.sum() / passing.max(initial=1)])
