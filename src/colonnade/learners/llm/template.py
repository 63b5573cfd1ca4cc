"""A prompt's template: fixed text, and the slots that a row's cells fill."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from colonnade.errors import ConfigError, quote

SAMPLE, TASK, LABELS, CONTEXT = "__sample__", "__task__", "__labels__", "__context__"
RESERVED = (SAMPLE, TASK, LABELS, CONTEXT)
_PART = re.compile(r"\{\{|\}\}|\{([^{}\n]+)\}|[{}]")
_NUMBER_FORMAT = re.compile(r"(.+):([+]?,?(?:\.[0-9]{1,2})?[feg%])")


class Slot(NamedTuple):
    """A place in a template that a column's cell fills."""

    name: str
    format: str = ""  # Python's, for a number.

    def shown(self, cell: str) -> str:
        """Return the cell as it goes into the prompt: in the slot's format if it is a number."""
        try:
            return format(float(cell), self.format) if self.format else cell
        except ValueError:
            return cell


Parts = list[str | Slot]


def parse(template: str) -> Parts:
    """Split a template into fixed text and slots.

    A name is taken whole, so `{a.b}` is the column a.b, and nothing in a template is ever evaluated.
    """
    parts: Parts = []
    start = 0
    for found in _PART.finditer(template):
        parts.append(template[start : found.start()])
        start, name = found.end(), found[1]
        if found[0] in ("{{", "}}"):
            parts.append(found[0][0])
        elif name is None or name.lstrip().startswith('"'):
            raise ConfigError(
                f"prompt.template: the brace at {quote(template[found.start() :], 20)} names no column. "
                "Write {{ and }} for braces that are text."
            )
        else:
            number = _NUMBER_FORMAT.fullmatch(name)
            parts.append(Slot(*number.groups()) if number else Slot(name))
    return [*parts, template[start:]]


def names(parts: Parts) -> list[str]:
    """Return the names of the slots, each once and in order."""
    return list(dict.fromkeys(part.name for part in parts if isinstance(part, Slot)))


def expanded(parts: Parts, inputs: Sequence[str], texts: Mapping[str, str]) -> Parts:
    """Return the parts with `texts` in their slots, and a slot for each input in place of `__sample__`."""
    sample: Parts = [Slot(inputs[0])]
    if len(inputs) > 1:
        sample = [part for name in inputs for part in ("\n", f"{name}: ", Slot(name))][1:]
    result: Parts = []
    for part in parts:
        if isinstance(part, Slot) and part.name == SAMPLE:
            result += sample
        else:
            result.append(texts.get(part.name, part) if isinstance(part, Slot) else part)
    return result
