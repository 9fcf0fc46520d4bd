"""One fit at a time for each network."""

from collections.abc import Iterator
from contextlib import contextmanager

from fusedmlp._network.network import Network
from fusedmlp._utils import machine

_being_trained: dict[int, object] = {}  # by the network's id
machine.after_fork(_being_trained.clear)


def is_being_trained(net: Network) -> bool:
    """Tell whether some fit is changing this network."""
    return id(net) in _being_trained


@contextmanager
def exclusively(net: Network) -> Iterator[None]:
    """Keep other fits from this network. Afterwards, its copies on other devices count as stale."""
    claim, name = object(), id(net)
    try:
        if _being_trained.setdefault(name, claim) is not claim:
            raise RuntimeError("This network is already being trained. Wait for that fit, or train a copy.")
        yield
    finally:
        if _being_trained.get(name) is claim:
            net.replicas.changed()
            del _being_trained[name]
