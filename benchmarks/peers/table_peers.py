"""Train a peer at its defaults on one thread, and write its answers as Colonnade names them.

Usage: python table_peers.py catboost|autogluon FOLDER OUT.parquet

It prints the CPU seconds of training, without the imports. `benchmarks/tables.py` describes FOLDER.
"""

import json
import resource
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

AUTOGLUON_SECONDS = 180


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def read(path: Path, types: dict[str, str]) -> pd.DataFrame:
    """Return the config's columns: numbers and dates as floats, and the rest as text."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)[list(types)]
    for name, kind in types.items():
        if kind == "number":
            frame[name] = pd.to_numeric(frame[name], errors="coerce")
        elif kind == "date":
            frame[name] = (pd.to_datetime(frame[name], errors="coerce") - pd.Timestamp(0)).dt.total_seconds()
        else:
            frame[name] = frame[name].astype(object)
    return frame


def catboost(train: pd.DataFrame, test: pd.DataFrame, task: dict[str, Any]) -> tuple[float, Any]:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if task["metric"] == "rmse" else CatBoostClassifier
    y, start = train.pop(task["target"]), cpu_seconds()
    labels = [name for name in train if train[name].dtype == object]
    model = kind(thread_count=1, verbose=0, allow_writing_files=False, cat_features=labels).fit(train, y)
    seconds, x = cpu_seconds() - start, test[list(train)]
    if task["metric"] == "rmse":
        return seconds, model.predict(x)
    return seconds, pd.DataFrame(model.predict_proba(x), columns=model.classes_)


def autogluon(train: pd.DataFrame, test: pd.DataFrame, task: dict[str, Any]) -> tuple[float, Any]:
    from autogluon.tabular import TabularPredictor

    with tempfile.TemporaryDirectory() as folder:
        start = cpu_seconds()
        model = TabularPredictor(task["target"], task["task"], task["metric"], folder, verbosity=0)
        model.fit(train, time_limit=AUTOGLUON_SECONDS, num_cpus=1, excluded_model_types=["FASTAI"])
        seconds = cpu_seconds() - start
        return seconds, model.predict(test) if task["metric"] == "rmse" else model.predict_proba(test)


def main() -> None:
    import yaml

    peer, folder, output = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    task = json.loads((folder / "task.json").read_text(encoding="utf-8"))
    config = yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8"))
    types = {each["name"]: each["type"] for each in (*config["input_features"], *config["output_features"])}
    train, test = (read(folder / f"{part}.csv", types) for part in ("train", "test"))
    seconds, answers = {"catboost": catboost, "autogluon": autogluon}[peer](train, test, task)
    if task["metric"] == "rmse":
        pd.DataFrame({f"{task['target']}_predictions": answers}).to_parquet(output)
    else:
        answers.add_prefix(f"{task['target']}_probabilities_").to_parquet(output)
    print(seconds)


if __name__ == "__main__":
    main()
