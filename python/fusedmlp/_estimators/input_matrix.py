"""An estimator's X once its form has been checked: read a block of rows at a time, and copied only if it must be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import narwhals
import numpy as np

from fusedmlp import _devices
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._utils import arrays
from fusedmlp._utils.arrays import BLOCK_VALUES, FLOAT64, Inputs, View
from fusedmlp._utils.typing import Array

_FLOATS = (FLOAT64, np.dtype(np.float32))
# A column-ordered matrix trains faster from a compact copy. Above this size, it is copied only if it needs converting.
_MOST_OPTIONAL_COPY_BYTES = 32 << 20


@dataclass(slots=True)
class InputMatrix:
    """Numbers that may yet hold NaN. This class is for a NumPy array, and its subclasses are for the other forms."""

    name: str
    shape: tuple[int, int]
    values: Any
    native: Any = None  # X, if that is a data frame

    is_sparse: ClassVar[bool] = False
    is_array: ClassVar[bool] = True  # whether `values` is a NumPy array

    @property
    def frame(self) -> Any:
        """Narwhals' view of X, if that is a data frame."""
        return None if self.native is None else narwhals.from_native(self.native, eager_only=True)

    def blocks(self, rows: int) -> Iterator[tuple[int, Any]]:
        """Yield each block of at most this many rows, on the host, after the index of its first row."""
        for first in range(0, self.shape[0], rows):
            yield first, self.values if rows >= self.shape[0] else self.values[first : first + rows]

    def take(self, rows: Array) -> Any:
        """Return a few rows as a matrix on the host."""
        return self.values[rows]

    def sample(self, step: int) -> Array | None:
        """Return every so many rows as a NumPy array, or None if that would be slow."""
        sample: Array = self.values[::step]
        return sample

    def as_given(self, rows: Array | None) -> Any:
        """Return these rows, or all, in a form that the estimator's `predict` takes."""
        if self.native is None:
            return self.values if rows is None else self.values[rows]
        return self.native if rows is None else self.frame[rows].to_native()

    def require_finite(self, dtype: np.dtype[Any], n_threads: int | None) -> None:
        """Raise for the first value that is NaN or infinite, or would be in `dtype`."""
        if self.is_array and (
            self.values.dtype.kind != "f" or _devices.is_surely_finite(self.values, dtype, n_threads)
        ):
            return
        for first, block in self.blocks(max(BLOCK_VALUES // self.shape[1], 1)):
            if not (finite := np.isfinite(arrays.cast(block, dtype))).all():
                row, column = np.argwhere(~finite)[0]
                heading = "" if self.frame is None else f", in column {self.frame.columns[column]!r},"
                raise ArgumentError(
                    f"{arrays.place(self.name, (first + row, column))}{heading} must be finite in {dtype}, "
                    f"but is {block[row, column]}. {arrays.FINITE_REMEDY}"
                )

    def blocks_to_predict(self, rows: int) -> Iterator[tuple[int, Any]]:
        """As `blocks`, but each stays on the device where it lies."""
        return self.blocks(rows)

    def standardized(self, block: Any, scaling: Scaling, dtype: np.dtype[Any]) -> Inputs:
        """Return one of the `blocks_to_predict` as the network's inputs."""
        return scaling.view(block)

    def for_training(self, scaling: Scaling, subsets: list[Array | None], dtype: np.dtype[Any]) -> list[Inputs]:
        """Return some sets of rows as the network's inputs, with at most one copy of the matrix between them."""
        if self.is_array and not self._is_worth_copying(scaling):
            own = self.values.view()  # See `View`: the user may change the array before the next call.
            return [scaling.view(own, rows) for rows in subsets]
        copy = np.empty(self.shape, dtype)
        for first, block in self.blocks(max(BLOCK_VALUES // 8 // self.shape[1], 64) if self.is_array else len(copy)):
            copy[first : first + len(block)] = scaling.view(block).read(0, len(block), dtype)
        return [View(copy, rows) for rows in subsets]

    def _is_worth_copying(self, scaling: Scaling) -> bool:
        values = self.values
        usable_as_it_is = scaling.is_identity and values.dtype == np.float32
        if len(scaling.placeholders):
            return True
        return arrays.has_scattered_rows(values) and not (usable_as_it_is and values.nbytes > _MOST_OPTIONAL_COPY_BYTES)


@dataclass(slots=True)
class SparseMatrix(InputMatrix):
    """`values` is a checked CSR matrix."""

    is_sparse = True
    is_array = False

    def sample(self, step: int) -> None:
        return None

    def require_finite(self, dtype: np.dtype[Any], n_threads: int | None) -> None:
        if dtype.itemsize < self.values.dtype.itemsize:
            arrays.as_csr(self.name, self.values, dtype)

    def standardized(self, block: Any, scaling: Scaling, dtype: np.dtype[Any]) -> Inputs:
        return scaling.sparse(block, dtype)

    def for_training(self, scaling: Scaling, subsets: list[Array | None], dtype: np.dtype[Any]) -> list[Inputs]:
        return [scaling.sparse(self.values if rows is None else self.values[rows], dtype) for rows in subsets]


@dataclass(slots=True)
class LargeFrame(InputMatrix):
    """A data frame that is converted a block at a time. `values` is the function that converts some of its rows."""

    values: Callable[[Any], Array]

    is_array = False

    def blocks(self, rows: int) -> Iterator[tuple[int, Any]]:
        rows = min(rows, max(BLOCK_VALUES // 2 // self.shape[1], 1))  # pandas copies a block of mixed types twice.
        frame = self.frame
        for first in range(0, self.shape[0], rows):
            yield first, self.values(frame[first : first + rows].to_native())

    def take(self, rows: Array) -> Array:
        return self.values(self.as_given(rows))

    def sample(self, step: int) -> Array:
        return self.take(np.arange(0, self.shape[0], step))


@dataclass(slots=True)
class DeviceMatrix(InputMatrix):
    """`values` is an array on the estimator's device, where it is also standardised."""

    device: str = "cpu"

    is_array = False

    def blocks(self, rows: int) -> Iterator[tuple[int, Any]]:
        for first, block in self.blocks_to_predict(min(rows, max(BLOCK_VALUES // 2 // self.shape[1], 1))):
            yield first, _devices.to_host(self.name, block, self.device)

    def take(self, rows: Array) -> Any:
        return _devices.to_host(self.name, self.as_given(rows), self.device)

    def sample(self, step: int) -> None:
        return None

    def as_given(self, rows: Array | None) -> Any:
        if rows is None:
            return self.values
        dtype = np.result_type(self.values.dtype, np.float32)
        return self.for_training(Scaling.identity(self.shape[1]), [rows], dtype)[0]

    def blocks_to_predict(self, rows: int) -> Iterator[tuple[int, Any]]:
        return InputMatrix.blocks(self, rows)

    def standardized(self, block: Any, scaling: Scaling, dtype: np.dtype[Any]) -> Any:
        if len(scaling.placeholders):  # Only the host replaces them.
            return scaling.view(_devices.to_host(self.name, block, self.device))
        return _devices.read_view(block, None, scaling.offset, scaling.factor, dtype)

    def for_training(self, scaling: Scaling, subsets: list[Array | None], dtype: np.dtype[Any]) -> list[Inputs]:
        if len(scaling.placeholders):
            return InputMatrix.for_training(self, scaling, subsets, dtype)
        return [_devices.read_view(self.values, rows, scaling.offset, scaling.factor, dtype) for rows in subsets]


def as_floats(matrix: Array) -> Array:
    """Return a dense matrix as float32 or float64, in the machine's own byte order and alignment."""
    return matrix if matrix.dtype in _FLOATS and matrix.flags.aligned else matrix.astype(FLOAT64)
