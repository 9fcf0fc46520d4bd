"""How people write numbers, dates and times. Each parser takes one tidied value, and knows nothing of its column."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta
from math import isnan, nan

# A value under each of two conventions, NaN where it breaks one, and a mark: a number's unit, or ZONED.
# The conventions are a decimal point and a decimal comma, or day first and month first.
Reading = tuple[float, float, str]
ZONED = "zoned"

GAPS = frozenset(
    {"", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "..", "\\n", "<na>"}
    | {"na", "n/a", "n.a.", "n/d", "n.d.", "k.a.", "nan", "-nan", "nat", "null", "none", "missing", "unknown"}
    | {"#n/a", "#n/a n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# As spreadsheets save them in English, German, French, Spanish, Portuguese, Italian and Dutch.
BOOLEANS = dict.fromkeys(("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), 1.0)
BOOLEANS |= dict.fromkeys(("false", "falsch", "faux", "falso", "onwaar"), 0.0)

# Drops byte order marks, zero-width spaces and marks of direction, and narrows full-width ASCII.
# NFKC would go too far: it makes 102 of 10².
_PLAIN = dict.fromkeys([0xFEFF, 0x200B, 0x200E, 0x200F]) | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_SWAP_MARKS = str.maketrans(".,", ",.")
_UNGROUP = str.maketrans("", "", ",' ")

_UNIT = r"%|[A-Z]{0,2}\$|[¢£¥\u20a0-\u20c0]|USD|EUR|GBP|CHF|kr\.?|zł|Kč"
_AMOUNT = re.compile(rf"([-+(]?) ?({_UNIT})? ?([-+(]?)([\d.,][\d.,' ]*?(?:[eE][-+]?\d+)?)(\)?) ?({_UNIT})?(\)?)")
# Digits are ungrouped, in threes, or in India's twos and a three.
_DIGITS = re.compile(
    r"(?=\.?\d)(?:\d*|[1-9]\d{0,2}([,' ])\d{3}(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?(?:[eE][-+]?\d+)?"
)

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: i for i, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, None)}
_CLOCK = r"(?P<h>\d{1,9}):(?P<min>[0-5]\d)(?::(?P<s>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?(?: ?(?P<half>[ap])\.?m\.?)?"
_ZONE = r"(?P<zone>z|utc|gmt|(?:utc|gmt)?(?P<sign>[-+])(?P<zone_h>\d\d?):?(?P<zone_min>\d\d)?)"
_DATES = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{date}(?:(?:t|,? ){_CLOCK} ?{_ZONE}?)?")
    for date in (
        r"(?P<y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)",
        r"(?P<y>(?:19|20)\d\d)-(?P<m>\d\d)(?P<d>)",
        # The lookahead leaves out version numbers, such as 1.2.10.
        r"(?!(?:\d\.\d+|\d+\.\d)\.\d\d\b)(?P<d>\d\d?)(?P<either>[-/.]) ?(?P<m>\d\d?)(?P=either) ?(?P<y>\d{4}|\d\d)",
        r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<m>[a-z]{3,9})[.,]?[- /]?(?P<y>\d{4}|\d\d)",
        r"(?P<m>[a-z]{3,9})\.?[- ](?P<d>\d\d?)(?:st|nd|rd|th)?,?[- ](?P<y>\d{4})",
    )
]
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:\d\d(?::\d\d)?)?)?")
_DURATION = re.compile(rf"(?:(?P<days>-?\d{{1,6}}) days?,? ?)?(?:(?P<sign>[-+]?){_CLOCK})?")
_EPOCH = datetime(1970, 1, 1)
_ZONED_EPOCH = _EPOCH.replace(tzinfo=UTC)


def tidy(text: str) -> str:
    """Remove the differences that mean nothing: in spaces, in the width of letters, and in how accents are encoded."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_PLAIN))
    return " ".join(text.split())


def number(text: str) -> Reading | None:
    """Read a number or a boolean, with a decimal point and with a decimal comma."""
    text = text.translate(_SIGNS)
    if not (match := _AMOUNT.fullmatch(text)):
        word = text.lower()
        value = float(word) if re.fullmatch(r"[-+]?inf(inity)?", word) else BOOLEANS.get(word)
        return None if value is None else (value, value, "")
    sign, prefix, inner_sign, digits, inner_close, suffix, close = match.groups("")
    # Accountants put a negative amount in brackets.
    factor = {"": 1, "+": 1, "-": -1, "()": -1}.get(sign + inner_sign + inner_close + close)
    if factor is None or (prefix and suffix):
        return None
    point, comma = factor * _digits(digits), factor * _digits(digits.translate(_SWAP_MARKS))
    return None if isnan(point) and isnan(comma) else (point, comma, prefix or suffix)


def moment(text: str) -> Reading | None:
    """Read a date, with any time and zone, as seconds since 1970: with the day first and with the month first."""
    if _ISO.fullmatch(text):
        try:
            when = datetime.fromisoformat(text)
        except ValueError:
            return None
        seconds = (when - (_ZONED_EPOCH if when.tzinfo else _EPOCH)).total_seconds()
        return seconds, seconds, ZONED if when.tzinfo else ""

    text = text.lower()
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if match is None or (time := _clock(match)) is None or time.days:
        return None
    if match["sign"]:
        time -= int(match["sign"] + "1") * timedelta(hours=int(match["zone_h"]), minutes=int(match["zone_min"] or 0))
    year, day = int(match["y"]), int(match["d"] or 1)
    month = int(match["m"]) if match["m"].isdigit() else _MONTHS.get(match["m"], 0)
    if len(match["y"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX has it
    first = _since_epoch(year, month, day, time)
    second = _since_epoch(year, day, month, time) if "either" in match.re.groupindex else first
    return None if isnan(first) and isnan(second) else (first, second, ZONED if match["zone"] else "")


def duration(text: str) -> Reading | None:
    """Read a length of time, or a time of day, as seconds."""
    match = _DURATION.fullmatch(text.lower())
    if match is None or (time := _clock(match)) is None:
        return None
    seconds = (timedelta(int(match["days"] or 0)) + (-time if match["sign"] == "-" else time)).total_seconds()
    return seconds, seconds, ""


def _digits(text: str) -> float:
    return float(text.translate(_UNGROUP)) if _DIGITS.fullmatch(text) else nan


def _clock(match: re.Match[str]) -> timedelta | None:
    hours = int(match["h"] or 0)
    if match["half"]:
        if hours > 12:
            return None
        hours = hours % 12 + 12 * (match["half"] == "p")
    seconds = 3600 * hours + 60 * int(match["min"] or 0) + int(match["s"] or 0)
    return timedelta(0, seconds, int((match["fraction"] or "")[:6].ljust(6, "0")))


def _since_epoch(year: int, month: int, day: int, time: timedelta) -> float:
    try:
        return (datetime(year, month, day) - _EPOCH + time).total_seconds()
    except ValueError:
        return nan
