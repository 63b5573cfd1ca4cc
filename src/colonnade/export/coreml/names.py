"""Names that Core ML accepts for inputs and outputs."""

import re
import unicodedata
from collections.abc import Sequence

# MIL's own words. Xcode also makes a property of each name, where the last four are taken.
_RESERVED = re.compile(
    r"any|bool|dict|false|func|list|program|state|string|tensor|true|tuple|bf16|fp(16|32|64)|u?int(8|16|32|64)"
    r"|class|description|hash|self"
)


def identifiers(names: Sequence[str]) -> list[str]:
    """Return a distinct ASCII identifier for each name. A name that is one is kept, at its first use."""
    wanted = [_identifier(name) for name in names]
    found: dict[int, str] = {}
    taken = set()
    for at in sorted(range(len(names)), key=lambda at: wanted[at] != names[at]):
        own, count = wanted[at], 1
        while own in taken or (count > 1 and own in wanted):
            count += 1
            own = f"{wanted[at]}_{count}"
        found[at] = own
        taken.add(own)
    return [found[at] for at in range(len(names))]


def _identifier(name: str) -> str:
    letters = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    own = re.sub(r"[^A-Za-z0-9_]+", "_", letters).strip("_") or "column"
    own = f"column_{own}" if own[0].isdigit() else own
    return f"{own}_value" if _RESERVED.fullmatch(own) else own
