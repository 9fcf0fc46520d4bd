"""One column's values, in the same form whichever library held them."""

import math
import reprlib
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple, NoReturn, Self, TypeVar

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from fusedmlp._columns import spelling
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import arrays

Vector = NDArray[Any]
_Result = TypeVar("_Result")

# Up to this many rows, a dict finds the distinct values sooner than a call into the frame's library.
_FEW_ROWS = 200
_SEQUENCES = (list, tuple, np.ndarray)
_UNBOUNDED = (int, Decimal, Fraction, np.longdouble)  # the numbers that a float may be unable to hold
_LARGEST_FLOAT = int(sys.float_info.max)


class Origin(NamedTuple):
    """Where a column came from, for errors."""

    table: str  # the name of the argument
    key: str | int | None = None  # the column's heading or position, or None if the argument is this one column

    def __str__(self) -> str:
        return self.table if self.key is None else f"Column {self.key!r} of {self.table}"

    @property
    def expression(self) -> str:
        """The column in Python, for advice that can be pasted."""
        return self.table if self.key is None else f"{self.table}[{self.key!r}]"


@dataclass(frozen=True)
class Cells:
    """A column as values and an index, so that text is parsed once however many rows repeat it."""

    origin: Origin
    values: Vector  # of a NumPy type; or objects, each a str, a real number or None; or a matrix of vectors
    index: Vector | None = None  # each row's place in `values`, or -1 if it has none; None if the rows are `values`
    aware: bool = False  # datetime64 values came with a time zone, and are in UTC
    categorical: bool = False  # the column's own type says so
    _results: dict[tuple[Any, ...], Any] = field(default_factory=dict, init=False)

    def once(self, parse: Callable[..., _Result], *arguments: object) -> _Result:
        """Return `parse(self, *arguments)`, and keep it, so that a training column is not parsed again to be read."""
        if (key := (parse, *arguments)) not in self._results:
            twin = Cells(
                self.origin, self.values, self.index, self.aware
            )  # A result that held `self` would be a cycle.
            self._results[key] = parse(twin, *arguments)
        return self._results[key]  # type: ignore[no-any-return]

    @property
    def is_constant(self) -> bool:
        """Whether it is plain, without any parsing, that every row is the same."""
        return len(self.values) == 1 and (self.index is None or not self.index.any())

    def single(self) -> Self:
        """Return the same column, having refused it if its cells are vectors."""
        if self.values.ndim > 1:
            raise ArgumentError(f"{self.origin} holds vectors, but each cell must be a string, a number or a date.")
        return self

    def spread(self, results: Vector, missing: float) -> Vector:
        """Turn a result for each value into one for each row."""
        return results if self.index is None else np.append(results, results.dtype.type(missing))[self.index]

    def counts(self) -> Vector:
        """Count the rows that hold each value."""
        if self.index is None:
            return np.ones(len(self.values), np.intp)
        return np.bincount(self.index + 1, minlength=len(self.values) + 1)[1:]

    def distinct(self) -> Self:
        """Return the same column with its values as objects, few of them repeated."""
        if self.values.dtype == object:
            return self
        values, index = np.unique(self.values, return_inverse=True)
        items = [_scalar(self.origin, value) for value in values]
        if self.aware:
            items = [item and f"{item}Z" for item in items]
        return replace(self, values=np.array(items, object), index=self.spread(index, -1))

    def labels(self) -> list[str]:
        """Write each value of a column of objects as tidy text, and a missing one as the empty text."""
        return [self._label(place, value) for place, value in enumerate(self.values)]

    def labelled(self) -> Self:
        """Return the same column with its labels as its values, none of them repeated."""
        cells, places = self.distinct(), dict[str, int]()
        index = np.array([places.setdefault(label, len(places)) for label in cells.labels()], np.intp)
        return replace(cells, values=np.array(list(places), object), index=cells.spread(index, -1))

    def refuse(self, place: int, why: str) -> NoReturn:
        """Raise an error that shows one of the values, and the first row that holds it."""
        row = place if self.index is None else int(np.argmax(self.index == place))
        value = self.values[place]
        shown = reprlib.repr(value) if isinstance(value, str) else value
        raise ArgumentError(f"{self.origin} holds {shown} in row {row} (counting from 0), {why}")

    def refuse_strays(self, places: list[int], expected: str, lenient: bool) -> None:
        """Raise an error about the first of some values that cannot be read, unless they may count as missing."""
        # A column of the wrong type altogether is more than a stray value.
        if not places or (lenient and self.values.dtype == object):
            return
        advice = ""
        if (key := self.origin.key) is not None and self.values.dtype == object:
            advice = f", or fit with categorical_features={{{key!r}: False}} to read such values as missing"
        self.refuse(places[0], f"where {expected} is expected. Correct it{advice}.")

    def _label(self, place: int, value: Any) -> str:
        if isinstance(value, str):
            text = spelling.tidy(value)
            return text[:-2] if text.endswith(".0") and text[:-2].removeprefix("-").isdigit() else text
        if value is None:
            return ""
        if isinstance(value, float | np.floating) and not float(value).is_integer():
            return str(value)
        if isinstance(value, float) and abs(value) >= 2**53:
            self.refuse(place, "which as a float has lost its last digits. Read the column as text or as Int64.")
        return str(int(value))


def from_numpy(origin: Origin, column: Vector) -> Cells:
    """Read a vector of any type."""
    if isinstance(column, np.ma.MaskedArray):
        present = from_numpy(origin, column.compressed())
        places = present.spread(np.arange(len(present.values)), -1)
        return replace(present, index=_around(np.ma.getmaskarray(column), places))
    if column.dtype.kind in "biufmM":
        return Cells(origin, _narrowed(column))
    items = column.tolist()
    if all(type(item) is float for item in items):
        return Cells(origin, np.array(items, np.float64))
    return _from_list(origin, items)


def from_pandas(origin: Origin, column: Any) -> Cells:
    """Read a pandas Series. Narwhals has no view of one that mixes types, as a column of objects may."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_numpy(origin, column.to_numpy())
    if dtype.kind in "mM":
        return from_narwhals(origin, nw.from_native(column, series_only=True))
    categorical = dtype.name.startswith(("category", "dictionary"))
    # With a gap among them, a categorical's `tolist` would turn its whole numbers and intervals into floats.
    if dtype.name == "category":
        return _from_categorical(origin, column.array)
    if len(column) <= _FEW_ROWS and dtype.kind in "OU":
        return _from_list(origin, column.tolist(), categorical)
    try:
        index, values = column.factorize()
    except (TypeError, NotImplementedError):  # cells that cannot be hashed
        return _from_list(origin, column.tolist(), categorical)
    if _ends_text_at_nul(column) and index.min() >= 0 and (values.to_numpy()[index] != column.to_numpy()).any():
        return _from_list(origin, column.tolist(), categorical)
    values = values.to_numpy() if dtype.kind in "biuf" else _scalars(origin, values.tolist())
    return Cells(origin, values, index, categorical=categorical)


def _ends_text_at_nul(column: Any) -> bool:
    """Before pandas 3, `factorize` compares Python's strings only up to a NUL, unless the column has a gap."""
    is_python = column.dtype == object or getattr(column.dtype, "storage", None) == "python"
    return bool(is_python) and sys.modules["pandas"].__version__.startswith("2.")


def _from_categorical(origin: Origin, array: Any) -> Cells:
    codes = array.codes.astype(np.intp)
    used = np.flatnonzero(np.bincount(codes + 1, minlength=len(array.categories) + 1)[1:])
    places = np.full(len(array.categories) + 1, -1)  # The last is that of the code -1, a gap.
    places[used] = np.arange(len(used))
    levels = array.categories.array
    levels = levels if len(used) == len(levels) else levels[used]  # Choosing costs more than reading a few levels.
    return Cells(origin, _scalars(origin, levels.tolist()), places[codes], categorical=True)


def from_narwhals(origin: Origin, column: "nw.Series[Any]") -> Cells:
    """Read a column of Polars, PyArrow or whatever else Narwhals knows."""
    dtype = column.dtype
    categorical = dtype in (nw.Categorical, nw.Enum)
    if dtype in (nw.List, nw.Array):  # Python's lists of so many numbers would take many times the memory.
        return Cells(origin, _scalars(origin, list(column.to_numpy())))
    is_text = categorical or dtype == nw.String
    in_numpy = dtype.is_numeric() or dtype in (nw.Boolean, nw.Datetime, nw.Date, nw.Duration)
    if not (len(column) > _FEW_ROWS if is_text else in_numpy) or dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        return _from_list(origin, column.to_list(), categorical)

    # With nulls among them, integers would turn into floats and lose digits.
    gaps = column.is_null().to_numpy() if column.null_count() else None
    present = column if gaps is None else column.drop_nulls()
    if not len(present):
        return Cells(origin, np.empty(0), np.full(len(column), -1))
    if is_text:
        present = present.cast(nw.String)
        texts = present.unique().to_list()
        places = present.replace_strict(texts, range(len(texts)), return_dtype=nw.Int64).to_numpy()
        index = places if gaps is None else _around(gaps, places)
        return Cells(origin, np.array(texts, object), index, categorical=categorical)

    aware = isinstance(dtype, nw.Datetime) and dtype.time_zone is not None
    if aware:
        present = present.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    elif dtype == nw.Date:
        present = present.cast(nw.Datetime("us"))
    return Cells(origin, present.to_numpy(), None if gaps is None else _around(gaps, np.arange(len(present))), aware)


def _narrowed(values: Vector) -> Vector:
    """Round long doubles to float64, in which some are infinite."""
    return arrays.cast(values, arrays.FLOAT64) if values.dtype == np.longdouble else values


def _around(gaps: Vector, places: Vector) -> Vector:
    index = np.full(len(gaps), -1, np.intp)
    index[~gaps] = places
    return index


def _from_list(origin: Origin, items: list[Any], categorical: bool = False) -> Cells:
    try:
        places = {item: place for place, item in enumerate(dict.fromkeys(items))}
    except TypeError:  # cells that cannot be hashed
        return Cells(origin, _scalars(origin, items), categorical=categorical)
    index = np.fromiter(map(places.__getitem__, items), np.intp, len(items))
    return Cells(origin, _scalars(origin, places), index, categorical=categorical)


def _scalars(origin: Origin, items: Collection[Any]) -> Vector:
    if any(issubclass(kind, _SEQUENCES) for kind in set(map(type, items))):
        return _stacked(origin, items)
    return np.array([item if _is_plain(item) else _scalar(origin, item) for item in items], object)


def _is_plain(item: Any) -> bool:
    return type(item) is str or (type(item) is int and abs(item) <= _LARGEST_FLOAT)


def _stacked(origin: Origin, items: Collection[Any]) -> Vector:
    """Return a matrix with each cell's vector, which is all NaN for a missing or empty cell."""
    vectors = {place: vector for place, item in enumerate(items) if len(vector := _vector(origin, item))}
    if len(widths := sorted(set(map(len, vectors.values())))) > 1:
        raise ArgumentError(
            f"{origin} holds vectors of {widths[0]} and of {widths[-1]} numbers, but an embedding's have one length. "
            "Split the column into columns of single values, or drop it."
        )
    if not widths:
        return np.full(len(items), None)
    matrix = np.full((len(items), widths[0]), np.nan)
    for place, vector in vectors.items():
        matrix[place] = vector
    return matrix


def _vector(origin: Origin, item: Any) -> Vector:
    if not isinstance(item, _SEQUENCES) and _scalar(origin, item) in (None, ""):
        return np.empty(0)
    with suppress(ValueError, TypeError, OverflowError):
        vector = np.asarray(item)
        if vector.dtype == object:
            vector = np.array([np.nan if (each := _scalar(origin, value)) is None else each for value in item])
        if vector.ndim == 1 and vector.dtype.kind in "biuf":
            return _narrowed(vector)
    raise ArgumentError(
        f"{origin} holds {reprlib.repr(item)}, but each cell of the argument must be a string, a number or a date, "
        "unless all are vectors of numbers. Split the column into columns of single values, or drop it."
    )


def _scalar(origin: Origin, item: Any) -> Any:
    """Reduce a cell to a number, text or None. Dates and times become text, and are parsed like any other."""
    if isinstance(item, np.timedelta64):
        item = item.astype("m8[us]").item()
    if isinstance(item, Decimal) and item.is_nan():
        return None
    if isinstance(item, _UNBOUNDED) and (rounded := _beyond_floats(item)) is not None:
        return rounded
    if isinstance(item, float | int | np.floating | np.integer | np.bool_):
        return item if item == item else None
    if isinstance(item, Decimal):
        return int(item) if item == int(item) else float(item)
    if isinstance(item, complex | np.complexfloating):
        raise ArgumentError(f"Complex data not supported. {origin} holds {item}: split it into two real columns.")
    if isinstance(item, dict | list | set | tuple | np.ndarray):
        raise ArgumentError(
            f"{origin} holds {reprlib.repr(item)}, but each cell of the argument must be a string, a number or a date. "
            "Split the column into columns of single values, or drop it."
        )
    text = item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item)
    return None if item is None or text in ("<NA>", "NaT") else text


def _beyond_floats(number: Any) -> float | None:
    """Return the infinity or the zero that a number rounds to, if it is too large or too small for a float."""
    try:
        rounded = float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf
    return rounded if math.isinf(rounded) or (rounded == 0 and number != 0) else None
