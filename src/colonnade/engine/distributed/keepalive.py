"""Noticing a host that has lost its power or its link.

Such a host closes no connection, so its peers would wait for it for good. A limit on each exchange can't tell
it from a rank that is busy, and a thread that sends heartbeats stalls while native code holds the GIL. TCP's
keepalive probes are answered by the peer's kernel, so only a host that is gone fails them. gloo has no
setting for them, so they are set here on the sockets that it opens.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from colonnade.errors import ConfigError, quote

VARIABLE = "COLONNADE_HOST_TIMEOUT"
DEFAULT_SECONDS, MAX_SECONDS = 30, 86_400
PROBES = 6  # Within the limit, so that a few lost packets end no run.


def silence_limit() -> int:
    """Return the seconds for which another host may answer nothing before it counts as lost."""
    given = os.environ.get(VARIABLE) or str(DEFAULT_SECONDS)
    if not given.isdecimal() or not 1 <= int(given) <= MAX_SECONDS:
        raise ConfigError(
            f"{VARIABLE} must be a whole number of seconds from 1 to {MAX_SECONDS:,}, not {quote(given)}."
        )
    return int(given)


@contextmanager
def watching_new_connections(wanted: bool) -> Iterator[None]:
    """Have each TCP connection that the block opens fail once its peer is silent for `silence_limit`.

    Only Linux can limit how long sent data waits for an answer, so elsewhere this does nothing.
    """
    if not wanted or sys.platform != "linux":
        yield
        return
    seconds, before = silence_limit(), _connections()
    gap = max(seconds // PROBES, 1)
    yield
    for descriptor, family, _ in _connections() - before:
        # It may have closed since. `fromfd` makes a copy, so gloo's own descriptor stays open.
        with suppress(OSError), socket.fromfd(descriptor, family, socket.SOCK_STREAM) as own:
            own.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, gap)
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, gap)
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, seconds * 1000)


def _connections() -> set[tuple[int, int, object]]:
    """Return the descriptor, the address family and the peer of each of this process's TCP connections."""
    return {(own.fd, own.family, own.raddr) for own in psutil.Process().net_connections("tcp") if own.raddr}
