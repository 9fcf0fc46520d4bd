"""How training takes its steps."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._native.runtime import MAX_THREADS
from fusedmlp._optimizers import Adam, Optimizer
from fusedmlp._utils import checks
from fusedmlp.layers import Dense, Embedding
from fusedmlp.schedules import Schedule


class Factors(NamedTuple):
    """Factors on one layer's learning rates and weight decay.

    With 0 for the weights, the layer is frozen. With 0 for the decay, it has no L2 penalty either.
    """

    weights: float
    biases: float
    decay: float


class Swaps(NamedTuple):
    """Swap noise: each row takes some of its features from another row of its batch."""

    rate: float  # the chance for each feature
    owners: tuple[int, ...]  # the feature of each raw column: those of one feature move together


@dataclass(frozen=True, slots=True)
class Settings:
    """The arguments of `Trainer` that may change between epochs. Making one checks them."""

    architecture: Architecture
    optimizer: Optimizer = Adam()  # noqa: RUF009 (It is frozen.)
    batch_size: int | None = None
    shuffle: bool = True
    l2: float = 0.0
    dropout: Any = 0.0  # becomes a tuple, with a rate for each of the architecture's `dropout_tensors`
    clip_norm: float | None = None
    layer_rates: Any = None  # becomes a tuple, with a factor for each weighted layer
    n_threads: int | None = None
    batch_l2: float = 0.0  # the estimators' penalty: each step adds this, over its batch's rows, to `l2`
    layer_factors: tuple[Factors, ...] = ()  # in place of `layer_rates`
    fade: Schedule | None = None  # from 0 to 1: the share of the dropout, swaps and weight decay that applies
    swaps: Swaps | None = None
    ema: float | None = None  # the decay, at each step, of an exponential average of the parameters
    lazy: bool | str = "auto"  # see `lazy_layer`
    factors: tuple[Factors, ...] = field(init=False)  # for each weighted layer

    def __post_init__(self) -> None:
        layers, dropouts = self.architecture.weighted_layers, len(self.architecture.dropout_tensors)
        is_dense = self.architecture.is_dense
        hidden = "hidden layer" if is_dense else "hidden activation"
        if not isinstance(self.optimizer, Optimizer):
            checks.refuse("optimizer", self.optimizer, "an optimizer object, such as fm.Adam() or fm.SGD(0.1)")
        if dropouts == 0 and not checks.is_sequence(self.dropout) and self.dropout != 0:
            checks.refuse("dropout", self.dropout, f"0 for a network with no {hidden} to drop units from")
        if not (isinstance(self.lazy, bool | np.bool_) or (isinstance(self.lazy, str) and self.lazy == "auto")):
            checks.refuse("lazy", self.lazy, "'auto', True or False")
        layer_rates = 1.0 if self.layer_rates is None else self.layer_rates
        checks.set_fields(
            self,
            batch_size=None if self.batch_size is None else checks.integer("batch_size", self.batch_size),
            shuffle=checks.flag("shuffle", self.shuffle),
            l2=checks.number("l2", self.l2),
            dropout=checks.one_for_each("dropout", self.dropout, dropouts, f"{hidden}s", dropout_rate),
            clip_norm=None if self.clip_norm is None else checks.number("clip_norm", self.clip_norm, zero=False),
            layer_rates=checks.one_for_each(
                "layer_rates", layer_rates, len(layers), "layers" if is_dense else "layers with weights", checks.number
            ),
            n_threads=thread_count(self.n_threads),
            ema=None if self.ema is None else checks.number("ema", self.ema, below=1),
            lazy=self.lazy if isinstance(self.lazy, str) else bool(self.lazy),
        )
        # Pulling a scale or a frequency towards 0 would not make the network simpler.
        decays = (float(isinstance(layer, Dense | Embedding)) for layer in layers)
        factors = self.layer_factors or tuple(map(Factors, self.layer_rates, self.layer_rates, decays))
        checks.set_fields(self, factors=factors)

    def lazy_layer(self, sparse_inputs: bool) -> int | None:
        """Return the weighted layer, if any, of which a step changes only the rows that its batch reads.

        That is the embedding unless `lazy` is False, or a dense layer that reads sparse inputs if `lazy` is True.
        """
        architecture = self.architecture
        if architecture.embedding and self.lazy:
            return architecture.weighted_layers.index(architecture.embedding)
        return 0 if self.lazy is True and sparse_inputs and architecture.reads_sparse else None

    def batch_rows(self, rows: int) -> int:
        """Return the size of a whole batch, from a training set of this size."""
        return min(self.batch_size or rows, rows)


def dropout_rate(name: str, value: object) -> float:
    """Check the chance that a unit is dropped."""
    return checks.number(name, value, below=1)


def thread_count(n_threads: object) -> int | None:
    """Check an `n_threads` argument."""
    if n_threads is None:
        return None
    if isinstance(n_threads, int) and n_threads < 1:
        checks.refuse("n_threads", n_threads, "at least 1", "Pass None to have it chosen from the cores allowed.")
    return checks.integer("n_threads", n_threads, 1, MAX_THREADS)
