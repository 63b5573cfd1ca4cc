"""A config from a table and the names of its targets."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from colonnade import registry
from colonnade.config.roles import Roles, listed
from colonnade.errors import ConfigError, DataError, quote
from colonnade.features.detect.columns import ColumnJudge
from colonnade.features.detect.leaks import find_leaks
from colonnade.features.detect.lists import are_tags
from colonnade.features.detect.table import profile
from colonnade.tables.holding_out import holds_numbers
from colonnade.tables.source import Source

logger = logging.getLogger("colonnade")

NAMES_LISTED = 8
SECTIONS = ("input_features", "output_features")


@dataclass(frozen=True)
class Wanted:
    """What a user says of a table in place of a config: its targets, columns to exclude, and some types."""

    targets: Sequence[str]
    exclude: Sequence[str] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    roles: Roles = field(default_factory=Roles)

    def __post_init__(self) -> None:
        if not self.targets:
            raise ConfigError("Name the column to predict with --target.")
        if not isinstance(self.types, Mapping):
            raise ConfigError('types: give a type for each column, as in {"zip": "category"}.')
        for name, type in self.types.items():
            registry.lookup("feature_type", type, path=f"The type of {quote(name)}")

    def within(self, source: Source) -> "Wanted":
        """Return the same under the table's own names, or raise an error where two of its parts disagree."""
        targets, exclude = (list(dict.fromkeys(source.locate(each))) for each in (self.targets, self.exclude))
        types = dict(zip(source.locate(list(map(str, self.types))), self.types.values(), strict=True))
        for name in exclude:
            if name in targets or name in types:
                other = "a target" if name in targets else "given a type"
                raise ConfigError(f"Column {quote(name)} is excluded, but is also {other}. Choose one.")
        named = {name: registry.lookup("feature_type", type).name for name, type in types.items()}
        columns: dict[str, Any] = {key: source.locate([own])[0] for key, own in self.roles.columns.items()}
        rising, falling = (source.locate(listed(each)) for each in (self.roles.rising, self.roles.falling))
        quantities = {
            name: "number"  # Even with few values, which would be taken for labels.
            for name in (*rising, *falling)
            if name not in (*targets, *exclude) and holds_numbers(source, name)
        }
        return Wanted(targets, exclude, quantities | named, Roles(**columns, rising=rising, falling=falling))

    def config_for(self, source: Source) -> dict[str, Any]:
        """Infer the config, and tell the user what was understood."""
        inferred = infer_config(source, self)
        logger.info(inferred.summary())
        for notice in inferred.notices:
            logger.warning(notice)
        return inferred.config


def task_sentence(config: Mapping[str, Any]) -> str:
    """Return a sentence that names a config's outputs, and counts its inputs by type."""
    inputs, outputs = config["input_features"], config["output_features"]
    targets = ", ".join(f"{quote(each['name'])} ({each['type']})" for each in outputs)
    types = Counter(feature["type"] for feature in inputs)
    mix = ", ".join(f"{count:,} {type}" for type, count in types.most_common())
    return f"Predicting {targets} from {_count(len(inputs), 'input')}: {mix}."


@dataclass(frozen=True)
class Inferred:
    """A config that was inferred from a table, with the reasons for its choices."""

    config: dict[str, Any]
    notices: list[str]
    source: str
    rows: int
    left_out: dict[str, str]  # Reasons, by column.
    remarks: dict[str, str]  # What to check about a column that is in the config.

    def summary(self) -> str:
        """Return what was understood, in a few lines."""
        columns = sum(len(self.config[key]) for key in SECTIONS) + len(self.left_out)
        return (
            f"{_printable(self.source)}: {_count(self.rows, 'row')}, {_count(columns, 'column')}.\n"
            f"{task_sentence(self.config)}"
        )

    def to_yaml(self) -> str:
        """Return the config as a YAML file, with the remarks and the left-out columns as comments."""
        lines = [_comment(f"Inferred from {self.source} ({_count(self.rows, 'row')}). Check the types.")]
        for section in SECTIONS:
            lines.append(f"{section}:")
            for feature in self.config[section]:
                remark = self.remarks.get(feature["name"])
                rest = {key: value for key, value in feature.items() if key != "name"}
                keys = yaml.safe_dump(rest, default_flow_style=True, sort_keys=False, width=math.inf)
                line = f"  - {{name: {_scalar(feature['name'])}, {keys.strip()[1:]}"
                lines.append(f"{line}  {_comment(remark)}" if remark else line)
        if roles := self.config.get("preprocessing"):
            lines += ["preprocessing:", *(f"  {key}: {_scalar(name)}" for key, name in roles.items())]
        if self.left_out:
            lines += ["", _comment("Left out:")]
            lines += [_comment(f"  {quote(name)}: {reason}") for name, reason in self.left_out.items()]
        return "\n".join(lines) + "\n"


def infer_config(source: Source, wanted: Wanted, keep_leaks: bool = False) -> Inferred:
    """Return a config that predicts the targets from every other column that a model can learn from.

    A column that gives a target away is left out. With `keep_leaks`, or if it was given a type, it stays
    and gets a warning.
    """
    wanted = wanted.within(source)
    group = wanted.roles.group
    # The score is for groups that the model has never seen, of which their names say nothing.
    unused = [group] if group and group not in (*wanted.targets, *wanted.types, *wanted.exclude) else []
    table = profile(source, [*wanted.exclude, *unused], {**source.column_types, **wanted.types})
    if not table.rows:
        raise DataError(f"{source.name} has no rows, so its types can't be inferred. Add some.")
    others = {column.name: column for column in table.columns}
    outputs = [others.pop(name) for name in wanted.targets]
    tagged = _tagged(list(others.values()), outputs)
    for output in outputs:
        if output.name not in tagged:
            _check_target(output, source.name)
    inputs = _choose_inputs(list(others.values()), source.name)
    used = {column.name for column in inputs}
    left_out = {name: str(column.left_out) for name, column in others.items() if name not in used}
    notices = [f"Left out {group}." for group in _by_reason(left_out)]
    left_out |= dict.fromkeys(wanted.exclude, "excluded") | dict.fromkeys(unused, "the group")
    remarks = {}
    for output in outputs:
        if output.is_constant:
            notices.append(f"The target {quote(output.name)} has one value, so there is nothing to learn.")
        elif output.type == "number" and output.target_type == "category":
            remarks[output.name] = "a few whole numbers, taken as classes; for a quantity, write number"
            notices.append(
                f"The target {quote(output.name)} has {len(output.labels)} whole values, which are taken as "
                "classes. If it is a quantity, give it the type number, with --type or in a config."
            )
    for name, (finding, is_leak) in find_leaks(inputs, outputs).items():
        if is_leak and not keep_leaks and name not in (*tagged.values(), *wanted.types):
            left_out[name] = finding
            notices.append(
                f"Left out {quote(name)}, which {finding}. If it will be known when you predict, keep it by "
                "giving it a type with --type, or by naming it in the input_features of a config."
            )
        else:
            remarks[name] = f"warning: {finding}"
            notices.append(
                f"Column {quote(name)} {finding}. If it won't be known when you predict, leave it out "
                "with --exclude, or remove it from the table."
            )
    inputs = [column for column in inputs if column.name not in left_out]
    config = {
        "input_features": [
            _entry(column, "sequence" if column.name in tagged.values() else column.type) for column in inputs
        ],
        "output_features": [
            _entry(column, "sequence") | {"decoder": {"type": "tagger"}, "source": tagged[column.name]}
            if column.name in tagged
            else _entry(column, column.target_type)
            for column in outputs
        ],
    }
    return Inferred(wanted.roles.written_into(config), notices, source.name, table.rows, left_out, remarks)


def _entry(column: ColumnJudge, type: str) -> dict[str, Any]:
    parted = type == "set" and column.tokenizer != "space"
    return {"name": column.name, "type": type} | (
        {"preprocessing": {"tokenizer": column.tokenizer}} if parted else {}
    )


def _tagged(inputs: list[ColumnJudge], outputs: list[ColumnJudge]) -> dict[str, str]:
    """For each target that has a tag for each token of an input, that input."""
    inputs, outputs = (
        [each for each in columns if each.type == "sequence" or not each.is_declared]
        for columns in (inputs, outputs)
    )
    worded = [each for each in inputs if each.type in ("text", "sequence", "set") and not each.left_out]
    return {
        output.name: column.name
        for output in outputs
        for column in reversed(worded)
        if output.type not in ("number", "date", "binary")
        and are_tags(output.census.glance, column.census.glance)
    }


def _check_target(column: ColumnJudge, source: str) -> None:
    place = f"{source}: the target {quote(column.name)}"
    if column.is_empty:
        raise DataError(f"{place} is empty in every row. Train on a table that has the answers.")
    if column.is_declared:  # The config's own checks say whether that type can be predicted.
        return
    if column.census.opaque and column.type == "text":
        raise DataError(f"{place} {column.left_out}. Choose another --target.")
    kind = registry.find("feature_type", column.target_type)
    if kind is None or not kind.cls.output_defaults:
        raise DataError(
            f"{place} looks like {column.target_type}, which can't be predicted. Choose another "
            "--target, or give this one a type with --type."
        )
    if column.target_type == "category" and column.tells_rows_apart:
        raise DataError(
            f"{place} has a different label in nearly every row, like an identifier. Choose another "
            "--target, or give this one a type with --type."
        )


def _choose_inputs(columns: list[ColumnJudge], source: str) -> list[ColumnJudge]:
    usable = [column for column in columns if column.left_out is None]
    # A run of whole numbers is a measurement after all if the table has nothing else, as in y = f(x).
    usable = usable or [
        each
        for each in columns
        if (each.type, each.left_out) == ("number", "identifier") and not each.holds_contacts
    ]
    if usable:
        return usable
    reasons = "; ".join(_by_reason({column.name: str(column.left_out) for column in columns}))
    raise DataError(
        f"{source} has no column to predict from. "
        + (f"Left out {reasons}. To use one anyway, give it a type with --type." if columns else "Add one.")
    )


def _by_reason(left_out: dict[str, str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        groups.setdefault(reason, []).append(name)
    return [
        ", ".join(map(quote, names[:NAMES_LISTED]))
        + (f" and {len(names) - NAMES_LISTED:,} more" if len(names) > NAMES_LISTED else "")
        + f" ({reason})"
        for reason, names in groups.items()
    ]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _scalar(name: str) -> str:
    """A name on one line, in double quotes, where YAML has an escape for every character."""
    return yaml.safe_dump(name, default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _comment(text: str) -> str:
    return f"# {_printable(text)}"
