import json
import shutil
from pathlib import Path

import pytest
import yaml

from colonnade.config.load import resolve
from colonnade.config.schema import config_schema


def test_validate(run, refused, config):
    Path("c.yaml").write_text(config.read_text() + "backend: local\n")
    result = run("validate", "--config", "c.yaml")
    assert result.out == "c.yaml is valid: 2 inputs and 1 output.\n"
    assert result.err.startswith("Notice: backend")
    Path("c.yaml").write_text(config.read_text().replace("epochs", "epocs"))
    assert "trainer.epocs: unknown key. Did you mean 'epochs'?" in refused("validate", "--config", "c.yaml")


def test_render_config_round_trips(run, config):
    run("render_config", "--config", config, "--output", "full.yaml")
    assert run("render_config", "--config", "full.yaml").out == Path("full.yaml").read_text()
    assert resolve("full.yaml") == resolve(config)


def test_init_config_writes_the_types_that_made_the_data(run, config, data):
    Path("c.yaml").write_text(run("init_config", "--dataset", data, "--target", "churn").out)
    found, expected = (
        [(each.name, each.type) for each in (*own.input_features, *own.output_features)]
        for own in (resolve("c.yaml"), resolve(config))
    )
    assert found == expected


@pytest.mark.parametrize(
    "arguments",
    [
        ["render_config", "--config", "c.yaml", "--output", "c.yaml"],
        ["init_config", "--dataset", "t.csv", "--target", "churn", "--output", "t.csv"],
    ],
)
def test_a_document_never_replaces_its_input(refused, config, data, arguments):
    shutil.copy(config, "c.yaml")
    shutil.copy(data, "t.csv")
    assert "is the input file" in refused(*arguments)


def test_export_schema(run):
    assert json.loads(run("export_schema").out) == config_schema()


def test_components_are_filtered_by_kind_name_and_type(run, refused):
    found = json.loads(run("components", "encoder", "category", "--json").out)
    assert {"embed", "onehot"} <= {each["name"] for each in found}
    assert all(each["kind"] == "encoder" and "category" in each["feature_types"] for each in found)
    assert "delta  number > 0  (default 1.0)" in run("components", "huber").out
    assert "Did you mean 'encoder'?" in refused("components", "encodr")


def test_upgrade_config_writes_todays_spelling(run, tmp_path):
    features = "input_features: [{name: x, type: numerical}]\noutput_features: [{name: y, type: binary}]\n"
    (tmp_path / "old.yaml").write_text(features + "training: {epochs: 3}")
    run("upgrade_config", "--config", "old.yaml", "--output", "new.yaml")
    new = yaml.safe_load((tmp_path / "new.yaml").read_text())
    assert new == yaml.safe_load(features.replace("numerical", "number") + "trainer: {epochs: 3}")
    (tmp_path / "old.yaml").write_text(features + "training: {epoks: 3}")
    assert "can't be used as it is. trainer.epoks" in run("upgrade_config", "--config", "old.yaml").err
