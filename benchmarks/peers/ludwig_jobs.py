"""What runs in Ludwig's environment."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from ludwig.api import LudwigModel
from ludwig.callbacks import Callback
from single_rows import time_rows

LOCAL = {"type": "local"}
CPU_LIMIT = 240  # Seconds of training, after which it stops at its next validation, with its best weights.


class Clock(Callback):
    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.began, self.stopped = time.process_time(), False

    def on_epoch_start(self, *arguments: Any, **options: Any) -> None:
        self.start = time.perf_counter()

    def on_eval_start(self, *arguments: Any, **options: Any) -> None:
        self.seconds.append(time.perf_counter() - self.start)

    def should_early_stop(self, *arguments: Any, **options: Any) -> bool:
        self.stopped = time.process_time() - self.began > CPU_LIMIT
        return self.stopped


def _trained(config: dict[str, Any], data: Any, folder: str, share: float) -> tuple[LudwigModel, Clock, int]:
    split = {"split": {"type": "random", "probabilities": [share, 1 - share, 0]}}
    model = LudwigModel(config | {"backend": LOCAL, "preprocessing": split}, callbacks=[clock := Clock()])
    results = model.train(dataset=data, output_directory=f"{folder}_run", skip_save_processed_input=True)
    return model, clock, len(results.preprocessed_data.training_set)


def train(config: str, data: str, folder: str) -> None:
    model, clock, rows = _trained(json.loads(config), data, folder, 0.9)
    model.callbacks = []
    model.save(folder)
    print(json.dumps({"rows_per_second": [rows / seconds for seconds in clock.seconds]}))


def one(folder: str, data: str) -> None:
    model = LudwigModel.load(folder, backend=LOCAL)
    time_rows(data, lambda row: model.predict(pd.DataFrame([row])))


def _cleaned(path: Path, task: dict[str, Any]) -> pd.DataFrame:
    """Ludwig is spared the blanks in number columns, and the spelling of dates."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    for name, kind in task["columns"].items():
        if kind == "number":
            frame[name] = pd.to_numeric(frame[name].str.rstrip("%"), errors="coerce")
        elif kind == "date":
            frame[name] = pd.to_datetime(frame[name], format=task["date_formats"][name]).astype(str)
    if task["task"] == "regression":
        frame[task["target"]] = frame[task["target"]].astype(float)
    elif task["task"] == "binary":
        frame[task["target"]] = frame[task["target"]] == task["positive"]
    return frame


def _helped(config: dict[str, Any], task: dict[str, Any]) -> dict[str, Any]:
    [output] = config["output_features"]
    for each in config["input_features"]:
        if each["type"] == "binary":  # It reads only a few spellings of true and false.
            each["type"] = "category"
    if task["task"] == "regression":
        output["preprocessing"] = {"normalization": "zscore"}
    elif task["task"] == "tagging":
        encoder = {"type": "rnn", "cell_type": "lstm", "bidirectional": True, "reduce_output": None}
        config["input_features"][0]["encoder"], output["reduce_input"] = encoder, None
        config["combiner"] = {"type": "sequence_concat", "reduce_output": None}
    return config | {"trainer": {"batch_size": 128, "eval_batch_size": 128}}


def score(dataset: str, folder: str) -> None:
    """Train the default model, and write its test predictions in the columns that the judge reads."""
    data = Path(dataset)
    task = json.loads((data / "task.json").read_text(encoding="utf-8"))
    training, test = (_cleaned(data / name, task) for name in ("train.csv", "test.csv"))
    config = _helped(yaml.safe_load((data / "config.yaml").read_text(encoding="utf-8")), task)
    model, clock, _ = _trained(config, training, folder, 0.875)
    cpu, target = time.process_time() - clock.began, task["target"]
    found = model.predict(test.drop(columns=target))[0]
    own = model.config["output_features"][0]["name"]
    columns = {f"{target}_predictions": list(found[f"{own}_predictions"])}
    if task["task"] == "binary":
        columns[f"{target}_probabilities_{task['positive']}"] = [
            pair[1] for pair in found[f"{own}_probabilities"]
        ]
    elif task["task"] == "tagging":
        lengths = test[next(iter(task["columns"]))].str.split().map(len)
        tags = zip(columns[f"{target}_predictions"], lengths, strict=True)
        columns[f"{target}_predictions"] = [
            list(row[int(row[0] == "<SOS>") :][:length]) for row, length in tags
        ]
    Path(folder).mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_parquet(Path(folder, "predictions.parquet"))
    print(json.dumps({"cpu_s": cpu, "stopped": clock.stopped}))


if __name__ == "__main__":
    {"train": train, "one": one, "score": score}[sys.argv[1]](*sys.argv[2:])
