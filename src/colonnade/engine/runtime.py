"""Where and how a Task runs: device, precision, threads, ranks and random state."""

import logging
import random
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from colonnade.engine import turns
from colonnade.engine.batches import moved
from colonnade.errors import ConfigError, TrainingError, quote
from colonnade.system import torchrun
from colonnade.system.group import SOLO, Group

logger = logging.getLogger("colonnade")

_NOTHING = nullcontext()
# For each thread that is within `own_threads`, torch's thread count from before any of them changed it.
_usual_threads: dict[int, int] = {}


@cache
def _keep_freed_memory() -> None:
    """Free one large block, so that glibc keeps the memory of each batch for the next.

    glibc hands free memory back to the system past twice the largest block that it has seen freed. Until it
    has seen a large one, it hands back each batch's activations, and faults them in again.
    """
    np.empty(2**24, np.uint8)


def _set_threads(count: int) -> None:
    if torch.get_num_threads() != count:  # Setting it empties torch's caches.
        torch.set_num_threads(count)


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device of this name, and refuse one that the machine lacks.

    "auto" is CUDA, else MPS, else the CPU. Under torchrun, each process gets the GPU of its local rank.
    """
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name in ("auto", "cuda") and (place := torchrun.place()) and torch.cuda.is_available():
        name = f"cuda:{place.local_rank}"
    if name == "auto":
        return torch.device(next(kind for kind, is_present in present.items() if is_present()))
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in present:
        raise ConfigError(f"device: {quote(name)} is not a device. Use auto, cpu, cuda, cuda:N or mps.")
    if not present[device.type]() or (
        device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    ):
        raise ConfigError(f"device: this machine has no {quote(str(name))}. Use auto or cpu.")
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether the device has instructions for bfloat16."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    try:
        flags = set(Path("/proc/cpuinfo").read_text().split()) if device.type == "cpu" else set()
    except OSError:
        return False
    return bool(flags & {"avx512_bf16", "amx_bf16"})


def without_autocast(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    """Return a context in which mixed precision is off on the tensor's device."""
    kind = tensor.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else _NOTHING


class DeviceFullError(TrainingError, torch.OutOfMemoryError):
    """The GPU's memory ran out. Code that catches torch's own error catches this one too."""


@dataclass(frozen=True)
class Runtime:
    """The device, threads, precision and group of ranks with which one process runs torch code."""

    device: torch.device
    threads: int | None = None  # None leaves torch's setting alone.
    mixed_precision: bool = False
    deterministic: bool = False
    group: Group = SOLO

    @classmethod
    def choose(
        cls,
        device: str | torch.device = "auto",
        threads: int | None = None,
        mixed_precision: bool | Literal["auto"] = False,
        deterministic: bool = False,
    ) -> "Runtime":
        """Check a user's arguments, which `Trainer` documents, and settle those that are "auto"."""
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise ConfigError(f"threads must be a whole number, 1 or more, not {quote(threads)}.")
        if mixed_precision not in (True, False, "auto"):
            raise ConfigError(f"mixed_precision must be True, False or 'auto', not {quote(mixed_precision)}.")
        chosen = pick_device(device)
        fast = bool(mixed_precision) and has_fast_bfloat16(chosen)
        if mixed_precision is True and not fast:
            logger.warning(
                f"This {chosen.type} has no bfloat16 instructions, so mixed precision will be slow."
            )
        return cls(chosen, threads, fast or mixed_precision is True, deterministic)

    def within(self, group: Group) -> "Runtime":
        """Return the runtime of one rank of a group, with a GPU of its own.

        Under torchrun and Spark, the process has picked its GPU already.
        """
        device = self.device
        if device.type == "cuda" and group is not self.group and group.started_here:
            device = torch.device("cuda", (device.index or 0) + group.local_rank)
        return replace(self, device=device, group=group)

    @property
    def cores(self) -> int:
        """This rank's share of its host's cores."""
        return self.group.cores

    def autocast(self) -> AbstractContextManager[Any]:
        """Return a context that computes in bfloat16 under mixed precision, and else does nothing."""
        return torch.autocast(self.device.type, torch.bfloat16) if self.mixed_precision else _NOTHING

    def move(self, batch: Any) -> Any:
        """Return the batch with its tensors on the device."""
        return batch if self.device.type == "cpu" else moved(batch, self.device)

    def random_state(self) -> dict[str, Any]:
        """Return the state of the random generators of torch, numpy, Python and the device."""
        state = {"torch": torch.get_rng_state(), "numpy": np.random.get_state(), "python": random.getstate()}
        if self.device.type != "cpu":
            state[self.device.type] = torch.get_device_module(self.device).get_rng_state(self.device)
        return state

    def set_random_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `random_state` returned."""
        torch.set_rng_state(state["torch"])
        np.random.set_state(state["numpy"])
        random.setstate(state["python"])
        if self.device.type in state:
            torch.get_device_module(self.device).set_rng_state(state[self.device.type], self.device)

    def global_state(self) -> dict[str, Any]:
        """Return the state that belongs to the whole process, and that a session may change."""
        strict = torch.are_deterministic_algorithms_enabled()
        return {"random": self.random_state(), "deterministic": strict}

    def set_global_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `global_state` returned."""
        self.set_random_state(state["random"])
        if state["deterministic"] != torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(state["deterministic"])

    @contextmanager
    def session(self, seed: int | None = None) -> Iterator[None]:
        """Apply the settings, and give the caller's random state, threads and flags back afterwards.

        The sessions of several threads take turns, so none draws from another's random stream.
        """
        with turns.turn(restored=self), self.applied():
            if self.deterministic and not torch.are_deterministic_algorithms_enabled():
                torch.use_deterministic_algorithms(True)
            if seed is not None:
                self.seed(seed)
            yield

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Apply only the device and the threads within the block.

        Work that draws no random number needs no more than this, and so need not wait for other threads'
        sessions.
        """
        _keep_freed_memory()
        own_device = torch.cuda.device(self.device) if self.device.type == "cuda" else _NOTHING
        with self.own_threads(), own_device, self.explaining_memory():
            yield

    @contextmanager
    def explaining_memory(self) -> Iterator[None]:
        """Add what to do about it to torch's error for a GPU whose memory has run out."""
        try:
            yield
        except RuntimeError as error:
            is_full = isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)
            if not is_full or isinstance(error, DeviceFullError):
                raise
            raise DeviceFullError(
                f"The memory of {self.device} ran out. To train, halve trainer.batch_size and double "
                "trainer.gradient_accumulation_steps (a Trainer's accumulate_grad_batches), which takes the "
                "same steps but for batch norm. To predict, lower --batch_size. If the weights alone don't "
                "fit, run with --device cpu."
            ) from error

    @contextmanager
    def own_threads(self) -> Iterator[None]:
        """Have torch use `threads` threads within the block.

        On a busy machine, threads that wait for each other make a small call a hundred times as slow.
        """
        ident, before = threading.get_ident(), torch.get_num_threads()
        if outermost := ident not in _usual_threads:
            # torch keeps a count for each thread, but starts a new one at the count that any thread set last.
            before = _usual_threads[ident] = next(iter(_usual_threads.copy().values()), before)
        try:
            _set_threads(self.threads or before)
            yield
        finally:
            _set_threads(before)
            if outermost:
                _usual_threads.pop(ident, None)

    def seed(self, seed: int) -> None:
        """Seed torch on the CPU and on this device, numpy, and Python's `random`."""
        # torch.manual_seed would also reseed devices whose state we don't give back.
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)


def module_mode(module: torch.nn.Module, training: bool) -> AbstractContextManager[None]:
    """Put a module in train or eval mode, and each submodule back as it was, whatever happens."""
    # This runs for each single-row prediction, and `modules()` takes several times as long.
    parts: list[Any] = [module]
    seen = set()
    for part in parts:
        if part is not None:
            if part.training != training:
                return switched_mode(module, training)
            if (children := part._modules) and id(part) not in seen:
                seen.add(id(part))
                parts += children.values()
    return _NOTHING


@contextmanager
def switched_mode(module: torch.nn.Module, training: bool) -> Iterator[None]:
    """Do as `module_mode` does, but always call `train`, which a subclass may have given more to do."""
    before = [(part, part.training) for part in module.modules()]
    try:
        module.train(training)
        yield
    finally:
        module.train(before[0][1])
        for part, mode in before:
            if part.training != mode:
                part.training = mode
