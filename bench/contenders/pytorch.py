"""PyTorch, with fused Adam, tensors in memory and no data loader, subnormal numbers flushed, and no TF32."""

from collections.abc import Callable
from typing import Any

import torch
from cases import RATE, Case

torch.manual_seed(0)
torch.set_flush_denormal(True)
torch.set_float32_matmul_precision("highest")
torch._dynamo.config.recompile_limit = 256  # One process meets many networks, and must not fall back to eager.


def _model(case: Case, device: str) -> torch.nn.Sequential:
    parts: list[torch.nn.Module] = []
    for weights, biases in case.layers():
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.from_numpy(weights.T), "bias": torch.from_numpy(biases)})
        parts += [linear, torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*parts[:-1]).to(device)


def train(case: Case, device: str = "cpu", mode: str = "eager") -> Callable[[], float]:
    """Run the steps as `mode` says: "eager", "compiled", "compiled for any batch" or "graph", a CUDA graph a step."""
    X, y = (torch.from_numpy(array).to(device) for array in case.data())
    model, total = _model(case, device), torch.zeros((), device=device)
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True, capturable=mode == "graph")

    def loss_of(values: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(values), labels)

    if mode.startswith("compiled"):
        loss_of = torch.compile(loss_of, dynamic=mode != "compiled", fullgraph=True)

    def step(rows: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss = loss_of(X.index_select(0, rows), y.index_select(0, rows))
        loss.backward()
        optimizer.step()
        total.add_(loss.detach())

    if mode == "graph":
        graph_rows = torch.arange(case.batch, device=device)
        replay = _captured(step, graph_rows)

        def step(rows: torch.Tensor) -> None:
            graph_rows.copy_(rows)
            replay()

    def epoch() -> float:
        total.zero_()
        for rows in torch.randperm(case.rows, device=device).split(case.batch):
            step(rows)
        return total.item() / case.steps

    return epoch


def predict(case: Case, device: str = "cpu", mode: str = "eager") -> Callable[[], Any]:
    """Run the forward pass with no gradients."""
    X, model = case.data()[0], _model(case, device).eval().requires_grad_(False)

    def probabilities(values: torch.Tensor) -> torch.Tensor:
        return model(values).softmax(1)

    if mode.startswith("compiled"):
        probabilities = torch.compile(probabilities, dynamic=mode != "compiled", fullgraph=True)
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
