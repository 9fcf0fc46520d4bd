"""One network's parameters, on each device that has used them."""

import threading
import warnings
from collections.abc import Iterable
from typing import Any

from fusedmlp import _devices
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.protocols import Replica
from fusedmlp._cpu.replica import CpuReplica
from fusedmlp._errors import DeviceError
from fusedmlp._utils.typing import Array


class Replicas:
    """The parameters are at *home* on the device that last changed them, and are copied to others on demand."""

    __slots__ = ("_copying", "_current", "_has_warned", "_home_name", "_replicas", "cpu", "home", "was_loaded")

    def __init__(self, architecture: Architecture) -> None:
        self._copying = threading.Lock()
        self.cpu = CpuReplica(architecture)  # up to date or not
        self._replicas: dict[str, Replica] = {"cpu": self.cpu}  # A learner is tied to its replica, so each one is kept.
        self.home: Replica = self.cpu
        self._home_name = "cpu"
        self.was_loaded = self._has_warned = False
        self.changed()

    def changed(self) -> None:
        """Take note that the replica at home has been written to."""
        self._current = {self._home_name: self.home}

    def assign(self, arrays: Iterable[tuple[str, Array]]) -> None:
        """Replace the parameters of these names. The arrays must have been checked."""
        for name, array in arrays:
            self.home.set_parameter(name, array)
        self.changed()

    def to_read(self, device: Any) -> Replica:
        """Return an up-to-date replica on this device."""
        current = self._current
        if type(device) is str and device in current:
            return current[device]
        if (name := _devices.full_name(device)) in current:
            return current[name]
        with self._copying:  # or a slow reader could overwrite one that another thread has begun to train
            current = self._current  # A change during the copy replaces this, so that the copy is forgotten.
            if name not in current:
                if name not in self._replicas:
                    self._replicas[name] = _devices.new_gpu_replica(self.cpu.architecture, name)
                for parameter in self.home.get_parameters().items():
                    self._replicas[name].set_parameter(*parameter)
                current[name] = self._replicas[name]
            return current[name]

    def to_predict(self, device: str) -> Replica:
        """As `to_read`, but an estimator that was loaded where its GPU is missing gets the CPU, with one warning."""
        if self.was_loaded:
            try:
                _devices.find_gpu(device)
            except DeviceError as error:
                if not self._has_warned:
                    message = f"This model was saved with device={device!r}, but predicts on the CPU. {error}"
                    warnings.warn(message, stacklevel=2)
                    self._has_warned = True
                device = "cpu"
        return self.to_read(device)

    def to_write(self, device: Any) -> Replica:
        """Return an up-to-date replica on this device, and make it the home.

        The other devices' copies count as stale from now. After later writes, call `changed` if any may have been read.
        """
        if (replica := self.to_read(device)) is not self.home:
            self.home, self._home_name = replica, _devices.full_name(device)
        self.changed()
        return replica
