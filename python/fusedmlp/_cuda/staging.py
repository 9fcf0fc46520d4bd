"""Copies between the host and a GPU. They go through pinned memory, since from any other the driver may wait."""

from typing import Any

import numpy as np

from fusedmlp._utils.typing import Array

_BLOCK_BYTES = 4 << 20
_BLOCKS = 8
_ALIGNMENT = 64


class Staging:
    """One thread's ring of pinned blocks. A wait empties it, so a short call uses only the start of the first."""

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._blocks: list[tuple[Array, int]] = []  # each one's bytes and their address
        self._events: dict[int, Any] = {}  # for each full block, the end of the copies that use it
        self._stream: Any = None  # of the copies that may not have finished
        self._index = self._used = 0

    def send(self, target: Any, array: Array) -> None:
        """Enqueue the upload of a contiguous array, which may change at once, to one of CuPy's pointers."""
        size = array.nbytes
        if size > _BLOCK_BYTES:
            data = array.reshape(-1).view(np.uint8)
            for start in range(0, size, _BLOCK_BYTES):
                self.send(target + start, data[start : start + _BLOCK_BYTES])
        elif size:
            block, offset, address = self._reserve(size)
            np.ndarray(array.shape, array.dtype, block, offset)[...] = array
            target.copy_from_host_async(address + offset, size)

    def download(self, *arrays: Any) -> list[Array]:
        """Fetch contiguous arrays with one wait. The results hold only until this thread's next copy."""
        size = 0
        for array in arrays:
            size += array.nbytes + _ALIGNMENT
        if size > _BLOCK_BYTES:
            return [array.get() for array in arrays]
        block, offset, address = self._reserve(size)
        results: list[Array] = []
        for array in arrays:
            array.data.copy_to_host_async(address + offset, array.nbytes)
            results.append(np.ndarray(array.shape, array.dtype, block, offset))
            offset += array.nbytes + -array.nbytes % _ALIGNMENT
        self.wait()
        return results

    def wait(self) -> None:
        """Wait for all that this thread has enqueued."""
        stream = self._cuda.get_current_stream()
        stream.synchronize()
        if stream is self._stream:
            self._events.clear()
            self._stream = None
            self._index = self._used = 0

    def _reserve(self, size: int) -> tuple[Array, int, int]:
        """Return a block, where in it this many bytes are free, and the block's address."""
        stream = self._cuda.get_current_stream()
        if self._stream is not stream:
            if self._stream is not None:  # A call that failed has not waited.
                self._stream.synchronize()
            self._stream = stream
        index, offset = self._index, self._used
        if offset + size > _BLOCK_BYTES:
            self._events[index] = stream.record()
            index, offset = (index + 1) % _BLOCKS, 0
            if index in self._events:
                self._events[index].synchronize()
        if index == len(self._blocks):
            memory = self._cuda.alloc_pinned_memory(_BLOCK_BYTES)
            self._blocks.append((np.frombuffer(memory, np.uint8, _BLOCK_BYTES), memory.ptr))
        self._index, self._used = index, offset + size + -size % _ALIGNMENT
        block, address = self._blocks[index]
        return block, offset, address
