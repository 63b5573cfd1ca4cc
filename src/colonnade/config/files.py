"""Config files: YAML or JSON, in the encodings that editors save."""

import codecs
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from colonnade.errors import ConfigError, quote

MAX_BYTES = 16 * 2**20
MAX_NODES = 1_000_000  # After aliases are expanded.
MAX_DEPTH = 50

# These hold names of columns, which stay as written even where they look like numbers or null.
NAME_KEYS = {"name"}
OPTIONAL_NAME_KEYS = {
    "column",
    "tied",
    "source",
    "weight_column",
    "series_column",
    "validation_field",
    "bucketing_field",
    "main_sequence_feature",
    "output_feature",
}
NAME_LIST_KEYS = {"dependencies"}

# YAML 1.2's plain values. PyYAML's own follow 1.1, where `1e-3` is text, `no` is false and `010` is 8.
PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}
TAG = "tag:yaml.org,2002:"

# What a config picks up when it is pasted from a page.
HINTS = {
    "\t": "Use spaces, not tabs",
    "\xa0": "Replace its no-break spaces with plain ones",
    "```": "Remove the ``` lines",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 - PyYAML's own way to start afresh


for _tag, _pattern in PLAIN_VALUES.items():
    _Loader.add_implicit_resolver(TAG + _tag, re.compile(f"^(?:{_pattern})$"), None)


def _check(node: yaml.Node, sizes: dict[int, int], depth: int = 0) -> int:
    """Return the node's size with aliases expanded. It also makes names text, and refuses repeated keys."""
    if id(node) in sizes:
        return sizes[id(node)]
    line = f"line {node.start_mark.line + 1}"
    if depth > MAX_DEPTH:
        raise ValueError(f"{line} is nested more than {MAX_DEPTH} deep, or an alias contains itself")
    children = node.value if isinstance(node, yaml.SequenceNode) else []
    if isinstance(node, yaml.MappingNode):
        children, seen = [value for _, value in node.value], set()
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else None
            if name is None or (name in seen and name != "<<"):
                problem = f"repeats the key {quote(name)}; keep one" if name else "has a key that isn't text"
                raise ValueError(f"line {key.start_mark.line + 1} {problem}")
            seen.add(name)
            is_name = name in NAME_KEYS or (name in OPTIONAL_NAME_KEYS and value.tag != TAG + "null")
            listed = value.value if name in NAME_LIST_KEYS and isinstance(value, yaml.SequenceNode) else []
            for each in [value] if is_name else listed:
                if isinstance(each, yaml.ScalarNode):
                    each.tag = TAG + "str"
    sizes[id(node)] = size = 1 + sum(_check(child, sizes, depth + 1) for child in children)
    if size > MAX_NODES:
        raise ValueError(f"its aliases expand to more than the limit of {MAX_NODES:,} values at {line}")
    return size


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        inner = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        level = [each for values in inner for each in values]
    if level:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it repeats the key {quote(key)}; keep one")
        found[key] = value
    return found


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if b"\0" in data:
        raise ValueError("it is not a text file. Is it the dataset?")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


def _parse(text: str) -> Any:
    try:  # JSON is nearly YAML, but for tabs and surrogate pairs.
        return json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        json_problem = f"line {error.lineno} is not valid JSON: {error.msg}"
    try:
        return _parse_yaml(text)
    except yaml.MarkedYAMLError as error:
        if text.lstrip().startswith(("{", "//")):
            raise ValueError(json_problem) from None
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        read = "\n".join(text.splitlines()[max(line - 2, 0) : line])  # YAML often notices a line late.
        hints = "".join(f". {hint}" for mark, hint in HINTS.items() if mark in read)
        raise ValueError(f"line {line} is not valid YAML: {error.problem}{hints}") from None


def _parse_yaml(text: str) -> Any:
    loader = _Loader(text)
    node = loader.get_node() if loader.check_node() else None
    if node is None:
        return None
    if loader.check_node():
        raise ValueError("it holds several YAML documents; keep one")
    _check(node, {})
    try:
        return loader.construct_document(node)
    except (LookupError, AttributeError, TypeError):
        raise ValueError("a value doesn't fit its !!tag") from None


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return a YAML or JSON file's config as it is written, or raise a `ConfigError` that says why not."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**20} MB. Is it the dataset?")
        config = _parse(_decode(data))
        _check_depth(config)
    except OSError as error:
        raise ConfigError(f"The config {path} can't be opened: {error.strerror}.") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested more than {MAX_DEPTH} deep.") from None
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        end = "" if reason.endswith("?") else "."
        raise ConfigError(f"{path} can't be read as a config: {reason}{end}") from None
    if not isinstance(config, Mapping):
        raise ConfigError(f"{path} is not a config: it needs the keys input_features and output_features.")
    return dict(config)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that either YAML version would read as another type."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_implicit_resolver(TAG + "float", re.compile(f"^(?:{PLAIN_VALUES['float']})$"), None)


def to_yaml(value: Any, flow: bool = False) -> str:
    """Return plain values as YAML, with the keys in their order. `flow` writes braces and brackets."""
    return yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=10_000
    )
