"""Scores on the test rows of real datasets. Every job has one thread, and its CPU time is counted."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import mean
from typing import Any

from peers.bench import HERE, Bench, table

PRESETS = ("fast", "balanced", "best")
PEERS = {
    "catboost": "CatBoost",
    "lightgbm": "LightGBM",
    "linear": "linear",
    "ludwig": "Ludwig",
    "realmlp": "RealMLP",
}
JUDGE = "import json, pathlib, runpy, sys; score = runpy.run_path(sys.argv[1])['score']; " + (
    "print(json.dumps({'score': score(*map(pathlib.Path, sys.argv[2:]))}))"
)
Result = dict[str, Any]  # A "score" and its "cpu_s".


def _judged(bench: Bench, name: str, predictions: str) -> float:
    """By the benchmark's own script, and not by either side's metrics."""
    job = ["-c", JUDGE, bench.scripts / "score.py", bench.data / name, predictions]
    return bench.run("trees", *job)["said"][0]["score"]


def _ours(bench: Bench, name: str, preset: str, seed: int) -> Result:
    data, run = bench.data / name, f"runs/{name}_{preset}_{seed}"
    command = partial(bench.run, "colonnade", "-m", "colonnade", threads=1)
    shared = ["--output_directory", run, "--threads", 1, "--quiet"]
    settings = ["--config", data / "config.yaml", "--preset", preset, "--random_seed", seed, "--overwrite"]
    cost = command("train", "--dataset", data / "train.csv", *settings, *shared)
    command("predict", "--model_path", run, "--dataset", data / "test.csv", *shared)
    return {"score": _judged(bench, name, f"{run}/predictions.parquet"), "cpu_s": cost["cpu"]}


def _ludwig(bench: Bench, name: str) -> dict[str, Result]:
    run = f"runs/{name}_ludwig"
    [said] = bench.run("ludwig", HERE / "ludwig_jobs.py", "score", bench.data / name, run, threads=1)["said"]
    return {"ludwig": said | {"score": _judged(bench, name, f"{run}/predictions.parquet")}}


def _trees(bench: Bench, name: str) -> dict[str, Result]:
    said = bench.run("trees", bench.scripts / "peers.py", bench.data / name, threads=1)["said"]
    return {each["model"]: each for each in said}


def _all(bench: Bench, jobs: dict[str, Any]) -> dict[str, Any]:
    with ThreadPoolExecutor(bench.jobs) as pool:
        return dict(zip(jobs, pool.map(bench.once, jobs, jobs.values()), strict=True))


def _means(bench: Bench, preset: str) -> dict[str, Result]:
    jobs = {
        f"{name} {preset} {seed}": partial(_ours, bench, name, preset, seed)
        for name in bench.datasets
        for seed in bench.seeds
    }
    found = _all(bench, jobs)
    return {
        name: {
            key: mean(found[f"{name} {preset} {seed}"][key] for seed in bench.seeds)
            for key in ("score", "cpu_s")
        }
        for name in bench.datasets
    }


def _recorded(bench: Bench) -> dict[str, Any]:
    return json.loads((bench.scripts / "peers.json").read_text())


def _lead(known: dict[str, Any], score: float, peers: list[Result]) -> float:
    """Over the best of those peers, in standard errors."""
    sign = -1 if known["metric"] == "rmse" else 1
    return (sign * score - max(sign * each["score"] for each in peers)) / known["se"]


def _cell(result: Result | None) -> str:
    if result is None:
        return ""
    score = result["score"]
    shown = f"{score:.4f}" if score < 1 else f"{score:.2f}" if score < 1000 else f"{score:,.0f}"
    return f"{shown} ({result['cpu_s']:.0f}{', stopped' if result.get('stopped') else ''})"


def against_peers(bench: Bench) -> str:
    jobs = {
        f"{name} {job.__name__}": partial(job, bench, name)
        for job in (() if bench.recorded else (_ludwig, _trees))
        for name in bench.datasets
    }
    ours, found, recorded = _means(bench, "balanced"), _all(bench, jobs), _recorded(bench)
    rows, tables = [], []
    for name in bench.datasets:
        known = recorded[name]
        now = known["peers"] if bench.recorded else found[f"{name} _ludwig"] | found[f"{name} _trees"]
        # A peer that did better when it was recorded counts with that score.
        lead = _lead(known, ours[name]["score"], [*now.values(), *known["peers"].values()])
        shown = now | {"realmlp": known["peers"].get("realmlp")}
        rows.append(
            [name, known["metric"], _cell(ours[name]), *map(_cell, map(shown.get, PEERS)), f"{lead:+.1f}"]
        )
        if shown["realmlp"]:  # It takes no text.
            tables.append((ours[name]["cpu_s"], now["catboost"]["cpu_s"]))
    own, theirs = (sum(each[side] for each in tables) for side in (0, 1))
    total = (
        f"CPU seconds on the {len(tables)} tables without text: Colonnade {own:.0f}, CatBoost {theirs:.0f}."
    )
    return table(["dataset", "metric", "Colonnade", *PEERS.values(), "lead"], rows) + f"\n\n{total}"


def presets(bench: Bench) -> str:
    found, recorded = {preset: _means(bench, preset) for preset in PRESETS}, _recorded(bench)
    rows = [[name, *(_cell(own[name]) for own in found.values())] for name in bench.datasets]
    leads = [
        mean(
            _lead(recorded[name], own[name]["score"], list(recorded[name]["peers"].values())) for name in own
        )
        for own in found.values()
    ]
    rows.append(["mean lead", *(f"{lead:+.2f}" for lead in leads)])
    rows.append(
        ["CPU seconds", *(f"{sum(each['cpu_s'] for each in own.values()):.0f}" for own in found.values())]
    )
    return table(["dataset", *(f"`{preset}`" for preset in PRESETS)], rows)
