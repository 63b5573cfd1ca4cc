"""Text in any supported encoding, read as whole lines of UTF-8."""

import codecs
import contextlib
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from colonnade.errors import DataError
from colonnade.tables import limits
from colonnade.tables.read.files import File

# The encodings that tables come in. Left to choose among all that it knows, chardet errs more often.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be", "utf-32-le"),
    *(f"cp{number}" for number in range(1250, 1258)),
    *("iso8859-1", "cp932", "gb18030", "big5hkscs", "cp949"),
)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)")
# In no encoding above but UTF-16 and UTF-32 can one of these bytes be part of a longer character.
_CELL = re.compile(rb'[^,;"\x00-\x1f]+')
# The letters and signs of Western Europe in cp1252, and a byte that it leaves undefined.
_WESTERN = frozenset("àáâäåæçèéêëìíîïñòóôöøùúûüßÅÆØÄÖÜÉÈµ°£€".encode("cp1252") + b"\x9d")
_START_BYTES = 1 << 16
_CELLS_SHOWN = 2000
_BLOCKS_SEARCHED = 8


def _detect(sample: bytes) -> str | None:
    """The encoding of these bytes, or None if they aren't text."""
    beyond_ascii = {byte for byte in sample if byte > 127}
    if (
        0 < len(beyond_ascii) <= 2
        and beyond_ascii <= _WESTERN
        and not re.search(rb"\0|[\x80-\xff]{2}", sample)
    ):
        return "cp1252"  # One or two letters are too few for statistics, which take Tromsø for Lithuanian.
    import chardet  # slow to import, and UTF-8 files never need it

    found = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=_ENCODINGS,
        compat_names=False,
        empty_input_encoding="cp1252",
    )
    # A few accents fit several code pages about as well, so the commonest one gets a head start.
    return max(
        found,
        key=lambda one: 1.5 * one["confidence"] + 0.015 if one["encoding"] == "cp1252" else one["confidence"],
    )["encoding"]


class TextFile:
    """A file of text. Unless an encoding is given, it is taken for UTF-8 until a byte says otherwise."""

    def __init__(self, file: File, encoding: str | None) -> None:
        self.name, self._file, self.given = file.name, file, encoding is not None
        self.encoding = encoding or "utf-8"
        self._settled = self.given
        self._stray_lines: str | None = None  # the encoding of lines that were added to a UTF-8 file
        if not self.given:
            with file.stream() as stream:
                start = stream.read(_START_BYTES)
            # UTF-16, UTF-32 and files that aren't text can't be split into lines before they are decoded.
            if b"\0" in start and (found := self._encoding_of(start)).startswith(("utf-16", "utf-32")):
                self.encoding, self._settled = found, True

    @property
    def is_utf8(self) -> bool:
        """Whether the encoding is UTF-8, as far as is known yet."""
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @contextlib.contextmanager
    def lines(self) -> Iterator["Lines"]:
        """Open the file, to read it in blocks of whole lines."""
        with self._file.stream() as stream:
            yield Lines(stream, self)

    def settle(self) -> None:
        """Find the encoding now, however late in the file the first byte that isn't UTF-8 comes."""
        if self._settled:
            return
        utf8, others = self._cells_beyond_ascii()
        if others:
            # Only these cells tell encodings apart, and the ASCII around them would drown them.
            # A byte that stands alone is a word in too many languages.
            shown = b" ".join(cell for cell in others if len(cell) > 1)
            found = self._encoding_of(shown and b" %b " % shown)
            # A character or two in another encoding can be valid UTF-8 by chance.
            telling = sum(found == "cp1252" or len(cell) > 4 or cell.islower() for cell in utf8)
            if 10 * telling > len(others) or (telling and found == "cp1252"):
                self._stray_lines = found
            else:
                self.encoding = found
        self._settled = True

    def to_utf8(self, lines: bytes) -> bytes:
        """Return whole lines as UTF-8. Raise UnicodeDecodeError if they aren't in the file's encoding."""
        if self.is_utf8 and _is_utf8(lines):
            return lines
        self.settle()
        if stray := self._stray_lines:
            each = lines.splitlines(keepends=True)
            return b"".join([line if _is_utf8(line) else line.decode(stray).encode() for line in each])
        return lines.decode(self.encoding).encode()

    def notices(self) -> list[str]:
        """Return a notice that names the encoding, if one other than Unicode had to be guessed."""
        if self.given or (self.encoding.startswith("utf") and not self._stray_lines):
            return []
        what = "the lines that aren't UTF-8 are" if self._stray_lines else "the text isn't UTF-8, and is"
        return [
            f"{self.name}: {what} read as {self._stray_lines or self.encoding}. "
            "If letters look wrong, set --encoding."
        ]

    def _encoding_of(self, sample: bytes) -> str:
        if (found := _detect(sample)) is None:
            raise DataError(
                f"{self.name} isn't text, nor a table in a known format. Set --format or --encoding."
            )
        return found

    def _cells_beyond_ascii(self) -> tuple[list[bytes], list[bytes]]:
        """A sample of the different cells that aren't ASCII: those that are valid UTF-8, and the others."""
        found: dict[bool, dict[bytes, None]] = {True: {}, False: {}}
        searched = 0
        with self._file.stream() as stream:
            for block in _whole_cells(stream):
                valid = _is_utf8(block)
                if block.isascii() or (valid and len(found[True]) >= _CELLS_SHOWN):
                    continue
                for cell in dict.fromkeys(_CELL.findall(block)):
                    if not cell.isascii() and len(cells := found[_is_utf8(cell)]) < _CELLS_SHOWN:
                        cells[cell] = None
                searched += not valid
                if searched == _BLOCKS_SEARCHED:
                    break
        return list(found[True]), list(found[False])


def _whole_cells(stream: pa.NativeFile) -> Iterator[bytes]:
    """Blocks that end between cells, so that no character is cut in two."""
    rest = b""
    while (more := stream.read(limits.MB)) and len(rest) <= limits.MAX_ROW_BYTES:
        block = rest + more
        end = max(map(block.rfind, b',;"\r\n')) + 1
        yield block[:end]
        rest = block[end:]
    yield rest


def count_lines(data: bytes) -> int:
    """Return the number of line ends, where CR, LF and CR LF each count as one."""
    codes = np.frombuffer(data, np.uint8)
    feeds = codes == 10
    count = np.count_nonzero(feeds)
    if b"\r" in data:
        returns = codes == 13
        count += np.count_nonzero(returns) - np.count_nonzero(returns[:-1] & feeds[1:])
    return int(count)


def line_start(data: bytes, before: int) -> int:
    """Return where the line that holds position `before` starts."""
    feed = data.rfind(b"\n", 0, before)
    return max(feed, data.rfind(b"\r", feed + 1, before)) + 1


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


class Lines:
    """Reads blocks of whole lines. What the caller can't use yet goes back through `unread`."""

    def __init__(self, stream: pa.NativeFile, text: TextFile) -> None:
        self._stream, self._name, self._text = stream, text.name, text
        # UTF-8, and what may yet turn out not to be, is split into lines first and decoded after.
        self._decoder = None if text.is_utf8 else codecs.getincrementaldecoder(text.encoding)()
        self._unread = self._partial = b""
        self._started = False
        self.line = 1  # the number of the next line that `read` gives
        self.ended = False

    def read(self, size: int) -> bytes:
        """Return what was unread and about `size` more bytes, up to a line end. At the end it is empty."""
        data, self._partial = self._partial, b""
        while not self.ended:
            if len(data) > limits.MAX_ROW_BYTES:
                place = f"{self._name}, line {self.line + count_lines(self._unread)}"
                raise limits.too_large(place, "row", limits.MAX_ROW_BYTES, "Shorten it, or set --format.")
            data += self._more(max(size, min(len(data), 4 * limits.MB)), data)
            # A carriage return at the very end may be half of a line end.
            end = line_start(data, len(data) - data.endswith(b"\r"))
            if end and not self.ended:
                data, self._partial = data[:end], data[end:]
                break
        if self.ended:
            data = data.removesuffix(b"\x1a")  # DOS's end-of-file mark
            data += b"\n" if data and not data.endswith((b"\n", b"\r")) else b""
        if not self._started:
            data, self._started = data.removeprefix(codecs.BOM_UTF8), True
        if self._decoder is None and not data.isascii():
            try:
                data = self._text.to_utf8(data)
            except UnicodeDecodeError as error:
                raise self._misread(data[: data.find(error.object) + error.start]) from None
        data, self._unread = self._unread + data, b""
        self.line += count_lines(data)
        return data

    def unread(self, data: bytes) -> None:
        """Put whole lines back, so that the next `read` begins with them."""
        self._unread = data
        self.line -= count_lines(data)

    def skip_to(self, line: int) -> None:
        """Pass over the lines before this one, which is counted from 1."""
        while self.line < line:
            left, data, end = line - self.line, self.read(1 << 16), 0
            if not data:
                return
            if self.line > line:
                for _, match in zip(range(left), _LINE.finditer(data), strict=False):
                    end = match.end()
                self.unread(data[end:])

    def _more(self, size: int, before: bytes) -> bytes:
        raw = self._stream.read(size)
        self.ended = not raw
        if self._decoder is None:
            return raw
        try:
            return self._decoder.decode(raw, self.ended).encode()
        except UnicodeError as error:
            good = raw[: getattr(error, "start", 0)].decode(getattr(error, "encoding", "ascii"), "ignore")
            raise self._misread(before + good.encode(errors="ignore")) from None

    def _misread(self, before: bytes) -> DataError:
        line = self.line + count_lines(self._unread + before)
        return DataError(
            f"{self._name}, line {line}, isn't valid {self._text.encoding}. "
            "Set --encoding to the one that it was saved in."
        )
