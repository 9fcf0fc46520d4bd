"""Fast multilayer perceptron training, on fused Cython kernels."""

from typing import TYPE_CHECKING

from fusedmlp import _public, datasets, kernels, layers, losses, plots, schedules
from fusedmlp._backend.tf32 import allow_tf32
from fusedmlp._config import show_config
from fusedmlp._errors import ArgumentError, DeviceError, DeviceMemoryError, DivergenceError
from fusedmlp._explain.explanation import Explanation
from fusedmlp._export import from_torch, to_onnx, to_torch
from fusedmlp._file import Checkpoint, load, save
from fusedmlp._file.upgrade import old_names as _old_names
from fusedmlp._network.gradients import Gradients, Pullback
from fusedmlp._network.network import Network
from fusedmlp._optimizers import SGD, Adam
from fusedmlp._training.history import History
from fusedmlp._training.trainer import Trainer
from fusedmlp._utils.not_stored import NotStored
from fusedmlp._version import __version__

if TYPE_CHECKING:
    from fusedmlp._estimators import MLPClassifier as MLPClassifier
    from fusedmlp._estimators import MLPRegressor as MLPRegressor
    from fusedmlp._estimators import from_sklearn as from_sklearn
    from fusedmlp._tabular import TabularClassifier as TabularClassifier
    from fusedmlp._tabular import TabularRegressor as TabularRegressor

# These load scikit-learn on first use. They stay out of `__all__`, so that `import *` works without it.
_ESTIMATORS = {
    "MLPClassifier": "fusedmlp._estimators",
    "MLPRegressor": "fusedmlp._estimators",
    "from_sklearn": "fusedmlp._estimators",
    "TabularClassifier": "fusedmlp._tabular",
    "TabularRegressor": "fusedmlp._tabular",
}

__all__ = [
    "SGD",
    "Adam",
    "ArgumentError",
    "Checkpoint",
    "DeviceError",
    "DeviceMemoryError",
    "DivergenceError",
    "Explanation",
    "Gradients",
    "History",
    "Network",
    "NotStored",
    "Pullback",
    "Trainer",
    "__version__",
    "allow_tf32",
    "datasets",
    "from_torch",
    "kernels",
    "layers",
    "load",
    "losses",
    "plots",
    "save",
    "schedules",
    "show_config",
    "to_onnx",
    "to_torch",
]

_public.publish(globals()[name] for name in __all__)
_old_names.provide(__name__)

if not TYPE_CHECKING:  # where it would make every misspelt name look valid

    def __getattr__(name: str) -> object:
        if name not in _ESTIMATORS:
            raise AttributeError(f"module 'fusedmlp' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(_ESTIMATORS[name]), name)

    def __dir__() -> list[str]:
        from importlib.util import find_spec

        return [*globals(), *(_ESTIMATORS if find_spec("sklearn") else ())]
