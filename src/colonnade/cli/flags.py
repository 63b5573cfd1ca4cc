"""Flags that several commands take."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from colonnade.errors import ConfigError, quote
from colonnade.tables.options import FORMATS, ReadOptions


def option(name: str, metavar: str | None, text: str, **settings: Any) -> Any:
    """Declare a flag under the name that the docs use, which typer would spell with hyphens."""
    return typer.Option(f"--{name}", metavar=metavar, help=text, **settings)


DATASET = option("dataset", "PATH...", "The table: files, a folder, a glob or a URI.")
CONFIG = option("config", "FILE", "A YAML or JSON config.")
TARGET = option("target", "COLUMN...", "The columns to predict. The other columns' types are inferred.")
MODEL_PATH = option("model_path", "FOLDER", "A saved model, or the output directory of its training.")
TABLE_OUTPUT = option("output", "FILE", "A .parquet, .csv, .tsv or .jsonl file.")
TYPE_EXAMPLE = "zip=category"

Dataset = Annotated[list[str], DATASET]
ConfigPath = Annotated[str, CONFIG]
ModelPath = Annotated[str, MODEL_PATH]
Output = Annotated[str | None, option("output", "FILE", "Write here instead of to standard output.")]
Keep = Annotated[list[str] | None, option("keep", "COLUMN...", "Columns to copy to the output.")]
Exclude = Annotated[list[str] | None, option("exclude", "COLUMN...", "With --target, columns not to use.")]
Types = Annotated[
    list[str] | None,
    option("type", "COLUMN=TYPE...", "With --target, types that overrule the inferred ones."),
]
Group = Annotated[
    str | None, option("group", "COLUMN", "Validate on unseen values of it, such as customers.")
]
ScoredGroup = Annotated[
    str | None, option("group", "COLUMN", "Intervals resample its groups. Default: the model's own.")
]
Time = Annotated[str | None, option("time", "COLUMN", "Validate on the rows that are latest by it.")]
Rising = Annotated[
    list[str] | None, option("rising", "COLUMN...", "Numbers with which the answer never falls.")
]
Falling = Annotated[list[str] | None, option("falling", "COLUMN...", "Numbers with which it never rises.")]
Preset = Annotated[str | None, option("preset", "NAME", "fast, balanced or best. Overrules the config's.")]
Threshold = Annotated[
    list[str] | None,
    option("threshold", "X", "Overrules a binary output's, as 0.3. For several outputs, NAME=X..."),
]
AsJson = Annotated[bool, option("json", None, "Print JSON instead of text.")]
BatchSize = Annotated[int | None, option("batch_size", "N", "Rows at a time. It changes no result.", min=1)]
RandomSeed = Annotated[int, option("random_seed", "N", "The same seed gives the same result.", min=0)]


@dataclass(frozen=True)
class Common:
    """The flags that every command takes."""

    plugin: Annotated[
        list[str] | None, option("plugin", "MODULE_OR_FILE", "Load custom components. Repeatable.")
    ] = None
    quiet: Annotated[bool, option("quiet", None, "Show no progress. Notices and results remain.")] = False
    debug: Annotated[bool, option("debug", None, "Show the traceback of an error.")] = False


@dataclass(frozen=True)
class DeviceFlags:
    """The flags of a command that runs a model in its own process."""

    device: Annotated[str, option("device", "NAME", "auto, cpu, cuda, cuda:N or mps.")] = "auto"
    threads: Annotated[
        int | None,
        option("threads", "N", "For the network. Default: by the work.", min=1),
    ] = None


@dataclass(frozen=True)
class WorkerFlags(DeviceFlags):
    """The flags of a command that can share its work among processes."""

    workers: Annotated[
        int | None, option("workers", "N", "Processes that share the work. Default: 1, or torchrun's.", min=1)
    ] = None


@dataclass(frozen=True)
class ForecastFlags:
    """The flags that describe a table of series, beside `--target` and `--time`."""

    horizon: Annotated[int | None, option("horizon", "N", "How many steps to forecast.", min=1)] = None
    series: Annotated[list[str] | None, option("series", "COLUMN...", "The columns that name a series.")] = (
        None
    )
    known: Annotated[
        list[str] | None, option("known", "COLUMN...", "Columns whose future is known, as a price.")
    ] = None
    aggregate: Annotated[
        str | None, option("aggregate", "HOW", "sum or mean, for several rows of one step.")
    ] = None
    step: Annotated[
        str | None,
        option("step", "UNIT", "Gather the rows by minute, hour, day, week, month, quarter or year."),
    ] = None
    gaps: Annotated[str | None, option("gaps", "RULE", "A step with no row is missing, or zero.")] = None
    pretrained: Annotated[
        str | None, option("pretrained", "NAME", "A Chronos model to blend in, as amazon/chronos-2.")
    ] = None


# The metavar and help of each field of ReadOptions.
READING = {
    "format": ("NAME", f"One of {', '.join(FORMATS)}."),
    "delimiter": ("MARK", "Between cells: a character, or comma, semicolon, tab, pipe or space."),
    "encoding": ("NAME", "The file's, such as utf-8, utf-16 or cp1252."),
    "quote": ("MARK", "The character around quoted cells, or none."),
    "skip_rows": ("N", "Rows to pass over before the header."),
    "header": (None, "Whether the first row names the columns."),
    "header_rows": ("N", "Rows that the header takes, with a row of units."),
    "sheet": ("NAME", "The sheet of a workbook, or * for all with the same columns."),
    "strict": (None, "A row with too many or too few cells is an error."),
    "decimal": ("MARK", "The decimal mark, a point or a comma."),
    "thousands": ("MARK", "The thousands separator, space or none."),
    "date_order": ("ORDER", "dmy or mdy, for dates such as 03/04/2025."),
    "excel_epoch": ("YEAR", "1900 or 1904, for dates written as Excel's day numbers."),
    "empty_rows": ("RULE", "keep or skip the rows that have no value."),
    "keep_totals": (None, "Read totals and subtotals as data."),
    "allow_mismatch": (None, "Go on with a table that is unlike the one that trained."),
    "allow_urls": (None, "Fetch the images and audio that cells name by an http or https URL."),
}


def pairs(flag: str, example: str, given: Sequence[str] | None) -> dict[str, str]:
    """Return a flag's `NAME=VALUE` words as a dict. A name may itself hold an equals sign."""
    found: dict[str, str] = {}
    for word in given or ():
        name, _, value = (each.strip() for each in word.rpartition("="))
        if not name or not value:
            raise ConfigError(f"--{flag}: {quote(word)} isn't a name and a value. Write it as in {example}.")
        if found.setdefault(name, value) != value:
            raise ConfigError(f"--{flag}: {quote(name)} is given two values. Keep one.")
    return found


def thresholds(given: Sequence[str] | None) -> float | dict[str, float] | None:
    """Return the words of `--threshold` as the Python keyword takes them."""
    try:
        if given and len(given) == 1 and "=" not in given[0]:
            return float(given[0])
        return {name: float(value) for name, value in pairs("threshold", "churn=0.3", given).items()} or None
    except ValueError:
        shown = quote(" ".join(given or ()))
        raise ConfigError(f"--threshold: {shown} isn't a probability. Write it as in 0.3.") from None


def costs_of(given: Sequence[str] | None) -> dict[str, float] | None:
    """Return the words of `--costs` as the Python keyword takes them."""
    example = "false_positive=1 false_negative=5"
    try:
        return {name: float(value) for name, value in pairs("costs", example, given).items()} or None
    except ValueError:
        raise ConfigError(f"--costs: each must be a number, as in {example}.") from None


def group_flags(group: Any) -> Iterator[inspect.Parameter]:
    """Return a flag for each field of a dataclass."""
    for field in dataclasses.fields(group):
        annotation: Any = field.type
        if group is ReadOptions:
            metavar, text = READING.get(field.name, (None, ""))
            name = f"{field.name}/--no_{field.name}" if field.type == bool | None else field.name
            annotation = Annotated[field.type, option(name, metavar, text)]
        yield inspect.Parameter(
            field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation
        )
