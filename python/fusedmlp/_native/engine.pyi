# The interface of every build of the engine. The wheel holds a copy under each build's name.
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from fusedmlp._cpu.plan import Plan

_Array: TypeAlias = NDArray[Any]

ACTIVATIONS: dict[str, int]
LOSSES: dict[str, int]
PANEL_WIDTH: int

class Matrix:
    def __init__(
        self, values: _Array, indices: _Array | None = None, starts: _Array | None = None, columns: int = 0
    ) -> None: ...

class Model:
    def __init__(self, sizes: Sequence[int], activations: Sequence[str]) -> None: ...
    @property
    def size(self) -> int: ...
    def pack(self, vector: _Array, index: int, weights: _Array, biases: _Array) -> None: ...
    def unpack(self, vector: _Array, index: int, weights: _Array, biases: _Array) -> None: ...

class Forward:
    def __init__(self, model: Model, parameters: _Array, inputs: Matrix, output: str, plan: Plan) -> None: ...
    def predict(self, team: object, results: Sequence[_Array | None], ieee: bool = False) -> bool: ...

class Backward(Forward):
    def set_loss(
        self, loss: str, settings: _Array | None, labels: _Array | None, targets: Matrix | None, row_losses: _Array
    ) -> None: ...
    def set_callback(self, callback: Callable[[int, int], None], exchange: _Array, row_losses: _Array) -> None: ...
    def set_weights(self, sample_weights: _Array | None, scale: float) -> None: ...
    def set_gradient(
        self, gradient: _Array | None, lowest_delta: int, input_gradient: _Array | None = None
    ) -> None: ...
    def sum_losses(self, team: object) -> float: ...

class Training(Backward):
    def set_order(self, order: _Array | None) -> None: ...
    def set_dropout(self, rates: Sequence[float]) -> None: ...
    def set_sgd(self, velocity: _Array | None, momentum: float, nesterov: bool) -> None: ...
    def set_adam(
        self,
        first: _Array,
        second: _Array,
        beta_sums: _Array,
        beta1: float,
        beta2: float,
        epsilon: float,
        weight_decay: float,
    ) -> None: ...
    def set_limits(self, layer_rates: _Array, clip_norm: float) -> None: ...
    def train(
        self,
        team: object,
        first: int,
        batch_size: int,
        rates: _Array,
        l2: _Array,
        dropout_key: int,
        loss: float,
        seconds: float,
    ) -> tuple[int, float]: ...

def apply_activation(team: object, name: str, source: _Array, target: _Array, derivative: bool) -> None: ...
def apply_softmax(source: _Array, target: _Array) -> None: ...
def is_within(team: object, values: _Array, limit: float) -> bool: ...
