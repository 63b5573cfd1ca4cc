"""The local saved forms of LogisticRegression and its model."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from colonnade.errors import DataError, ModelError
from colonnade.spark import LogisticRegression, LogisticRegressionModel

KEPT = Path(__file__).parent / "saved_logistic"
EXPECTED = pd.DataFrame(json.loads((KEPT / "expected.json").read_text()))
MANIFEST, WEIGHTS = "logistic.json", "coefficients.safetensors"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(KEPT / "format-1", tmp_path / "model")


def rewrite(folder, **changes):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | changes))


def test_a_model_of_the_first_format_predicts_as_it_did(folder, tmp_path):
    LogisticRegressionModel.loadFromLocal(folder).saveToLocal(tmp_path / "again")
    for path in (folder, tmp_path / "again"):
        scored = LogisticRegressionModel.loadFromLocal(path).transform(EXPECTED[["x"]])
        assert scored["prediction"].tolist() == EXPECTED["prediction"].tolist()
        np.testing.assert_allclose(np.stack(scored["probability"]), np.stack(EXPECTED["probability"]))


def test_a_model_of_the_second_format_predicts_as_it_did():
    known = pd.DataFrame(json.loads((KEPT / "expected-2.json").read_text()))
    scored = LogisticRegressionModel.loadFromLocal(KEPT / "format-2").transform(known[["x"]])
    assert list(scored) == list(known)
    for name in known:
        np.testing.assert_allclose(np.stack(scored[name]), np.stack(known[name]))


def test_an_estimator_of_the_first_format_still_standardizes(tmp_path):
    LogisticRegression(learningRate=0.1).saveToLocal(tmp_path)
    assert not LogisticRegression.loadFromLocal(tmp_path).isSet("standardization")
    rewrite(tmp_path, format_version=1)
    loaded = LogisticRegression.loadFromLocal(tmp_path)
    assert loaded.isSet("standardization") and loaded.getStandardization()
    model = loaded.setMaxIter(1).fit(pd.DataFrame({"features": [[0], [1]], "label": [0, 1]}))
    assert (model.getPredictionType(), model.getRawPredictionCol()) == ("bigint", "")


def test_an_estimator_keeps_its_uid_and_which_params_are_set(tmp_path):
    estimator = LogisticRegression(regParam=0.1, numTrainWorkers=2, probabilityCol="")
    estimator.saveToLocal(tmp_path)
    loaded = LogisticRegression.loadFromLocal(tmp_path)
    assert loaded.uid == estimator.uid and loaded.extractParamMap() == estimator.extractParamMap()
    assert loaded.isSet("regParam") and not loaded.isSet("batchSize")
    with pytest.raises(ModelError, match="not a LogisticRegressionModel"):
        LogisticRegressionModel.loadFromLocal(tmp_path)


def test_saving_replaces_only_its_own_files_and_only_on_request(folder):
    with pytest.raises(ModelError, match="overwrite=True"):
        LogisticRegression().saveToLocal(folder)
    LogisticRegression(maxIter=3).saveToLocal(folder, overwrite=True)
    assert LogisticRegression.loadFromLocal(folder).getMaxIter() == 3
    (folder / "notes.txt").touch()
    with pytest.raises(ModelError, match=r"notes\.txt"):
        LogisticRegression().saveToLocal(folder, overwrite=True)


def test_a_full_disk_leaves_the_old_model(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(DataError, match="No space"):
        LogisticRegression().saveToLocal(folder, overwrite=True)
    assert LogisticRegressionModel.loadFromLocal(folder).numClasses == 3
    assert list(folder.parent.iterdir()) == [folder]


def forge(folder):
    (folder / WEIGHTS).write_bytes(b"x")
    rewrite(folder, sha256={WEIGHTS: hashlib.sha256(b"x").hexdigest()})


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (shutil.rmtree, "There is no LogisticRegressionModel"),
        (lambda folder: (folder / WEIGHTS).unlink(), "incomplete: coefficients"),
        (lambda folder: (folder / MANIFEST).unlink(), "incomplete: logistic"),
        (lambda folder: (folder / WEIGHTS).write_bytes(b"x"), "damaged: .* has changed"),
        (lambda folder: (folder / MANIFEST).write_text("[1"), "damaged: logistic"),
        (lambda folder: rewrite(folder, params={"tol": "x"}), "damaged: .*tol"),
        (lambda folder: rewrite(folder, format_version=3), "newer .* Upgrade"),
        (forge, "damaged: .* doesn't hold"),
    ],
)
def test_a_harmed_folder_says_what_is_wrong(folder, harm, message):
    harm(folder)
    with pytest.raises(ModelError, match=message):
        LogisticRegressionModel.loadFromLocal(folder)
