"""The commands by task, each with an example and its flags in groups, for `--help`."""

from dataclasses import fields
from typing import Any

from typer.core import TyperCommand, TyperGroup

from colonnade.cli.flags import READING, Common, ForecastFlags, WorkerFlags

TASKS: dict[str, dict[str, str]] = {
    "Train": {
        "train": "--dataset customers.csv --target churned",
        "experiment": "--dataset customers.csv --target churned",
        "hyperopt": "--dataset customers.csv --target churned",
        "distill": "--model_path results --dataset customers.csv --output_directory small",
    },
    "Predict": {
        "predict": "--model_path results --dataset new.csv --output answers.csv",
        "forecast": "--dataset sales.csv --target units --time day --horizon 14 --output next.csv",
    },
    "Judge a model": {
        "evaluate": "--model_path results --dataset test.csv",
        "cross_validate": "--dataset customers.csv --target churned --folds 5",
        "compare": "--model_path results small --dataset test.csv",
        "explain": "--model_path results --dataset test.csv",
        "drift": "--model_path results --dataset new.csv",
        "visualize": "results small --output runs.html",
    },
    "Ship a model": {
        "serve": "--model_path results --port 8000",
        "export": "--model_path results --dataset test.csv --output model.onnx",
    },
    "Write a config": {
        "init_config": "--dataset customers.csv --target churned --output config.yaml",
        "validate": "--config config.yaml",
        "render_config": "--config config.yaml",
        "upgrade_config": "--config old.yaml --output config.yaml",
        "components": "encoder category",
        "export_schema": "--output schema.json",
        "synthesize_dataset": "--config config.yaml --rows 1000 --output made_up.csv",
    },
    "Look inside": {
        "inspect": "--dataset customers.csv",
        "collect_activations": "--model_path results --dataset new.csv --layers last_hidden --output a.csv",
        "collect_weights": "--model_path results --output weights.npz",
        "doctor": "--json",
    },
}
EXAMPLES = {name: f"colonnade {name} {flags}" for own in TASKS.values() for name, flags in own.items()}
OWN, EVERYWHERE = "Options", "On every command"


def _helps(flags: Any) -> list[str]:
    return [each.type.__metadata__[0].help for each in fields(flags)]  # type: ignore[union-attr]


# Flags that several commands share go by their help, since `export` has a --format of its own.
SHARED = {
    "Forecasting": _helps(ForecastFlags),
    "Reading a file": [text for _, text in READING.values()],
    "Where it runs": _helps(WorkerFlags),
    EVERYWHERE: [*_helps(Common), "Show this message and exit."],
}


class ByTask(TyperGroup):
    """Lists the commands under their tasks."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, EXAMPLES))
        for task, names in TASKS.items():
            with formatter.section(task):
                summaries = (self.commands[name].get_short_help_str(limit=200) for name in names)
                formatter.write_dl(
                    [(name.ljust(width), text) for name, text in zip(names, summaries, strict=True)]
                )


class InGroups(TyperCommand):
    """Lists a command's own flags first."""

    def groups(self, ctx: Any) -> dict[str, list[tuple[str, str]]]:
        """Return each flag's name and help, under the title of its group."""
        found: dict[str, list[tuple[str, str]]] = {title: [] for title in (OWN, *SHARED)}
        for flag in self.get_params(ctx):
            if record := flag.get_help_record(ctx):
                text = getattr(flag, "help", None)
                title = next((title for title, texts in SHARED.items() if text in texts), OWN)
                found[title].append(record)
        return {title: records for title, records in found.items() if records}

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, records in self.groups(ctx).items():
            with formatter.section(title):
                formatter.write_dl(records)
