"""Deployment targets, and what each can store."""

import os
import re
from pathlib import Path

from colonnade.errors import ConfigError, quote, suggest
from colonnade.export.compression import Compressed, Method, Stored
from colonnade.export.compression.trained import Form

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


def check_brought(compressed: Compressed, rounds_activations: bool, release: int) -> None:
    """Refuse a release that can't store the compression which a module came with."""
    needs = {
        f"the weight {quote(name.partition('.')[2], 200)} as {compressed.stored_as(name)}, in the form that "
        "coremltools gave it": _first_release(compressed.tensors[name])
        for name in sorted(compressed.brought)
    } | ({"quantized activations": 17} if rounds_activations else {})
    if needs and release < max(needs.values()):
        what = max(needs, key=needs.__getitem__)
        raise ConfigError(
            f"The Core ML target iOS{release} can't store {what}. Choose iOS{needs[what]} or later."
        )


def _first_release(form: Form) -> int:
    if isinstance(form, Stored):
        return 18 if form.mask is not None and form.kind in ("int8", "palette") else 16
    if form.table is not None:
        is_plain = form.table.size == 2**form.bits and form.bits != 3 and form.scale is None
    else:
        assert form.scale is not None
        blocked = [
            (count, size) for count, size in zip(form.scale.shape, form.shape, strict=True) if count > 1
        ]
        is_plain = form.bits == 8 and len(blocked) <= 1 and all(count == size for count, size in blocked)
    return 16 if is_plain and form.mask is None else 18
