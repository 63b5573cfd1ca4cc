"""Saved models, workers, the server, the command and resumed predictions."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from cli.conftest import call
from helpers import assert_close, assert_same
from learners.llm.small import ALL_TRAIN, LABEL, LORA, SGD, base, config, rows, trained, write
from serve.conftest import serve  # noqa: F401

import colonnade
from colonnade.errors import ConfigError, DataError, ModelError
from colonnade.learners.llm.base import TRUST_VARIABLE
from colonnade.predict.pipeline import Pipeline

pytestmark = pytest.mark.slow

DATA = rows(13)
HERE = Path(__file__).parent


@pytest.fixture
def small_pieces(monkeypatch):
    """So that 13 rows are read in four pieces."""
    monkeypatch.setattr("colonnade.learners.llm.features.Answered.cell_bytes", 2**22)


def test_two_workers_equal_one():
    data = rows(25)
    one, two = (trained(data, adapter=LORA, trainer=SGD, workers=workers) for workers in (1, 2))
    for name, weight in one.collect_weights().items():
        assert two.collect_weights()[name] == pytest.approx(weight, abs=1e-5)
    for key in ("training", "final_validation"):
        assert_close(one.statistics[key], two.statistics[key])
    many = rows(263)  # More than one piece, so that both have rows.
    (statistics, table), (expected, own) = (
        each.evaluate(many, collect_predictions=True) for each in (two, one)
    )
    assert_close(statistics, expected)
    assert_same(table, own)


def test_the_server_gives_each_row_its_own_answer(serve):  # noqa: F811
    model = trained()
    client, sent = serve(model), [{"question": each} for each in [*DATA["question"][:4], None]]
    expected = [pytest.approx(model.predict_one(row), abs=1e-5) for row in sent]
    assert client.post("/batch_predict", json=sent).json() == expected
    assert client.post("/predict", json=sent[0]).json() == expected[0]
    assert "answer_output_tokens" in client.get("/openapi.json").text


def test_a_stopped_prediction_goes_on_where_it_was(tmp_path, monkeypatch, small_pieces, caplog):
    model, path, run, seen = (
        trained(trainer={"eval_batch_size": 4}),
        tmp_path / "out.parquet",
        Pipeline.run,
        [],
    )

    def counted(step, piece):
        seen.append(int(piece.batch.rows[0]))
        if seen == [0, 4, 8]:
            raise KeyboardInterrupt
        return run(step, piece)

    changed = DATA | {"question": ["dog", *DATA["question"][1:]]}
    expected, notice = model.predict(changed, keep="label"), caplog.messages[-1]
    monkeypatch.setattr(Pipeline, "run", counted)
    monkeypatch.setattr("colonnade.learners.neural.plan.SLOW_ROW_WORK", 1)  # As for any real model.
    with pytest.raises(KeyboardInterrupt):
        model.predict(DATA, output=path, keep="label")
    assert not path.exists()
    with pytest.raises(DataError, match="is from another model"):
        trained(prompt={"task": "red"}).predict(DATA, output=path, keep="label", resume=True)
    caplog.clear()
    assert model.predict(changed, output=path, keep="label", resume=True) == 13
    assert seen[3:] == [0, 8, 12] and notice in caplog.messages
    assert_same(pq.read_table(path), expected)
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(ConfigError, match="resume needs the output file"):
        model.predict(DATA, resume=True)


def test_a_config_that_lists_its_labels_is_a_model(tmp_path):
    path = tmp_path / "zero.yaml"
    path.write_text(yaml.safe_dump(config(LABEL | {"decoder": {"labels": [3, 1]}})))
    model = colonnade.Model.load(path, progress=False)
    assert model.classes("label") == [3, 1] and model.predict_one({"question": "red"})[
        "label_predictions"
    ] in (3, 1)
    row = {"question": "red"}
    assert colonnade.Model(path, progress=False).predict_one(row) == model.predict_one(row)
    model.save(tmp_path / "model")
    assert_same(colonnade.Model.load(tmp_path / "model").predict(DATA), model.predict(DATA))
    for change, message in ((config(LABEL), "List its labels"), (config(adapter="lora"), "train it first")):
        path.write_text(yaml.safe_dump(change))
        with pytest.raises(ModelError, match=message):
            colonnade.Model.load(path)


def test_an_adapter_needs_its_own_base_and_a_full_fine_tune_needs_none(tmp_path):
    folder = shutil.copytree(base(), tmp_path / "base")
    trained(base_model=str(folder), adapter=LORA, trainer=SGD).save(tmp_path / "lora")
    full = trained(base_model=str(folder), trainer=SGD)
    full.save(tmp_path / "full")
    write(folder, seed=1)
    with pytest.raises(ModelError, match="has changed since the model was saved"):
        colonnade.Model.load(tmp_path / "lora")
    shutil.rmtree(folder)
    with pytest.raises(ModelError, match="is no longer at"):
        colonnade.Model.load(tmp_path / "lora")
    assert_same(colonnade.Model.load(tmp_path / "full").predict(DATA), full.predict(DATA))


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_model_of_each_format_gives_its_answers(version, monkeypatch):
    monkeypatch.chdir(HERE / "saved")
    expected = json.loads(Path(f"{version}.json").read_text())
    found = colonnade.Model.load(version).predict(expected["rows"]).to_pylist()
    for row, own in zip(expected["predictions"], found, strict=True):
        assert own == row | {"answer_probability": pytest.approx(row["answer_probability"], rel=1e-3)}


def test_a_models_own_code_runs_only_on_the_users_word(tmp_path, monkeypatch):
    folder, mark = shutil.copytree(base(), tmp_path / "base"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(mark)!r}, 'w').close()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    with pytest.raises(ConfigError, match=TRUST_VARIABLE):
        trained(base_model=str(folder), trust_remote_code=True)
    assert not mark.exists()
    monkeypatch.setenv(TRUST_VARIABLE, str(folder))
    trained(base_model=str(folder), trust_remote_code=True).save(tmp_path / "model")
    assert mark.exists()
    monkeypatch.delenv(TRUST_VARIABLE)
    with pytest.raises(ModelError, match="needs code of its own"):
        colonnade.Model.load(tmp_path / "model")


def test_what_is_no_causal_model_is_refused(tmp_path):
    from features.types.media.tiny import tiny

    with pytest.raises(ConfigError, match=r"base_model: .* has no config.json"):
        trained(base_model=str(tmp_path))
    with pytest.raises(ConfigError, match="is a BertModel, and not a causal language model"):
        trained(base_model=tiny("bert"))


def test_the_commands(tmp_path, monkeypatch, capsys):
    def run(line):
        assert call(*line.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    pq.write_table(pa.table(rows()), "rows.parquet")
    Path("llm.yaml").write_text(yaml.safe_dump(config(adapter=LORA, trainer=SGD, preprocessing=ALL_TRAIN)))
    run("train --config llm.yaml --dataset rows.parquet --output_directory run")
    assert "rougeL_fmeasure" in run("evaluate --model_path run --dataset rows.parquet")
    assert "24 rows" in run("predict --model_path run --dataset rows.parquet --output out.csv --resume")
    found = json.loads(run("inspect --model_path run --json"))
    assert 0 < found["trainable_parameters"] < found["parameters"] / 4
    assert "The check passed" in run("export --model_path run --format transformers --output merged")
    run("synthesize_dataset --config llm.yaml --rows 5 --output made.csv")
    assert "5 rows" in run("predict --model_path run --dataset made.csv --output out.jsonl --logits")
    assert "type: finetune" in run("render_config --config llm.yaml")


def test_the_zero_shot_example_reads_plain_reviews():
    examples = HERE.parents[2] / "examples"
    model = colonnade.Model.load(examples / "llm_zero_shot.yaml", threads=1, progress=False)
    assert model.evaluate(examples / "llm_reviews.csv")["sentiment"]["accuracy"] >= 0.75
