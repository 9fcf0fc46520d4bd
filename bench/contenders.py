"""One epoch of the same training in each library: float32, ReLU, softmax cross-entropy, Adam, shuffled rows.

Each function does its set-up and returns a function that runs an epoch and returns its mean loss.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Epoch = Callable[[], float]
RATE = 1e-3


@dataclass(frozen=True)
class Case:
    """A network and the data to train it on. The batch divides the rows."""

    sizes: tuple[int, ...]
    batch: int
    rows: int

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.sizes))} at batch {self.batch}"

    def data(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Draw normal inputs, labelled by a random linear model so that there is something to learn."""
        generator = np.random.default_rng(0)
        X = generator.standard_normal((self.rows, self.sizes[0]), np.float32)
        return X, (X @ generator.standard_normal((self.sizes[0], self.sizes[-1]), np.float32)).argmax(axis=1)


def fusedmlp(case: Case) -> Epoch:
    """Make a whole call to `Trainer.fit` with its defaults, input checks included."""
    import fusedmlp as fm

    X, y = case.data()
    trainer = fm.Trainer(fm.Network(case.sizes, seed=0), optimizer=fm.Adam(RATE), batch_size=case.batch, seed=0)
    return lambda: trainer.fit(X, y, epochs=1, progress=False).loss[0]


def scikit_learn(case: Case) -> Epoch:
    """Call `partial_fit`, which is one shuffled epoch, with no penalty and no check for NaN."""
    import sklearn
    from sklearn.neural_network import MLPClassifier

    sklearn.set_config(assume_finite=True)
    X, y = case.data()
    model = MLPClassifier(case.sizes[1:-1], alpha=0, batch_size=case.batch, learning_rate_init=RATE, random_state=0)
    return lambda: model.partial_fit(X, y, classes=np.arange(case.sizes[-1])).loss_


def pytorch(case: Case) -> Epoch:
    """Use eager mode with fused Adam, tensors in memory and no data loader, and subnormal numbers flushed."""
    import torch

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    X, y = map(torch.from_numpy, case.data())
    layers = [part for shape in pairwise(case.sizes) for part in (torch.nn.Linear(*shape), torch.nn.ReLU(inplace=True))]
    model = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)

    def epoch() -> float:
        total = torch.zeros(())
        for rows in torch.randperm(case.rows).split(case.batch):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(X.index_select(0, rows)), y.index_select(0, rows))
            loss.backward()
            optimizer.step()
            total += loss.detach()
        return total.item() * case.batch / case.rows

    return epoch


def jax(case: Case) -> Epoch:
    """Run one jitted `lax.scan` over the epoch, with Optax's Adam, donated state, and the shuffle drawn by NumPy."""
    import jax
    import optax

    generator = np.random.default_rng(0)
    X, y = map(jax.numpy.asarray, case.data())
    parameters = [
        (jax.numpy.asarray(generator.normal(0, (2 / m) ** 0.5, (m, n)), "float32"), jax.numpy.zeros(n))
        for m, n in pairwise(case.sizes)
    ]
    gather_first = case.sizes[0] < 256  # measured: faster for narrow rows, slower for wide ones
    optimizer = optax.adam(RATE)
    state = parameters, optimizer.init(parameters)

    def batch_loss(parameters: Any, values: Any, labels: Any) -> Any:
        for weights, biases in parameters[:-1]:
            values = jax.nn.relu(values @ weights + biases)
        logits = values @ parameters[-1][0] + parameters[-1][1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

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


def jax_on_one_core(case: Case) -> Epoch:
    """Confine JAX to one core, where small networks can be faster. It sizes its pool from the affinity."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return jax(case)


CONTENDERS = {"fusedmlp": fusedmlp, "JAX": jax, "PyTorch": pytorch, "scikit-learn": scikit_learn}
if hasattr(os, "sched_setaffinity"):
    CONTENDERS["JAX on one core"] = jax_on_one_core
