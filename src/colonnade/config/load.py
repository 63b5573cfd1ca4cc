"""The one way in for a config, be it a dict or a file. It is checked before any data is read."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from colonnade.config.config import Config
from colonnade.config.resolve import resolve_model
from colonnade.config.roles import Roles
from colonnade.config.validation import mapping
from colonnade.errors import ConfigError

logger = logging.getLogger("colonnade")

ConfigLike = Mapping[str, Any] | str | os.PathLike[str]


def resolve(config: ConfigLike | Config) -> Config:
    """Return the config with every default filled in, or raise a `ConfigError` that names the wrong key."""
    if isinstance(config, Config):
        return config
    if not isinstance(config, str | os.PathLike):
        return _with_search_checked(mapping(config, ""))
    from colonnade.config.files import read_config  # It imports YAML, which a saved model doesn't need.

    raw = read_config(config)
    with naming_file(config):
        return _with_search_checked(raw)


@contextmanager
def naming_file(config: ConfigLike) -> Iterator[None]:
    """Begin each line of a `ConfigError` from the block with the config's path, if it is a file."""
    try:
        yield
    except ConfigError as error:
        if not isinstance(config, str | os.PathLike):
            raise
        raise ConfigError("\n".join(f"{config}: {line}" for line in str(error).split("\n"))) from None


def with_roles(config: Config, roles: Roles) -> Config:
    """Return the config with the keys that the roles stand for."""
    return resolve_model(roles.written_into(config.to_dict())) if roles else config


def _with_search_checked(raw: dict[str, Any]) -> Config:
    config = resolve_model(raw)
    if raw.get("hyperopt") is not None:
        from colonnade.config.search.section import resolve_search  # Few configs need it, and no saved model.

        resolve_search(raw)
        logger.warning("The hyperopt section is used by the hyperopt command alone. Training doesn't search.")
    return config
