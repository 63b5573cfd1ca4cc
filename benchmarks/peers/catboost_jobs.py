"""CatBoost's side of `benchmarks/prediction.py`, written as its users would write it.

Usage: catboost_jobs.py train TABLE MODEL | predict MODEL TABLE OUTPUT | one MODEL TABLE
"""

import sys

import pandas as pd
from catboost import CatBoostClassifier


def train(table: str, path: str) -> None:
    frame = pd.read_csv(table)
    inputs = frame.drop(columns=["id", "y"])
    labels = [name for name in inputs if name.startswith("c")]
    model = CatBoostClassifier(cat_features=labels, verbose=False, allow_writing_files=False)
    model.fit(inputs, frame["y"]).save_model(path)


def predict(path: str, table: str, output: str) -> None:
    model = CatBoostClassifier().load_model(path)
    chances = model.predict_proba(pd.read_csv(table, usecols=model.feature_names_))[:, 1]
    pd.DataFrame({"y_predictions": (chances >= 0.5).astype(int), "y_probabilities_1": chances}).to_parquet(
        output
    )


def one(path: str, table: str) -> None:
    from single_rows import time_rows

    model = CatBoostClassifier().load_model(path)
    names = model.feature_names_
    time_rows(table, lambda row: model.predict_proba([row[name] for name in names]))


if __name__ == "__main__":
    {"train": train, "predict": predict, "one": one}[sys.argv[1]](*sys.argv[2:])
