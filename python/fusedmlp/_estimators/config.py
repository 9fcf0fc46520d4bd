"""An estimator's parameters, checked, and the training settings that they stand for."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin

from fusedmlp import _devices, losses
from fusedmlp._architecture.architecture import Architecture, float_type
from fusedmlp._backend.loss_function import own_function
from fusedmlp._backend.problem import require_built_in
from fusedmlp._backend.settings import Settings, dropout_rate, thread_count
from fusedmlp._errors import ArgumentError
from fusedmlp._optimizers import SGD, Optimizer, ScikitLearnAdam
from fusedmlp._utils import checks
from fusedmlp._utils.not_stored import NotStored, require_stored
from fusedmlp.layers import ACTIVATIONS, MAX_WIDTH
from fusedmlp.losses import Loss, LossFunction

Standardize = bool | Literal["auto"]

_AUTO_BATCH = 200
_REGRESSION_LOSSES = {name: kind for name, kind in losses.BY_NAME.items() if {"identity", "exp"} & set(kind.outputs)}
_FIXED_DURING_A_FIT = (
    "hidden_layer_sizes",
    "activation",
    "norm",
    "residual",
    "loss",
    "solver",
    "max_iter",
    "early_stopping",
    "validation_fraction",
    "standardize",
    "dtype",
    "device",
)


@dataclass(frozen=True, slots=True, eq=False)
class Config:
    """The plain-valued parameters. `MLPClassifier` explains them."""

    hidden_layer_sizes: tuple[int, ...]
    activation: str  # by the network's name for it
    norm: str | None
    residual: bool
    loss: Loss | LossFunction  # in the user's units
    solver: str
    alpha: float
    batch_size: int
    learning_rate: str  # "constant" for the solvers that have no policy
    learning_rate_init: float
    power_t: float
    max_iter: int
    shuffle: bool
    tol: float
    verbose: bool
    warm_start: bool
    momentum: float
    nesterovs_momentum: bool
    early_stopping: bool  # False for lbfgs
    validation_fraction: float
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: float
    max_fun: int
    standardize: Standardize
    dtype: np.dtype[Any]
    dropout: tuple[float, ...]
    n_threads: int | None
    device: str

    @classmethod
    def of(cls, e: Any) -> Self:
        """Check an estimator's parameters."""
        loss = losses.CrossEntropy() if isinstance(e, ClassifierMixin) else _regression_loss(e.loss)
        if _devices.full_name(e.device) != "cpu":
            require_built_in(loss)
        solver = checks.choice("solver", e.solver, ("adam", "sgd", "lbfgs"))
        policy = checks.choice("learning_rate", e.learning_rate, ("constant", "invscaling", "adaptive"))
        activation = checks.choice("activation", e.activation, ("logistic", *ACTIVATIONS))
        hidden = _hidden_layer_sizes(e.hidden_layer_sizes)
        patience = e.n_iter_no_change
        return cls(
            hidden_layer_sizes=hidden,
            activation="sigmoid" if activation == "logistic" else activation,
            norm=None if e.norm is None else checks.choice("norm", e.norm, ("layer",)),
            residual=checks.flag("residual", e.residual),
            loss=loss,
            solver=solver,
            alpha=checks.number("alpha", e.alpha),
            batch_size=_AUTO_BATCH if _is_auto(e.batch_size) else checks.integer("batch_size", e.batch_size),
            learning_rate=policy if solver == "sgd" else "constant",
            learning_rate_init=checks.number("learning_rate_init", e.learning_rate_init, zero=False),
            power_t=checks.number("power_t", e.power_t),
            max_iter=checks.integer("max_iter", e.max_iter),
            shuffle=checks.flag("shuffle", e.shuffle),
            tol=checks.number("tol", e.tol),
            verbose=_verbose(e.verbose),
            warm_start=checks.flag("warm_start", e.warm_start),
            momentum=checks.number("momentum", e.momentum, most=1),
            nesterovs_momentum=checks.flag("nesterovs_momentum", e.nesterovs_momentum),
            early_stopping=checks.flag("early_stopping", e.early_stopping) and solver != "lbfgs",
            validation_fraction=checks.number("validation_fraction", e.validation_fraction, below=1),
            beta_1=checks.number("beta_1", e.beta_1, below=1),
            beta_2=checks.number("beta_2", e.beta_2, below=1),
            epsilon=checks.number("epsilon", e.epsilon, zero=False),
            n_iter_no_change=math.inf if _is_infinite(patience) else checks.integer("n_iter_no_change", patience),
            max_fun=checks.integer("max_fun", e.max_fun),
            standardize=_standardize(e.standardize),
            dtype=_dtype(e.dtype, solver),
            dropout=_dropout(e.dropout, len(hidden), solver),
            n_threads=thread_count(e.n_threads),
            device=_devices.full_name(e.device),
        )

    def require_usable_after(self, earlier: Self) -> None:
        """Refuse a change, made by a callback, that the running fit cannot take up."""
        for name in PARAMETERS if earlier.solver == "lbfgs" else _FIXED_DURING_A_FIT:
            if getattr(self, name) != getattr(earlier, name):
                raise ArgumentError(f"{name} cannot change during a fit with solver={earlier.solver!r}.")

    @property
    def objective(self) -> tuple[object, ...]:
        """The parameters that must stay the same for the scores of two calls to be comparable."""
        rate = self.learning_rate, self.learning_rate_init
        loss = NotStored.of(self.loss) if callable(self.loss) else self.loss  # A file keeps only a function's name.
        return self.solver, loss, self.alpha, self.dropout, self.early_stopping, *rate


PARAMETERS = tuple(field.name for field in fields(Config))
_MUTABLE = (list, np.ndarray)
_values_of = operator.attrgetter(*PARAMETERS)


def config_of(estimator: Any, *, recheck: bool = False) -> Config:
    """Check an estimator's parameters, unless they are the very objects that were checked last time.

    The checks would take longer than a small `partial_fit`.
    """
    attributes = vars(estimator)
    values = _values_of(estimator)
    mutable = (estimator.hidden_layer_sizes, estimator.dropout)
    contents = [repr(each) for each in mutable if isinstance(each, _MUTABLE)]
    checked, checked_contents, config = attributes.get("_checked", ((), None, None))
    if recheck or contents != checked_contents or not all(map(operator.is_, values, checked)):
        require_stored(attributes, "Pass it to fm.load or to set_params before training.")
        config = Config.of(estimator)
        attributes["_checked"] = values, contents, config
    assert isinstance(config, Config)
    return config


@lru_cache(maxsize=64)  # Checking settings anew would be a tenth of a small `partial_fit`.
def training_settings(config: Config, architecture: Architecture, rate: float, mean_weight: float) -> Settings:
    """Return the settings for steps at this rate."""
    optimizer: Optimizer = ScikitLearnAdam(rate, betas=(config.beta_1, config.beta_2), epsilon=config.epsilon)
    if config.solver == "sgd":
        optimizer = SGD(rate, momentum=config.momentum, nesterov=config.nesterovs_momentum and config.momentum > 0)
    return Settings(
        architecture,
        optimizer,
        config.batch_size,
        config.shuffle,
        dropout=config.dropout,
        n_threads=config.n_threads,
        batch_l2=config.alpha / mean_weight,  # so that a weight of 2 means the same as two copies of the row
    )


def _regression_loss(loss: Any) -> Loss | LossFunction:
    if callable(loss):
        return own_function(loss)
    return built_in_regression_loss(loss, "such a loss from fusedmlp.losses, or a function")


def built_in_regression_loss(loss: Any, others: str = "or such a loss from fusedmlp.losses") -> Loss:
    """Check a regressor's `loss` argument. `others` tells the user what is allowed besides a name."""
    if type(loss) in _REGRESSION_LOSSES.values():
        assert isinstance(loss, Loss)
        return loss
    if not isinstance(loss, str) or loss not in _REGRESSION_LOSSES:
        remedy = "Layer sizes go in hidden_layer_sizes=." if checks.is_sequence(loss) else ""
        checks.refuse("loss", loss, f"one of {list(_REGRESSION_LOSSES)}, {others}", remedy)
    return _REGRESSION_LOSSES[loss]()


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_infinite(value: object) -> bool:
    return isinstance(value, float) and value == math.inf


def _hidden_layer_sizes(value: object) -> tuple[int, ...]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, Iterable) or isinstance(value, str):
        return (checks.integer("hidden_layer_sizes", value, 1, MAX_WIDTH),)
    if iter(value) is value:  # It would be empty the next time.
        checks.refuse("hidden_layer_sizes", value, "a tuple or a list")
    return tuple(checks.integer(f"hidden_layer_sizes[{i}]", size, 1, MAX_WIDTH) for i, size in enumerate(value))


def _verbose(value: object) -> bool:
    return bool(value if isinstance(value, bool | np.bool_) else checks.integer("verbose", value, 0))


def _standardize(value: object) -> Standardize:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if not _is_auto(value):
        checks.refuse("standardize", value, "'auto', True or False")
    return "auto"


def _dtype(value: object, solver: str) -> np.dtype[Any]:
    if _is_auto(value):
        return np.dtype(np.float64 if solver == "lbfgs" else np.float32)  # A line search needs the digits.
    return float_type(value, "'auto', 'float32' or 'float64'")


def _dropout(value: object, layers: int, solver: str) -> tuple[float, ...]:
    rates = checks.one_for_each("dropout", value, layers, "hidden layers", dropout_rate)
    if any(rates) and solver == "lbfgs":
        checks.refuse("dropout", value, "0 for solver='lbfgs', which needs the same loss each time it looks")
    if layers == 0 and not checks.is_sequence(value) and value != 0:
        checks.refuse("dropout", value, "0 with no hidden layer to drop units from")
    return rates
