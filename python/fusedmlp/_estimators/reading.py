"""Checking an estimator's X by scikit-learn's conventions."""

import contextlib
import math
from functools import partial
from itertools import zip_longest
from typing import Any

import narwhals
import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from fusedmlp import _devices
from fusedmlp._errors import ArgumentError, warn_caller
from fusedmlp._estimators.input_matrix import DeviceMatrix, InputMatrix, LargeFrame, SparseMatrix
from fusedmlp._utils import arrays, frames
from fusedmlp._utils.arrays import BLOCK_VALUES, FLOAT64

_REMEDY = "Use TabularClassifier or TabularRegressor, which read text and dates, or encode them as numbers first."


def read_matrix(estimator: Any, name: str, X: Any, *, reset: bool = False) -> InputMatrix:
    """Check X's form. Record its columns on the estimator if `reset`, and else compare them with the record."""
    matrix = read_form(name, X, estimator.device)
    fitted_names = vars(estimator).get("feature_names_in_")
    # The early returns cover the usual cases, since scikit-learn's checks cost many times the prediction of a row.
    if matrix.native is None and reset:
        estimator.n_features_in_ = matrix.shape[1]
        vars(estimator).pop("feature_names_in_", None)
        return matrix
    if matrix.native is None and matrix.shape[1] == estimator.n_features_in_:
        if fitted_names is not None:  # It starts as scikit-learn's does, for the sake of people's filters.
            warn_caller(
                f"{name} does not have valid feature names, but {type(estimator).__name__} was fitted with "
                "feature names. Its columns are taken in the order of feature_names_in_."
            )
        return matrix
    library = frames.library_of(X)
    if library and not reset:
        expected = list(range(estimator.n_features_in_)) if fitted_names is None else fitted_names.tolist()
        if (X.columns.tolist() if library == "pandas" else X.columns) == expected:
            return matrix

    if name != "X" and matrix.shape[1] != estimator.n_features_in_:
        raise ArgumentError(f"{name} must have X's {estimator.n_features_in_} columns, but has {matrix.shape[1]}.")
    names = [] if matrix.native is None or library == "pandas" else matrix.frame.columns
    # Older versions of scikit-learn miss the names of other frames than pandas', and would take any order.
    if names and not reset and fitted_names is not None:
        _require_same_names(name, names, fitted_names.tolist())
        return matrix
    validate_data(estimator, matrix.as_given(None), reset=reset, skip_check_array=True)
    if names and reset:
        estimator.feature_names_in_ = np.array(names, object)
    return matrix


def read_form(name: str, X: Any, device: str) -> InputMatrix:
    """Check X's form alone."""
    if type(X) is not np.ndarray and isinstance(X, list | tuple):
        with contextlib.suppress(TypeError, ValueError):  # `_numbers` says what is wrong.
            X = np.asarray(X)
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf" and X.itemsize <= 8:
        return InputMatrix(name, X.shape, X)
    if arrays.is_sparse(X):
        return _whole(name, X)
    if frames.library_of(X) or narwhals.dependencies.is_into_dataframe(X):
        return _read_frame(name, X)
    if arrays.gpu_holding(X) is None:
        return _whole(name, X)
    matrix = _devices.numeric(name, X, device)
    arrays.require_shape(name, matrix, max((1, *matrix.shape[-1:])))
    return DeviceMatrix(name, matrix.shape, matrix, device=device)


def _require_same_names(name: str, given: list[str], fitted: list[str]) -> None:
    for at, (found, wanted) in enumerate(zip_longest(given, fitted)):
        if found != wanted:
            raise ArgumentError(
                f"The feature names of {name} must be those of the fit, in the same order, but column {at} is "
                f"{found!r} where it was {wanted!r}."
            )


def _whole(name: str, X: Any, frame: Any = None) -> InputMatrix:
    # Nothing may follow a CSR matrix's indices before `as_csr` has checked them.
    is_csr = arrays.is_sparse(X) and X.format == "csr" and X.ndim == 2 and 0 not in X.shape
    matrix = X if is_csr else _numbers(name, X, frame)
    native = None if frame is None else X
    if arrays.is_sparse(matrix):
        csr = arrays.as_csr(name, matrix, _float_type(matrix))
        if not (matrix.has_canonical_format and matrix.dtype == csr.values.dtype and len(matrix.data) == matrix.nnz):
            starts = csr.starts.astype(np.int32) if csr.starts[-1] < 2**31 else csr.starts  # or SciPy widens indices
            matrix = type(matrix)((csr.values, csr.indices[: len(csr.values)], starts), shape=csr.shape)
        return SparseMatrix(name, matrix.shape, matrix, native)
    return InputMatrix(name, matrix.shape, matrix, native)


def _float_type(matrix: Any) -> np.dtype[Any]:
    return np.dtype(np.float32) if matrix.dtype == np.float32 else FLOAT64


def _read_frame(name: str, X: Any) -> InputMatrix:
    if frames.library_of(X) and 0 < math.prod(X.shape) <= BLOCK_VALUES and (matrix := frames.numbers_in(X)) is not None:
        return InputMatrix(name, matrix.shape, matrix, X)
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
            return LargeFrame(name, frame.shape, partial(_numbers, name, frame=frame), X)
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
