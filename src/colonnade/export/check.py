"""The check of a written file, against the torch model and against `Model.predict`."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import quote
from colonnade.export.failures import ExportError, reason
from colonnade.export.subject import Arrays, Probe, Subject, label_name
from colonnade.features import decoding

BOUND = 1e-4  # Every format computes in float32 by default, whatever precision its weights are stored in.
HALF_BOUND = 0.05
# An activation that lies between two of its 256 levels may round either way, and later layers pass that on.
ROUNDED_BOUND = 0.1
PREDICT_BOUND = 1e-5
TORCH, PREDICT = "the torch model", "predict"
_HALF_ADVICE = (
    "float16 ends at 65,504, so scale the inputs within the module, or leave compute_precision out."
)


@dataclass
class WorstDifference:
    """The worst difference over the batches of one kind."""

    against: str
    values: str
    bound: float
    batch_sizes: list[int]
    rows: int = 0
    largest_error: float = 0.0
    output: str = ""

    def add(self, rows: int, errors: dict[str, float]) -> None:
        """Take in one batch of `rows` rows, with the largest error of each output by its name."""
        self.rows, self.batch_sizes = self.rows + rows, sorted({*self.batch_sizes, rows})
        for name, error in errors.items():
            if error >= self.largest_error:
                self.largest_error, self.output = error, name


def _error(expected: NDArray[Any], found: NDArray[Any] | None, unit: float | None) -> float:
    """The largest difference, as a share of the output's unit or of the value, whichever is larger."""
    if found is None or np.shape(found) != expected.shape:
        return np.inf
    expected, found = expected.astype(np.float64), np.asarray(found, np.float64)
    sizes = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
    with np.errstate(invalid="ignore"):
        errors = np.abs(found - expected) / np.maximum(sizes, unit or sizes.max(initial=0) or 1.0)
    errors[(found == expected) | (np.isnan(found) & np.isnan(expected))] = 0
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))


def _unit(unit: float | None, probe: Probe, expected: NDArray[Any]) -> float | None:
    """Return the scale of an output's errors.

    Huge inputs can give huge terms that nearly cancel, so for those it is at least the batch's largest
    answer.
    """
    if unit is None or probe.kind != "very large":
        return unit
    return max(unit, float(np.abs(expected[np.isfinite(expected)]).max(initial=0)))


def _labels_differ(entry: dict[str, Any], probabilities: NDArray[Any], labels: NDArray[Any]) -> bool:
    """Whether a file's labels are not those that its own probabilities stand for."""
    own = chosen(entry, probabilities)
    expected = own if "thresholds" in entry else np.array(entry["classes"], object)[own]
    return labels.tolist() != expected.tolist()


def chosen(entry: dict[str, Any], values: NDArray[Any]) -> NDArray[Any]:
    """Return the class of each row, or for a set, whether the row has each member.

    `entry` is the output's metadata, and `values` are its probabilities.
    """
    family = "set" if "thresholds" in entry else "binary" if "threshold" in entry else "category"
    own = decoding.chosen(values, family, np.float32(entry.get("thresholds", entry.get("threshold", 0))))
    return own.astype(np.int64) if family == "binary" else own


def _peaks(subject: Subject) -> dict[str, float]:
    """Return each output's largest answer on the data."""
    answers = [subject.run(probe.arrays) for probe in subject.probes if not probe.repeats]
    return {
        name: max(float(np.abs(each[name][np.isfinite(each[name])]).max(initial=0)) for each in answers)
        for name in answers[0]
    }


def _against_torch(
    subject: Subject, probe: Probe, found: Arrays, peaks: dict[str, float]
) -> Iterator[tuple[str, float]]:
    expected = subject.run(probe.arrays)
    for port, entry in zip(subject.outputs, subject.metadata["outputs"], strict=True):
        own = expected[port.name]
        unit = _unit(port.unit or peaks.get(port.name), probe, own)
        yield port.name, (error := _error(own, found.get(port.name), unit))
        name = label_name(entry)
        if "classes" in entry and name in found.keys() - expected.keys() and np.isfinite(error):
            yield name, np.inf if _labels_differ(entry, found[port.name], found[name]) else 0.0


def _against_predict(
    subject: Subject, probe: Probe, found: Arrays, whole: bool
) -> Iterator[tuple[str, float]]:
    """Yield each column's name and its error against `Model.predict`.

    With `whole`, `found` must hold every column of `predict`. Labels are checked by the probabilities that
    they follow from, so a tie may fall either way.
    """
    units = {port.name: port.unit for port in subject.outputs}
    labels = {
        f"{entry['feature']}_predictions" for entry in subject.metadata["outputs"] if "classes" in entry
    }
    for entry in subject.metadata["outputs"]:
        if entry["type"] == "sequence" and not whole and entry["name"] in found:
            name, best = f"{entry['feature']}_probability", found[entry["name"]].max(-1)
            yield name, _error(probe.predicted[name], np.where(best > 0, best, 1).prod(1), 1.0)
    for name, expected in probe.predicted.items():
        if name in labels:
            yield name, np.inf if whole and name not in found else 0.0
        elif whole or name in units:
            like = name if name in units else f"{name.rpartition('_quantile_')[0]}_predictions"
            yield name, _error(expected, found.get(name), _unit(units.get(like, 1.0), probe, expected))


def check_copy(subject: Subject) -> None:
    """Raise an `ExportError` unless the uncompressed module answers as `Model.predict` does.

    A compressed file is compared only with the module, so nothing later would catch a difference.
    """
    for probe in (each for each in subject.probes if each.predicted):
        for name, error in _against_predict(subject, probe, subject.run(probe.arrays), whole=False):
            if error > BOUND:
                raise ExportError(
                    f"The model can't be exported: the {quote(name)} of its forward method differs from that "
                    f"of predict by {error:.2g} (values: {probe.kind}). Move what predict_step adds into "
                    "forward."
                )


def check(
    subject: Subject, run: Callable[[Arrays], Arrays], raw: bool, exact: bool, half: bool = False
) -> list[dict[str, Any]]:
    """Run a written file on every probe, and raise an `ExportError` if an answer is off by too much.

    Args:
        subject: The model that was written.
        run: Runs the written file.
        raw: Whether the file takes raw columns, as ONNX does.
        exact: Whether no weight is compressed, so that the file must match `predict` too.
        half: Whether the file computes in float16.

    Returns:
        The worst difference for each reference and each kind of probe.
    """
    findings: dict[tuple[str, str], WorstDifference] = {}
    bound = ROUNDED_BOUND if subject.rounds_activations else HALF_BOUND if half else BOUND
    # Coarse rounding is as large for a row whose own answer is near zero.
    peaks = {} if bound == BOUND else _peaks(subject)
    for probe in subject.probes:
        if half and probe.kind == "very large" and not probe.predicted:
            continue  # Only a declared model is known to bound its inputs before they reach float16.
        try:
            found = run(probe.arrays | probe.raw if raw else probe.arrays)
        except Exception as error:
            raise ExportError(
                f"The written file fails on a batch of {probe.rows} ({probe.kind}): {reason(error)}. It is "
                "not kept. Try another format."
            ) from error
        compared = [(TORCH, bound, _against_torch(subject, probe, found, peaks))]
        if exact and not half and probe.predicted:
            own = BOUND if probe.kind == "very large" else PREDICT_BOUND
            compared.append((PREDICT, own, _against_predict(subject, probe, found, raw)))
        for against, own, errors in compared:
            finding = findings.setdefault(
                (against, probe.kind), WorstDifference(against, probe.kind, own, [])
            )
            finding.add(probe.rows, dict(errors))
    for each in findings.values():
        if each.largest_error > each.bound:
            raise ExportError(
                f"The written file failed its check, and is not kept: its output {quote(each.output)} "
                f"differs from {each.against} by {each.largest_error:.2g} (values: {each.values}), and the "
                f"bound is {each.bound:g}. "
                + (_HALF_ADVICE if half else "Try another format or compression.")
            )
    return [asdict(each) for each in sorted(findings.values(), key=lambda each: each.against != TORCH)]
