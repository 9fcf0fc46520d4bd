"""An estimator's X, checked by scikit-learn's conventions and read without needless copies."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import narwhals
import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from fusedmlp import _devices
from fusedmlp._cpu.model import is_surely_finite
from fusedmlp._errors import ArgumentError, warn_caller
from fusedmlp._utils import arrays, frames
from fusedmlp._utils.typing import Array

BLOCK_VALUES = 1 << 20  # converted or predicted at a time, so that temporaries do not grow with the rows

FLOAT64 = np.dtype(np.float64)
_FLOATS = (FLOAT64, np.dtype(np.float32))
_REMEDY = "Encode text and dates as numbers first, for example in a ColumnTransformer."


@dataclass(slots=True)
class Table:
    """A matrix of numbers that may yet hold NaN."""

    name: str
    shape: tuple[int, int]
    matrix: Any  # an array or a checked CSR matrix; None for a large frame, which is converted a block at a time
    native: Any = None  # X, if that is a data frame
    is_sparse: bool = False
    on_gpu: Any = None  # in place of `matrix`, a CuPy array

    @property
    def frame(self) -> Any:
        """Narwhals' view of X, if that is a data frame."""
        return None if self.native is None else narwhals.from_native(self.native, eager_only=True)

    def blocks(self, rows: int | None = None) -> Iterator[tuple[int, Any]]:
        """Yield each block of this many rows with its first row's index. By default a whole matrix is one block.

        They are on the host, wherever the table is.
        """
        total, columns = self.shape
        if self.matrix is None:  # Half the usual, since pandas copies a block of mixed types twice.
            rows = min(rows or total, max(BLOCK_VALUES // 2 // columns, 1))
        elif rows is None or rows >= total:
            yield 0, self.matrix
            return
        frame = self.frame
        for first in range(0, total, rows):
            span = slice(first, first + rows)
            if self.on_gpu is not None:
                yield first, self.on_gpu[span].get()
            elif self.matrix is None:
                yield first, _numbers(self.name, frame[span].to_native(), frame)
            else:
                yield first, self.matrix[span]

    def take(self, rows: Array) -> Any:
        """Return a few rows as a matrix on the host."""
        if self.on_gpu is not None:
            return self.as_given(rows).get()
        return _numbers(self.name, self.as_given(rows), self.frame) if self.matrix is None else self.matrix[rows]

    def as_given(self, rows: Array | None) -> Any:
        """Return these rows, or all, in a form that the estimator's `predict` takes."""
        if self.on_gpu is not None:
            unscaled = np.zeros(self.shape[1]), np.ones(self.shape[1])
            dtype = np.result_type(self.on_gpu.dtype, np.float32)
            return self.on_gpu if rows is None else _devices.read_view(self.on_gpu, rows, *unscaled, dtype)
        if self.native is None:
            return self.matrix if rows is None else self.matrix[rows]
        return self.native if rows is None else self.frame[rows].to_native()

    def require_finite(self, dtype: np.dtype[Any], n_threads: int | None) -> None:
        """Raise for the first value that is NaN or infinite, or would be in `dtype`."""
        if self.is_sparse:
            if dtype.itemsize < self.matrix.dtype.itemsize:
                arrays.as_csr(self.name, self.matrix, dtype)
            return
        whole = self.matrix
        if whole is not None and (whole.dtype.kind != "f" or is_surely_finite(whole, dtype, n_threads)):
            return
        for first, block in self.blocks(max(BLOCK_VALUES // self.shape[1], 1)):
            if not (finite := np.isfinite(arrays.cast(block, dtype))).all():
                row, column = np.argwhere(~finite)[0]
                heading = "" if self.frame is None else f", in column {self.frame.columns[column]!r},"
                raise ArgumentError(
                    f"{arrays.place(self.name, (first + row, column))}{heading} must be finite in {dtype}, "
                    f"but is {block[row, column]}. {arrays.FINITE_REMEDY}"
                )


def as_floats(matrix: Array) -> Array:
    """Return a dense matrix as float32 or float64, in the machine's own byte order and alignment."""
    return matrix if matrix.dtype in _FLOATS and matrix.flags.aligned else matrix.astype(FLOAT64)


def read_table(estimator: Any, name: str, X: Any, *, reset: bool = False) -> Table:
    """Check X's form. Record its columns on the estimator if `reset`, and else compare them with the record."""
    table, fitted_names = _read(name, X, estimator.device), vars(estimator).get("feature_names_in_")
    # The early returns find all that scikit-learn would, whose checks cost many times the prediction of a row.
    if table.native is None and reset:
        estimator.n_features_in_ = table.shape[1]
        vars(estimator).pop("feature_names_in_", None)
        return table
    if table.native is None and table.shape[1] == estimator.n_features_in_:
        if fitted_names is not None:  # It starts as scikit-learn's does, for the sake of people's filters.
            warn_caller(
                f"{name} does not have valid feature names, but {type(estimator).__name__} was fitted with "
                "feature names. Its columns are taken in the order of feature_names_in_."
            )
        return table
    library = frames.library_of(X)
    if library and not reset:
        expected = list(range(estimator.n_features_in_)) if fitted_names is None else fitted_names.tolist()
        if (X.columns.tolist() if library == "pandas" else X.columns) == expected:
            return table

    if name != "X" and table.shape[1] != estimator.n_features_in_:
        raise ArgumentError(f"{name} must have X's {estimator.n_features_in_} columns, but has {table.shape[1]}.")
    names = [] if table.native is None or library == "pandas" else table.frame.columns
    # Older versions of scikit-learn miss the names of other frames than pandas', and would take any order.
    if names and not reset and fitted_names is not None:
        _require_same_names(name, names, fitted_names.tolist())
        return table
    validate_data(estimator, table.as_given(None), reset=reset, skip_check_array=True)
    if names and reset:
        estimator.feature_names_in_ = np.array(names, object)
    return table


def _read(name: str, X: Any, device: str) -> Table:
    if type(X) is not np.ndarray and isinstance(X, list | tuple):
        with contextlib.suppress(TypeError, ValueError):  # `_numbers` says what is wrong.
            X = np.asarray(X)
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf" and X.itemsize <= 8:
        return Table(name, X.shape, X)
    if arrays.is_sparse(X):
        return _whole(name, X)
    if frames.library_of(X) or narwhals.dependencies.is_into_dataframe(X):
        return _read_frame(name, X)
    if arrays.gpu_holding(X) is None:
        return _whole(name, X)
    matrix = _devices.numeric(name, X, device)
    arrays.require_shape(name, matrix, max((1, *matrix.shape[-1:])))
    return Table(name, matrix.shape, None, on_gpu=matrix)


def _require_same_names(name: str, given: list[str], fitted: list[str]) -> None:
    for at, (found, wanted) in enumerate(zip_longest(given, fitted)):
        if found != wanted:
            raise ArgumentError(
                f"The feature names of {name} must be those of the fit, in the same order, but column {at} is "
                f"{found!r} where it was {wanted!r}."
            )


def _whole(name: str, X: Any, frame: Any = None) -> Table:
    # Nothing may follow a CSR matrix's indices before `as_csr` has checked them.
    is_csr = arrays.is_sparse(X) and X.format == "csr" and X.ndim == 2 and 0 not in X.shape
    matrix = X if is_csr else _numbers(name, X, frame)
    if is_sparse := arrays.is_sparse(matrix):
        csr = arrays.as_csr(name, matrix, _float_type(matrix))
        if not (matrix.has_canonical_format and matrix.dtype == csr.values.dtype and len(matrix.data) == matrix.nnz):
            starts = csr.starts.astype(np.int32) if csr.starts[-1] < 2**31 else csr.starts  # or SciPy widens indices
            matrix = type(matrix)((csr.values, csr.indices[: len(csr.values)], starts), shape=csr.shape)
    return Table(name, matrix.shape, matrix, None if frame is None else X, is_sparse)


def _float_type(matrix: Any) -> np.dtype[Any]:
    return np.dtype(np.float32) if matrix.dtype == np.float32 else FLOAT64


def _read_frame(name: str, X: Any) -> Table:
    if frames.library_of(X) and 0 < math.prod(X.shape) <= BLOCK_VALUES and (matrix := frames.numbers_in(X)) is not None:
        return Table(name, matrix.shape, matrix, X)
    frame = narwhals.from_native(X, eager_only=True)
    head = frame[:2].to_native()
    for heading, dtype in frame.schema.items() if frames.numbers_in(head) is None else ():
        # Left to NumPy, a missing date would become the smallest integer.
        if dtype.is_temporal() or (dtype in (narwhals.Categorical, narwhals.Enum) and _holds_dates(frame[:1], heading)):
            raise ArgumentError(f"Column {heading!r} of {name} must hold numbers, but holds dates or times. {_REMEDY}")
    if math.prod(frame.shape) > BLOCK_VALUES:
        # Two conversions share memory only if neither is a copy.
        once, again = (_numbers(name, head, frame) for _ in range(2))
        if not arrays.is_sparse(once) and not np.may_share_memory(once, again):
            return Table(name, frame.shape, None, X)
    return _whole(name, X, frame)


def _holds_dates(frame: Any, heading: str) -> bool:
    return np.asarray(frame.get_column(heading).to_native()).dtype.kind in "mM"


def _numbers(name: str, X: Any, frame: Any) -> Any:
    """Return a dense or CSR matrix with at least one row and one column. X is `frame`, if any, or part of it."""
    if (matrix := frames.numbers_in(X)) is not None and matrix.size:
        return matrix
    dtype: Any = [np.float64, np.float32]
    try:
        X = np.asarray(X) if isinstance(X, list | tuple) else X
        if isinstance(X, np.ndarray) and X.dtype.kind in "biufmM":
            X, dtype = arrays.numeric(name, X, _REMEDY), None  # which refuses dates and masked values
        return check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False, input_name=name)
    except ArgumentError:
        raise
    except (TypeError, ValueError) as error:
        for column in () if frame is None else frame.iter_columns():
            try:
                column.to_numpy().astype(np.float64)
            except (TypeError, ValueError) as cause:
                raise ArgumentError(f"Column {column.name!r} of {name} must hold numbers: {cause}. {_REMEDY}") from None
        raise ArgumentError(f"{name} must be a matrix of numbers: {error}") from None
