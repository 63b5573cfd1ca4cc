"""The names that programs depend on, as public.txt lists them. One that was released is never taken out.

`python tests/test_public.py` adds those that are new.
"""

import importlib
import inspect
import re
from collections import defaultdict
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

from colonnade.cli.app import build_app
from colonnade.config import features, preprocessing, resolve, trainer
from colonnade.registry import BUILT_IN, components

LISTED = Path(__file__).with_name("public.txt")
PACKAGES = (
    "",
    ".export",
    ".lightning",
    ".lightning.callbacks",
    ".lightning.loggers",
    ".sklearn",
    ".spark",
    ".testing",
    ".tracking",
    ".tune",
)


def arguments(function):
    found = inspect.signature(function).parameters.values()
    return [
        each.name
        for each in found
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) and each.name not in ("self", "cls")
    ]


def in_the_docs():
    """The words of the docs' code, and of the examples."""
    root = Path(__file__).parents[1]
    pages = "".join(
        page.read_text(encoding="utf-8") for page in (root / "README.md", *root.glob("docs/*.md"))
    )
    code = re.findall(r"```.*?```|`[^`]+`", pages, re.DOTALL)
    code += [path.read_text(encoding="utf-8") for path in root.glob("examples/*.py")]
    return set(re.findall(r"(?<=[`.])\w+|(?<=def )\w+", "".join(code)))


def python_names(words):
    """With `words`, only those members of a class that are among them."""
    for package in PACKAGES:
        module = importlib.import_module(f"colonnade{package}")
        yield module.__name__, module.__all__
        for name in module.__all__:
            value, owner = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                yield owner, arguments(value)
            for kind in value.__mro__ if inspect.isclass(value) else ():
                for key, member in vars(kind).items() if kind.__module__.startswith("colonnade.") else ():
                    member = getattr(member, "__func__", member)
                    if key == "__init__" and member is value.__init__:
                        yield f"{owner}()", arguments(member)
                    elif (words is None or key in words) and not key.startswith("_"):
                        yield owner, [key]
                        yield f"{owner}.{key}", arguments(member) if inspect.isfunction(member) else []


def flags():
    for name, command in typer.main.get_command(build_app()).commands.items():
        yield (
            f"command {name}",
            [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)],
        )


def config_keys():
    yield "config", resolve.KEYS
    for module in (features, preprocessing, trainer):
        for name, section in vars(module).items():
            if inspect.isclass(section) and issubclass(section, BaseModel):
                yield f"config {name}", section.model_fields
    for kind in BUILT_IN:
        for each in filter(lambda each: each.built_in, components(kind)):
            for served in each.feature_types or ["any"]:
                yield f"{kind} {served}", [each.name]
                yield f"{kind} {served} {each.name}", each.schema.model_fields


def present(words=None):
    named = (*python_names(words), *flags(), *config_keys())
    return {(owner, name) for owner, names in named for name in names if not name.startswith("_")}


def listed():
    lines = (line.partition(": ") for line in LISTED.read_text().splitlines())
    return {(owner, name) for owner, _, names in lines for name in names.split()}


@pytest.mark.slow
def test_no_public_name_is_gone_and_none_came_by_accident():
    assert not listed() - present(), "Programs depend on these. Put them back."
    new = present(in_the_docs()) - listed()
    assert not new, "These would be kept for ever. If so, run: python tests/test_public.py"


if __name__ == "__main__":
    by_owner = defaultdict(list)
    for owner, name in sorted(present(in_the_docs()) | listed()):
        by_owner[owner].append(name)
    LISTED.write_text("".join(f"{owner}: {' '.join(names)}\n" for owner, names in by_owner.items()))
