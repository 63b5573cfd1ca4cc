"""Who may ask, and how much at a time."""

import asyncio
import base64
import hmac
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from colonnade.serve.bodies import RefusedError
from colonnade.tables.limits import MB

BODY_SECONDS = 60
HELD_BODIES = 8  # All requests together may hold so many bodies of the largest size.


class RequireKey:
    """Middleware that asks for the API key on every route but /health.

    The key also counts as a Basic password, which lets a browser open /docs.
    """

    def __init__(self, app: ASGIApp, key: str) -> None:
        self.app, self.key = app, key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope["type"] != "http"
            or scope["path"] == "/health"
            or hmac.compare_digest(_key(scope), self.key)
        ):
            await self.app(scope, receive, send)
            return
        message = "This server needs its API key, as `Authorization: Bearer KEY` or `X-API-Key: KEY`."
        challenge = {"WWW-Authenticate": 'Basic realm="Colonnade"'}
        await JSONResponse({"error": message}, 401, challenge)(scope, receive, send)


def _key(scope: Scope) -> bytes:
    headers = Headers(scope=scope)
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(given).partition(b":")[2]
    return headers.get("x-api-key", given.strip() if scheme.lower() == "bearer" else "").encode("latin-1")


@dataclass
class Capacity:
    """The server's limits, with the number of unanswered `requests` and the bytes `held` by them."""

    max_body: int
    max_requests: int
    requests: int = 0
    held: int = 0


class Admission:
    """A context that holds one request's claim on the capacity, and is refused if the queue is full."""

    __slots__ = ("capacity", "size")

    def __init__(self, capacity: Capacity) -> None:
        self.capacity, self.size = capacity, 0

    def __enter__(self) -> "Admission":
        if self.capacity.requests >= self.capacity.max_requests:
            raise RefusedError(
                503, f"{self.capacity.requests:,} requests are waiting (--max_queue). Try again."
            )
        self.capacity.requests += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self.capacity.requests -= 1
        self.capacity.held -= self.size

    async def body(self, receive: Receive, announced: int) -> bytes:
        """Read the request's body, whose Content-Length is `announced`.

        A body past the limit is refused before the rest of it is read.
        """
        capacity, pieces, more = self.capacity, [], True
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while more and max(announced, self.size) <= capacity.max_body:
                    if capacity.held > HELD_BODIES * capacity.max_body:
                        raise RefusedError(503, "Too many large requests are waiting. Try again.")
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise RefusedError(400, "The connection closed before the body ended.")
                    pieces.append(piece := message.get("body", b""))
                    self.size, capacity.held = self.size + len(piece), capacity.held + len(piece)
                    more = message.get("more_body", False)
        except TimeoutError:
            raise RefusedError(408, f"The body took more than {BODY_SECONDS} seconds to arrive.") from None
        if max(announced, self.size) > capacity.max_body:
            raise RefusedError(
                413, f"The body is larger than the limit of {capacity.max_body / MB:g} MB (--max_body_mb)."
            )
        return b"".join(pieces)
