"""What `explain` returns."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusedmlp._utils.typing import Array


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each row's prediction as a base value plus a part for each column: ``base_values + values.sum(axis=1)``.

    Attributes
    ----------
    values : ndarray of shape (rows, columns) or (rows, columns, outputs)
        The parts, in the target's units or in log-odds. There is a last axis for several targets, several labels, or
        more than two classes.
    base_values : ndarray of shape (rows,) or (rows, outputs)
        The mean prediction for the background, which is the same in every row.
    feature_names : list of str
        The columns, in the order of the fit. Those of an array are "x0", "x1" and so on.
    data : ndarray of shape (rows, columns)
        The rows that were explained: floats, or objects if some are text. An ignored column is NaN.
    output_names : list of str, or None
        The classes or the targets' numbers, if `values` has an axis for them.
    units : {"prediction", "log-odds"}
    """

    values: Array
    base_values: Array
    feature_names: list[str]
    data: Array
    output_names: list[str] | None
    units: str

    def to_shap(self) -> Any:
        """Convert it for SHAP's plots. This needs the `shap` package.

        Returns
        -------
        shap.Explanation
            Its `data` holds numbers, with text as its place in sorted order. Its `display_data` holds the text.
        """
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap needs SHAP. Run: pip install shap") from error
        data, shown = self.data, None
        if data.dtype == object:
            data, shown = np.empty(data.shape), data.copy()
            for i, column in enumerate(shown.T):
                if all(isinstance(cell, numbers.Real) for cell in column):
                    data[:, i] = column
                else:
                    column[:] = list(map(str, column))
                    data[:, i] = np.unique(column, return_inverse=True)[1]
        return shap.Explanation(
            self.values,
            self.base_values,
            data=data,
            display_data=shown,
            feature_names=self.feature_names,
            output_names=self.output_names,
        )


def column_names(estimator: Any) -> list[str]:
    """Return a fitted estimator's names for its columns, or else scikit-learn's usual ones."""
    return list(getattr(estimator, "feature_names_in_", (f"x{i}" for i in range(estimator.n_features_in_))))
