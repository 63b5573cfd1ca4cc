"""`colonnade hyperopt`."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer

from colonnade.cli.command import INTERRUPTED
from colonnade.cli.figures import metrics_table
from colonnade.cli.flags import DeviceFlags, RandomSeed, option
from colonnade.cli.sources import Sources
from colonnade.cli.terminal import count, say, table
from colonnade.report.findings import positive_sentence
from colonnade.system.atomic import check_apart
from colonnade.tables.options import ReadOptions

TRIALS_SHOWN = 5
ENDINGS = {
    "time_limit": " It stopped at the time budget. With a larger one, --resume goes on.",
    "interrupted": " It was interrupted. --resume goes on.",
    "exhausted": " It stopped when new trials only repeated earlier ones, or failed.",
}


@dataclass(frozen=True)
class SearchFlags:
    """The flags that say what a search compares on, how long it runs, and where it writes."""

    output_directory: Annotated[
        str,
        option("output_directory", "FOLDER", "For the best model and config, and all trials' statistics."),
    ] = "results"
    validation_set: Annotated[
        str | None,
        option("validation_set", "PATH", "The table that compares the trials. Default: 20% of the rows."),
    ] = None
    test_set: Annotated[str | None, option("test_set", "PATH", "A table to evaluate the winner on.")] = None
    num_samples: Annotated[
        int | None,
        option("num_samples", "N", "Trials, or passes over a grid. Default: the config's, or 20.", min=1),
    ] = None
    time_limit: Annotated[float | None, option("time_limit", "SECONDS", "For the whole search.")] = None
    workers: Annotated[int | None, option("workers", "N", "Trials that run side by side.", min=1)] = None
    random_seed: RandomSeed = 42
    resume: Annotated[bool, option("resume", None, "Go on with the search in the output directory.")] = False
    overwrite: Annotated[bool, option("overwrite", None, "Replace what is in the output directory.")] = False


def hyperopt(
    *,
    sources: Sources,
    search: SearchFlags,
    compute: DeviceFlags,
    reading: ReadOptions,
    quiet: bool,
) -> None:
    """Search for a better config, and train the best one.

    It follows the config's hyperopt section. With none, it searches around the default values.
    """
    from colonnade import tune
    from colonnade.tune.folder import SearchFolder

    folder = SearchFolder(search.output_directory)
    inputs = sources.paths(search.validation_set, search.test_set)
    replaced = (folder.training_statistics, folder.test_statistics, folder.report, folder.importance)
    for path in (folder.statistics, folder.best_config, *replaced):
        check_apart(path, inputs)
    data, given = sources.data_and_config(reading)
    statistics = tune.hyperopt(
        given,
        data,
        **asdict(search),
        **asdict(sources.roles),
        **asdict(compute),
        **asdict(reading),
        progress=not quiet,
    )
    files = {
        "Model": folder.model,
        "Config": folder.best_config,
        "Trials": folder.statistics,
        "Report": folder.report,
    }
    if not (statistics["best_trial"] or "training" in statistics):  # Any others are an earlier run's.
        files = {"Trials": folder.statistics}
    test = statistics.get("training", {}).get("test")
    say(
        *_summary(statistics),
        metrics_table({"test": test}) if test else "",
        "\n".join(f"{name + ':':<8}{path}" for name, path in files.items() if path.exists()),
    )
    if statistics["stopped"] == "interrupted":
        raise typer.Exit(INTERRUPTED)


def _shown(value: Any) -> str:
    return (
        f"{value:.4g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
    )


def _summary(statistics: Mapping[str, Any]) -> list[str]:
    trials, section = statistics["hyperopt_results"], statistics["hyperopt_config"]
    states = ", ".join(f"{number:,} {state}" for state, number in Counter(t["state"] for t in trials).items())
    opening = (
        f"Ran {count(len(trials), 'trial')}{states and f' ({states})'} in {statistics['seconds']:,.1f} s."
        f"{ENDINGS.get(statistics['stopped'], '')}"
    )
    complete = [each for each in trials if each["state"] == "complete" and "same_as" not in each]
    if not complete:
        return [opening]
    given = [each for each in complete if each["trial"] == statistics["baseline_trial"]]
    shown = complete[:TRIALS_SHOWN] + [each for each in given if each not in complete[:TRIALS_SHOWN]]
    rows = [
        [section["metric"], *(f"{each['metric_score']:.5g}" for each in shown)],
        *(
            [
                name,
                *(_shown(each["parameters"][name]) if name in each["parameters"] else "" for each in shown),
            ]
            for name in section["parameters"]
        ),
    ]
    header = ["trial", *(f"{each['trial']}{' (as given)' * (each in given)}" for each in shown)]
    held_out = count(statistics["rows"]["validation"], "held-out row")
    opening += f"\nThe best first, by the {section['metric']} of {section['output_feature']} on {held_out}:"
    positives = [f"{name}: {positive_sentence(own)}" for name, own in statistics["positive_classes"].items()]
    return [opening, "\n".join([table(header, rows), *positives])]
