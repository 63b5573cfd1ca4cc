"""Where torch can't be imported, default models give the same answers, and the rest says what it needs."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_close, assert_same, without_torch

import colonnade

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests" / "saved"
MODEL = SAVED / "v2_blend" / "model"
ROWS = json.loads((SAVED / "v2_blend" / "expected.json").read_text())["table"]


@pytest.fixture
def python(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    environment = os.environ | without_torch(tmp_path / "blocked")

    def run(*arguments, status=0):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="module", params=["v2_graph", "v2_blend"])
def through_torch(request):
    model = colonnade.Model.load(SAVED / request.param / "model", device="cpu")
    model.folder = SAVED / request.param / "model"
    assert model.network is not None
    return model


def test_the_commands_give_torchs_answers(python, through_torch, tmp_path):
    given = ["--model_path", through_torch.folder, "--dataset", "rows.parquet"]
    python("-m", "colonnade", "predict", *given, "--output", "answers.parquet")
    assert_same(pq.read_table(tmp_path / "answers.parquet"), through_torch.predict(tmp_path / "rows.parquet"))
    python("-m", "colonnade", "evaluate", *given, "--output_directory", "scores", "--explain")
    found, expected = (
        json.loads((tmp_path / "scores/test_statistics.json").read_text()),
        through_torch.evaluate(ROWS),
    )
    assert_close(
        {name: found[name]["loss"] for name in found}, {name: expected[name]["loss"] for name in expected}
    )
    python("-m", "colonnade", "explain", *given, "--per_row", "--max_rows", 3, "--output", "why.parquet")
    assert pq.read_metadata(tmp_path / "why.parquet").num_rows == 3


SERVE = """
import json, sys
from fastapi.testclient import TestClient
import colonnade
from colonnade.predict.predictor import Compute
from colonnade.serve.app import create_app
from colonnade.serve.guards import Capacity

colonnade.Model.load(sys.argv[1]).save("copy")
pipeline = colonnade.Model.load("copy").fitted.pipeline(Compute())
with TestClient(create_app(pipeline, Capacity(10**6, 10), None)) as client:
    print(client.post("/predict", json=json.loads(sys.argv[2])).text)
"""


def test_a_model_is_saved_again_and_served(python, through_torch):
    answer = json.loads(python("-c", SERVE, through_torch.folder, json.dumps(ROWS[0])).stdout)
    assert_close(answer, through_torch.predict_one(ROWS[0]))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (
            ["predict", "--model_path", SAVED / "v2/model", "--output", "a.csv"],
            "has parts that only torch can run",
        ),
        (["predict", "--model_path", SAVED / "v1_graph/model", "--output", "a.csv"], "Load and save it once"),
        (["predict", "--model_path", MODEL, "--output", "a.csv", "--workers", 2], "more than one worker"),
        (["collect_activations", "--model_path", MODEL, "--output", "a.csv", "--layers", "last_hidden"], ""),
        (["export", "--model_path", MODEL, "--format", "onnx", "--output", "a.onnx"], "colonnade export"),
        (["distill", "--model_path", MODEL, "--output_directory", "small"], "Distilling"),
        (["train", "--target", "churn"], ""),
        (["hyperopt", "--target", "churn"], ""),
    ],
)
def test_what_needs_torch_says_so(python, arguments, said):
    message = python("-m", "colonnade", *arguments, "--dataset", "rows.parquet", status=2).stderr
    assert said in message and "needs torch" in message


def test_the_light_distribution_has_the_full_ones_bounds():
    full, light = (
        tomllib.loads((ROOT / path / "pyproject.toml").read_text())["project"] for path in (".", "skinny")
    )
    left_out = {each.partition(">")[0] for each in set(full["dependencies"]) ^ set(light["dependencies"])}
    assert left_out == {
        "torch", "onnx", "ml_dtypes", "lightgbm", "psutil", "scipy", "statsmodels", "threadpoolctl",
    }  # fmt: skip
    assert light["requires-python"] == full["requires-python"]
    assert light["optional-dependencies"].items() <= full["optional-dependencies"].items()
