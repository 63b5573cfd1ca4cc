"""pydantic's findings, worded with the key's full path and the nearest valid name."""

import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from colonnade.errors import ConfigError, quote, suggest

M = TypeVar("M", bound=BaseModel)


class Section(BaseModel):
    """A part of the config. An unknown key is an error."""

    # A section's validator is built when it is first used, since a prediction needs few of them.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=(), defer_build=True)


def join(path: str, key: object) -> str:
    """Return the config path of a key below `path`, as in `trainer.epochs` or `input_features[0]`."""
    if isinstance(key, int):
        return f"{path}[{key}]"
    text = str(key) if str(key).isprintable() else quote(key)
    return f"{path}.{text}" if path else text


def mapping(value: Any, path: str) -> dict[str, Any]:
    """Return a copy of a section as a dict, or raise if it isn't one. Null, as YAML gives, is empty."""
    if value is not None and not isinstance(value, Mapping):
        raise ConfigError(f"{path or 'The config'}: expected keys and values, but found {quote(value)}.")
    return dict(value or {})


def check_keys(section: Mapping[str, Any], known: Sequence[str], path: str) -> None:
    """Raise a `ConfigError` with the nearest valid name if the section has a key that isn't known."""
    for key in section:
        if key not in known:
            raise ConfigError(f"{join(path, key)}: unknown key. {suggest(key, known)}")


def typed(value: Any, path: str) -> dict[str, Any]:
    """Return a section that has a `type` as a dict, where `embed` is short for `{type: embed}`."""
    return {"type": value} if isinstance(value, str) else mapping(value, path)


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge sections, with later ones winning.

    A layer that names another `type` drops the options that were meant for the earlier one.
    """
    merged: dict[str, Any] = {}
    for layer in layers:
        if "type" in layer and layer["type"] != merged.get("type", layer["type"]):
            merged = {}
        merged |= layer
    return merged


def validated(model: type[M], data: Mapping[str, Any], path: str, beside: Iterable[str] = ()) -> M:
    """Return the data as an instance of the model, or raise a `ConfigError` that names each wrong key.

    `path` is the section's place in the config. `beside` are the other keys of the section, which the caller
    checks, and which may be suggested for a typo.
    """
    try:
        result = model.model_validate(data)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for finding in sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden"):
            place, message = _describe(model, data, finding, path, beside)
            known = problems.get(place)
            problems[place] = f"{known}, or {message.removeprefix('should be ')}" if known else message
        # The deepest finding of a union's branches is the one that the user meant.
        lines = [
            _sentence(place, message, data, path)
            for place, message in problems.items()
            if not any(other.startswith((f"{place}.", f"{place}[")) for other in problems)
        ]
        raise ConfigError("\n".join(lines)) from None
    _refuse_true_as_one(data, result, path)
    return result


def _refuse_true_as_one(given: Any, result: Any, path: str) -> None:
    if isinstance(given, bool) and type(result) in (int, float):
        raise ConfigError(f"{path}: should be a number, but is {str(given).lower()}.")
    if isinstance(given, Mapping) and isinstance(result, BaseModel):
        for key, value in given.items():
            _refuse_true_as_one(value, getattr(result, key, None), join(path, key))
    elif isinstance(given, list) and isinstance(result, list | tuple):
        for index, pair in enumerate(zip(given, result, strict=False)):
            _refuse_true_as_one(*pair, join(path, index))


def _sentence(place: str, message: str, data: Mapping[str, Any], path: str) -> str:
    given = [value for key, value in data.items() if join(path, key) == place]
    found = f", but is {quote(given[0])}" if given and message.startswith("should") else ""
    text = f"{place}: {message}{found}" if place else message
    return text if text.endswith(".") else text + "."


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def _describe(
    model: type[BaseModel], data: Any, finding: Mapping[str, Any], path: str, beside: Iterable[str]
) -> tuple[str, str]:
    names = [*model.model_fields, *beside]
    for key in finding["loc"]:
        unknown = isinstance(data, Mapping) and key in data and key not in model.model_fields
        if unknown and finding["type"] in ("extra_forbidden", "invalid_key"):
            return join(path, key), f"unknown key. {suggest(key, names)}"
        given = (isinstance(data, Mapping) and key in data) or (
            isinstance(data, list) and isinstance(key, int)
        )
        if given or (finding["type"] == "missing" and key == finding["loc"][-1]):
            path = join(path, key)
            data = data[key] if given and finding["type"] != "missing" else data
            if key in model.model_fields:
                model = next(_models_in(model.model_fields[key].annotation), model)
                names = list(model.model_fields)
    if finding["type"] == "missing":
        return path, "this key is required"
    return path, finding["msg"].removeprefix("Input ").removeprefix("Value error, ")


def one_of(
    choices: Mapping[str, type[M]], section: Mapping[str, Any], path: str, beside: Iterable[str] = ()
) -> M:
    """Validate a section with the one of the `choices` that its `type` names, and return the instance."""
    name = section.get("type")
    if not isinstance(name, str) or name not in choices:
        raise ConfigError(f"{path}.type: {quote(name)} is unknown. {suggest(name, choices)}")
    return validated(choices[name], section, path, beside)
