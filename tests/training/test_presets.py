import json

import pytest
from helpers import config, customers

import colonnade
from colonnade.cli import main

TWO_COLUMNS = config({"age": "number"}, {"churn": "binary"}, {"output_size": 8}, epochs="auto")


def settled(**keys):
    """The members and epochs that a run sets out with."""
    model = colonnade.Model(TWO_COLUMNS | keys, threads=1, progress=False)
    model.train(customers(600), time_limit=1e-3)
    return model.config["combiner"]["num_members"], model.config["trainer"]["epochs"]


def test_a_preset_scales_what_is_auto_and_nothing_else():
    assert [settled(preset=name) for name in ("fast", "balanced", "best")] == [(4, 7), (8, 14), (16, 28)]
    assert settled() == (8, 14)
    assert settled(preset="best", combiner={"num_members": 3}, trainer={"epochs": 2}) == (3, 2)


def test_the_flag_overrules_the_config_and_is_saved(tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps(TWO_COLUMNS | {"preset": "best", "trainer": {"epochs": 1}})
    )
    (tmp_path / "data.json").write_text(json.dumps(customers(100)))
    paths = [
        "--config",
        tmp_path / "config.json",
        "--dataset",
        tmp_path / "data.json",
        "--output_directory",
        tmp_path,
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["train", *map(str, paths), "--preset", "fast", "--no_report"])
    saved = colonnade.Model.load(tmp_path).config
    assert (saved["preset"], saved["combiner"]["num_members"]) == ("fast", 4)


def test_a_preset_that_means_nothing_is_refused():
    with pytest.raises(colonnade.ConfigError, match=r"preset: 'bets' is unknown\. Did you mean 'best'"):
        colonnade.Model(TWO_COLUMNS | {"preset": "bets"})
    features = {key: [{"name": key, "type": "text"}] for key in ("input_features", "output_features")}
    with pytest.raises(colonnade.ConfigError, match="preset: the model type 'llm' has none"):
        colonnade.Model(features | {"model_type": "llm", "base_model": "any", "preset": "best"})
