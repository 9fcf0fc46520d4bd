"""The trainer: epochs, stopping and callbacks, for any backend."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from fusedmlp import _checks, _devices
from fusedmlp._best_epoch import BestEpoch
from fusedmlp._claims import exclusively, is_being_trained
from fusedmlp._epochs import Epochs
from fusedmlp._errors import DivergenceError, UnusableResultError
from fusedmlp._fit_options import FitOptions, call_back
from fusedmlp._history import History
from fusedmlp._network import MatrixLike, Network
from fusedmlp._optimizers import Adam, Optimizer
from fusedmlp._problem import Problem, make_problem, require_built_in, resolve_loss
from fusedmlp._progress import Progress, ProgressBar
from fusedmlp._settings import Settings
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
            _checks.refuse("net", net, "a fusedmlp.Network")
        self._net = net
        self._loss = resolve_loss(loss, net._architecture)
        self._settings = Settings(
            net._architecture, optimizer, batch_size, shuffle, l2, dropout, clip_norm, layer_rates, n_threads
        )
        self._seed = _checks.seed(seed)
        self._key = int(np.random.SeedSequence(self._seed).generate_state(1, np.uint64)[0])
        self._device = self._checked_device(device)
        # The state waits on the CPU until there is a step to take, so that a trainer loads without its GPU.
        self._learner_model = net._copies.cpu
        self._learner = self._learner_model.learner()
        self._epochs = 0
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
        """The epochs run over all calls. One that was cut short counts."""
        return self._epochs

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        epochs: int,
        sample_weight: ArrayLike | None = None,
        validation: tuple[MatrixLike, ArrayLike] | tuple[MatrixLike, ArrayLike, ArrayLike] | None = None,
        patience: int | None = None,
        tol: float = 0.0,
        restore_best: bool = True,
        time_limit: float | None = None,
        callbacks: Sequence[Callback] = (),
        progress: Progress = "auto",
    ) -> History:
        """Train on a data set.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, inputs)
        y : array-like of shape (rows,) or (rows, outputs)
            Class indices or target values.
        epochs : int
            The most passes over the rows in this call.
        sample_weight : array-like of shape (rows,), optional
            Each row's loss is multiplied by its weight over the mean weight of the whole set.
        validation : (X, y) or (X, y, sample_weight), optional
            Rows whose loss is recorded after each epoch.
        patience : int, optional
            Stop after this many epochs in a row that do not beat the best loss by more than `tol`. It watches
            the validation loss if there is one, else the training loss.
        tol : float, default 0.0
            See `patience`.
        restore_best : bool, default True
            With `patience`, end with the weights of the best epoch, whatever the reason for stopping.
        time_limit : float, optional
            Stop between two steps, once this many seconds have passed.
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
        """
        options = FitOptions(epochs, patience, tol, restore_best, time_limit, callbacks, progress)
        options.check()
        problem = self._problem(X, y, sample_weight)
        held_out = None if validation is None else self._validation_problem(validation)
        return self._fit(problem, held_out, options, (problem.rows, problem.mean_weight))

    def partial_fit(self, X: MatrixLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """Train for one pass over the next piece of a data set.

        This is one epoch of `fit`, except that the weights are divided by the mean of all the rows so far,
        so that they count even in pieces of one row.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
            The mean loss of these rows.
        """
        piece = self._problem(X, y, sample_weight, weightless_allowed=True)
        rows, mean = self._weight_seen_with(piece.rows, piece.mean_weight)
        piece.mean_weight = mean or 1.0
        return self._fit_piece(piece, (rows, mean))

    def _weight_seen_with(self, more_rows: int, their_mean: float) -> tuple[int, float]:
        rows, mean = self._weight_seen
        rows += more_rows
        return rows, mean + (their_mean - mean) * (more_rows / rows)

    def _problem(self, X: Any, y: Any, weights: Any, prefix: str = "", weightless_allowed: bool = False) -> Problem:
        inputs = self._net._inputs(prefix + "X", X, self.n_threads, self._device)
        if self._device != "cpu":
            y = _devices.to_host(prefix + "y", y, self._device)
            weights = _devices.to_host(prefix + "sample_weight", weights, self._device)
        return make_problem(self._net._architecture, self._loss, inputs, y, weights, prefix, weightless_allowed)

    def _validation_problem(self, validation: Any) -> Problem:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            _checks.refuse("validation", validation, "a tuple: (X, y) or (X, y, sample_weight)")
        X, y, sample_weight = validation if len(validation) == 3 else (validation[0], validation[1], None)
        return self._problem(X, y, sample_weight, "validation ")

    def _fit(
        self, problem: Problem, validation: Problem | None, options: FitOptions, weight_seen: tuple[int, float]
    ) -> History:
        history, runner, in_callback = History(), None, False
        with exclusively(self._net), ProgressBar(options.progress, options.epochs, history) as bar:
            before, keeps_best = self._begin(weight_seen), options.restore_best and options.patience
            best = BestEpoch(history, options.tol, self._net._model if keeps_best else None)
            try:
                while history.stop_reason is None:
                    if runner is None or runner.settings is not self._settings:
                        runner = Epochs(self._learner, problem, self._settings)
                    best.begin_epoch(runner.is_one_step and validation is None)
                    whole = self._run_epoch(runner, validation, options, history, bar)
                    best.end_epoch(whole)
                    bar.show()
                    in_callback = True  # which may run a fit of its own that diverges
                    asked = call_back(options.callbacks, self, history)
                    in_callback = False
                    history.stop_reason = options.stop_reason(history, best.epochs_without_gain, asked, whole)
                assert runner is not None
                self._conclude(problem, runner, options, history, best)
            except BaseException as error:
                best.restore()
                self._recover(None if in_callback else error, before)
                raise
        return history

    def _fit_piece(self, problem: Problem, weight_seen: tuple[int, float]) -> float:
        """Run one epoch with nothing to watch or report, which on a few rows would take longer than the step."""
        with exclusively(self._net):
            before = self._begin(weight_seen)
            try:
                runner = Epochs(self._learner, problem, self._settings)
                self._epochs += 1
                loss, _ = runner.run(self._epochs - 1, self._key)
                if not math.isfinite(loss):
                    raise _diverged(f"the loss became {loss}", 1)
                self._require_sound_weights(runner, 1)
            except BaseException as error:
                self._recover(error, before)
                raise
        return loss

    def _begin(self, weight_seen: tuple[int, float]) -> tuple[Any, ...]:
        """Bring the parameters and the optimizer's state to the device, and return what `_recover` needs."""
        model = self._net._on(self._device)
        if model is not self._learner_model:
            learner = model.learner()
            learner.set_state(self._learner.get_state())
            self._learner, self._learner_model = learner, model
        before = self._learner.checkpoint(), self._settings, self._epochs, self._weight_seen
        self._weight_seen = weight_seen
        return before

    def _recover(self, error: BaseException | None, before: tuple[Any, ...]) -> None:
        """Undo a call that we failed. Ctrl-C and other people's errors keep the training, if it is sound."""
        checkpoint, settings, epochs, weight_seen = before
        is_ours = isinstance(error, DivergenceError | UnusableResultError)
        if is_ours or self._epochs == epochs or not self._learner.is_finite():
            self._settings, self._epochs, self._weight_seen = settings, epochs, weight_seen
            self._learner.restore(checkpoint)

    def _run_epoch(
        self, runner: Epochs, validation: Problem | None, options: FitOptions, history: History, bar: ProgressBar
    ) -> bool:
        """Add an epoch to the history, and return whether it met every row."""
        self._epochs += 1  # first, so that training after an interrupt does not repeat this shuffle
        loss, whole = runner.run(self._epochs - 1, self._key, options.deadline, bar.show)
        self._net._copies.changed()  # for the callbacks, which may read it on another device
        history.loss.append(loss)
        if not math.isfinite(loss):
            raise _diverged(f"the loss became {loss}", len(history.loss))
        if validation is not None:
            loss = self._net._model.mean_loss(validation, self.n_threads)
            # Later on, an outlying row that overflows only makes its epoch a bad one. Now, nothing would be the best.
            if not math.isfinite(loss) and not history.validation_loss:
                raise _diverged(f"the validation loss became {loss} (does it have outlying rows?)", 1)
            history.validation_loss.append(loss if math.isfinite(loss) else math.inf)
        history.seconds.append(time.monotonic() - options.start)
        return whole

    def _conclude(
        self, problem: Problem, runner: Epochs, options: FitOptions, history: History, best: BestEpoch
    ) -> None:
        """Settle on the final weights."""
        model, epochs = self._net._model, len(history.loss)
        best.judge_last_step(lambda: model.mean_loss(problem, self.n_threads))
        # Patience would otherwise hand back untrained weights as converged. In a later fit the first loss may be
        # so small that doubling it is only noise.
        if options.patience and best.only_got_worse and self._epochs == epochs:
            raise _diverged(
                f"the loss never fell below its first value, {history.loss[0]:.4g}, and had doubled", epochs
            )
        best.restore()
        self._require_sound_weights(runner, epochs)

    def _require_sound_weights(self, runner: Epochs, epochs: int) -> None:
        """Check the final weights, since no step's loss has."""
        if not self._learner.is_finite():
            raise _diverged("the weights or the optimizer's state overflowed", epochs)
        if runner.overflows():
            raise _diverged("the last step made the loss overflow", epochs)

    def _arguments(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name, kind in vars(Trainer).items() if isinstance(kind, _Setting)}
        return {"loss": self._loss, **settings, "seed": self._seed, "device": self._device}

    def __getstate__(self) -> dict[str, Any]:
        return {
            "net": self._net,
            "arguments": self._arguments(),
            "optimizer_state": self._learner.get_state(),
            "epochs": self._epochs,
            "weight_seen": self._weight_seen,
            "subclass": getattr(self, "__dict__", {}),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Trainer.__init__(self, state["net"], **state["arguments"] | {"device": "cpu"})
        self._device = state["arguments"].get("device", "cpu")  # which need not exist here until `fit`
        self._learner.set_state(state["optimizer_state"])
        self._epochs, self._weight_seen = state["epochs"], state["weight_seen"]
        getattr(self, "__dict__", {}).update(state["subclass"])

    def __repr__(self) -> str:
        return f"Trainer({self._net!r}, {', '.join(f'{name}={value!r}' for name, value in self._arguments().items())})"


def _diverged(symptom: str, epoch: int) -> DivergenceError:
    return DivergenceError.of(
        f"{symptom} in epoch {epoch} of this call",
        "Try a lower learning_rate, standardised X and y, or clip_norm. "
        "The network and the trainer are as they were before the call.",
    )
