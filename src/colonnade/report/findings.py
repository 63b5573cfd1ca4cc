"""What is known of one run, and the figures that sum it up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from colonnade.errors import quote
from colonnade.metrics.figures import RMSE, Figures, headline, metrics, number
from colonnade.report.sentences import span


@dataclass
class Findings:
    """Everything that a report shows of one run. A part that is not known is left empty."""

    name: str
    config: Mapping[str, Any] = field(default_factory=dict)
    training: Mapping[str, Any] = field(default_factory=dict)  # As training_statistics.json.
    test: Mapping[str, Figures] = field(default_factory=dict)  # As test_statistics.json.
    importance: Mapping[str, Any] = field(default_factory=dict)  # As importance.json.
    # The rest is known only to the process that read the rows.
    tested_on: str = "the test rows"
    cells: Mapping[str, Mapping[str, int]] | None = None  # For each feature, its odd test cells by kind.
    notices: list[str] = field(default_factory=list)
    explained_on: str = ""
    cross_validation: Mapping[str, Any] = field(default_factory=dict)  # As cross_validation.json.
    examples: Mapping[str, list[dict[str, Any]]] = field(default_factory=dict)

    @property
    def outputs(self) -> dict[str, Figures]:
        """Each output's figures on the test rows, or else on the held-out rows.

        The total loss, which comes last in the statistics, is left out.
        """
        found = list((self.test or self.training.get("final_validation") or {}).items())[:-1]
        named = [*(each["name"] for each in self.config.get("output_features", ())), *self.importance]
        return dict(found) or {name: {} for name in named}

    @property
    def measured_on(self) -> str | None:
        """The rows that the figures come from, in words, or None if no rows were scored."""
        if self.test:
            return self.tested_on
        if not self.training.get("final_validation"):
            return None
        rows = self.training["rows"]["validation"]
        return f"{rows:,} validation rows" if rows else held_out_rows(self.training)


def held_out_rows(training: Mapping[str, Any]) -> str:
    """Return in words which rows a run with no validation set was scored on, given its statistics."""
    return f"the rows that each {'fold' if training.get('learners') else 'member of the ensemble'} held out"


def learner_rows(learners: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows of a table of one output's learners, from the training statistics."""
    rows = [
        [
            each["learner"],
            each["score"],
            f"{each['weight']:.0%}" if each["weight"] else "dropped",
            f"{each['seconds']:,.1f}",
            f"{each['microseconds_per_row']:,.1f}",
        ]
        for each in learners
    ]
    return ["learner", learners[0]["metric"], "weight", "training, s", "a row, µs"], rows


def fold_rows(found: Mapping[str, Any], output: str) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows of a table of each fold's main scores, from a cross-validation."""
    names = main_metrics(found["out_of_fold"][output])
    rows = [
        [str(each["fold"]), each["rows"], *(number(each["scores"][output][name]) for name in names)]
        for each in found["folds"]
    ]
    rows += [[key, "", *(number(found[key][output][name]) for name in names)] for key in ("mean", "std")]
    return ["fold", "rows", *names], rows


def threshold_rows(figures: Figures) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows of a table of what each threshold of a binary output would flag."""
    stats = overall(figures)
    rows = [
        [
            f"{each['threshold']:.6g}{' (used)' * (each['threshold'] == stats.get('threshold'))}",
            each["flagged"],
            *(each[key] for key in ("flagged_share", "precision", "recall", "lift")),
        ]
        for each in stats.get("threshold_table", ())
    ]
    return ["threshold", "rows flagged", "share flagged", "precision", "recall (gain)", "lift"], rows


def segment_rows(figures: Figures, column: str) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows of a table of an output's scores by one column, the worst first."""
    first, *others = main_metrics(figures)
    rows = [
        [
            own["segment"],
            own["rows"],
            number(own[first]),
            span(own["interval"]),
            *(number(own[name]) for name in others),
        ]
        for own in overall(figures)["segments"][column]
    ]
    return [column, "rows", first, "95% interval", *others], rows


def drift_rows(found: Mapping[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows of a table of how far each column has moved."""
    rows = [
        [
            name,
            own["type"],
            "yes" if own["moved"] else "no",
            f"{own['distance']:.1%}",
            f"{own['leaning']:.0%}",
        ]
        for name, own in found["columns"].items()
    ]
    return ["column", "type", "moved", "distance", "leaning"], rows


def main_metrics(figures: Figures) -> list[str]:
    """Return the names of the metric that stands for an output, and of up to two that go well beside it."""
    names = dict.fromkeys([headline(figures), "accuracy", "r2", "average_precision", "f1"])
    return [name for name in names if name in metrics(figures)][:3]


def overall(figures: Figures) -> Mapping[str, Any]:
    """Return an output's `overall_stats`, such as its curves and confusion matrix, or nothing."""
    found = figures.get("overall_stats")
    return found if isinstance(found, Mapping) else {}


def baselines(figures: Figures) -> tuple[str, dict[str, float]]:
    """Return the best answer that reads no input, in words, and its metrics on the same rows."""
    stats = overall(figures)
    if not (rows := stats.get("rows")):
        return "", {}
    if "target_std" in stats:
        spread = number(stats["target_std"])
        return "the mean", {RMSE: spread, "mean_squared_error": spread * spread, "r2": 0.0}
    if "commonest_token_share" in stats:
        return "the commonest token", {"token_accuracy": stats["commonest_token_share"]}
    if "per_class_stats" not in stats:
        return "", {}
    support = [each["support"] for each in stats["per_class_stats"].values()]
    if "unseen_members" in stats:
        members, found = sum(support) + stats["unseen_members"], accumulate(sorted(support, reverse=True))
        best = max(2 * hits / (size * rows + members) for size, hits in enumerate(found, 1))
        return "the commonest members", {"f1": best}
    values = {"accuracy": max(support) / rows, "roc_auc": 0.5}
    if is_binary(stats):
        values["average_precision"] = support[1] / max(sum(support), 1)
    return "the commonest class", values


def positive_class(figures: Figures) -> str | None:
    """Return the class that a binary output's precision, recall and threshold are about, or else None."""
    stats = overall(figures)
    return stats["labels"][1] if is_binary(stats) else None


def positive_sentence(label: object, threshold: float | None = None) -> str:
    """Return a sentence that names the positive class, and the threshold if one is given."""
    when = "" if threshold is None else f", predicted from a probability of {threshold:.3g} up"
    return f"The positive class is {quote(label)}{when}."


def positive_note(figures: Figures) -> str:
    """Return the sentence to show beside a binary output's metrics. For other outputs it is empty."""
    label = positive_class(figures)
    return "" if label is None else positive_sentence(label, overall(figures).get("threshold"))


def is_binary(stats: Mapping[str, Any]) -> bool:
    """Return whether these are a binary output's statistics, which have one ROC curve.

    A category has a curve for each class, even where it has two.
    """
    return "roc_curve" in stats and list(stats["roc_curve"] or ()) != stats["labels"]
