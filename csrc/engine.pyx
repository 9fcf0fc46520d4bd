"""The CPU engine. This one source is compiled once for each instruction set and float type.

The parts are included, not imported, so that the compiler can inline across them. Each may use those above it.
Loops with a step are written `for i from a <= i < b by step`: Cython turns `range` into C only for a literal step.
"""
# The imports serve the included files, where the linter cannot see them.
cimport cython  # no-cython-lint

from cpython.buffer cimport *  # no-cython-lint
from cpython.exc cimport PyErr_CheckSignals  # no-cython-lint
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc  # no-cython-lint
from cpython.pycapsule cimport PyCapsule_GetPointer  # no-cython-lint
from libc.float cimport FLT_MIN  # no-cython-lint
from libc.math cimport INFINITY, NAN, exp, fabs, isfinite, sqrt  # no-cython-lint
from libc.stdint cimport *  # no-cython-lint
from libc.string cimport memchr, memcpy, memset, strchr  # no-cython-lint

from common cimport *  # no-cython-lint
from simd cimport *  # no-cython-lint

include "kernels/layout.pxi"
include "kernels/elementary.pxi"
include "kernels/activations.pxi"
include "kernels/losses.pxi"
include "kernels/dropout.pxi"
include "kernels/optimizers.pxi"
include "kernels/epilogues.pxi"
include "kernels/product.pxi"
include "kernels/dense.pxi"
include "kernels/masks.pxi"
include "kernels/sparse.pxi"
include "kernels/multiply.pxi"
include "kernels/rowwise.pxi"

include "engine/memory.pxi"
include "engine/caller.pxi"
include "engine/matrix.pxi"
include "engine/parameters.pxi"
include "engine/job.pxi"
include "engine/input_layers.pxi"
include "engine/dense_layers.pxi"
include "engine/rows.pxi"
include "engine/backprop.pxi"
include "engine/blocks.pxi"
include "engine/lazy.pxi"
include "engine/private.pxi"
include "engine/update.pxi"
include "engine/row_tasks.pxi"
include "engine/derivatives.pxi"
include "engine/step.pxi"
include "engine/tuner.pxi"
include "engine/bindings.pxi"
include "engine/group.pxi"
include "engine/blend.pxi"
include "engine/features.pxi"
include "engine/keys.pxi"
include "engine/known.pxi"
include "engine/elimination.pxi"
include "engine/matmul.pxi"
include "engine/elementwise.pxi"
