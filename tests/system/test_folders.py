"""One run at a time writes to a folder, and what a killed run leaves is in nobody's way."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from engine.tasks import AtStep, Regression, fitted, loader, python
from helpers import LINEAR, config, customers, same_weights, trained

import colonnade
from colonnade import TrainingError
from colonnade.cli import main
from colonnade.system.temporary import remove_abandoned, temporary_folder

ROWS = customers(60)
GRID = {"parameters": {"trainer.epochs": {"space": "grid", "values": [1]}}}
HOLDER = """
import sys
from pathlib import Path
from colonnade.system.temporary import temporary_folder
from colonnade.storage.run_folder import RunFolder

with RunFolder(sys.argv[1]).claimed(False, False), temporary_folder() as folder:
    (folder / "rows").write_text("private")
    print(folder, flush=True)
    sys.stdin.read()
"""


def train(folder, **arguments):
    return trained(ROWS, combiner=LINEAR, run={"output_directory": folder, "report": False} | arguments)


def search(folder, executor=None, **arguments):
    given = config(combiner=LINEAR) | {"hyperopt": GRID | {"executor": executor or {}}}
    return colonnade.tune.hyperopt(given, ROWS, output_directory=folder, report=False, **arguments)


def fit(folder, **settings):
    return fitted(Regression(), loader(), max_epochs=2, default_root_dir=folder, **settings)


def failure(function, *arguments, **keywords):
    """The error of a call in another thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **keywords).exception(120)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """TMPDIR, for this process and its children."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def holder(tmp_path, scratch):
    """Another process, in the middle of a run into `tmp_path / "run"`."""
    with python("-c", HOLDER, tmp_path / "run", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process
        process.kill()


def test_every_kind_of_second_run_is_refused_and_the_first_is_unharmed(tmp_path):
    folder, other, errors = tmp_path / "run", trained(ROWS, combiner=LINEAR), []
    (tmp_path / "link").symlink_to(folder)

    def intrude(trainer):
        errors.extend(failure(train, folder, **{key: True}) for key in ("overwrite", "resume"))
        errors.extend([failure(train, tmp_path / "link"), failure(search, folder), failure(fit, folder)])
        errors.append(failure(other.evaluate, ROWS, output_directory=folder))

    first = train(folder, callbacks=[AtStep(1, intrude)])
    assert len(errors) == 6 and all("Another run is writing to" in str(error) for error in errors)
    assert same_weights(first, other) and same_weights(colonnade.Model.load(folder), other)
    assert sorted(path.name for path in folder.iterdir()) == ["model", "training_statistics.json"]


def test_a_callback_cannot_start_a_fit_in_the_folder_of_its_own(tmp_path):
    def intrude(trainer):
        with pytest.raises(TrainingError, match="Another run is writing to"):
            fit(tmp_path)

    assert torch.equal(fit(tmp_path, callbacks=AtStep(2, intrude)), fit(tmp_path))


@pytest.mark.slow
def test_searches_with_folders_of_their_own_cannot_share_a_study(tmp_path):
    executor, errors = {"storage": f"sqlite:///{tmp_path}/studies.db"}, []
    intrude = AtStep(1, lambda _: errors.append(failure(search, tmp_path / "b", executor, overwrite=True)))
    assert search(tmp_path / "a", executor, callbacks=[intrude])["best_trial"] == 1
    assert "Another search is using the study" in str(errors[0])


@pytest.mark.parametrize("command", ["train", "experiment", "hyperopt"])
def test_a_command_is_refused_while_another_process_runs(tmp_path, holder, capsys, command):
    (data := tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{n % 7},{n % 5}\n" for n in range(50)))
    with pytest.raises(SystemExit) as ended:
        main([command, "--dataset", str(data), "--target", "y", "--output_directory", f"{tmp_path}/run"])
    assert ended.value.code == 2 and "Another run is writing to" in capsys.readouterr().err


def test_the_next_run_takes_a_killed_runs_folder_and_removes_its_temporary_files(tmp_path, holder, scratch):
    (scratch / "colonnade-notes").mkdir()
    train(tmp_path / "other")
    assert [path.read_text() for path in scratch.glob("*/rows")] == ["private"]
    holder.kill()
    holder.wait()
    assert train(tmp_path / "run", resume=True).statistics["stopped"] == "completed"
    assert [path.name for path in scratch.glob("colonnade*")] == ["colonnade-notes"]


def test_temporary_folders_last_while_other_threads_make_and_remove_theirs(scratch):
    def use(number):
        with temporary_folder() as folder:
            (folder / "number").write_text(str(number))
            remove_abandoned()
            return int((folder / "number").read_text()), folder.stat().st_mode

    (private := scratch.parent / "private").mkdir(mode=0o700)  # Windows reports another mode for it.
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(100))) == [(number, private.stat().st_mode) for number in range(100)]
    assert not list(scratch.iterdir())
