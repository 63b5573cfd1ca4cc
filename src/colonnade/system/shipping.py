"""A job for another process of the same user, with the custom components that it may need."""

import io
import pickle
import sys
import sysconfig
import threading
import traceback
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from colonnade import registry
from colonnade.errors import ColonnadeError, WorkerError

_LOCK = threading.Lock()  # cloudpickle's list of modules is global.


@cache
def _is_installed(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None or name.partition(".")[0] in ("colonnade", "__main__"):
        return True
    return file.startswith(sysconfig.get_path("stdlib")) or "site-packages" in file or "dist-packages" in file


def _is_on_path(module: ModuleType) -> bool:
    """Return whether a new process with this one's `sys.path` would import the same file."""
    top = sys.modules.get(module.__name__.partition(".")[0])
    spec = top and PathFinder.find_spec(top.__name__)
    return bool(spec and spec.origin == getattr(top, "__file__", None))


class _Packer(cloudpickle.Pickler):
    """Sends the code itself of the modules that the receiver can't import."""

    def __init__(self, file: io.BytesIO, same_host: bool) -> None:
        super().__init__(file)
        self.same_host = same_host
        self.seen = set(cloudpickle.list_registry_pickle_by_value())
        self.copied: list[ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            name = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if name not in self.seen and name in sys.modules:
                self.seen.add(name)
                module = sys.modules[name]
                if not _is_installed(name) and not (self.same_host and _is_on_path(module)):
                    cloudpickle.register_pickle_by_value(module)
                    self.copied.append(module)
        return super().reducer_override(value)


def pack(job: Any, same_host: bool) -> bytes:
    """Pickle a job, with the custom components that are registered, for `unpack` in another process.

    Code from a script, a notebook or a module that isn't installed travels with the job. With `same_host`, a
    module that the other process can import from `sys.path` is only named.
    """
    with _LOCK, io.BytesIO() as file:
        packer = _Packer(file, same_host)
        try:
            packer.dump(registry.custom())
            packer.dump(job)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError) as error:
            raise WorkerError(
                f"The work can't be sent to the workers: {error}. A task, its data, callbacks and custom "
                "components must be picklable: open files, locks and connections where they are used, or "
                "start the script with torchrun, which sends nothing."
            ) from error
        finally:
            for module in packer.copied:
                with suppress(ValueError):
                    cloudpickle.unregister_pickle_by_value(module)
        return file.getvalue()


def unpack(data: bytes) -> Any:
    """Register the components that `pack` sent, and return its job.

    This runs code, so give it only what `pack` made in this same run.
    """
    unpickler = pickle.Unpickler(io.BytesIO(data))
    try:
        registry.adopt(unpickler.load())
        return unpickler.load()
    except ImportError as error:
        raise WorkerError(
            f"A worker can't import what the work needs: {error}. Install it wherever the workers run."
        ) from error


def portable(error: BaseException, rank: int) -> bytes:
    """Pickle an error for another process to raise. One that can't be pickled becomes a `WorkerError`."""
    trace = "".join(traceback.format_exception(error))
    if not isinstance(error, ColonnadeError):
        error.add_note(f"Raised in worker {rank}:\n{trace}")
    with suppress(Exception):
        if isinstance(error, Exception) and pickle.loads(data := cloudpickle.dumps(error)):
            return data
    return pickle.dumps(WorkerError(f"Worker {rank} failed:\n{trace}"))
