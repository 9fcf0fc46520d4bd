"""Networks to and from `torch.nn.Sequential`."""

from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch import nn

from fusedmlp._architecture.architecture import ACTIVATIONS, OUTPUTS
from fusedmlp._errors import ArgumentError
from fusedmlp._network.network import Network
from fusedmlp.layers import Dense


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


# Each function's layer, and the values of its settings that match ours. The first is the one that we make.
_LAYERS: dict[str, tuple[Any, dict[str, tuple[object, ...]]]] = {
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
    modules = []
    arrays = net.architecture.by_layer(net.replicas.home.get_parameters())
    for layer, own in zip(net.architecture.layers, arrays, strict=True):
        if not isinstance(layer, Dense):
            raise NotImplementedError(f"fm.to_torch lacks the layer {layer}.")
        linear = nn.Linear(*own["weights"].shape, device="meta")  # which draws nothing from the user's random numbers
        linear.weight = nn.Parameter(torch.from_numpy(own["weights"].T.copy()))
        linear.bias = nn.Parameter(torch.from_numpy(own["biases"]))
        modules += [linear, *_modules_for(layer.activation)]
    return nn.Sequential(*modules, *_modules_for("identity" if raw else net.output))


def _modules_for(function: str) -> list[Any]:
    if function == "identity":
        return []
    kind, settings = _LAYERS[function]
    return [kind(**{name: values[0] for name, values in settings.items()})]


def from_sequential(sequential: Any, output: str | None) -> Network:
    """Do `from_torch`'s work."""
    if not _is_sequential(sequential):
        raise ArgumentError(
            f"fm.from_torch takes a torch.nn.Sequential with no forward of its own, not {type(sequential).__name__!r}."
        )
    linears: list[Any] = []
    functions: list[str] = []  # one after each linear layer
    last = ("", sequential)
    for name, layer in _layers(sequential):
        if type(layer) is nn.Linear:
            if functions and functions[-1] not in ACTIVATIONS:
                _refuse(*last, "a network has that function only after its last linear layer")
            if linears and layer.weight.shape[1] != (width := len(linears[-1].weight)):
                _refuse(name, layer, f"the linear layer before it has {width} outputs")
            if layer.weight.is_meta or not layer.weight.is_floating_point():
                _refuse(name, layer, "it has no real numbers for weights")
            linears.append(layer)
            functions.append("identity")
        elif type(layer) is not nn.Flatten or linears or (layer.start_dim, layer.end_dim) != (1, -1):
            function, last = _function_of(name, layer), (name, layer)
            if functions[-1:] != ["identity"]:
                _refuse(name, layer, "each activation must come straight after a linear layer")
            functions[-1] = function
    if not linears:
        raise ArgumentError("The model has no linear layer.")
    *activations, own_output = functions
    if own_output not in OUTPUTS:
        _refuse(*last, f"a network's output function must be one of {', '.join(OUTPUTS)}")
    if output is not None and own_output not in ("identity", output):
        _refuse(*last, f"it conflicts with output={output!r}")

    is_wide = any(parameter.dtype == torch.float64 for parameter in sequential.parameters())
    dtype = "float64" if is_wide else "float32"
    biases = [torch.zeros(len(layer.weight), device="cpu") if layer.bias is None else layer.bias for layer in linears]
    return Network.from_weights(
        [_array(layer.weight, dtype).T for layer in linears],
        [_array(bias, dtype) for bias in biases],
        activation=activations,
        output=own_output if output is None else output,
        dtype=dtype,
    )


def _layers(sequential: Any) -> Iterator[tuple[str, Any]]:
    """Yield the layers that act in evaluation mode, in order, out of any nesting."""
    for name, layer in sequential.named_modules(remove_duplicate=False):  # One ReLU may serve in several places.
        has_hooks = layer._forward_hooks or layer._forward_pre_hooks  # noqa: SLF001
        if has_hooks or "forward" in vars(layer):
            _refuse(name, layer, "it has a hook, as pruning and weight_norm add, that may change its values")
        if not _is_sequential(layer) and type(layer) not in (nn.Identity, nn.Dropout):
            yield name, layer


def _is_sequential(layer: Any) -> bool:
    return isinstance(layer, nn.Sequential) and type(layer).forward is nn.Sequential.forward


def _function_of(name: str, layer: Any) -> str:
    for function, (kind, settings) in _LAYERS.items():
        if type(layer) is kind:
            for setting, values in settings.items():
                if getattr(layer, setting) not in values:
                    _refuse(name, layer, f"fusedmlp has it only with {setting}={values[0]!r}")
            return function
    _refuse(name, layer, "fusedmlp has no such layer")


def _array(tensor: Any, dtype: str) -> Any:
    return tensor.detach().cpu().to(getattr(torch, dtype)).numpy()


def _refuse(name: str, layer: Any, reason: str) -> NoReturn:
    which = f"Layer {name!r}" if name else "The model"
    raise ArgumentError(f"{which}, {type(layer).__name__}({layer.extra_repr()}), cannot be converted: {reason}.")
