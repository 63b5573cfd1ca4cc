import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pytest
from features.types.media.samples import reviews
from features.types.media.tiny import tiny
from helpers import LINEAR, config, customers, same_weights

import colonnade
from colonnade import ColonnadeError, TrainingError
from colonnade.cli import main
from colonnade.config.files import read_config, to_yaml
from colonnade.learners.neural.frozen import Embedder
from colonnade.tune import hyperopt, trials
from colonnade.tune.folder import SearchFolder

DATA = customers(150)
INPUTS = {"age": "number", "job": "category"}
BASE = config(INPUTS, {"churn": "binary"}, LINEAR, batch_size=64, learning_rate=0.1)
RATE = {"trainer.learning_rate": {"space": "loguniform", "lower": 1e-3, "upper": 0.5}}


def grid(*values):
    return {"space": "grid_search", "values": list(values)}


def declared(parameters=RATE, base=BASE, section=None, **executor):
    return base | {"hyperopt": {"parameters": parameters, "executor": executor, **(section or {})}}


def in_order(statistics, *keys):
    trials = sorted(statistics["hyperopt_results"], key=lambda each: each["trial"])
    return [tuple(each[key] for key in keys) if keys[1:] else each[keys[0]] for each in trials]


@pytest.fixture
def search(tmp_path):
    def search(given, data=DATA, folder="out", **arguments):
        settings = {"device": "cpu", "threads": 1, "progress": False, "report": False} | arguments
        return hyperopt(given, data, output_directory=tmp_path / folder, **settings)

    return search


class AtFit(colonnade.Callback):
    """Acts after the first epoch of the fit with that number."""

    def __init__(self, number, act):
        self.left, self.act = number, act

    def on_train_epoch_end(self, trainer, task):
        self.left -= not trainer.current_epoch
        if not self.left and not trainer.current_epoch:
            self.act()


@pytest.mark.slow
def test_it_leaves_the_model_that_its_best_config_trains(search, tmp_path):
    parameters = {"trainer.learning_rate": grid(1e-5, 0.3), "combiner.num_fc_layers": grid(0, 1)}
    statistics = search(declared(parameters, section={"metric": "roc_auc"}))
    assert [tuple(each.values()) for each in in_order(statistics, "parameters")] == [
        (1e-5, 0),
        (1e-5, 1),
        (0.3, 0),
        (0.3, 1),
    ]
    best = statistics["hyperopt_results"][0]
    assert best["metric_score"] == max(in_order(statistics, "metric_score")) > 0.85
    assert best["trial"] == statistics["best_trial"] and best["parameters"]["trainer.learning_rate"] == 0.3
    assert json.loads((tmp_path / "out/hyperopt_statistics.json").read_text())["best_trial"] == best["trial"]
    again = colonnade.Model(tmp_path / "out/best_config.yaml", threads=1, progress=False)
    again.train(DATA)
    assert again.config["trainer"]["learning_rate"] == 0.3
    assert same_weights(again, colonnade.Model.load(tmp_path / "out"))


@pytest.mark.slow
def test_the_default_space_starts_with_the_config_as_given_and_keeps_what_it_sets(search, tmp_path):
    given, held_out = config(INPUTS, {"spend": "number"}, {"num_members": 2}, epochs=2), customers(50, 1)
    statistics = search(given, validation_set=held_out, num_samples=3)
    plain = colonnade.Model(given, threads=1, progress=False).train(DATA, validation_set=held_out)
    scores = in_order(statistics, "metric_score")
    assert scores[0] == plain["final_validation"]["combined"]["loss"] and len(set(scores)) == 3
    assert statistics["training"]["final_validation"]["combined"]["loss"] == min(scores)
    searched = statistics["hyperopt_config"]["parameters"].keys()
    assert "combiner.dropout" in searched and not searched & {"trainer.epochs", "combiner.num_members"}
    search(given, folder="one", num_samples=1)
    assert read_config(tmp_path / "one/best_config.yaml") == given


@pytest.mark.slow
def test_all_models_are_scored_on_the_same_rows_and_encoded_once_for_each_preprocessing(search, monkeypatch):
    encodings, truths, encode = [], [], trials.encode
    monkeypatch.setattr(trials, "encode", lambda *given: encodings.append(given) or encode(*given))

    class Look(colonnade.Callback):
        def on_fit_start(self, trainer, task):
            truths.append(seen := [])
            step = task.batch_logits
            task.batch_logits = lambda batch, *rest: seen.extend(batch.truths["spend"]) or step(batch, *rest)

    models = grid({"num_members": 2}, {"num_members": 3}, {"type": "concat"})
    parameters = {"combiner": models, "age.preprocessing.normalization": grid("zscore", "minmax")}
    base = config(
        {"age": {"type": "number", "preprocessing": {"normalization": "zscore"}}},
        {"spend": "number"},
        epochs=1,
    )
    statistics = search(declared(parameters, base, pruner="none"), callbacks=[Look()])
    assert in_order(statistics, "state") == ["complete"] * 6
    assert len(set(truths[0])) == 30 and all(each == truths[0] for each in truths[:6])
    assert len(encodings) == 2


@pytest.mark.parametrize("parts", [[0, 0, 0, 1, 2], [0, 0, 0, 0, 2]], ids=["with validation", "without"])
@pytest.mark.slow
def test_test_rows_never_steer_it(search, parts):
    split = np.resize(parts, 150)
    flipped = np.where(split == 2, np.where(np.equal(DATA["churn"], "No"), "Yes", "No"), DATA["churn"])
    given = declared(base=BASE | {"preprocessing": {"split": "fixed"}}, num_samples=2)
    one = search(given, DATA | {"split": split}, "one")
    other = search(given, DATA | {"split": split, "churn": flipped}, "other")
    assert in_order(one, "parameters", "metric_score") == in_order(other, "parameters", "metric_score")
    accuracies = [each["training"]["test"]["churn"]["accuracy"] for each in (one, other)]
    assert sum(accuracies) == pytest.approx(1) and sum(one["rows"].values()) == 120


@pytest.mark.slow
def test_a_series_is_scored_on_its_last_rows_whatever_the_window(search):
    inputs = {"past": {"type": "timeseries", "column": "y", "preprocessing": {"window_size": 4}}}
    outputs = {"next": {"type": "timeseries", "column": "y", "preprocessing": {"horizon": 2}}}
    given = declared({"past.preprocessing.window_size": grid(3, 8)}, config(inputs, outputs, LINEAR))
    statistics = search(given, {"y": np.sin(np.arange(200) / 3)})
    assert (
        in_order(statistics, "state") == ["complete"] * 2
        and len(set(in_order(statistics, "metric_score"))) == 2
    )


@pytest.mark.parametrize(
    "executor",
    [
        {},
        {"scheduler": {"type": "async_hyperband", "grace_period": 2, "reduction_factor": 2}},
        {"pruner": None},
    ],
    ids=["median", "scheduler", "none"],
)
@pytest.mark.slow
def test_a_poor_trial_is_pruned(search, executor):
    base = BASE | {"trainer": {"epochs": 6, "batch_size": 128, "early_stop": -1}}
    statistics = search(
        declared({"trainer.learning_rate": grid(0.1, 0.11, 0.12, 0.13, 1e-6)}, base, **executor)
    )
    state, scores = in_order(statistics, "state", "epoch_scores")[-1]
    assert (state, len(scores)) == (("complete", 6) if "pruner" in executor else ("pruned", 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "section",
    [
        {"search_alg": {"type": "variant_generator", "random_state": 3}, "executor": {"pruner": "hyperband"}},
        {"search_alg": {"type": "hyperopt", "n_initial_points": 2}, "executor": {"scheduler": "hb_bohb"}},
        {
            "search_alg": {"n_initial_points": 3},
            "executor": {"sampler": "gp", "scheduler": {"time_attr": "time_total_s"}},
        },
    ],
    ids=["random", "tpe", "gp"],
)
def test_every_sampler_draws_within_every_kind_of_space(search, section):
    parameters = RATE | {
        "combiner.dropout": {"space": "quniform", "lower": 0, "upper": 0.2, "q": 0.1},
        "trainer.batch_size": {"space": "qrandn", "mean": 100, "sd": 10, "q": 8},
        "combiner.num_fc_layers": {"space": "randint", "lower": 0, "upper": 2},
        "combiner.activation": {"space": "choice", "categories": ["tanh", None]},
    }
    statistics = search(declared(parameters, section=section), num_samples=4)
    assert "failed" not in in_order(statistics, "state")
    rates, dropouts, sizes, layers, activations = zip(
        *(each.values() for each in in_order(statistics, "parameters")), strict=True
    )
    assert (
        len(set(rates)) > 2
        and 1e-3 <= min(rates) <= max(rates) <= 0.5
        and not any(size % 8 for size in sizes)
    )
    assert {*dropouts} <= {0, 0.1, 0.2} and {*layers} <= {0, 1} and {*activations} <= {"tanh", None}


@pytest.mark.slow
def test_max_t_bounds_the_trials_and_the_best_config(search, tmp_path):
    statistics = search(declared({"trainer.epochs": grid(9)}, scheduler={"type": "fifo", "max_t": 3}))
    assert len(in_order(statistics, "epoch_scores")[0]) == 3
    assert read_config(tmp_path / "out/best_config.yaml")["trainer"]["epochs"] == 3


@pytest.mark.slow
def test_a_failed_trial_is_recorded_and_a_repeat_is_not_trained(search, caplog):
    statistics = search(
        declared({"trainer.learning_rate": grid(0.1, 0.2, 0.2)}), callbacks=[AtFit(1, lambda: 1 / 0)]
    )
    failed, complete, repeat = sorted(statistics["hyperopt_results"], key=lambda each: each["trial"])
    assert failed["error"].startswith(f"ZeroDivisionError at {__file__}, line")
    assert "Trial 1 of 3 failed" in caplog.text
    assert (repeat["same_as"], repeat["metric_score"]) == (2, complete["metric_score"])
    assert statistics["best_trial"] == 2


def test_all_failing_is_an_error_with_the_cause(search, tmp_path):
    one_class = customers(20) | {"churn": ["No"] * 20}
    with pytest.raises(TrainingError, match=r"No trial succeeded, of 2\. Trial 1: Its roc_auc is undefined"):
        search(declared(section={"metric": "roc_auc"}, num_samples=2), validation_set=one_class)
    assert not (tmp_path / "out/model").exists()


@pytest.mark.slow
def test_a_spent_budget_still_leaves_a_model_and_a_larger_one_goes_on(search, tmp_path, caplog):
    statistics = search(declared(num_samples=2, time_budget_s=1e-3))
    assert statistics["stopped"] == "time_limit" and not statistics["hyperopt_results"]
    assert "No trial ended" in caplog.text and colonnade.Model.load(tmp_path / "out").predict_one(
        {"age": 1, "job": "x"}
    )
    statistics = search(declared(num_samples=2), resume=True)
    assert (
        in_order(statistics, "state") == ["complete"] * 2 and statistics["training"]["stopped"] == "completed"
    )


@pytest.mark.slow
def test_a_budget_alone_ends_the_search_and_counts_across_searches(search, monkeypatch):
    real, skipped = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(skipped))
    statistics = search(declared(time_budget_s=1000), callbacks=[AtFit(3, lambda: skipped.append(1000))])
    assert statistics["stopped"] == "time_limit" and in_order(statistics, "trial") == [1, 2]
    assert in_order(search(declared(time_budget_s=1000), resume=True), "trial") == [1, 2]


def test_ctrl_c_leaves_the_best_trials_model(search, tmp_path):
    stop = AtFit(2, lambda: signal.raise_signal(signal.SIGINT))
    statistics = search(declared(num_samples=3), callbacks=[stop])
    assert statistics["stopped"] == "interrupted" and in_order(statistics, "trial") == [1]
    rate = statistics["hyperopt_results"][0]["parameters"]["trainer.learning_rate"]
    assert colonnade.Model.load(tmp_path / "out").config["trainer"]["learning_rate"] == rate


@pytest.mark.slow
def test_only_the_same_search_resumes(search, tmp_path):
    given = declared(num_samples=1)
    with pytest.raises(TrainingError, match="no search to resume"):
        search(given, resume=True)
    with pytest.raises(ColonnadeError, match="'job'"):
        search(given, {"age": [1], "churn": ["No"]})
    assert not list(tmp_path.iterdir())
    first, model = search(given), tmp_path / "out/model"
    for other, arguments, message in [
        (given, {"resume": False}, "holds a search. Go on with --resume"),
        (given, {"data": DATA | {"age": DATA["age"][::-1]}}, "another set of data"),
        (given, {"random_seed": 1}, "another seed"),
        (given | {"combiner": LINEAR | {"dropout": 0.5}}, {}, "another config: combiner.dropout"),
        (declared({"trainer.epochs": grid(1, 2)}), {}, "another hyperopt.parameters"),
        (declared(section={"metric": "accuracy"}), {}, "another hyperopt metric"),
        (declared(study_name="other"), {}, "holds no search named 'other'"),
    ]:
        with pytest.raises(TrainingError, match=message):
            search(other, **{"resume": True} | arguments)
    with SearchFolder(tmp_path / "out").searched(True, False), ThreadPoolExecutor() as other:
        assert "Another run is writing" in str(other.submit(search, given, resume=True).exception())
    written = model.stat().st_mtime_ns
    assert search(given, resume=True)["hyperopt_results"] == first["hyperopt_results"]
    assert model.stat().st_mtime_ns == written
    assert in_order(search(declared({"trainer.epochs": grid(1)}), overwrite=True), "parameters") == [
        {"trainer.epochs": 1}
    ]


@pytest.mark.slow
def test_the_storage_may_be_anywhere_and_a_damaged_one_is_named(search, tmp_path):
    path = tmp_path / "a b?c%20#d" / "all.db"
    given = declared(num_samples=1, storage=f"sqlite:///{path}")
    search(given)
    assert path.read_bytes().startswith(b"SQLite")
    with pytest.raises(TrainingError, match="holds a search named 'colonnade'"):
        search(given, folder="other")
    path.write_text("not a database" * 100)
    with pytest.raises(ColonnadeError, match="can't keep the search: file is not a database"):
        search(given, resume=True)


PLUGIN = """
import os, pathlib, signal, time
import torch
import colonnade

@colonnade.register_combiner("fragile")
class Fragile(torch.nn.Identity):
    def __init__(self, act: str = "none"):
        super().__init__()
        self.act = act

    def forward(self, x):
        if torch.is_grad_enabled() and self.act == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if torch.is_grad_enabled() and self.act == "hang" and "HANG" in os.environ:
            pathlib.Path("hanging").touch()
            time.sleep(600)
        return x
"""


@pytest.fixture
def command(tmp_path):
    def command(given, *flags, **variables):
        (tmp_path / "config.yaml").write_text(to_yaml(given | {"combiner": "fragile"}))
        words = [
            "hyperopt",
            "--config",
            "config.yaml",
            "--dataset",
            "data.csv",
            "--plugin",
            "fragile.py",
            "--threads",
            "1",
        ]
        process = subprocess.Popen(
            [sys.executable, "-m", "colonnade", *words, *flags], cwd=tmp_path, env=os.environ | variables
        )
        started.append(process)
        return process

    started = []
    (tmp_path / "fragile.py").write_text(PLUGIN)
    pa.csv.write_csv(pa.table(DATA), tmp_path / "data.csv")
    yield command
    for process in started:
        process.kill()
        process.wait()


def written(folder):
    return json.loads((folder / "hyperopt_statistics.json").read_text())


def kill_when_hanging(process, folder):
    while not (folder / "hanging").exists():
        assert process.poll() is None
        time.sleep(0.05)
    children = psutil.Process(process.pid).children()
    process.kill()
    process.wait()
    return children


@pytest.mark.slow
def test_a_killed_search_resumes_to_the_result_of_an_unbroken_one(command, tmp_path):
    parameters = RATE | {"combiner.act": grid("none", "none", "none", "hang", "none")}
    given = declared(parameters, section={"search_alg": {"type": "hyperopt", "n_initial_points": 2}})
    kill_when_hanging(command(given, HANG="1"), tmp_path)
    assert in_order(written(tmp_path / "results"), "trial") == [1, 2, 3]
    assert command(given, "--resume").wait() == command(given, "--output_directory", "whole").wait() == 0
    resumed, whole = (written(tmp_path / name) for name in ("results", "whole"))
    keys = "trial", "state", "parameters", "metric_score"
    assert in_order(resumed, *keys) == in_order(whole, *keys) and len(whole["hyperopt_results"]) == 5
    assert (
        len({(tmp_path / name / "model/weights.safetensors").read_bytes() for name in ("results", "whole")})
        == 1
    )


@pytest.mark.slow
def test_workers_run_side_by_side_outlive_one_that_dies_and_end_with_their_caller(command, tmp_path):
    given = declared({"combiner.act": grid("die", "hang", "none")}, max_concurrent_trials=2)
    process = command(given, HANG="1")
    while (
        not (tmp_path / "results/hyperopt_statistics.json").exists()
        or not written(tmp_path / "results")["best_trial"]
    ):
        assert process.poll() is None
        time.sleep(0.05)
    workers = kill_when_hanging(process, tmp_path)
    assert len(workers) == 2
    for _ in range(600):
        if not (left := [each for each in workers if each.is_running() and each.status() != "zombie"]):
            break
        time.sleep(0.05)
    assert not left
    assert command(given, "--resume", "--workers", "1").wait() == 0
    died, redone, beside = in_order(written(tmp_path / "results"), "error", "metric_score")
    assert "killed by SIGKILL" in died[0] and redone == beside and redone[1] > 0


@pytest.mark.slow
def test_the_command_searches_from_a_target_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pa.csv.write_csv(pa.table(DATA).select(["age", "job", "tier"]), "data.csv")
    line = "hyperopt --dataset data.csv --test_set data.csv --target tier --num_samples 2 --threads 1"
    with pytest.raises(SystemExit) as ended:
        main(line.split())
    printed = capsys.readouterr()
    assert ended.value.code == 0, printed.err
    for text in (
        "Ran 2 trials (2 complete)",
        "1 (as given)",
        "trainer.learning_rate",
        "accuracy",
        "report.html",
    ):
        assert text in printed.out
    assert "Trial 2 of 2: loss" in printed.err


def test_a_folder_with_the_users_own_report_is_refused(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(colonnade.ColonnadeError, match=r"report\.html"):
        colonnade.tune.hyperopt(config(), customers(60), output_directory=tmp_path, num_samples=1)
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.slow
def test_frozen_embeddings_are_computed_once_and_give_the_model_of_a_plain_run(search, tmp_path, monkeypatch):
    passes, copy = [], Embedder._copy
    monkeypatch.setattr(Embedder, "_copy", lambda *given: passes.append(1) or copy(*given))
    encoder = {"type": "auto_transformer", "pretrained_model_name_or_path": tiny("bert")}
    base = config({"x": {"type": "text", "encoder": encoder}}, {"y": "category"}, LINEAR)
    data = dict(zip(("x", "y"), reviews(60, 0), strict=True))

    def scores(folder, key, *values):
        passes.clear()
        found = search(declared({key: grid(*values)}, base, pruner="none"), data, folder)["hyperopt_results"]
        return {each["parameters"][key]: each["metric_score"] for each in found}

    shared = scores("rates", "trainer.learning_rate", 0.1, 0.01)
    assert len(passes) == 4  # The training and the validation rows, for all trials and then for the winner.
    for rate, score in shared.items():
        assert scores(f"{rate}", "trainer.learning_rate", rate) == {rate: score}
    assert len(set(scores("pooling", "x.encoder.reduce_output", "mean", "max").values())) == 2
