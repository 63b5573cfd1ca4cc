"""From a cell to the file that it names or holds, or to its array."""

import base64
import io
import json
import os
import re
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import quote
from colonnade.tables import limits
from colonnade.tables.read.files import URL, local_path

Content = BinaryIO | NDArray[Any]

SILENCE_SECONDS, DOWNLOAD_SECONDS = 20, 120
_BASE64 = re.compile(r"(?:data:[^,]{0,100};base64,)?([A-Za-z0-9+/]{32,}+={0,2})")
ENDINGS = {
    "image": re.compile(r"\.(?:png|jpe?g|jfif|webp|gif|bmp|tiff?|ppm|pgm|avif|jp2)$", re.IGNORECASE),
    "audio": re.compile(r"\.(?:wav|flac|mp3|ogg|oga|opus|aiff?)$", re.IGNORECASE),
}


class UnreadableError(Exception):
    """A cell gives nothing to use. The message says why, in a few words."""


class WithheldError(UnreadableError):
    """A cell is a URL, and the user hasn't allowed those."""


class TooLargeError(Exception):
    """A cell is past a limit. The message names it, and the fix."""


def unwrapped(cell: Any) -> Any:
    """Return what a cell holds: a path or URL, bytes, nested lists, or None if it is missing.

    Lists and structs may be written as JSON.
    """
    if isinstance(cell, pa.ListScalar) and cell.is_valid:
        return cell if len(cell) else None
    if isinstance(cell, pa.FixedShapeTensorScalar) and cell.is_valid:
        return cell.to_numpy()
    if isinstance(cell, pa.Scalar):
        cell = cell.as_py()
    if isinstance(cell, str) and (cell := cell.strip())[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, Mapping) and cell.keys() & {"bytes", "path"}:
        cell = cell.get("bytes") or cell.get("path")
    return None if isinstance(cell, str | bytes | list) and not cell else cell


def label(cell: Any) -> str:
    """Return what a message calls an unwrapped cell."""
    if isinstance(cell, str):
        return quote(cell, 40 if _BASE64.fullmatch(cell) else 200)
    if isinstance(cell, bytes):
        return f"{len(cell):,} bytes"
    return "an array" if isinstance(cell, pa.ListScalar | list | np.ndarray) else quote(cell)


def _decoded(text: str) -> bytes | None:
    """Return the bytes of a base64 text, which is how CSV and JSON hold them, or None for other text."""
    written = _BASE64.fullmatch(text)
    return base64.b64decode(written[1]) if written and not len(written[1]) % 4 else None


def names_a_place(cell: Any) -> bool:
    """Return whether an unwrapped cell can only be a path or a URL."""
    return isinstance(cell, str) and _decoded(cell) is None


@contextmanager
def opened(cell: Any, folder: str | None, allow_urls: bool) -> Iterator[Content]:
    """Open an unwrapped cell that isn't missing, as a binary file or an array.

    A relative path starts from `folder`. With no folder, neither paths nor URLs are opened.
    """
    if isinstance(cell, pa.ListScalar | list | np.ndarray):
        yield _array(cell)
    elif isinstance(cell, bytes):
        yield io.BytesIO(cell)
    elif not isinstance(cell, str):
        raise UnreadableError("not a path, bytes or an array")
    elif folder is None:
        if (data := _decoded(cell)) is None:
            raise UnreadableError("paths and URLs are not opened")
        yield io.BytesIO(data)
    elif URL.match(cell) and not cell.startswith("file://"):
        yield io.BytesIO(_fetch(cell, allow_urls))
    else:
        with _file(cell, folder) as file:
            yield file


def _array(cell: Any) -> NDArray[Any]:
    try:
        array = _grid(cell.values) if isinstance(cell, pa.ListScalar) else np.asarray(cell)
    except (ValueError, TypeError):
        raise UnreadableError("its rows differ in length, or hold more than numbers") from None
    if array.dtype.kind not in "buif":
        raise UnreadableError("it holds more than numbers")
    return array


def _grid(items: pa.Array) -> NDArray[Any]:
    shape = [len(items)]
    while pa.types.is_list(items.type):
        [length] = items.value_lengths().unique().to_pylist()
        shape.append(length)
        items = items.flatten()
    if pa.types.is_string(items.type):
        # In a column of arrays that differ in depth, the last levels are JSON.
        leaves = np.array([json.loads(item) for item in items.to_pylist()])
        return leaves.reshape(*shape, *leaves.shape[1:])
    return items.to_numpy(zero_copy_only=False).reshape(shape)


def _file(name: str, folder: str) -> BinaryIO:
    if name.startswith("file://"):
        name = local_path(name)
    path = os.path.join(folder, os.path.expanduser(name) if "\0" not in name else name)
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # A pipe or a device could keep us waiting forever.
            raise UnreadableError("not a regular file")
        return open(
            path, "rb", opener=lambda path, flags: os.open(path, flags | getattr(os, "O_NONBLOCK", 0))
        )
    except (OSError, ValueError) as error:
        if (data := _decoded(name)) is not None:
            return io.BytesIO(data)
        if isinstance(error, FileNotFoundError):
            start = "" if os.path.isabs(name) else f" in {quote(os.path.abspath(folder), 200)}"
            raise UnreadableError(f"no such file{start}") from None
        raise UnreadableError((getattr(error, "strerror", None) or "not a path").lower()) from None


def _fetch(url: str, allowed: bool) -> bytes:
    if not url.lower().startswith(("http://", "https://")):
        raise UnreadableError("only http and https URLs can be fetched")
    if not allowed:
        raise WithheldError("a URL is fetched only with --allow_urls")
    from http.client import HTTPException
    from urllib import request

    opener = request.OpenerDirector()  # The usual one would follow a redirect to other schemes.
    for handler in (
        request.ProxyHandler,
        request.HTTPHandler,
        request.HTTPSHandler,
        request.HTTPRedirectHandler,
        request.HTTPDefaultErrorHandler,
        request.HTTPErrorProcessor,
        request.UnknownHandler,
    ):
        opener.add_handler(handler())
    data, deadline = bytearray(), time.monotonic() + DOWNLOAD_SECONDS
    try:
        with opener.open(url.replace(" ", "%20"), timeout=SILENCE_SECONDS) as response:
            while piece := response.read1(limits.MB):
                data += piece
                if len(data) > limits.MAX_DOWNLOAD_BYTES:
                    raise TooLargeError(
                        f"is larger than the limit of {limits.MAX_DOWNLOAD_BYTES // limits.MB} MB for a "
                        "download. Save it, and give its path."
                    )
                if time.monotonic() > deadline:
                    raise UnreadableError(f"the download took over {DOWNLOAD_SECONDS} seconds")
    except (OSError, ValueError, HTTPException) as error:
        raise UnreadableError(f"the download failed with {quote(str(error))}") from None
    return bytes(data)
