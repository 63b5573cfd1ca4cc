"""Finding files, local or remote, and telling their format."""

import contextlib
import glob
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from colonnade.errors import DataError, quote, suggest
from colonnade.tables.options import WORKBOOKS
from colonnade.tables.read import foreign

URL = re.compile(r"[A-Za-z][\w+.-]+://")
_EXTENSIONS = {
    **dict.fromkeys((".csv", ".psv"), "csv"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".feather", ".arrow", ".arrows", ".ipc"), "feather"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    **{f".{name}": name for name in ("json", "xls", "xlsb", "ods")},
}
_COMPRESSED = re.compile(r"\.(gz|zst|bz2|zip)$")
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "zstd": rb"\x28\xb5\x2f\xfd", "bz2": rb"BZh\d1AY&SY"}
_SIGNATURES = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "feather",
    b"\xff\xff\xff\xff": "feather",
    b"\xd0\xcf\x11\xe0": "xls",
}
_ZIP = b"PK\x03\x04"
# A workbook is a zip archive, and one of these members tells which kind.
_WORKBOOK_MEMBERS = {"xl/workbook.bin": "xlsb", "[Content_Types].xml": "xlsx", "META-INF/manifest.xml": "ods"}
_PLAIN_TEXT = (".txt", ".data", ".dat", "")
PAPERWORK = re.compile(r"read_?me|licen[cs]e|copying|changelog|index$", re.IGNORECASE)
_ARROW_SCHEMES = ("s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss")


@dataclass(frozen=True)
class File:
    """A local or remote file that holds a table, perhaps compressed or within a zip archive."""

    name: str  # for messages
    path: str
    filesystem: Any = None  # an Arrow file system, or None for a local file
    partitions: dict[str, str | None] = field(default_factory=dict)
    member: str | None = None  # the table's name inside the file, where that is a zip archive

    @property
    def paths(self) -> tuple[str, ...]:
        """The file's path if it is local, or nothing if it is remote."""
        return (self.path,) if self.filesystem is None else ()

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Open the bytes as they are stored.

        A failure to read them, anywhere in the block, names the file.
        """
        if self.member is None:
            with self._outer() as raw:
                yield raw
            return
        # Every step back in a zip member would unpack it again from its start.
        with tempfile.TemporaryFile() as copy, self._member() as packed:
            shutil.copyfileobj(packed, copy)
            copy.seek(0)
            yield pa.PythonFile(copy, "r")

    @contextlib.contextmanager
    def _member(self) -> Iterator[IO[bytes]]:
        with self._outer() as raw, contextlib.ExitStack() as stack:
            try:
                member = stack.enter_context(zipfile.ZipFile(raw).open(self.member or ""))
            except RuntimeError as error:
                raise DataError(
                    f"{self.name} has a password, or is packed in a way that can't be read. Unpack it."
                ) from error
            yield member

    @contextlib.contextmanager
    def _outer(self) -> Iterator[pa.NativeFile]:
        try:
            with (
                self.filesystem.open_input_file(self.path) if self.filesystem else pa.OSFile(self.path) as raw
            ):
                yield raw
        except (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
            if code := getattr(error, "errno", None):
                raise DataError(f"Can't read {self.name}: {os.strerror(code)}.") from error
            reason = " ".join(str(error).split())[:200].rstrip(".")
            raise DataError(
                f"Can't read {self.name}: {reason}. It may be damaged or cut short; "
                "if it is in another format than its name says, set --format."
            ) from error

    @contextlib.contextmanager
    def stream(self) -> Iterator[pa.NativeFile]:
        """Open the bytes to be read from start to end, decompressed if need be."""
        with self._member() if self.member else self._outer() as stored:
            raw = pa.PythonFile(stored, "r") if self.member else stored
            compression = _compression(raw)
            yield pa.CompressedInputStream(raw, compression) if compression else raw

    def stored(self) -> tuple[int, str | None]:
        """Return the size in bytes, and the compression."""
        with self._outer() as raw:
            if self.member:
                return zipfile.ZipFile(raw).getinfo(self.member).file_size, "zip"
            return raw.size(), _compression(raw)

    def unzipped(self) -> "File":
        """Return the one table in a zip archive. Any other file is returned as it is."""
        members = self._members()
        if members is None or _WORKBOOK_MEMBERS.keys() & members:
            return self
        visible = [name for name in members if not name.endswith("/") and _is_visible(name.lstrip("/"), "")]
        tables = [
            name
            for name in visible
            if (named_format(name) or foreign.is_named(name) or PurePath(name).suffix.lower() in _PLAIN_TEXT)
            and not PAPERWORK.match(PurePath(name).name)
        ]
        # Text or JSON beside a table is a description of it, unless it is the larger of the two.
        if sizes := [members[name] for name in tables if named_format(name) not in (None, "json")]:
            tables = [
                name
                for name in tables
                if named_format(name) not in (None, "json") or members[name] > max(sizes)
            ]
        if len(tables) != 1:
            listed = ", ".join(map(quote, tables[:5])) + ("…" if tables[5:] else "")
            held = f"{len(tables)} tables ({listed})" if tables else "no table"
            raise DataError(
                f"{self.name} is a zip archive with {held}. Unpack it, and name the files to read."
            )
        return replace(self, member=tables[0])

    def format(self) -> str:
        """Return the format that the first bytes show, or failing that, the one that the extension names."""
        with self.stream() as stream:
            start = stream.read(1 << 16)
        if start.startswith(_ZIP):
            members = self._members() or ()
            return next((kind for name, kind in _WORKBOOK_MEMBERS.items() if name in members), "xlsx")
        if signed := next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), None):
            return signed
        path = self.member or self.path
        foreign.refuse(self.name, _COMPRESSED.sub("", path), start)
        # Many programs export plain text under a workbook's extension, so that Excel opens it.
        if (named := named_format(path)) and named not in WORKBOOKS:
            return named
        return "json" if re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', start) else "csv"

    def _members(self) -> dict[str, int] | None:
        """The sizes of a zip archive's members by name, or None for any other file."""
        with self.open() as raw:
            if raw.read(len(_ZIP)) != _ZIP:
                return None
            return {each.filename: each.file_size for each in zipfile.ZipFile(raw).infolist()}


def _compression(raw: pa.NativeFile) -> str | None:
    start = raw.read(10)
    raw.seek(0)
    return next((name for name, mark in _COMPRESSIONS.items() if re.match(mark, start)), None)


def named_format(path: str) -> str | None:
    """Return the format of table that a file's extension names, if it names one."""
    return _EXTENSIONS.get(PurePath(_COMPRESSED.sub("", path.lower())).suffix)


def local_path(uri: str) -> str:
    """Return the path of a file:// URI."""
    from urllib.request import url2pathname

    return url2pathname("/" + uri[7:].removeprefix("localhost").lstrip("/"))


def find_files(location: str) -> list[File]:
    """Return the file at a path or URI, or the tables in a folder or under a glob, in natural order."""
    if location.startswith("file://"):
        location = local_path(location)
    if URL.match(location):
        return _remote(location)
    path = os.path.expanduser(location)
    if os.path.isfile(path):
        return [File(location, os.path.abspath(path))]
    if os.path.isdir(path):
        root, found = path, _tables(_walk(path), path, location)
    elif os.path.exists(path):
        raise DataError(f"{location} is a pipe or a device, and can't be read twice. Save it to a file.")
    elif is_glob(path):
        root, found = glob_root(path), []
        for match in glob.glob(path, recursive=True):
            found += _tables(_walk(match), match, location) if os.path.isdir(match) else [match]
        found = [match for match in set(found) if _is_visible(match, root)]
    else:
        raise _not_found(location, path)
    return [
        File(one, os.path.abspath(one), None, _partitions(one, root)) for one in _ordered(found, location)
    ]


def _not_found(location: str, path: str) -> DataError:
    folder, name = os.path.split(path)
    tables = []
    with contextlib.suppress(OSError, ValueError):
        tables = sorted(entry for entry in os.listdir(folder or ".") if named_format(entry))
    return DataError(
        f"There is no file {location[:300]!r}. {suggest(name, tables, 8) if tables else ''}".strip()
    )


def _walk(folder: str) -> list[str]:
    return [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]


def is_glob(path: str) -> bool:
    """Return whether a path has a wildcard."""
    return any(mark in path for mark in "*?[")


def glob_root(pattern: str) -> str:
    """Return the folder that a glob names before its first wildcard."""
    return os.path.dirname(re.split(r"[*?\[]", pattern)[0])


def _below(path: str, root: str) -> tuple[str, ...]:
    return PurePath(path).relative_to(root).parts


def _is_visible(path: str, root: str) -> bool:
    # Spark's _SUCCESS, checksums, and the lock file of an open workbook.
    return not any(part.startswith((".", "_", "~$")) and "=" not in part for part in _below(path, root))


def _tables(paths: list[str], root: str, location: str) -> list[str]:
    """The files of a folder that are parts of its table."""
    visible = [path for path in paths if _is_visible(path, root)]
    named = {kind for path in visible if (kind := named_format(path))}
    # JSON beside another format is metadata, and so is an old workbook, unless the table is in workbooks.
    kinds = named - {"json", "xls", "xlsb", "ods"} or named - {"json"} or named
    if kinds and kinds.issubset(WORKBOOKS):
        return [path for path in visible if named_format(path) in WORKBOOKS]
    if len(kinds) > 1:
        raise DataError(
            f"{location} holds tables of several formats ({', '.join(sorted(kinds))}). "
            "Name one file, or use a glob such as *.csv."
        )
    if kinds:
        return [path for path in visible if named_format(path) in kinds]
    # Spark's text files have no extension.
    bare = [path for path in visible if not PurePath(path).suffix]
    return bare or [path for path in visible if path.lower().endswith(".zip") or foreign.is_named(path)]


def _ordered(paths: list[str], location: str) -> list[str]:
    if not paths:
        raise DataError(f"No table was found at {location}. Check the path.")
    return naturally(paths)


def naturally(paths: list[str]) -> list[str]:
    """Return the paths in the order that a person would give them, with 2 before 10."""
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda run: run[0].zfill(20), path), path))


def _partitions(path: str, root: str) -> dict[str, str | None]:
    pairs = [part.split("=", 1) for part in _below(path, root)[:-1] if "=" in part[1:]]
    return {
        unquote(key): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for key, text in pairs
    }


def _remote(uri: str) -> list[File]:
    from pyarrow import fs

    scheme = urlsplit(uri).scheme
    try:
        filesystem, path = _filesystem(uri, scheme)
        root, kind = path, filesystem.get_file_info(path).type
        if kind == fs.FileType.File:
            return [File(uri, path, filesystem)]
        if kind == fs.FileType.NotFound:
            if not is_glob(path):
                raise FileNotFoundError(path)
            root = glob_root(path)
        entries = filesystem.get_file_info(fs.FileSelector(root, recursive=True))
    except FileNotFoundError as error:
        raise DataError(f"There is no file {uri!r}.") from error
    except (OSError, ImportError, ValueError, pa.ArrowException) as error:
        raise DataError(f"Can't open {uri}: {error}") from error
    found = [entry.path for entry in entries if entry.is_file]
    if kind == fs.FileType.Directory:
        found = _tables(found, root, uri)
    else:
        found = [
            one for one in found if _is_visible(one, root) and _matches(_below(one, root), _below(path, root))
        ]
    return [
        File(f"{scheme}://{one.lstrip('/')}", one, filesystem, _partitions(one, root))
        for one in _ordered(found, uri)
    ]


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    if not parts or not pattern:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return PurePath(parts[0]).match(pattern[0]) and _matches(parts[1:], pattern[1:])


def _filesystem(uri: str, scheme: str) -> tuple[Any, str]:
    from pyarrow import fs

    if scheme in _ARROW_SCHEMES:
        return fs.FileSystem.from_uri(uri)
    try:
        import fsspec
    except ImportError as error:
        raise DataError(f"Reading {scheme}:// paths needs fsspec. Run: pip install fsspec") from error
    filesystem, path = fsspec.core.url_to_fs(uri)
    return fs.PyFileSystem(fs.FSSpecHandler(filesystem)), path
