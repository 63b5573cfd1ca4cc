"""The commands about configs: writing, checking and rendering one, and listing what it may hold."""

import json
import logging
from typing import Annotated, Any

import typer

from colonnade.cli.flags import (
    TARGET,
    TYPE_EXAMPLE,
    AsJson,
    ConfigPath,
    Dataset,
    Exclude,
    Falling,
    Group,
    Output,
    Rising,
    Time,
    Types,
    pairs,
)
from colonnade.cli.outputs import deliver
from colonnade.cli.terminal import count, emit, say, to_json
from colonnade.errors import ConfigError, quote, suggest
from colonnade.tables.options import ReadOptions

logger = logging.getLogger("colonnade")


def init_config(
    *,
    dataset: Dataset,
    target: Annotated[list[str], TARGET],
    exclude: Exclude = None,
    type: Types = None,
    group: Group = None,
    time: Time = None,
    rising: Rising = None,
    falling: Falling = None,
    output: Output = None,
    reading: ReadOptions,
) -> None:
    """Write a config for a table, with its types inferred."""
    from colonnade.config.roles import Roles
    from colonnade.features.detect import Wanted, infer_config
    from colonnade.tables.open import open_source

    wanted = Wanted(
        target, exclude or (), pairs("type", TYPE_EXAMPLE, type), Roles(group, time, rising, falling)
    )
    source = open_source(dataset, reading, target)
    inferred = infer_config(source, wanted)
    for notice in inferred.notices:
        logger.warning(notice)
    deliver(inferred.to_yaml(), output, source.paths)


def validate(config: ConfigPath) -> None:
    """Check a config, without reading any data."""
    from colonnade.config.load import resolve
    from colonnade.features.windows import views

    resolved = resolve(config)
    views(resolved)  # Checks them.
    inputs, outputs = len(resolved.input_features), len(resolved.output_features)
    say(f"{config} is valid: {count(inputs, 'input')} and {count(outputs, 'output')}.")


def render_config(config: ConfigPath, output: Output = None) -> None:
    """Print a config with every default filled in."""
    from colonnade.config.files import to_yaml
    from colonnade.config.load import resolve

    deliver(to_yaml(resolve(config).to_dict()), output, [config])


def upgrade_config(config: ConfigPath, output: Output = None) -> None:
    """Print a Ludwig config of any age in today's spelling."""
    from colonnade.config.files import read_config, to_yaml
    from colonnade.config.load import resolve
    from colonnade.config.ludwig.spellings import upgraded

    deliver(to_yaml(whole := upgraded(read_config(config))), output, [config])
    try:
        resolve(whole)
    except ConfigError as error:
        logger.warning(f"The upgraded config can't be used as it is. {error}")


def export_schema(output: Output = None) -> None:
    """Print the config's JSON Schema, for editors."""
    from colonnade.config.schema import config_schema

    deliver(to_json(config_schema()), output)


def components(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORD]...", help="Show only those of this kind, name or feature type."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List encoders, losses and the like, with their options."""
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
