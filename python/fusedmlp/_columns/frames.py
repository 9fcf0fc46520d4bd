"""The shape and the headings of whatever was passed as a table, and finding columns in it."""

import reprlib
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np

from fusedmlp._columns import cells, spelling
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import checks


@dataclass(frozen=True)
class Frame:
    """A table whose columns have not been read yet."""

    name: str
    rows: int
    width: int
    headings: tuple[str, ...] | None
    _read: Callable[[cells.Origin, int], cells.Cells]
    first_row: Callable[[], Sequence[Any]]  # returns its cells, in which an integer may have become a float

    @cached_property
    def is_named(self) -> bool:
        """Whether there are headings, other than the 0, 1, 2... that pandas gives to an array."""
        return self.headings is not None and any(heading != str(i) for i, heading in enumerate(self.headings))

    def column(self, position: int, may_hold_vectors: bool = False) -> cells.Cells:
        """Read one column."""
        key = self.headings[position] if self.headings and self.is_named else position
        column = self._read(cells.Origin(self.name, key), position)
        return column if may_hold_vectors else column.single()

    def find(self, wanted: Sequence[str], known: Sequence[str]) -> list[int]:
        """Find columns by heading: exactly, or else tidied, among those that are not exactly another `known` one."""
        exact: dict[str, list[int]] = {}
        for position, heading in enumerate(self.headings or ()):
            exact.setdefault(heading, []).append(position)
        loose: dict[str, list[int]] = {}
        if not exact.keys() >= set(wanted):
            for heading in exact.keys() - set(known):
                loose.setdefault(_tidy(heading), []).extend(exact[heading])
        # Two headings that tidy alike cannot both claim one column, so the first uses it up.
        found = [exact.get(heading) or loose.pop(_tidy(heading), []) for heading in wanted]

        if absent := [heading for heading, positions in zip(wanted, found, strict=True) if not positions]:
            self.require_split()
            raise ArgumentError(
                f"{self.name} lacks the column{'s' * (len(absent) > 1)} {listed(absent)}. "
                f"Its columns are {listed(self.headings or ())}."
            )
        for heading, positions in zip(wanted, found, strict=True):
            if len(positions) > 1:
                raise ArgumentError(f"{self.name} has {len(positions)} columns named {heading!r}. Rename or drop one.")
        return [positions[0] for positions in found]

    def require_split(self) -> None:
        """Refuse a file that was read with the wrong separator, and so has its whole header as one heading."""
        if self.headings is None or self.width != 1:
            return
        heading = self.headings[0]
        for separator, least in ((";", 1), ("\t", 1), ("|", 2), (",", 2)):
            if heading.count(separator) >= least:
                raise ArgumentError(
                    f"{self.name} has the single column {reprlib.repr(heading)}, which looks like a whole header. "
                    f"Read the file with sep={separator!r}, or rename the column."
                )


def open_frame(name: str, X: Any) -> Frame:
    """Take a data frame, an array, a list of rows or of dicts, or a dict as one row."""
    if hasattr(type(X), "toarray"):
        raise ArgumentError(f"Sparse data was passed for {name}, but dense data is required. Pass {name}.toarray().")
    if isinstance(X, Mapping):
        if X and all(isinstance(value, Sized) and not isinstance(value, str | bytes) for value in X.values()):
            raise ArgumentError(
                f"{name} is a dict of columns, but a dict is one row. Pass pandas.DataFrame({name}), or [{name}] if it "
                "is one row of vectors."
            )
        return _from_records(name, [X])
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return _from_records(name, X)
    if isinstance(X, list | np.ndarray):  # Asking Narwhals would show in the time of one row.
        return _from_matrix(name, X)
    if nw.dependencies.is_pandas_dataframe(X):
        headings = X.columns.tolist()
        repeats = len(set(headings)) < len(headings)
        return Frame(
            name,
            len(X),
            len(headings),
            tuple(map(str, headings)),
            # By heading is several times faster.
            lambda origin, i: cells.from_pandas(origin, X.iloc[:, i] if repeats else X[headings[i]]),
            lambda: X.iloc[0].tolist(),
        )
    if nw.dependencies.is_polars_lazyframe(X):
        raise ArgumentError(f"{name} is a LazyFrame. Pass {name}.collect().")
    if nw.dependencies.is_into_dataframe(X):
        try:
            frame = nw.from_native(X, eager_only=True)
        except nw.exceptions.DuplicateError as error:
            raise ArgumentError(f"{name} has columns of the same name. Rename or drop one. {error}") from None
        names = tuple(frame.columns)
        return Frame(
            name,
            len(frame),
            len(names),
            names,
            lambda origin, i: cells.from_narwhals(origin, frame.get_column(names[i])),
            lambda: frame.row(0),
        )
    return _from_matrix(name, X)


def _from_matrix(name: str, X: Any) -> Frame:
    matrix = _matrix(name, X)
    return Frame(
        name,
        len(matrix),
        matrix.shape[1],
        None,
        lambda origin, i: cells.from_numpy(origin, matrix[:, i]),
        # As Python's own objects, dates and masked cells would change their meaning.
        lambda: matrix[0].tolist() if type(matrix) is np.ndarray and matrix.dtype.char in "Od" else list(matrix[0]),
    )


def _from_records(name: str, records: Sequence[Any]) -> Frame:
    """Take a dict for each row. A key that only some of them have is missing from the others, as in pandas."""
    found: dict[Any, Any] = {}
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            checks.refuse(f"{name}[{row}]", record, f"a dict, as {name}[0] is")
        found.update(record)
    keys = list(found)

    def read(origin: cells.Origin, position: int) -> cells.Cells:
        key = keys[position]
        return cells.from_numpy(origin, np.fromiter((record.get(key) for record in records), object, len(records)))

    return Frame(name, len(records), len(keys), tuple(map(str, keys)), read, lambda: list(map(records[0].get, keys)))


def open_column(name: str, values: Any) -> cells.Cells:
    """Take a series, a 1D array or a list."""
    origin = cells.Origin(name)
    if nw.dependencies.is_pandas_series(values):
        return cells.from_pandas(origin, values).single()
    if nw.dependencies.is_into_series(values):
        return cells.from_narwhals(origin, nw.from_native(values, series_only=True)).single()
    return cells.from_numpy(origin, np.asanyarray(values, object if isinstance(values, Sequence) else None)).single()


def _matrix(name: str, X: Any) -> cells.Vector:
    # Left to itself, NumPy would turn the numbers of a mixed row into text.
    dtype = object if isinstance(X, Sequence) else None
    matrix = X if isinstance(X, np.ma.MaskedArray) else np.asarray(X, dtype)
    if matrix.ndim == 0:
        checks.refuse(name, X, "a data frame, a 2D array, or a list of rows or of dicts")
    if matrix.ndim == 1 and len(matrix) and checks.is_sequence(matrix[0]):
        raise ArgumentError(f"The rows of {name} differ in length. Put None where a value is missing.")
    if matrix.ndim != 2:
        raise ArgumentError(
            f"{name} must be a data frame or a 2D array, but has shape {matrix.shape}. Reshape your data: "
            "frame.iloc[[i]] or array.reshape(1, -1) for one row, frame[[name]] or array.reshape(-1, 1) for one "
            "column."
        )
    return matrix


def _tidy(heading: str) -> str:
    # The prefix is a byte order mark, decoded as Latin-1.
    return spelling.tidy(heading.removeprefix("\xef\xbb\xbf")).casefold()


def listed(headings: Sequence[str | int], most: int = 10) -> str:
    """Name some columns in a message."""
    return ", ".join(map(repr, headings[:most])) + (f" and {len(headings) - most} more" if len(headings) > most else "")
