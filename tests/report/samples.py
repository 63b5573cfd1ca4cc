import csv
from html.parser import HTMLParser

HOSTILE = '<img src="http://127.0.0.1:9/x" onerror="document.title=1">'
LABELS = {"low": "<b>low</b>", "mid": HOSTILE, "top": r"_$\frac{$ 训练"}


def relabelled(table):
    return table | {"tier": [LABELS[each] for each in table["tier"]]}


def as_csv(table, path):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(table), *zip(*table.values(), strict=True)])
    return path


class Page(HTMLParser):
    """A report's elements, text, table rows and the names of its plots."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.rows, self.plots, self._in_cell = set(), "", [], [], False
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if (classes := dict(attributes).get("class", "").split())[:2] == ["card", "plot"]:
            self.plots.append(classes[2])
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data

    def row(self, first):
        return next(row[1:] for row in self.rows if row[0] == first)
