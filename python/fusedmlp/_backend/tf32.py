"""The switch that lets a GPU trade precision for speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_allowed = ContextVar("allow_tf32", default=False)
is_tf32_allowed = _allowed.get


@contextmanager
def allow_tf32() -> Iterator[None]:
    """Let a GPU multiply large float32 matrices in TF32, in the calls that this thread makes inside a ``with`` block.

    TF32 keeps 10 bits of each factor and adds in float32, on the tensor cores of Ampere and later GPUs. It applies to
    the layers that go to cuBLAS. Smaller layers, float64 and the CPU are unaffected.
    """
    token = _allowed.set(True)
    try:
        yield
    finally:
        _allowed.reset(token)
