"""The three ways in which a saved model finds its components."""

import importlib
import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, customers, trained

import colonnade
from colonnade.testing import temporary_registrations

DATA = pa.table(customers(60))
PLUGIN = """
import colonnade, torch

@colonnade.register_combiner("squashed")
class Squashed(torch.nn.Tanh):
    pass
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model that was trained with the plugin imported, which is then forgotten."""
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "site").mkdir()
    (folder / "site/squashing.py").write_text(PLUGIN)
    with pytest.MonkeyPatch.context() as patch, temporary_registrations():
        patch.syspath_prepend(folder / "site")
        importlib.import_module("squashing")
        model = trained(DATA, combiner="squashed")
        model.save(folder / "model")
        pq.write_table(model.predict(DATA), folder / "expected.parquet")
        del sys.modules["squashing"]
    pq.write_table(DATA, folder / "data.parquet")
    return folder


def predict(folder, *arguments, **environment):
    command = [
        sys.executable,
        "-m",
        "colonnade",
        "predict",
        "--model_path",
        "model",
        "--dataset",
        "data.parquet",
    ]
    done = subprocess.run(
        [*command, *arguments], cwd=folder, env=os.environ | environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return pq.read_table(folder / arguments[-1])


def test_a_saved_model_names_its_plugins_and_imports_none(folder, monkeypatch):
    manifest = json.loads((folder / "model/manifest.json").read_text())
    assert manifest["plugins"] == [{"kind": "combiner", "name": "squashed", "module": "squashing"}]
    monkeypatch.syspath_prepend(folder / "site")
    with pytest.raises(colonnade.ModelError, match=r"combiner 'squashed' from 'squashing'.*--plugin"):
        colonnade.Model.load(folder / "model")
    assert "squashing" not in sys.modules


@pytest.mark.slow
def test_by_flag(folder):
    found = predict(folder, "--plugin", "site/squashing.py", "--output", "flag.parquet")
    assert_same(found, pq.read_table(folder / "expected.parquet"))


@pytest.mark.slow
def test_by_entry_point(folder, tmp_path):
    (info := tmp_path / "squashing-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: squashing\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[colonnade.plugins]\nsquashing = squashing\n")
    path = os.pathsep.join(map(str, (tmp_path, folder / "site")))
    found = predict(folder, "--output", "installed.parquet", PYTHONPATH=path)
    assert_same(found, pq.read_table(folder / "expected.parquet"))
