"""The public trainer, which checks its arguments and runs the loop."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar, overload

from numpy.typing import ArrayLike

from fusedmlp import _devices
from fusedmlp._backend.problem import Problem, make_problem, require_built_in, resolve_loss
from fusedmlp._backend.settings import Settings
from fusedmlp._dask import in_memory
from fusedmlp._errors import ArgumentError, DivergenceError, UnusableResultError, warn_caller
from fusedmlp._network.gradients import Pullback
from fusedmlp._network.network import MatrixLike, Network, checked_inputs
from fusedmlp._network.quantiles import quantile_ranks
from fusedmlp._optimizers import Adam, Optimizer
from fusedmlp._public import Pickled
from fusedmlp._training.callbacks import call_back, check_callbacks
from fusedmlp._training.chunks import Chunks, check_source
from fusedmlp._training.early_stopping import BestAverage, BestWeights, LowestLoss
from fusedmlp._training.evaluation import ChunkSample, Rows
from fusedmlp._training.given_gradient import checked_gradients, take_step
from fusedmlp._training.history import History
from fusedmlp._training.loop import Loop, PartialData, TrainingData, Validation, WholeData
from fusedmlp._training.metrics import Metric, MetricsLike, Scorer, check_metrics
from fusedmlp._training.progress import Progress, ProgressBar, check_progress
from fusedmlp._training.state import TrainingState, WeightSeen
from fusedmlp._training.transaction import Transaction, is_being_trained
from fusedmlp._utils import checks
from fusedmlp._utils.dask import is_collection
from fusedmlp.losses import Loss, LossFunction, LossLike

T = TypeVar("T")
Callback = Callable[["Trainer", History], object]

SETTINGS = (
    "optimizer",
    "batch_size",
    "shuffle",
    "l2",
    "dropout",
    "clip_norm",
    "layer_rates",
    "ema",
    "lazy",
    "n_threads",
)
_DEFAULT_OPTIMIZER = Adam()
_FAILURES = (DivergenceError, UnusableResultError)  # These undo a call. An error of the user's own keeps the training.
_MOST_GROWTH = 2  # of a loss that never fell
_ADVICE = (
    "Try a lower learning_rate, standardised X and y, or clip_norm. "
    "The network and the trainer are as they were before the call."
)


class _Setting(Generic[T]):
    """An attribute of the trainer that is checked when assigned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, trainer: None, owner: type) -> Self: ...
    @overload
    def __get__(self, trainer: "Trainer", owner: type) -> T: ...
    def __get__(self, trainer: "Trainer | None", owner: type) -> Any:
        return self if trainer is None else getattr(state_of(trainer).settings, self._name)

    def __set__(self, trainer: "Trainer", value: Any) -> None:
        state = state_of(trainer)
        state.settings = replace(state.settings, **{self._name: value})


class Trainer(Pickled):
    """Trains a network in place. Each call to `fit` carries on from the one before.

    Parameters
    ----------
    net : Network
    loss : str, Loss or callable, optional
        By default "cross_entropy" for a softmax or sigmoid output, "poisson" for exp, "perceptron" for step, and
        "squared_error" for the others. See `fusedmlp.losses`.
    optimizer : Adam or SGD, default Adam()
    batch_size : int or None, default 128
        Rows a step. None, or more than there are, means all of them.
    shuffle : bool, default True
        Shuffle the rows anew for each epoch.
    l2 : float, default 0.0
        Add ``l2 / 2`` times the sum of the squared weights to the loss. Biases are exempt.
    dropout : float or sequence of float, default 0.0
        The chance that a hidden unit is dropped, for all hidden layers or one each.
    clip_norm : float, optional
        Scale each step's gradient, the penalty's included, down to at most this Euclidean norm.
    layer_rates : sequence of float, optional
        A factor on the learning rate for each layer. 0 freezes it. By default only the layers that were frozen in a
        PyTorch module are frozen.
    ema : float, optional
        Keep an exponential average of the weights, which decays by this factor at each step, such as 0.999.
        `averaged_net` has it. The validation loss and the metrics are then those of the average.
    lazy : bool or "auto", default "auto"
        Whether a step changes only those rows of the first layer's weights that its batch reads. "auto" does so for
        an embedding, True also for a dense layer on sparse inputs, and False never.
    metrics : sequence or dict of str or callable, default ()
        What `fit` records after each epoch, beside the loss: "accuracy", "auc", "mae", "rmse", "r2", or a function
        ``f(y, predictions)`` that returns a number. A dict gives each its name.
    seed : int, optional
        Fixes the shuffles and the dropout.
    n_threads : int, optional
        By default, chosen from the work and the cores allowed. It never changes the result.
    device : str, default "cpu"
        Where to train: "cpu", "cuda" or a numbered GPU such as "cuda:1". Every device meets the same shuffles and
        dropout masks. A GPU takes no sparse input and no loss written in Python.

    Notes
    -----
    `optimizer`, `batch_size`, `shuffle`, `l2`, `dropout`, `clip_norm`, `layer_rates`, `ema`, `lazy` and `n_threads`
    are also attributes. Assigning to one, even from a callback, takes effect from the next epoch. A new optimizer
    inherits the moments of the old if it keeps the same kind. `metrics` and `device` may be assigned between calls,
    and the optimizer's state follows the device.
    """

    __slots__ = ("__weakref__", "_device", "_loss", "_metrics", "_state")

    optimizer = _Setting[Optimizer]()
    batch_size = _Setting[int | None]()
    shuffle = _Setting[bool]()
    l2 = _Setting[float]()
    dropout = _Setting[tuple[float, ...]]()
    clip_norm = _Setting[float | None]()
    layer_rates = _Setting[tuple[float, ...]]()
    ema = _Setting[float | None]()
    lazy = _Setting[bool | str]()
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
        ema: float | None = None,
        lazy: bool | str = "auto",
        metrics: MetricsLike = (),
        seed: int | None = None,
        n_threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        if not isinstance(net, Network):
            checks.refuse("net", net, "a fusedmlp.Network")
        if net.why_untrainable:
            raise ArgumentError(
                f"This network predicts as its PyTorch module does, but would not train so. {net.why_untrainable}"
            )
        if layer_rates is None and net.frozen_layers:
            layer_rates = [float(i not in net.frozen_layers) for i in range(len(net.architecture.weighted_layers))]
        self._loss = resolve_loss(loss, net.architecture)
        settings = Settings(
            net.architecture,
            optimizer,
            batch_size,
            shuffle,
            l2,
            dropout,
            clip_norm,
            layer_rates,
            n_threads,
            ema=ema,
            lazy=lazy,
        )
        self._state = TrainingState(net, checks.seed(seed), settings)
        self._device = self._checked_device(device)
        self.metrics = metrics

    @property
    def net(self) -> Network:
        """The network being trained."""
        return self._state.net

    @property
    def averaged_net(self) -> Network:
        """A new network with the exponential average of the weights so far. It needs `ema`."""
        if self.ema is None:
            raise AttributeError("This trainer keeps no average of the weights. Give it one, such as ema=0.999.")
        return self._state.averaged_net()

    @property
    def metrics(self) -> dict[str, Metric]:
        """The metrics, by their names in the history. Assign to replace them."""
        return dict(self._metrics)

    @metrics.setter
    def metrics(self, metrics: MetricsLike) -> None:
        self._metrics = check_metrics(metrics, self.net.output, self._loss)

    @property
    def loss(self) -> Loss | LossFunction:
        """The loss being minimised."""
        return self._loss

    @property
    def seed(self) -> int:
        """The seed that was given, or else drawn."""
        return self._state.seed

    @property
    def device(self) -> str:
        """Where training runs. Assign to move it, between calls."""
        return self._device

    @device.setter
    def device(self, device: str) -> None:
        if is_being_trained(self.net):
            raise RuntimeError("device cannot change during a fit. Stop it, assign device, and call fit again.")
        self._device = self._checked_device(device)

    def _checked_device(self, device: str) -> str:
        if _devices.full_name(device) != "cpu":
            require_built_in(self._loss)
            _devices.find_gpu(device)
        return str(device)

    @property
    def epochs(self) -> int:
        """The epochs run over all calls. One that was cut short, or is unfinished, counts, and so does a `step`."""
        return self._state.epochs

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
            A Dask array or data frame trains on the workers of the current client, or else a partition at a time.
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
        start = time.perf_counter()
        state = self._state
        epochs = checks.integer("epochs", epochs)
        tol = checks.number("tol", tol)
        patience = None if patience is None else checks.integer("patience", patience)
        restore_best = patience is not None if restore_best is None else checks.flag("restore_best", restore_best)
        seconds = math.inf if time_limit is None else checks.number("time_limit", time_limit, zero=False)
        check_callbacks(callbacks, "trainer")
        check_progress(progress)
        if tol > 0 and patience is None:
            warn_caller(f"tol={tol:g} has no effect without patience. Pass both to stop early.")
        data = self._training_data(X, y, sample_weight, n_rows, epochs)
        held_out = None if validation is None else self._validation_problem(validation)
        loop = Loop(state, data, epochs, _ADVICE, held_out, start, start + seconds)
        if self._metrics:
            loop.metrics = Scorer(self._metrics, self.net.output), self._rows_to_score(data, (X, y, sample_weight))
        history = loop.history

        with Transaction(*_FAILURES) as transaction, ProgressBar(progress, epochs, history) as bar:
            transaction.begin_training(state, self._device)
            if y is not None:
                state.net.quantile_ranks = quantile_ranks(self._loss, y)
            if isinstance(data, WholeData):
                state.weight_seen = WeightSeen(data.problem.rows, data.problem.mean_weight)
            with BestWeights(state.net.replicas.home) as best, BestAverage(state) as best_average:
                lowest = LowestLoss(loop, tol, (best, best_average) if restore_best else ())
                lowest.begin_epoch()
                for is_whole in loop.epochs(bar.show):
                    lowest.end_epoch(is_whole)
                    transaction.in_callback = True
                    if call_back(callbacks, self, history):
                        history.stop_reason = "callback"
                    elif patience and lowest.plateau.epochs_without_gain >= patience:
                        history.stop_reason = "patience" if history.validation_loss else "converged"
                    transaction.in_callback = False
                    lowest.begin_epoch()
                lowest.judge_last_step()
            # Patience would otherwise return untrained weights as converged. Only a first fit is judged, because in a
            # later one the first loss may be so small that its growth is only noise.
            if patience and held_out is None and history.best_epoch == 0 and state.epochs == len(history.loss):
                loop.require_progress(-lowest.plateau.best, lowest.latest, _MOST_GROWTH)
            loop.require_finite_weights()
        return history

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
        state = self._state
        problem = self._problem(X, y, sample_weight, weightless_allowed=True)
        loop = Loop(state, PartialData(problem, n_rows) if n_rows else WholeData(problem), 1, _ADVICE)
        with Transaction(*_FAILURES) as transaction:
            transaction.begin_training(state, self._device, problem.inputs)
            state.net.quantile_ranks = quantile_ranks(self._loss, y)
            state.weight_seen = state.weight_seen.including(problem.rows, problem.mean_weight)
            problem.mean_weight = state.weight_seen.mean or 1.0
            for _ in loop.epochs():
                loop.require_finite_weights()
        return loop.history.loss[0]

    def step(self, gradients: Pullback | Mapping[str, ArrayLike]) -> None:
        """Update the network once, so as to lower whatever these are the gradients of.

        The optimizer, `l2`, `clip_norm`, `layer_rates` and `ema` apply as in `fit`. Each call counts as one epoch of
        the learning rate's schedule.

        Parameters
        ----------
        gradients : Gradients, Pullback or dict of array-like
            What `Network.gradients` or `Network.vjp` returned, or an array for each of the network's `parameters`.

        Raises
        ------
        DivergenceError
            If the weights stop being finite. The step is undone.
        """
        state = self._state
        arrays = checked_gradients(gradients, state.net.architecture, self._device)
        with Transaction(*_FAILURES) as transaction:
            transaction.begin_training(state, self._device)
            take_step(state, arrays, _ADVICE)

    def _rows_to_score(self, data: TrainingData, given: tuple[Any, Any, Any]) -> Rows | ChunkSample:
        if isinstance(data, WholeData):
            return data.problem
        if isinstance(data, Chunks):
            sample = ChunkSample(self._state)
            data.before_chunk = sample.add
            return sample
        return self._partitioned_rows(given)

    def _partitioned_rows(self, given: tuple[Any, Any, Any]) -> Rows:
        from fusedmlp._training.partitioned.for_trainer import validation

        return validation(self.net.architecture, self._loss, given)

    def _training_data(self, X: Any, y: Any, weights: Any, n_rows: int | None, epochs: int) -> TrainingData:
        if y is not None or hasattr(X, "shape"):
            if n_rows is not None:
                checks.refuse("n_rows", n_rows, "None unless X is a source of chunks")
            if is_collection(X):
                from fusedmlp._training.partitioned.for_trainer import training_data

                return training_data(self.net.architecture, self._loss, self._device, (X, y, weights))
            return WholeData(self._problem(X, y, weights))
        if weights is not None:
            raise ArgumentError("With a source of chunks, weights go in each chunk: (X, y, sample_weight).")
        check_source(X, n_rows, epochs, rate_changes=callable(self.optimizer.learning_rate))
        return Chunks(X, n_rows, self._chunk_problem, self.net.dtype, self._device)

    def _chunk_problem(self, X: Any, y: Any, weights: Any) -> Problem:
        problem = self._problem(X, y, weights, weightless_allowed=True)
        self.net.quantile_ranks = quantile_ranks(self._loss, y)
        return problem

    def _problem(self, X: Any, y: Any, weights: Any, prefix: str = "", weightless_allowed: bool = False) -> Problem:
        net, device = self._state.net, self._device
        X, y, weights = in_memory(X, y, weights)
        inputs = checked_inputs(net, prefix + "X", X, self._state.settings.n_threads, device)
        if device != "cpu":
            y = _devices.to_host(prefix + "y", y, device)
            weights = _devices.to_host(prefix + "sample_weight", weights, device)
        return make_problem(net.architecture, self._loss, inputs, y, weights, prefix, weightless_allowed)

    def _validation_problem(self, validation: Any) -> Validation:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            checks.refuse("validation", validation, "a tuple: (X, y) or (X, y, sample_weight)")
        X, y, sample_weight = validation if len(validation) == 3 else (validation[0], validation[1], None)
        if is_collection(X):
            return self._partitioned_rows((X, y, sample_weight))
        return self._problem(X, y, sample_weight, "validation ")

    def __repr__(self) -> str:
        arguments = (f"{name}={getattr(self, name)!r}" for name in ("loss", *SETTINGS, "metrics", "seed", "device"))
        return f"Trainer({self.net!r}, {', '.join(arguments)})"


def state_of(trainer: Trainer) -> TrainingState:
    """Return a trainer's state, which is not part of its public interface."""
    return trainer._state  # noqa: SLF001


def resume(trainer: Trainer, state: TrainingState, *, device: str, **arguments: Any) -> None:
    """Initialise a trainer to carry on from a state. Its device need not exist until it trains."""
    Trainer.__init__(trainer, state.net, **arguments)
    state.settings = state_of(trainer).settings
    _devices.full_name(device)
    trainer._state = state  # noqa: SLF001
    trainer._device = device  # noqa: SLF001
