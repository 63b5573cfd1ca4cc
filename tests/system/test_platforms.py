"""What Windows and macOS do otherwise, as far as Linux can imitate it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

import colonnade
from colonnade.errors import DataError, TrainingError
from colonnade.learners.trees.boosting import grow
from colonnade.system.atomic import atomic_file
from colonnade.system.processes import call_apart, how_it_ended

slow = pytest.mark.slow
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def like_windows(tmp_path, request):
    """Run a script with no fcntl, resource or fork, on a cp1252 console, where files in use are locked."""
    (tmp_path / "site").mkdir()
    # A DataLoader's worker opens a socket in it, and a socket's path can have only about 100 characters.
    temporary = Path(tempfile.mkdtemp())
    request.addfinalizer(partial(shutil.rmtree, temporary, ignore_errors=True))
    shutil.copy(Path(__file__).with_name("like_windows.py"), tmp_path / "site" / "sitecustomize.py")
    variables = {
        "PYTHONPATH": str(tmp_path / "site"),
        "TMPDIR": str(temporary),
        "PYTHONIOENCODING": "cp1252",
        # A file that is opened with no encoding is then ASCII, which holds even less than cp1252.
        "LC_ALL": "C",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONUTF8": "0",
    }

    def run(script):
        (tmp_path / "script.py").write_text(script, encoding="utf-8")
        done = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, env=os.environ | variables, timeout=300, **PIPES
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        assert not list(temporary.glob("colonnade*"))
        return done

    return run


COMMANDS = """
import colonnade
from colonnade.cli import main

def run(line, status=0):
    try:
        main(line.split())
    except SystemExit as end:
        assert end.code == status, line

run("train --config config.json --dataset rows.csv")
model = colonnade.Model.load("results")
model.predict("rows.csv"), model.collect_weights()
model.save("results/model")
run("predict --model_path results --dataset rows.csv --output out.csv")
run("evaluate --model_path results --dataset rows.csv")
run("inspect --dataset rows.csv")
run("export --model_path results --format onnx --output model.onnx --dataset rows.csv")
run("train --dataset rows.csv --target 城巿 --output_directory other", 2)
"""


@slow
def test_the_commands_run_on_a_table_in_any_script(like_windows, tmp_path):
    rows = [f"{n % 17},{('Łódź', '東京')[n % 17 > 8]}" for n in range(120)]
    (tmp_path / "rows.csv").write_text("\r\n".join(["价格,城市", *rows]), encoding="utf-8")
    config = {
        "input_features": [{"name": "价格", "type": "number"}],
        "output_features": [{"name": "城市", "type": "category"}],
        "learners": ["network", "trees"],
        "combiner": {"type": "concat"},
        "trainer": {"epochs": 2},
    }
    (tmp_path / "config.json").write_text(json.dumps(config, ensure_ascii=False), encoding="utf-8")
    done = like_windows(COMMANDS)
    assert "城市" in done.stdout.decode()
    # Both streams have one encoding, so that a log of the two can be read.
    assert "城巿" in done.stderr.decode() and b"Traceback" not in done.stderr
    assert "東京" in (tmp_path / "out.csv").read_text(encoding="utf-8-sig")
    assert colonnade.Model.load(tmp_path / "results").predict({"价格": [3]}).num_rows == 1


TRAINER = """
import shutil, sys, torch, colonnade
from colonnade.system import progress

class Line(colonnade.Task):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, batch_idx):
        return (self.layer(batch[0]) - batch[0]).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

class Stop(colonnade.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 2:
            raise ZeroDivisionError

def fit(loaders=0, resume=False, **settings):
    rows = torch.utils.data.TensorDataset(torch.arange(16.0)[:, None])
    trainer = colonnade.Trainer(max_epochs=1, default_root_dir="run", steps_per_checkpoint=1, **settings)
    trainer.fit(Line(), torch.utils.data.DataLoader(rows, 4, num_workers=loaders), resume=resume)
    print(trainer.global_step)

if __name__ == "__main__":
    try:
        fit(callbacks=[Stop()])
    except ZeroDivisionError:
        fit(resume=True, loaders=1)
    shutil.rmtree("run")
    fit(workers=2)
    sys.stderr.isatty, progress.REDRAW_SECONDS = lambda: True, 0
    with progress.Progress("東京", 2) as bar:
        bar.advance(1)
"""


@slow
def test_a_run_replaces_the_checkpoint_that_it_resumed_from_and_starts_processes(like_windows):
    done = like_windows(TRAINER)
    assert done.stdout.split() == [b"4", b"4"] and b"rows/s" in done.stderr


@pytest.fixture
def launcher(tmp_path):
    """A python that starts the real one and waits for it, as python.exe does in a virtual environment."""
    (path := tmp_path / "python").write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    path.chmod(0o700)
    return str(path)


@pytest.fixture
def stay(tmp_path, monkeypatch):
    """A function that prints its process's id once the watcher has had time to end it, and then stays."""
    (tmp_path / "staying.py").write_text(
        "import os, time\n"
        "def stay():\n"
        "    time.sleep(0.6)\n"
        "    print(os.getpid(), flush=True)\n"
        "    time.sleep(120)\n"
    )
    monkeypatch.chdir(tmp_path)


@slow
@pytest.mark.parametrize("end", ["stop(child)", "os._exit(0)"])
def test_a_process_behind_a_launcher_lives_until_it_is_stopped_or_its_caller_ends(launcher, stay, end):
    script = (
        "import os, sys, staying; from colonnade.system.processes import launch, stop\n"
        f"sys.executable = {launcher!r}; child = launch(staying.stay); input(); {end}; input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as caller:
        child = psutil.Process(int(caller.stdout.readline()))
        assert child.ppid() != caller.pid
        caller.stdin.write(b"\n")
        caller.stdin.flush()
        deadline = time.monotonic() + 60
        with contextlib.suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)
        caller.kill()


@slow
def test_a_lightgbm_without_openmp_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text(
        "raise OSError('Library not loaded: @rpath/libomp.dylib\\n  Reason')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TrainingError, match=r"brew install libomp.*libomp\.dylib\)$"):
        call_apart(grow, None, "Growing the trees")


def test_a_file_that_another_program_holds_is_named(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(os, "replace", refuse)
    with (
        pytest.raises(DataError, match="If a program has it open, close it"),
        atomic_file(tmp_path / "a.csv"),
    ):
        pass
    assert not list(tmp_path.iterdir())


def test_a_crash_on_windows_is_named_by_the_digits_that_one_can_look_up():
    assert how_it_ended(3221225477) == "crashed with status 0xC0000005."
