"""Building HTML. Every string is escaped unless it is an `Html`, which the functions here return."""

import html
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from colonnade.report.style import STYLE
from colonnade.system.atomic import StrPath, atomic_file
from colonnade.version import __version__

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"
MAX_TABLE_ROWS, ROWS_IN_VIEW = 200, 11
# What XML can't hold, and the marks that would reverse the text after a label.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Html(str):
    """Markup that is safe as it is."""


def visible(text: object, limit: int = 2_000) -> str:
    """Return text with control and direction characters spelled as escapes, cut to `limit` characters."""
    shown = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def join(*parts: object) -> Html:
    """Join parts as HTML, escaping those that aren't `Html`. None is left out, and a list gives its items."""
    pieces = []
    for part in parts:
        if isinstance(part, list):
            pieces.append(join(*part))
        elif part is not None:
            pieces.append(part if isinstance(part, Html) else Html(html.escape(visible(part))))
    return Html("".join(pieces))


def tag(name: str, /, *content: object, **attributes: str) -> Html:
    """Return an element, with content and attributes escaped. `name` may end in classes, as in "p.note"."""
    name, *classes = name.split(".")
    attributes = ({"class": " ".join(classes)} if classes else {}) | attributes
    written = "".join(f' {key}="{html.escape(visible(value))}"' for key, value in attributes.items())
    end = "" if name == "input" else f"</{name}>"  # The one element of ours that has no end tag.
    return Html(f"<{name}{written}>{join(*content)}{end}")


def figure(value: float) -> str:
    """Format a number for reading: an integer in full, and a float to about four digits."""
    if isinstance(value, int):
        return f"{value:,}"
    if not math.isfinite(value):
        return "undefined"
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.2e}"
    return f"{value:,.{4 if abs(value) < 10 else 2 if abs(value) < 1000 else 0}f}"


def table(header: Sequence[str], rows: Sequence[Sequence[object]], limit: int = MAX_TABLE_ROWS) -> Html:
    """Return a table of the first `limit` rows, with columns of numbers set to the right.

    A long or wide one scrolls within its box.
    """
    shown = rows[:limit]
    kinds = [
        ".n" if any(isinstance(cell, int | float) for cell in column) else ""
        for column in zip(header, *shown, strict=True)
    ]

    def line(name: str, cells: Iterable[object]) -> Html:
        texts = (figure(cell) if isinstance(cell, int | float) else cell for cell in cells)
        return tag("tr", [tag(name + kind, text) for kind, text in zip(kinds, texts, strict=True)])

    whole = tag("table", tag("thead", line("th", header)), tag("tbody", [line("td", row) for row in shown]))
    more = tag("p.note", f"The first {limit:,} of {len(rows):,} are shown.") if len(rows) > limit else None
    if more is None and len(rows) > ROWS_IN_VIEW:
        more = tag("p.note", f"Scroll for all {len(rows):,}.")
    return join(tag("div.scroll", whole, tabindex="0"), more)


def card(title: str, *content: object, note: str = "", kind: str = "") -> Html:
    """Return a box with a title, and a note under its content. `kind` adds classes, as in ".wide"."""
    return tag(f"div.card{kind}", tag("h3", title), list(content), tag("p.note", note) if note else None)


def section(title: str, *content: object) -> Html:
    """Return a section of a page, with a heading unless the title is empty."""
    return tag("section", tag("h2", title) if title else None, list(content))


def page(title: str, *content: object, form_action: str = "'none'") -> str:
    """Return a whole document. Its policy forbids scripts, and any request but a form's to `form_action`."""
    policy = f"{POLICY}; form-action {form_action}"
    head = (
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,">{tag("title", title)}<style>{STYLE}</style>'
    )
    body = tag("main", tag("h1", title), list(content), tag("footer", f"Colonnade {__version__}"))
    return f'<!doctype html>\n<html lang="en"><head>{head}</head>\n<body>{body}</body></html>\n'


def write_page(path: StrPath, title: str, *content: object) -> None:
    """Write a whole document to `path`, which is replaced in one step."""
    with atomic_file(path) as temporary:
        Path(temporary).write_text(page(title, *content), encoding="utf-8")
