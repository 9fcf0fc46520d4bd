"""PyTorch, with fused Adam, tensors in memory and no data loader, and subnormal numbers flushed."""

import time
from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
import torch
from cases import RATE, Case
from training_data import Data

torch.manual_seed(0)
torch.set_flush_denormal(True)
# One process meets many networks, and must not fall back to eager.
torch._dynamo.config.recompile_limit = 256  # noqa: SLF001


def _set_precision(tf32: bool) -> None:
    torch.set_float32_matmul_precision("high" if tf32 else "highest")


def model_of(case: Case, device: str) -> torch.nn.Sequential:
    """Return the network with its starting weights."""
    parts: list[torch.nn.Module] = []
    for weights, biases in case.layers():
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.from_numpy(weights.T), "bias": torch.from_numpy(biases)})
        parts += [linear, {"relu": torch.nn.ReLU(inplace=True), "tanh": torch.nn.Tanh()}[case.activation]]
    return torch.nn.Sequential(*parts[:-1]).to(device)


def train(case: Case, device: str = "cpu", mode: str = "eager", tf32: bool = False) -> Callable[[], float]:
    """Run the steps as `mode` says: "eager", "compiled" or "graph", which is a CUDA graph a step."""
    _set_precision(tf32)
    return training(case, model_of(case, device), case.data(), device, mode)


def training(case: Case, model: torch.nn.Module, data: list[Data], device: str, mode: str) -> Callable[[], float]:
    """Return a function that trains this model for an epoch."""
    parts = cycle([[torch.from_numpy(array).to(device) for array in part] for part in data])
    X, y = next(parts)
    is_one_batch = case.steps == 1  # which needs no shuffle
    total = torch.zeros((), device=device)
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True, capturable=mode == "graph")

    def loss_of(values: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(values), labels)

    if mode == "compiled":
        loss_of = torch.compile(loss_of, dynamic=False, fullgraph=True)

    def step(rows: torch.Tensor | None) -> None:
        optimizer.zero_grad()
        loss = loss_of(X, y) if is_one_batch else loss_of(X.index_select(0, rows), y.index_select(0, rows))
        loss.backward()
        optimizer.step()
        total.add_(loss.detach())

    if mode == "graph":
        assert case.parts == 1, "a graph would go on reading the first part"
        graph_rows = torch.arange(case.batch, device=device)
        replay = _captured(step, graph_rows)

        def step(rows: torch.Tensor | None) -> None:
            if not is_one_batch:
                graph_rows.copy_(rows)
            replay()

    def epoch() -> float:
        nonlocal X, y
        total.zero_()
        if is_one_batch:
            step(None)
        else:
            for rows in torch.randperm(case.rows, device=device).split(case.batch):
                step(rows)
        X, y = next(parts)
        return total.item() / case.steps

    return epoch


def fit(case: Case, epochs: int, test: Case) -> tuple[float, float]:
    """Run the eager epochs."""
    data, [(X_test, y_test)] = case.data(), test.data()
    start = time.perf_counter()
    model = model_of(case, "cpu")
    epoch = training(case, model, data, "cpu", "eager")
    for _ in range(epochs):
        epoch()
    return time.perf_counter() - start, float(np.mean(model(torch.from_numpy(X_test)).argmax(1).numpy() == y_test))


def predict(case: Case, device: str = "cpu", mode: str = "eager", tf32: bool = False) -> Callable[[], Any]:
    """Run the forward pass with no gradients."""
    _set_precision(tf32)
    [(X, _)], model = case.data(), model_of(case, device).eval().requires_grad_(False)

    def probabilities(values: torch.Tensor) -> torch.Tensor:
        return model(values).softmax(1)

    if device == "cpu":
        return lambda: probabilities(torch.from_numpy(X)).numpy()

    values, latest = torch.from_numpy(X).to(device), {}

    def forward() -> None:
        latest["result"] = probabilities(values)

    launch = _captured(forward) if mode == "graph" else forward

    def call() -> torch.Tensor:
        launch()
        torch.cuda.synchronize()
        return latest["result"]

    return call


def has_gpu() -> bool:
    """Tell whether this build finds a device."""
    return torch.cuda.is_available()


def _captured(function: Callable[..., None], *arguments: torch.Tensor) -> Callable[[], None]:
    # Capture needs the lazily made state to exist, and that to have been made on a side stream.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            function(*arguments)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function(*arguments)
    # A graph keeps none of its tensors alive, but the function's closure does.
    return lambda kept=(function, arguments): graph.replay()
