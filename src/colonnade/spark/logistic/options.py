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
    dealt_to: int = 0  # The number of partitions that `repartition` dealt the rows to, if it did.

    def row(self, place: int) -> str:
        """Describe the row at this place in the frame, as in "row 3 of partition 1"."""
        partition, row = divmod(int(place), 2**PLACE_BITS)
        after = f" after repartition({self.dealt_to})" if self.dealt_to else ""
        return f"row {row + 1:,} of partition {partition}{after}" if self.on_spark else f"row {row + 1:,}"


@dataclass(frozen=True)
class Options:
    """The estimator's Params as plain values, with the penalty split into `l1` and `l2`.

    With `like_connect`, sgd takes the very steps that `pyspark.ml.connect` does, on the features as they are.
    Without `stops_early`, it runs all its epochs.
    """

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
    like_connect: bool
    stops_early: bool
