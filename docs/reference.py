"""MkDocs hooks that add the generated reference, the notebooks and the files from outside docs/."""

import base64
import importlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File, Files

from colonnade.cli.app import build_app
from colonnade.cli.overview import EVERYWHERE, EXAMPLES, OWN, SHARED, TASKS
from colonnade.config.catalog import catalog, options
from colonnade.config.features import InputConfig, OutputConfig
from colonnade.config.preprocessing import Preprocessing, Split
from colonnade.config.trainer import OPTIMIZERS, Clipping, Scheduler, TrainerConfig

ROOT = Path(__file__).parents[1]
PACKAGES = ("", ".export", ".tune", ".spark", ".sklearn", ".tracking", ".testing")
FIRST = ("Model", "Trainer", "Task", "Callback")
SECTIONS = {
    "input_features": InputConfig,
    "output_features": OutputConfig,
    "preprocessing": Preprocessing,
    "preprocessing.split": Split,
    "trainer": TrainerConfig,
    "trainer.learning_rate_scheduler": Scheduler,
    "trainer.gradient_clipping": Clipping,
} | {f"trainer.optimizer: {name}": section for name, section in OPTIMIZERS.items()}


def _python() -> Iterator[str]:
    yield "# Python"
    for package in (f"colonnade{each}" for each in PACKAGES):
        names = [name for name in importlib.import_module(package).__all__ if not name.startswith("_")]
        yield f"## {package}"
        for name in sorted(names, key=lambda name: (*FIRST, name).index(name)):
            yield f"::: {package}.{name}\n    options: {{heading_level: 3}}"


def _flags() -> Iterator[str]:
    yield "# Every flag\n\nThis is what `--help` prints. [Commands](../commands.md) says more."
    commands: Any = typer.main.get_command(build_app())
    shared: dict[str, dict[str, str]] = {title: {} for title in SHARED}
    for task, names in TASKS.items():
        yield f"## {task}"
        for name in names:
            command = commands.commands[name]
            groups = command.groups(command.context_class(command))
            yield f"### {name}\n\n{command.help}\n\n```sh\n{EXAMPLES[name]}\n```"
            yield _flag_table(dict(groups.pop(OWN, ())))
            for title, records in groups.items():
                shared[title] |= records
            taken = (
                f"`{flag.split()[0]}`" for title in groups if title != EVERYWHERE for flag, _ in groups[title]
            )
            if listed := ", ".join(taken):
                yield f"Of the [shared flags](#shared-flags), it takes {listed}."
    yield "## Shared flags"
    for title, records in shared.items():
        yield f"### {title}\n\n{_flag_table(records)}"


def _flag_table(records: Mapping[str, str]) -> str:
    rows = [f"| `{flag}` | {escape(text).replace('|', '&#124;')} |" for flag, text in records.items()]
    return "\n".join(["| flag | meaning |", "| --- | --- |", *rows]) if rows else ""


def _table(keys: Sequence[Mapping[str, Any]]) -> str:
    def row(key: Mapping[str, Any]) -> str:
        values, default = key["values"], key["default"]
        if values.startswith("{"):  # A section, whose keys have a table of their own.
            values, default = "mapping", None
        default = "required" if key["required"] else "" if default is None else json.dumps(default).strip('"')
        cells = [escape(each).replace("|", "&#124;") for each in (values, default)]
        return f"| `{key['name']}` | {' | '.join(cells)} | {key['description']} |"

    header = ["| key | values | default | meaning |", "| --- | --- | --- | --- |"]
    return "\n".join([*header, *map(row, keys)]) if keys else ""


def _keys() -> Iterator[str]:
    yield "# Every key"
    yield "A combiner may bring other defaults, which `render_config` shows. See [the config](../config.md)."
    yield "## Sections"
    for path, section in SECTIONS.items():
        yield f"### {path}\n\n{_table(options(section))}"
    found = catalog()
    for kind in dict.fromkeys(each["kind"] for each in found):
        yield f"## {kind}"
        for each in (each for each in found if each["kind"] == kind):
            serves = f" For {', '.join(each['feature_types'])}." if each["feature_types"] else ""
            yield f"### {each['name']}\n\n{each['description']}{serves}\n\n{_table(each['options'])}"


def _from_root(name: str) -> str:
    """Return a page from the checkout's top, with links as if it lay in docs/."""
    return (ROOT / name).read_text(encoding="utf-8").replace("](docs/", "](")


def _notebook(path: Path) -> dict[str, str | bytes]:
    """Return a notebook's page, with the outputs that it was saved with, and that page's pictures."""
    parts, pictures = [], dict[str, str | bytes]()
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        source = "".join(cell["source"])
        parts.append(f"```python\n{source}\n```" if cell["cell_type"] == "code" else source)
        printed, shown = "", []
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if "image/png" in data:
                pictures[name := f"{path.stem}-{len(pictures)}.png"] = base64.b64decode(data["image/png"])
                shown.append(f"![The plot that this cell draws]({name})")
            else:
                printed += "".join(data.get("text/plain") or output["text"])
        parts += [f"```text\n{printed.rstrip()}\n```"] * bool(printed) + shown
    return {f"{path.stem}.md": "\n\n".join([*parts, f"[Download the notebook](./{path.name})"])} | pictures


def on_files(files: Files, config: Any) -> Files:
    """Add the generated pages, the README as the first page, the changelog and the examples."""
    generated = {"python": _python, "flags": _flags, "keys": _keys}
    pages = {f"reference/{name}.md": "\n\n".join(write()) for name, write in generated.items()}
    pages |= {"index.md": _from_root("README.md"), "changelog.md": _from_root("CHANGELOG.md")}
    pages |= {f"examples/{each.name}.txt": _from_root(str(each)) for each in (ROOT / "examples").glob("*.py")}
    for notebook in (ROOT / "docs").glob("*.ipynb"):
        pages |= _notebook(notebook)
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Point the links that leave docs/ in a checkout at their copies in the site."""
    markdown = re.sub(r"\]\(\.\./(examples/\w+\.py)\)", r"](\1.txt)", markdown)
    markdown = re.sub(r"\]\((\w+)\.ipynb\)", r"](\1.md)", markdown)
    return markdown.replace("](../README.md", "](index.md").replace("](CHANGELOG.md", "](changelog.md")
