"""Matrix products and activations on their own."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

ELEMENTS = 1 << 20


def matmul(library: str, m: int, k: int, n: int) -> Callable[[], Any]:
    """Multiply float32 matrices in "fusedmlp.kernels" or in "numpy"."""
    generator, function = np.random.default_rng(0), importlib.import_module(library).matmul
    a, b = generator.standard_normal((m, k), np.float32), generator.standard_normal((k, n), np.float32)
    return lambda: function(a, b)


def activation(library: str, name: str) -> Callable[[], Any]:
    """Apply an activation to float32 values, into a new array."""
    x = np.random.default_rng(0).standard_normal(ELEMENTS, np.float32)
    if library == "fusedmlp":
        from fusedmlp import kernels

        function = getattr(kernels, name)
    elif library == "PyTorch":
        import torch

        function = {"identity": torch.clone, "sigmoid": torch.sigmoid, "tanh": torch.tanh}.get(name)
        function, x = function or getattr(torch.nn.functional, name), torch.from_numpy(x)
    else:
        from scipy.special import ndtr

        function = {
            "identity": np.copy,
            "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
            "tanh": np.tanh,
            "relu": lambda x: np.maximum(x, 0),
            "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
            "gelu": lambda x: x * ndtr(x),
            "silu": lambda x: x / (1 + np.exp(-x)),
        }[name]
    return lambda: function(x)
