"""Taking over a model that scikit-learn has fitted."""

from copy import deepcopy
from typing import Any, TypeVar

import numpy as np
from sklearn import neural_network
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils.validation import check_is_fitted

from fusedmlp._estimators.config import config_of
from fusedmlp._estimators.state import State, attach, random_generator
from fusedmlp._estimators.targets import Labels
from fusedmlp._network.network import Network
from fusedmlp._utils import checks

Estimator = TypeVar("Estimator")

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


def convert(kind: type[Estimator], fitted: Any, parameters: dict[str, Any]) -> Estimator:
    """Do `from_sklearn`'s work, for one class of estimator."""
    source = neural_network.MLPClassifier if issubclass(kind, ClassifierMixin) else neural_network.MLPRegressor
    if not isinstance(fitted, source):
        remedy = "From a Pipeline or a search, pass the MLP inside."
        checks.refuse("fitted", type(fitted).__name__, f"a sklearn.neural_network.{source.__name__}", remedy)
    check_is_fitted(fitted)
    estimator: Any = kind(**deepcopy(fitted.get_params()) | {"standardize": False})
    estimator.set_params(**parameters)
    if estimator.standardize is not False:
        checks.refuse("standardize", estimator.standardize, "False for weights that scikit-learn has fitted")
    config = config_of(estimator)

    def own_name(function: str) -> str:
        return "sigmoid" if function == "logistic" else function

    activation, output = own_name(fitted.activation), own_name(fitted.out_activation_)
    net = Network.from_weights(
        fitted.coefs_, fitted.intercepts_, activation=activation, output=output, dtype=config.dtype
    )
    state = State.start(net, config, estimator.random_state, random_generator(estimator.random_state), False)
    state = state.resumed(config, output, estimator.random_state, True)  # which checks `parameters`
    state.assign(fitted.coefs_, fitted.intercepts_)
    if is_classifier(fitted):
        multilabel = output == "sigmoid" and net.sizes[-1] > 1
        state.labels = Labels(np.array(fitted.classes_), "int64" if multilabel else None)
    attach(estimator, state, is_new=True)
    vars(estimator).update({name: deepcopy(getattr(fitted, name)) for name in _COPIED if hasattr(fitted, name)})
    estimator.stop_reason_ = None
    if estimator.validation_scores_ is not None:  # scikit-learn does not record the loss that goes with them
        estimator.validation_loss_curve_ = [np.nan] * len(estimator.validation_scores_)
    result: Estimator = estimator
    return result
