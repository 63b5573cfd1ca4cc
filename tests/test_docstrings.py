"""The entry points' docstrings name each argument, and their examples run."""

import doctest
import inspect
import re
from operator import attrgetter

import pytest

import colonnade
from colonnade.registry import temporary_registrations

OWNERS = (colonnade.Model, colonnade.Trainer)
DOCUMENTED = {owner.__name__: owner for owner in OWNERS} | {
    f"{owner.__name__}.{name}": method
    for owner in OWNERS
    for name, method in inspect.getmembers(owner, inspect.isroutine)
    if not name.startswith("_")
}
# These are named and not imported, so that collecting the tests doesn't wait for the extras.
WITH_EXAMPLES = (
    *(f"Model.{name}" for name in ("train", "predict", "evaluate", "cross_validate", "forecast")),
    "Model",
    "Trainer",
    "register_encoder",
    "export.export",
    "sklearn.Classifier",
    "sklearn.Regressor",
    "testing.check_component",
    "tune.hyperopt",
)


@pytest.mark.parametrize("name", DOCUMENTED)
def test_each_argument_is_named(name):
    section = (inspect.getdoc(DOCUMENTED[name]) or "").partition("Args:\n")[2].partition("\n\n")[0]
    named = {each for names in re.findall(r"^    (\w[\w, ]*):", section, re.M) for each in names.split(", ")}
    assert named == set(inspect.signature(DOCUMENTED[name]).parameters) - {"self"}


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        attrgetter(name)(colonnade).__doc__, {"__name__": "__main__"}, name, None, None
    )
    with temporary_registrations():
        failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed
