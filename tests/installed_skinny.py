"""What scripts/check-install runs in an environment that has colonnade-skinny, and so no torch."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import colonnade

SAVED = Path(__file__).with_name("saved") / "v2_blend"
KNOWN = json.loads((SAVED / "expected.json").read_text())
MODEL, TABLE = ["--model_path", SAVED / "model"], ["--dataset", "table.json"]


def command(*arguments, status=0):
    done = subprocess.run(["colonnade", *arguments], capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr


assert Path(colonnade.__file__).is_relative_to(sys.prefix) and not find_spec("torch")
Path("questions.json").write_text(json.dumps(KNOWN["questions"]))
Path("table.json").write_text(json.dumps(KNOWN["table"]))
command("predict", *MODEL, "--dataset", "questions.json", "--output", "answers.jsonl")
answers = [json.loads(line) for line in Path("answers.jsonl").read_text().splitlines()]
for name in ("churn_probabilities", "spend_predictions", "tier_probabilities", "offers_probabilities"):
    found, expected = ([row[name] for row in rows] for rows in (answers, KNOWN["answers"]))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
command("evaluate", *MODEL, *TABLE, "--output_directory", "scores", "--explain")
assert "<svg" in Path("scores/report.html").read_text(encoding="utf-8")
assert 'pip install "./skinny[serve]"' in command("serve", *MODEL, status=2)
assert "needs torch" in command("train", *TABLE, "--target", "churn", status=2)
print(f"colonnade-skinny {colonnade.__version__} predicts without torch.")
