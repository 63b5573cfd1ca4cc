"""What all commands share."""

import dataclasses
import errno
import logging
from pathlib import Path

import pytest
import typer

import colonnade
from colonnade.cli.app import COMMANDS, build_app, spread
from colonnade.cli.flags import READING
from colonnade.cli.overview import EXAMPLES
from colonnade.cli.terminal import table
from colonnade.tables.options import ReadOptions

PLUGIN = '''
import torch
import colonnade

@colonnade.register_encoder("doubled", "number")
class Doubled(torch.nn.Module):
    """Twice the value."""

    def __init__(self, factor: float = 2.0):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor
'''


def failing(monkeypatch, error):
    def fail(config):
        raise error

    monkeypatch.setattr("colonnade.config.load.resolve", fail)


def test_version(run):
    assert run("--version").out == f"colonnade {colonnade.__version__}\n"


@pytest.mark.parametrize("name", [function.__name__ for function in COMMANDS])
def test_each_command_has_help_and_the_common_flags(run, name):
    text = run(name.replace("_", "-"), "--help").out
    assert all(flag in text for flag in ("--plugin", "--debug", "--quiet"))
    assert text.rstrip().endswith(EXAMPLES[name]) and f"\n  {name} " in run("--help").out
    parser = typer.main.get_command(build_app(name)).commands[name]
    parser.make_context(
        name, spread(EXAMPLES[name].split()[1:])[1:]
    )  # It raises for a wrong or missing flag.


def test_each_reading_setting_is_described():
    assert set(READING) == {field.name for field in dataclasses.fields(ReadOptions)}


def test_hyphens_stand_for_underscores_in_flags_but_not_in_values(run, config):
    run("synthesize-dataset", "--config", config, "--rows=3", "--random-seed=1", "--output", "a-b.csv")
    run("synthesize_dataset", "--config", config, "--rows", 3, "--random_seed", 1, "--output", "a_b.csv")
    assert Path("a-b.csv").read_text() == Path("a_b.csv").read_text()


def test_a_list_flag_takes_several_values():
    given = ["train", "--target", "-a", "b", "--quiet", "--keep", "c", "--output", "d"]
    assert spread(given) == [*given[:3], "--target", *given[3:]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["trian"], "trian"),
        (["validate", "--confg", "c"], "--config"),
        (["validate"], "--config"),
        (["validate", "--config", "absent.yaml"], "absent.yaml can't be opened"),
        (["train", "--threads", "0"], "--threads"),
        (["inspect", "--dataset", "a.csv", "--delimiter", "ab"], "--delimiter must be"),
    ],
)
def test_mistakes(refused, arguments, words):
    assert words in refused(*arguments)


@pytest.mark.parametrize("arguments", [["validate", "--debug"], ["--debug", "validate"]])
def test_debug_shows_the_traceback(run, arguments):
    err = run(*arguments, "--config", "absent.yaml", status=2).err
    assert err.startswith("Traceback") and "Error: The config absent.yaml" in err


def test_a_full_disk_is_one_message(refused, monkeypatch):
    failing(monkeypatch, OSError(errno.ENOSPC, "No space left on device", "cache"))
    assert refused("validate", "--config", "c") == "Error: cache: No space left on device.\n"


def test_ctrl_c_exits_with_130(run, monkeypatch):
    failing(monkeypatch, KeyboardInterrupt())
    assert run("validate", "--config", "c", status=130).err == "Interrupted.\n"


def test_a_bug_is_not_taken_for_a_mistake(run, monkeypatch):
    failing(monkeypatch, ZeroDivisionError())
    with pytest.raises(ZeroDivisionError):
        run("validate", "--config", "c")


def test_logging_is_left_as_it_was(run, config):
    logger = logging.getLogger("colonnade")
    before = logger.level, logger.propagate, list(logger.handlers)
    run("validate", "--config", config, "--quiet")
    assert (logger.level, logger.propagate, logger.handlers) == before


def test_users_text_stays_text(run, refused):
    Path("t.csv").write_text('"[red]a[/red]","b\x1b[2Jc","d\u202ee"\n1,2,3\n4,5,6\n', encoding="utf-8")
    out = run("inspect", "--dataset", "t.csv").out
    assert "[red]a[/red]" in out and "b\\x1b[2Jc" in out and "d\\u202ee" in out
    assert "\x1b" not in out + run("inspect", "--dataset", "t.csv", "--json").out
    assert "[b]\\x1b[2J" in refused("validate", "--config", "[b]\x1b[2J")
    Path("t.csv").rename("t\x1b[2J.csv")  # A name is printed outside any table.
    assert "t\\x1b[2J.csv" in run("inspect", "--dataset", "t\x1b[2J.csv").out


def test_tables_align_wide_letters_and_keep_a_row_on_its_line():
    lines = table(["name", "n"], [["训练", 1234], ["a\nb", 0.5], ["c", float("nan")]]).splitlines()
    assert lines == ["name          n", "训练      1,234", "a\\nb     0.5000", "c     undefined"]


@pytest.mark.parametrize("given", [["mine.py"], ["mine"], ["./mine.py", "mine", "mine.py"]])
def test_a_plugin_loads_once_by_file_or_module(run, plugins, given):
    Path("mine.py").write_text(PLUGIN)
    out = run("components", "doubled", *(f"--plugin={each}" for each in given)).out
    assert "encoder doubled, for number (from mine)" in out and "(default 2.0)" in out


def test_a_plugin_file_hides_no_module(run, plugins):
    Path("json.py").write_text(PLUGIN)
    assert "(from json_)" in run("--plugin", "json.py", "components", "doubled").out


def test_a_model_that_needs_a_plugin(run, refused, plugins, config, data):
    Path("mine.py").write_text(PLUGIN)
    Path("c.yaml").write_text(config.read_text().replace("type: number", "type: number, encoder: doubled"))
    assert "--plugin" in refused("validate", "--config", "c.yaml")
    run("train", "--config", "c.yaml", "--dataset", data, "--plugin", "mine.py")
    assert '"module": "mine"' in Path("results/model/manifest.json").read_text()


@pytest.mark.parametrize(
    ("plugin", "words"),
    [
        ("absent", "there is no module 'absent'"),
        ("absent.py", "there is no Python file"),
        ("broken.py", "failed to load at broken.py, line 2: ModuleNotFoundError: No module named 'absent'"),
        ("broken", "failed to load at broken.py, line 2"),
    ],
)
def test_plugins_that_do_not_load(refused, plugins, plugin, words):
    Path("broken.py").write_text("\nimport absent\n")
    assert words in refused("components", "--plugin", plugin)


def test_help_lists_a_commands_own_flags_before_the_shared_ones(run):
    for name, format_is_own in (("export", True), ("predict", False)):
        own, shared = run(name, "--help").out.split("Reading a file:")
        assert "--model_path" in own and "--delimiter" in shared and ("--format" in own) == format_is_own
