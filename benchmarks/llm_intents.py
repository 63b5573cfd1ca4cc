"""Zero-shot, few-shot, retrieving and fine-tuned accuracy on 10 intents of Banking77.

    python benchmarks/llm_intents.py FOLDER [--rows 20] [--test_rows 20] [--only retrieval]

FOLDER has train.csv and test.csv, with the columns text and category. The intents are every eighth in
alphabetical order. Rows are drawn with a fixed seed, and no setting was chosen on the test rows.
"""

import argparse
import csv
import random
import time
from pathlib import Path

import colonnade

Rows = list[dict[str, str]]

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASK = "Name the topic of a bank customer's message. The topics are: {__labels__}."


def by_intent(path: Path) -> dict[str, Rows]:
    found: dict[str, Rows] = {}
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            found.setdefault(row["category"], []).append(row)
    for rows in found.values():
        random.Random(0).shuffle(rows)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=20, help="Of each intent, to fine-tune on.")
    parser.add_argument("--test_rows", type=int, default=20, help="Of each intent. There are 40.")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", default="", help="Run only the ways whose names start with this.")
    given = parser.parse_args()
    training, testing = (by_intent(given.folder / name) for name in ("train.csv", "test.csv"))
    intents = sorted(training, key=str.lower)[::8]
    train = [row for intent in intents for row in training[intent][: given.rows]]
    test = [row for intent in intents for row in testing[intent][: given.test_rows]]
    examples = [row for intent in intents for row in training[intent][:2]]
    random.Random(0).shuffle(examples)
    wording = {intent: intent.replace("_", " ").lower() for intent in intents}
    config = {
        "model_type": "llm",
        "base_model": BASE,
        "input_features": [{"name": "text", "type": "text"}],
        "output_features": [{"name": "category", "type": "category", "decoder": {"match": wording}}],
    }
    ways = {
        "zero-shot": {"prompt": {"task": TASK, "template": "Message: {text}\nTopic:"}},
        f"few-shot, {len(examples)} examples": {
            "prompt": {"task": TASK, "template": "Message: {text}\nTopic:", "examples": examples},
            "trainer": {"eval_batch_size": 32},
        },
        "retrieval, 5 examples": {
            "prompt": {
                "task": TASK,
                "template": "Message: {text}\nTopic:",
                "retrieval": {"type": "semantic", "k": 5},
            },
        },
        f"LoRA, {len(train)} rows": {"adapter": "lora", "trainer": {"epochs": 2, "learning_rate": 1e-3}},
    }
    print(f"{len(test)} test rows of {', '.join(intents)}")
    for name, sections in ways.items():
        if not name.startswith(given.only):
            continue
        start, model = (
            time.process_time(),
            colonnade.Model(config | sections, threads=given.threads, progress=False),
        )
        model.train(train)
        accuracy = model.evaluate(test)["category"]["accuracy"]
        print(f"{name:<24}{accuracy:>7.1%}{time.process_time() - start:>7.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
