"""Which labels and tokens of an input a model may keep.

A vocabulary is saved as plain text, in the model and in its exports. What stands in one row may be a name,
and teaches nothing that carries over to another row. Such labels share the code of an unseen one instead,
and so teach the model what to answer for that.
"""

from collections.abc import Mapping

from colonnade.tables.parse.contacts import CONTACT, can_be_dialled, names_phones

FEWEST_ROWS = 20  # In a smaller table, a label that stands once may be all that there is to learn from.
COMMON = 20  # An e-mail address or a phone number is kept if it stands in this many rows.


def without_stray_contacts(counts: Mapping[str, int]) -> dict[str, int]:
    """Return an output's label counts without any rare e-mail addresses and phone numbers.

    Where most rows have such a label, those are the answers, and all stay.
    """
    contacts = {label for label in counts if CONTACT.search(label)}
    if 2 * sum(map(counts.__getitem__, contacts)) >= sum(counts.values()):
        return dict(counts)
    return {label: count for label, count in counts.items() if count >= COMMON or label not in contacts}


def keepable(
    counts: Mapping[str, int], rows: int, column: str, in_contacts: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Return the counts of the labels that may be saved.

    Args:
        counts: In how many training rows each label stands.
        rows: The number of training rows.
        column: The column's name, which tells whether bare digits are phone numbers.
        in_contacts: How often each label was only a piece of an address or a phone number.
    """
    fewest, phones, pieces = 1 if rows < FEWEST_ROWS else 2, names_phones(column), in_contacts or {}

    def may_keep(label: str, count: int) -> bool:
        if count - pieces.get(label, 0) < fewest:
            return False
        return not (CONTACT.search(label) or (phones and can_be_dialled(label)))

    return {label: count for label, count in counts.items() if count >= COMMON or may_keep(label, count)}
