"""A folder of images or recordings as a table, in which a subfolder's name is its files' label."""

import glob
import os
from collections import Counter
from collections.abc import Callable
from pathlib import PurePath

from colonnade.errors import DataError, Notice, quote
from colonnade.tables import strings
from colonnade.tables.frames import FrameSource
from colonnade.tables.options import ReadOptions
from colonnade.tables.parse.media import ENDINGS
from colonnade.tables.read.files import PAPERWORK, URL, glob_root, is_glob, named_format, naturally
from colonnade.tables.source import Source

LABEL = "label"
LISTING_ROWS = 100  # A table that lists media names one within so many rows.
PARTS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
CLUTTER = ("thumbs.db", "desktop.ini")  # Windows leaves these in a folder of pictures.


class MediaFolder(FrameSource):
    """The table of the files at `paths`, of the kind "image" or "audio". `others` lay among them."""

    typed = False  # So that the folders 0 to 9 give the labels that a CSV file's cells would.

    def __init__(
        self, name: str, root: str, kind: str, paths: list[str], others: list[str], options: ReadOptions
    ) -> None:
        places = [PurePath(path).relative_to(root).parts[:-1] for path in paths]
        _check_level(name, root, places)
        labels = [place[0] if place else None for place in places]
        columns = {kind: paths} | ({LABEL: labels} if any(labels) else {})
        arrays = [strings.array(cells) for cells in columns.values()]
        super().__init__(name, list(columns), len(paths), arrays.__getitem__, options)
        types = {kind: kind, LABEL: "binary" if len(set(labels) - {None}) == 2 else "category"}
        self.column_types = {column: types[column] for column in columns}
        self.identifiers, self.others, self.media = [kind], others, paths

    def notices(self) -> list[str]:
        kind, count = self.identifiers[0], len(self.others)
        text = (
            f"{self.name}: files whose names don't end as an {kind} file's does are passed over ({count:,})."
        )
        return super().notices() + (
            [Notice(f"{text} The first is {quote(self.others[0], 200)}.", text)] if count else []
        )


def open_media(location: str, options: ReadOptions) -> MediaFolder | None:
    """Return the table of the media at a path or under a glob, or None if that has a table or no media."""
    root, paths = _listed(os.path.expanduser(location)) if not URL.match(location) else ("", [])
    if options.format or any(map(named_format, paths)):
        return None
    kinds = {kind: own for kind, ending in ENDINGS.items() if (own := list(filter(ending.search, paths)))}
    media = {path for own in kinds.values() for path in own}
    others = naturally([path for path in paths if path not in media and not _is_clutter(PurePath(path).name)])
    # Spark's parts have no extension, and a table may be zipped. A plot beside those is no dataset.
    if len(media) <= sum(PurePath(path).suffix.lower() in ("", ".zip") for path in others):
        return None
    if len(kinds) > 1:
        raise DataError(
            f"{location} holds both images and audio. Name one kind with a glob, such as */*.png."
        )
    [(kind, paths)] = kinds.items()
    return MediaFolder(location, root, kind, naturally(paths), others, options)


def hidden_media(location: str) -> list[str]:
    """Return the media that lie beside a folder's tables, unless they are as few as a table's plots are."""
    paths = [] if URL.match(location) else _listed(os.path.expanduser(location))[1]
    media = [path for path in paths if _is_media(path)]
    tables = sum(bool(named_format(path)) for path in paths)
    return naturally(media) if tables and len(media) >= max(tables, 2) else []


def check_lists_media(location: str, media: list[str], open_table: Callable[[], Source]) -> Source:
    """Return the table that lies beside these media files, if it names such files.

    Any other table may be the dataset, or only a note about the media, and so the folder is refused.
    """
    first = PurePath(media[0])
    root = glob_root(location) if is_glob(location) and not os.path.isdir(location) else location
    below = first.relative_to(os.path.expanduser(root)).parts[:-1]
    pattern = os.path.join(root, *"*" * len(below), f"*{first.suffix}")
    holds = f"{location} holds {len(media):,} images or recordings"
    fix = f"To read the images or recordings alone, give a glob such as {quote(pattern, 300)}."
    try:
        source = open_table()
        rows = source.head(rows=LISTING_ROWS).to_pylist()
    except DataError as error:
        raise DataError(f"{error} {holds} too. {fix}") from error
    cells = (cell.get("path") if isinstance(cell, dict) else cell for row in rows for cell in row.values())
    if not any(isinstance(cell, str) and _is_media(cell.strip()) for cell in cells):
        raise DataError(
            f"{holds}, and a table that doesn't list them. To read the table, name its file. {fix}"
        )
    return source


def _is_media(path: str) -> bool:
    return any(ending.search(path) for ending in ENDINGS.values())


def _is_clutter(name: str) -> bool:
    return name.startswith("_") or name.lower() in CLUTTER or bool(PAPERWORK.match(name))


def _check_level(location: str, root: str, places: list[tuple[str, ...]]) -> None:
    """Refuse subfolders that seem to be the parts of a split, or one wrapper, around the labels' folders."""
    names = sorted({place[0] for place in places if place})
    inner = Counter(name for _, name in {place[:2] for place in places if len(place) > 1})
    repeats, wraps = max(inner.values(), default=0) > 1, len(names) == 1 and len(inner) > 1
    if names and (repeats or wraps or PARTS.issuperset(map(str.lower, names))):
        raise DataError(
            f"{location} is divided into {', '.join(map(quote, names[:5]))}, which would be read as labels, "
            f"but don't seem to be. Name one of them, as in {os.path.join(root, names[-1])}, or list the "
            "files and their labels in a table."
        )


def _listed(path: str) -> tuple[str, list[str]]:
    """Return the folder whose subfolders name the classes, and the files that aren't hidden."""
    if os.path.isfile(path):
        return os.path.dirname(path), [path]
    if os.path.isdir(path):
        root, pattern = path, os.path.join(glob.escape(path), "**")
    elif is_glob(path):
        root, pattern = glob_root(path), path
    else:
        return "", []
    # glob leaves out the names that start with a dot, such as the ._cat.png beside each file from a Mac.
    return root, list(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
