"""JAX, jitted, with full float32 products."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from cases import RATE, Case

jax.config.update("jax_default_matmul_precision", "highest")


def _logits(parameters: Any, values: Any) -> Any:
    for weights, biases in parameters[:-1]:
        values = jax.nn.relu(values @ weights + biases)
    return values @ parameters[-1][0] + parameters[-1][1]


def train(case: Case, device: str = "cpu") -> Callable[[], float]:
    """Run one `lax.scan` over the epoch, with Optax's Adam, donated state, and the shuffle drawn by NumPy."""
    generator, optimizer = np.random.default_rng(0), optax.adam(RATE)
    X, y, state = jax.device_put((*case.data(), (case.layers(), optimizer.init(case.layers()))), jax.devices(device)[0])
    gather_first = case.sizes[0] < 256  # measured: faster for narrow rows, slower for wide ones

    def batch_loss(parameters: Any, values: Any, labels: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(_logits(parameters, values), labels).mean()

    def scan(state: Any, X: Any, y: Any, batches: Any) -> Any:
        def gather(rows: Any) -> Any:
            return X.at[rows].get(mode="promise_in_bounds"), y.at[rows].get(mode="promise_in_bounds")

        def step(state: Any, batch: Any) -> Any:
            parameters, moments = state
            loss, gradient = jax.value_and_grad(batch_loss)(parameters, *(batch if gather_first else gather(batch)))
            updates, moments = optimizer.update(gradient, moments)
            return (optax.apply_updates(parameters, updates), moments), loss

        state, losses = jax.lax.scan(step, state, gather(batches) if gather_first else batches)
        return state, losses.mean()

    compiled = jax.jit(scan, donate_argnums=0)

    def epoch() -> float:
        nonlocal state
        state, loss = compiled(state, X, y, generator.permutation(case.rows).astype(np.int32).reshape(-1, case.batch))
        return float(loss)

    return epoch


def predict(case: Case, device: str = "cpu") -> Callable[[], Any]:
    """Call one jitted function."""
    X, target = case.data()[0], jax.devices(device)[0]
    parameters = jax.device_put(case.layers(), target)
    compiled = jax.jit(lambda parameters, values: jax.nn.softmax(_logits(parameters, values)))
    if device == "cpu":
        return lambda: np.asarray(compiled(parameters, X))
    values = jax.device_put(X, target)
    return lambda: compiled(parameters, values).block_until_ready()


def has_gpu() -> bool:
    """Tell whether a plugin finds a device."""
    return jax.default_backend() == "gpu"
