"""What python-calamine doesn't tell about a workbook, read from the parts of its zip archive.

That is the year that dates count from, formulas with no saved result, rows that have cells but no values,
and the merged cells of .xlsb and .ods files.
"""

import posixpath
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

from colonnade.tables import limits

# A range of merged cells: the row and column of the first cell and of the last, from 0.
Merge = tuple[tuple[int, int], tuple[int, int]]
_FORMULA = re.compile(rb"[<:]f[ >/]")
_XLSB_MERGES = re.compile(rb"\xb1\x01\x04.{4}((?:\xb0\x01\x10.{16})+)\xb2\x01\x00", re.DOTALL)
_ODS_MARKS = re.compile(rb":formula=|rows-spanned=")


@dataclass
class SheetFacts:
    """What the archive says about one sheet, beyond the values of its cells."""

    # By column, the last row that has a formula but no result.
    unsaved: dict[int, int] = field(default_factory=dict)
    written: set[int] = field(default_factory=set)  # the rows that have cells, be they empty
    merges: list[Merge] = field(default_factory=list)


class Parts:
    """The archive of an .xlsx, .xlsb or .ods file."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive = archive
        for part in archive.infolist():
            if part.filename.startswith("xl/worksheets/") or part.filename == "content.xml":
                if part.file_size > limits.MAX_SHEET_BYTES:
                    raise limits.too_large(name, "unpacked sheet", limits.MAX_SHEET_BYTES, "Save it as CSV.")
            elif (
                part.filename.endswith((".xml", ".bin", ".rels"))
                and not part.filename.startswith("xl/pivotCache/")
                and part.file_size > limits.MAX_WORKBOOK_PART_BYTES
            ):
                raise limits.too_large(
                    name, "workbook's text", limits.MAX_WORKBOOK_PART_BYTES, "Save it as CSV."
                )
        self._names = set(archive.namelist())
        self._book = self._elements("xl/workbook.xml")

    @property
    def epoch(self) -> int | None:
        """The year that serial dates count from, 1900 or 1904, or None if the file is no .xlsx.

        Cells formatted as dates arrive as dates. This is for those that show their serial number.
        """
        if not self._book:
            return None
        return 1904 if self._is_set("workbookPr", "date1904") else 1900

    def facts(self, sheet: str, has_gaps: bool) -> SheetFacts:
        """Return a sheet's formulas with no result, its rows that have cells, and its merged cells.

        `has_gaps` says that the sheet has rows with no value, which makes it worth finding `written`.
        """
        if "content.xml" in self._names:
            return self._ods_facts(sheet) if self._search("content.xml", _ODS_MARKS) else SheetFacts()
        if "xl/workbook.bin" in self._names:
            return SheetFacts(merges=self._xlsb_merges(sheet))
        ids = [own.get("id") for tag, own in self._book if tag == "sheet" and own.get("name") == sheet]
        part = self._targets("xl/_rels/workbook.xml.rels").get(ids[0] or "") if ids else None
        return self._xlsx_facts(part) if part and (has_gaps or self._search(part, _FORMULA)) else SheetFacts()

    def _xlsx_facts(self, part: str) -> SheetFacts:
        facts, zeros, calculated, row = SheetFacts(), {}, False, -1
        with self._archive.open(part) as stream:
            for _, element in ElementTree.iterparse(stream):
                if _bare(element.tag) != "row":
                    continue
                row, column = int(element.get("r", row + 2)) - 1, -1
                space = element.tag.removesuffix("row")
                if len(element):
                    facts.written.add(row)
                for cell in element:
                    column = _column(cell.get("r", "")) if cell.get("r") else column + 1
                    if cell.find(space + "f") is None:
                        continue
                    result = cell.findtext(space + "v")
                    if result == "0":
                        zeros[column] = row
                    elif (
                        result
                        or (result is not None and cell.get("t") == "str")
                        or cell.get("t") == "inlineStr"
                    ):
                        calculated = True
                    else:
                        facts.unsaved[column] = row
                element.clear()
        # XlsxWriter saves 0 as the result of every formula, and asks Excel to calculate on opening.
        if not calculated and self._is_set("calcPr", "fullCalcOnLoad"):
            facts.unsaved |= zeros
        return facts

    def _xlsb_merges(self, sheet: str) -> list[Merge]:
        book = self._archive.read("xl/workbook.bin")
        for key, part in self._targets("xl/_rels/workbook.bin.rels").items():
            # A sheet's record has the key of its part, and then its name.
            if _wide(key) + _wide(sheet) in book and (found := _XLSB_MERGES.search(self._archive.read(part))):
                spans = struct.iter_unpack("<3x4I", found[1])
                return [((top, left), (bottom, right)) for top, bottom, left, right in spans]
        return []

    def _ods_facts(self, sheet: str) -> SheetFacts:
        facts, row = SheetFacts(), 0
        for element in self._ods_rows(sheet):
            column = 0
            for cell in element:
                own = _attributes(cell)
                if "formula" in own and "value-type" not in own and not len(cell):
                    facts.unsaved[column] = row
                if (height := int(own.get("number-rows-spanned", 1))) > 1:
                    facts.merges.append(((row, column), (row + height - 1, column)))
                column += int(own.get("number-columns-repeated", 1))
            row += int(_attributes(element).get("number-rows-repeated", 1))
        return facts

    def _ods_rows(self, sheet: str) -> Iterator[ElementTree.Element]:
        inside = False
        with self._archive.open("content.xml") as stream:
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                if (event, _bare(element.tag)) == ("start", "table"):
                    inside = _attributes(element).get("name") == sheet
                elif (event, _bare(element.tag)) == ("end", "table-row"):
                    if inside:
                        yield element
                    element.clear()

    def _is_set(self, tag: str, attribute: str) -> bool:
        return any(own.get(attribute) in ("1", "true") for name, own in self._book if name == tag)

    def _elements(self, part: str) -> list[tuple[str, dict[str, str]]]:
        """The tag and the attributes of each element of a small part."""
        root = ElementTree.fromstring(self._archive.read(part)).iter() if part in self._names else ()
        return [(_bare(element.tag), _attributes(element)) for element in root]

    def _targets(self, relations: str) -> dict[str, str]:
        """The part that each key stands for."""
        found = {
            own["Id"]: posixpath.normpath(posixpath.join("/xl", own["Target"])).lstrip("/")
            for tag, own in self._elements(relations)
            if tag == "Relationship"
        }
        return {key: part for key, part in found.items() if part in self._names}

    def _search(self, part: str, pattern: re.Pattern[bytes]) -> bool:
        """Return whether a part's bytes match the pattern. This look spares most sheets a second parsing."""
        with self._archive.open(part) as stream:
            tail = b""
            while block := stream.read(limits.MB):
                if pattern.search(tail + block):
                    return True
                tail = block[-32:]
        return False


def _bare(tag: str) -> str:
    """The name without its namespace, which differs between the strict and the usual format."""
    return tag.rpartition("}")[2]


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    return {_bare(name): value for name, value in element.items()}


def _column(reference: str) -> int:
    number = 0
    for letter in reference.rstrip("0123456789").upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _wide(text: str) -> bytes:
    """A string as .xlsb stores it."""
    data = text.encode("utf-16-le")
    return struct.pack("<I", len(data) // 2) + data
