"""Speed and memory on the generated table. One job runs at a time, and may use every core."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from peers.bench import HERE, Bench, table

SIDES = ("colonnade", "ludwig")
BATCHES = {"batch_size": 128, "eval_batch_size": 128}
# Ludwig's embeddings would be up to 50 wide. With this, neither side's are wider than 8.
CONCAT = {"combiner": {"type": "concat"}, "defaults": {"category": {"encoder": {"embedding_size": 8}}}}
TURNS = 3


def _table(bench: Bench, rows: int) -> Path:
    path = bench.work / f"synthetic_{rows}.csv"
    if not path.with_suffix(".yaml").exists():
        bench.run("trees", bench.scripts / "synthetic.py", rows, path)
    return path


def _train(bench: Bench, side: str, network: str) -> float:
    """The best epoch's rows/s, validation aside. The default networks train only to have weights."""
    data = _table(bench, bench.rows // (10 if network == "concat" else 100))
    config = json.loads(data.with_suffix(".yaml").read_text()) | (CONCAT if network == "concat" else {})
    config |= {} if side == "ludwig" else {"learners": ["network"]}
    trainer = BATCHES if side == "ludwig" else {"batch_size": 128}
    config["trainer"] = trainer | {"epochs": TURNS if network == "concat" else 1}
    job = HERE / f"{side}_jobs.py"
    [rates] = bench.run(side, job, "train", json.dumps(config), data, f"{side}_{network}")["said"]
    return max(rates["rows_per_second"])


def _predict(bench: Bench, side: str, model: str, data: Path) -> dict[str, Any]:
    program = ["colonnade", "predict", "--quiet"]
    if side == "ludwig":
        program = ["ludwig.cli", "predict", "--backend", "local", "--skip_save_unprocessed_output"]
    where = ["--model_path", model, "--dataset", data, "--output_directory", f"{side}_predictions"]
    return bench.run(side, "-m", *program, *where)


def _single_rows(bench: Bench, side: str) -> dict[str, float]:
    job = [HERE / f"{side}_jobs.py", "one", f"{side}_default", _table(bench, bench.rows // 100)]
    runs = [bench.run(side, *job) for _ in range(TURNS)]
    return {
        "first": min(run["said"][0]["first"] - run["started"] for run in runs),
        "warm": min(run["said"][0]["warm"] for run in runs),
    }


def against_ludwig(bench: Bench) -> str:
    def both(name: str, measure: Any) -> list[Any]:
        return [bench.once(f"{side} {name}", partial(measure, side)) for side in SIDES]

    def line(title: str, values: list[float], form: str, target: int, higher: bool = False) -> list[str]:
        ratio = values[0] / values[1] if higher else values[1] / values[0]
        verdict = f"{target}" if ratio >= target else f"{target}, missed"
        return [title, *map(form.format, values), f"{ratio:.1f}", verdict]

    rates = both("train concat", lambda side: _train(bench, side, "concat"))
    both("train default", lambda side: _train(bench, side, "default"))
    rows = [line("Training, `concat`, batch 128", rates, "{:,.0f} rows/s", 10, higher=True)]
    for network, faster, smaller in (("concat", 15, 3), ("default", 20, 10)):
        data, title = _table(bench, bench.rows), f"`predict` on {bench.rows:,} rows, {network}"
        costs = both(f"predict {network}", lambda side: _predict(bench, side, f"{side}_{network}", data))  # noqa: B023
        rows.append(line(f"{title}: time", [each["wall"] for each in costs], "{:.1f} s", faster))
        rows.append(line(f"{title}: memory", [each["megabytes"] for each in costs], "{:,.0f} MB", smaller))
    single = both("single rows", partial(_single_rows, bench))
    rows.append(line("One row, warm, default", [each["warm"] * 1e3 for each in single], "{:.2f} ms", 30))
    rows.append(
        line("From process start to the first row", [each["first"] for each in single], "{:.1f} s", 8)
    )
    return table(["", "Colonnade", "Ludwig", "times better", "target"], rows)


def scale(bench: Bench) -> str:
    sizes, costs = (bench.rows, 10 * bench.rows), {}
    for rows in sizes:
        data = _table(bench, rows)
        where = ["--dataset", data, "--config", data.with_suffix(".yaml"), "--output_directory", "scale"]
        train = partial(bench.run, "colonnade", "-m", "colonnade", "train", *where, "--overwrite", "--quiet")
        costs["train", rows] = bench.once(f"train {rows}", train)
        costs["predict", rows] = bench.once(
            f"predict {rows}", partial(_predict, bench, "colonnade", "scale", data)
        )
    lines = []
    for job in ("train", "predict"):
        for what, key, unit, target in (("time", "wall", "s", 11), ("memory", "unmapped", "MB", 1.2)):
            few, many = (costs[job, rows][key] for rows in sizes)
            verdict = target if many / few <= target else f"{target}, missed"
            lines.append(
                [
                    f"`{job}`: {what}",
                    f"{few:,.0f} {unit}",
                    f"{many:,.0f} {unit}",
                    f"{many / few:.2f}",
                    verdict,
                ]
            )
    return table(["", *(f"{rows:,} rows" for rows in sizes), "ratio", "target"], lines)
