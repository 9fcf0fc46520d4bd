"""The tabular estimators: from a raw table, through `features`, to an `ensemble` that `search` trains."""

import fusedmlp._estimators  # noqa: F401  (Its error names the extra, if scikit-learn is missing.)
from fusedmlp._file.upgrade import old_names
from fusedmlp._public import publish
from fusedmlp._tabular.estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]

publish([TabularClassifier, TabularRegressor])
old_names.provide(__name__)
