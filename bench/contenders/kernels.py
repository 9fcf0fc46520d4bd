"""Matrix products and activations on their own."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


def matmul(library: str, m: int, k: int, n: int, transposed: str) -> Callable[[], Any]:
    """Multiply float32 matrices in "fusedmlp.kernels", "numpy" or "torch". One may be a transposed view."""
    generator, module = np.random.default_rng(0), importlib.import_module(library)
    a, b = generator.standard_normal((m, k), np.float32), generator.standard_normal((k, n), np.float32)
    a = np.asfortranarray(a) if transposed == "left" else a
    b = np.asfortranarray(b) if transposed == "right" else b
    if library == "torch":
        a, b = module.from_numpy(a), module.from_numpy(b)
    return partial(module.matmul, a, b)


def activation(library: str, name: str, shape: tuple[int, int]) -> Callable[[], Any]:
    """Apply an activation to float32 values, into a new array."""
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    if library == "fusedmlp":
        from fusedmlp import kernels

        function = getattr(kernels, name)
    elif library == "PyTorch":
        import torch

        own = {
            "identity": torch.clone,
            "sigmoid": torch.sigmoid,
            "tanh": torch.tanh,
            "relu": torch.relu,
            "sine": torch.sin,
            "softmax": partial(torch.softmax, dim=-1),
        }
        function = own.get(name) or getattr(torch.nn.functional, name)
        x = torch.from_numpy(x)
    else:
        from scipy.special import ndtr, softmax

        function = {
            "identity": np.copy,
            "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
            "tanh": np.tanh,
            "relu": lambda x: np.maximum(x, 0),
            "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
            "gelu": lambda x: x * ndtr(x),
            "silu": lambda x: x / (1 + np.exp(-x)),
            "sine": np.sin,
            "softplus": lambda x: np.log1p(np.exp(x)),
            "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
            "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
            "softmax": partial(softmax, axis=-1),
        }[name]
    return partial(function, x)
