"""Undoing a training call that fails, and keeping other calls away from its network meanwhile."""

from collections.abc import Iterable
from typing import Any, Self

from fusedmlp._errors import ArgumentError, UnusableResultError
from fusedmlp._network.network import Network
from fusedmlp._training.state import TrainingState
from fusedmlp._utils import machine
from fusedmlp._utils.arrays import Inputs

_owners: dict[int, object] = {}  # For each network that is being trained, its id and the token of the transaction.
machine.after_fork(_owners.clear)


def is_being_trained(net: Network) -> bool:
    """Tell whether some call is changing this network."""
    return id(net) in _owners


class Transaction:
    """The context of one training call.

    An exception among `failures` undoes the whole call, unless a user's callback raised it. Any other, such as Ctrl-C,
    keeps the training so far, provided that there is some and that it is finite.
    """

    __slots__ = ("_attributes", "_checkpoint", "_failures", "_state", "_token", "in_callback")

    def __init__(self, *failures: type[BaseException]) -> None:
        self._state: TrainingState | None = None
        self._checkpoint: tuple[Any, ...] | None = None
        self._attributes: tuple[dict[str, Any], dict[str, Any], list[tuple[list[Any], int]]] | None = None
        self._failures = failures
        self._token = object()
        self.in_callback = False

    def __enter__(self) -> Self:
        return self

    def include_attributes(self, estimator: object, growing_lists: Iterable[str] = ()) -> None:
        """Make undoing put back an estimator's attributes, and the lengths of those that the call appends to."""
        attributes = vars(estimator)
        lengths = [(items, len(items)) for name in growing_lists if (items := attributes.get(name)) is not None]
        self._attributes = attributes, attributes.copy(), lengths

    def begin_training(self, state: TrainingState, device: str, only_inputs: Inputs | None = None) -> None:
        """Lock the network, move the state to the device, and take a checkpoint."""
        self._state = state
        if _owners.setdefault(id(state.net), self._token) is not self._token:
            raise RuntimeError("This network is already being trained. Wait for that fit, or train a copy.")
        state.move_to(device)
        self._checkpoint = state.checkpoint(only_inputs)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None and not self._keeps_training(error):
                self._undo()
        finally:
            self._unlock()
        if isinstance(error, UnusableResultError):  # It has served its purpose, and the user should see a public type.
            raise ArgumentError(*error.args).with_traceback(error.__traceback__) from None

    def _keeps_training(self, error: BaseException) -> bool:
        if self._state is None or self._checkpoint is None or not self._state.has_trained:
            return False
        return (self.in_callback or not isinstance(error, self._failures)) and self._state.learner.is_finite()

    def _undo(self) -> None:
        if self._attributes is not None:
            attributes, saved, lengths = self._attributes
            attributes.clear()
            attributes.update(saved)
            for items, length in lengths:
                del items[length:]
        if self._state is not None and self._checkpoint is not None:
            self._state.restore(self._checkpoint)

    def _unlock(self) -> None:
        if self._state is not None and _owners.get(id(self._state.net)) is self._token:
            self._state.net.replicas.changed()
            del _owners[id(self._state.net)]

    __del__ = _unlock  # Ctrl-C can arrive just before `__exit__` starts.
