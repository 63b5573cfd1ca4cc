"""What a command trains on: a table, and a config that is given or inferred."""

import logging
from dataclasses import dataclass
from typing import Annotated, Any

from colonnade.cli.flags import CONFIG, DATASET, TARGET, option
from colonnade.errors import ConfigError
from colonnade.tables.options import ReadOptions

logger = logging.getLogger("colonnade")


@dataclass(frozen=True)
class Sources:
    """The flags that name a run's table, and its config or its target."""

    dataset: Annotated[list[str] | None, DATASET] = None
    config: Annotated[str | None, CONFIG] = None
    target: Annotated[list[str] | None, TARGET] = None
    training_set: Annotated[str | None, option("training_set", "PATH", "Another name for --dataset.")] = None

    def __post_init__(self) -> None:
        if bool(self.dataset) == (self.training_set is not None):
            raise ConfigError("Give the table to train on, as either --dataset or --training_set.")
        if bool(self.target) == (self.config is not None):
            raise ConfigError("Say what to predict, with either --target COLUMN or --config FILE.")

    def paths(self, *others: str | None) -> list[str]:
        """Return the paths of all that is read, with `others`, so that no output replaces one."""
        return [each for each in (*(self.dataset or ()), self.training_set, self.config, *others) if each]

    def data_and_config(self, reading: ReadOptions) -> tuple[Any, Any]:
        """Return the table and its config, which is inferred from the table under `--target`."""
        data = self.dataset or self.training_set
        if not self.target:
            return data, self.config
        from colonnade.features.detect import infer_config
        from colonnade.tables.open import open_source

        source = open_source(data, reading, self.target)
        inferred = infer_config(source, self.target)
        logger.info(inferred.summary())
        for notice in inferred.notices:
            logger.warning(notice)
        return source, inferred.config
