"""Which labels of a column are one label, written with other capitals."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from colonnade.errors import quote
from colonnade.features.vocabulary import by_frequency

LetterCase = Annotated[
    Literal["auto", "ignore", "keep"],
    Field(description="auto: low and Low are one label, but A and a, or mW and MW, are two."),
]

SLIP_SHARE = 0.05  # Single letters that are in their other case less often than this are slips of the hand.
_LETTERS = re.compile(r"[^\W\d_]+")
_DOUBLED = re.compile(r"(?:(.)\1+)+")  # The alleles of AaBb, or a rating such as Aaa.
_SI_UNITS = "W|Wh|V|VA|A|Ah|J|N|Pa|Hz|Ω|F|H|T|S|C|K|Sv|Gy|Bq|eV"
# Units that become another unit with other capitals: milli and mega, pico and peta, bits and bytes.
_UNIT = re.compile(rf"[mMpP](?:{_SI_UNITS})|(?:k|[KMGT]i?)[bB](?:ps)?")


def common_spellings(counts: Mapping[str, int], letter_case: LetterCase = "auto") -> dict[str, str]:
    """Map each label that differs from a commoner one only in letter case to the commonest spelling.

    With "auto", labels in which case has a meaning, such as mW and MW, stay apart.
    """
    if letter_case == "keep" or len({label.casefold() for label in counts}) == len(counts):
        return {}
    by_form: dict[str, list[str]] = {}
    for label in by_frequency(counts):
        by_form.setdefault(label.casefold(), []).append(label)
    groups = [group for group in by_form.values() if len(group) > 1]
    if letter_case == "auto":
        letters_differ = _single_letters_differ(list(by_form.values()), counts)
        groups = [
            group
            for group in groups
            if not (letters_differ if _is_one_letter(group[0]) else _are_different_symbols(group))
        ]
    return {label: group[0] for group in groups for label in group[1:]}


def joined(counts: Mapping[str, int], spellings: Mapping[str, str]) -> dict[str, int]:
    """Return the counts, with those of the rarer `spellings` added to the labels that they stand for."""
    totals = dict(counts)
    for spelling, label in spellings.items():
        totals[label] += totals.pop(spelling)
    return totals


def joining_notice(output: str, spellings: Mapping[str, str]) -> str:
    """Return the notice that some labels of an output were joined, with one of them as an example."""
    spelling, label = next(iter(spellings.items()))
    return (
        f"Labels of the output {quote(output)} that differ only in letter case are one class, as "
        f"{quote(spelling)} is {quote(label)}. To keep them apart, set its preprocessing.letter_case to keep."
    )


def _is_one_letter(label: str) -> bool:
    return sum(map(str.isalpha, label)) == 1


def _single_letters_differ(groups: list[list[str]], counts: Mapping[str, int]) -> bool:
    """Whether `A` and `a` are two labels, as grades and letters to recognise are."""
    groups = [group for group in groups if _is_one_letter(group[0])]
    letters = {group[0].casefold() for group in groups}
    # These letters are short for words: yes and no, true and false, or the sexes.
    if letters <= set("yn") or letters == set("tf") or set("mf") <= letters <= set("mfdoux"):
        return False
    others = sum(counts[label] for group in groups for label in group[1:])
    rows = sum(counts[label] for group in groups for label in group)
    return len(groups) == 1 or others >= SLIP_SHARE * rows


def _are_different_symbols(group: list[str]) -> bool:
    """Whether the spellings are genotypes, units or codes, in which a capital is part of the meaning."""
    words = [_LETTERS.findall(label) for label in group]
    if len(letters := "".join(words[0]).casefold()) <= 12 and _DOUBLED.fullmatch(letters):
        return True
    if len({tuple(filter(_UNIT.fullmatch, own)) for own in words} - {()}) > 1:
        return True
    # Nobody writes a word only as xKq and XkQ, but a generated key may be either.
    return not any(
        all(word[1:].islower() or word.isupper() or word.islower() for word in own) for own in words
    )
