"""The server's routes, and the app that holds them."""

import json
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from colonnade.errors import ColonnadeError, DataError
from colonnade.predict.pipeline import Pipeline
from colonnade.serve import bodies, schema
from colonnade.serve.batching import Batcher
from colonnade.serve.bodies import RefusedError
from colonnade.serve.docs_page import docs_page
from colonnade.serve.guards import Admission, Capacity, RequireKey
from colonnade.serve.metrics import Metrics
from colonnade.serve.rows import Oddity, Row, RowAnswerer
from colonnade.tables import limits, values
from colonnade.version import __version__

logger = logging.getLogger("colonnade")

MAX_NOTICES = 10
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=values.text).encode


class JsonRoute(ABC):
    """A route as a bare ASGI app, since FastAPI's own handling would cost more than a prediction."""

    def __init__(self, path: str, capacity: Capacity, metrics: Metrics) -> None:
        self.path, self.capacity, self.metrics = path, capacity, metrics

    @abstractmethod
    async def answer(
        self, headers: dict[bytes, bytes], admission: Admission, receive: Receive
    ) -> tuple[Any, list[str]]:
        """Return the answer's content, and the notices for its header."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, headers = time.perf_counter(), [(b"content-type", b"application/json")]
        try:
            with Admission(self.capacity) as admission:
                content, notices = await self.answer(dict(scope["headers"]), admission, receive)
            status, body = 200, _encode(content).encode()
            if notices:
                headers.append((b"colonnade-notices", _encode(notices[:MAX_NOTICES]).encode()))
        except Exception as error:
            status, message = _failure(error)
            body = _encode({"error": message}).encode()
            headers += [(b"retry-after", b"1")] * (status == 503)
        headers.append((b"content-length", b"%d" % len(body)))
        self.metrics.answered(self.path, status, time.perf_counter() - start)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


class Predict(JsonRoute):
    """The route /predict or /batch_predict."""

    def __init__(self, path: str, batcher: Batcher, capacity: Capacity, metrics: Metrics) -> None:
        super().__init__(path, capacity, metrics)
        self.batcher, self.answerer, self.many = batcher, batcher.answerer, path == "/batch_predict"

    async def answer(
        self, headers: dict[bytes, bytes], admission: Admission, receive: Receive
    ) -> tuple[Any, list[str]]:
        body = await admission.body(receive, int(headers.get(b"content-length", 0)))
        content_type = headers.get(b"content-type", b"").decode("latin-1")
        form = bodies.is_form(body, content_type)
        given = await bodies.parse_form(body, content_type) if form else bodies.parse_json(body)
        outputs = self.answerer.outputs
        if not self.many:
            answers, oddities = await self.batcher.predict([self.answerer.row(given)], len(body))
            return dict(zip(outputs, answers[0], strict=True)), _notices(oddities)
        rows = self._rows(bodies.form_rows(given) if form else given)
        answers, oddities = await self.batcher.predict(rows, len(body)) if rows else ([], [])
        if form:
            return {"index": list(range(len(answers))), "columns": outputs, "data": answers}, _notices(
                oddities
            )
        return [dict(zip(outputs, answer, strict=True)) for answer in answers], _notices(oddities)

    def _rows(self, given: Any) -> list[Row]:
        bodies.check_rows(given)
        rows = []
        for number, row in enumerate(given, 1):
            try:
                rows.append(self.answerer.row(row))
            except DataError as error:
                raise DataError(f"Row {number}: {error}") from None
        return rows


def _notices(oddities: list[Oddity]) -> list[str]:
    """Word the odd cells for the answer's header. A cell that was sent as null is no news to the sender."""
    return [f"{name[:60]}: {kind}" for name, kind in dict.fromkeys(oddities) if kind != "missing"]


def _failure(error: Exception) -> tuple[int, str]:
    if isinstance(error, RefusedError):
        return error.status, str(error)
    if isinstance(error, RecursionError):
        return 422, str(limits.too_deep("The request"))
    if isinstance(error, ColonnadeError):
        return 422, str(error)
    logger.error("A request failed in the model.", exc_info=error)
    return 500, "The model failed on this request. The server's log has the cause."


def plain_app(metrics: Metrics, api_key: str | None, lifespan: Any = None) -> FastAPI:
    """Build an app with the routes that every server has, behind the key if there is one."""
    # FastAPI's own pages load their scripts from other hosts.
    app = FastAPI(title="Colonnade", version=__version__, docs_url=None, redoc_url=None, lifespan=lifespan)

    @app.get("/health", summary="Whether the server answers")
    async def health() -> Response:
        return Response(b'{"status":"ok"}', media_type="application/json")

    @app.get("/metrics", summary="Prometheus metrics", response_class=Response)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    if api_key is not None:
        app.add_middleware(RequireKey, key=api_key)
    return app


def create_app(pipeline: Pipeline, capacity: Capacity, api_key: str | None) -> FastAPI:
    """Build the ASGI app that serves a model.

    Args:
        pipeline: The model, bound to single rows. One row is predicted here, to warm it up.
        capacity: The limits on a body's size, and on the requests that may wait.
        api_key: The key that every route but /health asks for, or None to ask for none.
    """
    metrics = Metrics(capacity)
    answerer = RowAnswerer(pipeline, lambda oddity, count: None)
    thread = ThreadPoolExecutor(1, "colonnade-predict", pipeline.predictor.start_thread)
    thread.submit(answerer.predict, [[None] * len(answerer.names)]).exception()  # A first pass is slow.
    answerer.counted = metrics.odd
    batcher = Batcher(answerer, thread, metrics.batches.observe)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with thread:
            yield

    app = plain_app(metrics, api_key, lifespan)
    schema.describe(app.openapi(), answerer, api_key is not None)
    document = app.openapi()
    app.openapi = lambda: document  # type: ignore[method-assign]

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return Response(docs_page(document), media_type="text/html")

    for path in ("/batch_predict", "/predict"):
        app.router.routes.insert(0, Route(path, Predict(path, batcher, capacity, metrics), methods=["POST"]))
    return app
