"""One upload of a host matrix for all its unscaled views, whichever network reads them. Call these inside `Gpu.active`.

A matrix is known by its array object, so `matrix.view()` counts as another.
"""

from dataclasses import dataclass
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from fusedmlp._backend.problem import Problem
from fusedmlp._cuda import arrays
from fusedmlp._cuda.cache import Cache
from fusedmlp._cuda.feed import DataSet, Feed, upload_if_it_fits
from fusedmlp._cuda.gpu import DeviceArray, Gpu
from fusedmlp._utils.arrays import View
from fusedmlp._utils.typing import Array


@dataclass(eq=False)
class _Upload:
    matrix: Array  # held, so that no other takes its id
    copy: DeviceArray


_uploads: WeakValueDictionary[tuple[Gpu, int, np.dtype[Any]], _Upload] = WeakValueDictionary()
_holders: WeakKeyDictionary[Problem, set[_Upload]] = WeakKeyDictionary()


def share_inputs(gpu: Gpu, problem: Problem, dtype: np.dtype[Any]) -> None:
    """If a problem has some rows of a matrix, keep it all on the device, if it fits, while the problem lives."""
    if not _is_unscaled(view := problem.inputs) or view.rows is None:
        return
    key = gpu, id(view.matrix), dtype
    if (upload := _uploads.get(key)) is None:
        feed = upload_if_it_fits(gpu, Cache(), DataSet(view.matrix), dtype)
        if not isinstance(feed, Feed):
            return
        gpu.wait()  # The next reader may come on another stream.
        upload = _uploads[key] = _Upload(view.matrix, feed.readable[0])
    _holders.setdefault(problem, set()).add(upload)


def with_shared_inputs(gpu: Gpu, data: DataSet, dtype: np.dtype[Any]) -> DataSet:
    """Return the data with its inputs on the device if some problem keeps their matrix there, or else as it was."""
    if not _is_unscaled(view := data.inputs) or (upload := _uploads.get((gpu, id(view.matrix), dtype))) is None:
        return data
    if view.rows is None:
        return data._replace(inputs=upload.copy)
    checked = np.ravel_multi_index((view.rows,), (len(view.matrix),))  # A kernel would read past the end.
    return data._replace(inputs=upload.copy, input_rows=arrays.upload(gpu, checked))


def _is_unscaled(inputs: object) -> TypeGuard[View]:
    return isinstance(inputs, View) and inputs.offset is None
