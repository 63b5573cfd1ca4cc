"""What a column's name suggests. A hint only settles what the cells leave open."""

import re
from typing import Literal

Hint = Literal["identifier", "position", "code", "date", "series", "quantity"]

_WORDS: dict[Hint, str] = {
    "identifier": "id uuid guid uid pk key identifier",
    "position": "index idx row rowid rownum unnamed no nr number serial",
    "code": "zip zipcode postcode postal plz fips code sku phone class category type label weekday season",
    "date": "date datetime timestamp time ts at dt created updated dob",
    "series": "series timeseries history trace signal",
    "quantity": "price cost amount total sum count num n qty quantity sales revenue salary income fee score "
    "age year years day days week month hour hours minutes seconds size length weight height distance",
}
_HINTS = {word: hint for hint, words in _WORDS.items() for word in words.split()}
# Words of snake_case, camelCase and plain names: "customerID" is "customer" and "ID".
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def words_of(name: str) -> list[str]:
    """Return the words of a column's name, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def hint(name: str) -> Hint | None:
    """Return what a column's name suggests that it holds, or None.

    It goes by the last word, as in `zip_code` and `order_date`, or else by the first, as in `id_client`.
    """
    words = words_of(name)
    if not words:
        return None
    first, last = _HINTS.get(words[0]), _HINTS.get(words[-1])
    if words[0] in ("num", "n") or words[:2] in (["number", "of"], ["no", "of"]):
        return "quantity"
    if last == "position" and first == "code":  # phone_number
        return "code"
    return last or (first if words[0] in ("id", "zip", "date") or first == "quantity" else None)
