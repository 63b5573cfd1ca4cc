"""What the workers are told about a fit."""

from dataclasses import dataclass

PLACE_BITS = 33  # A row's place holds its partition above these bits, as Spark's increasing ids do.


@dataclass(frozen=True)
class Names:
    """The names of the user's columns, and how messages refer to a row."""

    features: str
    label: str = ""
    weight: str = ""
    on_spark: bool = False

    def row(self, place: int) -> str:
        """Describe the row at this place in the frame, as in "row 3 of partition 1"."""
        partition, row = divmod(int(place), 2**PLACE_BITS)
        return f"row {row + 1:,} of partition {partition}" if self.on_spark else f"row {row + 1:,}"


@dataclass(frozen=True)
class Options:
    """The estimator's Params as plain values, with the penalty split into `l1` and `l2`."""

    names: Names
    solver: str
    intercept: bool
    l1: float
    l2: float
    standardization: bool
    max_iter: int
    tol: float
    batch_size: int
    learning_rate: float
    momentum: float
    seed: int
