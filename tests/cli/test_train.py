import json
import shlex
from pathlib import Path

import pytest

from colonnade.cli.figures import training_summary
from colonnade.config.load import resolve

WEIGHTS = "weights.safetensors"


def statistics(folder):
    return json.loads(Path(folder, "training_statistics.json").read_text())


def test_train_says_why_it_stopped_how_good_it_is_and_where_the_results_are(run, training):
    result = run("train", *training)
    best = min(statistics("results")["validation"]["churn"]["loss"])
    assert "Trained for 3 epochs on 180 rows" in result.out and "planned end" in result.out
    assert f"churn loss {best:.4f}" in " ".join(result.out.split())
    assert str(Path("results/model")) in result.out
    assert "Training " in result.err and not Path("results/checkpoints").exists()


def test_quiet_leaves_only_the_result(run, training):
    result = run("train", *training, "--quiet")
    assert result.err == "" and "Trained" in result.out


@pytest.mark.slow
def test_a_finished_model_is_replaced_only_when_told(run, refused, training, model):
    weights = Path("results/model", WEIGHTS)
    run("train", *training)
    assert "--overwrite" in refused("train", *training, "--random_seed", 1)
    assert "seed" in refused("train", *training, "--random_seed", 1, "--resume")
    assert "finished already" in run("train", *training, "--resume").err
    refused("train", *training, "--overwrite", "--test_set", "absent.csv")
    assert weights.read_bytes() == (model / WEIGHTS).read_bytes()
    assert not Path("results/checkpoints").exists()
    run("train", *training, "--random_seed", 1, "--overwrite")
    assert weights.read_bytes() != (model / WEIGHTS).read_bytes()


@pytest.mark.slow
def test_the_time_limit_leaves_a_run_to_resume(run, training, model):
    assert "time limit" in run("train", *training, "--time_limit", 1e-9).out
    run("train", *training, "--resume")
    assert Path("results/model", WEIGHTS).read_bytes() == (model / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (["--target", "churn"], "either --target COLUMN or --config"),
        (["--training_set", "other.csv"], "either --dataset or --training_set"),
        (["--config", "absent.yaml"], "absent.yaml"),
        (["--validation_set", "absent.csv"], "absent.csv"),
        (["--plugin", "absent.py"], "absent.py"),
        (["--device", "abacus"], "'abacus' is not a device"),
        (["--time_limit", "0"], "time_limit"),
        (["--delimiter", "semicolon"], "has no column"),
        (["--test_set", "."], "inside the input folder"),
        (["--resume"], "no run to resume"),
    ],
)
def test_a_refused_run_leaves_nothing_behind(refused, training, extra, words):
    assert words in refused("train", *training, *extra, "--output_directory", "new/run")
    assert list(Path().iterdir()) == []


def test_experiment_tests_on_a_fifth(run, training):
    out = run("experiment", *training).out
    test = json.loads(Path("results/test_statistics.json").read_text())["churn"]
    assert sum(map(sum, test["overall_stats"]["confusion_matrix"])) in range(39, 42)
    assert "validation test" in " ".join(out.split()) and f"{test['loss']:.4f}" in out


def test_three_given_sets(run, config, data):
    run("train", "--config", config, "--training_set", data, "--validation_set", data, "--test_set", data)
    found = statistics("results")
    assert (found["rows"]["training"], found["rows"]["validation"]) == (200, 200) and "test" in found


@pytest.mark.slow
def test_targets_need_no_config(run, data):
    Path("odd.txt").write_text(data.read_text().replace(",", "!"))
    flags = ["--dataset", "odd.txt", "--delimiter", "!", "--time_limit", 1e-9]
    err = run("train", "--target", "churn", "job", *flags).err
    outputs = json.loads(Path("results/model/manifest.json").read_text())["outputs"]
    assert [(each["name"], each["type"]) for each in outputs] == [("churn", "binary"), ("job", "category")]
    assert "from 1 input" in err


@pytest.mark.parametrize(
    ("best", "final", "line"),
    [
        ([2, 2], {"churn": {"loss": 0.2}}, "best in epoch 2,"),
        ([3, 1], {"churn": {"loss": None}}, "best in epochs 1, 3,"),
        ([], {}, "no validation"),
    ],
)
def test_the_summary_names_the_epochs_that_were_kept(config, best, final, line):
    statistics = {
        "final_validation": final,
        "best_epochs": best,
        "epochs": [{"epoch": number} for number in (1, 2, 3)],
        "rows": {"training": 9, "validation": 1},
        "stopped": "early_stop",
        "seconds": 1.0,
    }
    text = training_summary(statistics, resolve(config).to_dict())[0]
    assert line in text and "stopped early" in text


def test_a_run_ends_with_a_baseline_and_a_command_that_works(run, training, data):
    out = run("train", *training, "--output_directory", "my run", "--no_report").out
    assert "churn: always answering the commonest class gives roc_auc 0.5000 (the model: " in out
    _, _, *command = shlex.split(out.splitlines()[-1].replace("NEW.csv", shlex.quote(str(data))))
    assert "Wrote 200 rows" in run(*command).out
