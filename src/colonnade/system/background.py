"""Threads that let reading, computing and writing overlap, with a few batches in flight."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")
DEPTH = 2
_END: Any = object()


def read_ahead(items: Iterable[T], depth: int = DEPTH) -> Generator[T, None, None]:
    """Yield the items, while another thread makes up to `depth` of the next ones.

    That thread's errors are raised here, and closing this generator ends it.
    """
    iterator = iter(items)
    pool = ThreadPoolExecutor(1, "colonnade-read")
    try:
        ahead = deque(pool.submit(next, iterator, _END) for _ in range(depth))
        while (item := ahead.popleft().result()) is not _END:
            ahead.append(pool.submit(next, iterator, _END))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
        if isinstance(iterator, Generator):
            iterator.close()


def map_ahead(
    function: Callable[[T], U], items: Iterable[T], threads: int, start: Callable[[], object]
) -> Generator[U, None, None]:
    """Yield `function(item)` in order, computed on several threads, each of which calls `start` first."""
    pool = ThreadPoolExecutor(threads, "colonnade-run", start)
    ahead: deque[Future[U]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def write_behind(write: Callable[[T], None]) -> Iterator[Callable[[T], None]]:
    """Yield a function that queues its item for `write`, which runs in order on another thread.

    Leaving the block waits for that thread, and raises its errors.
    """
    pool = ThreadPoolExecutor(1, "colonnade-write")
    behind: deque[Future[None]] = deque()

    def submit(item: T) -> None:
        behind.append(pool.submit(write, item))
        if len(behind) > DEPTH:
            behind.popleft().result()

    try:
        yield submit
        for future in behind:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
