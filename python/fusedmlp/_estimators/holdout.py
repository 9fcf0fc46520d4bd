"""Setting rows aside for validation."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._utils.typing import Array


@dataclass(frozen=True, slots=True)
class Holdout:
    """Remembers its split, so that a warm fit is not scored on rows that an earlier one trained on."""

    seed: int
    rows: int = 0
    fraction: float = 0.0
    held: bytes = b""  # a bit for each row

    def split(
        self, rows: int, fraction: float, strata: Array | None, weights: Array | None
    ) -> tuple["Holdout", Array, Array]:
        """Return what to remember, the training rows in a random order, and the validation rows."""
        order = _order(self.seed, rows)
        if (rows, fraction) == (self.rows, self.fraction):
            held = np.unpackbits(np.frombuffer(self.held, np.uint8), count=rows).view(bool)
            if strata is not None:  # New labels may have put a whole class among the held rows.
                stranded = np.flatnonzero(held & (np.bincount(strata, ~held) == 0)[strata])
                held[stranded[np.unique(strata[stranded], return_index=True)[1]]] = False
        else:
            held = _held(order, fraction, strata, weights)
            require_enough_held(int(held.sum()), rows if weights is None else int(np.count_nonzero(weights)), fraction)
        remembered = replace(self, rows=rows, fraction=fraction, held=np.packbits(held).tobytes())
        return remembered, order[~held[order]], np.flatnonzero(held)

    def split_partition(
        self, index: int, rows: int, fraction: float, strata: Array | None, weights: Array | None
    ) -> tuple[Array, Array]:
        """Return the training and the validation rows of one partition. Nothing is remembered but the seed."""
        order = _order([self.seed, index], rows)
        held = _held(order, fraction, strata, weights)
        return order[~held[order]], np.flatnonzero(held)


def require_enough_held(held: int, rows: int, fraction: float) -> None:
    """Refuse a split with too few validation rows to score."""
    if held < 2:
        raise ArgumentError(
            f"The validation set is too small for early_stopping: validation_fraction={fraction} of {rows} "
            f"rows (n_samples={rows}) gives it {held}, and it needs 2. Raise the fraction, pass X_val and "
            "y_val, or turn early_stopping off."
        )


def _order(seed: int | list[int], rows: int) -> Array:
    # A row's draw does not depend on the rows after it, so a data set that grows keeps most of its split.
    return np.argsort(np.random.default_rng(seed).random(rows, np.float32), kind="stable")


def _held(order: Array, fraction: float, strata: Array | None, weights: Array | None) -> Array:
    held = np.zeros(len(order), bool)
    if len(candidates := order if weights is None else order[weights[order] > 0]):
        held[_choose(candidates, fraction, strata)] = True
    return held


def _choose(order: Array, fraction: float, strata: Array | None) -> Array:
    """Take the same share from the front of each class: never its last row, and its first if there is room."""
    wanted = math.ceil(fraction * len(order))
    if strata is None:
        sizes = np.array([len(order)])
    else:
        order = order[np.argsort(strata[order], kind="stable")]
        sizes = np.bincount(strata[order])
    most = np.maximum(sizes - 1, 0)
    shares = wanted * sizes / len(order)
    quotas = np.minimum(shares.astype(np.int64), most)
    wanted = min(wanted, most.sum())
    if len(sizes) <= wanted:  # Many scorers need every class.
        quotas = np.maximum(quotas, np.minimum(most, 1))
        while quotas.sum() > wanted:
            quotas[quotas.argmax()] -= 1
    while (missing := wanted - quotas.sum()) > 0:
        open_classes = np.flatnonzero(quotas < most)
        quotas[open_classes[np.argsort((quotas - shares)[open_classes], kind="stable")[:missing]]] += 1
    starts = np.cumsum(sizes) - sizes
    return np.concatenate([order[start : start + quota] for start, quota in zip(starts, quotas, strict=True)])
