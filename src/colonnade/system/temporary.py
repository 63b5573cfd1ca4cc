"""Temporary folders, and the removal of those that a killed process left.

Each folder has a lock file beside it, which its process holds from before the folder is made until it is
gone. So a folder whose lock is free has no living owner. Single temporary files need none of this: they are
made with no name, and go with their process.
"""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from colonnade.errors import DataError
from colonnade.system.locks import locked

PREFIX, NAME_BYTES = "colonnade-", 8


@contextmanager
def writing(what: str) -> Iterator[None]:
    """Turn a failure to write `what` in TMPDIR into an error that gives the fix."""
    try:
        yield
    except OSError as error:
        raise DataError(
            f"{what} can't be written to {tempfile.gettempdir()}: {error.strerror}. "
            "Free some space there, or set TMPDIR to a folder on a larger disk."
        ) from error


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield an empty, private folder in TMPDIR, which is removed when the block ends or by a later run."""
    remove_abandoned()
    folder = Path(tempfile.gettempdir(), PREFIX + secrets.token_hex(NAME_BYTES))
    with ExitStack() as stack:
        with writing("A temporary folder"):
            # Another run's `remove_abandoned` may hold the new lock file for a moment.
            stack.enter_context(locked(folder.with_suffix(".lock"), wait=True))
            folder.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def remove_abandoned() -> None:
    """Remove the temporary folders whose processes have ended."""
    with suppress(OSError):  # There may be no TMPDIR, and this run may need none.
        for lock in Path(tempfile.gettempdir()).glob(f"{PREFIX}{'[0-9a-f]' * 2 * NAME_BYTES}.lock"):
            with suppress(OSError), locked(lock):  # It fails for a living run's, and for another user's.
                shutil.rmtree(lock.with_suffix(""), ignore_errors=True)


# A program may predict thousands of times, and TMPDIR may be slow to list.
remove_abandoned_once = cache(remove_abandoned)
