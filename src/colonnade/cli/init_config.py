"""`colonnade init_config`."""

import logging
from typing import Annotated

from colonnade.cli.flags import TARGET, Dataset, Output
from colonnade.cli.outputs import deliver
from colonnade.data.options import ReadOptions

logger = logging.getLogger("colonnade")


def init_config(
    *, dataset: Dataset, target: Annotated[list[str], TARGET], output: Output = None, reading: ReadOptions
) -> None:
    """Write a config for a table, with its types inferred."""
    from colonnade.data.open import open_source
    from colonnade.features.inference import infer_config

    source = open_source(dataset, reading, target)
    inferred = infer_config(source, target)
    for notice in inferred.notices:
        logger.warning(notice)
    deliver(inferred.to_yaml(), output, source.paths)
