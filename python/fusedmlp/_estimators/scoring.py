"""The `scoring` parameter, which says how a validation set is scored."""

import inspect
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.metrics import get_scorer, log_loss, make_scorer

from fusedmlp._estimators.task import Task
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array

Scorer = Callable[[Any, Any, Array, Array | None], float]  # takes the estimator, X, y and the sample weights


def watches_the_loss(scoring: object, task: Task) -> bool:
    """Tell whether the score is the negative of the validation loss."""
    return scoring == "loss" or (scoring is None and not task.aims_at_the_mean)


def users_scorer(scoring: object, task: Task) -> Scorer:
    """Check a scorer's name or a function."""
    if not (isinstance(scoring, str) or callable(scoring)):
        checks.refuse("scoring", scoring, "None, 'loss', a scorer's name or a function of (estimator, X, y)")
    scorer = get_scorer(scoring)
    if scoring == "neg_log_loss" and task.labels is not None and not task.labels.is_multilabel:
        # The validation rows may lack a class.
        options = {"greater_is_better": False, "response_method": "predict_proba", "labels": task.labels.classes}
        scorer = make_scorer(log_loss, **options)
    return partial(_call, scorer)


def validation_checksum(checksums: tuple[int, int], scoring: object) -> int:
    """Tell one way of scoring some rows from another. Functions cannot be told apart, and count as the same."""
    return zlib.crc32(f"{checksums} {'function' if callable(scoring) else scoring}".encode())


def _call(scorer: Any, estimator: Any, X: Any, y: Array, weights: Array | None) -> float:
    weighted = {"sample_weight": weights} if weights is not None and _takes_weights(scorer) else {}
    return float(scorer(estimator, X, y, **weighted))


def _takes_weights(scorer: Any) -> bool:
    # One of scikit-learn's scorers passes `sample_weight` on, whether or not its metric has that parameter.
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)
