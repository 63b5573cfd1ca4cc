"""The docs' `python` and `bash` blocks run, page by page, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUNNERS = {"python": [sys.executable, "-c"], "bash": ["bash", "-euo", "pipefail", "-c"]}
INSTALLED = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "COLONNADE_INSTALLED": "1",
}


def run(command, folder):
    done = subprocess.run(command, cwd=folder, env=os.environ | INSTALLED, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for language, run_of_blocks in groupby(blocks(page), key=lambda block: block[0]):
        run([*RUNNERS[language], "\n".join(code for _, code in run_of_blocks)], tmp_path)


@pytest.mark.slow
def test_the_notebook_runs_in_jupyter_and_its_intervals_hold(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "prices.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path)
    printed = "".join(each.get("text", "") for cell in notebook.cells for each in cell.get("outputs", []))
    assert 85 <= int(re.search(r"(\d+)% of the prices lie inside", printed)[1]) <= 95
    assert "Warning" not in printed


@pytest.mark.slow
def test_the_demo_trains_evaluates_and_predicts(tmp_path):
    printed = run([ROOT / "scripts" / "demo"], tmp_path)
    assert float(re.findall(r"churned +roc_auc +([0-9.]+)", printed)[-1]) > 0.85
    assert len((tmp_path / "results/demo/run/predictions.csv").read_text().splitlines()) == 1001


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.slow
def test_the_site_builds_with_every_page_and_loads_nothing_from_other_hosts(tmp_path):
    run(["mkdocs", "build", "--strict", "--site-dir", tmp_path], ROOT)
    for page in tmp_path.rglob("*.html"):
        loaded = re.findall(
            r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="([^"]*)', page.read_text("utf-8")
        )
        assert loaded and not [each for each in loaded if "//" in each], page.name
    generated = {
        "python": "colonnade.Model.train",
        "flags": "--output_directory",
        "keys": "reduce_on_plateau",
    }
    for name, text in generated.items():
        assert text in (tmp_path / f"reference/{name}.html").read_text("utf-8")
