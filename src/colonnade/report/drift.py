"""The page that shows a new table beside the rows that a model trained on."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.report.canvas import LETTER, Plot, label
from colonnade.report.findings import drift_rows
from colonnade.report.markup import Html, card, section, table, tag, write_page
from colonnade.report.sentences import drift_sentences
from colonnade.report.style import COLOURS, FAINT
from colonnade.system.atomic import StrPath

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEWEST_PLOTS, MOST_PLOTS = 3, 12
NOTE = (
    "The distance is the share of the rows by which a column differs. Leaning is its share in what moves the "
    "answers. A column has moved if its distance is at least 5% and more than noise."
)


def write_drift(found: Mapping[str, Any], name: str, path: StrPath) -> None:
    """Write the page for what `Model.drift` returned for the table of this name."""
    count = min(max(len(found["drifted"]), FEWEST_PLOTS), MOST_PLOTS)
    columns = [
        _bars(
            f"column_{at}",
            column,
            f"The distance is {own['distance']:.1%}. It has {'' if own['moved'] else 'not '}moved.",
            own["shares"],
        )
        for at, (column, own) in enumerate(list(found["columns"].items())[:count])
    ]
    answers = [
        _bars(
            f"answers_{at}",
            output,
            "The earlier ones are those for the rows that training held out.",
            own["shares"],
        )
        for at, (output, own) in enumerate(list(found["predictions"].items())[:MOST_PLOTS])
    ]
    ranked = card("Columns, most moved first", table(*drift_rows(found)), note=NOTE, kind=".wide")
    notices = (
        card("Notices", tag("ul", [tag("li", each) for each in found["notices"]]), kind=".wide")
        if found["notices"]
        else None
    )
    write_page(
        path,
        f"Drift in {name}",
        [tag("p", line) for line in drift_sentences(found)],
        tag("div.grid", ranked, columns),
        section("Predictions", tag("div.grid", answers)) if any(answers) else None,
        tag("div.grid", notices),
    )


def _bars(name: str, title: str, note: str, shares: Sequence[Mapping[str, Any]]) -> Html | None:
    names = [label(each["name"], 24) for each in shares]

    def draw(axes: "Axes") -> None:
        places = np.arange(len(names))
        bars = [
            axes.barh(places + shift, [100 * each[key] for each in shares], 0.4, color=colour)
            for key, shift, colour in (("before", -0.2, FAINT), ("now", 0.2, COLOURS[1]))
        ]
        axes.set_yticks(places, names)
        axes.set(ylim=(len(names) - 0.5, -1.7), xlabel="% of the rows")
        axes.grid(False, axis="y")
        axes.legend(bars, ["training", "new"], loc="upper left", ncols=2, borderpad=0, borderaxespad=0.2)

    if not names:
        return None
    return Plot(name, title, note, draw, 60 + 15 * len(names), 12 + LETTER * max(map(len, names))).card("")
