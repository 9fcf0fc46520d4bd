"""The scikit-learn estimators, which check and scale the data, train through the loop, and report on it."""

from typing import Any

try:
    import narwhals  # noqa: F401

    # New in scikit-learn 1.6, the oldest that is supported.
    from sklearn.utils.validation import validate_data  # noqa: F401
except ImportError as error:
    raise ImportError(
        "fusedmlp's estimators need scikit-learn 1.6 or later, and Narwhals. Run: pip install 'fusedmlp[sklearn]'"
    ) from error

from sklearn import neural_network

from fusedmlp._estimators.classifier import MLPClassifier
from fusedmlp._estimators.regressor import MLPRegressor
from fusedmlp._file.upgrade import old_names
from fusedmlp._public import publish
from fusedmlp._utils.imports import import_with

__all__ = ["MLPClassifier", "MLPRegressor", "from_sklearn"]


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
        return MLPRegressor.from_sklearn(fitted, **parameters)
    return MLPClassifier.from_sklearn(fitted, **parameters)


publish([MLPClassifier, MLPRegressor, from_sklearn])
old_names.provide(__name__)
import_with("skl2onnx", "fusedmlp._export.sklearn_onnx")
