"""Which of two labels is the positive one: that of precision, recall and the threshold."""

from collections.abc import Mapping, Sequence

from colonnade.data.cells.labels import truth
from colonnade.features.base import FORMAT_VERSION

# A no and a yes. Only both words together count, since `ne` or `si` alone may be anything.
_PAIRS = (
    "-1/1 -1/+1 -/+ negative/positive neg/pos nein/ja nee/ja nej/ja nei/ja n/j non/oui no/sí no/si no/sì "
    "não/sim nao/sim nie/tak ne/ano ne/da nu/da nem/igen ei/kyllä hayır/evet hayir/evet tidak/ya "
    "нет/да ні/так όχι/ναι 否/是 いいえ/はい 아니요/예 falsch/wahr faux/vrai falso/verdadero "
    "falso/verdadeiro falso/vero onwaar/waar"
)
_NO_AND_YES = {tuple(pair.casefold().split("/")) for pair in _PAIRS.split()}


def in_order(
    labels: Sequence[str], counts: Mapping[str, int], format_version: int = FORMAT_VERSION
) -> list[str]:
    """Two labels, the positive one last: a yes beside a no, else the rarer, else the larger.

    Format 1 knew only the English yes and no, and didn't look at the counts.
    """
    pairs, counts = (_NO_AND_YES, counts) if format_version >= 2 else (set(), {})
    for no, yes in (labels, labels[::-1]):
        if (truth(no), truth(yes)) == (False, True) or (no.casefold(), yes.casefold()) in pairs:
            return [no, yes]
    return sorted(labels, key=lambda label: (-counts.get(label, 0), _rank(label)))


def _rank(label: str) -> tuple[int, float, str]:
    try:
        return 0, float(label), label
    except ValueError:
        return 1, 0.0, label
