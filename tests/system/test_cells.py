"""The files of a run hold no cell that they don't need. Cells that stand once are planted, and looked for."""

import zipfile

import pytest
import torch
from helpers import LINEAR, config, customers
from report.samples import as_csv

import colonnade
from colonnade import registry
from colonnade.export import export
from colonnade.tracking import MLflow, TensorBoard

pytestmark = pytest.mark.slow

MARKS = (b"zqx", b"5550142", b"87654.25")
INPUTS = {"age": "number", "income": "number", "job": "category", "since": "date", "note": "text"}


def planted(path, seed):
    rows = customers(100, seed) | {"note": ["calls often", "pays late"] * 50}
    for at in (0, 1, 2, 50):  # The report explains the first three rows.
        rows["job"][at] = f"zqx{seed}job{at}"
        rows["note"][at] = f"write to zqx{seed}n{at}@example.org or call +1 202 5550142"
    rows["age"][1], rows["since"][2], rows["income"][0] = "zqx@example.org", "zqx knows", 87654.25
    return as_csv(rows, path)


def leaks(folder):
    found = []
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                content = b"".join(map(archive.read, archive.namelist()))
        found += [(path.name, mark) for mark in MARKS if mark in content.lower()]
    return found


def test_a_run_its_trackers_and_its_exports_hold_none(tmp_path):
    training, test, out = planted(tmp_path / "a.csv", 0), planted(tmp_path / "b.csv", 1), tmp_path / "out"
    model = colonnade.Model(config(INPUTS, combiner=LINEAR), progress=False)
    trackers = [TensorBoard(out / "boards"), MLflow(f"sqlite:///{out}/mlflow.db")]
    model.train(training, test_set=test, output_directory=out, explain=True, callbacks=trackers)
    model.evaluate(test, output_directory=out / "evaluation", explain=True)
    for name in ("model.onnx", "model.pt2", "model.mlpackage"):
        export(model, out / name, test)
    assert "Why: row 1" in (out / "report.html").read_text() and leaks(out) == []


def test_a_search_holds_none_even_in_a_failed_trials_error(tmp_path, caplog):
    with registry.temporary_registrations():

        @colonnade.register_combiner("picky")
        class Picky(torch.nn.Module):
            def forward(self, inputs):
                raise ValueError("It can't take 'zqx@example.org' in 'age'.")

        grid = {"parameters": {"combiner.type": {"space": "grid", "values": ["picky", "concat"]}}}
        given = config(INPUTS, combiner=LINEAR) | {"hyperopt": grid}
        out = tmp_path / "out"
        statistics = colonnade.tune.hyperopt(given, planted(tmp_path / "a.csv", 0), output_directory=out)
    assert "It can't take '…' in 'age'." in statistics["hyperopt_results"][-1]["error"]
    assert "It can't take 'zqx@example.org'" in caplog.text and leaks(out) == []
