"""The units that are converted where one column mixes them. Any other unit is only text that stands by a number."""

import re
import unicodedata


def _sizes(names: dict[str, float]) -> dict[str, float]:
    return {name: size for words, size in names.items() for name in words.split(" ")}


def _prefixed(base: str, prefixes: dict[str, float]) -> dict[str, float]:
    return {prefix + base: size for prefix, size in ({"": 1.0, "k": 1e3} | prefixes).items()}


_DAYS: dict[str, float] = {"d day": 1, "w wk week": 7}
# Each unit, in lower case and in the singular, with its size. Model files hold the keys.
SCALES = {
    "count": _sizes({"": 1, "k thousand": 1e3, "m mn mio million": 1e6, "b bn billion": 1e9}),
    "lakhs": _sizes({"": 1, "k thousand": 1e3, "lac lakh": 1e5, "cr crore": 1e7}),
    "seconds": _sizes({"s sec second": 1, "ms": 1e-3, "m min minute": 60, "h hr hour": 3600})
    | {name: 86_400 * days for name, days in _sizes(_DAYS).items()},
    "days": _sizes({**_DAYS, "m mo month": 365.25 / 12, "y yr year": 365.25}),
    **{base: _prefixed(base, {"c": 1e-2, "m": 1e-3}) for base in ("m", "g", "l")},
    **{base: _prefixed(base, {"m": 1e6, "g": 1e9, "t": 1e12}) for base in ("b", "hz", "wh")},
}

_NO_UNIT = str.maketrans("", "", "#<>≤≥=~≈+*.,-()[]:/ ")
_SHORT_CURRENCIES = ("kr", "rs", "zł", "kč")


def find_scale(words: set[str], of_money: bool) -> str:
    """Return the key of the scale on which these words have the most different sizes, if they have two."""
    if words & {"lac", "lakh"}:  # Without these, CR is a credit.
        return "lakhs"
    # After money, K and M are always thousands and millions, even if training has only one of them, or neither.
    if of_money:
        return "count"

    def sizes(scale: str) -> int:
        return len({size for word, size in SCALES[scale].items() if word in words})

    best = max((scale for scale in SCALES if scale != "lakhs"), key=sizes)
    return best if sizes(best) > 1 else ""


def unit_in(text: str) -> str:
    """Remove the punctuation, and the signs that leave a number about what it is, as in "<5", "~5" or "5+"."""
    return text.casefold().translate(_NO_UNIT)


def is_money(unit: str) -> bool:
    """Tell whether what `unit_in` gave is a currency."""
    sign = re.fullmatch(r"[a-z]{0,2}(\W)", unit)
    if sign:
        return unicodedata.category(sign[1]) == "Sc"
    if unit in _SHORT_CURRENCIES:
        return True
    if len(unit) != 3:
        return False
    from babel.numbers import is_currency  # The MLP estimators import this module too, and never need Babel.

    return is_currency(unit.upper())


def is_money_or_percent(text: str) -> bool:
    """Tell whether the text by a number makes it an amount, which may have a sign or brackets anywhere round it."""
    unit = unit_in(text)
    return unit == "%" or is_money(unit)
