import sys
from dataclasses import dataclass

import pytest

from colonnade import registry
from colonnade.cli import main

CONFIG = """
input_features:
  - {name: age, type: number}
  - {name: job, type: category}
output_features:
  - {name: churn, type: binary}
combiner: {type: concat, num_fc_layers: 1, output_size: 8, dropout: 0.1}
trainer: {epochs: 3, batch_size: 32, learning_rate: 0.05, steps_per_checkpoint: 4}
"""


@dataclass
class Result:
    status: int
    out: str
    err: str


def call(*arguments):
    with pytest.raises(SystemExit) as raised:
        main([str(each) for each in arguments])
    return raised.value.code


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        result = Result(call(*arguments), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def refused(run):
    """Runs a command that must end as a user's mistake, and gives its message."""

    def refused(*arguments):
        result = run(*arguments, status=2)
        assert (
            result.out == "" and f"\n{result.err}".count("\nError: ") == 1 and "Traceback" not in result.err
        )
        return result.err

    return refused


@pytest.fixture
def plugins(monkeypatch, tmp_path):
    """Forgets the plugins that a test loads from its folder."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    with registry.temporary_registrations():
        yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(scope="session")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "config.yaml"
    path.write_text(CONFIG)
    return path


@pytest.fixture(scope="session")
def data(config, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "data.csv"
    assert call("synthesize_dataset", "--config", config, "--rows", 200, "--output", path) == 0
    return path


@pytest.fixture(scope="session")
def training(config, data):
    return ["--config", config, "--dataset", data, "--threads", 1, "--device", "cpu"]


@pytest.fixture(scope="session")
def model(training, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert call("train", *training, "--output_directory", folder) == 0
    return folder / "model"
