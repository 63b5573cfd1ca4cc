"""The app that serves a forecaster: a request holds a history, and its answer is the forecast."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import FastAPI, Response
from starlette.routing import Route
from starlette.types import Receive

from colonnade.errors import DataError, for_files, quote
from colonnade.forecasting.forecaster import Forecaster
from colonnade.report.markup import card, page, table, tag
from colonnade.serve import bodies
from colonnade.serve.app import JsonRoute, plain_app
from colonnade.serve.bodies import RefusedError
from colonnade.serve.guards import Admission, Capacity
from colonnade.serve.metrics import Metrics
from colonnade.tables.open import open_source
from colonnade.tables.source import Source

PATH = "/forecast"
MOST_SERIES, MOST_ANSWERS = 100, 100_000
KEYS = {
    "history": "A list of rows, or an object of columns.",
    "future": "The same for the known columns' later values. It may be left out.",
    "horizon": "The steps to forecast. By default, the model's own.",
    "interval": "A share such as 0.8, for bounds. By default, the server's.",
}


class Forecast(JsonRoute):
    """The route /forecast. One thread answers the requests in turn."""

    def __init__(
        self, model: Forecaster, interval: float | None, capacity: Capacity, metrics: Metrics
    ) -> None:
        super().__init__(PATH, capacity, metrics)
        self.model, self.interval, self.thread = model, interval, ThreadPoolExecutor(1, "colonnade-forecast")

    async def answer(
        self, headers: dict[bytes, bytes], admission: Admission, receive: Receive
    ) -> tuple[Any, list[str]]:
        given = bodies.parse_json(await admission.body(receive, int(headers.get(b"content-length", 0))))
        given = {"history": given} if isinstance(given, list) else given
        if not isinstance(given, dict) or "history" not in given or given.keys() - KEYS.keys():
            raise DataError(f'Send {{"history": [rows]}}, with no other keys than {", ".join(KEYS)}.')
        return await asyncio.get_running_loop().run_in_executor(self.thread, self._forecast, given)

    def _forecast(self, given: dict[str, Any]) -> tuple[Any, list[str]]:
        future = None if given.get("future") is None else _table(given, "future")
        source = _table(given, "history")
        if (
            series := _count_series(source, self.model)
        ) > MOST_SERIES or series * self.model.task.horizon > MOST_ANSWERS:
            raise RefusedError(
                413,
                f"The request has {series:,} series. The limits are {MOST_SERIES} series and "
                f"{MOST_ANSWERS:,} rows of forecasts. Send several.",
            )
        history = self.model.read(source, future)
        found = self.model.table(history, given.get("horizon"), given.get("interval", self.interval))
        return found.to_pylist(), [each[:200] for each in for_files(history.notices)]


def _table(given: dict[str, Any], key: str) -> Source:
    own = given[key]
    rows = isinstance(own, list) and own and all(isinstance(each, dict) for each in own)
    if not (rows or (isinstance(own, dict) and own and all(isinstance(each, list) for each in own.values()))):
        # A text would otherwise be opened as a path on the server.
        raise DataError(f"{key} must be a list of rows or an object of columns, and is {quote(own)}.")
    source = open_source(own)
    source.name = key
    return source


def _count_series(source: Source, model: Forecaster) -> int:
    names = model.task.series
    batches = source.batches(names) if names else ()
    return len({str(each) for batch in batches for each in batch.data.to_pylist()}) or 1


def create_forecast_app(
    model: Forecaster, interval: float | None, capacity: Capacity, api_key: str | None
) -> FastAPI:
    """Build the ASGI app. `interval` is for requests that name none, and the rest is as for `create_app`."""
    model.check(None, interval)
    metrics = Metrics(capacity)
    app = plain_app(metrics, api_key)
    app.router.routes.insert(0, Route(PATH, Forecast(model, interval, capacity, metrics), methods=["POST"]))
    columns = f"A row has {', '.join(map(quote, model.task.columns))}."
    schema = {
        "type": "object",
        "required": ["history"],
        "properties": {key: {"description": text} for key, text in KEYS.items()},
    }
    document = app.openapi()
    document["paths"][PATH] = {
        "post": {
            "summary": "Forecast each series of a history",
            "description": columns,
            "requestBody": {"required": True, "content": {"application/json": {"schema": schema}}},
            "responses": {"200": {"description": "A row for each series and step."}},
        }
    }
    app.openapi = lambda: document  # type: ignore[method-assign]

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        keys = card(f"POST {PATH}", table(["key", "holds"], list(KEYS.items())), note=columns)
        return Response(page("Colonnade", tag("p", repr(model)), keys), media_type="text/html")

    return app
