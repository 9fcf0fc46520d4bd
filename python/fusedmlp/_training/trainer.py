"""The trainer: its settings, its state between calls, and the checks of what it is given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from fusedmlp import _devices
from fusedmlp._backend.problem import Problem, make_problem, require_built_in, resolve_loss
from fusedmlp._backend.protocols import Learner, Model, OptimizerState
from fusedmlp._backend.settings import Settings
from fusedmlp._errors import ArgumentError, DivergenceError, UnusableResultError
from fusedmlp._network.claims import exclusively, is_being_trained
from fusedmlp._network.network import MatrixLike, Network, checked_inputs
from fusedmlp._optimizers import Adam, Optimizer
from fusedmlp._training.chunks import Chunks
from fusedmlp._training.epochs import Epochs, Span, piece_key
from fusedmlp._training.fit_loop import FitLoop, diverged, require_sound_weights
from fusedmlp._training.fit_options import FitOptions
from fusedmlp._training.history import History
from fusedmlp._training.progress import Progress
from fusedmlp._utils import checks
from fusedmlp.losses import Loss, LossFunction, LossLike

T = TypeVar("T")
Callback = Callable[["Trainer", History], object]

_DEFAULT_OPTIMIZER = Adam()


class _Setting(Generic[T]):
    """An attribute of the trainer that is checked when assigned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, trainer: None, owner: type) -> Self: ...
    @overload
    def __get__(self, trainer: "Trainer", owner: type) -> T: ...
    def __get__(self, trainer: "Trainer | None", owner: type) -> Any:
        return self if trainer is None else getattr(trainer._settings, self._name)

    def __set__(self, trainer: "Trainer", value: Any) -> None:
        trainer._settings = replace(trainer._settings, **{self._name: value})


class Trainer:
    """Trains a network in place. Each call to `fit` carries on from the one before.

    Parameters
    ----------
    net : Network
    loss : str, Loss or callable, optional
        By default "cross_entropy" for a softmax or sigmoid output, "squared_error" for identity, "poisson" for
        exp and "perceptron" for step. See `fusedmlp.losses`.
    optimizer : Adam or SGD, default Adam()
    batch_size : int or None, default 128
        Rows a step. None, or more than there are, means all of them.
    shuffle : bool, default True
        Meet the rows in a new order each epoch.
    l2 : float, default 0.0
        Add ``l2 / 2`` times the sum of the squared weights to the loss. Biases are exempt.
    dropout : float or sequence of float, default 0.0
        The chance that a hidden unit is dropped, for all hidden layers or one each.
    clip_norm : float, optional
        Scale each step's gradient, the penalty's included, down to at most this Euclidean norm.
    layer_rates : sequence of float, optional
        A factor on the learning rate for each layer. 0 freezes it.
    seed : int, optional
        Fixes the shuffles and the dropout.
    n_threads : int, optional
        By default, chosen from the work and the cores allowed. It never changes the result.
    device : str, default "cpu"
        Where to train: "cpu", "cuda" or a numbered GPU such as "cuda:1". Every device meets the same shuffles and
        dropout masks. A GPU takes no sparse input and no loss written in Python.

    Notes
    -----
    `optimizer`, `batch_size`, `shuffle`, `l2`, `dropout`, `clip_norm`, `layer_rates` and `n_threads` are also
    attributes. Assigning to one, even from a callback, takes effect from the next epoch. A new optimizer
    inherits the moments of the old if it keeps the same kind. `device` may be assigned between calls, and the
    optimizer's state goes with it.
    """

    __slots__ = (
        "__weakref__",
        "_device",
        "_epochs",
        "_key",
        "_learner",
        "_learner_model",
        "_loss",
        "_net",
        "_rows_into_epoch",
        "_seed",
        "_settings",
        "_weight_seen",
    )

    optimizer = _Setting[Optimizer]()
    batch_size = _Setting[int | None]()
    shuffle = _Setting[bool]()
    l2 = _Setting[float]()
    dropout = _Setting[tuple[float, ...]]()
    clip_norm = _Setting[float | None]()
    layer_rates = _Setting[tuple[float, ...]]()
    n_threads = _Setting[int | None]()

    def __init__(
        self,
        net: Network,
        *,
        loss: LossLike = None,
        optimizer: Optimizer = _DEFAULT_OPTIMIZER,
        batch_size: int | None = 128,
        shuffle: bool = True,
        l2: float = 0.0,
        dropout: float | Sequence[float] = 0.0,
        clip_norm: float | None = None,
        layer_rates: Sequence[float] | None = None,
        seed: int | None = None,
        n_threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        if not isinstance(net, Network):
            checks.refuse("net", net, "a fusedmlp.Network")
        self._net = net
        self._loss = resolve_loss(loss, net.architecture)
        self._settings = Settings(
            net.architecture, optimizer, batch_size, shuffle, l2, dropout, clip_norm, layer_rates, n_threads
        )
        self._seed = checks.seed(seed)
        self._key = int(np.random.SeedSequence(self._seed).generate_state(1, np.uint64)[0])
        self._device = self._checked_device(device)
        # The state waits on the CPU until there is a step to take, so that a trainer loads without its GPU.
        self._learner_model: Model = net.replicas.cpu
        self._learner: Learner = _devices.new_learner(self._learner_model)
        self._epochs = 0
        self._rows_into_epoch = 0  # of the latest, if `partial_fit` has left it unfinished
        self._weight_seen = (0, 0.0)  # the rows so far and their mean weight

    @property
    def net(self) -> Network:
        """The network being trained."""
        return self._net

    @property
    def loss(self) -> Loss | LossFunction:
        """The loss being minimised."""
        return self._loss

    @property
    def seed(self) -> int:
        """The seed that was given, or else drawn."""
        return self._seed

    @property
    def device(self) -> str:
        """Where training runs. Assign to move it, between calls."""
        return self._device

    @device.setter
    def device(self, device: str) -> None:
        if is_being_trained(self._net):
            raise RuntimeError("device cannot change during a fit. Stop it, assign device, and call fit again.")
        self._device = self._checked_device(device)

    def _checked_device(self, device: str) -> str:
        if _devices.full_name(device) != "cpu":
            require_built_in(self._loss)
            _devices.find_gpu(device)
        return str(device)

    @property
    def epochs(self) -> int:
        """The epochs run over all calls. One that was cut short, or is unfinished, counts."""
        return self._epochs

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        *,
        epochs: int,
        sample_weight: ArrayLike | None = None,
        n_rows: int | None = None,
        validation: tuple[MatrixLike, ArrayLike] | tuple[MatrixLike, ArrayLike, ArrayLike] | None = None,
        patience: int | None = None,
        tol: float = 0.0,
        restore_best: bool | None = None,
        time_limit: float | None = None,
        callbacks: Sequence[Callback] = (),
        progress: Progress = "auto",
    ) -> History:
        """Train on a data set, given whole or as a source of chunks.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, inputs), or a source of chunks
            Without `y`, this is an iterable of ``(X, y)`` or ``(X, y, sample_weight)`` chunks that starts afresh for
            each epoch, or a function that returns one. A second thread reads the next chunk while this one trains.
            Rows are shuffled within their chunk, and weights are divided as in `partial_fit`.
        y : array-like of shape (rows,) or (rows, outputs), optional
            Class indices or target values.
        epochs : int
            The most passes over the rows in this call.
        sample_weight : array-like of shape (rows,), optional
            Each row's loss is multiplied by its weight over the mean weight of the whole set.
        n_rows : int, optional
            The rows in one pass over a source of chunks. A learning rate that changes needs this number, and
            without it takes an extra pass to count them.
        validation : (X, y) or (X, y, sample_weight), optional
            Rows whose loss is recorded after each epoch.
        patience : int, optional
            Stop after this many epochs in a row that do not beat the best loss by more than `tol`. It watches
            the validation loss if there is one, else the training loss.
        tol : float, default 0.0
            See `patience`.
        restore_best : bool, optional
            End with the weights of the best epoch, whatever the reason for stopping. By default, that happens
            if `patience` is given.
        time_limit : float, optional
            Stop between two steps, in time to have finished after this many seconds.
        callbacks : sequence of callable, default ()
            Each is called as ``callback(trainer, history)`` after every epoch, and may return True to stop.
        progress : bool or "auto", default "auto"
            Whether to draw a bar on standard error. "auto" does so after a second, in a terminal or a notebook.

        Returns
        -------
        History
            Of this call alone.

        Raises
        ------
        DivergenceError
            If the loss or the weights stop being finite, or a first fit under `patience` only gets worse.
            The whole call is undone.
        ArgumentError
            If the learning rate's schedule has already fallen to 0, and would stay there throughout.
        """
        options = FitOptions(epochs, patience, tol, restore_best, time_limit, callbacks, progress)
        options.check()
        data: Problem | Chunks
        if y is None and not hasattr(X, "shape"):
            if sample_weight is not None:
                raise ArgumentError("With a source of chunks, weights go in each chunk: (X, y, sample_weight).")
            data, weight_seen = Chunks(self, X, n_rows, epochs), self._weight_seen
        else:
            if n_rows is not None:
                checks.refuse("n_rows", n_rows, "None unless X is a source of chunks")
            data = self._problem(X, y, sample_weight)
            weight_seen = data.rows, data.mean_weight
        held_out = None if validation is None else self._validation_problem(validation)
        return self._fit(data, held_out, options, weight_seen)

    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None, n_rows: int | None = None
    ) -> float:
        """Train for one pass over the next piece of a data set.

        The weights are divided by the mean of all the rows so far, so that they count even in pieces of one row.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        n_rows : int, optional
            The rows that make an epoch of the learning rate's schedule. By default, each piece is a whole epoch.

        Returns
        -------
        float
            The mean loss of these rows.
        """
        n_rows = None if n_rows is None else checks.integer("n_rows", n_rows)
        piece = self._problem(X, y, sample_weight, weightless_allowed=True)
        rows, mean = self._weight_seen_with(piece.rows, piece.mean_weight)
        piece.mean_weight = mean or 1.0
        return self._fit_piece(piece, (rows, mean), n_rows)

    def _weight_seen_with(self, more_rows: int, their_mean: float) -> tuple[int, float]:
        rows, mean = self._weight_seen
        rows += more_rows
        return rows, mean + (their_mean - mean) * (more_rows / rows)

    def _problem(self, X: Any, y: Any, weights: Any, prefix: str = "", weightless_allowed: bool = False) -> Problem:
        inputs = checked_inputs(self._net, prefix + "X", X, self.n_threads, self._device)
        if self._device != "cpu":
            y = _devices.to_host(prefix + "y", y, self._device)
            weights = _devices.to_host(prefix + "sample_weight", weights, self._device)
        return make_problem(self._net.architecture, self._loss, inputs, y, weights, prefix, weightless_allowed)

    def _validation_problem(self, validation: Any) -> Problem:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            checks.refuse("validation", validation, "a tuple: (X, y) or (X, y, sample_weight)")
        X, y, sample_weight = validation if len(validation) == 3 else (validation[0], validation[1], None)
        return self._problem(X, y, sample_weight, "validation ")

    def _fit(
        self, data: Problem | Chunks, validation: Problem | None, options: FitOptions, weight_seen: tuple[int, float]
    ) -> History:
        return FitLoop(self, data, validation, options).run(weight_seen)

    def _fit_piece(self, problem: Problem, weight_seen: tuple[int, float], n_rows: int | None = None) -> float:
        """Run one pass with nothing to watch or report, which on a few rows would take longer than the step."""
        with exclusively(self._net):
            first_row = self._rows_into_epoch if n_rows and self._rows_into_epoch < n_rows else 0
            epoch, end_row, epoch_rows = (
                self._epochs - (first_row > 0),
                first_row + problem.rows,
                n_rows or problem.rows,
            )
            span = Span(
                epoch + first_row / epoch_rows, problem.rows / epoch_rows, call_end=epoch + end_row / epoch_rows
            )
            before = self._begin(weight_seen)
            try:
                runner = Epochs(self._learner, problem, self._settings)
                self._epochs, self._rows_into_epoch = epoch - (-end_row // epoch_rows), end_row % epoch_rows
                loss, _ = runner.run(epoch, piece_key(self._key, first_row), span=span)
                if not math.isfinite(loss):
                    raise diverged(f"the loss became {loss}", 1)
                require_sound_weights(self, runner, 1)
            except BaseException as error:
                self._recover(error, before)
                raise
        return loss

    def _begin(self, weight_seen: tuple[int, float]) -> tuple[Any, ...]:
        """Bring the parameters and the optimizer's state to the device, and return what `_recover` needs."""
        model = self._net.replicas.to_write(self._device)
        if model is not self._learner_model:
            learner = _devices.new_learner(model)
            learner.set_state(self._learner.get_state())
            self._learner, self._learner_model = learner, model
        before = self._learner.checkpoint(), self._settings, self._epochs, self._rows_into_epoch, self._weight_seen
        self._weight_seen = weight_seen
        return before

    def _recover(self, error: BaseException | None, before: tuple[Any, ...]) -> None:
        """Undo a call that we failed. Ctrl-C and other people's errors keep the training, if it is sound."""
        checkpoint, settings, epochs, rows_into_epoch, weight_seen = before
        is_ours = isinstance(error, DivergenceError | UnusableResultError)
        has_begun = (self._epochs, self._rows_into_epoch) != (epochs, rows_into_epoch)
        if is_ours or not has_begun or not self._learner.is_finite():
            self._settings, self._weight_seen = settings, weight_seen
            self._epochs, self._rows_into_epoch = epochs, rows_into_epoch
            self._learner.restore(checkpoint)

    def _arguments(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name, kind in vars(Trainer).items() if isinstance(kind, _Setting)}
        return {"loss": self._loss, **settings, "seed": self._seed, "device": self._device}

    def __getstate__(self) -> dict[str, Any]:
        from fusedmlp._file import pickles

        return pickles.get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from fusedmlp._file import pickles

        pickles.set_state(self, state)

    def __repr__(self) -> str:
        return f"Trainer({self._net!r}, {', '.join(f'{name}={value!r}' for name, value in self._arguments().items())})"


@dataclass(frozen=True, slots=True)
class TrainerProgress:
    """What a trainer has gathered, apart from its network's weights."""

    seed: int
    epochs: int
    rows_into_epoch: int
    weight_seen: tuple[int, float]  # the rows so far and their mean weight
    optimizer: OptimizerState


def progress_of(trainer: Trainer) -> TrainerProgress:
    """Return a copy of a trainer's progress."""
    return TrainerProgress(
        trainer.seed, trainer.epochs, trainer._rows_into_epoch, trainer._weight_seen, trainer._learner.get_state()
    )


def resume(
    net: Network, progress: TrainerProgress, blank: Trainer | None = None, *, device: str = "cpu", **settings: Any
) -> Trainer:
    """Make a trainer that carries on, or turn `blank` into one. Its device need not exist until it trains."""
    trainer = Trainer.__new__(Trainer) if blank is None else blank
    Trainer.__init__(trainer, net, seed=progress.seed, **settings)
    _devices.full_name(device)
    trainer._device = device
    trainer._learner.set_state(progress.optimizer)
    trainer._epochs = progress.epochs
    trainer._rows_into_epoch = progress.rows_into_epoch
    trainer._weight_seen = progress.weight_seen
    return trainer
