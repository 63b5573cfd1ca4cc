"""Which releases of pyspark, and which kinds of session, Colonnade works on."""

import pyspark
from pyspark.sql import SparkSession

from colonnade.errors import ConfigError

RELEASE = tuple(int(part) for part in pyspark.__version__.split(".")[:2])


def is_connect(spark: SparkSession) -> bool:
    """Return whether this is a Spark Connect session, which has no SparkContext and no JVM at hand."""
    return type(spark).__module__.startswith("pyspark.sql.connect")


def check_session(spark: SparkSession) -> None:
    """Refuse a session that lacks what the stages need, before Spark fails on it in words of its own."""
    if RELEASE < (3, 5):
        raise ConfigError(
            f"colonnade.spark needs pyspark 3.5 or later, and this is {pyspark.__version__}. Upgrade Spark."
        )
    if RELEASE < (4, 0) and is_connect(spark):
        raise ConfigError(
            "Through Spark Connect, colonnade.spark needs pyspark 4.0 or later, and this is "
            f"{pyspark.__version__}. Use a classic session, or a newer Spark."
        )
