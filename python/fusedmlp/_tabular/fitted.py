"""All that a fitted tabular estimator needs to predict."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fusedmlp._columns import Schema
from fusedmlp._tabular.ensemble import Ensemble, Members
from fusedmlp._tabular.features import Features, Numeric
from fusedmlp._tabular.known import KnownEntities
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss


@dataclass(frozen=True)
class Memory:
    """The entities that training met, and the blend that predicts their rows best."""

    known: KnownEntities
    ensemble: Ensemble


@dataclass(frozen=True)
class Fitted:
    """The way from a table to predictions."""

    schema: Schema
    features: Features
    ensemble: Ensemble
    memory: Memory | None
    target_shape: tuple[int, ...]  # of what the user gets for one row: the probabilities, or the targets
    loss: Loss
    background: Array | None  # made-up rows of the schema's features, for explanations; None from older files

    @cached_property
    def _for_new(self) -> Ensemble:
        return replace(self.ensemble, usual_row=self._usual_row)

    @cached_property
    def _for_known(self) -> Ensemble:
        assert self.memory
        return replace(self.memory.ensemble, usual_row=self._usual_row)

    @cached_property
    def _usual_row(self) -> Array:
        """The row of the matrix in which every number is 0, as most cells of a table of counts are."""
        features = self.features
        row = features.row([0] * len(features.own))[0]
        numbers = [i for i, each in enumerate(features.own) if isinstance(each, Numeric)]
        return np.where(np.isin(features.owners, numbers), row, np.float32(0))

    @property
    def stages(self) -> list[Members]:
        """The members of each stage that either blend uses."""
        stages = self.ensemble.stages + (self.memory.ensemble.stages if self.memory else ())
        return list(dict.fromkeys(stage.members for stage in stages))

    def predict(self, matrix: Array, device: str, n_threads: int | None) -> tuple[Array, Array]:
        """Return targets or probabilities, and whether each row is of a known entity."""
        if self.memory is None:
            return self._for_new.predict(matrix, device, n_threads), np.zeros(len(matrix), bool)
        is_known = self.memory.known.contain(matrix)
        if (known := np.count_nonzero(is_known)) in (0, len(matrix)):
            return (self._for_known if known else self._for_new).predict(matrix, device, n_threads), is_known
        of_known = self._for_known.predict(matrix[is_known], device, n_threads)
        predictions = np.empty((len(matrix), of_known.shape[1]))
        predictions[is_known] = of_known
        predictions[~is_known] = self._for_new.predict(matrix[~is_known], device, n_threads)
        return predictions, is_known

    def interval(self, matrix: Array, step: int, device: str, n_threads: int | None) -> Array:
        """Return the lower and the upper ends at a step of coverage that `ensemble` can vouch for."""
        predictions, is_known = self.predict(matrix, device, n_threads)
        ends = self.ensemble.interval(matrix, predictions, step, device, n_threads)
        if self.memory and is_known.any() and step <= self.memory.ensemble.most_coverage_step:
            of_known = self.memory.ensemble.interval(matrix[is_known], predictions[is_known], step, device, n_threads)
            ends[:, is_known] = of_known
        return ends


def fitted_of(estimator: Any) -> Fitted:
    """Return what a tabular estimator has learnt, or raise if it is not fitted."""
    if "_fitted" not in vars(estimator):  # scikit-learn's check would show in the time of one row.
        check_is_fitted(estimator)
    fitted: Fitted = vars(estimator)["_fitted"]
    return fitted


def attach(estimator: Any, fitted: Fitted) -> None:
    """Give a tabular estimator what it has learnt, and the attributes that describe its columns."""
    attributes, schema = vars(estimator), fitted.schema
    attributes.update(_fitted=fitted, n_features_in_=schema.n_columns, column_kinds_=schema.kinds)
    attributes.pop("feature_names_in_", None)
    if schema.names is not None:
        attributes["feature_names_in_"] = np.array(schema.names, object)
