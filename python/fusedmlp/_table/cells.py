"""One column's values, in the same form whichever library held them."""

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NoReturn, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from fusedmlp._errors import ArgumentError

Vector = NDArray[Any]

# Up to this many rows, a dict finds the distinct values sooner than a call into the frame's library.
_FEW_ROWS = 200


@dataclass(frozen=True)
class Cells:
    """A column as values and an index, so that text is parsed once however many rows repeat it."""

    label: str  # how an error names the column
    values: Vector  # of a NumPy type; or objects, each a str, a real number or None
    index: Vector | None = None  # each row's place in `values`, or -1 if it has none; None if the rows are `values`
    aware: bool = False  # datetime64 values came with a time zone, and are in UTC
    categorical: bool = False  # the column's own type says so

    @property
    def is_constant(self) -> bool:
        """Whether it is plain, without any parsing, that every row is the same."""
        return len(self.values) == 1 and (self.index is None or not self.index.any())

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
        items = [_scalar(self.label, value) for value in values]
        if self.aware:
            items = [item and f"{item}Z" for item in items]
        return replace(self, values=np.array(items, object), index=self.spread(index, -1))

    def refuse(self, place: int, why: str) -> NoReturn:
        """Raise an error that shows one of the values, and the first row that holds it."""
        row = place if self.index is None else int(np.argmax(self.index == place))
        value = self.values[place]
        shown = reprlib.repr(value) if isinstance(value, str) else value
        raise ArgumentError(f"{self.label} holds {shown} in row {row} (counting from 0), {why}")


def from_numpy(label: str, column: Vector) -> Cells:
    """Read a vector of any type."""
    if isinstance(column, np.ma.MaskedArray):
        present = from_numpy(label, column.compressed())
        places = present.spread(np.arange(len(present.values)), -1)
        return replace(present, index=_around(np.ma.getmaskarray(column), places))
    if column.dtype.kind in "biufmM":
        return Cells(label, column)
    items = column.tolist()
    if all(type(item) is float for item in items):
        return Cells(label, np.array(items, np.float64))
    return _from_list(label, items)


def from_pandas(label: str, column: Any) -> Cells:
    """Read a pandas Series. Narwhals has no view of one that mixes types, as a column of objects may."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_numpy(label, column.to_numpy())
    if dtype.kind in "mM":
        return from_narwhals(label, nw.from_native(column, series_only=True))
    categorical = dtype.name.startswith(("category", "dictionary"))
    if len(column) <= _FEW_ROWS and dtype.kind in "OU":
        return _from_list(label, column.tolist(), categorical)
    try:
        index, values = column.factorize()
    except (TypeError, NotImplementedError):  # cells that cannot be hashed
        return _from_list(label, column.tolist(), categorical)
    values = values.to_numpy() if dtype.kind in "biuf" else _scalars(label, values.tolist())
    return Cells(label, values, index, categorical=categorical)


def from_narwhals(label: str, column: "nw.Series[Any]") -> Cells:
    """Read a column of Polars, PyArrow or whatever else Narwhals knows."""
    dtype = column.dtype
    categorical = dtype in (nw.Categorical, nw.Enum)
    is_text = categorical or dtype == nw.String
    in_numpy = dtype.is_numeric() or dtype in (nw.Boolean, nw.Datetime, nw.Date, nw.Duration)
    if not (len(column) > _FEW_ROWS if is_text else in_numpy) or dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        return _from_list(label, column.to_list(), categorical)

    # With nulls among them, integers would turn into floats and lose digits.
    gaps = column.is_null().to_numpy() if column.null_count() else None
    present = column if gaps is None else column.drop_nulls()
    if not len(present):
        return Cells(label, np.empty(0), np.full(len(column), -1))
    if is_text:
        present = present.cast(nw.String)
        texts = present.unique().to_list()
        places = present.replace_strict(texts, range(len(texts)), return_dtype=nw.Int64).to_numpy()
        index = places if gaps is None else _around(gaps, places)
        return Cells(label, np.array(texts, object), index, categorical=categorical)

    aware = isinstance(dtype, nw.Datetime) and dtype.time_zone is not None
    if aware:
        present = present.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    elif dtype == nw.Date:
        present = present.cast(nw.Datetime("us"))
    return Cells(label, present.to_numpy(), None if gaps is None else _around(gaps, np.arange(len(present))), aware)


def _around(gaps: Vector, places: Vector) -> Vector:
    index = np.full(len(gaps), -1, np.intp)
    index[~gaps] = places
    return index


def _from_list(label: str, items: list[Any], categorical: bool = False) -> Cells:
    try:
        places = {item: place for place, item in enumerate(dict.fromkeys(items))}
    except TypeError:  # cells that cannot be hashed
        return Cells(label, _scalars(label, items), categorical=categorical)
    index = np.fromiter(map(places.__getitem__, items), np.intp, len(items))
    return Cells(label, _scalars(label, places), index, categorical=categorical)


def _scalars(label: str, items: Iterable[Any]) -> Vector:
    return np.array([item if type(item) in (str, int) else _scalar(label, item) for item in items], object)


def _scalar(label: str, item: Any) -> Any:
    """Reduce a cell to a number, text or None. Dates and times become text, and are parsed like any other."""
    if isinstance(item, np.timedelta64):
        item = item.astype("m8[us]").item()
    if isinstance(item, float | int | np.floating | np.integer | np.bool_):
        return item if item == item else None
    if isinstance(item, Decimal):
        return int(item) if item.is_finite() and item == int(item) else _scalar(label, float(item))
    if isinstance(item, complex | np.complexfloating):
        raise ArgumentError(f"Complex data not supported. {label} holds {item}: split it into two real columns.")
    if isinstance(item, dict | list | set | tuple | np.ndarray):
        raise ArgumentError(
            f"{label} holds {reprlib.repr(item)}, but each cell of the argument must be a string, a number or a date. "
            "Split the column into columns of single values, or drop it."
        )
    text = item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item)
    return None if item is None or text in ("<NA>", "NaT") else text
