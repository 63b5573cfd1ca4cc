"""What a user says of some columns with a flag or a keyword, in the place of a config's keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from colonnade.config.validation import mapping
from colonnade.errors import ConfigError, quote, suggest

Names = str | Sequence[str]


def listed(names: Names | None) -> list[str]:
    """Return one name, or any number of them, as a list."""
    return [names] if isinstance(names, str) else [str(name) for name in (() if names is None else names)]


@dataclass(frozen=True)
class Roles:
    """The arguments of `Model.train` with these names. They overrule the config's keys."""

    group: str | None = None
    time: str | None = None
    rising: Names | None = ()
    falling: Names | None = ()

    def __post_init__(self) -> None:
        for key, name in self.columns.items():
            if not isinstance(name, str):
                raise ConfigError(f"{key}: give the name of one column, and not {quote(name)}.")
        if both := set(listed(self.rising)) & set(listed(self.falling)):
            raise ConfigError(f"Column {quote(min(both))} is declared both rising and falling. Choose one.")

    def __bool__(self) -> bool:
        return bool(self.columns or self.directions)

    @property
    def columns(self) -> dict[str, str]:
        """The keys of `preprocessing` that are given."""
        return {key: name for key, name in (("group", self.group), ("time", self.time)) if name is not None}

    @property
    def directions(self) -> dict[str, str]:
        """The `monotonic` key of each input that has one."""
        return dict.fromkeys(listed(self.rising), "rising") | dict.fromkeys(listed(self.falling), "falling")

    def written_into(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of a valid config that has these roles as its keys."""
        config = dict(config)
        if self.columns:
            config["preprocessing"] = mapping(config.get("preprocessing"), "preprocessing") | self.columns
        inputs = config["input_features"] = [dict(each) for each in config["input_features"]]
        for name, direction in self.directions.items():
            if not (found := [each for each in inputs if name in (each["name"], each.get("column"))]):
                choices = suggest(name, [each["name"] for each in inputs])
                raise ConfigError(f"{direction}: no input is named {quote(name)}. {choices}")
            for each in found:
                each["monotonic"] = direction
        return config
