"""Measure text prediction, file to file, against scikit-learn's TF-IDF with a linear model.

Usage: python benchmarks/text.py DATASET_FOLDER [--rows 100000] [--repeats 2]

The folder has train.csv, test.csv, and a config.yaml with a text input and one output of labels. The test
rows are repeated, each with its words in a new order. Both sides have one thread for their arithmetic.
"""

import argparse
import logging
import random
import tempfile
from itertools import cycle, islice
from pathlib import Path

import pandas as pd
from common import command, compare
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline, make_union
from threadpoolctl import threadpool_limits

from colonnade import Model


def write_texts(path: Path, name: str, texts: list[str], rows: int) -> Path:
    draw = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for start in range(0, rows, 50_000):
            words = (text.split() for text in islice(cycle(texts), min(50_000, rows - start)))
            piece = pd.DataFrame({name: [" ".join(draw.sample(own, len(own))) for own in words]})
            piece.to_csv(file, index=False, header=not start)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    declared = Model(arguments.data / "config.yaml").config
    text = next(each["column"] for each in declared["input_features"] if each["type"] == "text")
    output = {key: declared["output_features"][0][key] for key in ("name", "type")}
    train, test = (
        pd.read_csv(arguments.data / name).fillna({text: ""}) for name in ("train.csv", "test.csv")
    )

    config = {"input_features": [{"name": text, "type": "text"}], "output_features": [output]}
    ours = Model(config, device="cpu", threads=1, progress=False)
    ours.train(train)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True)
    peer = make_pipeline(make_union(words, characters), SGDClassifier(loss="log_loss", random_state=0))
    peer.fit(train[text], train[output["name"]])

    with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
        folder, rows = Path(name), arguments.rows
        path, out = write_texts(folder / "few.csv", text, list(test[text]), rows), folder / "out.parquet"

        def scikit_learn() -> None:
            probabilities = peer.predict_proba(pd.read_csv(path)[text].fillna(""))
            frame = pd.DataFrame(probabilities.astype("float32"), columns=peer.classes_.astype(str))
            frame.assign(predictions=peer.classes_[probabilities.argmax(1)]).to_parquet(out)

        jobs = {"colonnade": lambda: ours.predict(path, output=out), "scikit-learn": scikit_learn}
        compare(f"Predicting {rows:,} texts", "at most 1", arguments.repeats, jobs)
        ours.save(folder / "model")
        many = write_texts(folder / "many.csv", text, list(test[text]), 10 * rows)
        for count, table in ((rows, path), (10 * rows, many)):
            cost = command("predict", "--model_path", folder / "model", "--dataset", table, "--output", out)
            print(f"The command, {count:,} rows: {cost}")


if __name__ == "__main__":
    main()
