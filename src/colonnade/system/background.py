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
    """The items, made on another thread. Its errors are raised here, and closing this ends it."""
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
    """`map` on several threads, in order. Each calls `start` first."""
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
    """`write`, run in order on another thread. Leaving waits for it, and raises its errors."""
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
