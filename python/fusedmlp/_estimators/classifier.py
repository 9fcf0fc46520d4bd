"""The classifier."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse, special
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from fusedmlp import _devices
from fusedmlp._backend.problem import Problem
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.base import BaseMLP, has_partial_fit
from fusedmlp._estimators.config import Config
from fusedmlp._estimators.explaining import MLPSubject
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.state import State
from fusedmlp._estimators.targets import Labels, accuracy, check_classes, distinct_labels, read_labels
from fusedmlp._estimators.task import Task
from fusedmlp._explain.estimator import log_odds
from fusedmlp._network.network import MatrixLike
from fusedmlp._training.history import History
from fusedmlp._training.progress import Progress
from fusedmlp._utils import checks
from fusedmlp._utils.dask import is_collection
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss

_BOTH_SIGNS = np.array([-1.0, 1.0])
# No model is certain, and scikit-learn's checks of probabilities expect as much.
LEAST_PROBABILITY = np.array(np.finfo(np.float64).tiny)
GREATEST_PROBABILITY = np.array(np.nextafter(1.0, 0.0))


class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multilayer perceptron classifier that takes the place of scikit-learn's.

    The parameters up to `max_fun` are those of ``sklearn.neural_network.MLPClassifier``.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default (100,)
        The width of each hidden layer.
    activation : str, default "relu"
        "identity", "logistic" (or "sigmoid"), "tanh", "relu", "leaky_relu", "gelu", "silu", "sine",
        "softplus", "elu" or "mish".
    solver : {"adam", "sgd", "lbfgs"}, default "adam"
        "lbfgs" takes all the rows at once, and suits small data.
    alpha : float, default 0.0001
        Each batch's summed loss gains ``alpha / 2`` times the squared weights of the standardised problem.
    batch_size : int or "auto", default "auto"
        Rows a step. "auto" is 200.
    learning_rate : {"constant", "invscaling", "adaptive"}, default "constant"
        For "sgd". After each epoch "invscaling" sets the rate to ``learning_rate_init / (t_ + 1) ** power_t``.
        "adaptive" divides it by 5 where training would otherwise stop, until it is 1e-6 or less.
    learning_rate_init : float, default 0.001
        The first rate, for "sgd" and "adam".
    power_t : float, default 0.5
        The exponent of "invscaling".
    max_iter : int, default 200
        The most epochs, or iterations of "lbfgs", in one call to `fit`.
    shuffle : bool, default True
        Shuffle the rows anew for each epoch.
    random_state : int, RandomState or None, default None
        Fixes the starting weights, the validation split, the shuffles and the dropout.
    tol : float, default 1e-4
        The least gain in the loss or the validation score that counts. For "lbfgs", the gradient at which to stop.
    verbose : bool, default False
        Print each epoch's loss and score.
    warm_start : bool, default False
        Make `fit` carry on from the last call.
    momentum : float, default 0.9
        For "sgd", from 0 to 1.
    nesterovs_momentum : bool, default True
        For "sgd", look ahead along the velocity.
    early_stopping : bool, default False
        For "sgd" and "adam", watch a validation score instead of the loss, and end with the best epoch's weights.
    validation_fraction : float, default 0.1
        The share of the rows that `early_stopping` sets aside, unless `fit` is given ``X_val``.
    beta_1, beta_2 : float, default 0.9 and 0.999
        How much of its running means of the gradient and of its square "adam" keeps at each step.
    epsilon : float, default 1e-8
        What "adam" adds to the root of the mean square.
    n_iter_no_change : int or inf, default 10
        Stop after more than this many epochs in a row without a gain.
    max_fun : int, default 15000
        The most evaluations of the loss by "lbfgs".
    standardize : "auto" or bool, default "auto"
        "auto" centres and scales the columns that are far from unit scale, True all of them, and False none.
    dtype : {"auto", "float32", "float64"}, default "auto"
        The type of the network's arithmetic. "auto" is float64 for "lbfgs" and otherwise float32.
    dropout : float or sequence of float, default 0.0
        The chance that a hidden unit is dropped, for all hidden layers or one each.
    norm : {"layer"}, optional
        Put a `fusedmlp.layers.LayerNorm` before each hidden activation.
    residual : bool, default False
        Add each hidden layer's sums to those of the next, where the two have the same width. Deep networks need it.
    scoring : str, callable or None, default None
        The validation score: "loss", the name of a scikit-learn scorer, or ``scorer(estimator, X, y)``.
        None is the accuracy.
    callbacks : sequence of callable, optional
        Each is called as ``callback(estimator, history)`` after every epoch, and may return True to stop.
    progress : bool or "auto", default False
        Whether `fit` draws a bar on standard error. "auto" does so after a second, in a terminal or a notebook.
    n_threads : int, optional
        By default, chosen from the work and the cores allowed. It never changes the result.
    device : str, default "cpu"
        Where to train and predict: "cpu", "cuda" or a numbered GPU such as "cuda:1".
    class_weight : dict, "balanced" or None, default None
        A factor on the sample weights for each class. "balanced" gives every class the same total.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted, as the columns of `predict_proba` are.
    coefs_, intercepts_ : list of ndarray
        Each layer's weights and biases, in float64, for unscaled X.
    feature_offset_, feature_scale_ : ndarray of shape (n_features,)
        The network trains on ``(X - feature_offset_) / feature_scale_``.
    placeholders_ : dict
        The values such as -999 that are replaced in X before that, and before `coefs_` apply, by column.
    loss_ : float
        The last epoch's loss.
    loss_curve_ : list of float
        Every epoch's loss, over all calls.
    best_loss_ : float or None
        The lowest of them on the current data. None under `early_stopping`.
    validation_scores_, validation_loss_curve_ : list of float or None
        The score and the loss of the validation rows after every epoch. None if there were none.
    best_validation_score_ : float or None
        The highest score in the last call.
    stop_reason_ : str
        Why the last call ended: "epochs", "converged", "patience", "callback", "interrupted" or, for "lbfgs",
        "stalled".
    n_iter_ : int
        The epochs of the last call.
    t_ : int
        The rows trained on by "sgd" and "adam", over all epochs and calls.
    n_layers_ : int
        The layers, counting the inputs.
    n_outputs_ : int
        The output units. Two classes have one.
    out_activation_ : str
        "softmax" or "logistic".
    n_features_in_ : int
        The columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X was a data frame.

    Examples
    --------
    >>> from fusedmlp import MLPClassifier, datasets
    >>> X, y = datasets.make_stairs()
    >>> model = MLPClassifier(learning_rate_init=0.01, random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.9
    True
    """

    loss = "log_loss"

    def __init__(
        self,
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
        class_weight: Mapping[Any, float] | str | None = None,
    ) -> None:
        self._store_parameters(locals())

    @available_if(has_partial_fit)
    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> Self:
        """Train for one pass over the next piece of a data set.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. The weights are relative to those of all the rows so far.
        classes : array-like of shape (n_classes,), optional
            Every class that will come. The first call needs it.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: MatrixLike) -> Any:
        """Predict each row's class, or its labels.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            Labels of the kind that y had.
        """
        if is_collection(X):
            return self._predict_lazily("predict", X)
        return self._as_predicted(self._map_raw_outputs(X, self._choose))

    def predict_proba(self, X: MatrixLike) -> Array:
        """Predict the probability of each class, or of each label.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes), in float64
        """
        if is_collection(X):
            return self._predict_lazily("predict_proba", X)
        return self._map_raw_outputs(X, self._probabilities)

    def predict_log_proba(self, X: MatrixLike) -> Array:
        """Predict the logarithms of the probabilities, which stay finite where those round to 0.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes), in float64
        """
        if is_collection(X):
            return self._predict_lazily("predict_log_proba", X)
        return self._map_raw_outputs(X, self._log_probabilities)

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of the rows whose class, or whole set of labels, is predicted right.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        if is_collection(X):
            return self._score_partitions(accuracy, X, y, sample_weight)
        y, sample_weight = self._for_scoring(X, y, sample_weight)
        chosen = self._map_raw_outputs(X, self._choose)
        labels = self._labels
        if sample_weight is None and not labels.is_multilabel and getattr(y, "shape", None) == chosen.shape:
            # scikit-learn's checks of known labels would take longer than predicting them.
            given = np.asarray(y)
            if given.dtype.kind in "biu" and labels.classes.dtype.kind in "biu":
                return float(np.mean(labels.decode(chosen) == given))
            with contextlib.suppress(ArgumentError):
                return float(np.mean(labels.encode("y", given) == chosen))
        return accuracy(y, self._as_predicted(chosen), sample_weight)

    def _choose(self, raw: Array) -> Array:
        return self._labels.choose(raw)

    def _as_predicted(self, chosen: Array) -> Any:
        labels = self._labels
        predicted = labels.decode(chosen)
        kind = labels.indicator_format
        return predicted if kind is None else getattr(sparse, kind)(predicted)

    def _probabilities(self, raw: Array) -> Array:
        if len(self._labels.classes) == 1:
            return np.ones(raw.shape)
        result = self._logits(raw)
        if self._state.scaled.net.output == "softmax":
            _devices.softmax_in_place(result)
        else:
            special.expit(result, out=result)
        np.minimum(np.maximum(result, LEAST_PROBABILITY, out=result), GREATEST_PROBABILITY, out=result)
        return result

    def _log_probabilities(self, raw: Array) -> Array:
        if len(self._labels.classes) == 1:
            return np.zeros(raw.shape)
        logits = self._logits(raw)
        is_softmax = self._state.scaled.net.output == "softmax"
        result: Array = special.log_softmax(logits, axis=1) if is_softmax else special.log_expit(logits)
        return result

    def _logits(self, raw: Array) -> Array:
        """Return a column for each class, in float64, where the probabilities then sum to 1 to the last digits."""
        return raw.astype(np.float64) if raw.shape[1] > 1 else raw * _BOTH_SIGNS

    def _subject(self) -> MLPSubject:
        return MLPSubject(self, self._log_odds)

    def _log_odds(self, raw: Array) -> Array:
        is_softmax = self._state.scaled.net.output == "softmax" or len(self._labels.classes) == 1
        return log_odds(raw.astype(np.float64)) if is_softmax else raw

    @property
    def _labels(self) -> Labels:
        assert self._state.labels is not None
        return self._state.labels

    def _task(self, config: Config, earlier: State | None, is_partial: bool, classes: Any) -> Task:
        classes = _devices.to_host("classes", classes, config.device)
        assert isinstance(config.loss, Loss)
        return _Classification(config.loss, self.class_weight, is_partial, classes, earlier)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class _Classification(Task):
    labels: Labels

    def __init__(self, loss: Loss, class_weight: Any, is_partial: bool, classes: Any, earlier: State | None) -> None:
        self._loss = loss
        self._class_weight = class_weight
        self._is_partial = is_partial
        self._classes = classes
        self._is_new = earlier is None
        self._is_partitioned = False
        if earlier is not None and earlier.labels is not None:
            self.labels = earlier.labels

    def read_y(self, name: str, y: Any, rows: int) -> Array:
        given = read_labels(name, y, rows)
        classes = self._classes
        is_whole = name == "y" and not self._is_partitioned
        if self._is_new and self._is_partial and given.ndim == 1:
            if classes is None:
                raise ArgumentError("classes must be passed on the first call to partial_fit: every class to come.")
            self.labels = Labels(_declared(classes))
        elif self._is_new and is_whole:
            self.labels = Labels.found_in(given, y)
        known = self.labels
        if classes is not None and not known.are(classes):
            checks.refuse("classes", classes, f"the same as at first, {known.classes.tolist()}")
        encoded = known.encode(name, given)
        if is_whole and not (self._is_new or self._is_partial or known.is_multilabel):
            self._require_every_class(np.bincount(encoded, minlength=len(known.classes)))
        return encoded

    def _require_every_class(self, counts: Array) -> None:
        if not counts.all():
            raise ArgumentError(
                "With warm_start, y must have the same classes as before, but it lacks "
                f"{self.labels.classes[counts == 0].tolist()}. To train on some of them, call partial_fit."
            )

    def describe_y(self, y: Any, rows: int, sample_weight: Array | None) -> tuple[Labels, Array, Array]:
        """Return the partition's labels, and the rows and the weight of each class."""
        given = read_labels("y", y, rows)
        labels = Labels.found_in(given, y) if self._is_new else self.labels
        encoded = labels.encode("y", given)
        if labels.is_multilabel:
            return labels, np.empty(0), np.empty(0)
        classes = len(labels.classes)
        return labels, np.bincount(encoded, None, classes), np.bincount(encoded, sample_weight, classes)

    def learn_y(self, descriptions: list[tuple[Labels, Array, Array]]) -> Array | None:
        self._is_partitioned = True
        found, counts, weights = zip(*descriptions, strict=True)
        if found[0].is_multilabel:
            self.labels = found[0]
            return self.class_weights(np.empty(0), None)
        # NumPy would turn numbers into text if they were joined with some.
        is_mixed = len({each.classes.dtype.kind in "US" for each in found}) > 1
        listed = np.concatenate([each.classes for each in found], dtype=object if is_mixed else None)
        if self._is_new:
            self.labels = Labels(distinct_labels("the partitions' classes", listed))
        indices = self.labels.encode("y", listed)
        rows = np.bincount(indices, np.concatenate(counts)).astype(np.int64)
        self._require_every_class(rows)
        if self._is_new:
            check_classes(self.labels.classes, rows, "MLP", are_counts=True)
        return self.class_weights(indices, np.concatenate(weights))

    def as_given(self, y: Array) -> Array:
        return self.labels.decode(y)

    def output_layer(self) -> tuple[int, str]:
        return self.labels.outputs, self.labels.output

    def objective(self, y: Array, scaling: Scaling) -> tuple[Array, Loss, float]:
        if self.labels.outputs == 1:
            return y[:, np.newaxis], self._loss, 1.0
        return y.astype(np.int32) if y.ndim == 1 else y, self._loss, 1.0

    def default_score(self, y: Array, problem: Problem) -> Callable[[Array], float]:
        def score(raw: Array) -> float:
            right = self.labels.choose(raw) == y
            return float(np.average(right if y.ndim == 1 else right.all(axis=1), weights=problem.sample_weight))

        return score

    def class_weights(self, y: Array, sample_weight: Array | None) -> Array | None:
        if self._class_weight is None:
            return None
        if self._is_partial and self._class_weight == "balanced":
            checks.refuse(
                "class_weight",
                "balanced",
                "a dict for partial_fit, which never sees all the rows",
                "sklearn.utils.compute_class_weight gives the weights.",
            )
        return self.labels.weights(self._class_weight, y, sample_weight)


def _declared(classes: Any) -> Array:
    listed = classes if hasattr(classes, "__array__") or np.isscalar(classes) else np.array(list(classes), object)
    if np.ndim(listed) != 1 or len(listed) == 0:
        checks.refuse("classes", classes, "a list of labels")
    return distinct_labels("classes", np.asarray(listed))
