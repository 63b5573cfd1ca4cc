"""A folder of images or recordings as a table, in which a subfolder's name is its files' label."""

import glob
import os
from pathlib import PurePath

from colonnade.errors import DataError, quote
from colonnade.tables import strings
from colonnade.tables.frames import FrameSource
from colonnade.tables.options import ReadOptions
from colonnade.tables.parse.media import ENDINGS
from colonnade.tables.read.files import PAPERWORK, URL, glob_root, is_glob, named_format, naturally

LABEL = "label"
PARTS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def open_media(location: str, options: ReadOptions) -> FrameSource | None:
    """Return the table of the media at a path or under a glob, or None if that has a table or no media."""
    root, paths = _listed(os.path.expanduser(location)) if not URL.match(location) else ("", [])
    if options.format or any(map(_may_be_a_table, paths)):
        return None
    kinds = {kind: own for kind, ending in ENDINGS.items() if (own := list(filter(ending.search, paths)))}
    if not kinds:
        return None
    if len(kinds) > 1:
        raise DataError(
            f"{location} holds both images and audio. Name one kind with a glob, such as */*.png."
        )
    [(kind, paths)] = kinds.items()
    paths = naturally(paths)
    places = [PurePath(path).relative_to(root).parts[:-1] for path in paths]
    labels = [place[0] if place else None for place in places]
    classes = sorted(set(filter(None, labels)))
    if classes and PARTS.issuperset(map(str.lower, classes)):
        raise DataError(
            f"{location} is divided into {', '.join(map(quote, classes))}, which would be read as labels. "
            f"Name one of them, as in {os.path.join(root, classes[-1])}."
        )
    columns = {kind: paths} | ({LABEL: labels} if classes else {})
    arrays = [strings.array(cells) for cells in columns.values()]
    source = FrameSource(location, list(columns), len(paths), arrays.__getitem__, options)
    source.typed = False  # So that the folders 0 to 9 give the labels that a CSV file's cells would.
    source.column_types = {kind: kind} | (
        {LABEL: "binary" if len(classes) == 2 else "category"} if classes else {}
    )
    return source


def _may_be_a_table(path: str) -> bool:
    """Whether a file has a table's extension, is a zip, or has none, as the parts that Spark writes."""
    own = PurePath(path)
    is_paperwork = own.name.startswith("_") or PAPERWORK.match(own.name)
    return bool(named_format(path)) or (own.suffix.lower() in ("", ".zip") and not is_paperwork)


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
