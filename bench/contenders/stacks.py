"""One list of layers in fusedmlp, PyTorch and JAX. Each function imports only its own library."""

import time
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import fusedmlp as fm
import numpy as np
import scipy.sparse
import training_data
from cases import RATE, Case
from fusedmlp.layers import Dense, Embedding, Layer, LayerNorm, Residual

_WARM_EPOCHS = 3


def _network(case: Case, layers: Sequence[Layer], seed: int = 0, output: str = "softmax") -> fm.Network:
    return fm.Network.from_layers(case.sizes[0], layers, output=output, seed=seed)


def _epochs(net: fm.Network, case: Case, data: list[Any], epochs: int = 1, **options: Any) -> Callable[[], float]:
    trainer = fm.Trainer(net, optimizer=fm.Adam(RATE), batch_size=case.batch, seed=0, **options)
    parts = cycle(data)

    def fit() -> float:
        return trainer.fit(*next(parts), epochs=epochs, progress=False).loss[0]

    for _ in range(_WARM_EPOCHS * (case.parts - 1)):  # as in `ours.train`
        fit()
    return fit


def ours(case: Case, layers: Sequence[Layer], **options: Any) -> Callable[[], float]:
    """Make a whole call to `Trainer.fit`."""
    return _epochs(_network(case, layers), case, case.data(), **options)


def embedding(case: Case, levels: int, lazy: bool) -> Callable[[], float]:
    """Make the last column a category whose levels are all equally common."""
    data = case.data()
    for index, (X, _) in enumerate(data):
        X[:, -1] = np.random.default_rng(index).integers(levels, size=len(X))
    layers = [Embedding(levels, 32), Dense(case.sizes[1], "relu"), Dense(case.sizes[2])]
    return _epochs(_network(case, layers), case, data, lazy=lazy)


def sparse(case: Case, entries: int, lazy: bool) -> Callable[[], float]:
    """Give each row so many entries, in columns that are all equally common."""
    X, y = training_data.gaussian(case.rows, entries, case.sizes[-1])
    columns = np.random.default_rng(0).integers(case.sizes[0], size=X.size)
    matrix = scipy.sparse.coo_array((X.ravel(), (np.arange(X.size) // entries, columns)), (len(X), case.sizes[0]))
    return _epochs(fm.Network(case.sizes, seed=0), case, [(matrix.tocsr(), y)], lazy=lazy)


def _module(layers: Sequence[Layer], width: int) -> Any:
    """Return the layers as a PyTorch user would write them, with PyTorch's own starting weights."""
    from torch import nn

    class Skip(nn.Sequential):
        def forward(self, x: Any) -> Any:
            return x + super().forward(x)

    activations = {"identity": list, "relu": lambda: [nn.ReLU(inplace=True)], "tanh": lambda: [nn.Tanh()]}
    modules = []
    for layer in layers:
        if isinstance(layer, Dense):
            modules += [nn.Linear(width, layer.units), *activations[layer.activation]()]
            width = layer.units
        elif isinstance(layer, LayerNorm):
            modules.append(nn.LayerNorm(width))
        else:
            modules += (
                [Skip(*_module(layer.layers, width))] if isinstance(layer, Residual) else activations[layer.name]()
            )
    return nn.Sequential(*modules)


def pytorch(case: Case, layers: Sequence[Layer], mode: str = "eager") -> Callable[[], float]:
    """Train as `pytorch.train` does."""
    from contenders.pytorch import training

    return training(case, _module(layers, case.sizes[0]), case.data(), "cpu", mode)


def _apply(layers: Sequence[Layer], parameters: dict[str, Any], x: Any, prefix: str = "") -> Any:
    import jax

    for index, layer in enumerate(layers):
        weights, biases = (parameters.get(f"{prefix}{index}.{role}") for role in ("weights", "biases"))
        if isinstance(layer, Dense):
            x = getattr(jax.nn, layer.activation)(x @ weights + biases)
        elif isinstance(layer, LayerNorm):
            x = jax.nn.standardize(x, epsilon=layer.epsilon) * weights + biases  # in one pass, as Flax does
        else:
            x = x + _apply(layer.layers, parameters, x, f"{prefix}{index}.")
    return x


def jax(case: Case, layers: Sequence[Layer]) -> Callable[[], float]:
    """Train as `jax_scan.train` does."""
    from contenders.jax_scan import Training, set_precision

    set_precision(tf32=False)
    start = dict(_network(case, layers).parameters)
    return Training(case, case.data(), "cpu", start, lambda parameters, x: _apply(layers, parameters, x))


def jacobian(case: Case, library: str, forward: bool) -> Callable[[], Any]:
    """Go from a NumPy batch to its NumPy Jacobians, with the identity as the output function."""
    from contenders.ours import network

    [(X, _)], net = case.data(), network(case, output="identity")
    if library == "fusedmlp":
        return lambda: net.jacobian(X)
    if library == "PyTorch":
        import torch

        from contenders.pytorch import model_of

        model = model_of(case, "cpu").requires_grad_(False)
        batched = torch.vmap((torch.func.jacfwd if forward else torch.func.jacrev)(model))
        return lambda: batched(torch.from_numpy(X)).numpy()
    import jax

    from contenders.jax_scan import set_precision

    set_precision(tf32=False)
    of_a_row = (jax.jacfwd if forward else jax.jacrev)(lambda parameters, x: _apply(net.layers, parameters, x), 1)
    compiled, parameters = jax.jit(jax.vmap(of_a_row, (None, 0))), jax.device_put(dict(net.parameters))
    return lambda: np.asarray(compiled(parameters, X))


def deep_fit(case: Case, test: Case, library: str, seed: int, epochs: int, **shorthands: Any) -> tuple[float, float]:
    """Train a new network, and return the seconds that this took and the accuracy on the test data."""
    [(X, y)], [(X_test, y_test)] = case.data(), test.data()
    net, start = fm.Network(case.sizes, seed=seed, **shorthands), time.perf_counter()
    if library == "fusedmlp":
        fm.Trainer(net, batch_size=case.batch, seed=seed).fit(X, y, epochs=epochs, progress=False)
        return time.perf_counter() - start, float(np.mean(net.predict(X_test).argmax(1) == y_test))
    import torch

    from contenders.pytorch import training

    torch.manual_seed(seed)
    model, start = _module(net.layers, case.sizes[0]), time.perf_counter()
    epoch = training(case, model, [(X, y)], "cpu", "eager")
    for _ in range(epochs):
        epoch()
    return time.perf_counter() - start, float(np.mean(model(torch.from_numpy(X_test)).argmax(1).numpy() == y_test))
