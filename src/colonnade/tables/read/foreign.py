"""Formats that hold tables but aren't read, so that they are refused by name and never taken for CSV."""

import re
from pathlib import PurePath
from typing import NamedTuple

from colonnade.errors import DataError


class _Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    start: bytes  # a pattern for the first bytes
    packages: str
    frame: str  # Python that reads the file named by {} into a data frame


_FORMATS = (
    _Format(
        "an ARFF file",
        (".arff",),
        rb"(?i)(\xef\xbb\xbf)?(\s*+%[^\r\n]*+)*+\s*+@relation\s",
        "pandas liac-arff",
        "import arff; a = arff.load(open({})); "
        "t = pd.DataFrame(a['data'], columns=list(dict(a['attributes'])))",
    ),
    _Format(
        "a Stata file",
        (".dta",),
        rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01\x00",
        "pandas",
        "t = pd.read_stata({})",
    ),
    _Format("an SPSS file", (".sav", ".zsav"), rb"\$FL[23]", "pandas pyreadstat", "t = pd.read_spss({})"),
    _Format(
        "an SPSS portable file",
        (".por",),
        rb"(?s).{0,200}ASCII SPSS PORT FILE",
        "pandas pyreadstat",
        "import pyreadstat; t = pyreadstat.read_por({})[0]",
    ),
    _Format(
        "a SAS file",
        (".sas7bdat",),
        rb"\x00{12}\xc2\xea\x81\x60",
        "pandas",
        "t = pd.read_sas({}, format='sas7bdat', encoding='infer')",
    ),
    _Format(
        "a SAS transport file",
        (".xpt", ".xport"),
        rb"HEADER RECORD\*{7}LIB",
        "pandas pyreadstat",
        "import pyreadstat; t = pyreadstat.read_xport({})[0]",
    ),
    _Format(
        "a SQLite database",
        (".sqlite", ".sqlite3", ".db", ".db3"),
        rb"SQLite format 3\x00",
        "pandas",
        "import sqlite3; t = pd.read_sql('select * from YOUR_TABLE', sqlite3.connect({}))",
    ),
    _Format(
        "an HTML page",
        (".html", ".htm"),
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|table)\b",
        "pandas lxml",
        "t = pd.read_html({})[0]",
    ),
)
_XML_WORKBOOK = b"urn:schemas-microsoft-com:office:spreadsheet"


def is_named(path: str) -> bool:
    """Return whether the path has the extension of one of these formats."""
    return any(PurePath(path).suffix.lower() in each.suffixes for each in _FORMATS)


def refuse(name: str, path: str, start: bytes) -> None:
    """Raise an error if the file's first bytes, or else its extension, are of one of these formats."""
    by_content = [each for each in _FORMATS if re.match(each.start, start)]
    by_name = [each for each in _FORMATS if PurePath(path).suffix.lower() in each.suffixes]
    for found in by_content or by_name:
        program = f"import pandas as pd; {found.frame.format(repr(name))}; t.to_csv('table.csv', index=False)"
        doubt = "" if by_content else " If it is plain delimited text, set --format csv."
        raise DataError(
            f"{name} is {found.name}, which Colonnade doesn't read.{doubt} This converts it:\n"
            f'pip install {found.packages} && python -c "{program}"'
        )
    if start.lstrip(b"\xef\xbb\xbf").startswith(b"<?xml") and _XML_WORKBOOK in start:
        raise DataError(f"{name} is an XML spreadsheet of Excel 2003. Open it, and save it as .xlsx.")
