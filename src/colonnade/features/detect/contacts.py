"""Whether a column holds e-mail addresses or phone numbers."""

import re

import numpy as np
from numpy.typing import NDArray

from colonnade.features.detect.hints import hint, words_of
from colonnade.tables.parse.contacts import CONTACT, EMAIL, PHONE, can_be_dialled, names_phones

SHARE = 0.8  # This share of the cells must be contacts. The rest may be mistyped.
MAX_OTHER_WORDS = 3  # Beside an address, as in `Ann Lee <ann@example.com>`. A cell with more is a text.
# Codes that may have ten digits and a leading zero, as a phone number has.
_OTHER_CODES = {"isbn", "ean", "upc", "gtin", "asin", "tract", "geoid", "product", "item", "part", "article"}
_NORTH_AMERICAN = re.compile(r"1?[2-9]\d\d[2-9]\d{6}")
_WORD = re.compile(r"[^\W\d_]+")


def are_contacts(name: str, texts: list[str], counts: NDArray[np.int64]) -> bool:
    """Return whether the column of this name holds e-mail addresses or phone numbers.

    `texts` are some of its distinct cells, and `counts` the number of rows with each.
    """
    other_code = hint(name) in ("quantity", "code", "date") or not _OTHER_CODES.isdisjoint(words_of(name))
    named = names_phones(name)
    found = np.array([_is_contact(text[:400], named, named or not other_code) for text in texts])
    # A filler such as "unknown" may stand in many rows, but is only one of the distinct cells.
    if counts[found].sum() >= SHARE * counts.sum() or (found.sum() >= 4 and found.mean() >= SHARE):
        return True
    return not other_code and _keep_to_numbering_plan(texts)


def _is_contact(text: str, named_as_phone: bool, may_be_phone: bool) -> bool:
    if named_as_phone and can_be_dialled(text):
        return True
    if "@" in text and EMAIL.search(text):
        return len(_WORD.findall(CONTACT.sub("", text))) <= MAX_OTHER_WORDS
    first = re.split("[,;|]", text.removeprefix("tel:"))[0]
    return may_be_phone and bool(PHONE.fullmatch(first.strip()))


def _keep_to_numbering_plan(texts: list[str]) -> bool:
    """Whether bare integers are North American phone numbers, in which no exchange starts with 0 or 1.

    One in five other numbers of ten digits has such a digit there, so 60 in a row are no accident.
    """
    if len(texts) < 60 or not all(map(_NORTH_AMERICAN.fullmatch, texts)):
        return False
    return len({text[-7] for text in texts}) == 8
