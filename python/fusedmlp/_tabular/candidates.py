"""The examples with each kind of derived feature added, for a pilot to judge."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusedmlp._columns import Feature
from fusedmlp._tabular.derived import Derived
from fusedmlp._tabular.features import Features, Numeric, Statistics
from fusedmlp._tabular.keys import find_keys
from fusedmlp._tabular.target_encoding import TargetEncoder, response_columns, responses_of
from fusedmlp._tabular.training import Examples
from fusedmlp._tabular.twins import find_differences
from fusedmlp._utils.typing import Array

_MOST_KEYS, _MOST_STATISTICS = 45, 135
_MOST_VALUES = 1 << 28  # in the matrices of all the folds


def with_differences(examples: Examples, vectors: Sequence[Array], rows: Array) -> Examples | None:
    """Add the differences of any columns that are nearly equal in these rows."""
    own = examples.features.transforms
    if not (derived := Derived(find_differences(own, vectors, rows))):
        return None
    computed = (_computed(Derived((each,)), vectors)[0] for each in derived.differences)
    features = Features((*own, *(Numeric.learn(each[rows], examples.weights[rows]) for each in computed)), derived)
    return replace(examples, features=features, matrix=features.matrix(vectors, len(examples.matrix)))


def with_statistics(
    examples: Examples, own: Sequence[Feature], vectors: Sequence[Array], rows: Array, inner_folds: Array, folds: int
) -> Examples | None:
    """Add the target statistics of any keys that these rows suggest, as far as there is memory for each fold's."""
    columns = response_columns(examples.targets[rows])
    room = _MOST_VALUES // (folds * len(examples.matrix)) - examples.matrix.shape[1]
    if (most := min(min(room, _MOST_STATISTICS) // (len(columns) + 1), _MOST_KEYS)) < 1:
        return None
    if not (keys := find_keys(own, vectors, rows, responses_of(examples.targets[rows], columns), most)):
        return None
    codes = np.array([_computed(Derived(keys=(key,)), vectors)[0].astype(np.int32) for key in keys])
    levels = tuple(len(key.hashes) + 1 for key in keys)
    encoder = TargetEncoder(codes, levels, inner_folds, examples.targets, examples.weights, columns)
    transforms = (*examples.features.transforms, *map(Statistics, encoder.tables(rows)))
    features = Features(transforms, replace(examples.features.derived, keys=keys))
    return replace(examples, features=features, matrix=features.matrix(vectors, len(examples.matrix)), encoder=encoder)


def _computed(derived: Derived, vectors: Sequence[Array]) -> Array:
    return derived.compute(np.array([vectors[i] for i in derived.sources], np.float64))
