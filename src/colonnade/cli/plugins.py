"""`--plugin`: import the modules and files that register a user's components."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from colonnade.errors import ColonnadeError, ComponentError, quote


def load_plugins(plugins: Sequence[str] | None) -> None:
    """Import each module or file that `--plugin` names, which registers its components."""
    for plugin in plugins or ():
        try:
            if plugin.endswith(".py") or os.path.dirname(plugin):
                _import_file(Path(plugin).expanduser().resolve())
            else:
                _import_module(plugin, os.getcwd())
        except ColonnadeError:
            raise
        except Exception as error:
            raise ComponentError(
                f"The plugin {plugin} failed to load{_place(error)}: {type(error).__name__}: {error}. "
                "--debug shows the traceback."
            ) from error


def _import_module(name: str, folder: str) -> None:
    # Last on the path, so that a user's file never hides a library.
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise ComponentError(
            f"--plugin: there is no module {quote(name)}. Install it, or give the path of its .py file."
        ) from None


def _import_file(path: Path) -> None:
    """Under the file's own name where that is free, so that `import name` elsewhere doesn't run it again."""
    name = path.stem
    path = path / "__init__.py" if path.is_dir() else path
    if not path.is_file() or path.suffix != ".py":
        raise ComponentError(f"--plugin: there is no Python file {path}.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # For the modules beside it.
    while (holder := _holder(name)) != str(path) and holder is not None:
        name += "_"
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def _holder(name: str) -> str | None:
    """The file that has this module name: empty for a module without one, None where the name is free."""
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    elif spec := name.isidentifier() and importlib.util.find_spec(name):
        origin = spec.origin
    else:
        return None
    return os.path.realpath(origin) if origin else ""


def _place(error: Exception) -> str:
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
    return f" at {Path(frames[0].filename).name}, line {frames[0].lineno}" if frames else ""
