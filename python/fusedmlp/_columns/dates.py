"""Dates and times in text. dateutil reads the day, and Babel knows the names of the months.

Each parser takes one tidied value, and knows nothing of its column. The clock is cut out before the day is read, since
dateutil is slow and a column has far fewer days than moments.
"""

import re
import unicodedata
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from math import nan

from dateutil import parser

from fusedmlp._columns.readings import GMT, ZONED, Reading

# Where two languages give one word to different months, the earlier language has it.
_LANGUAGES = "en de fr es pt it nl sv da nb fi pl cs ro hu tr id ru uk el"
_CLOCK = (
    r"(?P<hours>\d{1,9}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?(?:[.,](?P<fraction>\d+))?"
    r"(?: ?(?P<half>[ap])\.?m(?![a-y])\.?)?"
)
_ZONE = r"(?P<zone>z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?"
_TIME_IN_DATE = re.compile(rf"(?:t|(?<=\d{{4}}):|(?<![\w:]))(?=\d\d?\D){_CLOCK} ?{_ZONE}(?!\w)")
_DURATION = re.compile(
    rf"(?:(?P<days>-?\d{{1,6}}) days?,? ?)?(?:(?P<sign>[-+]?){_CLOCK}(?P<zone> [a-z]{{1,3}}t| utc)?)?"
)
_ISO = re.compile(r"(\d{4}-(?:\d\d-\d\d|W\d\d)|\d{8}(?=T))([T ]\d\d:?\d\d[-+:.\dZ]*)?(?:/\d{4}-\d\d-\d\d)?")
_YEAR = r"(?:19|20)\d\d"
# Without a month's name, these shapes alone are dates. The lookahead leaves out version numbers, such as 1.2.10.
_ALL_DIGITS = re.compile(
    rf"(?<![^ ,(])(?:(?!(?:\d\.\d+|\d+\.\d)\.\d\d\b)\d\d?([-/.]) ?\d\d?\1 ?(?:\d\d){{1,2}}"
    rf"|\d{{4}}([-/.]) ?\d\d?\2 ?\d\d?|{_YEAR}[-/]\d\d|\d\d?[-/]{_YEAR}"
    rf"|{_YEAR}[^\0-~] ?\d\d?[^\0-~](?: ?\d\d?[^\0-~])?)(?![^ ,.)])"
)
_QUARTER = re.compile(rf"(?=.*\b({_YEAR})(?!\d))(?:\1[- ]?q([1-4])|q([1-4])[-/ ]\1)")
_WORD, _DIGITS = re.compile(r"[^\W\d_]+"), re.compile(r"\d+")
_MOST_OTHER_WORDS = 6  # beside a date, such as a weekday, "de" or the name of a zone
_EPOCH = datetime(1970, 1, 1)
_ZONED_EPOCH = _EPOCH.replace(tzinfo=UTC)
_LEAP_YEAR = datetime(2000, 1, 1)  # supplies what a date leaves out


class _Calendar(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Place a year of two digits as POSIX does. dateutil's own choice changes as the years pass."""
        return year if century_specified or year >= 100 else year + (1900 if year >= 69 else 2000)


_CALENDAR = _Calendar()
_PARSER = parser.parser(_CALENDAR)


def moment(text: str) -> Reading | None:
    """Read a date, with any time and zone, as seconds since 1970: with the day first and with the month first.

    The mark is ZONED, GMT, or else the words that played no part.
    """
    if _ISO.fullmatch(text):
        try:
            when = datetime.fromisoformat(text.partition("/")[0])  # A period counts as its start.
        except ValueError:
            return None
        seconds = (when - (_ZONED_EPOCH if when.tzinfo else _EPOCH)).total_seconds()
        return seconds, seconds, ZONED if when.tzinfo else ""

    text, zone = text.lower(), ""
    time: timedelta | None = timedelta()
    if ":" in text and (match := _TIME_IN_DATE.search(text)):
        text, time = f"{text[: match.start()]} {text[match.end() :]}", _clock(match)
        if time is None or time.days:
            return None
        if match["sign"]:
            offset = timedelta(hours=int(match["zone_hours"]), minutes=int(match["zone_minutes"] or 0))
            time -= offset if match["sign"] == "+" else -offset
        zone = ZONED if match["sign"] or match["zone"] in ("z", "utc") else GMT if match["zone"] else ""
    if time is None or (day := _day(text)) is None:
        return None
    first, second = (nan if each is None else (each + time).total_seconds() for each in day[:2])
    return first, second, zone or day[2]


def duration(text: str) -> Reading | None:
    """Read a length of time, or a time of day, as seconds: with two fields as h:mm, and as m:ss."""
    match = _DURATION.fullmatch(text.lower())
    if match is None or (time := _clock(match)) is None:
        return None
    sign, days = -1 if match["sign"] == "-" else 1, timedelta(int(match["days"] or 0))
    seconds = (days + sign * time).total_seconds()
    if not match["hours"] or match["seconds"] or match["half"] or match["days"]:
        return seconds, seconds, match["zone"] or ""
    short = sign * (60 * int(match["hours"]) + float(f"{match['minutes']}.{match['fraction'] or 0}"))
    return short if match["fraction"] else seconds, short, match["zone"] or ""


def _clock(match: re.Match[str]) -> timedelta | None:
    hours = int(match["hours"] or 0)
    if match["half"]:
        if hours > 12:
            return None
        hours = hours % 12 + 12 * (match["half"] == "p")
    seconds = 3600 * hours + 60 * int(match["minutes"] or 0) + int(match["seconds"] or 0)
    return timedelta(0, seconds, int((match["fraction"] or "")[:6].ljust(6, "0")))


@lru_cache(2**15)
def _day(text: str) -> tuple[timedelta | None, timedelta | None, str] | None:
    """Return the time from 1970 to a day, with the day first and with the month first, and the words left over."""
    numbers, words = _DIGITS.findall(text), _WORD.findall(text)
    if not 1 <= len(numbers) <= 3 or len(words) > 1 + _MOST_OTHER_WORDS or max(map(len, numbers)) > 4:
        return None
    if quarter := _QUARTER.fullmatch(text):
        start = datetime(int(quarter[1]), 3 * int(quarter[2] or quarter[3]) - 2, 1) - _EPOCH
        return start, start, "quarter"
    others = [word for word in words if not _CALENDAR.jump(word) and _CALENDAR.weekday(word) is None]
    digits = _ALL_DIGITS.search(text)
    if digits and _DIGITS.findall(digits[0]) == numbers and (len(numbers) == 3 or not others):
        # The month is the second number, unless it is the first.
        places = (1, 1) if len(numbers[0]) == 4 else (1, 0) if len(numbers) == 3 else (0, 0)
        first, second = (_parse(int(numbers[i]), numbers[:i] + numbers[i + 1 :]) for i in places)
    elif len(numbers) < 3 and (name := _month_among(others, numbers)):
        others.remove(name)
        if re.fullmatch(r"\D+[-'/]\d\d", text):  # as spreadsheets write a month and its year
            numbers.insert(0, "1")
        first = second = _parse(_CALENDAR.month(name) or _months()[_unaccented(name)], numbers)
    else:
        return None
    return None if first is None and second is None else (first, second, " ".join(others))


def _parse(month: int, numbers: list[str]) -> timedelta | None:
    """Return the time from 1970 to a day in this month, from a day or a year or both."""
    if not 1 <= month <= 12 or any(len(number) == 3 for number in numbers):
        return None
    try:
        when = _PARSER.parse(" ".join([_CALENDAR.MONTHS[month - 1][0], *numbers]), _LEAP_YEAR)
    except ValueError:
        return None
    # dateutil would take a day that is out of range for the year.
    return when - _EPOCH if len(numbers) == 1 or len(numbers[0]) == 4 or when.day == int(numbers[0]) else None


def _month_among(words: list[str], numbers: list[str]) -> str | None:
    """Find the name of the month. The less that the numbers look like a date's, the less else may stand there."""
    has_year = any(re.fullmatch(_YEAR, number) for number in numbers)
    if not has_year and len(words) > len(numbers):
        return None
    # From the end, since "mar" at the start is a Tuesday in French, Spanish and Italian.
    for word in reversed(words):
        may_be_foreign = len(word) > 2 and (has_year or len(numbers) == 2)
        if _CALENDAR.month(word) or (may_be_foreign and _unaccented(word) in _months()):
            return word
    return None


@cache
def _months() -> dict[str, int]:
    """Return the month for each name and each start of a name, in lower case and without accents."""
    from babel.dates import get_month_names  # The MLP estimators import this module too, and never need Babel.

    months: dict[str, int] = {}
    for language in reversed(_LANGUAGES.split()):
        for width, context in (("wide", "format"), ("wide", "stand-alone"), ("abbreviated", "format")):
            for month, name in get_month_names(width, context, language).items():  # type: ignore[arg-type]
                word = _unaccented(name.lower())
                months |= {word[:length]: month for length in (3, 4, len(word.rstrip(".")))}
    return months


def _unaccented(word: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFD", word) if not unicodedata.combining(letter))
