"""`explain` and `feature_importances_`, for any estimator that can show its rows as a matrix of features."""

import weakref
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._explain.explanation import Explanation, column_names
from fusedmlp._explain.shapley import Explainer, Predictor, mean_sizes
from fusedmlp._utils import checks, machine
from fusedmlp._utils.typing import Array

_MOST_GIVEN_ROWS = 1000  # of a user's background
_FEWEST_PERMUTATIONS, _MOST_PERMUTATIONS = 8, 128  # by default
_BYTES_PER_VALUE = 32  # The values are found, and then placed among all the columns, beside the rows' own numbers.


class Subject(ABC):
    """A fitted estimator, as explanations see it."""

    version: object  # is another object whenever the predictions or the background have changed
    predictor: Predictor
    used_columns: Array  # the place in X of each of the predictor's columns
    steps: int  # of all the walks to one row, by default
    why_no_background: str

    @abstractmethod
    def read(self, name: str, X: Any) -> tuple[Array, Array]:
        """Return a table's features, and its `Explanation.data`."""

    @abstractmethod
    def background(self) -> Array | None:
        """Return rows of features that resemble the training rows, if the model knows any."""


@dataclass
class _Prepared:
    """What is worked out from a model's own background when it is first needed, and kept until the model changes."""

    version: object
    background: Array
    importances: Array | None = None
    explainers: dict[int, Explainer] = field(default_factory=dict)  # by their numbers of permutations

    def explainer(self, predictor: Predictor, n_permutations: int) -> Explainer:
        if n_permutations not in self.explainers:
            self.explainers[n_permutations] = Explainer.prepare(predictor, self.background, n_permutations)
        return self.explainers[n_permutations]


# Outside the estimators, so that explaining changes neither their attributes nor their pickles.
_prepared: weakref.WeakKeyDictionary[object, _Prepared] = weakref.WeakKeyDictionary()


class ExplainMixin:
    """A subclass supplies its `Subject`."""

    n_features_in_: int

    def explain(self, X: Any, *, background: Any = None, n_permutations: int | None = None) -> Explanation:
        """Split each row's prediction into a base value and a part for each column, which add up to it.

        The parts are Shapley values, in the target's units for a regressor and in log-odds for a classifier. A row's
        parts are the same in every call, whatever the other rows are.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            As for `predict`.
        background : data frame or array-like of shape (n_rows, n_features), optional
            The rows to compare with. Of more than 1,000, that many are drawn. By default, made-up rows that resemble
            the training rows.
        n_permutations : int, optional
            The most orders of the columns to try for each row. More take longer, and come closer to the exact
            Shapley values. By default, from 128 for a few columns down to 8 for many.

        Returns
        -------
        Explanation
        """
        subject = self._subject()
        predictor = subject.predictor
        if n_permutations is None:
            n_permutations = _default_permutations(subject)
        n_permutations = checks.integer("n_permutations", n_permutations, 2)
        if background is not None:
            given = subject.read("background", background)[0]
            given = given[np.sort(np.random.default_rng(0).permutation(len(given))[:_MOST_GIVEN_ROWS])]
            explainer = Explainer.prepare(predictor, given, n_permutations)
        elif prepared := self._prepared(subject):
            explainer = prepared.explainer(predictor, n_permutations)
        else:
            raise ArgumentError(
                f"{subject.why_no_background} Pass some rows to compare with, as in explain(X, background=X_train)."
            )

        rows, data = subject.read("X", X)
        base = explainer.base_value
        require_room("X", (len(rows), self.n_features_in_ * len(base)))
        values = np.zeros((len(rows), self.n_features_in_, len(base)))
        values[:, subject.used_columns] = explainer.values(predictor, rows)
        base_values = np.tile(base, (len(rows), 1))
        names = column_names(self)
        units = "log-odds" if hasattr(self, "classes_") else "prediction"
        if len(base) == 1:
            return Explanation(values[:, :, 0], base_values[:, 0], names, data, None, units)
        outputs = [str(each) for each in getattr(self, "classes_", range(len(base)))]
        return Explanation(values, base_values, names, data, outputs, units)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the mean size of the parts that `explain` gives. It is worked out on first use."""
        if "feature_importances_" in vars(self):
            return cast(Array, vars(self)["feature_importances_"])
        subject = self._subject()
        if not (prepared := self._prepared(subject)):
            raise AttributeError(
                f"{subject.why_no_background} So it has no feature_importances_. For the like, take the mean of "
                "abs(explain(X, background=X).values) over the rows."
            )
        if prepared.importances is None:
            # A mean over the rows needs fewer permutations than one row's values do.
            sizes = mean_sizes(subject.predictor, prepared.background, _default_permutations(subject) // 4)
            importances = np.zeros(self.n_features_in_)
            importances[subject.used_columns] = _shares(_shares(sizes).sum(axis=1))  # Outputs may differ in units.
            prepared.importances = importances
        return prepared.importances.copy()

    @feature_importances_.setter
    def feature_importances_(self, own: Array) -> None:
        # Subclasses and saved models may bring their own, as scikit-learn's MLPs have none.
        vars(self)["feature_importances_"] = own

    def __dir__(self) -> list[str]:
        # scikit-learn's `dir`, and its display in a notebook, read every attribute, which would work out this one.
        return [name for name in object.__dir__(self) if name != "feature_importances_" and hasattr(self, name)]

    def _subject(self) -> Subject:
        raise NotImplementedError

    def _prepared(self, subject: Subject) -> _Prepared | None:
        prepared = _prepared.get(self)
        if prepared is None or prepared.version is not subject.version:
            if (background := subject.background()) is None:
                return None
            prepared = _prepared[self] = _Prepared(subject.version, background)
        return prepared


def log_odds(logits: Array) -> Array:
    """Return the second of two classes' log-odds or, of more, each one's against the geometric mean of them all."""
    if logits.shape[1] == 2:
        return logits[:, 1:] - logits[:, :1]
    return np.asarray(logits - logits.mean(axis=1, keepdims=True))


def require_room(name: str, shape: tuple[int, int]) -> None:
    """Refuse more rows than there is memory to explain."""
    size = _BYTES_PER_VALUE * shape[0] * shape[1]
    if size > machine.SURELY_FITS:
        machine.require_memory(size, f"An explanation with {shape[0]:,} rows in {name}", "Pass fewer at a time.")


def _default_permutations(subject: Subject) -> int:
    return min(max(subject.steps // subject.predictor.columns, _FEWEST_PERMUTATIONS), _MOST_PERMUTATIONS)


def _shares(sizes: Array) -> Array:
    totals = sizes.sum(axis=0)
    return np.asarray(sizes / np.where(totals > 0, totals, 1))
