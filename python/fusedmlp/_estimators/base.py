"""What the classifier and the regressor share: training calls, fitted attributes, and the way out to a `Network`."""

import warnings
import weakref
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from fusedmlp import _devices
from fusedmlp._backend.settings import thread_count
from fusedmlp._dask import in_memory
from fusedmlp._errors import warn_caller
from fusedmlp._estimators.config import Config, config_of
from fusedmlp._estimators.convert import convert
from fusedmlp._estimators.drift import FEWEST_ROWS, warn_of_other_scales
from fusedmlp._estimators.fit import Fit
from fusedmlp._estimators.reading import read_matrix
from fusedmlp._estimators.scaled_network import like
from fusedmlp._estimators.state import State, state_of
from fusedmlp._estimators.targets import check_index_order
from fusedmlp._estimators.task import Task
from fusedmlp._explain.estimator import ExplainMixin
from fusedmlp._network.network import MatrixLike, Network, read_only
from fusedmlp._public import Pickled
from fusedmlp._training.transaction import Transaction
from fusedmlp._utils.arrays import FLOAT64
from fusedmlp._utils.dask import is_collection
from fusedmlp._utils.typing import Array
from fusedmlp.layers import Dense, Residual

CURVES = ("loss_curve_", "validation_scores_", "validation_loss_curve_")


class BaseMLP(Pickled, ExplainMixin, BaseEstimator):
    """A subclass supplies its `Task`, and turns the network's outputs into predictions."""

    _state: State

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments untouched, as `clone` requires."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: MatrixLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train on a data set. An error leaves the estimator as it was.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)
            A Dask array or data frame trains on the workers of the current client, or else a partition at a time.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Labels, a column of 0 and 1 for each of several labels, or numbers.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as two copies of the row.
        X_val, y_val, sample_weight_val : optional
            A validation set, scored after every epoch. With `early_stopping` it takes the place of the split.

        Returns
        -------
        self

        Raises
        ------
        DivergenceError
            If the loss or the weights stop being finite, or a first fit only blows up.
        """
        kind = Fit
        if is_collection(X):
            from fusedmlp._estimators.partitioned_fit import PartitionedFit

            kind = PartitionedFit
        with Transaction(Exception) as transaction:
            fit = self._begin_fit(kind, transaction, is_partial=False)
            validation = X_val, y_val, sample_weight_val
            validation = validation if is_collection(X) else in_memory(*validation)
            shortfall = fit.on_whole_data(X, y, sample_weight, validation)
        if shortfall:
            warnings.warn(f"Training stopped before it converged: {shortfall}", ConvergenceWarning, stacklevel=2)
        return self

    def _predict_lazily(self, method: str, X: Any) -> Array:
        from fusedmlp._estimators.partitioned_prediction import predict_lazily

        return predict_lazily(self, method, X)

    def _score_partitions(self, score: Callable[[Any, Any, Any], float], X: Any, y: Any, weights: Any) -> float:
        from fusedmlp._estimators.partitioned_prediction import score_partitions

        return score_partitions(self, score, X, y, weights)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        X, y, sample_weight = in_memory(X, y, sample_weight)
        with Transaction(Exception) as transaction:
            self._begin_fit(Fit, transaction, is_partial=True, classes=classes).on_more_data(X, y, sample_weight)
        return self

    def _begin_fit(self, kind: type[Fit], transaction: Transaction, *, is_partial: bool, classes: Any = None) -> Fit:
        transaction.include_attributes(self, CURVES)
        config = config_of(self, recheck=not is_partial)
        earlier = self._state if (is_partial or config.warm_start) and self.__sklearn_is_fitted__() else None
        return kind(self, config, self._task(config, earlier, is_partial, classes), earlier, transaction)

    def _task(self, config: Config, earlier: State | None, is_partial: bool, classes: Any) -> Task:
        raise NotImplementedError

    def hidden_activations(self, X: MatrixLike) -> list[Array]:
        """Compute the values of the hidden layers.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        list of ndarray
            One of shape (n_samples, size), in float64, for each hidden layer. With `norm` or `residual`, these are the
            layer's sums, before its normalisation and activation.
        """
        scaled = state_of(self).scaled
        matrix = read_matrix(self, "X", X)
        results = [np.empty((matrix.shape[0], size)) for size in scaled.net.sizes[1:-1]]
        is_wanted = [isinstance(layer, Dense | Residual) for layer in scaled.net.layers[:-1]]
        for first, values in scaled.forward(matrix, True, (self.device, thread_count(self.n_threads))):
            for result, block in zip(results, compress(values, is_wanted), strict=True):
                result[first : first + len(block)] = block
        return results

    def to_network(self) -> Network:
        """Return a float64 copy of the model that takes unscaled X and predicts in y's own units.

        A classifier's gives probabilities: for two classes, that of the second alone. Any `placeholders_` must be
        replaced in X first.

        Returns
        -------
        Network
        """
        scaled = state_of(self).scaled
        if self.placeholders_:
            warn_caller(f"The network takes X only after these placeholders are replaced: {self.placeholders_}.")
        net = like(scaled.net, scaled.user_layers(), FLOAT64)
        net.quantile_ranks = self._state.quantile_ranks
        return net

    @classmethod
    def from_sklearn(cls, fitted: Any, **parameters: Any) -> Self:
        """Copy a fitted scikit-learn MLP of the same kind. See `fusedmlp.from_sklearn`."""
        return convert(cls, fitted, parameters)

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, of shape (fan_in, fan_out), read-only. Assign to the list or to an item.

        With `norm`, each normalisation is a layer too, and its weights are a vector.
        """
        return _Layers(self, "coefs_", [weights for weights, _ in state_of(self).scaled.user_layers()])

    @coefs_.setter
    def coefs_(self, weights: Sequence[ArrayLike]) -> None:
        state_of(self).assign(weights, self.intercepts_)

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's biases, of shape (fan_out,), read-only. Assign to the list or to an item."""
        return _Layers(self, "intercepts_", [biases for _, biases in state_of(self).scaled.user_layers()])

    @intercepts_.setter
    def intercepts_(self, biases: Sequence[ArrayLike]) -> None:
        state_of(self).assign(self.coefs_, biases)

    @property
    def out_activation_(self) -> str:
        """The function after the last layer. ``to_network().predict(X, raw=True)`` leaves it out."""
        output = state_of(self).scaled.net.output
        return "logistic" if output == "sigmoid" else output

    @property
    def feature_offset_(self) -> Array:
        """What is subtracted from each column of X before the network sees it."""
        return read_only(state_of(self).scaled.inputs.offset.copy())

    @property
    def feature_scale_(self) -> Array:
        """What each column of X is then divided by."""
        return read_only(state_of(self).scaled.inputs.scale.copy())

    @property
    def placeholders_(self) -> dict[Any, dict[float, float]]:
        """For each column that has any, by name or position, its placeholders and the values that they are read as."""
        scaling = state_of(self).scaled.inputs
        names = getattr(self, "feature_names_in_", range(len(scaling.scale)))
        found: dict[Any, dict[float, float]] = {}
        for values, stand_ins in zip(scaling.placeholders, scaling.stand_ins.tolist(), strict=True):
            for column in np.flatnonzero(~np.isnan(values)):
                # By way of text, so that -999.9 is not shown with the rounding of float32.
                found.setdefault(names[column], {})[float(str(values[column]))] = stand_ins[column]
        return found

    def _map_raw_outputs(self, X: MatrixLike, finish: Callable[[Array], Array]) -> Array:
        state = state_of(self)
        matrix = read_matrix(self, "X", X)
        result = state.scaled.map_raw_outputs(matrix, finish, (self.device, thread_count(self.n_threads)))
        if matrix.shape[0] >= FEWEST_ROWS:
            warn_of_other_scales(matrix, state.inputs)
        return result

    def _for_scoring(self, X: MatrixLike, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        check_index_order("y", X, y)
        check_index_order("sample_weight", X, sample_weight)
        return _devices.to_host("y", y, self.device), _devices.to_host("sample_weight", sample_weight, self.device)

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = _devices.takes_sparse(self.device)
        return tags


def has_partial_fit(estimator: BaseMLP) -> bool:
    """Tell scikit-learn's `available_if` whether the solver allows `partial_fit`."""
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs solver='adam' or 'sgd': 'lbfgs' looks at all the rows at once.")
    return True


class _Layers(list[Array]):
    """A list of read-only arrays, in which assigning to an item changes the estimator. Copies are plain lists."""

    def __init__(self, estimator: BaseMLP, attribute: str, arrays: list[Array]) -> None:
        super().__init__(map(read_only, arrays))
        self._estimator = weakref.ref(estimator)
        self._state = weakref.ref(state_of(estimator))
        self._attribute = attribute

    def __setitem__(self, index: Any, value: Any) -> None:
        if (estimator := self._estimator()) is not None:
            if state_of(estimator) is not self._state():
                raise TypeError(f"This {self._attribute} is from before the last training. Read it again, or copy it.")
            layers = list(getattr(estimator, self._attribute))
            layers[index] = value
            setattr(estimator, self._attribute, layers)
            value = getattr(estimator, self._attribute)[index]
        super().__setitem__(index, value)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"The layers of {self._attribute} are fixed. Assign to an item, or change a copy of the list.")

    append = extend = insert = pop = remove = clear = reverse = sort = _refuse
    __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
