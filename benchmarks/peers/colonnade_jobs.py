"""What runs in Colonnade's environment, where the command won't do."""

import json
import sys

from single_rows import time_rows

import colonnade


def train(config: str, data: str, folder: str) -> None:
    model = colonnade.Model(json.loads(config), progress=False)
    statistics = model.train(data, output_directory=folder, overwrite=True)
    rates = [statistics["rows"]["training"] / epoch["seconds"] for epoch in statistics["epochs"]]
    print(json.dumps({"rows_per_second": rates}))


def one(folder: str, data: str) -> None:
    time_rows(data, colonnade.Model.load(folder).predict_one)


if __name__ == "__main__":
    {"train": train, "one": one}[sys.argv[1]](*sys.argv[2:])
