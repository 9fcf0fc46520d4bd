"""A network as a `torch.nn.Sequential`, with modules of our own for what PyTorch lacks."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from fusedmlp import layers
from fusedmlp._network.network import Network
from fusedmlp._utils.typing import Array


class Exp(nn.Module):
    """The "exp" output, for which PyTorch has no layer."""

    def forward(self, z: Any) -> Any:
        """Return e to the power of each value."""
        return z.exp()


class Sine(nn.Module):
    """The "sine" activation, for which PyTorch has no layer."""

    def forward(self, z: Any) -> Any:
        """Return the sine of each value."""
        return z.sin()


class Step(nn.Module):
    """The "step" output, for which PyTorch has no layer."""

    def forward(self, z: Any) -> Any:
        """Return 1 above 0, and otherwise 0."""
        return (z > 0).to(z.dtype)


class SortQuantiles(nn.Module):
    """Keeps several quantiles of one target from crossing."""

    def __init__(self, ranks: list[int]) -> None:
        super().__init__()
        self.ranks = ranks

    def forward(self, x: Any) -> Any:
        """Sort each row, and give each output the value of its rank."""
        return x.sort(dim=-1).values[..., self.ranks]


class Residual(nn.Sequential):
    """Its input, plus what its modules make of that."""

    def forward(self, x: Any) -> Any:
        """Return the sum."""
        return x + super().forward(x)


class OwnLayer(nn.Module):
    """A layer of `fusedmlp.layers` that has a matrix of weights, and no counterpart in PyTorch."""

    def __init__(self, layer: Any, inputs: int, outputs: int, weights: Array) -> None:
        super().__init__()
        self.layer = layer
        self.inputs, self.outputs = inputs, outputs
        self.weight = _parameter(weights)

    def extra_repr(self) -> str:
        """Show the layer."""
        return repr(self.layer)

    def forward(self, x: Any) -> Any:
        """Compute what the layer's own documentation says."""
        match self.layer:
            case layers.Periodic(first, columns, cosines):
                rows = self.weight.view(cosines, layers.COSINE_ROWS, columns)
                waves = torch.cos(2 * math.pi * (x[:, None, first : first + columns] * rows[:, 0] + rows[:, 1]))
                sums = (waves[:, :, None] * rows[:, 2:]).sum(1).flatten(1)
                return torch.cat([x[:, :first], sums, x[:, first + columns :]], 1)
            case layers.Embedding(levels):
                first = self.inputs - len(levels)
                codes = x[:, first:].long()
                codes = codes.where(codes == x[:, first:], -1)  # so that PyTorch refuses a fraction too
                vectors = map(nn.functional.embedding, codes.unbind(1), self.weight.split(levels))
                return torch.cat([x[:, :first], *vectors], 1)
            case layers.Scale():
                return x * self.weight
        raise NotImplementedError(f"fm.to_torch lacks the layer {self.layer}.")


# Each function's layer, and the values of its settings that match ours. The first is the one that we make.
FUNCTIONS: dict[str, tuple[Any, dict[str, tuple[object, ...]]]] = {
    "sigmoid": (nn.Sigmoid, {}),
    "tanh": (nn.Tanh, {}),
    "relu": (nn.ReLU, {}),
    "leaky_relu": (nn.LeakyReLU, {"negative_slope": (0.01,)}),
    "gelu": (nn.GELU, {"approximate": ("none",)}),
    "silu": (nn.SiLU, {}),
    "sine": (Sine, {}),
    # Above its threshold PyTorch returns z, which is off by 2e-9 at its default of 20.
    "softplus": (nn.Softplus, {"beta": (1,), "threshold": (40, 20)}),
    "elu": (nn.ELU, {"alpha": (1,)}),
    "mish": (nn.Mish, {}),
    "softmax": (nn.Softmax, {"dim": (-1, 1, None)}),
    "exp": (Exp, {}),
    "step": (Step, {}),
}


def to_sequential(net: Network, raw: bool) -> Any:
    """Do `to_torch`'s work."""
    architecture = net.architecture
    arrays = iter(architecture.by_layer(net.replicas.home.get_parameters()))
    operations = zip(architecture.widths, architecture.operations, strict=False)
    widths = ((inputs, each.width) for inputs, each in operations if each.kind not in ("activate", "add", "scale"))
    sort = [] if raw or net.quantile_ranks is None else [SortQuantiles(net.quantile_ranks.tolist())]
    return nn.Sequential(*_modules(net.layers, widths, arrays), *_function("identity" if raw else net.output), *sort)


def _modules(
    stack: Sequence[layers.Layer], widths: Iterator[tuple[int, int]], arrays: Iterator[dict[str, Array]]
) -> Iterator[Any]:
    """Each layer takes its own from the iterators: the widths before and after it, and its parameters if it has any."""
    for layer in stack:
        match layer:
            case layers.Residual():
                yield Residual(*_modules(layer.layers, widths, arrays))
            case layers.Activation(name):
                yield from _function(name)
            case layers.Dense(_, activation):
                # The meta device draws nothing from the user's random numbers.
                yield _filled(nn.Linear(*next(widths), layer.bias, device="meta"), next(arrays))
                yield from _function(activation)
            case layers.LayerNorm(epsilon):
                norm = nn.LayerNorm(next(widths)[0], epsilon, layer.affine, layer.bias, device="meta")
                yield _filled(norm, next(arrays)) if layer.affine else norm
            case layers.Scale():
                weights = next(arrays)["weights"]
                yield OwnLayer(layer, weights.size, weights.size, weights)
            case _:
                yield OwnLayer(layer, *next(widths), next(arrays)["weights"])


def _filled(module: Any, arrays: dict[str, Array]) -> Any:
    module.weight = _parameter(arrays["weights"].T)
    if "biases" in arrays:
        module.bias = _parameter(arrays["biases"])
    return module


def _parameter(array: Array) -> Any:
    return nn.Parameter(torch.from_numpy(array.copy()))


def _function(name: str) -> list[Any]:
    if name == "identity":
        return []
    kind, settings = FUNCTIONS[name]
    return [kind(**{setting: values[0] for setting, values in settings.items()})]
