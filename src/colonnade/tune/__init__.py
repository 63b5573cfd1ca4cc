"""A search for a better config, on Optuna. It needs the `tune` extra."""

from importlib.util import find_spec

from colonnade.errors import missing_extra

if find_spec("optuna") is None:
    raise missing_extra("tune", "hyperopt")

from colonnade.tune.api import hyperopt

__all__ = ["hyperopt"]
