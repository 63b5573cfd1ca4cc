"""Drawing one plot with matplotlib, whatever the user's own settings are, and leaving those as they were."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from colonnade.report.markup import Html, card, tag, visible
from colonnade.report.style import INK, MUTED, RULE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WIDTH = 270  # Points, as are the margins. It is drawn about as large on a desk as on a phone.
LETTER = 5.0  # A label's width for each character, about.
_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",  # The browser sets the text, in any script.
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "font.family": "DejaVu Sans",
    "font.size": 8.5,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.titlesize": 9.5,
    "grid.color": "#eef1f4",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.6,
    "legend.edgecolor": "none",
    "legend.handlelength": 1.4,
}
_NO_METADATA = {"svg": dict.fromkeys(("Date", "Creator", "Format", "Type")), "pdf": {"CreationDate": None}}
_drawing = threading.Lock()  # matplotlib's settings belong to the whole process.


@dataclass(frozen=True)
class Plot:
    """A plot that is yet to be drawn: its texts, its size in points, and the function that draws it.

    `name` identifies it in file names and styles. `left` and `bottom` are the margins for its labels.
    """

    name: str
    title: str
    note: str
    draw: "Callable[[Axes], object]"
    height: float = 205
    left: float = 44
    bottom: float = 30
    subtitle: str = ""  # For a plot that stands alone, and so lacks the notes of its page.

    def render(self, kind: str, salt: str = "", alone: bool = False) -> bytes:
        """Draw the plot, and return the bytes of an svg, png or pdf file, as `kind` says.

        `salt` seeds the ids within an SVG. A plot that stands `alone` has its title, and a margin that fits
        its labels.
        """
        import matplotlib
        from matplotlib.figure import Figure

        defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
        settings: dict[Any, Any] = defaults | _SETTINGS | {"svg.hashsalt": salt or self.name}
        with _drawing, matplotlib.rc_context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
            figure = Figure(figsize=(WIDTH / 72, self.height / 72))
            left, bottom = self.left / WIDTH, self.bottom / self.height
            axes = figure.add_axes((left, bottom, 1 - left - 10 / WIDTH, 1 - bottom - 10 / self.height))
            axes.locator_params(nbins=5)
            self.draw(axes)
            if alone:
                axes.set_title(f"{self.title}\n{self.subtitle}".strip())
            file = io.BytesIO()
            box = "tight" if alone else None
            figure.savefig(file, format=kind, dpi=200, bbox_inches=box, metadata=_NO_METADATA.get(kind))
        return file.getvalue()

    def card(self, place: str) -> Html:
        """Return the plot as a card of a page. `place` keeps its SVG ids apart from those of other plots."""
        svg = self.render("svg", f"{place} {self.name}").decode()
        svg = re.sub(r'<g id="[^"]*"|<style .*?</style>', _unnamed, svg[svg.index("<svg") :])
        drawing = tag("div", Html(re.sub(r">\n\s*<", "><", svg)), role="img", **{"aria-label": self.title})
        return card(self.title, drawing, note=self.note, kind=f".plot.{self.name}")


def _unnamed(match: re.Match[str]) -> str:
    return "<g" if match[0].startswith("<g") else ""


def label(text: object, limit: int = 22) -> str:
    """Return text as a label: on one line, safe to show, and cut to `limit` characters."""
    return visible(" ".join(str(text).split()), limit)


def legend(axes: "Axes", lines: list[Any], names: list[str], place: Any = "best") -> None:
    """Add a legend with explicit names, since matplotlib would drop any that starts with an underscore."""
    axes.legend(lines, [label(name, 30) for name in names], loc=place)


def name_axes(axes: "Axes", x: str, y: str) -> None:
    """Label both axes, and write large ticks as 250k where that still tells them apart."""
    axes.set(xlabel=x, ylabel=y)
    for axis in (axes.xaxis, axes.yaxis):
        low, high = sorted(axis.get_view_interval())
        if 1e4 <= max(-low, high) < min(100 * (high - low), 1e15):
            axis.set_major_formatter(_short)


def _short(value: float, position: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"
