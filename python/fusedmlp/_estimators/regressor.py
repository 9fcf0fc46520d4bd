"""The regressor."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils.metaestimators import available_if

from fusedmlp import losses
from fusedmlp._backend.problem import Problem, require_amounts
from fusedmlp._columns import TargetFormat
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.base import BaseMLP, has_partial_fit
from fusedmlp._estimators.config import Config
from fusedmlp._estimators.explaining import MLPSubject
from fusedmlp._estimators.own_loss import OwnLoss
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.state import State, state_of
from fusedmlp._estimators.targets import read_numbers
from fusedmlp._estimators.task import Task
from fusedmlp._network.network import MatrixLike, read_only
from fusedmlp._network.quantiles import in_order, quantile_ranks
from fusedmlp._training.history import History
from fusedmlp._training.metrics import mean_r2, variances_of
from fusedmlp._training.progress import Progress
from fusedmlp._utils import checks
from fusedmlp._utils.arrays import FLOAT64
from fusedmlp._utils.dask import is_collection
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss, LossFunction

_LOSSES_OF_THE_MEAN = (losses.SquaredError, losses.Poisson)
# Huber's slope is at most its delta. Were that left tiny by the target's scaling, `tol` would stop training at once.
_LEAST_HUBER_SLOPE = 0.1


class MLPRegressor(RegressorMixin, BaseMLP):
    """A multilayer perceptron regressor that takes the place of scikit-learn's.

    Parameters
    ----------
    loss : str, Loss or callable, default "squared_error"
        "squared_error", "poisson", "gamma", "tweedie", "absolute_error", "huber" or "quantile", or an object from
        `fusedmlp.losses`: ``Tweedie(power)``, ``Huber(delta)``, in y's units, or ``Quantile(quantile)``. With several
        quantiles and one target, `predict` gives a column for each, and they never cross. Your own function
        ``f(predictions, y) -> (row_losses, gradient)`` gets two arrays of shape (rows, targets), in y's units.
    hidden_layer_sizes, activation, solver, alpha, batch_size, learning_rate, learning_rate_init, power_t, max_iter
        As for `MLPClassifier`.
    shuffle, random_state, tol, verbose, warm_start, momentum, nesterovs_momentum, early_stopping
        Likewise.
    validation_fraction, beta_1, beta_2, epsilon, n_iter_no_change, max_fun, dtype, dropout, callbacks, progress
        Likewise.
    norm, residual
        Likewise.
    standardize : "auto" or bool, default "auto"
        "auto" centres and scales the columns and targets that are far from unit scale, True all of them, and
        False none.
    scoring : str, callable or None, default None
        The validation score: "loss", the name of a scikit-learn scorer, or ``scorer(estimator, X, y)``. None is
        R² for the squared and Poisson losses, and "loss" for the others.
    n_threads : int, optional
        By default, chosen from the work and the cores allowed. It never changes the result.
    device : str, default "cpu"
        Where to train and predict: "cpu", "cuda" or a numbered GPU such as "cuda:1".

    Attributes
    ----------
    target_offset_, target_scale_ : ndarray of shape (n_outputs,)
        The network trains on ``(y - target_offset_) / target_scale_``, and the losses are in those units.
    coefs_, intercepts_ : list of ndarray
        Each layer's weights and biases, in float64, from unscaled X to y's own units.
    out_activation_ : str
        "exp" for the Poisson, Gamma and Tweedie losses, and otherwise "identity".

    Notes
    -----
    It has the other attributes of `MLPClassifier` too, all but ``classes_``.

    Examples
    --------
    >>> import numpy as np
    >>> from fusedmlp import MLPRegressor
    >>> area = np.linspace(30, 200, 1000)[:, np.newaxis]
    >>> price = 50_000 + 2_000 * area[:, 0]
    >>> MLPRegressor(random_state=0).fit(area, price).score(area, price) > 0.99
    True
    """

    target_formats_: tuple[TargetFormat, ...] = ()  # how a target that came as text is read

    def __init__(
        self,
        loss: str | Loss | LossFunction = "squared_error",
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        standardize: bool | str = "auto",
        dtype: DTypeLike = "auto",
        dropout: float | Sequence[float] = 0.0,
        norm: str | None = None,
        residual: bool = False,
        scoring: str | Callable[..., float] | None = None,
        callbacks: Sequence[Callable[[Any, History], object]] | None = None,
        progress: Progress = False,
        n_threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._store_parameters(locals())

    @available_if(has_partial_fit)
    def partial_fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train for one pass over the next piece of a data set.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. The weights are relative to those of all the rows so far.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: MatrixLike) -> Array:
        """Predict the targets, in y's own units.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs), in float64
        """
        if is_collection(X):
            return self._predict_lazily("predict", X)
        return self._map_raw_outputs(X, self._predicted)

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R² or, for several quantiles of one target, the mean share of their pinball loss that is explained.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
            1 at best, and 0 for the best constant.
        """
        score = partial(_score, self.loss, self.target_formats_)
        if is_collection(X):
            return self._score_partitions(score, X, y, sample_weight)
        y, sample_weight = self._for_scoring(X, y, sample_weight)
        return score(y, self.predict(X), sample_weight)

    @property
    def target_offset_(self) -> Array:
        """What is subtracted from each target before the network trains on it."""
        return read_only(state_of(self).scaled.targets.offset.copy())

    @property
    def target_scale_(self) -> Array:
        """What each target is then divided by."""
        return read_only(state_of(self).scaled.targets.scale.copy())

    def _predicted(self, raw: Array) -> Array:
        scaling = self._state.scaled.targets
        if self._state.scaled.net.output == "exp":
            predicted = _exp(raw) * scaling.scale
            if not np.isfinite(predicted).all():
                raise ArgumentError("The predictions for this X overflow: it lies far outside the training data.")
        else:
            predicted = raw * scaling.scale + scaling.offset
        return _squeezed(in_order(predicted, self._state.quantile_ranks))

    def _subject(self) -> MLPSubject:
        return MLPSubject(self, self._predicted)

    def _task(self, config: Config, earlier: State | None, is_partial: bool, classes: Any) -> Task:
        if earlier is None:
            return _Regression(config, 0, ())
        return _Regression(config, earlier.scaled.net.sizes[-1], self.target_formats_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class _Regression(Task):
    scales_targets = True

    def __init__(self, config: Config, outputs: int, target_formats: tuple[TargetFormat, ...]) -> None:
        self.target_formats = target_formats
        self.aims_at_the_mean = isinstance(config.loss, _LOSSES_OF_THE_MEAN)
        self._loss = config.loss
        self._dtype = FLOAT64 if config.standardize else config.dtype
        self._outputs = outputs  # 0 until a new model has read y

    def read_y(self, name: str, y: Any, rows: int) -> Array:
        targets, self.target_formats = read_numbers(name, y, rows, self._dtype, self.target_formats)
        loss = self._loss
        if isinstance(loss, losses.Deviance):
            require_amounts(name, targets, loss, self._dtype)
        matrix = targets.reshape(rows, -1)
        if isinstance(loss, Loss) and isinstance(loss.setting, tuple):
            if isinstance(loss, losses.Quantile) and matrix.shape[1] == 1:
                matrix = np.broadcast_to(matrix, (rows, len(loss.setting)))
            if len(loss.setting) != matrix.shape[1]:
                checks.refuse("loss", loss, f"set once, or once for each of {name}'s {matrix.shape[1]} columns")
        self._outputs = self._outputs or matrix.shape[1]
        if matrix.shape[1] != self._outputs:
            raise ArgumentError(f"{name} must have {self._outputs} columns for this model, not {matrix.shape[1]}.")
        return matrix

    def describe_y(self, y: Any, rows: int, sample_weight: Array | None) -> tuple[int, tuple[TargetFormat, ...]]:
        return self.read_y("y", y, rows).shape[1], self.target_formats

    def learn_y(self, descriptions: list[tuple[int, tuple[TargetFormat, ...]]]) -> None:
        self._outputs = descriptions[0][0]
        self.target_formats = next((formats for _, formats in descriptions if formats), ())

    def as_given(self, y: Array) -> Array:
        return _squeezed(y)

    def output_layer(self) -> tuple[int, str]:
        return self._outputs, "exp" if isinstance(self._loss, losses.Deviance) else "identity"

    def objective(self, y: Array, scaling: Scaling) -> tuple[Array, Loss | LossFunction, float]:
        loss = self._loss
        gain = 1.0
        if not isinstance(loss, Loss):
            return y, OwnLoss.normalized(loss, scaling), gain
        if scaling.is_identity:
            return y, loss, gain
        if isinstance(loss, losses.Huber):
            deltas = np.divide(loss.delta, scaling.scale)
            loss = losses.Huber(deltas.tolist())
            gain = max(_LEAST_HUBER_SLOPE / deltas.max(), 1.0)
        return (y - scaling.offset) * scaling.factor, loss, gain

    def default_score(self, y: Array, problem: Problem) -> Callable[[Array], float]:
        # R² is the same in standardised units.
        targets, weights = problem.targets.astype(FLOAT64), problem.sample_weight
        variances = variances_of(targets, weights)

        def r2(raw: Array) -> float:
            with np.errstate(all="ignore"):
                errors = np.average(((_exp(raw) if problem.output == "exp" else raw) - targets) ** 2, 0, weights)
                return mean_r2(errors, variances)

        return r2

    def quantile_ranks(self, y: Array) -> Array | None:
        # For one target, `read_y` has broadcast its column, so that the columns share their memory.
        return quantile_ranks(self._loss, y[:, 0] if y.strides[1] == 0 else y)


def _score(loss: object, formats: tuple[TargetFormat, ...], y: Any, predicted: Array, sample_weight: Any) -> float:
    y, _ = read_numbers("y", y, len(predicted), FLOAT64, formats)
    quantiles = loss.quantile if isinstance(loss, losses.Quantile) else None
    if not isinstance(quantiles, tuple) or len(quantiles) == 1 or np.size(y) != np.shape(y)[0]:
        return float(r2_score(y, predicted, sample_weight=sample_weight))
    pairs = zip(predicted.T, quantiles, strict=True)
    return float(np.mean([d2_pinball_score(y, p, sample_weight=sample_weight, alpha=q) for p, q in pairs]))


def _squeezed(y: Array) -> Array:
    return y[:, 0] if y.shape[1] == 1 else y


def _exp(raw: Array) -> Array:
    with np.errstate(over="ignore"):
        result: Array = np.exp(raw, dtype=FLOAT64)
    return result
