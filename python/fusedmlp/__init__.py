"""Fast multilayer perceptron training, on fused Cython kernels."""

from fusedmlp import datasets, kernels, losses, schedules
from fusedmlp._config import show_config
from fusedmlp._errors import ArgumentError, DivergenceError
from fusedmlp._history import History
from fusedmlp._network import Gradients, Network, Pullback
from fusedmlp._optimizers import SGD, Adam
from fusedmlp._trainer import Trainer
from fusedmlp._version import __version__

__all__ = [
    "SGD",
    "Adam",
    "ArgumentError",
    "DivergenceError",
    "Gradients",
    "History",
    "Network",
    "Pullback",
    "Trainer",
    "__version__",
    "datasets",
    "kernels",
    "losses",
    "schedules",
    "show_config",
]
