"""One run at a time in an output folder."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from colonnade.errors import DataError, TrainingError

LOCK_NAME = ".colonnade.lock"

# For each process, thread and folder that is held: whether a fit is writing its checkpoints there.
_held: dict[tuple[int, int, str], bool] = {}


@contextmanager
def locked(path: Path, wait: bool = False) -> Iterator[None]:
    """Hold a lock file, and remove it at the end. Raises `TimeoutError` if another has it.

    The system drops the lock when its process ends, so the file that a killed process leaves holds nothing.
    """
    from filelock import FileLock  # It is slow to import, and a prediction takes no lock.

    with FileLock(path, timeout=-1 if wait else 0):
        try:
            yield
        finally:
            # Before the release, so that no other can hold this file when it goes. One that has opened it
            # meanwhile finds it removed, and makes a new one.
            with suppress(OSError):
                path.unlink()


@contextmanager
def hold_folder(folder: Path, fitting: bool = False) -> Iterator[None]:
    """Keep other processes and threads from writing a run to the folder, or refuse if one is doing so.

    The thread that holds a folder may hold it again, as the command, `Model.train` and the `Trainer` each do
    for one run. Only one of those can be `fitting`: a second would be another run, started by a callback.
    Folders that are made here and stay empty are removed at the end.
    """
    key = os.getpid(), threading.get_ident(), os.path.realpath(folder)
    with ExitStack() as stack:
        if key not in _held:
            _lock(folder, stack)
            stack.callback(_held.pop, key)
        elif fitting and _held[key]:
            raise _busy(folder)
        else:
            stack.callback(_held.update, {key: _held[key]})
        _held[key] = fitting or _held.get(key, False)
        yield


def _lock(folder: Path, stack: ExitStack) -> None:
    try:
        stack.callback(_remove_empty, [each for each in (folder, *folder.parents) if not each.exists()])
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(locked(folder / LOCK_NAME))
    except TimeoutError:
        raise _busy(folder) from None
    except OSError as error:
        raise DataError(f"{folder} can't be written: {error.strerror}. Choose another folder.") from None


def _remove_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _busy(folder: Path) -> TrainingError:
    return TrainingError(
        f"Another run is writing to {folder}. Wait for it to end, or choose another folder "
        "(--output_directory, or a Trainer's default_root_dir)."
    )
