"""Write a tiny model and checkpoint of the current format version, with what they must predict.

Usage: python tests/saved/make.py

The folder of a released version never changes. A new format version gets a folder of its own.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa

import colonnade
from colonnade.features.base import FORMAT_VERSION

NARROW = {"embedding_size": 2}
CONFIG = {
    "input_features": [
        {"name": "age", "type": "number", "encoder": NARROW},
        {"name": "job", "type": "category"},
        {"name": "shop", "type": "category", "encoder": {"type": "embed", **NARROW}},
        {"name": "owner", "type": "binary"},
        {"name": "since", "type": "date"},
        {"name": "note", "type": "text", "encoder": NARROW},
        {"name": "basket", "type": "set", "encoder": NARROW},
        {"name": "place", "type": "vector"},
        {"name": "clicks", "type": "sequence", "encoder": {"type": "rnn", "state_size": 2, **NARROW}},
    ],
    "output_features": [
        {"name": "churn", "type": "binary", "threshold": "f1"},
        {"name": "spend", "type": "number"},
        {"name": "tier", "type": "category"},
        {"name": "offers", "type": "set"},
        {"name": "marks", "type": "sequence", "source": "clicks", "decoder": "tagger"},
    ],
    "combiner": {"num_members": 2, "num_fc_layers": 1, "output_size": 8},
    "trainer": {"epochs": 2, "batch_size": 16, "use_mixed_precision": False},
}


def rows(count, seed):
    draw = np.random.default_rng(seed)
    for _ in range(count):
        age, job = int(draw.integers(20, 28)), int(draw.integers(3))
        clicks = draw.choice(["home", "cart", "pay"], draw.integers(1, 5)).tolist()
        yield {
            "age": age,
            "job": ["clerk", "nurse", "pilot"][job],
            "shop": f"s{draw.integers(4)}",
            "owner": ["no", "yes"][age % 2],
            "since": f"2021-0{job + 1}-{age}",
            "note": " ".join(draw.choice(["good", "late", "价格", "café!"], 3)),
            "basket": " ".join(draw.choice(["egg", "fig", "nut"], job)),
            "place": [float(job), age / 4],
            "clicks": " ".join(clicks),
            "churn": "Yes" if age > 23 else "No",
            "spend": 10.0 * age + job,
            "tier": job + 1,
            "offers": ["", "gift", "gift call"][job],
            "marks": " ".join("BUY" if each == "pay" else "O" for each in clicks),
        }


def write(name, config, table, questions):
    folder = Path(__file__).with_name(name)
    folder.mkdir()
    colonnade.Model(config, device="cpu").train(table, output_directory=folder / "run", time_limit=1e-9)
    shutil.rmtree(folder / "run" / "model")
    for file in ("training_statistics.json", "report.html"):
        (folder / "run" / file).unlink()
    model = colonnade.Model(config, device="cpu")
    model.train(table)
    model.save(folder / "model")
    answers = model.predict(pa.Table.from_pylist(questions), interval=0.5).to_pylist()
    expected = {"config": config, "table": table, "questions": questions, "answers": answers}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def main():
    table, questions = list(rows(48, seed=0)), list(rows(5, seed=1))
    questions += [dict.fromkeys(table[0]), table[0] | {"job": "new", "note": "unheard of", "clicks": "back"}]
    write(f"v{FORMAT_VERSION}", CONFIG, table, questions)
    # Without its sequences, the model has a graph.
    parts = {key: CONFIG[key][:-1] for key in ("input_features", "output_features")}
    write(f"v{FORMAT_VERSION}_graph", CONFIG | parts, table, questions)
    learners = {"learners": ["network", {"type": "trees", "max_rounds": 10}, "linear"]}
    write(f"v{FORMAT_VERSION}_blend", CONFIG | parts | learners, table, questions)


if __name__ == "__main__":
    main()
