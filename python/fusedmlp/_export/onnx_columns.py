"""A table's columns in ONNX: an input for each, and from those the vectors that `Schema.read` gives."""

import re
import reprlib
from collections.abc import Iterator

import numpy as np

from fusedmlp._columns import RARE, Category, Column, Datetime, Embedding, Ignored, NumberWithText, Schema, Text
from fusedmlp._columns.categories import TRUTHS, encodings, loosely
from fusedmlp._columns.spelling import GAPS
from fusedmlp._columns.times import DAY
from fusedmlp._errors import ArgumentError
from fusedmlp._export.onnx_graph import Graph, Term

_OUTPUTS = ("label", "probabilities", "prediction")
_TEXT_OPSET = 20
_RUNTIME = "com.microsoft"  # ONNX Runtime's own operators. No standard one hashes text.
_NOT_UTF8 = re.compile(r"[\0\ud800-\udfff]")
_FILLER = " \N{SYMBOL FOR END OF TEXT}"  # a word that pads each text to the same number of them
_NO_MATCH = -1
# A longer level is found only as it is. Each word costs the graph three nodes, and every other level a filler.
_LONGEST_TIDIED, _MOST_WORDS = 200, 12
_MOST_TEXT = 2**28  # characters in a column's levels, of the 2 GB that a graph can hold

_MOST_SECONDS = 2.54e11  # up to the year 9999
_DAYS_IN_400_YEARS = 146_097
_DAYS_FROM_JANUARY_OF_1, _DAYS_FROM_MARCH_OF_0 = 719_162, 719_468  # to the start of 1970


def add_columns(graph: Graph, schema: Schema) -> tuple[list[Term], Term]:
    """Return a vector for each feature, and one that is 0 for a sound row and NaN for another."""
    names = schema.names or [f"x{i}" for i in range(schema.n_columns)]
    used = {name: column for name, column in zip(names, schema.columns, strict=True) if not isinstance(column, Ignored)}
    if not used:
        raise ArgumentError("This model ignores all its columns, so a graph would have no input. See column_kinds_.")
    inputs: dict[str, str] = {}  # each input's column
    terms = []
    for name, column in used.items():
        _require_expressible(name, column)
        key = name
        while not key or key in _OUTPUTS or key in inputs or (key != name and key in used):
            key += "_"
        inputs[key] = name
        shape = [column.width] if isinstance(column, Embedding) else []
        terms.append(graph.input(key, object if isinstance(column, Category) else np.float64, *shape))
    graph.note("columns", inputs)

    vectors, fault = [], graph.constant(0.0)
    for column, values in zip(used.values(), terms, strict=True):
        if isinstance(column, Category):
            vectors.append(_codes(graph, values, column))
        elif isinstance(column, Embedding):
            vectors += [values.apply("Gather", np.int64(axis), axis=1) for axis in range(column.width)]
        elif isinstance(column, Datetime):
            vectors += [_part(values, part) for part in column.parts]
            # Such a number is a count of something finer than seconds.
            fault += (values.apply("Abs") > _MOST_SECONDS).choose(np.nan, 0.0)
        else:
            vectors.append(values)
    return vectors, fault


def _require_expressible(name: str, column: Column) -> None:
    refusal, levels = f"The column {name!r} cannot go into ONNX", getattr(column, "levels", ())
    if isinstance(column, NumberWithText):
        raise ArgumentError(
            f"{refusal}, which cannot take numbers out of text. Convert the column to numbers and fit again, or fit "
            f"with categorical_features={{{name!r}: True}} if it has few different values."
        )
    if isinstance(column, Text):
        raise ArgumentError(
            f"{refusal}, which cannot cut free text into the same words. Drop the column and fit again, or replace "
            "it with a column of vectors, which a graph can take."
        )
    if sum(map(len, levels)) > _MOST_TEXT:
        raise ArgumentError(f"{refusal}, since its levels have over {_MOST_TEXT:,} characters. Shorten them.")
    for text in filter(_NOT_UTF8.search, (name, *levels)):
        raise ArgumentError(f"{refusal}, whose text cannot hold {reprlib.repr(text)}.")


def _part(seconds: Term, name: str) -> Term:
    match name:
        case "instant":
            return seconds
        case "time of day":
            return seconds % DAY
        case "weekday":
            return (seconds // DAY + 3) % 7
        case "day of year":
            return _days_into_year(seconds // DAY + _DAYS_FROM_JANUARY_OF_1) + 1
        case "day of month":  # From March on, every five months have 153 days.
            days = _days_into_year(seconds // DAY + _DAYS_FROM_MARCH_OF_0)
            return days - ((days * 5 + 2) // 153 * 153 + 2) // 5 + 1
    raise NotImplementedError(f"fm.to_onnx lacks the {name} of a date.")


def _days_into_year(days: Term) -> Term:
    """Take days from the start of a 400-year cycle in which each leap year is the last of its four."""
    days %= _DAYS_IN_400_YEARS
    years = (days - days // 1460 + days // 36_524 - days // (_DAYS_IN_400_YEARS - 1)) // 365
    return days - (years * 365 + years // 4 - years // 100)


def _codes(graph: Graph, texts: Term, column: Category) -> Term:
    """Look each text up as it is, then without its extra spaces, then in lower case. The column gives the codes."""
    graph.require("", _TEXT_OPSET)
    graph.require("ai.onnx.ml", 2)
    levels = () if column.hash_digits else column.levels
    short = [level for level in levels if len(level) <= _LONGEST_TIDIED and level.count(" ") < _MOST_WORDS]
    # One more word than any level has, so that no longer text can match.
    count = 1 + (_MOST_WORDS if column.hash_digits else max(len(text.split()) for text in (*short, *GAPS)))
    # The operators on text fail on an empty vector, so an extra row goes through them.
    texts = graph.apply("Concat", texts, np.array([""], object), axis=0)
    words = texts.apply("StringConcat", _FILLER * count).apply("StringSplit", results=2)
    key = words.apply("Gather", np.int64(0), axis=1)
    for place in range(1, count):
        key = key.apply("StringConcat", " ").apply("StringConcat", words.apply("Gather", np.int64(place), axis=1))

    def padded(codes: dict[str, int]) -> dict[str, int]:
        return {
            (text + _FILLER * (count - len(text.split(" ")) + (not text))).lstrip(" "): codes[text] for text in codes
        }

    exact = {text: column.code(level) for level in ("", *short) for text in encodings(level)}
    loose = {_in_lower_case(text): column.loose_code(text) for text in _near_spellings(short)}
    codes = _look_up(key, padded(exact), _look_up(lowered := _lowered(key), padded(loose)))
    if long := {level: column.code(level) for level in levels if level not in exact}:
        codes = _look_up(texts, long, codes)
    if column.hash_digits:
        graph.require(_RUNTIME, 1)
        tidy = lowered.apply("StringSplit", results=2, delimiter=_FILLER, maxsplit=1).apply(
            "Gather", np.int64(0), axis=1
        )
        for text in (tidy, _lowered(texts)):
            hashes = text.apply("MurmurHash3", domain=_RUNTIME, positive=1).cast(np.int64)
            codes = _look_up(hashes.apply("Mod", np.int64(16**column.hash_digits)), column.codes_of_hashes, codes)
    return codes.apply("Slice", [0], [-1])


def _look_up(keys: Term, codes: dict[str, int] | dict[int, int], otherwise: Term | None = None) -> Term:
    kind = "keys_strings" if isinstance(next(iter(codes)), str) else "keys_int64s"
    mapping = {kind: list(codes), "values_int64s": list(codes.values())}
    default = RARE if otherwise is None else _NO_MATCH
    found = keys.apply("LabelEncoder", domain="ai.onnx.ml", default_int64=default, **mapping)
    return found if otherwise is None else found.apply("Equal", np.int64(_NO_MATCH)).choose(otherwise, found)


def _lowered(texts: Term) -> Term:
    # Only the "C" locale is on every system, and it changes no letter beyond ASCII.
    return texts.apply("StringNormalizer", case_change_action="LOWER", locale="C")


def _near_spellings(levels: list[str]) -> Iterator[str]:
    yield from sorted({*GAPS, *TRUTHS} - {""})
    for level in levels:
        yield from (level, level.lower(), level.upper(), level.title(), level.capitalize())
        if (number := loosely(level)).removeprefix("-").replace(".", "").isdigit():
            yield from encodings(number)


def _in_lower_case(text: str) -> str:
    return text.encode().lower().decode()
