"""Write a tiny model and checkpoint of the current format version, with what they must predict.

Usage: python tests/saved/make.py

The folder of a released version never changes. A new format version gets a folder of its own.
"""

import base64
import io
import json
import shutil
import wave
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
SIGNALS = {
    "input_features": [
        {
            "name": "picture",
            "type": "image",
            "encoder": {"type": "stacked_cnn", "out_channels": 2, "output_size": 2},
        },
        {"name": "sound", "type": "audio", "encoder": {"type": "rnn", "state_size": 2}},
        {"name": "past", "type": "timeseries", "encoder": {"num_filters": 2}},
        {"name": "words", "type": "bag", "encoder": NARROW},
    ],
    "output_features": [
        {"name": "level", "type": "number"},
        {"name": "next", "type": "timeseries"},
        {"name": "reply", "type": "text", "decoder": {"type": "generator", "state_size": 4, **NARROW}},
    ],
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


def write_without_run(name, model, questions):
    folder = Path(__file__).with_name(name)
    model.save(folder / "model")
    answers = model.predict(questions, interval=0.5).to_pylist()
    (folder / "expected.json").write_text(json.dumps({"questions": questions, "answers": answers}) + "\n")


def tone(level):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes((9000 * np.sin(np.arange(480) * level / 4)).astype("<i2").tobytes())
    return base64.b64encode(file.getvalue()).decode()


def signals(count, seed):
    """Rows of the types that `rows` lacks. Pixels and recordings stand in the cells, so no file is needed."""
    draw = np.random.default_rng(seed)
    for level in draw.integers(1, 9, count).tolist():
        yield {
            "picture": draw.integers(30 * level, size=(8, 8)).tolist(),
            "sound": tone(level),
            "past": (level + draw.normal(size=5)).round(1).tolist(),
            "words": " ".join(draw.choice(["egg", "fig", "nut"], level)),
            "level": level,
            "next": [level, level + 1],
            "reply": "low" if level < 5 else "very high",
        }


def main():
    table, questions = list(rows(48, seed=0)), list(rows(5, seed=1))
    questions += [dict.fromkeys(table[0]), table[0] | {"job": "new", "note": "unheard of", "clicks": "back"}]
    write(f"v{FORMAT_VERSION}", CONFIG, table, questions)
    # Without its sequences, the model has a graph.
    parts = {key: CONFIG[key][:-1] for key in ("input_features", "output_features")}
    write(f"v{FORMAT_VERSION}_graph", CONFIG | parts, table, questions)
    learners = {"learners": ["network", {"type": "trees", "max_rounds": 10}, "linear"]}
    write(f"v{FORMAT_VERSION}_blend", CONFIG | parts | learners, table, questions)
    joined = colonnade.Model.load(
        Path(__file__).with_name(f"v{FORMAT_VERSION}_blend") / "model", device="cpu"
    )
    joined.train(
        [row | {"shop": row["shop"] + "x"} for row in rows(48, seed=2)], warm_start=True, allow_mismatch=True
    )
    write_without_run(f"v{FORMAT_VERSION}_joined", joined, questions)
    model = colonnade.Model(CONFIG | SIGNALS, device="cpu")
    model.train(list(signals(48, seed=0)))
    write_without_run(f"v{FORMAT_VERSION}_signals", model, list(signals(3, seed=1)))


if __name__ == "__main__":
    main()
