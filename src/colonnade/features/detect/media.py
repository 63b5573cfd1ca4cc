"""Whether a column's cells are images or audio. No file is opened."""

import base64
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from colonnade.tables.parse.media import ENDINGS, unwrapped

GLANCE = 32
_STARTS = {
    "image": re.compile(
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0{4}|II\*\0|MM\0\*|....ftypavif", re.S
    ),
    "audio": re.compile(
        rb"RIFF....WAVE|fLaC|OggS\0|ID3[\2-\4]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|FORM....AIF", re.S
    ),
}
_URL = re.compile(r"(?!file:)[A-Za-z][\w+.-]+://")
_BASE64 = re.compile(r"(?:data:[^,]{0,100};base64,)?([A-Za-z0-9+/]{32})")


def _contents(cells: pa.Array) -> list[Any]:
    cells = cells.drop_null()
    found = (unwrapped(cells[row]) for row in range(0, len(cells), max(len(cells) // GLANCE, 1)))
    return [each for each in found if each is not None]


def _kind(content: Any, allow_urls: bool) -> str | None:
    if isinstance(content, str):
        if _URL.match(content) and not allow_urls:
            return None
        name = content.partition("?")[0] if _URL.match(content) else content
        if kind := next((kind for kind, ending in ENDINGS.items() if ending.search(name)), None):
            return kind
        content = base64.b64decode(start[1]) if (start := _BASE64.match(content)) else None
    if isinstance(content, bytes):
        return next((kind for kind, start in _STARTS.items() if start.match(content)), None)
    with suppress(TypeError, LookupError, ValueError):  # Rows of pixels, each of its channels.
        if len(content[0][0]) in (1, 3, 4) and float(str(content[0][0][0])) >= 0:
            return "image"
    return None


def media_type(cells: pa.Array, allow_urls: bool = False) -> str | None:
    """Return "image" or "audio" if at least three in four sampled cells are of that kind, or else None."""
    kinds = Counter(_kind(content, allow_urls) for content in _contents(cells))
    return next((kind for kind, count in kinds.items() if 4 * count >= 3 * kinds.total()), None)


def are_absent(cells: pa.Array, folders: Sequence[str]) -> bool:
    """Return whether the cells only name files, and none of those is there."""
    return all(
        isinstance(content, str)
        and any(ending.search(content) for ending in ENDINGS.values())
        and "://" not in content
        and not any(os.path.isfile(os.path.join(folder, os.path.expanduser(content))) for folder in folders)
        for content in _contents(cells)
    )
