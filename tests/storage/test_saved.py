"""Saved models: those of every format version open, and broken ones say what is wrong."""

import hashlib
import json
import os
import shutil
import statistics
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import customers, trained

import colonnade
from colonnade.features.base import FORMAT_VERSION
from colonnade.learners.neural import predictor
from colonnade.storage import folder as files

HERE = Path(__file__).parents[1] / "saved"
VERSIONS = [f"v{number}" for number in range(1, FORMAT_VERSION + 1)]
GRAPHS = [f"{version}_graph" for version in VERSIONS]  # Default models, which need no torch in format 2.
LATEST = f"{VERSIONS[-1]}_blend"
EXAMPLES = [
    *VERSIONS,
    *GRAPHS,
    LATEST,
    "v1_rules",
]  # The last is of a table that later formats fit in another way.


def expected(version):
    return json.loads((HERE / version / "expected.json").read_text())


def assert_answers(model, version, within):
    known = expected(version)
    answers = model.predict(known["questions"], interval=0.5).to_pylist()
    for found, answer in zip(answers, known["answers"], strict=True):
        for name, value in answer.items():
            labels = name.endswith("_predictions") and np.asarray(value).dtype.kind != "f"
            if not labels:
                assert found[name] == pytest.approx(value, rel=within, abs=within), name
            elif within < 1e-4:
                assert found[name] == value, name


@pytest.mark.parametrize("version", [*EXAMPLES, "v2_joined", "v2_signals"])  # These two have no checkpoint.
def test_a_model_of_each_version_predicts_as_it_did(version, tmp_path):
    model = colonnade.Model.load(HERE / version / "model", device="cpu")
    assert_answers(model, version, 1e-5)
    model.save(tmp_path / "again")
    assert_answers(colonnade.Model.load(tmp_path / "again", device="cpu"), version, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("version", EXAMPLES)
def test_a_checkpoint_of_each_version_resumes(version, tmp_path, caplog):
    known, run = expected(version), shutil.copytree(HERE / version / "run", tmp_path / "run")
    model = colonnade.Model(known["config"], device="cpu", threads=1, progress=False)
    with caplog.at_level("INFO", "colonnade"):
        model.train(known["table"], output_directory=run, resume=True)
    assert "Resuming after step 1." in caplog.text
    assert_answers(model, version, 0.02)  # Another processor rounds the remaining steps in its own way.


def test_a_run_keeps_its_format_however_often_it_is_resumed(tmp_path):
    known, run = expected("v1_rules"), shutil.copytree(HERE / "v1_rules" / "run", tmp_path / "run")
    for limit in (1e-9, None, None):  # It stops again, then finishes, and then is found finished.
        model = colonnade.Model(known["config"], device="cpu", threads=1, progress=False)
        model.train(known["table"], output_directory=run, resume=True, time_limit=limit, report=False)
        assert model.classes("outcome") == ["fraud", "legit"]
    assert_answers(model, "v1_rules", 0.02)


def test_a_new_run_fits_that_table_by_the_new_rules():
    known = expected("v1_rules")
    model = colonnade.Model(known["config"], device="cpu", threads=1, progress=False)
    model.train(known["table"])
    assert (model.classes("outcome"), model.classes("level")) == (["legit", "fraud"], ["low", "High"])
    assert "astronaut" in (HERE / "v1_rules" / "model" / files.FEATURES).read_text()
    assert "astronaut" not in json.dumps(model.fitted.layout.state())


def test_a_default_model_of_format_1_gets_a_graph_when_it_is_saved_again(tmp_path):
    colonnade.Model.load(HERE / "v1_graph" / "model").save(tmp_path / "again")
    assert {path.name for path in (tmp_path / "again").iterdir()} >= {files.GRAPH, files.REQUESTED}


def test_a_model_keeps_the_config_that_was_asked_for_and_a_profile_with_no_rows(tmp_path):
    data = customers(160)
    data["age"][7] = None
    trained(data).save(tmp_path / "model")
    asked, settled, profile = (
        json.loads((tmp_path / "model" / name).read_text())
        for name in (files.REQUESTED, files.CONFIG, files.PROFILE)
    )
    assert asked["trainer"]["batch_size"] == "auto" and isinstance(settled["trainer"]["batch_size"], int)
    age, job = profile["columns"]["age"], profile["columns"]["job"]
    assert (profile["rows"], age["values"], age["odd_cells"]) == (160, 159, {"missing": 1})
    assert job["labels"] == Counter(data["job"])
    assert age["quantiles"][9] == pytest.approx(statistics.median(filter(None, data["age"])), abs=1)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(HERE / LATEST / "model", tmp_path / "model")


def edit_manifest(folder, **changes):
    path = folder / files.MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", [files.MANIFEST, *files.FILES])
def test_a_damaged_or_incomplete_model_says_which(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(colonnade.ModelError, match=f"is damaged: {name}"):
        colonnade.Model.load(folder)
    (folder / name).unlink()
    with pytest.raises(colonnade.ModelError, match=f"is incomplete: {name}"):
        colonnade.Model.load(folder)


def test_a_newer_model_says_so(folder):
    edit_manifest(folder, format_version=FORMAT_VERSION + 1, sha256="another layout")
    with pytest.raises(colonnade.ModelError, match=r"is newer than this Colonnade.*Upgrade"):
        colonnade.Model.load(folder)


def test_a_plugin_that_a_model_names_is_not_imported(folder, monkeypatch):
    (folder / "its_plugin.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(folder)
    edit_manifest(folder, plugins=[{"kind": "encoder", "name": "own", "module": "its_plugin"}])
    with pytest.raises(colonnade.ModelError, match=r"needs plugins .* 'its_plugin'"):
        colonnade.Model.load(folder)
    assert not (folder / "ran").exists()


def test_a_pickle_in_place_of_the_weights_is_not_run(folder):
    pickle = f"cos\nmkdir\n(V{folder / 'ran'}\ntR.".encode()
    (folder / files.WEIGHTS).write_bytes(pickle)
    sums = json.loads((folder / files.MANIFEST).read_text())["sha256"]
    edit_manifest(folder, sha256=sums | {files.WEIGHTS: hashlib.sha256(pickle).hexdigest()})
    with pytest.raises(colonnade.ModelError, match="damaged"):
        colonnade.Model.load(folder).collect_weights()
    assert not (folder / "ran").exists()


def test_a_failed_save_leaves_the_model_that_was_there(folder, monkeypatch):
    def full_disk(tensors, path):
        path.write_bytes(b"half")
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(predictor, "save_tensors", full_disk)
    with pytest.raises(colonnade.ColonnadeError, match="No space"):
        trained(customers(40)).save(folder)
    assert list(folder.parent.iterdir()) == [folder]
    assert_answers(colonnade.Model.load(folder, device="cpu"), LATEST, 1e-5)


@pytest.mark.slow
def test_a_model_that_is_replaced_while_it_loads_is_not_mixed_with_the_new_one(tmp_path, monkeypatch):
    trained(customers(50)).save(folder := tmp_path / "model")
    other = trained(customers(40))
    monkeypatch.setattr("colonnade.storage.load.migrate", lambda contents: other.save(folder))
    with pytest.raises(colonnade.ModelError, match="replaced while it was loading"):
        colonnade.Model.load(folder)


def test_a_users_file_with_a_name_of_a_later_format_is_not_removed(tmp_path):
    old = shutil.copytree(HERE / "v1_graph" / "model", tmp_path / "old")
    (old / files.PROFILE).write_text("mine")
    with pytest.raises(colonnade.ModelError, match=r"'profile\.json'"):
        colonnade.Model.load(old).save(old)


def test_saving_never_removes_other_files(folder):
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(colonnade.ModelError, match=r"'notes\.txt'"):
        colonnade.Model.load(folder).save(folder)
    assert (folder / "notes.txt").read_text() == "mine"
