"""Files and folders that appear whole or not at all."""

import contextlib
import ctypes
import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from colonnade.errors import DataError

StrPath = str | os.PathLike[str]
_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS


def check_apart(output: StrPath, inputs: Sequence[str]) -> None:
    """Refuse an output that is an input, or that would become a part of an input folder."""
    target = Path(os.path.realpath(os.path.expanduser(output)))
    for given in inputs:
        source = Path(os.path.realpath(os.path.expanduser(given)))
        if source.is_dir() and source in target.parents:
            raise DataError(f"The output {output} is inside the input folder {given}. Choose another output.")
        if source.is_file() and target.exists() and source.samefile(target):
            raise DataError(f"The output {output} is the input file {given}. Choose another output.")


@contextlib.contextmanager
def atomic_file(path: StrPath) -> Iterator[Path]:
    """Yield a temporary file to write, which replaces `path` if the block ends without an error."""
    with _staged(path) as (target, temporary):
        if target.exists() and not target.is_file():
            raise DataError(f"Can't write {path}: it is a folder or a device. Give the name of a file.")
        temporary.touch(exist_ok=False)
        yield temporary
        _sync(temporary)
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)


@contextlib.contextmanager
def atomic_folder(path: StrPath) -> Iterator[Path]:
    """Yield a temporary folder to fill, which replaces `path` if the block ends without an error."""
    with _staged(path) as (target, temporary):
        if target.exists() and not target.is_dir():
            raise DataError(f"Can't write the folder {path}: a file has that name. Choose another.")
        temporary.mkdir()
        yield temporary
        for entry in [*temporary.rglob("*"), temporary]:
            _sync(entry)
        if not target.exists():
            os.rename(temporary, target)
        elif not _exchange(temporary, target):
            _replace_in_two_steps(temporary, target)


@contextlib.contextmanager
def _staged(path: StrPath) -> Iterator[tuple[Path, Path]]:
    # Links are followed, so that a link stays a link and the rename stays on one file system.
    target = Path(os.path.realpath(os.path.expanduser(path)))
    temporary = _sibling(target, "tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield target, temporary
        _sync(target.parent)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        # Windows won't replace a file that is open, as one in Excel is, nor a folder that holds one.
        in_use = " If a program has it open, close it there." * isinstance(error, PermissionError)
        raise DataError(
            f"Can't write {path}: {reason}. Check the folder, its permissions and the free space.{in_use}"
        ) from error
    finally:
        _remove(temporary)


def _sibling(target: Path, suffix: str) -> Path:
    # The name is cut short so that it fits wherever the target's does.
    return target.parent / f".{target.name[:48]}.{secrets.token_hex(4)}.{suffix}"


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _sync(path: Path) -> None:
    # Windows and some network file systems can't sync a folder.
    with contextlib.suppress(OSError) if path.is_dir() else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. Return False where the system or the file system can't."""
    if sys.platform not in ("linux", "darwin"):
        return False
    library, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(library, "renameat2"):
        return library.renameat2(_CURRENT_FOLDER, one, _CURRENT_FOLDER, other, _EXCHANGE) == 0
    return hasattr(library, "renamex_np") and library.renamex_np(one, other, _EXCHANGE) == 0


def _replace_in_two_steps(temporary: Path, target: Path) -> None:
    """Move the old folder aside, and the new one into its place.

    A kill between the two renames leaves the old folder whole, under a hidden name ending in .old.
    """
    old = _sibling(target, "old")
    try:
        os.rename(target, old)
        os.rename(temporary, target)
    finally:
        if target.exists():
            _remove(old)
        else:
            os.rename(old, target)
