"""Estimators for scikit-learn's pipelines and searches. They need the `sklearn` extra."""

from importlib.util import find_spec

from colonnade.errors import missing_extra

if find_spec("sklearn") is None:
    raise missing_extra("sklearn", "colonnade.sklearn")

from colonnade.sklearn.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
