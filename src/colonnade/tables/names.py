"""Column names: comparing them loosely, and making them unique."""

import unicodedata
from collections.abc import Sequence

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))


def fold(name: str) -> str:
    """Return the form in which names that differ only in case, padding or Unicode form are equal."""
    return " ".join(unicodedata.normalize("NFKC", name).translate(_INVISIBLE).casefold().split())


def trim(names: Sequence[str]) -> list[str]:
    """Return the names without padding, except where the padding is all that tells two apart."""
    written = set(names)
    bare = [name.replace("\ufeff", "").strip() for name in names]
    return [name if short and short in written else short for name, short in zip(names, bare, strict=True)]


def unique(names: Sequence[str]) -> list[str]:
    """Return the names made distinct. An empty one becomes column_<position>, and a repeated `a` a_2."""
    written = set(names)
    counts: dict[str, int] = {}
    result: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        candidate = stem = name if name.strip() else f"column_{position}"
        while candidate in result or (candidate != name and candidate in written):
            counts[stem] = counts.get(stem, 1) + 1
            candidate = f"{stem}_{counts[stem]}"
        result[candidate] = None
    return list(result)
