"""The socket and the server's life."""

import ipaddress
import logging
import signal
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from colonnade.errors import ConfigError, quote

logger = logging.getLogger("colonnade")

SHUTDOWN_SECONDS = 30


def bind(host: str, port: int) -> socket.socket:
    """Open the listening socket, or raise a `ConfigError` that says why it can't be opened."""
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listening = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        reason = (getattr(error, "strerror", None) or str(error)).partition(" (")[0]
        raise ConfigError(
            f"Can't listen on {quote(host)}, port {port}: {reason}. Choose another --host or --port."
        ) from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def is_public(address: str) -> bool:
    """Return whether other machines may reach this IP address, which is so for all but loopback."""
    return not ipaddress.ip_address(address).is_loopback


def url_of(listening: socket.socket) -> str:
    """Return the server's URL, with the port that the socket really got."""
    host, port = listening.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def run(app: ASGIApp, listening: socket.socket, ready: Callable[[], None]) -> None:
    """Call `ready`, and serve until Ctrl-C or SIGTERM. Requests that were let in are then answered first."""
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
    )
    # uvicorn raises the signal again when it is done, and that must not count as a failure.
    before = {number: signal.signal(number, server.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        ready()
        server.run([listening])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
