"""What compression costs, and the search for the smallest variant that costs little enough."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from colonnade.errors import DataError
from colonnade.export import measures
from colonnade.export.check import chosen
from colonnade.export.compression import Compressed, Method, compress
from colonnade.export.failures import ExportError
from colonnade.export.formats import quietly
from colonnade.export.subject import Arrays, Subject

logger = logging.getLogger("colonnade")

DISTINCT_TOLERANCE = 1e-6  # Of a tensor's largest magnitude.


@dataclass
class ExportVariant:
    """A copy of the model under one compression, with each output's main metric before and after it."""

    subject: Subject
    compressed: Compressed
    metrics: dict[str, dict[str, Any]]

    @property
    def drop(self) -> float:
        """The drop in the main metric of the output that suffers most."""
        return max((each["drop"] for each in self.metrics.values()), default=0.0)


def choose(
    original: Subject, methods: Sequence[Method], epochs: int, max_drop: float | None, reference: Subject
) -> tuple[ExportVariant, list[dict[str, Any]]]:
    """Try the methods in order, and return the first variant within `max_drop`, and the drop of each tried.

    Raises an `ExportError` if none is within it. `epochs` is how long each variant is fine-tuned.
    Drops are counted from `reference`, which is the original unless that came compressed.
    """
    before, tried = reference.scores(), []
    if max_drop is not None and not before:
        raise DataError("max_drop compares metrics, so the data must hold the true answers. Add them.")
    for method in methods:
        subject = original.fresh()
        if method != Method():
            logger.info(f"Compressing as {method.name}{', with fine-tuning' * bool(epochs)}.")
        compressed = compress(subject, method, epochs)
        with quietly():  # The notices about the table's cells have been given once.
            after = subject.scores() if compressed.tensors or reference is not original else before
        variant = ExportVariant(
            subject, compressed, {name: own.change_to(after.get(name)) for name, own in before.items()}
        )
        tried.append({"compression": method.name, "drop": variant.drop})
        if max_drop is None or variant.drop <= max_drop:
            return variant, tried
    name, worst = max(variant.metrics.items(), key=lambda each: each[1]["drop"])
    raise ExportError(
        f"Under {method.name}, the {worst['metric']} of {name!r} goes from {worst['before']:.6g} to "
        f"{worst['after']:.6g}, a drop of {worst['drop']:.3g}, and max_drop is {max_drop:g}. Nothing is "
        "written. Fine-tune, or leave compress out to get the smallest variant within max_drop."
    )


def _answers(subject: Subject, run: Callable[[Arrays], Arrays]) -> Arrays:
    batches = [run(probe.arrays) for probe in subject.probes if not probe.repeats]
    answers = {}
    for entry in subject.metadata["outputs"]:
        parts = [each[entry["name"]] for each in batches]
        if entry.get("type") == "sequence":  # Each real step counts as a row.
            parts = [each[each.any(-1)] for each in parts]
        answers[entry["name"]] = np.concatenate(parts)
    return answers


def output_changes(
    reference: Subject, variant: ExportVariant, run: Callable[[Arrays], Arrays] | None
) -> dict[str, dict[str, Any]]:
    """Return, for each output, how far the answers of `run` are from the reference's on the data's rows.

    `run` is None if nothing has changed.
    """
    before = _answers(variant.subject, reference.run)
    after = _answers(variant.subject, run) if run else before
    classified = [name for name, own in variant.metrics.items() if own["metric"] == "accuracy"]
    changes = {}
    for entry in variant.subject.metadata["outputs"]:
        pair = before[entry["name"]], after[entry["name"]]
        has_classes = "classes" in entry or entry["name"] in classified
        changes[entry["name"]] = {
            "rows": len(pair[0]),
            "psnr": measures.psnr(*pair),
            "largest_error": measures.largest_error(*pair),
            "changed_share": measures.changed_share(*(chosen(entry, x) for x in pair))
            if has_classes
            else None,
        }
    return changes


def tensors(variant: ExportVariant) -> list[dict[str, Any]]:
    """Return the report's entry for each parameter: its shape, storage, distinct values and sparsity."""
    found = []
    for name, weight in variant.subject.module.named_parameters():
        values = weight.detach().float().numpy()
        peak = float(np.abs(values[np.isfinite(values)]).max(initial=0))
        found.append(
            {
                "name": name.partition(".")[2],  # The first part is our own wrapper's.
                "shape": list(weight.shape),
                "stored_as": variant.compressed.stored_as(name),
                "distinct_values": measures.distinct_values(values, DISTINCT_TOLERANCE * peak),
                "sparsity": measures.sparsity(values),
            }
        )
    return found
