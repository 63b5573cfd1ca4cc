"""E-mail addresses and phone numbers, told by their shape."""

import re

# Every repeat has a bound, so that a search takes linear time in any text.
_EMAIL = r"[\w.%+'-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,24}"
_GAP = r"[ ./-]"
_INTERNATIONAL = r"\(?(?:\+|00)(?!\d{1,15}\.\d{1,15}(?![\d.]))[1-9](?:[ ./()-]{0,3}\d){9,14}"
_NORTH_AMERICAN = rf"(?:1{_GAP}?)?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_GAP})\d{{3}}{_GAP}\d{{4}}"
_AREA_IN_BRACKETS = rf"\(\d{{2,5}}\) ?\d(?:{_GAP}?\d){{6,8}}"
# Most countries dial a 0 first. A ZIP+4 code, a date and a decimal fraction may start with one too.
_NOT_NATIONAL = r"\d{5}-\d{4}(?!\d)|\d\d[./-]\d\d[./-](?:19|20)\d\d(?!\d)|\d{1,9}\.\d{1,15}(?![\d.])"
_NATIONAL = rf"(?!{_NOT_NATIONAL})0[1-9](?:[ ./-]{{0,3}}\d){{8,10}}"
_EXTENSION = r"(?: ?(?:x|ext\.?) ?\d{1,6})?"
_PHONE = rf"(?:{_INTERNATIONAL}|{_NORTH_AMERICAN}|{_AREA_IN_BRACKETS}|{_NATIONAL}){_EXTENSION}"

EMAIL = re.compile(_EMAIL)
PHONE = re.compile(_PHONE, re.IGNORECASE)
CONTACT = re.compile(rf"(?<![\w.%+'-]){_EMAIL}|(?<![\w+])(?<!\d[.,-]){_PHONE}(?!\w)", re.IGNORECASE)
# A text without this holds no contact. Arrow can search for it in bulk, which it can't for `CONTACT`.
MAYBE_CONTACT = r"@|\d(?:[ ./()-]{0,3}\d){8}"

_DIALLED = re.compile(rf"\(?\+?\d(?:[ ./()-]{{0,3}}\d){{6,14}}{_EXTENSION}", re.IGNORECASE)
_QUANTITY = re.compile(r"\+?\d+\.\d+|[1-9]\d*000")  # A fraction, or a round number.
_PHONE_NAME = re.compile(
    r"(?:phone|telephone|téléphone|tel[eé]fono|telefon|telefone|telefoon|телефон|电话|電話|手机"
    r"|(?<![^\W\d_])(?:tel|tél|mobile?|móvil|movil|mob|cell|celular|handy|fax|msisdn|whatsapp|contact|caller"
    r"|callee|rufnummer))"
    r"(?:[\W_\d]|number|nummer|num|no|nr|id|home|work|office|mobile|primary|secondary|号码|番号|号){0,12}$"
)


def names_phones(column: str) -> bool:
    """Return whether a column is named as `phone` and `MobileNo` are. `phone_price` isn't."""
    return bool(_PHONE_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).casefold()))


def can_be_dialled(text: str) -> bool:
    """Return whether the text has the digits of a phone number, as many other numbers have too."""
    return bool(_DIALLED.fullmatch(text)) and not _QUANTITY.fullmatch(text)
