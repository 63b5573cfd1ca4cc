"""`colonnade components`."""

import json
from typing import Annotated, Any

import typer

from colonnade.cli.flags import AsJson
from colonnade.cli.terminal import emit, say, to_json
from colonnade.errors import ConfigError, quote, suggest


def components(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORD]...", help="Show only those of this kind, name or feature type."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List encoders, losses and the like, with their options.

    For example: colonnade components encoder category
    """
    from colonnade.config.catalog import catalog

    found = catalog()
    for word in words or ():
        choices = sorted({each for entry in found for each in _words(entry)})
        found = [entry for entry in found if _fold(word) in map(_fold, _words(entry))]
        if not found:
            raise ConfigError(f"No component matches {quote(word)}. {suggest(word, choices)}")
    if as_json:
        emit(to_json(found))
    else:
        say(*map(_text, found))


def _words(entry: dict[str, Any]) -> list[str]:
    return [entry["kind"], entry["name"], *entry["feature_types"]]


def _fold(word: str) -> str:
    return word.replace("-", "_").casefold()


def _text(entry: dict[str, Any]) -> str:
    serves = f", for {', '.join(entry['feature_types'])}" if entry["feature_types"] else ""
    origin = f" (from {entry['plugin']})" if entry["plugin"] else ""
    lines = [f"{entry['kind']} {entry['name']}{serves}{origin}"]
    lines += [f"  {entry['description']}"] if entry["description"] else []
    width = max((len(each["name"]) for each in entry["options"]), default=0)
    for each in entry["options"]:
        default = each["default"] if isinstance(each["default"], str) else json.dumps(each["default"])
        setting = "required" if each["required"] else f"default {default}"
        lines.append(f"    {each['name']:{width}}  {each['values']}  ({setting})")
        lines += [f"    {'':{width}}  {each['description']}"] if each["description"] else []
    return "\n".join(lines)
