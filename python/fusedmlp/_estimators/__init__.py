"""The scikit-learn estimators, which check and scale the data, configure a trainer, and report on it."""

try:
    import narwhals  # noqa: F401

    # New in scikit-learn 1.6, the oldest that is supported.
    from sklearn.utils.validation import validate_data  # noqa: F401
except ImportError as error:
    raise ImportError(
        "fusedmlp's estimators need scikit-learn 1.6 or later, and Narwhals. Run: pip install 'fusedmlp[sklearn]'"
    ) from error

from fusedmlp._estimators.classifier import MLPClassifier
from fusedmlp._estimators.convert import from_sklearn
from fusedmlp._estimators.regressor import MLPRegressor
from fusedmlp._file.upgrade import old_names
from fusedmlp._public import publish

__all__ = ["MLPClassifier", "MLPRegressor", "from_sklearn"]

publish([MLPClassifier, MLPRegressor, from_sklearn])
old_names.provide(__name__)
