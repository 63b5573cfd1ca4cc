"""Requests that wait at the same time share one pass through the network."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from colonnade.serve.rows import Oddity, Row, RowAnswerer

Answer = tuple[list[tuple[Any, ...]], list[Oddity]]

BATCH_ROWS = 512
# A small batch of a quick model runs in the event loop, since two threads would mostly wait for each other.
QUICK_SECONDS, QUICK_BYTES = 0.02, 2**17


@dataclass(slots=True)
class _Request:
    rows: list[Row]
    size: int
    answer: asyncio.Future[Answer]


class Batcher:
    """Predicts the rows of waiting requests together.

    No request waits for others to come: a batch is whatever has arrived while the last one ran. Batches that
    are large or slow run on `thread`, and `measured` is told each batch's number of rows.
    """

    def __init__(self, answerer: RowAnswerer, thread: Executor, measured: Callable[[int], None]) -> None:
        self.answerer, self.thread, self.measured = answerer, thread, measured
        self.waiting: deque[_Request] = deque()
        self.task: asyncio.Task[None] | None = None
        self.quick = False  # Whether the last batch took less than QUICK_SECONDS.

    def predict(self, rows: list[Row], size: int) -> asyncio.Future[Answer]:
        """Queue the rows of a request whose body had `size` bytes, and return the future of its answer."""
        request = _Request(rows, size, asyncio.get_running_loop().create_future())
        self.waiting.append(request)
        if self.task is None or self.task.done():
            self.task = asyncio.create_task(self._work())
        return request.answer

    async def _work(self) -> None:
        while self.waiting:
            seen = 0
            while seen < len(self.waiting) < BATCH_ROWS:  # Until the loop has read all that has arrived.
                seen = len(self.waiting)
                await asyncio.sleep(0)
                await asyncio.sleep(0)
            batch = [self.waiting.popleft()]
            rows = len(batch[0].rows)
            while self.waiting and rows + len(self.waiting[0].rows) <= BATCH_ROWS:
                batch.append(self.waiting.popleft())
                rows += len(batch[-1].rows)
            self.measured(rows)
            start = time.perf_counter()
            if self.quick and sum(each.size for each in batch) <= QUICK_BYTES:
                results = self._run(batch)
            else:
                results = await asyncio.get_running_loop().run_in_executor(self.thread, self._run, batch)
            self.quick = time.perf_counter() - start < QUICK_SECONDS
            for request, result in zip(batch, results, strict=True):
                if request.answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    request.answer.set_exception(result)
                else:
                    request.answer.set_result(result)

    def _run(self, batch: list[_Request]) -> list[Answer | Exception]:
        """Return each request's answer or error.

        A batch that fails is halved, until the failure is one request's own.
        """
        try:
            answers, odd = self.answerer.predict([row for each in batch for row in each.rows])
        except Exception as error:
            half = len(batch) // 2
            return self._run(batch[:half]) + self._run(batch[half:]) if half else [error]
        results: list[Answer | Exception] = []
        start = 0
        for request in batch:
            stop = start + len(request.rows)
            oddities = [each for at in range(start, stop) for each in odd.get(at, ())] if odd else []
            results.append((answers[start:stop], oddities))
            start = stop
        return results
