"""The model file. docs/file-format.md defines the format, and `kinds` says how a model becomes its fields."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from fusedmlp._errors import ArgumentError
from fusedmlp._file import pickles
from fusedmlp._file.fields import Fields
from fusedmlp._file.kinds import KINDS, codec
from fusedmlp._file.network import NotFiniteError, require_finite
from fusedmlp._file.upgrade import FORMAT_VERSION, upgrade
from fusedmlp._public import Pickled, kind_of
from fusedmlp._training.history import History
from fusedmlp._training.trainer import Trainer
from fusedmlp._utils import checks
from fusedmlp._version import __version__

Pickled.__getstate__ = pickles.get_state
Pickled.__setstate__ = pickles.set_state


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a model to a safetensors file. Whatever goes wrong, a file already there stays whole.

    Parameters
    ----------
    model : Network, Trainer or estimator
        Of your own functions in it, only the names are kept. See `load`.
    path : str or path-like
        Used as it is: no suffix is added.

    Raises
    ------
    ArgumentError
        If part of the model cannot be stored. The message names it.
    """
    from fusedmlp._file import atomic, container, values  # here, to keep `import fusedmlp` quick

    path, kind = _checked_path(path), kind_of(model, KINDS, "fm.save")
    tree, tensors = values.encode(codec(kind).describe(model))
    require_finite(tensors)
    document = {"format_version": FORMAT_VERSION, "written_by": __version__, "kind": kind, "model": tree}
    atomic.write(path, container.pack(document, tensors))


def load(path: str | os.PathLike[str], **arguments: Any) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
    **arguments
        What the file could not hold, or what is to change: ``loss``, ``learning_rate`` and ``device`` for a trainer,
        and any parameter for an estimator. An estimator that still lacks one can predict, but not train.

    Returns
    -------
    Network, Trainer or estimator

    Raises
    ------
    ValueError
        If the file is truncated, altered, foreign, newer or inconsistent. The message says which.
    """
    from fusedmlp._file import container, values

    path = _checked_path(path)
    text, tensors = container.unpack(path)
    with container.blaming(path):
        document = Fields(json.loads(text))
        version, kind = document.integer("format_version", least=1), document.get("kind", str)
    if version > FORMAT_VERSION or kind not in KINDS:
        novelty = f"format version {version}" if version > FORMAT_VERSION else f"a model of the kind {kind[:40]!r}"
        raise ValueError(f"{path!r} is from a newer fusedmlp: it has {novelty}, which {__version__} lacks. Upgrade.")
    module = codec(kind)
    with container.blaming(path):
        tree = upgrade(kind, version, values.decode(document.get("model", dict), tensors))
        model = module.build(kind, Fields(tree))
    return module.supply(model, arguments)


class Checkpoint:
    """A callback that saves the trainer or the estimator during a fit, each time over the last.

    Parameters
    ----------
    path : str or path-like
    every : int, default 1
        Save when the model's epochs, counted over all its calls, are a multiple of this.
    """

    def __init__(self, path: str | os.PathLike[str], *, every: int = 1) -> None:
        self.path, self.every = Path(_checked_path(path)).absolute(), checks.integer("every", every)
        if not self.path.parent.is_dir() or self.path.is_dir():  # better said now than many epochs on
            raise ArgumentError(f"path must name a file in a folder that exists, but is {str(self.path)!r}.")

    def __call__(self, model: Any, history: History) -> None:
        """Save the model if it is due."""
        epochs = model.epochs if isinstance(model, Trainer) else len(model.loss_curve_)
        if epochs % self.every == 0:
            with contextlib.suppress(NotFiniteError):  # The fit is about to report that, and the last file is sound.
                save(model, self.path)

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r}, every={self.every})"


def _checked_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        checks.refuse("path", path, "the name of a file, as text or a Path")
    return os.fsdecode(path)
