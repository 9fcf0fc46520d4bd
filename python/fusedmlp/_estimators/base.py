"""What the classifier and the regressor share: training calls, fitted attributes, and the way out to a `Network`."""

import math
import operator
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import Problem
from fusedmlp._backend.settings import thread_count
from fusedmlp._devices import to_host
from fusedmlp._estimators.config import PARAMETERS, Config
from fusedmlp._estimators.drift import FEWEST_ROWS, warn_of_other_scales
from fusedmlp._estimators.scaled_network import like
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.state import State
from fusedmlp._estimators.table import FLOAT64, read_table
from fusedmlp._estimators.targets import check_index_order
from fusedmlp._estimators.training import Call
from fusedmlp._file import pickles
from fusedmlp._network.network import MatrixLike, Network, checked_layers, read_only
from fusedmlp._utils.not_stored import require_stored
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss

_MUTABLE = (list, np.ndarray)
_values_of = operator.attrgetter(*PARAMETERS)


class BaseMLP(BaseEstimator):
    """A subclass reads y and chooses the output layer and the loss."""

    _SCALES_TARGETS: ClassVar[bool]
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
        with Call(self, is_piece=False) as call:
            shortfall = call.fit(X, y, sample_weight, (X_val, y_val, sample_weight_val))
        if shortfall:
            warnings.warn(f"Training stopped before it converged: {shortfall}", ConvergenceWarning, stacklevel=2)
        return self

    def hidden_activations(self, X: MatrixLike) -> list[Array]:
        """Compute the values of the hidden layers.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        list of ndarray
            One of shape (n_samples, size), in float64, for each hidden layer.
        """
        model = self._fitted().model
        table = read_table(self, "X", X)
        results = [np.empty((table.shape[0], size)) for size in model.net.sizes[1:-1]]
        for first, values in model.forward(table, True, (self.device, thread_count(self.n_threads))):
            for result, block in zip(results, values[:-1], strict=True):
                result[first : first + len(block)] = block
        return results

    def to_network(self) -> Network:
        """Return a float64 copy of the model that takes unscaled X and predicts in y's own units.

        A classifier's gives probabilities: for two classes, that of the second alone. Several quantiles are
        the outputs as they are, which `predict` would sort.

        Returns
        -------
        Network
        """
        model = self._fitted().model
        return like(model.net, model.user_layers(), FLOAT64)

    @classmethod
    def from_sklearn(cls, fitted: Any, **parameters: Any) -> Self:
        """Copy a fitted scikit-learn MLP of the same kind. See `fusedmlp.from_sklearn`."""
        from fusedmlp._estimators.convert import convert  # which imports the subclasses

        return convert(cls, fitted, parameters)

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, of shape (fan_in, fan_out), read-only. Assign to the list or to an item."""
        return _Layers(self, "coefs_", [weights for weights, _ in self._fitted().model.user_layers()])

    @coefs_.setter
    def coefs_(self, weights: Sequence[ArrayLike]) -> None:
        self._assign(weights, self.intercepts_)

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's biases, of shape (fan_out,), read-only. Assign to the list or to an item."""
        return _Layers(self, "intercepts_", [biases for _, biases in self._fitted().model.user_layers()])

    @intercepts_.setter
    def intercepts_(self, biases: Sequence[ArrayLike]) -> None:
        self._assign(self.coefs_, biases)

    @property
    def out_activation_(self) -> str:
        """The function after the last layer. ``to_network().predict(X, raw=True)`` leaves it out."""
        output = self._fitted().model.net.output
        return "logistic" if output == "sigmoid" else output

    @property
    def feature_offset_(self) -> Array:
        """What is subtracted from each column of X before the network sees it."""
        return read_only(self._fitted().model.inputs.offset.copy())

    @property
    def feature_scale_(self) -> Array:
        """What each column of X is then divided by."""
        return read_only(self._fitted().model.inputs.scale.copy())

    def _assign(self, weights: Any, biases: Any) -> None:
        state = self._state
        model, net = state.model, state.model.net
        wide = Architecture.dense(net.sizes, net.activation, net.output, FLOAT64)
        checked = checked_layers(wide, weights, biases, ("coefs_", "intercepts_"))
        layers = [(np.array(w, FLOAT64), np.array(b, FLOAT64)) for w, b in checked]
        with np.errstate(all="ignore"):
            own_weights, own_biases = zip(*model.with_user_layers(layers), strict=True)
        own = checked_layers(net.architecture, own_weights, own_biases, ("coefs_", "intercepts_"))
        net.replicas.assign(net.architecture.named(own).items())
        model.layers, state.origin = layers, "user"

    def _adopt(self, state: State) -> None:
        """Become a model that has not trained yet."""
        net = state.model.net
        self._state = state
        self.n_layers_, self.n_outputs_ = len(net.sizes), net.sizes[-1]
        self.n_iter_, self.t_, self.stop_reason_ = 0, 0, "interrupted"
        self.loss_, self.loss_curve_ = math.nan, list[float]()
        self.validation_scores_ = self.validation_loss_curve_ = self.best_validation_score_ = self.best_loss_ = None

    def _config(self, recheck: bool = False) -> Config:
        """Check the parameters, unless they are the very objects that were checked last time."""
        values = _values_of(self)
        contents = [repr(each) for each in (self.hidden_layer_sizes, self.dropout) if isinstance(each, _MUTABLE)]
        checked, checked_contents, config = vars(self).get("_checked", ((), None, None))
        if recheck or contents != checked_contents or not all(map(operator.is_, values, checked)):
            require_stored(vars(self), "Pass it to fm.load or to set_params before training.")
            config = Config.of(self, self._checked_loss())
            self._checked = values, contents, config
        assert isinstance(config, Config)
        return config

    def _fitted(self) -> State:
        try:
            return self._state
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first, even to assign weights."
            ) from None

    def _map_raw_outputs(self, X: MatrixLike, finish: Callable[[Array], Array]) -> Array:
        state, table = self._fitted(), read_table(self, "X", X)
        result = state.model.map_raw_outputs(table, finish, (self.device, thread_count(self.n_threads)))
        if table.shape[0] >= FEWEST_ROWS:
            warn_of_other_scales(table, state.inputs.survey)
        return result

    def _for_scoring(self, X: MatrixLike, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        check_index_order("y", X, y)
        check_index_order("sample_weight", X, sample_weight)
        return to_host("y", y, self.device), to_host("sample_weight", sample_weight, self.device)

    def _has_partial_fit(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs solver='adam' or 'sgd': 'lbfgs' looks at all the rows at once.")
        return True

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.device == "cpu"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return pickles.get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.set_state(self, state)

    def _checked_loss(self) -> Loss:
        raise NotImplementedError

    def _read_y(self, name: str, y: Any, rows: int, config: Config, fresh: bool, is_piece: bool, classes: Any) -> Array:
        """Return class indices, or a matrix with a column for each output."""
        raise NotImplementedError

    def _output_layer(self, y: Array, config: Config) -> tuple[int, str]:
        """Return its size and its function."""
        raise NotImplementedError

    def _objective(self, y: Array, scaling: Scaling, config: Config) -> tuple[Array, Loss, float]:
        """Return the network's targets, its loss, and a factor on that loss."""
        raise NotImplementedError

    def _default_score(self, y: Array, problem: Problem) -> Callable[[Array], float]:
        """Return what `score` would give, as a function of the raw outputs for a validation problem."""
        raise NotImplementedError

    def _as_given(self, y: Array) -> Array:
        """Undo `_read_y`, for a scorer."""
        raise NotImplementedError

    def _aims_at_the_mean(self, loss: Loss) -> bool:
        """Tell whether this loss rewards what `score` does, and heeds outliers."""
        return True

    def _class_weights(self, y: Array, sample_weight: Array | None, is_piece: bool) -> Array | None:
        return None


class _Layers(list[Array]):
    """A list of read-only arrays, in which assigning to an item changes the estimator. Copies are plain lists."""

    def __init__(self, estimator: BaseMLP, attribute: str, arrays: list[Array]) -> None:
        super().__init__(map(read_only, arrays))
        self._estimator, self._state, self._attribute = weakref.ref(estimator), weakref.ref(estimator._state), attribute

    def __setitem__(self, index: Any, value: Any) -> None:
        if (estimator := self._estimator()) is not None:
            if estimator._state is not self._state():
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
