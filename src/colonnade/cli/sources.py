"""What a command trains on: a table, and a config that is given or inferred."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from colonnade.cli.flags import (
    CONFIG,
    DATASET,
    TARGET,
    TYPE_EXAMPLE,
    Exclude,
    Falling,
    Group,
    Rising,
    Time,
    Types,
    option,
    pairs,
)
from colonnade.errors import ConfigError
from colonnade.tables.options import ReadOptions

if TYPE_CHECKING:
    from colonnade.config.roles import Roles

SAY_WHAT = "Say what to predict, with either --target COLUMN or --config FILE."


@dataclass(frozen=True)
class Sources:
    """The flags that name a run's table, and its config or its target."""

    dataset: Annotated[list[str] | None, DATASET] = None
    config: Annotated[str | None, CONFIG] = None
    target: Annotated[list[str] | None, TARGET] = None
    exclude: Exclude = None
    type: Types = None
    group: Group = None
    time: Time = None
    rising: Rising = None
    falling: Falling = None
    training_set: Annotated[str | None, option("training_set", "PATH", "Another name for --dataset.")] = None

    def __post_init__(self) -> None:
        if bool(self.dataset) == (self.training_set is not None):
            raise ConfigError("Give the table to train on, as either --dataset or --training_set.")
        if self.target and self.config is not None:
            raise ConfigError(SAY_WHAT)
        if self.config is not None and (self.exclude or self.type):
            raise ConfigError("--exclude and --type go with --target. With --config, edit its features.")

    @property
    def roles(self) -> "Roles":
        """What the flags say of the group, the time and the directions."""
        from colonnade.config.roles import Roles

        return Roles(self.group, self.time, self.rising, self.falling)

    def paths(self, *others: str | None) -> list[str]:
        """Return the paths of all that is read, with `others`, so that no output replaces one."""
        return [each for each in (*(self.dataset or ()), self.training_set, self.config, *others) if each]

    def data_and_config(self, reading: ReadOptions) -> tuple[Any, Any]:
        """Return the table and its config, which is inferred from the table under `--target`."""
        data = self.dataset or self.training_set
        if not self.target and self.config is None:
            raise ConfigError(SAY_WHAT)
        if not self.target:
            return data, self.config
        from colonnade.features.detect import Wanted
        from colonnade.tables.open import open_source

        wanted = Wanted(self.target, self.exclude or (), pairs("type", TYPE_EXAMPLE, self.type), self.roles)
        source = open_source(data, reading, self.target)
        return source, wanted.config_for(source)
