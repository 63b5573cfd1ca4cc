"""`colonnade synthesize_dataset`."""

import itertools
import logging
from typing import Annotated

from colonnade.cli.flags import TABLE_OUTPUT, ConfigPath, RandomSeed, option
from colonnade.cli.terminal import count, say
from colonnade.system.atomic import check_apart

logger = logging.getLogger("colonnade")


def synthesize_dataset(
    config: ConfigPath,
    rows: Annotated[int, option("rows", "N", "How many rows to write.", min=1)],
    output: Annotated[str, TABLE_OUTPUT],
    random_seed: RandomSeed = 42,
) -> None:
    """Write random rows that fit a config."""
    from colonnade.config.load import resolve
    from colonnade.features.synthesize import synthesize
    from colonnade.tables.write import check_output, open_sink

    check_output(output)
    check_apart(output, [config])
    batches = synthesize(resolve(config), rows, random_seed)
    first = next(batches)
    with open_sink(output, first.schema) as sink:
        for batch in itertools.chain([first], batches):
            sink.write(batch)
    for notice in sink.notices():
        logger.warning(notice)
    say(f"Wrote {count(rows, 'synthetic row')} to {output}")
