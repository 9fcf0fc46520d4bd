"""What holds for any text: how it is tidied, and the words for a missing value and for a boolean."""

import re
import unicodedata

# Longer text is never a number or a date. The bound keeps the time for a cell linear in its length.
LONGEST_PARSED = 100

GAPS = frozenset(
    {"", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "..", "\\n", "<na>"}
    | {"na", "n/a", "n.a.", "n/d", "n.d.", "k.a.", "nan", "-nan", "nat", "null", "none", "missing", "unknown"}
    | {"#n/a", "#n/a n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# As spreadsheets save them in English, German, French, Spanish, Portuguese, Italian and Dutch.
BOOLEANS = dict.fromkeys(("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), 1.0)
BOOLEANS |= dict.fromkeys(("false", "falsch", "faux", "falso", "onwaar"), 0.0)

_ADDRESS = re.compile(r"\w@[\w-]{1,63}\.\w")
_SPREADSHEET_ERROR = re.compile(r"#\D+(?:/0!)?")
# Drops byte order marks, zero-width spaces and marks of direction, and narrows full-width ASCII.
# NFKC would go too far: it makes 102 of 10².
_PLAIN = dict.fromkeys([0xFEFF, 0x200B, 0x200E, 0x200F]) | {code + 0xFEE0: code for code in range(0x21, 0x7F)}


def tidy(text: str) -> str:
    """Remove the differences that mean nothing: in spaces, in the width of letters, and in how accents are encoded."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_PLAIN))
    return " ".join(text.split())


def is_address(text: str) -> bool:
    """Tell whether text holds an e-mail address."""
    return "@" in text and bool(_ADDRESS.search(text))


def is_gap(text: str) -> bool:
    """Tell whether tidy text, among numbers or dates, stands for a missing value."""
    return text.lower() in GAPS or (text[0] == "#" and bool(_SPREADSHEET_ERROR.fullmatch(text)))
