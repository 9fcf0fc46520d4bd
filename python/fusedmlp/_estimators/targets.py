"""Reading y: class labels and their weights, or the numbers of a regression."""

import contextlib
import datetime
import numbers
import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score

from fusedmlp._columns import Number, TargetFormat, read_target, units
from fusedmlp._devices import is_surely_finite
from fusedmlp._errors import ArgumentError, warn_caller
from fusedmlp._utils import arrays, checks
from fusedmlp._utils.arrays import FLOAT64
from fusedmlp._utils.typing import Array

_LABEL_REMEDY = "Drop the rows without a label, and use one kind of label."
_DIGIT = re.compile(r"\d")
_MANY_CLASSES = 30  # With fewer, nothing suggests that the labels are amounts.

Family = Literal["MLP", "Tabular"]  # how the names begin of the estimators to which a message points


def as_column_or_matrix(name: str, y: Any, rows: int) -> Array:
    """Check the shape of y."""
    if y is None:
        raise ArgumentError(f"This estimator requires y to be passed, but the target {name} is None.")
    if type(y) is not np.ndarray:
        y = _as_array(name, y)
    if y.ndim not in (1, 2) or len(y) != rows or y.size == 0:
        raise ArgumentError(
            f"{name} must have one value or one row for each of the {rows} rows of {name.replace('y', 'X')}, but "
            f"has shape {y.shape}: these are inconsistent numbers of samples."
        )
    array: Array = y
    return array


def _as_array(name: str, y: Any) -> Any:
    if sparse.issparse(y):
        return y.toarray()
    if np.ma.is_masked(y):
        raise ArgumentError(f"{arrays.place(name, np.argwhere(y.mask)[0])} is masked. Drop the rows without a target.")
    try:
        array = np.asarray(y)
    except ValueError as error:
        raise ArgumentError(f"{name} must be an array with rows of one length, but: {error}") from None
    # Beside text in a list, NumPy would turn a missing label into the word "nan".
    return np.array(y, object) if array.dtype.kind == "U" and isinstance(y, list | tuple) else array


def check_index_order(name: str, X: Any, y: Any) -> None:
    """Warn if X and the argument `name` are pandas objects with the same index in different orders."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not all(isinstance(each, pandas.Series | pandas.DataFrame) for each in (X, y)):
        return
    if len(X) != len(y) or X.index.equals(y.index) or not (X.index.isin(y.index).all() and y.index.isin(X.index).all()):
        return
    warn_caller(
        f"{name} has the same index as its table, but in another order. Rows are paired by position, and not by index. "
        f"If the index is right, pass {name}.loc[X.index]. If the positions are, pass {name}.to_numpy()."
    )


def read_numbers(
    name: str, y: Any, rows: int, dtype: np.dtype[Any], formats: tuple[TargetFormat, ...], family: Family = "MLP"
) -> tuple[Array, tuple[TargetFormat, ...]]:
    """Check regression targets that must be finite in `dtype`, and return them with the formats of their columns.

    Text is read as in a table's column: in these `formats`, unless there are none because no text has been met yet.
    """
    array = as_column_or_matrix(name, y, rows)
    if array.dtype.kind in "OUT" and any(isinstance(cell, str) and _DIGIT.search(cell) for cell in array.flat):
        texts = array.reshape(rows, -1).T
        known = formats if len(formats) == len(texts) else [None] * len(texts)
        try:
            columns, formats = zip(*map(partial(read_target, name), texts, known), strict=True)
        except ArgumentError as error:
            raise ArgumentError(f"{error} If {name} holds labels, use {family}Classifier.") from None
        array = np.column_stack(columns).reshape(array.shape)
    elif array.dtype == object:
        with contextlib.suppress(TypeError, ValueError, OverflowError):  # `numeric` says why.
            array = array.astype(FLOAT64)
    remedy = f"Pass numbers, or use {family}Classifier for labels."
    if array.dtype.kind in "mM" or isinstance(array.flat[0], datetime.timedelta | datetime.date):
        remedy = (
            f"Give a duration in a unit, such as {name} / np.timedelta64(1, 'h'), and a date as the time since another."
        )
    array = arrays.numeric(name, array, remedy)
    if not is_surely_finite(array, dtype, 1):
        arrays.require_finite(name, array, dtype)
    return array, formats


def read_labels(name: str, y: Any, rows: int) -> Array:
    """Return a vector of labels, or a matrix with a column of 0 and 1 for each label."""
    array = as_column_or_matrix(name, y, rows)
    if array.ndim == 1:
        return array
    if array.shape[1] == 1:
        message = f"A column-vector y was passed when a 1d array was expected. {name} is read as {name}.ravel()."
        warn_caller(message, DataConversionWarning)
        return array[:, 0]
    remedy = "Several columns mean several labels a row. For several sets of classes, use MultiOutputClassifier."
    flags = arrays.numeric(name, array, remedy)
    arrays.require(name, flags, lambda block: (block == 0) | (block == 1), "0 or 1", remedy)
    return flags.astype(np.int64) if array.dtype == object else flags


def distinct_labels(name: str, labels: Array, family: Family = "MLP") -> Array:
    """Return the sorted classes in a vector of labels, in the plainest type that holds them."""
    if labels.dtype.kind in "OT":
        labels = labels.astype(object, copy=False)
        if _are_intervals(labels):
            return _distinct_intervals(name, labels)
        kind = str if any(isinstance(label, str) for label in labels) else (numbers.Real, np.bool_)
        if not all(issubclass(found, kind) for found in set(map(type, labels))):
            at = next(i for i, label in enumerate(labels) if not isinstance(label, kind))
            expected = "text, like the other labels" if kind is str else "a number or text"
            checks.refuse(f"Unknown label type: {name}[{at}]", labels[at], expected, _LABEL_REMEDY)
        if kind is str:
            return np.array(sorted(set(labels)))
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "c":
        raise ArgumentError(f"Complex data not supported: {name} must hold class labels.")
    if labels.dtype.kind in "fmM":
        arrays.require(name, labels, np.isfinite, "a label, not NaN or infinity", _LABEL_REMEDY)
    if labels.dtype.kind == "f":
        remedy = f"Unknown label type: continuous. Use {family}Regressor for such a target."
        arrays.require(name, labels, lambda block: block == np.floor(block), "a whole number", remedy)
    return np.unique(labels)


def _are_intervals(labels: Array) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and labels.dtype == object and pandas.Interval in set(map(type, labels))


def _distinct_intervals(name: str, labels: Array) -> Array:
    for at, label in enumerate(labels):
        if not isinstance(label, sys.modules["pandas"].Interval):
            remedy = "pandas.cut gives no label to a value outside its bins. Widen them, or drop such rows."
            checks.refuse(f"Unknown label type: {name}[{at}]", label, "an interval, like the other labels", remedy)
    return np.array(sorted(set(labels)), object)


def check_classes(classes: Array, labels: Array, family: Family, *, are_counts: bool = False) -> None:
    """Warn of classes that are probably one class in two spellings, or amounts and no classes at all.

    `labels` has each row's label or, if they `are_counts`, each class's number of rows.
    """
    if classes.dtype.kind in "US":
        spellings: dict[Any, list[Any]] = {}
        for label in classes.tolist():
            key = "".join((label.decode("latin-1") if isinstance(label, bytes) else label).lower().split())
            spellings.setdefault(re.sub(r"^(-?\d+)\.0+$", r"\1", key), []).append(label)
        # The case of a single letter is usually meant, as in handwriting.
        alike = [same for key, same in spellings.items() if len(same) > 1 and (len(key) > 1 or max(map(len, same)) > 1)]
        if alike:
            shown = "; ".join(" and ".join(map(repr, same)) for same in alike[:5])
            warn_caller(
                f"y has labels that differ only by case or spaces, or by a final .0: {shown}. Each is a class of its "
                "own. If they mean the same, spell them alike, as "
                "y.str.strip().str.lower().str.removesuffix('.0') does."
            )
    if len(classes) < _MANY_CLASSES:
        return
    counts = labels if are_counts else np.array(list(Counter(_keys(labels)).values()))
    if _look_like_amounts(classes, counts):
        warn_caller(
            f"y has {len(classes):,} different values in {counts.sum():,} rows, from {classes[0]} to {classes[-1]}, "
            f"and each is a class of its own. If they are amounts, such as prices, use {family}Regressor."
        )


def _look_like_amounts(classes: Array, counts: Array) -> bool:
    if len(classes) > counts.sum() / 2:
        return True
    if classes.dtype.kind == "U":  # Money is an amount. Other text, such as "52 kg", is judged by its numbers.
        try:
            amounts, found = read_target("y", classes)
        except ArgumentError:
            return False
        if isinstance(found, Number) and units.is_money_or_percent(found.unit):
            return True
        if not all(label[:1] in "123456789" for label in classes):  # Codes start with a letter or a 0.
            return False
        classes = np.sort(amounts)
    # Classes that were numbered leave few numbers unused, however rare some of them are.
    if classes.dtype.kind not in "iuf" or float(classes[-1]) - float(classes[0]) < 1.5 * len(classes):
        return False
    return bool(np.mean(counts == 1) > 0.1)


def accuracy(y: Any, predicted: Array, sample_weight: Any) -> float:
    """Return scikit-learn's accuracy, also for intervals, which it takes for no labels."""
    if _are_intervals(predicted[:1]):
        return float(np.average(read_labels("y", y, len(predicted)) == predicted, weights=sample_weight))
    return float(accuracy_score(y, predicted, sample_weight=sample_weight))


def _keys(labels: Array) -> Any:
    """Return integer labels as Python's own, which a dictionary looks up several times as fast as NumPy's."""
    return labels.tolist() if labels.dtype.kind in "iu" else labels


@dataclass
class Labels:
    """Turns labels into a network's targets, and its outputs back."""

    classes: Array
    indicator_dtype: str | None = None  # y's, for several labels a row
    indicator_format: str | None = None  # "csr_matrix" or "csr_array" if y was sparse
    _indices: dict[Any, int] = field(init=False)

    def __post_init__(self) -> None:
        self._indices = {label: i for i, label in enumerate(_keys(self.classes))}

    @classmethod
    def found_in(cls, labels: Array, given: object) -> Self:
        """Describe y, from its checked form and the form in which it was given."""
        if labels.ndim == 1:
            classes = distinct_labels("y", labels)
            check_classes(classes, labels, "MLP")
            return cls(classes)
        kind = "csr_matrix" if sparse.isspmatrix(given) else "csr_array" if sparse.issparse(given) else None
        return cls(np.arange(labels.shape[1]), labels.dtype.name, kind)

    @cached_property
    def is_multilabel(self) -> bool:
        """Whether a row may have several labels."""
        return self.indicator_dtype is not None

    @cached_property
    def outputs(self) -> int:
        """The number of output units. Two classes need only one."""
        return len(self.classes) if self.is_multilabel or len(self.classes) > 2 else 1

    @cached_property
    def output(self) -> str:
        """The function after the last layer."""
        return "softmax" if self.outputs > 1 and not self.is_multilabel else "sigmoid"

    def are(self, classes: Any) -> bool:
        """Tell, without sorting or checking them, whether these are just the known classes."""
        try:
            return bool(self._indices.keys() == set(classes))
        except TypeError:
            return False

    def encode(self, name: str, labels: Array, family: Family = "MLP") -> Array:
        """Return each row's class index, or the matrix of several labels as it is."""
        expected = (len(labels), self.outputs) if self.is_multilabel else (len(labels),)
        if labels.shape != expected:
            raise ArgumentError(f"{name} must have shape {expected} for this model, but has shape {labels.shape}.")
        if self.is_multilabel:
            return labels
        try:
            return np.fromiter(map(self._indices.__getitem__, _keys(labels)), np.int64, len(labels))
        except (KeyError, TypeError):
            distinct_labels(name, labels, family)
            at = next(i for i, label in enumerate(labels) if label not in self._indices)
            remedy = "A fit learns its classes from y."
            if family == "MLP":
                remedy += " partial_fit learns them from the `classes` of its first call."
            known = np.array2string(self.classes, threshold=20, separator=", ")
            checks.refuse(f"{name}[{at}]", labels[at], f"one of the known classes, {known}", remedy)

    def choose(self, raw: Array) -> Array:
        """Return the likeliest of what `encode` gives, from the outputs before the softmax or sigmoid."""
        if self.is_multilabel:
            return (raw > 0).astype(self.indicator_dtype)
        if self.outputs > 1:
            return raw.argmax(axis=1)  # type: ignore[no-any-return]
        return (raw[:, 0] > 0).astype(np.intp) if len(self.classes) == 2 else np.zeros(len(raw), np.intp)

    def decode(self, encoded: Array) -> Array:
        """Undo `encode`."""
        return encoded if self.is_multilabel else self.classes[encoded]

    def weights(self, class_weight: object, encoded: Array, sample_weight: Array | None) -> Array:
        """Return a weight for each class."""
        if self.is_multilabel:
            checks.refuse("class_weight", class_weight, "None with several labels a row", "Pass sample_weight.")
        if isinstance(class_weight, str) and class_weight == "balanced":
            totals = np.bincount(encoded, sample_weight, len(self.classes))
            return totals.sum() / max(np.count_nonzero(totals), 1) / np.where(totals > 0, totals, np.inf)  # type: ignore[no-any-return]
        if not isinstance(class_weight, Mapping):
            checks.refuse("class_weight", class_weight, "None, 'balanced' or a dict from class to weight")
        # A fold of a cross-validation may lack a class. Beside a class without a weight, though, it is a slip.
        unknown = [label for label in class_weight if label not in self._indices]
        if unknown and len(class_weight) - len(unknown) < len(self.classes):
            checks.refuse("Each key of class_weight", unknown[0], f"one of the classes, {self.classes.tolist()}")
        return np.array([checks.number(f"class_weight[{c}]", class_weight.get(c, 1)) for c in self.classes])
