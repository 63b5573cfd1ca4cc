"""What scripts/check-install runs in an environment that has Colonnade and none of its extras."""

import json
import subprocess
import sys
import wave
import zipfile
from importlib.metadata import metadata
from pathlib import Path

import pyarrow.parquet as pq

import colonnade

TRAIN, TEST = (["--dataset", f"synthetic_{part}.csv"] for part in ("train", "test"))
MODEL = ["--model_path", "run"]


def command(*arguments, status=0):
    done = subprocess.run(["colonnade", *arguments], capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def training(name, input, **keys):
    config = {
        "input_features": [{"name": name} | input],
        "output_features": [{"name": "y", "type": "binary"}],
    }
    config |= keys
    Path(f"{name}.json").write_text(json.dumps(config))
    return ["train", "--config", f"{name}.json", "--dataset", "cells.csv", "--output_directory", name]


assert Path(colonnade.__file__).is_relative_to(sys.prefix)
command("train", *TRAIN, "--target", "churned", "--output_directory", "run")
command("predict", *MODEL, *TEST, "--output", "predictions.parquet")
command("evaluate", *MODEL, *TEST, "--output_directory", "run")
assert pq.read_metadata("predictions.parquet").num_rows == 1000
assert json.loads(Path("run/test_statistics.json").read_text())["churned"]["roc_auc"] > 0.85
assert "<svg" in Path("run/report.html").read_text(encoding="utf-8")

with zipfile.ZipFile("book.xlsx", "w") as book:
    book.writestr("[Content_Types].xml", "")
    book.writestr("xl/workbook.xml", "")
Path("dot.ppm").write_bytes(b"P5 1 1 255 x")
with wave.open("hum.wav", "wb") as sound:
    sound.setparams((1, 2, 8000, 0, "NONE", ""))
    sound.writeframes(bytes(1600))
Path("cells.csv").write_text(
    "text,llm,vision,audio,y\n" + "a,a,dot.ppm,hum.wav,0\nb,b,dot.ppm,hum.wav,1\n" * 20
)
command(*training("vision", {"type": "image"}))  # Pillow comes with matplotlib.
Path("steps.csv").write_text("hour,y\n" + "".join(f"{step},{step % 7}\n" for step in range(60)))
FORECAST = ["forecast", "--dataset", "steps.csv", "--target", "y", "--time", "hour", "--horizon", "3"]
command(*FORECAST, "--output", "next.parquet")
assert pq.read_table("next.parquet").num_rows == 3
pretrained = {"type": "auto_transformer", "pretrained_model_name_or_path": "some/encoder"}
COMMANDS = {
    "excel": ["inspect", "--dataset", "book.xlsx"],
    "text": training("text", {"type": "text", "encoder": pretrained}),
    "audio": training("audio", {"type": "audio"}),
    "llm": training("llm", {"type": "text"}, model_type="llm", base_model="some/llm"),
    "chronos": [*FORECAST, "--pretrained", "some/forecaster", "--output", "other.parquet"],
    "onnx": ["export", *MODEL, *TEST, "--format", "onnx", "--output", "model.onnx"],
    "coreml": ["export", *MODEL, *TEST, "--format", "coreml", "--output", "model.mlpackage"],
    "serve": ["serve", *MODEL],
    "tune": ["hyperopt", *TRAIN, "--target", "churned", "--output_directory", "search"],
}
CALLS = {
    "spark": lambda: colonnade.spark,
    "sklearn": lambda: colonnade.sklearn,
    "tensorboard": lambda: colonnade.tracking.TensorBoard("events"),
    "mlflow": lambda: colonnade.tracking.MLflow(),
}
messages = {extra: command(*arguments, status=2) for extra, arguments in COMMANDS.items()}
for extra, call in CALLS.items():
    try:
        call()
    except colonnade.ColonnadeError as error:
        messages[extra] = str(error)
# bitsandbytes is asked for only once the llm extra is there.
for extra in set(metadata("colonnade").get_all("Provides-Extra")) - {"all", "dev", "vision", "bitsandbytes"}:
    assert f'pip install ".[{extra}]"' in messages[extra], messages[extra]
print(f"Colonnade {colonnade.__version__} works on Python {sys.version.split()[0]}, with no extras.")
