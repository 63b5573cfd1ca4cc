"""Text in any supported encoding, read as whole lines of UTF-8."""

import codecs
import re

import numpy as np
import pyarrow as pa

from colonnade.data import limits
from colonnade.errors import DataError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Windows reads the five bytes that cp1252 leaves undefined as Latin-1 does.
_CP1252 = "".join(bytes([code]).decode("cp1252", "ignore") or chr(code) for code in range(256))
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)")


def detect_encoding(start: bytes, name: str) -> str:
    """The encoding of a file that starts with these bytes."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 20 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    if len(start) - len(start.translate(None, bytes(range(9)))) > max(len(start) / 100, 4):
        raise DataError(f"{name} isn't text, nor a table in a known format. Set --format or --encoding.")
    # The last character may be cut in two.
    lines = [line for line in start.rstrip(bytes(range(128, 256))).splitlines() if not line.isascii()]
    return "cp1252" if lines and not any(map(_is_utf8, lines)) else "utf-8"


def count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    feeds = codes == 10
    count = np.count_nonzero(feeds)
    if b"\r" in data:
        returns = codes == 13
        count += np.count_nonzero(returns) - np.count_nonzero(returns[:-1] & feeds[1:])
    return int(count)


def line_start(data: bytes, before: int) -> int:
    """Where the line that holds position `before` starts."""
    feed = data.rfind(b"\n", 0, before)
    return max(feed, data.rfind(b"\r", feed + 1, before)) + 1


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _from_cp1252(data: bytes) -> bytes:
    return codecs.charmap_decode(data, "strict", _CP1252)[0].encode()


class Lines:
    """Reads blocks of whole lines. What the caller can't use yet goes back through `unread`."""

    def __init__(self, stream: pa.NativeFile, name: str, encoding: str, detected: bool) -> None:
        self._stream, self._name, self._encoding, self._detected = stream, name, encoding, detected
        codec = codecs.lookup(encoding).name
        # These two are split into lines first, and decoded after.
        bytewise = codec in ("utf-8", "utf-8-sig") or (codec == "cp1252" and detected)
        self._decoder = None if bytewise else codecs.getincrementaldecoder(codec)()
        self._unread = self._partial = b""
        self._started = False
        self.line = 1  # the number of the next line that `read` gives
        self.ended = False
        self.first_cp1252: int | None = None

    def read(self, size: int) -> bytes:
        """About `size` more bytes after what was unread, ending in a line end; empty at the end."""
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
            data = self._repair(data)
        data, self._unread = self._unread + data, b""
        self.line += count_lines(data)
        return data

    def unread(self, data: bytes) -> None:
        self._unread = data
        self.line -= count_lines(data)

    def skip_to(self, line: int) -> None:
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

    def _repair(self, data: bytes) -> bytes:
        if self._encoding == "cp1252":
            self.first_cp1252 = self.first_cp1252 or self._line_after(data[: _first_odd_byte(data)])
            return _from_cp1252(data)
        try:
            data.decode()
        except UnicodeDecodeError as error:
            if not self._detected:
                raise self._misread(data[: error.start]) from None
            self.first_cp1252 = self.first_cp1252 or self._line_after(data[: error.start])
            # Line by line, so that the result doesn't depend on where a block ends.
            lines = data.splitlines(keepends=True)
            return b"".join(
                [line if line.isascii() or _is_utf8(line) else _from_cp1252(line) for line in lines]
            )
        return data

    def _line_after(self, data: bytes) -> int:
        return self.line + count_lines(self._unread + data)

    def _misread(self, before: bytes) -> DataError:
        return DataError(
            f"{self._name}, line {self._line_after(before)}, isn't valid {self._encoding}. "
            "Set --encoding to the one that it was saved in."
        )

    def notices(self) -> list[str]:
        if self.first_cp1252 is None:
            return []
        return [
            f"{self._name}: line {self.first_cp1252} is the first that isn't UTF-8; such text is read as "
            "Windows-1252. If letters look wrong, set --encoding."
        ]


def _first_odd_byte(data: bytes) -> int:
    return int((np.frombuffer(data, np.uint8) > 127).argmax())
