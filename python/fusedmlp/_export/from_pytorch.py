"""A user's own `torch.nn.Module` as a network.

`torch.fx` records the module's calls. `_Chain` turns each into a step, and nests the steps that a skip goes round.
`_to_layers` then merges neighbouring steps into our layers.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import fx, nn

from fusedmlp import layers
from fusedmlp._architecture.architecture import OUTPUTS, Architecture
from fusedmlp._errors import ArgumentError
from fusedmlp._export.pytorch import FUNCTIONS, OwnLayer, Sine, SortQuantiles
from fusedmlp._network.given_arrays import checked_parameters
from fusedmlp._network.network import Network, new_network
from fusedmlp._utils.typing import Array


class _Squeeze(nn.Module):
    """Stands for the call that drops an axis of length 1: that of a single output, or of a single code."""


class _Codes(nn.Module):
    """Stands for the call that turns the input into whole numbers, for an embedding."""


def _reshape(*shape: Any) -> Any:
    sizes = shape[0] if isinstance(shape[0], tuple | list) else shape
    return _Squeeze() if list(sizes) == [-1] else nn.Flatten(len(sizes) - 1)


# For each function or tensor method, what makes the equivalent module from its other arguments.
_CALLS: dict[str, Callable[..., Any]] = {
    **{name: FUNCTIONS[name][0] for name in FUNCTIONS.keys() - {"sine", "step"}},
    "sin": Sine,
    "softmax": lambda dim=None, _stacklevel=0, dtype=None: nn.Softmax(dim),
    "log_softmax": lambda dim=None, _stacklevel=0, dtype=None: nn.LogSoftmax(dim),
    "flatten": lambda start_dim=0, end_dim=-1: nn.Flatten(start_dim, end_dim) if start_dim else _Squeeze(),
    "view": _reshape,
    "reshape": _reshape,
    "squeeze": lambda dim=None: _Squeeze(),
    "contiguous": nn.Identity,
    "clone": nn.Identity,
    "long": _Codes,
}
_FUNCTION_OF = {kind: (name, settings) for name, (kind, settings) in FUNCTIONS.items()}
_FUNCTION_OF[nn.LogSoftmax] = _FUNCTION_OF[nn.Softmax]
_LIBRARIES = (torch, nn.functional, operator)
_NOT_A_CHAIN = "a network is one chain of layers, and its only branches are skips such as x + f(x)"
_SHARES_WEIGHTS = (
    "shares its weights, of which a network has a copy for each use. Give the module a layer for each use."
)


@dataclass(eq=False)
class _Step:
    """A layer or a call. Its result goes to the next step."""

    label: str  # for messages
    module: Any = None
    function: str = ""  # our name for it, if it is an activation or an output function
    inner: list["_Step"] = field(default_factory=list)  # for a sum, the steps that its skip goes round
    columns: int = 0  # of codes, for an embedding

    def refuse(self, reason: str) -> NoReturn:
        raise ArgumentError(f"{self.label} cannot be converted: {reason}.")


def from_module(module: Any, output: str | None) -> Network:
    """Do `from_torch`'s work."""
    if not isinstance(module, nn.Module):
        raise ArgumentError(f"fm.from_torch takes a torch.nn.Module, not {type(module).__name__!r}.")
    if type(module) is nn.Sequential and len(module) > 1 and type(module[-1]) is SortQuantiles:
        net = from_module(module[:-1], output)
        net.quantile_ranks = np.array(module[-1].ranks, np.int64)
        return net
    chain = _Chain(module)
    if not chain.has_linear:
        raise ArgumentError("The model has no linear layer.")
    steps = chain.steps[1:]
    while squeezes := [step for step in steps[-2:] if type(step.module) is _Squeeze and chain.width == 1]:
        steps.remove(squeezes[0])
    if len(steps) > 1 and steps[-1].function in OUTPUTS and not steps[-2].function:
        last = steps.pop()
        if output not in (None, last.function):
            last.refuse(f"it conflicts with output={output!r}")
        output = last.function
    stack, arrays = _to_layers(steps)

    dtype = "float64" if any(parameter.dtype == torch.float64 for parameter in module.parameters()) else "float32"
    architecture = Architecture.from_layers(chain.inputs, stack, "identity" if output is None else output, dtype)
    named = dict(zip(architecture.parameters, arrays, strict=True))
    net = new_network(architecture, checked_parameters("The converted parameters", named, architecture).items())
    net.why_untrainable = chain.why_untrainable
    if not all(chain.is_frozen):  # A module that is frozen whole was only made ready for prediction.
        net.frozen_layers = tuple(i for i, is_frozen in enumerate(chain.is_frozen) if is_frozen)
    return net


class _Proxy(fx.Proxy):
    def __iadd__(self, other: Any) -> Any:
        return self.add_(other)  # Left alone, torch.fx would record a sum that changes no other name for the tensor.


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: Any, module_qualified_name: str) -> bool:
        return isinstance(m, OwnLayer) or type(m) in _FUNCTION_OF or super().is_leaf_module(m, module_qualified_name)

    def proxy(self, node: fx.Node) -> _Proxy:
        return _Proxy(node, self)


def _trace(root: Any) -> fx.Graph:
    """Record the calls of evaluation mode, and leave each module's mode as it was."""
    modes = [(module, module.training) for module in root.modules()]
    try:
        return _Tracer().trace(root.eval())
    except Exception as error:
        raise ArgumentError(
            f"torch.fx cannot follow the forward of {type(root[0]).__name__}: {error}. It must take one tensor, and "
            "its path may not depend on that tensor."
        ) from error
    finally:
        for module, training in modes:
            module.training = training


class _Chain:
    """Follows a module's calls in order. The first of its `steps` stands for the input."""

    def __init__(self, module: Any) -> None:
        self._root = nn.Sequential(module)  # so that a bare layer is a call too, and optional arguments keep defaults
        self._values: dict[Any, _Step] = {}  # for each node that is a tensor, the step whose result it now holds
        self._origins: dict[Any, Any] = {}  # for a node that is another name for a tensor, the node that made it
        self.steps = [_Step("The input")]
        self._trained: set[int] = set()  # the address of each parameter so far that needs a gradient
        self._is_flat = True  # An embedding adds an axis, until that is flattened.
        self.has_linear = False
        self.is_frozen: list[bool] = []  # for each layer with weights, but batch norms
        self.why_untrainable = ""
        self.inputs = self.width = 0  # until a layer shows them
        for path, each in module.named_modules(prefix="0"):
            if reason := _why_not_traced(each):
                _Step(self._label(path)).refuse(reason)
        first, *nodes, last = _trace(self._root).nodes
        self._values[first] = self.steps[0]
        for node in nodes:
            self._follow(node)
        if self._value_of(last.args[0]) is not self.steps[-1]:
            _Step(self._label("0")).refuse("it must return one tensor, the result of its last layer")

    def _label(self, path: str) -> str:
        module = self._root.get_submodule(path)
        which = "The model" if path == "0" else f"Layer {path.removeprefix('0.')!r}"
        return f"{which}, {type(module).__name__}({module.extra_repr()}),"

    def _value_of(self, argument: object) -> _Step | None:
        return self._values.get(argument) if isinstance(argument, fx.Node) else None

    def _follow(self, node: Any) -> None:
        name = _name_of(node)
        source = self._value_of(node.args[0]) if node.args else None
        # Parameters and shapes are no part of the chain. A call that uses one as a tensor is refused.
        is_shape = (
            name == "size" or (name == "getattr" and node.args[1] == "shape") or (name == "getitem" and not source)
        )
        if node.op == "get_attr" or is_shape:
            return
        if node.op == "call_module":
            step = _Step(self._label(node.target), self._root.get_submodule(node.target))
        else:
            *_, (path, _) = node.meta["nn_module_stack"].values()
            owner = self._label(path)
            step = _Step(f"The call of {name} in {owner[0].lower()}{owner[1:]}")
        if name in ("add", "add_"):
            self._add_skip(step, node)
        else:
            self._add_layer(step, node, source)
        result = source if source and self.steps[-1] is not step else step  # A call that adds no step changes nothing.
        if name.endswith("_") or getattr(step.module, "inplace", False) or (result is source and name != "clone"):
            # The call returns the very tensor that it was given, so every name for that now has the result.
            origin = self._origins[node] = self._origins.get(node.args[0], node.args[0])
            self._values |= {each: result for each in self._values if self._origins.get(each, each) is origin}
        self._values[node] = result

    def _add_skip(self, step: _Step, node: Any) -> None:
        terms = list(map(self._value_of, node.args))
        if len(terms) != 2 or node.kwargs or terms[0] is terms[1] or not set(terms) <= set(self.steps):
            step.refuse(_NOT_A_CHAIN)
        start, end = sorted(self.steps.index(term) for term in terms if term)
        if end != len(self.steps) - 1:
            step.refuse(_NOT_A_CHAIN)
        step.inner = self.steps[start + 1 :]
        self.steps[start + 1 :] = [step]

    def _add_layer(self, step: _Step, node: Any, source: _Step | None) -> None:
        module = step.module = _module_for(step, node) if step.module is None else step.module
        is_flatten = type(module) is nn.Flatten and not self.width and (module.start_dim, module.end_dim) == (1, -1)
        self._is_flat |= is_flatten
        feeds_embedding = type(module) in (_Codes, _Squeeze) and self._feeds_embedding(node)
        squeezes_embedding = type(module) is _Squeeze and type(self.steps[-1].module) is nn.Embedding
        changes_no_value = is_flatten or feeds_embedding or squeezes_embedding
        if source and (changes_no_value or type(module) in (nn.Identity, nn.Dropout)):
            return
        if type(module) in _FUNCTION_OF:
            step.function, settings = _FUNCTION_OF[type(module)]
            for setting, values in settings.items():
                if getattr(module, setting) not in values:
                    step.refuse(f"fusedmlp has it only with {setting}={values[0]!r}")
        elif type(module) is nn.Embedding:
            _check_embedding(step, is_first=len(self.steps) == 1)
            self._is_flat = False
        elif type(module) is not _Squeeze:
            inputs, outputs = _widths(step)
            if self.width not in (0, inputs):
                step.refuse(f"the layer before it has {self.width} outputs")
            self.inputs = self.inputs or self._columns_of_x(step, inputs)
            self.width = outputs
        if source is not self.steps[-1]:
            step.refuse(_NOT_A_CHAIN)
        self.steps.append(step)
        self.has_linear |= type(module) is nn.Linear
        self._note_training(step)

    def _note_training(self, step: _Step) -> None:
        """Find how PyTorch would train a layer's parameters."""
        trained = {each.data_ptr() for each in step.module.parameters() if each.requires_grad}
        if trained & self._trained:
            self.why_untrainable = f"{step.label} {_SHARES_WEIGHTS}"
        self._trained |= trained
        if type(step.module) is not nn.BatchNorm1d and (count := len(list(step.module.parameters()))):
            self.is_frozen.append(not trained)
            if 0 < len(trained) < count:
                self.why_untrainable = (
                    f"{step.label} is frozen in part. Give its weights and biases the same requires_grad."
                )

    def _feeds_embedding(self, node: Any) -> bool:
        """Tell whether a call's result only goes into an embedding, with at most its type and its axes changed."""
        return all(
            type(self._root.get_submodule(user.target)) is nn.Embedding
            if user.op == "call_module"
            else _name_of(user) in ("long", "squeeze", "flatten", "view", "reshape") and self._feeds_embedding(user)
            for user in node.users
        )

    def _columns_of_x(self, step: _Step, inputs: int) -> int:
        """Work back from the first layer that has a width."""
        first = self.steps[1] if len(self.steps) > 1 else step
        if type(first.module) is not nn.Embedding:
            return inputs
        first.columns, rest = divmod(inputs, int(first.module.embedding_dim))
        if rest or (first.columns > 1 and not self._is_flat):
            step.refuse(f"the embedding before it has {first.module.embedding_dim} outputs for each code")
        if first.columns > 1 and first.module.weight.requires_grad:
            self.why_untrainable = f"{first.label} {_SHARES_WEIGHTS}"
        return first.columns


def _why_not_traced(module: Any) -> str:
    """Tell what is wrong with a module, where its calls would hide that or give a less helpful message."""
    if module._forward_hooks or module._forward_pre_hooks:  # noqa: SLF001
        return "it has a hook, as pruning and weight_norm add, that may change its values"
    if "forward" in vars(module):
        return "its forward has been replaced, as by torch.compile or TorchScript. Pass the original module"
    return ""


def _check_embedding(step: _Step, is_first: bool) -> None:
    if not is_first:
        step.refuse("it must read the input itself")
    for setting, default in {"padding_idx": None, "max_norm": None, "scale_grad_by_freq": False}.items():
        if getattr(step.module, setting) is not default:
            step.refuse(f"fusedmlp has it only with {setting}={default}")
    _require_real_weights(step)


def _require_real_weights(step: _Step) -> None:
    if any(each.is_meta or not each.is_floating_point() for each in step.module.parameters()):
        step.refuse("it has no real numbers for weights")


def _name_of(node: Any) -> str:
    """Name a call. A function that is not PyTorch's or Python's own gets its full name, so that it matches nothing."""
    if node.op != "call_function":
        return str(node.target) if node.op == "call_method" else ""
    name: str = node.target.__name__
    is_known = node.target is getattr or any(getattr(each, name, None) is node.target for each in _LIBRARIES)
    return name if is_known else f"{node.target.__module__}.{name}"


def _module_for(step: _Step, node: Any) -> Any:
    name = _name_of(node).removesuffix("_")
    if name == "dropout":
        if node.kwargs.get("training", True):
            step.refuse("it acts in evaluation mode too. Pass it training=self.training")
        return nn.Identity()
    if name not in _CALLS:
        step.refuse("it is not one of the calls that fusedmlp reads")
    try:
        return _CALLS[name](*node.args[1:], **node.kwargs)
    except (TypeError, IndexError):
        step.refuse("fusedmlp does not have it with those arguments")


def _widths(step: _Step) -> tuple[int, int]:
    """Check a layer that has a width, and return those of its input and its output."""
    module = step.module
    if isinstance(module, OwnLayer):
        return module.inputs, module.outputs
    if type(module) is nn.Flatten:
        step.refuse("only the input or its embedding can be reshaped, and only into a row for each sample")
    if type(module) is _Codes:
        step.refuse("whole numbers can go only straight into an embedding")
    if type(module) not in (nn.Linear, nn.LayerNorm, nn.BatchNorm1d):
        step.refuse("fusedmlp has no such layer")
    _require_real_weights(step)
    if type(module) is nn.Linear:
        return module.weight.shape[1], module.weight.shape[0]
    if type(module) is nn.LayerNorm:
        if len(module.normalized_shape) != 1:
            step.refuse("fusedmlp normalises only over one axis")
        return module.normalized_shape[0], module.normalized_shape[0]
    if module.running_mean is None:
        step.refuse("it keeps no running statistics, so a row's result depends on its batch")
    if module.training:
        step.refuse(
            "fusedmlp cannot train a batch norm. Call model.eval() to fold its running statistics into the linear "
            "layer beside it, or use LayerNorm"
        )
    return module.num_features, module.num_features


def _to_layers(steps: list[_Step]) -> tuple[list[layers.Layer], list[Array]]:
    """Return our layers for some steps, and the values of all their parameters in order."""
    stack: list[layers.Layer] = []
    arrays: list[Array] = []
    pending = None  # a batch norm's factors and shifts, on their way to the next linear layer
    for step, following in zip(steps, [*steps[1:], _Step("")], strict=False):
        module, before = step.module, stack[-1] if stack else None
        bare = before if isinstance(before, layers.Dense) and before.activation == "identity" else None
        if step.inner:
            inner, own = _to_layers(step.inner)
            stack.append(layers.Residual(inner))
            arrays += own
        elif type(module) is nn.Linear:
            weights, *biases = _arrays_of(module)
            if pending is not None:
                weights, biases = pending[0][:, np.newaxis] * weights, [sum(biases) + pending[1] @ weights]
                pending = None
            stack.append(layers.Dense(weights.shape[1], bias=bool(biases)))
            arrays += [weights, *biases]
        elif type(module) is nn.BatchNorm1d:
            factors = _array(module.weight, 1.0) / np.sqrt(_array(module.running_var) + module.eps)
            shifts = _array(module.bias, 0.0) - _array(module.running_mean) * factors
            if bare:
                shifted = arrays.pop() * factors + shifts if bare.bias else shifts
                arrays[-1:] = arrays[-1] * factors, shifted
                stack[-1] = replace(bare, bias=True)
            elif type(following.module) is nn.Linear:
                pending = factors, shifts
            else:
                step.refuse("it must be next to a linear layer, with no skip between them, to be folded into that")
        elif type(module) is nn.LayerNorm:
            affine = module.weight is not None
            stack.append(layers.LayerNorm(module.eps, affine=affine, bias=module.bias is not None or not affine))
            arrays += _arrays_of(module)
        elif type(module) is nn.Embedding:
            stack.append(layers.Embedding([module.num_embeddings] * step.columns, module.embedding_dim))
            arrays.append(np.tile(_array(module.weight), (step.columns, 1)))
        elif isinstance(module, OwnLayer):
            stack.append(module.layer)
            arrays.append(_array(module.weight))
        elif type(module) is _Squeeze:
            step.refuse("only a single output can be made a vector, at the end")
        elif step.function not in layers.ACTIVATIONS:
            step.refuse("a network has that function only at its end, with no activation just before it")
        elif bare:
            stack[-1] = replace(bare, activation=step.function)
        else:
            stack.append(layers.Activation(step.function))
    return stack, arrays


def _arrays_of(module: Any) -> list[Array]:
    """Return those of a layer's weights and biases that it has, with a matrix as (fan_in, fan_out)."""
    return [_array(tensor).T for tensor in (module.weight, module.bias) if tensor is not None]


def _array(tensor: Any, default: Any = None) -> Any:
    return default if tensor is None else tensor.detach().cpu().double().numpy()
