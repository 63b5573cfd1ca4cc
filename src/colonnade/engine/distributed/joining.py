"""How a process becomes a member of a group: through a store, or as torchrun says."""

import atexit
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import distributed

from colonnade.engine.distributed.keepalive import watching_new_connections
from colonnade.engine.distributed.ranks import TIMEOUT, Ranks, talking
from colonnade.errors import ConfigError
from colonnade.system.group import Group
from colonnade.system.torchrun import Place

STARTING = timedelta(minutes=15)  # How long to wait for ranks that may still be starting.
MEETING = timedelta(seconds=40)  # How long to wait for ranks that are known to be ready.
INTERFACE = "GLOO_SOCKET_IFNAME"


def _start(device: torch.device, within: timedelta, across_hosts: bool, **settings: Any) -> None:
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    # Import this before there is a group. The first optimizer would import it later, and its default
    # arguments would then keep the group alive for good.
    import_module("torch.distributed.nn")
    hook = sys.excepthook
    try:
        with talking(), watching_new_connections(across_hosts):
            distributed.init_process_group(backend, timeout=within, **settings)
        world: Any = distributed.group.WORLD
        world.set_timeout(TIMEOUT)
    finally:
        sys.excepthook = hook


def _loopback_name() -> str:
    """Return the name of the loopback interface, which is another on each of Linux, macOS and Windows."""
    interfaces = psutil.net_if_addrs().items()
    return next(name for name, own in interfaces if any(each.address == "127.0.0.1" for each in own))


@contextmanager
def _on_loopback(wanted: bool) -> Iterator[None]:
    """Have gloo and NCCL listen on loopback. By itself, gloo listens on the address of the host's name."""
    names = [INTERFACE, "NCCL_SOCKET_IFNAME"] if wanted else []
    before = {name: os.environ.get(name) for name in names}
    os.environ.update({name: _loopback_name() for name in names})
    try:
        yield
    finally:
        for name, old in before.items():
            if old is None:
                del os.environ[name]
            else:
                os.environ[name] = old


def check_free() -> None:
    """Refuse to start a group in a process that is in a torch.distributed group already."""
    if distributed.is_initialized():
        raise ConfigError(
            "workers: this process is in a torch.distributed group already, and can't start another. "
            "Leave `workers` out, or call torch.distributed.destroy_process_group first."
        )


def local_store(file: Path, size: int) -> Any:
    """Return a store in a file, through which the ranks of one host find each other with no port."""
    return distributed.FileStore(str(file), size)  # type: ignore[attr-defined]


def listener(host: str, port: int = 0) -> socket.socket:
    """Open the socket for `network_store`. Left to itself, torch's store would listen on every interface."""
    return socket.create_server((host, port), family=socket.getaddrinfo(host, port)[0][0])


def network_store(host: str, port: int, size: int, listening: socket.socket | None) -> Any:
    """Return a store through which the ranks of several hosts find each other.

    The one rank that gives a `listening` socket serves it.
    """
    descriptor = None if listening is None else listening.detach()
    with talking():
        return distributed.TCPStore(  # type: ignore[attr-defined]
            host, port, size, descriptor is not None, STARTING, master_listen_fd=descriptor
        )


@contextmanager
def joined(group: Group, store: Any, device: torch.device) -> Iterator[Group]:
    """Join the group as `group.rank` until the block ends. Ranks that all share a host use loopback alone."""
    check_free()
    with _on_loopback(group.local_size == group.size):
        _start(
            device,
            MEETING,
            group.local_size < group.size,
            store=store,
            rank=group.rank,
            world_size=group.size,
        )
        try:
            with followers_silent(group):
                yield group
        finally:
            distributed.destroy_process_group()


@cache
def torchrun_group(place: Place, device: torch.device) -> Group:
    """Return the group of the processes that torchrun started, which lasts as long as this process.

    If the user's script has started the default process group itself, that one is used.
    """
    channel, across_hosts = None, place.local_size < place.size
    if not distributed.is_initialized():
        settings, host = {}, os.environ["MASTER_ADDR"]
        local = host in ("127.0.0.1", "localhost")
        if local and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
            port = int(os.environ["MASTER_PORT"])
            store = network_store(
                "127.0.0.1", port, place.size, None if place.rank else listener("127.0.0.1", port)
            )
            settings = {"store": store, "rank": place.rank, "world_size": place.size}
        with _on_loopback((local or not across_hosts) and INTERFACE not in os.environ):
            _start(device, STARTING, across_hosts, **settings)
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    elif across_hosts or "gloo" not in distributed.get_backend_config():
        with talking(), watching_new_connections(across_hosts):
            channel = distributed.new_group(backend="gloo", timeout=TIMEOUT)
    return Ranks(*place, equals=True, channel=channel)


@contextmanager
def followers_silent(group: Group) -> Iterator[None]:
    """Drop the log messages of the ranks above 0 within the block, since all would say the same."""
    logger = logging.getLogger("colonnade")

    def speaks(record: logging.LogRecord) -> bool:
        return group.leads

    logger.addFilter(speaks)
    try:
        yield
    finally:
        logger.removeFilter(speaks)
