"""Taking over a model that scikit-learn has fitted."""

from copy import deepcopy
from typing import Any, TypeVar

import numpy as np
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fusedmlp._estimators.base import BaseMLP
from fusedmlp._estimators.classifier import MLPClassifier
from fusedmlp._estimators.regressor import MLPRegressor
from fusedmlp._estimators.state import State, random_generator
from fusedmlp._estimators.targets import Labels
from fusedmlp._network.network import Network
from fusedmlp._utils import checks

Estimator = TypeVar("Estimator", bound=BaseMLP)

_COPIED = (
    "n_features_in_",
    "feature_names_in_",
    "n_iter_",
    "t_",
    "loss_",
    "loss_curve_",
    "best_loss_",
    "validation_scores_",
    "best_validation_score_",
)


def from_sklearn(fitted: Any, **parameters: Any) -> MLPClassifier | MLPRegressor:
    """Copy a fitted scikit-learn MLP, to predict or train on faster.

    The copy has ``standardize=False``, since its weights are for the columns as they are, and a new optimizer state.

    Parameters
    ----------
    fitted : sklearn.neural_network.MLPClassifier or MLPRegressor
    **parameters
        To set on the copy. ``dtype="float64"`` keeps all the digits of its predictions.

    Returns
    -------
    MLPClassifier or MLPRegressor
    """
    if isinstance(fitted, neural_network.MLPRegressor):
        return convert(MLPRegressor, fitted, parameters)
    return convert(MLPClassifier, fitted, parameters)


def convert(kind: type[Estimator], fitted: Any, parameters: dict[str, Any]) -> Estimator:
    """Do `from_sklearn`'s work, for one class of estimator."""
    source = neural_network.MLPClassifier if issubclass(kind, MLPClassifier) else neural_network.MLPRegressor
    if not isinstance(fitted, source):
        remedy = "From a Pipeline or a search, pass the MLP inside."
        checks.refuse("fitted", type(fitted).__name__, f"a sklearn.neural_network.{source.__name__}", remedy)
    check_is_fitted(fitted)
    estimator = kind(**deepcopy(fitted.get_params()) | {"standardize": False}).set_params(**parameters)
    if estimator.standardize is not False:
        checks.refuse("standardize", estimator.standardize, "False for weights that scikit-learn has fitted")
    config = estimator._config()

    def own_name(function: str) -> str:
        return "sigmoid" if function == "logistic" else function

    activation, output = own_name(fitted.activation), own_name(fitted.out_activation_)
    net = Network.from_weights(
        fitted.coefs_, fitted.intercepts_, activation=activation, output=output, dtype=config.dtype
    )
    state = State.start(net, config, estimator.random_state, random_generator(estimator.random_state), False)
    estimator._adopt(state.resumed(config, output, estimator.random_state, True))  # which checks `parameters`
    estimator._assign(fitted.coefs_, fitted.intercepts_)
    if is_classifier(fitted):
        multilabel = output == "sigmoid" and net.sizes[-1] > 1
        estimator._set_labels(Labels(np.array(fitted.classes_), "int64" if multilabel else None))
    vars(estimator).update({name: deepcopy(getattr(fitted, name)) for name in _COPIED if hasattr(fitted, name)})
    estimator.stop_reason_ = None
    if estimator.validation_scores_ is not None:  # scikit-learn does not record the loss that goes with them
        estimator.validation_loss_curve_ = [np.nan] * len(estimator.validation_scores_)
    result: Estimator = estimator
    return result
