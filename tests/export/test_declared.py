"""A declared model's export: its columns, its check, its report and its command."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import torch
from helpers import INPUTS, assert_same, column, customers, trained

import colonnade
from colonnade import registry
from colonnade.cli import main
from colonnade.export import ExportError, Inputs, OnnxModel, export, torch_file
from colonnade.export.check import check
from colonnade.export.declared import Declared
from colonnade.export.onnx import edges, writer

pytestmark = pytest.mark.slow

WITHOUT_TORCH = """
import sys

class Absent:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in ("torch", "onnx", "onnxscript"):
            raise ImportError(name)

sys.meta_path.insert(0, Absent())
import pyarrow.parquet
from colonnade.export import OnnxModel

pyarrow.parquet.write_table(OnnxModel(sys.argv[1], threads=1).predict(sys.argv[2]), sys.argv[3])
"""


def table(rows=200, seed=0):
    columns = customers(rows, seed)
    columns["note"] = [
        f"a {job} of the {tier} tier" for job, tier in zip(columns["job"], columns["tier"], strict=True)
    ]
    columns["stamp"] = [1.7e15 + age for age in columns["age"]]  # float32 can't tell these apart.
    columns["income"][::7] = [None] * len(columns["income"][::7])
    columns["job"][::9] = [None] * len(columns["job"][::9])
    columns["grade"] = [age // 30 for age in columns["age"]]
    return columns


@pytest.fixture(scope="module")
def model():
    inputs = INPUTS | {
        "income": {"type": "number", "preprocessing": {"normalization": "log1p"}},
        "stamp": "number",
        "note": "text",
    }
    outputs = {"churn": "binary", "spend": "number", "tier": "category", "grade": "category"}
    return trained(
        table(), inputs, outputs, {"num_members": 2, "output_size": 48, "num_fc_layers": 2}, epochs=6
    )


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    return path, export(model, path, table(150, seed=1))


@pytest.fixture(scope="module")
def subject(model):
    return Declared(model, table(20))


def test_onnx_has_the_columns_of_the_table_and_of_predict(model, exported):
    session = onnxruntime.InferenceSession(exported[0])
    assert {each.name: (each.type, each.shape) for each in session.get_inputs()} == {
        **dict.fromkeys(("age", "income", "stamp"), ("tensor(double)", ["batch"])),
        **dict.fromkeys(("job", "owner"), ("tensor(string)", ["batch"])),
        "since": ("tensor(float)", ["batch", 6]),
        "note": ("tensor(int32)", ["batch", "note_length"]),
    }
    assert [each.name for each in session.get_outputs()] == model.predict(table(3)).column_names
    onnx.checker.check_model(exported[0], full_check=True)
    assert colonnade.__path__[0].encode() not in exported[0].read_bytes()


def test_raw_cells_get_the_answers_of_predict(model, exported):
    rows = table(6, seed=2) | {
        "age": [np.nan, np.inf, 1e300, -1e300, 41.5, 0.0],
        "income": [-5.0, -1.0, 0.0, np.nan, 1e200, 3e4],
        "job": ["", "astronaut", "NURSE", " pilot", "Clerk", "smith"],
        "owner": ["", "maybe", "True", "0", "n/a", "YES"],
    }
    session = onnxruntime.InferenceSession(exported[0])
    (arrays,) = Inputs(session.get_modelmeta().custom_metadata_map["colonnade"]).batches(rows)
    arrays |= {name: np.array(rows[name]) for name in ("age", "income", "stamp")}
    arrays |= {name: np.array(rows[name], object) for name in ("job", "owner")}
    expected = model.predict(rows)
    for name, found in zip(expected.column_names, session.run(None, arrays), strict=True):
        wanted = np.array(expected[name].to_pylist())
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5, err_msg=name)
        else:
            assert found.tolist() == wanted.tolist()


def test_onnx_runs_on_a_file_without_torch(model, exported, tmp_path):
    pyarrow.csv.write_csv(pa.table(table(700, seed=3)), data := tmp_path / "new.csv")
    answers = tmp_path / "answers.parquet"
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, exported[0], data, answers], check=True)
    assert_same(pyarrow.parquet.read_table(answers), model.predict(data))


def test_an_export_treats_totals_codes_and_mismatches_as_its_model_does(model, exported):
    runner, frame = OnnxModel(exported[0], threads=1), pa.table(table(60, seed=4)).to_pandas()
    coded = pa.table(frame.assign(age=frame["age"].mask(frame.index % 5 == 0, -999)))
    assert_same(runner.predict(coded), model.predict(coded))
    frame.loc[60] = {"job": "Total", **frame[["age", "spend", "grade"]].sum()}
    assert runner.predict(frame)["spend_predictions"].isna().tolist() == [False] * 60 + [True]
    metadata = onnx.load(exported[0]).metadata_props
    with pytest.raises(colonnade.DataError, match="Row 61 of the table is a total"):
        list(Inputs(next(each.value for each in metadata if each.key == "colonnade")).batches(frame))
    with pytest.raises(colonnade.DataError, match="unlike the one that trained"):
        runner.predict(frame[:60].assign(age=frame["age"] * 365))


def test_onnx_model_keeps_a_frames_index_and_takes_no_rows(model, exported):
    runner, frame = OnnxModel(exported[0], threads=1), pa.table(table(5)).to_pandas().set_index("id")
    assert runner.predict(frame).index.equals(frame.index)
    empty = runner.predict(pa.table(table(5)).slice(0, 0))
    assert len(empty) == 0 and empty.schema == model.predict(table(1)).schema
    with pytest.raises(colonnade.DataError, match="no column 'age'"):
        runner.predict(frame.drop(columns="age"))


def test_the_report_is_saved_and_covers_odd_rows(model, exported):
    path, report = exported
    saved = json.loads(path.with_name("model.onnx.report.json").read_text())
    assert saved["check"] == report["check"] and saved["check"]["ran_by"].startswith("ONNX Runtime")
    findings = {(each["against"], each["values"]): each for each in saved["check"]["findings"]}
    kinds = ("data", "missing", "unseen", "very large")
    assert set(findings) == {(against, kind) for against in ("the torch model", "predict") for kind in kinds}
    assert all(each["batch_sizes"][0] == 1 < each["batch_sizes"][-1] for each in findings.values())
    assert findings["predict", "data"]["bound"] == 1e-5
    assert saved["outputs"]["churn_probabilities"]["rows"] == 150
    assert saved["bytes"]["after"] == path.stat().st_size
    auc = model.evaluate(table(150, seed=1))["churn"]["roc_auc"]
    assert saved["metrics"]["churn"]["before"] == pytest.approx(auc, abs=1e-4)


def test_a_wrong_export_fails_its_check_and_replaces_nothing(model, tmp_path, monkeypatch):
    """This graph takes a missing number for 0, which no row of the data would show."""
    right = edges.raw_number

    def wrong(graph, name, feature):
        value = right(graph, name, feature)
        return graph.op("Where", graph.op("IsNaN", value), np.float32(0), value)

    monkeypatch.setattr(edges, "raw_number", wrong)
    (path := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(ExportError, match=r"failed its check.*values: missing"):
        export(model, path, table(20) | {"income": [3e4] * 20})
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("tier_probabilities", lambda x: x + 1e-3),
        ("tier_probabilities", lambda x: x if len(x) > 1 else x[:, ::-1]),
        ("tier_probabilities", lambda x: x * np.nan),
        ("tier_predictions", lambda x: np.full_like(x, "low")),
        ("tier_probabilities_top", lambda x: 1 - x),
        ("spend_predictions", lambda x: x[:, None]),
    ],
)
def test_the_check_names_a_wrong_column(subject, exported, name, spoil):
    _, run = writer.runner(exported[0])
    assert check(subject, run, raw=True, exact=True)

    def spoiled(arrays):
        found = run(arrays)
        return found | {name: spoil(found[name])}

    with pytest.raises(ExportError, match=name):
        check(subject, spoiled, raw=True, exact=True)


def test_compression_shrinks_the_file_and_leaves_the_model(model, exported, tmp_path):
    weights, answers, random = model.collect_weights(), model.predict(table(30)), torch.get_rng_state()
    path = tmp_path / "small.onnx"
    report = export(
        model, path, table(150, seed=1), compress="palette4", finetune_epochs=1, training_set=table()
    )
    assert torch.equal(random, torch.get_rng_state())
    packed = [each for each in report["tensors"] if each["stored_as"] == "palette4"]
    assert packed and all(each["distinct_values"] <= 16 for each in packed)
    saved = sum(np.prod(each["shape"]) for each in packed) * 3.5
    assert exported[1]["bytes"]["weights"] - report["bytes"]["weights"] > 0.95 * saved
    assert 10 < report["outputs"]["churn_probabilities"]["psnr"] < 100 and report["finetune_epochs"] == 1
    assert all(np.array_equal(weights[name], own) for name, own in model.collect_weights().items())
    assert model.predict(table(30)).equals(answers)


def test_a_torch_program_runs_from_its_metadata(model, tmp_path):
    export(model, path := tmp_path / "model.pt2", table(20))
    extra = {torch_file.METADATA_FILE: ""}
    program = torch.export.load(path, extra_files=extra)
    (arrays,) = Inputs(extra["colonnade.json"]).batches(rows := table(11, seed=4))
    churn, spend, *_ = program.module()(*map(torch.from_numpy, arrays.values()))
    expected = model.predict(rows)
    np.testing.assert_allclose(churn.detach(), expected["churn_probabilities"].to_pylist(), atol=1e-5)
    np.testing.assert_allclose(spend.detach(), expected["spend_predictions"], rtol=1e-5)
    assert program.example_inputs is None


def test_max_drop_refuses_what_costs_too_much(model, tmp_path, caplog):
    with pytest.raises(ExportError, match=r"max_drop is 0\.001"):
        export(model, tmp_path / "a.pt2", table(), compress="prune99", max_drop=0.001)
    assert caplog.text.count("column 'income'") == 1
    with pytest.raises(colonnade.DataError, match="true answers"):
        export(model, tmp_path / "a.pt2", {k: v for k, v in table().items() if k != "churn"}, max_drop=0.1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["onnx", "mlpackage"])
def test_a_component_that_cannot_be_exported_is_named(suffix, tmp_path):
    with registry.temporary_registrations():

        @colonnade.register_encoder("bessel", "number")
        class Bessel(torch.nn.Module):
            def forward(self, x):
                return torch.special.bessel_j0(x)

        inputs = {"income": "number", "age": {"type": "number", "encoder": "bessel"}}
        model = trained(customers(40), inputs, {"churn": "binary"}, {"type": "concat"})
        with pytest.raises(ExportError, match="encoder 'bessel' of the input 'age' can't be exported"):
            export(model, tmp_path / f"model.{suffix}", customers(40))
    assert not list(tmp_path.iterdir())


def test_a_generator_is_refused_by_name(tmp_path):
    model = trained(table(30), {"age": "number"}, {"note": "sequence"}, {"type": "concat"}, epochs=1)
    with pytest.raises(ExportError, match="output 'note', with the decoder 'generator'"):
        export(model, tmp_path / "model.onnx", table(30))


def quantiles(*levels):
    return {"type": "number", "loss": {"type": "quantile", "quantiles": list(levels)}}


def test_onnx_honours_a_fitted_threshold_and_a_single_quantile(tmp_path):
    rows = customers(300)
    rows["spend"] = [(each - 100) * 1e5 for each in rows["spend"]]  # Some are tiny beside their spread.
    outputs = {"churn": {"type": "binary", "threshold": {"recall": 0.99}}, "spend": quantiles(0.9)}
    model = trained(rows, {"age": "number", "income": "number"}, outputs, epochs=6)
    export(model, path := tmp_path / "model.onnx", rows)
    found, expected = OnnxModel(path, threads=1).predict(rows), model.predict(rows)
    assert found.schema == expected.schema
    positive = column(found, "churn_predictions") == "Yes"
    assert (positive != (column(found, "churn_probabilities_Yes") >= 0.5)).any()
    assert found["churn_predictions"].equals(expected["churn_predictions"])
    for name in ("spend_predictions", "spend_quantile_0.9"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5 * np.std(rows["spend"]))


def test_several_quantiles_are_refused_by_name(tmp_path):
    model = trained(table(30), {"age": "number"}, {"spend": quantiles(0.1, 0.9)}, epochs=1)
    with pytest.raises(ExportError, match="output 'spend' has several quantiles"):
        export(model, tmp_path / "model.onnx", table(30))
    assert not list(tmp_path.iterdir())


def command(*arguments):
    with pytest.raises(SystemExit) as raised:
        main(["export", *map(str, arguments)])
    return raised.value.code


@pytest.fixture
def flags(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    pyarrow.csv.write_csv(pa.table(table(60)), "data.csv", pyarrow.csv.WriteOptions(delimiter="|"))
    return ["--model_path", "model", "--dataset", "data.csv", "--delimiter", "|"]


def test_the_command_writes_core_ml_and_prints_its_report(flags, tmp_path, capsys):
    assert command(*flags, "--format", "coreml", "--output", "m.mlpackage", "--max-drop", 0.02) == 0
    report, printed = json.loads((tmp_path / "m.mlpackage.report.json").read_text()), capsys.readouterr().out
    assert (tmp_path / "m.mlpackage" / "Manifest.json").is_file()
    assert [each["drop"] <= 0.02 for each in report["tried"]] == [False] * (len(report["tried"]) - 1) + [True]
    assert report["compression"] == report["tried"][-1]["compression"] != "none"
    assert all(text in printed for text in (report["check"]["ran_by"], "roc_auc", "PSNR", "very large"))


def test_a_warm_started_model_has_nothing_to_compress_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = trained(customers(), {"age": "number"}, {"spend": "number"})
    model.train(customers(seed=1), warm_start=True)
    model.save("model")
    pyarrow.csv.write_csv(pa.table(customers(20)), "data.csv")
    flags = ["--model_path", "model", "--dataset", "data.csv", "--output"]
    assert command(*flags, "m.onnx", "--compress", "int8") == 0
    printed = capsys.readouterr()
    assert "written in float32" in printed.err and "(compression: none)" in printed.out
    assert "stored as" not in printed.out and "PSNR" not in printed.out
    assert command(*flags, "m.mlpackage", "--compute_precision", "float16") == 0
    printed = capsys.readouterr()
    assert "written in float32" in printed.err and "float16" not in printed.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "m.bin"], "doesn't tell the format"),
        (["--output", "m.onnx", "--format", "onx"], "Did you mean 'onnx'"),
        (["--output", "m.onnx", "--compress", "int4"], "no method 'int4'"),
        (["--output", "m.onnx", "--max_drop", "-1"], "max_drop must be"),
        (["--output", "m.onnx", "--deployment_target", "iOS17"], "is for Core ML"),
        (["--output", "m.onnx", "--compress", "int8", "--finetune_epochs", "1"], "training_set"),
        (["--output", "m.onnx", "--finetune_epochs", "1", "--training_set", "data.csv"], "Give compress"),
        (["--output", "m.onnx", "--format", "coreml"], "must end in .mlpackage"),
        (["--output", "data.csv", "--format", "onnx"], "is the input file"),
        (["--output", "model/m.onnx"], "inside the input folder"),
        (["--output", "model", "--format", "torch"], "it is a folder"),
    ],
)
def test_the_command_refuses_mistakes(flags, arguments, message, tmp_path, capsys):
    before = sorted(tmp_path.rglob("*"))
    assert command(*flags, *arguments) == 2
    assert message in capsys.readouterr().err and sorted(tmp_path.rglob("*")) == before
