"""`Features.matrix` in ONNX. All the numbers go through each operator together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusedmlp._export.onnx_graph import Graph, Term
from fusedmlp._tabular.derived import LARGEST_WHOLE, MULTIPLIERS, PRIME, Derived
from fusedmlp._tabular.features import (
    FARTHEST,
    LARGEST,
    SMALLEST,
    SOFT_LIMIT,
    Embedded,
    Features,
    Numeric,
    OneHot,
    Statistics,
)


class Rows(NamedTuple):
    """The three parts of a member's inputs, as matrices. None stands for one with no columns."""

    plain: Term | None
    periodic: Term | None
    codes: Term | None


def add_features(graph: Graph, features: Features, vectors: Sequence[Term]) -> Rows:
    """Transform the vectors."""
    pairs = list(zip(features.transforms, [*vectors, *_derived(graph, features.derived, vectors)], strict=True))
    numeric = [each for each in features.transforms if isinstance(each, Numeric)]
    # Each piece comes with the feature that owns each of its columns, and then the pieces are dealt into that order.
    pieces, owners, ranks = list[Term](), list[int](), None
    if raw := _side_by_side(graph, [vector for each, vector in pairs if isinstance(each, Numeric)]):
        places = np.flatnonzero([isinstance(each, Numeric) for each in features.transforms])
        gaps, medians = raw.apply("IsNaN"), np.array([each.median for each in numeric])
        values = gaps.choose(medians, raw)
        values = (values.apply("Abs") < SMALLEST).choose(0.0, values).apply("Clip", -LARGEST, LARGEST)
        distance = ((values - medians) / np.array([each.spread for each in numeric])).apply("Clip", -FARTHEST, FARTHEST)
        share = distance / SOFT_LIMIT
        pieces.append(distance / (share * share + 1).apply("Sqrt"))
        owners += list(places)
        if len(flagged := np.flatnonzero([each.flags_gaps for each in numeric])):
            pieces.append(gaps.cast(np.float64).apply("Gather", flagged, axis=1))
            owners += list(places[flagged])
        if len(ranked := np.flatnonzero([len(each.knots) for each in numeric])):
            pieces.append(ranks := _ranks(graph, values.apply("Gather", ranked, axis=1), [numeric[i] for i in ranked]))
            owners += list(places[ranked])
    for place, (each, vector) in enumerate(pairs):
        if isinstance(each, OneHot | Statistics):
            pieces.append(graph.apply("Gather", each.table, vector))
            owners += [place] * each.table.shape[1]

    plain = None
    if pieces:
        plain = graph.apply("Concat", *pieces, axis=1).apply("Gather", np.argsort(owners, kind="stable"), axis=1)
    codes = _side_by_side(graph, [vector for each, vector in pairs if isinstance(each, Embedded)])
    return Rows(plain and plain.cast(np.float32), ranks and ranks.cast(np.float32), codes)


def _derived(graph: Graph, derived: Derived, vectors: Sequence[Term]) -> list[Term]:
    """Mirror `Derived.compute`."""
    results = [((vectors[each.left] - vectors[each.right]) / each.step).apply("Round") for each in derived.differences]
    remainders = {}
    for place in sorted({place for key in derived.keys for place in (key.left, key.right)}):
        values = vectors[place].cast(np.float64)
        values = values.apply("IsNaN").choose(-LARGEST_WHOLE, values).apply("Clip", -LARGEST_WHOLE, LARGEST_WHOLE)
        remainders[place] = values.cast(np.int64).apply("Mod", np.int64(PRIME))
    for key in derived.keys:
        graph.require("ai.onnx.ml", 2)
        joined = remainders[key.left] * np.int64(MULTIPLIERS[0]) + remainders[key.right] * np.int64(MULTIPLIERS[1])
        hashes = joined.apply("Mod", np.int64(PRIME)).apply("Mod", np.int64(key.modulus))
        codes = {"keys_int64s": key.hashes.tolist(), "values_int64s": range(1, len(key.hashes) + 1), "default_int64": 0}
        results.append(hashes.apply("LabelEncoder", domain="ai.onnx.ml", **codes))
    return results


def _side_by_side(graph: Graph, vectors: Sequence[Term]) -> Term | None:
    columns = [vector.apply("Unsqueeze", [1]) for vector in vectors]
    return graph.apply("Concat", *columns, axis=1) if columns else None


def _ranks(graph: Graph, values: Term, transforms: Sequence[Numeric]) -> Term:
    """Interpolate each column between its knots, which a binary search finds in one array for them all."""
    lengths = np.array([len(each.knots) for each in transforms], np.int64)
    last = np.cumsum(lengths) - 1
    first = last + 1 - lengths
    knots = np.concatenate([each.knots for each in transforms])
    ranks = np.concatenate([each.ranks for each in transforms])
    slopes = np.concatenate([np.append(np.diff(each.ranks) / np.diff(each.knots), 0) for each in transforms])

    values = values.apply("Max", knots[first]).apply("Min", knots[last])
    below, all_knots = graph.constant(first), graph.constant(knots)
    for power in reversed(range(int(lengths.max()).bit_length())):
        further = (below + np.int64(2**power)).apply("Min", last)
        below = (all_knots.apply("Gather", further) > values).choose(below, further)
    beyond = values - all_knots.apply("Gather", below)
    return graph.apply("Gather", slopes, below) * beyond + graph.apply("Gather", ranks, below)
