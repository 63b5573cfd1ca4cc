import json
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing

import pytest
import torch
from helpers import LINEAR, config, customers

import colonnade
from colonnade.cli import main
from colonnade.tracking import MLflow, TensorBoard, event_files, mlflow_runs


class Boards:
    def __init__(self, folder):
        self.folder = folder / "logs"

    def callback(self):
        return TensorBoard(self.folder)

    def runs(self):
        """Every record of the files, so a point that TensorBoard would hide counts too."""
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

        found = []
        for run in sorted(self.folder.iterdir()):
            found.append(points := defaultdict(list))
            for path in sorted(run.iterdir()):
                for event in LegacyEventFileLoader(str(path)).Load():
                    for value in event.summary.value:
                        points[value.tag].append((event.step, value.simple_value))
        return found


class Flows:
    def __init__(self, uri, experiment):
        self.uri, self.experiment = uri, experiment

    def callback(self):
        return MLflow(self.uri, experiment=self.experiment)

    def found(self):
        from mlflow import MlflowClient

        self.client = MlflowClient(self.uri)
        experiment = self.client.get_experiment_by_name(self.experiment).experiment_id
        return self.client.search_runs([experiment], order_by=["start_time ASC"])

    def runs(self):
        return [
            {
                key: sorted(
                    (each.step, each.value) for each in self.client.get_metric_history(run.info.run_id, key)
                )
                for key in run.data.metrics
            }
            for run in self.found()
        ]


@pytest.fixture(autouse=True)
def local(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def flows(tmp_path, tmp_path_factory):
    return Flows(f"sqlite:///{tmp_path_factory.getbasetemp()}/mlflow.db", tmp_path.name)


@pytest.fixture(params=["tensorboard", pytest.param("mlflow", marks=pytest.mark.slow)])
def store(request, tmp_path, flows):
    return Boards(tmp_path) if request.param == "tensorboard" else flows


class Line(colonnade.Task):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        return ((self.slope * batch[0] - batch[1]) ** 2).mean()

    def validation_step(self, batch, batch_idx):
        self.log("error", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Crash(colonnade.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
        if trainer.global_step == self.step:
            raise ZeroDivisionError


def fit(*callbacks, resume=False, **settings):
    x = torch.linspace(-1, 1, 16)
    data = torch.utils.data.TensorDataset(x, 3 * x)
    settings = {"max_epochs": 5, "batch_size": 4, "seed": 0, "device": "cpu", "progress": False} | settings
    return colonnade.Trainer(callbacks=callbacks, **settings).fit(Line(), data, data, resume=resume)


def assert_holds(points, history):
    for part, name in (("training", "loss"), ("validation", "error")):
        assert points[f"{part}/{name}"] == [
            (each["step"], pytest.approx(each[part][name])) for each in history
        ]


def test_each_fit_of_a_trainer_is_a_run(store):
    callback = store.callback()
    histories = [fit(callback), fit(callback, max_epochs=2)]
    for points, history in zip(store.runs(), histories, strict=True):
        assert_holds(points, history)
        assert points["learning_rate"][0][1] == pytest.approx(0.1)


@pytest.mark.parametrize("every", [6, 8], ids=["within an epoch", "at an epoch's last step"])
def test_a_resumed_run_goes_on_with_no_point_doubled(store, every):
    settings = {"default_root_dir": "out", "steps_per_checkpoint": every}
    with pytest.raises(ZeroDivisionError):
        fit(store.callback(), Crash(2 * every - 1), **settings)
    assert store.runs()[0]["epoch"][-1][0] > every
    history = fit(store.callback(), Crash(None), resume=True, **settings)
    [points] = store.runs()
    assert len(history) == 5
    assert_holds(points, history)


def test_any_column_name_is_a_key_of_its_own(store):
    names = ["cost ($)", "cost (€)", "../up", "a//b", ".", "训练", "x" * 300, "x" * 301, "line\nbreak"]
    data = customers(40)
    data |= {name: [value**power for value in data["spend"]] for power, name in enumerate(names, 1)}
    model = colonnade.Model(config({"age": "number"}, dict.fromkeys(names, "number"), LINEAR), threads=1)
    statistics = model.train(data, callbacks=[store.callback()])
    [points] = store.runs()
    curves = [[value for _, value in own] for key, own in points.items() if "/r2" in key]
    assert len(curves) == len(names)
    for name in names:
        assert pytest.approx(statistics["validation"][name]["r2"], rel=1e-5) in curves
    assert "validation/训练/r2" in points


@pytest.mark.slow
def test_of_two_workers_one_records(flows, tmp_path):
    stores = [Boards(tmp_path), flows]
    history = fit(*(store.callback() for store in stores), workers=2)
    for store in stores:
        [points] = store.runs()
        assert_holds(points, history)


@pytest.mark.slow
def test_mlflow_gets_the_settings_and_the_end(flows):
    colonnade.Model(config(), threads=1).train(customers(40), callbacks=[flows.callback()])
    fit(flows.callback())
    declared, own = flows.found()
    assert (
        declared.data.params["combiner.num_members"] == "2" and own.data.params["trainer.max_epochs"] == "5"
    )
    assert declared.info.status == own.info.status == "FINISHED"


@pytest.mark.slow
def test_a_run_that_mlflow_has_lost_is_written_again(flows):
    settings, first = {"default_root_dir": "out", "steps_per_checkpoint": 6}, flows.callback()
    with pytest.raises(ZeroDivisionError):
        fit(first, Crash(11), **settings)
    assert [run.info.status for run in flows.found()] == ["FAILED"]
    with closing(sqlite3.connect(flows.uri.removeprefix("sqlite:///"))) as database, database:
        database.execute("delete from runs where run_uuid = ?", [first.run])
    history = fit(flows.callback(), Crash(None), resume=True, **settings)
    [points] = flows.runs()
    assert_holds(points, history)


def test_a_store_that_fails_for_a_while_loses_nothing(tmp_path, caplog):
    store = Boards(tmp_path)

    class Outage(colonnade.Callback):
        def on_train_epoch_start(self, trainer, task):
            if trainer.current_epoch in (1, 3):
                shutil.move(*[store.folder, tmp_path / "away"][:: 2 - trainer.current_epoch])

    history = fit(store.callback(), Outage())
    assert "training goes on" in caplog.text
    assert_holds(store.runs()[0], history)


def test_a_place_that_cannot_be_written_is_refused_before_training(tmp_path):
    (tmp_path / "logs").touch()
    with pytest.raises(colonnade.TrainingError, match=r"TensorBoard can't record this run.*logs"):
        fit(TensorBoard("logs"), Crash(1))


@pytest.mark.parametrize(("module", "kind"), [(event_files, TensorBoard), (mlflow_runs, MLflow)])
def test_a_missing_extra_is_named(module, kind, monkeypatch):
    monkeypatch.setattr(module, "find_spec", lambda name: None)
    with pytest.raises(colonnade.ColonnadeError, match=rf'pip install "\.\[{kind.__name__.lower()}\]"'):
        kind()


@pytest.mark.slow
def test_the_train_command_takes_both_stores(tmp_path, flows):
    (tmp_path / "data.json").write_text(json.dumps(customers()))
    (tmp_path / "config.json").write_text(json.dumps(config(combiner=LINEAR)))
    flags = ["--tensorboard", "logs", "--mlflow", flows.uri, "--no_report"]
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--dataset", "data.json", "--config", "config.json", *flags])
    for store in (Boards(tmp_path), Flows(flows.uri, "colonnade")):
        [run] = store.runs()
        assert len(run["validation/churn/loss"]) == 2
