"""The entry points' docstrings name each argument, and their examples run."""

import doctest
import inspect
import re

import pytest

import colonnade

OWNERS = (colonnade.Model, colonnade.Trainer)
DOCUMENTED = {owner.__name__: owner for owner in OWNERS} | {
    f"{owner.__name__}.{name}": method
    for owner in OWNERS
    for name, method in inspect.getmembers(owner, inspect.isroutine)
    if not name.startswith("_")
}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_each_argument_is_named(name):
    section = (inspect.getdoc(DOCUMENTED[name]) or "").partition("Args:\n")[2].partition("\n\n")[0]
    named = {each for names in re.findall(r"^    (\w[\w, ]*):", section, re.M) for each in names.split(", ")}
    arguments = {each for each in inspect.signature(DOCUMENTED[name]).parameters if not each.startswith("_")}
    assert named == arguments - {"self"}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, each in DOCUMENTED.items() if ">>>" in (each.__doc__ or "")])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, {}, name, None, None)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
