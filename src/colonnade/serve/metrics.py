"""What /metrics shows."""

import logging
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from colonnade.errors import quote
from colonnade.serve.guards import Capacity
from colonnade.serve.rows import Oddity

logger = logging.getLogger("colonnade")

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """The server's Prometheus metrics. No label comes from a request, so their number is bounded."""

    def __init__(self, capacity: Capacity) -> None:
        self.registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "colonnade", "registry": self.registry}
        ProcessCollector(registry=self.registry)
        requests = Counter("requests", "Prediction requests.", ["route", "status"], **own)
        seconds = Histogram("request_seconds", "From arrival to answer.", ["route"], buckets=SECONDS, **own)
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self.batches = Histogram("batch_rows", "Rows in each pass.", buckets=[2**n for n in range(11)], **own)
        self._cells = Counter("odd_cells", "Missing, unseen and unreadable cells.", ["column", "kind"], **own)
        Gauge("waiting_requests", "Let in and not yet answered.", **own).set_function(
            lambda: capacity.requests
        )
        self._told: set[Oddity] = set()

    def answered(self, route: str, status: int, seconds: float) -> None:
        """Count a request that was answered, with the time that it took."""
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)

    def odd(self, oddity: Oddity, count: int) -> None:
        """Count cells that were missing, unseen or unreadable, and log the first of each column and kind."""
        self._cells.labels(*oddity).inc(count)
        if oddity not in self._told:
            self._told.add(oddity)
            logger.warning(
                f"Column {quote(oddity[0])}: {count:,} {oddity[1]}. Later ones are counted in /metrics."
            )
