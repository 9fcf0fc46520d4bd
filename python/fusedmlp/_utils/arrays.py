"""Users' matrices, checked and brought into a form that a backend reads. Large ones are not copied."""

import mmap
import numbers
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._utils import frames
from fusedmlp._utils.typing import Array

FLOAT64 = np.dtype(np.float64)
BLOCK_VALUES = 1 << 20  # converted or predicted at a time, so that temporaries do not grow with the rows
FINITE_REMEDY = "Fill in or drop missing values (NaN), and rescale huge ones."
SPARSE_ON_A_GPU = "Sparse input runs only on the CPU. Pass X.toarray(), or use device='cpu'."
_ONE_DIMENSION_REMEDY = "Use X.reshape(1, -1) for one row, or X.reshape(-1, 1) for one column."
_DLPACK_CUDA = (2, 13)  # a GPU's own memory, and managed memory
_SCAN_ELEMENTS = 1 << 17  # at a time, so that a scan's temporaries stay in the cache


@dataclass(frozen=True, slots=True)
class Csr:
    """Compressed sparse rows: finite values of the network's float type, int32 indices and int64 starts."""

    values: Array
    indices: Array
    starts: Array
    shape: tuple[int, int]


@dataclass(slots=True)
class View:
    """Some rows of a dense matrix, each value read as ``(value - offset) * factor`` in float64. It is never copied.

    On a GPU, unscaled views of one array object share an upload for as long as a problem over one of them lives, and
    see no change to it meanwhile. So give a call's problems a ``matrix.view()`` of what a user may change.
    """

    matrix: Array
    rows: Array | None = None  # int64; None for all
    offset: Array | None = None  # float64, one for each column; None, with `factor`, for no scaling
    factor: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chosen rows, and of columns."""
        return len(self.matrix if self.rows is None else self.rows), self.matrix.shape[1]

    def read(self, first: int, end: int, dtype: np.dtype[Any]) -> Array:
        """Return some consecutive rows of the view as a C-ordered array, rounded as a backend would round them."""
        block = self.matrix[first:end] if self.rows is None else self.matrix[self.rows[first:end]]
        if self.offset is not None:
            with np.errstate(over="ignore", under="ignore"):
                block = block - self.offset
                block *= self.factor
        return cast(block, dtype)


Inputs = Array | Csr | View


def numeric(name: str, value: Any, remedy: str = "Fill in missing values, and convert or encode the rest.") -> Array:
    """Return an array of booleans, integers or floats of up to 64 bits."""
    if type(value) is not np.ndarray:
        if is_sparse(value):
            raise ArgumentError(f"{name} must be dense, but is a sparse matrix. Pass {name}.toarray().")
        if isinstance(value, np.ndarray) and np.any(mask := getattr(value, "mask", False)):
            raise ArgumentError(f"{place(name, np.argwhere(mask)[0])} is masked. Fill in or drop the missing values.")
        try:
            value = np.asarray(frames.values_of(value) if frames.library_of(value) else value)
        except (TypeError, ValueError) as error:
            if (index := gpu_holding(value)) is not None:
                raise ArgumentError(
                    f"{name} is on 'cuda:{index}', but is needed on the host. Copy it there, or pass "
                    f"device='cuda:{index}' if this call takes a device."
                ) from None
            raise ArgumentError(f"{name} must be an array with rows of one length, but: {error}") from None
    array: Array = value
    if array.dtype.kind == "O":
        return _from_objects(name, array, remedy)
    if array.dtype.kind not in "biuf":
        first = f", such as {array.flat[0].item()!r}" if array.size else ""
        raise ArgumentError(f"{name} must hold real numbers, but holds {array.dtype}{first}. {remedy}")
    return cast(array, np.dtype(np.float64)) if array.dtype.char == "g" else array


def _from_objects(name: str, array: Array, remedy: str) -> Array:
    from decimal import Decimal  # here, since few programs need it and every one would pay for the import

    # NumPy alone would parse text, count the days of dates and drop imaginary parts.
    kinds = {
        kind
        for kind in set(map(type, array.flat))
        if not issubclass(kind, numbers.Real | Decimal | np.bool_) or issubclass(kind, np.timedelta64)
    }
    if kinds:
        index, item = next((index, item) for index, item in np.ndenumerate(array) if type(item) in kinds)
        raise ArgumentError(f"{place(name, index)} must be a number, but is {item!r:.60}. {remedy}")
    try:
        return array.astype(np.float64)
    except (OverflowError, ValueError) as error:
        raise ArgumentError(f"{name} holds a number that is no float: {error}. {FINITE_REMEDY}") from None


def cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """Return an aligned, C-ordered array of this type. What does not fit becomes infinite."""
    if array.dtype is dtype and array.flags.carray:  # `errstate` would take most of the time for a small array.
        return array
    with np.errstate(over="ignore", under="ignore"):
        return array.astype(dtype, order="C", copy=not array.flags.aligned)


def compact_copy(matrix: Array, dtype: np.dtype[Any]) -> Array:
    """Return a C-ordered copy in `dtype`, or in the matrix's own type if that is narrower."""
    compact = cast(matrix, matrix.dtype if matrix.itemsize < dtype.itemsize else dtype)
    return compact.copy() if compact is matrix else compact


def is_sparse(value: object) -> bool:
    """Tell a SciPy sparse matrix, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def gpu_holding(value: Any) -> int | None:
    """Return the number of the GPU that holds an array, if one does, without importing its library."""
    if not hasattr(type(value), "__dlpack_device__"):
        return None
    kind, index = value.__dlpack_device__()
    return int(index) if kind in _DLPACK_CUDA else None


def place(name: str, index: Any) -> str:
    """Spell an element as code would, such as ``X[3, 1]``."""
    return f"{name}[{', '.join(str(i) for i in index)}]" if len(index) else name


def require(name: str, array: Array, holds: Callable[[Array], Array], expected: str, remedy: str = "") -> None:
    """Raise for the first element of which `holds` is false."""
    rows = max(1, _SCAN_ELEMENTS * len(array) // max(array.size, 1))
    for first in range(0, len(array), rows):
        good = holds(array[first : first + rows])
        if not good.all():
            index = np.argwhere(~good)[0]
            index[0] += first
            raise ArgumentError(f"{place(name, index)} must be {expected}, but is {array[*index]}. {remedy}".rstrip())


def require_finite(name: str, array: Inputs, dtype: np.dtype[Any]) -> None:
    """Raise for the first element of a plain array that is NaN or infinite, or would be in `dtype`."""
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
        return
    narrowing = array.dtype.itemsize > dtype.itemsize
    holds = (lambda block: np.isfinite(cast(block, dtype))) if narrowing else np.isfinite
    require(name, array, holds, f"finite in float{8 * dtype.itemsize}", FINITE_REMEDY)


def as_inputs(name: str, value: Any, columns: int, dtype: np.dtype[Any]) -> Inputs:
    """Check the shape and type of an input matrix. Dense values are left to `require_finite`."""
    sparse = type(value) is not np.ndarray and is_sparse(value)
    matrix = value if sparse else numeric(name, value)
    require_shape(name, matrix, columns)
    return as_csr(name, matrix, dtype) if sparse else matrix


def require_shape(name: str, matrix: Any, columns: int) -> None:
    """Refuse anything but a matrix with some rows and this many columns."""
    if matrix.ndim != 2:
        remedy = "Flatten each row: X.reshape(len(X), -1)." if matrix.ndim > 2 else _ONE_DIMENSION_REMEDY
        raise ArgumentError(f"{name} must have shape (rows, {columns}), but has shape {matrix.shape}. {remedy}")
    if matrix.shape[0] == 0:
        raise ArgumentError(f"{name} has no rows: its shape is {matrix.shape}. Pass at least one.")
    if matrix.shape[1] != columns:
        raise ArgumentError(
            f"{name} must have {columns} columns, one for each of the network's inputs, but has shape {matrix.shape}."
        )


def as_csr(name: str, matrix: Any, dtype: np.dtype[Any]) -> Csr:
    """Check a SciPy sparse matrix in full."""
    matrix = matrix.tocsr()
    starts, indices = matrix.indptr, matrix.indices
    if (
        len(starts) != matrix.shape[0] + 1
        or starts[0] != 0
        or starts[-1] > min(len(indices), len(matrix.data))
        or (starts[1:] < starts[:-1]).any()
        or (starts[-1] and not 0 <= indices[: starts[-1]].min() <= indices[: starts[-1]].max() < matrix.shape[1])
    ):
        raise ArgumentError(f"{name} is a damaged sparse matrix: its indices do not fit its shape {matrix.shape}.")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    starts = np.ascontiguousarray(matrix.indptr, np.int64)
    values = cast(numeric(name, matrix.data[: starts[-1]]), dtype)
    if not (finite := np.isfinite(values)).all():
        entry = np.argmin(finite)
        where = place(name, (np.searchsorted(starts, entry, side="right") - 1, matrix.indices[entry]))
        raise ArgumentError(f"{where} must be finite in {dtype}, but is {matrix.data[entry]}. {FINITE_REMEDY}")
    return Csr(values, np.ascontiguousarray(matrix.indices, np.int32), starts, matrix.shape)


def has_scattered_rows(matrix: Array) -> bool:
    """Tell a column-ordered matrix in memory, whose shuffled rows would cost a cache miss an element."""
    if matrix.shape[1] == 1 or abs(matrix.strides[1]) <= 2 * matrix.itemsize:
        return False
    owner: object = matrix
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return not isinstance(owner, mmap.mmap)  # A file may be larger than the memory, so it is not for copying.
