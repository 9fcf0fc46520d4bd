"""The network: its parameters, and what can be computed from them."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fusedmlp import _devices
from fusedmlp._architecture import initializers
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend import problem as _problem
from fusedmlp._backend.settings import thread_count
from fusedmlp._errors import ArgumentError
from fusedmlp._network import quantiles
from fusedmlp._network.codes import require_codes
from fusedmlp._network.given_arrays import checked_layers, checked_parameters
from fusedmlp._network.gradients import Gradients, Pullback
from fusedmlp._network.replicas import Replicas
from fusedmlp._public import Pickled
from fusedmlp._utils import arrays as _arrays
from fusedmlp._utils import checks
from fusedmlp._utils.dask import is_collection
from fusedmlp._utils.typing import Array
from fusedmlp.layers import Layer
from fusedmlp.losses import LossLike

MatrixLike = Any  # an array-like, a SciPy sparse matrix, or an array on a GPU


class Network(Pickled):
    """A multilayer perceptron.

    Parameters
    ----------
    sizes : sequence of int
        The width of each layer, from inputs to outputs, such as ``[784, 256, 128, 10]``.
    activation : str or sequence of str, default "relu"
        For all hidden layers, or one each: "identity", "sigmoid", "tanh", "relu", "leaky_relu", "gelu", "silu",
        "sine", "softplus", "elu" or "mish".
    output : {"softmax", "sigmoid", "identity", "exp", "step", "tanh", "softplus"}, default "softmax"
        The function after the last layer.
    norm : {None, "layer"}, default None
        With "layer", a `LayerNorm` comes between each hidden layer's sums and its activation.
    residual : bool, default False
        Add each hidden layer's sums to those of the next, wherever the two have the same width.
    dtype : {"float32", "float64"}, default "float32"
        The type of the parameters and of all arithmetic.
    seed : int, optional
        Fixes the initial weights.

    Notes
    -----
    A network belongs to no device: its parameters follow each call's `device`. An `X` that is already on that GPU
    is read in place, and the results are then CuPy arrays.

    Examples
    --------
    >>> net = Network([4, 16, 3], seed=0)
    >>> net.predict([[0.1, 0.2, 0.3, 0.4]]).shape
    (1, 3)
    """

    __slots__ = ("__weakref__", "architecture", "frozen_layers", "quantile_ranks", "replicas", "why_untrainable")
    # These are for the rest of this package, and are no part of the public interface.
    architecture: Architecture
    quantile_ranks: Array | None  # Training sets these, if the outputs are several quantiles of one target.
    replicas: Replicas
    # `from_torch` sets these two, so that a trainer takes the module's steps or else none.
    frozen_layers: tuple[int, ...]  # among the weighted layers; they set a trainer's default `layer_rates`
    why_untrainable: str

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        activation: str | Sequence[str] = "relu",
        output: str = "softmax",
        norm: str | None = None,
        residual: bool = False,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
    ) -> None:
        architecture = Architecture.from_arguments(sizes, activation, output, dtype, norm, residual)
        initialize(self, architecture, initializers.by_activation(architecture, checks.seed(seed)))

    @classmethod
    def from_layers(
        cls,
        inputs: int,
        layers: Sequence[Layer],
        *,
        output: str = "softmax",
        dtype: DTypeLike = "float32",
        seed: int | None = None,
    ) -> Self:
        """Make a network from any stack of layers.

        Parameters
        ----------
        inputs : int
            The width of a row of inputs.
        layers : sequence of layers
            From `fusedmlp.layers`, in order. At least one must be `Dense`.
        output, dtype, seed
            As for `Network`.

        Returns
        -------
        Network

        Examples
        --------
        >>> from fusedmlp.layers import Dense, LayerNorm, Residual
        >>> block = Residual([LayerNorm(), Dense(32, "relu"), Dense(16)])
        >>> net = Network.from_layers(4, [Dense(16), block, block, Dense(3)], seed=0)
        >>> net.parameters["2.1.weights"].shape
        (16, 32)
        """
        architecture = Architecture.from_layers(inputs, layers, output, dtype)
        network = cls.__new__(cls)
        initialize(network, architecture, initializers.by_activation(architecture, checks.seed(seed)))
        return network

    @classmethod
    def from_weights(
        cls,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike],
        *,
        activation: str | Sequence[str] = "relu",
        output: str = "softmax",
        dtype: DTypeLike = "float32",
    ) -> Self:
        """Make a network from copies of these parameters.

        Parameters
        ----------
        weights : sequence of array-like
            One matrix for each layer, of shape (fan_in, fan_out).
        biases : sequence of array-like
            One vector for each layer, of shape (fan_out,).
        activation, output, dtype
            As for `Network`.

        Returns
        -------
        Network
        """
        if not checks.is_sequence(weights) or len(weights) == 0:
            checks.refuse("weights", weights, "a list with one matrix for each layer")
        matrices = [_arrays.numeric(f"weights[{i}]", matrix) for i, matrix in enumerate(weights)]
        for i, matrix in enumerate(matrices):
            if matrix.ndim != 2 or matrix.size == 0:
                raise ArgumentError(
                    f"weights[{i}] must be a matrix of shape (fan_in, fan_out), but has shape {matrix.shape}. "
                    "Pass a list with one matrix for each layer."
                )
        sizes = [len(matrices[0]), *(matrix.shape[1] for matrix in matrices)]
        architecture = Architecture.from_arguments(sizes, activation, output, dtype)
        network = cls.__new__(cls)
        initialize(network, architecture, architecture.named(checked_layers(architecture, matrices, biases)).items())
        return network

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers, as `from_layers` takes them."""
        return self.architecture.layers

    @property
    def sizes(self) -> tuple[int, ...]:
        """The width of the inputs, and then of each dense layer."""
        return (self.architecture.inputs, *self.architecture.sizes[1:])

    @property
    def activation(self) -> tuple[str, ...]:
        """Each activation that comes before the last dense layer."""
        return self.architecture.activations

    @property
    def output(self) -> str:
        """The function after the last layer."""
        return self.architecture.output

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the parameters and of all arithmetic."""
        return self.architecture.dtype

    @property
    def n_parameters(self) -> int:
        """The number of weights and biases."""
        return self.architecture.n_parameters

    @property
    def parameters(self) -> Mapping[str, Array]:
        """A read-only copy of every parameter, by names such as "0.weights". Assign a dict to replace some or all.

        A name begins with the layer's place in `layers`, followed by its place in any `Residual`, as in "2.1.biases".
        """
        return _Snapshot((name, read_only(array)) for name, array in self.replicas.home.get_parameters().items())

    @parameters.setter
    def parameters(self, parameters: Mapping[str, ArrayLike]) -> None:
        self.replicas.assign(checked_parameters("parameters", parameters, self.architecture).items())

    @property
    def weights(self) -> tuple[Array, ...]:
        """A read-only copy of each layer's weights, of shape (fan_in, fan_out). Assign to replace them."""
        return self._read(of_biases=False)

    @weights.setter
    def weights(self, weights: Sequence[ArrayLike]) -> None:
        self._write(weights, of_biases=False)

    @property
    def biases(self) -> tuple[Array, ...]:
        """A read-only copy of each layer's biases, of shape (fan_out,). Assign to replace them."""
        return self._read(of_biases=True)

    @biases.setter
    def biases(self, biases: Sequence[ArrayLike]) -> None:
        self._write(biases, of_biases=True)

    def _read(self, of_biases: bool) -> tuple[Array, ...]:
        replicas = self.replicas if self.architecture.is_dense else _refuse_pairs(of_biases)
        if replicas.home is replicas.cpu and self.architecture.is_plain:
            return replicas.cpu.read(of_biases)
        return tuple(read_only(pair[of_biases]) for pair in self.architecture.pairs(replicas.home.get_parameters()))

    def _write(self, arrays: Sequence[ArrayLike], of_biases: bool) -> None:
        replicas = self.replicas if self.architecture.is_dense else _refuse_pairs(of_biases)
        # This is the fast path, since reinforcement learning assigns a target network's weights at every step.
        if replicas.home is replicas.cpu and self.architecture.is_plain and replicas.cpu.write(of_biases, arrays):
            replicas.changed()
        else:
            weights, biases = (self.weights, arrays) if of_biases else (arrays, self.biases)
            replicas.assign(self.architecture.named(checked_layers(self.architecture, weights, biases)).items())

    def predict(self, X: MatrixLike, *, raw: bool = False, n_threads: int | None = None, device: str = "cpu") -> Array:
        """Compute the output layer's values.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, inputs)
        raw : bool, default False
            Leave out the output function, which gives logits in place of probabilities. Quantiles stay unsorted.
        n_threads : int, optional
            By default, chosen from the work and the cores allowed.
        device : str, default "cpu"
            Where to compute: "cpu", "cuda" or a numbered GPU such as "cuda:1".

        Returns
        -------
        ndarray of shape (rows, outputs)
            A lazy Dask array, if X is a Dask array or data frame.
        """
        if type(X) is not np.ndarray and is_collection(X):
            from fusedmlp._dask.collections import example_row, map_rows

            # A copy, since training may change this network before the result is computed.
            predict = partial(copy.deepcopy(self).predict, raw=raw, n_threads=n_threads, device=device)
            lazy: Array = map_rows(predict, X, predict(example_row("X", X)))
            return lazy
        output = self.architecture.output if raw is False else self._output(raw)
        values = self._forward(X, output, False, n_threads, device)[0]
        return values if self.quantile_ranks is None or raw else self._sorted(values, device)

    def activations(self, X: MatrixLike, *, n_threads: int | None = None, device: str = "cpu") -> tuple[Array, ...]:
        """Compute every layer's values.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, inputs)
        n_threads : int, optional
            By default, chosen from the work and the cores allowed.
        device : str, default "cpu"
            Where to compute: "cpu", "cuda" or a numbered GPU such as "cuda:1".

        Returns
        -------
        tuple of ndarray
            One of shape (rows, width) for each of `layers`. The last is what `predict` returns.
        """
        *hidden, last = self._forward(X, self.output, True, n_threads, device)
        return *hidden, self._sorted(last, device)

    def gradients(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        loss: LossLike = None,
        sample_weight: ArrayLike | None = None,
        inputs: bool = True,
        n_threads: int | None = None,
        device: str = "cpu",
    ) -> Gradients:
        """Compute the mean loss over some rows, and its gradient.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, inputs)
        y : array-like of shape (rows,) or (rows, outputs)
            Class indices or target values.
        loss : str, Loss or callable, optional
            By default, the one that suits the output.
        sample_weight : array-like of shape (rows,), optional
            Makes the mean a weighted one.
        inputs : bool, default True
            Also find the gradient for `X`, which is dense even where `X` is sparse.
        n_threads : int, optional
            By default, chosen from the work and the cores allowed.
        device : str, default "cpu"
            Where to compute: "cpu", "cuda" or a numbered GPU such as "cuda:1".

        Returns
        -------
        Gradients
        """
        resolved = _problem.resolve_loss(loss, self.architecture)
        matrix = checked_inputs(self, "X", X, n_threads, device)
        y, sample_weight = _devices.to_host("y", y, device), _devices.to_host("sample_weight", sample_weight, device)
        problem = _problem.make_problem(self.architecture, resolved, matrix, y, sample_weight)
        value, pullback = self._differentiate(problem, inputs, n_threads, device)
        return Gradients(pullback.weights, pullback.biases, pullback.inputs, value, parameters=pullback.parameters)

    def vjp(
        self,
        X: MatrixLike,
        output_gradient: ArrayLike,
        *,
        raw: bool = False,
        inputs: bool = True,
        n_threads: int | None = None,
        device: str = "cpu",
    ) -> Pullback:
        """Carry a gradient back from the outputs: differentiate ``(predict(X) * output_gradient).sum()``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, inputs)
        output_gradient : array-like of shape (rows, outputs)
        raw : bool, default False
            Differentiate ``predict(X, raw=True)`` instead.
        inputs : bool, default True
            Also find the gradient for `X`, which is dense even where `X` is sparse.
        n_threads : int, optional
            By default, chosen from the work and the cores allowed.
        device : str, default "cpu"
            Where to compute: "cpu", "cuda" or a numbered GPU such as "cuda:1".

        Returns
        -------
        Pullback
        """
        output = self._smooth_output(raw)
        matrix = checked_inputs(self, "X", X, n_threads, device)
        rows, output_gradient = matrix.shape[0], _devices.to_host("output_gradient", output_gradient, device)
        gradient = _problem.one_per_row("output_gradient", output_gradient, rows, self.dtype)
        gradient = _problem.one_per_output("output_gradient", gradient, self.sizes[-1])
        if (sources := self._sources(X, raw, n_threads, device)) is not None:
            gradient = np.take_along_axis(gradient, sources.argsort(axis=1), axis=1)
        # Dividing by a mean weight of 1 / rows turns the mean over the rows into their sum.
        problem = _problem.Problem(matrix, gradient, _problem.Linear(), output, None, 1 / rows)
        return self._differentiate(problem, inputs, n_threads, device)[1]

    def jacobian(self, X: MatrixLike, *, raw: bool = False, n_threads: int | None = None, device: str = "cpu") -> Array:
        """Differentiate each row's outputs by its inputs.

        It takes a forward pass for each input or a backward pass for each output, whichever are fewer.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, inputs)
        raw : bool, default False
            Differentiate ``predict(X, raw=True)`` instead.
        n_threads : int, optional
            By default, chosen from the work and the cores allowed.
        device : str, default "cpu"
            Where to compute: "cpu", "cuda" or a numbered GPU such as "cuda:1".

        Returns
        -------
        ndarray of shape (rows, outputs, inputs)
            It is 0 for the columns that hold an embedding's codes.
        """
        output, matrix = self._smooth_output(raw), checked_inputs(self, "X", X, n_threads, device)
        derivatives = self.replicas.to_read(device).jacobian(matrix, output, thread_count(n_threads))
        return self._of_predictions(derivatives, self._sources(X, raw, n_threads, device), device)

    def jvp(
        self,
        X: MatrixLike,
        tangent: ArrayLike,
        *,
        raw: bool = False,
        n_threads: int | None = None,
        device: str = "cpu",
    ) -> Array:
        """Carry a change in the inputs forward: differentiate ``predict(X + t * tangent)`` by t, at 0.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, inputs)
        tangent : array-like of shape (rows, inputs)
        raw : bool, default False
            Differentiate ``predict(X, raw=True)`` instead.
        n_threads : int, optional
            By default, chosen from the work and the cores allowed.
        device : str, default "cpu"
            Where to compute: "cpu", "cuda" or a numbered GPU such as "cuda:1".

        Returns
        -------
        ndarray of shape (rows, outputs)
        """
        output, matrix = self._smooth_output(raw), checked_inputs(self, "X", X, n_threads, device)
        direction = _arrays.numeric("tangent", _devices.to_host("tangent", tangent, device))
        if direction.shape != matrix.shape:
            raise ArgumentError(f"tangent must have the shape of X, {matrix.shape}, but has shape {direction.shape}.")
        _arrays.require_finite("tangent", direction, self.dtype)
        derivatives = self.replicas.to_read(device).jvp(matrix, direction, output, thread_count(n_threads))
        return self._of_predictions(derivatives, self._sources(X, raw, n_threads, device), device)

    def _sorted(self, outputs: Array, device: str) -> Array:
        if self.quantile_ranks is not None:
            quantiles.rearrange(outputs, quantiles.sources_of(outputs, self.quantile_ranks, device), device)
        return outputs

    def _sources(self, X: MatrixLike, raw: bool, n_threads: int | None, device: str) -> Array | None:
        """Return which output each of `predict`'s values is, if it sorts them."""
        if self.quantile_ranks is None or raw:
            return None
        outputs = self._forward(X, self.output, False, n_threads, device)[0]
        return quantiles.sources_of(outputs, self.quantile_ranks, device)

    def _of_predictions(self, derivatives: Array, sources: Array | None, device: str) -> Array:
        """Check the derivatives of the outputs, and put them in the order of the predictions."""
        if not _is_finite(derivatives):
            refuse_overflow(self, "derivatives")
        if sources is not None:
            quantiles.rearrange(derivatives, sources, device)
        return derivatives

    def _smooth_output(self, raw: bool) -> str:
        if (output := self._output(raw)) == "step":
            checks.refuse("raw", raw, "True for a step output, whose slope is 0 wherever it has one")
        return output

    def _output(self, raw: bool) -> str:
        return "identity" if checks.flag("raw", raw) else self.architecture.output

    def _forward(
        self, X: MatrixLike, output: str, every_layer: bool, n_threads: int | None, device: str
    ) -> list[Array]:
        replica = self.replicas.to_read(device)
        inputs = _devices.as_inputs("X", X, self.architecture, device)
        results = replica.forward(inputs, output, every_layer, thread_count(n_threads))
        if results is None:  # The backend looks as it goes, which saves a pass over X when all is well.
            _devices.require_finite("X", inputs, self.dtype)
            require_codes("X", inputs, self.architecture)
            refuse_overflow(self, "outputs")
        return results

    def _differentiate(
        self, problem: _problem.Problem, inputs: bool, n_threads: int | None, device: str
    ) -> tuple[float, Pullback]:
        replica, with_inputs = self.replicas.to_read(device), checks.flag("inputs", inputs)
        loss, gradients, input_gradient = replica.gradients(problem, with_inputs, thread_count(n_threads))
        arrays = tuple(gradients.values())
        weights, biases = (arrays[::2], arrays[1::2]) if self.architecture.is_plain else ((), ())
        if self.architecture.is_dense and not weights:
            weights, biases = zip(*self.architecture.pairs(gradients), strict=True)
        parts = (part for part in (*arrays, input_gradient) if part is not None)
        if not (math.isfinite(loss) and all(map(_is_finite, parts))):
            refuse_overflow(self, "loss and gradients", "Check the loss function. " if callable(problem.loss) else "")
        return loss, Pullback(weights, biases, input_gradient, parameters=gradients)

    def __repr__(self) -> str:
        if not self.architecture.is_plain:
            options = f"output={self.output!r}, dtype={self.dtype.name!r}"
            return f"Network.from_layers({self.architecture.inputs}, {list(self.layers)}, {options})"
        activation = self.activation[0] if len(set(self.activation)) == 1 else list(self.activation)
        hidden = f" activation={activation!r}," if self.activation else ""
        return f"Network({list(self.sizes)},{hidden} output={self.output!r}, dtype={self.dtype.name!r})"


class _Snapshot(dict[str, Array]):
    """A copy of the parameters, which refuses an edit that the network would not see. Its copies are plain dicts."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("parameters is a read-only copy. Assign to it, as in net.parameters = {name: array}.")

    __setitem__ = __delitem__ = update = setdefault = pop = popitem = clear = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def initialize(net: Network, architecture: Architecture, parameters: Iterable[tuple[str, Array]]) -> None:
    """Give a network its architecture, and then the checked values of its named parameters."""
    net.architecture = architecture
    net.quantile_ranks = None
    net.frozen_layers = ()
    net.why_untrainable = ""
    net.replicas = Replicas(architecture)
    net.replicas.assign(parameters)


def new_network(architecture: Architecture, parameters: Iterable[tuple[str, Array]]) -> Network:
    """Return a network of any architecture, with these checked values of its named parameters."""
    net = Network.__new__(Network)
    initialize(net, architecture, parameters)
    return net


def checked_inputs(net: Network, name: str, X: MatrixLike, n_threads: int | None, device: str) -> _arrays.Inputs:
    """Check an input matrix in full."""
    net.replicas.to_read(device)  # which refuses a device that cannot be used
    return inputs_for(net.architecture, name, X, n_threads, device)


def inputs_for(
    architecture: Architecture, name: str, X: MatrixLike, n_threads: int | None, device: str
) -> _arrays.Inputs:
    """As `checked_inputs`, where there is no network at hand."""
    inputs = _devices.as_inputs(name, X, architecture, device)
    if not _devices.is_surely_finite(inputs, architecture.dtype, thread_count(n_threads)):
        _devices.require_finite(name, inputs, architecture.dtype)
    require_codes(name, inputs, architecture)
    return inputs


def refuse_overflow(net: Network, what: str, suspect: str = "") -> NoReturn:
    """Raise because finite inputs gave results that are not finite."""
    wider = ", or use dtype='float64'" if net.dtype == np.float32 else ""
    raise ArgumentError(f"The {what} for this X are not finite in {net.dtype}. {suspect}Rescale the data{wider}.")


def _is_finite(array: Array) -> bool:
    return array.size == 0 or _devices.is_surely_finite(array, array.dtype, None)


def _refuse_pairs(of_biases: bool) -> NoReturn:
    name = "biases" if of_biases else "weights"
    raise AttributeError(
        f"Only a network of dense layers alone has `{name}`. Use `parameters`, which holds all by name."
    )


def read_only(array: Array) -> Array:
    """Freeze an array that nothing else refers to."""
    array.flags.writeable = False
    return array.view()  # A view of a read-only array cannot be made writeable again.
