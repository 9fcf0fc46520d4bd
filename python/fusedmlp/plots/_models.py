"""Reading the arguments of the plots that draw a network."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fusedmlp._network.network import Network
from fusedmlp._utils import checks


def network_of(model: Any) -> Network:
    """Check a `model` argument."""
    if not isinstance(model, Network) and not hasattr(model, "to_network"):
        checks.refuse("model", model, "a Network, or a fitted MLPClassifier or MLPRegressor")
    return model if isinstance(model, Network) else model.to_network()


def classes_of(model: object, net: Network) -> list[object]:
    """Return a classifier's class for each output. Of two classes, the one output stands for the second."""
    return list(getattr(model, "classes_", ()))[-net.sizes[-1] :]


def checked_labels(name: str, labels: Iterable[object] | None, count: int, default: Iterable[object]) -> list[str]:
    """Return the user's labels, or else the default ones, as text."""
    if labels is None:
        return [str(label) for label in default]
    texts = [] if isinstance(labels, str) or not isinstance(labels, Iterable) else [str(label) for label in labels]
    if len(texts) != count:
        checks.refuse(name, labels, f"a list of length {count}")
    return texts
