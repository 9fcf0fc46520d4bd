"""An estimator's X, checked by scikit-learn's conventions and read without needless copies."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from fusedmlp import _arrays
from fusedmlp._architecture import Array
from fusedmlp._cpu.model import is_surely_finite
from fusedmlp._errors import ArgumentError

BLOCK_VALUES = 1 << 20  # converted or predicted at a time, so that temporaries do not grow with the rows

FLOAT64 = np.dtype(np.float64)
_REMEDY = "Encode text and dates as numbers first, for example in a ColumnTransformer."


@dataclass(slots=True)
class Table:
    """A matrix of numbers that may yet hold NaN."""

    name: str
    shape: tuple[int, int]
    matrix: Any  # an array or a checked CSR matrix; None for a large frame, which is converted a block at a time
    frame: Any = None  # the data frame, if X is one
    is_sparse: bool = False

    def blocks(self, rows: int | None = None) -> Iterator[tuple[int, Any]]:
        """Yield each block of this many rows with its first row's index. By default a whole matrix is one block."""
        total, columns = self.shape
        if self.matrix is None:
            rows = min(rows or total, max(BLOCK_VALUES // columns, 1))
        elif rows is None or rows >= total:
            yield 0, self.matrix
            return
        for first in range(0, total, rows):
            span = slice(first, first + rows)
            yield first, _numbers(self.name, _rows_of(self.frame, span)) if self.matrix is None else self.matrix[span]

    def as_given(self, rows: Array | None) -> Any:
        """Return these rows, or all, in a form that the estimator's `predict` takes."""
        source = self.matrix if self.frame is None else self.frame
        return source if rows is None else _rows_of(source, rows)

    def require_finite(self, dtype: np.dtype[Any], n_threads: int | None) -> None:
        """Raise for the first value that is NaN or infinite, or would be in `dtype`."""
        if self.is_sparse:
            if dtype != FLOAT64:
                _arrays.as_csr(self.name, self.matrix, dtype)
            return
        whole = self.matrix
        if whole is not None and (whole.dtype.kind != "f" or is_surely_finite(whole, dtype, n_threads)):
            return
        for first, block in self.blocks(max(BLOCK_VALUES // self.shape[1], 1)):
            if not (finite := np.isfinite(_arrays.cast(block, dtype))).all():
                row, column = np.argwhere(~finite)[0]
                heading = "" if self.frame is None else f", in column {list(self.frame.columns)[column]!r},"
                raise ArgumentError(
                    f"{_arrays.place(self.name, (first + row, column))}{heading} must be finite in {dtype}, "
                    f"but is {block[row, column]}. {_arrays.FINITE_REMEDY}"
                )


def read_table(estimator: Any, name: str, X: Any, *, reset: bool = False) -> Table:
    """Check X's form. Record its columns on the estimator if `reset`, and else compare them with the record."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf" and X.itemsize <= 8:
        table = Table(name, X.shape, X)
        # This is all that scikit-learn would find, at many times the cost of predicting a row.
        if not reset and X.shape[1] == estimator.n_features_in_ and "feature_names_in_" not in vars(estimator):
            return table
    else:
        table = _read_frame(name, X) if hasattr(X, "columns") and hasattr(X, "dtypes") else _whole(name, X)
    names = None if table.frame is None else list(table.frame.columns)
    # Some versions of scikit-learn miss the names of some versions of Polars, and would take columns in any order.
    own_check = names is not None and not hasattr(X, "iloc") and all(isinstance(each, str) for each in names)
    if own_check and not reset and hasattr(estimator, "feature_names_in_"):
        _require_same_names(name, names or [], estimator.feature_names_in_.tolist())
        return table
    validate_data(estimator, table.as_given(None), reset=reset, skip_check_array=True)
    if own_check and reset:
        estimator.feature_names_in_ = np.array(names, object)
    return table


def _require_same_names(name: str, given: list[str], fitted: list[str]) -> None:
    if given != fitted:
        at, (found, wanted) = next(pair for pair in enumerate(zip_longest(given, fitted)) if len(set(pair[1])) > 1)
        raise ArgumentError(
            f"The feature names of {name} must be those of the fit, in the same order, but column {at} is "
            f"{found!r} where it was {wanted!r}."
        )


def _whole(name: str, X: Any, frame: Any = None) -> Table:
    if _arrays.is_sparse(X) and X.format == "csr":
        _arrays.as_csr(name, X, FLOAT64)  # before anything follows its indices
    matrix = _numbers(name, X)
    if is_sparse := _arrays.is_sparse(matrix):
        csr = _arrays.as_csr(name, matrix, FLOAT64)
        matrix = type(matrix)((csr.values, csr.indices[: len(csr.values)], csr.starts), shape=csr.shape)
    return Table(name, matrix.shape, matrix, frame, is_sparse)


def _read_frame(name: str, frame: Any) -> Table:
    for heading, dtype in zip(frame.columns, frame.dtypes, strict=True):
        # Left to NumPy, a missing date would become the smallest integer.
        if getattr(dtype, "kind", None) in ("m", "M"):
            raise ArgumentError(f"Column {heading!r} of {name} must hold numbers, but holds {dtype}. {_REMEDY}")
    if frame.shape[0] * frame.shape[1] > BLOCK_VALUES:
        # Two conversions share memory only if neither is a copy.
        head, again = (_numbers(name, _rows_of(frame, slice(2))) for _ in range(2))
        if not _arrays.is_sparse(head) and not np.may_share_memory(head, again):
            return Table(name, frame.shape, None, frame)
    return _whole(name, frame, frame)


def _numbers(name: str, X: Any) -> Any:
    """Return a dense or CSR matrix with at least one row and one column."""
    dtype: Any = [np.float64, np.float32]
    if isinstance(X, np.ndarray) and X.dtype.kind in "biufmM":
        X, dtype = _arrays.numeric(name, X, _REMEDY), None  # which refuses dates and masked values
    try:
        return check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False, input_name=name)
    except (TypeError, ValueError) as error:
        for heading in getattr(X, "columns", ()):
            try:
                np.asarray(X[heading]).astype(np.float64)
            except (TypeError, ValueError) as cause:
                raise ArgumentError(f"Column {heading!r} of {name} must hold numbers: {cause}. {_REMEDY}") from None
        raise ArgumentError(f"{name} must be a matrix of numbers: {error}") from None


def _rows_of(source: Any, rows: slice | Array) -> Any:
    return getattr(source, "iloc", source)[rows]
