"""Deployment targets, and what each can store."""

import os
import re
from pathlib import Path

from colonnade.errors import ConfigError, quote, suggest
from colonnade.export.compression import Method

DEFAULT_TARGET = "iOS18"
# The iOS release whose Core ML each target has.
TARGETS = {
    **{f"iOS{release}": release for release in (15, 16, 17, 18, 26)},
    **{f"macOS{release - 3}": release for release in (15, 16, 17, 18)},
    "macOS26": 26,
}


def check(path: str | os.PathLike[str], method: Method, target: str | int | None = None) -> int:
    """Check that the target can store this method at this path, and return the target's iOS release.

    It refuses whatever `write` would, so it can be called before any long work.
    """
    if Path(path).suffix != ".mlpackage":
        raise ConfigError(
            f"A Core ML package's name must end in .mlpackage, and {quote(Path(path).name)} doesn't. Name it "
            f"{quote(Path(path).stem + '.mlpackage')}."
        )
    text = re.sub(r"[\s_]", "", DEFAULT_TARGET if target is None else str(target)).lower()
    release = {name.lower(): own for name, own in TARGETS.items()}.get(
        f"ios{text}" if text.isdigit() else text
    )
    if release is None:
        raise ConfigError(f"There is no Core ML target {quote(target)}. {suggest(target, TARGETS)}")
    joined = method.pruned and method.kind in ("int8", "palette")
    needed = 18 if joined else 15 if method == Method() else 16
    if release < needed:
        raise ConfigError(
            f"The Core ML target {target} can't store weights as {method.name}. Choose iOS{needed} or later, "
            "or another compression."
        )
    return release
