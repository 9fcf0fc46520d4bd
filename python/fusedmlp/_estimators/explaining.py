"""An MLP estimator as explanations see it. Its background follows from the moments of the training columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fusedmlp._backend.settings import thread_count
from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._estimators.reading import read_matrix
from fusedmlp._estimators.scaled_network import ScaledNetwork
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.state import state_of
from fusedmlp._explain.background import MOST_ROWS, from_moments
from fusedmlp._explain.estimator import Subject, require_room
from fusedmlp._explain.shapley import Predictor
from fusedmlp._network.network import new_network
from fusedmlp._utils.arrays import BLOCK_VALUES, FLOAT64
from fusedmlp._utils.typing import Array

_FEWEST_ROWS = 16  # of the background, which has fewer than usual only for tens of thousands of columns
_WIDE = 128  # columns, from which updating the first layer's sums beats computing them afresh


class MLPSubject(Subject):
    """The features are X's own columns. `finish` turns raw outputs into what the parts add up to."""

    steps = 2560  # One network predicts far faster than an ensemble, and is less smooth.
    why_no_background = (
        "This model has no summary of its training rows. Under standardize=False, only a call of fit makes one."
    )

    def __init__(self, estimator: Any, finish: Callable[[Array], Array]) -> None:
        self._estimator, self._finish = estimator, finish
        self._state = state_of(estimator)
        scaled = self._state.scaled
        self.version = layers = scaled.user_layers()
        inputs, units = scaled.net.sizes[:2]
        self.used_columns = np.arange(inputs)
        self.predictor = Predictor(self._predict, self.used_columns)
        if len(layers) > 1 and inputs >= max(units, _WIDE):
            self.predictor = _WidePredictor(
                self._predict, self.used_columns, scaled.inputs, *layers[0], self._predict_from_sums
            )

    def read(self, name: str, X: Any) -> tuple[Array, Array]:
        matrix = read_matrix(self._estimator, name, X)
        matrix.require_finite(FLOAT64, thread_count(self._estimator.n_threads))
        require_room(name, matrix.shape)
        blocks = (block.toarray() if matrix.is_sparse else block for _, block in matrix.blocks(matrix.shape[0]))
        rows = np.concatenate(list(blocks), dtype=FLOAT64)
        return rows, rows

    def background(self) -> Array | None:
        survey = self._state.inputs.survey
        if (moments := self._state.moments if survey is None else survey.moments()) is None:
            return None
        return from_moments(min(max(8 * BLOCK_VALUES // moments.shape[1], _FEWEST_ROWS), MOST_ROWS), *moments)

    def _predict(self, rows: Array, scaled: ScaledNetwork | None = None) -> Array:
        place = self._estimator.device, thread_count(self._estimator.n_threads)
        outputs = (scaled or self._state.scaled).map_raw_outputs(
            InputMatrix("X", rows.shape, rows), self._finish, place
        )
        return outputs.reshape(len(rows), -1).astype(FLOAT64, copy=False)

    def _predict_from_sums(self, sums: Array) -> Array:
        return self._predict(sums, self._after_first_sums)

    @cached_property
    def _after_first_sums(self) -> ScaledNetwork:
        """The network with a first layer that passes its inputs on."""
        scaled = self._state.scaled
        net, units = scaled.net, scaled.net.sizes[1]
        identity = {"0.weights": np.eye(units, dtype=net.dtype), "0.biases": np.zeros(units, net.dtype)}
        parameters = net.replicas.home.get_parameters() | identity
        rest = new_network(replace(net.architecture, inputs=units), parameters.items())
        rest.replicas.was_loaded = net.replicas.was_loaded
        return ScaledNetwork(rest, Scaling.identity(units), scaled.targets)


@dataclass(frozen=True)
class _WidePredictor(Predictor):
    """A step changes one input, and so adds one row of weights to the first layer's sums."""

    scaling: Scaling
    weights: Array  # in the user's units
    biases: Array
    predict_from_sums: Callable[[Array], Array]

    def predict_steps(self, starts: Array, ends: Array, orders: Array, walks: Array, steps: Array) -> Array:
        starts, ends = self.scaling.replaced(starts), self.scaling.replaced(ends)
        outputs = []
        for own in np.split(np.arange(len(walks)), np.flatnonzero(np.diff(walks)) + 1):
            walk = walks[own[0]]
            start, columns = starts[walk], orders[walk, steps[own]]
            sums = (ends[walk, columns] - start[columns])[:, np.newaxis] * self.weights[columns]
            present = np.flatnonzero(start)
            sums[0] += np.einsum("i,ij", start[present], self.weights[present]) + self.biases
            outputs.append(self.predict_from_sums(np.cumsum(sums, axis=0, out=sums)))
        return np.concatenate(outputs)
