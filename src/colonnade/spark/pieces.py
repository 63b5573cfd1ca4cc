"""Named byte strings of any size, as a DataFrame of pieces, and their way back to the driver."""

import re
from collections.abc import Iterator, Mapping

from pyspark.sql import DataFrame, SparkSession, functions

SCHEMA = "name string, start long, content binary"
PIECE_BYTES = 2**22
JOB_BYTES = 2**26  # The most that one job moves, since the driver's JVM holds several copies of it.
_SIZE = re.compile(r"(\d+)([kmgtp]?)b?")

Piece = tuple[str, int, bytes]


def cut(files: Mapping[str, bytes]) -> Iterator[Piece]:
    """Yield the rows of `SCHEMA` that hold these byte strings. An empty one has no row."""
    for name, content in files.items():
        for start in range(0, len(content), PIECE_BYTES):
            yield name, start, content[start : start + PIECE_BYTES]


def fetch(frame: DataFrame) -> dict[str, bytes]:
    """Return the byte strings in a frame of pieces, which must be cheap to read several times.

    `spark.driver.maxResultSize` limits the result of each job, so as many jobs run as it takes.
    """
    name, start, content = map(functions.col, ("name", "start", "content"))
    index = sorted(map(tuple, frame.select(name, start, functions.length(content)).collect()))
    room = _room(frame.sparkSession)
    parts: dict[str, list[bytes]] = {own: [] for own, _, _ in index}
    if sum(size for _, _, size in index) <= room:
        for own, _, data in sorted(map(tuple, frame.select(name, start, content).collect())):
            parts[own].append(data)
    else:
        for own, total in {own: first + size for own, first, size in index}.items():
            for low in range(0, total, room):
                within = (name == own) & (start > low - PIECE_BYTES) & (start < low + room)
                skipped = functions.greatest(low - start, functions.lit(0))
                part = content.substr((skipped + 1).cast("int"), (low + room - start - skipped).cast("int"))
                rows = frame.where(within).select(start, part).collect()
                parts[own] += [data for _, data in sorted(map(tuple, rows))]
    return {own: b"".join(found) for own, found in parts.items()}


def _room(spark: SparkSession) -> int:
    """Return how many bytes one job may bring. Half of Spark's limit is left for what its tasks add."""
    found = _SIZE.fullmatch((spark.conf.get("spark.driver.maxResultSize", None) or "1g").strip().lower())
    limit = int(found[1]) * 1024 ** " kmgtp".index(found[2] or " ") if found else 0
    return min(limit // 2, JOB_BYTES) or JOB_BYTES  # A limit of 0 is no limit.
