"""The processes that share one call, and what they tell each other, on `torch.distributed`."""

import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import cloudpickle
import torch
from torch import distributed

from colonnade.errors import ColonnadeError, WorkerError
from colonnade.metrics.snapshots import merged, snapshot
from colonnade.system.group import Group

T = TypeVar("T")
SHORT_BYTES = 1024
# A rank may wait while another writes a large file. A process's death shows at once, as a closed connection,
# and `keepalive` closes those to a host that has gone silent.
TIMEOUT = timedelta(days=1)


class PeerLostError(WorkerError):
    """Another worker has ended. Whoever started the workers knows why."""


@contextmanager
def talking() -> Iterator[None]:
    """Turn the RuntimeError of a failed exchange between ranks into a `PeerLostError`."""
    try:
        yield
    except RuntimeError as error:
        raise PeerLostError(
            "Another worker failed or was lost, so this one stops too. Its own output says why, unless its "
            "host or the network is down. Training that has an output folder can be resumed. "
            f"({_reason(error)})"
        ) from error


def _reason(error: RuntimeError) -> str:
    """Return gloo's message, which names the peer's address, without its source line and general advice."""
    return re.sub(r"^\[\S+:\d+\] |\. This is typically caused.*", "", str(error), flags=re.DOTALL)


def _tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _bytes(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8)


@dataclass(frozen=True)
class Ranks(Group):
    """A group of two or more processes. `Group` says what each method does."""

    lost: Callable[[], bool] = bool  # Whether a worker has ended too soon, where that can be known.
    channel: Any = None  # The process group for tensors on the CPU. None is the default one.

    def check(self) -> None:
        if self.lost():
            raise PeerLostError("Another worker failed or was lost.")

    def add(self, tensor: Any) -> Any:
        with talking():
            distributed.all_reduce(tensor, group=self.channel if tensor.is_cpu else None)
        return tensor

    def any(self, flags: Sequence[bool]) -> Sequence[bool]:
        return self.add(torch.tensor(flags, dtype=torch.int32)).bool().tolist()

    def copy(self, tensor: Any, source: int = 0) -> Any:
        if tensor.numel():
            with talking():
                distributed.broadcast(tensor, source, group=self.channel if tensor.is_cpu else None)
        return tensor

    def broadcast(self, value: Any, source: int = 0) -> Any:
        if self.rank == source:
            data = _tensor(cloudpickle.dumps(value))
            self.copy(torch.tensor([len(data)]), source)
            self.copy(data, source)
            return value
        size = self.copy(torch.tensor([0]), source)
        return pickle.loads(self.copy(_bytes(int(size)), source).numpy().data)

    def gather(self, value: T) -> list[T]:
        data = cloudpickle.dumps(value)
        data = len(data).to_bytes(8) + data
        parts = self._exchange(data[:SHORT_BYTES], SHORT_BYTES)  # For most values, one round is enough.
        if (longest := 8 + max(int.from_bytes(each[:8]) for each in parts)) > SHORT_BYTES:
            parts = self._exchange(data, longest)
        return [value if rank == self.rank else pickle.loads(each[8:]) for rank, each in enumerate(parts)]

    def _exchange(self, data: bytes, size: int) -> list[memoryview]:
        own, parts = _tensor(data.ljust(size)), [_bytes(size) for _ in range(self.size)]
        with talking():
            distributed.all_gather(parts, own, group=self.channel)
        return [each.numpy().data for each in parts]

    def send(self, data: bytes, target: int = 0) -> None:
        for tensor in (torch.tensor([len(data)]), _tensor(data)):
            self._pass(distributed.isend, tensor, target)

    def receive(self, source: int = 0) -> bytes:
        size = self._pass(distributed.irecv, torch.tensor([0]), source)
        return self._pass(distributed.irecv, _bytes(int(size)), source).numpy().tobytes()

    def _pass(self, operation: Any, tensor: torch.Tensor, peer: int) -> torch.Tensor:
        with talking():
            operation(tensor, peer, group=self.channel).wait(TIMEOUT)  # Not the short limit of the start.
        return tensor

    def first(self, job: Callable[[], T]) -> T:
        result, mistake = None, None
        try:
            result = job() if self.leads else None
        except ColonnadeError as error:
            mistake = error
        result, mistake = self.broadcast((result, mistake))
        if mistake is not None:
            raise mistake
        return result

    def merge(self, own: Any, new: Callable[[], Any]) -> Any:
        if own is None:
            return own
        # All ranks merge in one order, and so agree to the last bit.
        return merged(self.gather(snapshot(own)), new)
