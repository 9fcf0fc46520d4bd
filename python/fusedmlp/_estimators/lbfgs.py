"""SciPy's L-BFGS, over the backend's gradients."""

import math
import time
from typing import Any

import numpy as np
from scipy.optimize import minimize

from fusedmlp._backend.problem import Problem
from fusedmlp._devices import to_host
from fusedmlp._errors import DivergenceError
from fusedmlp._estimators.monitor import Monitor
from fusedmlp._estimators.scaled_network import layers_of
from fusedmlp._training.history import History
from fusedmlp._training.progress import ProgressBar
from fusedmlp._utils.typing import Array, LayerArrays


def train_by_lbfgs(monitor: Monitor, problem: Problem) -> str | None:
    """Minimise the loss over all the rows. Return why it stopped short of converging, if it did."""
    estimator, config = monitor.estimator, monitor.config
    net = monitor.state.scaled.net
    history = History()
    start = time.perf_counter()
    layers = layers_of(net)
    shapes = [array.shape for arrays in zip(*layers, strict=True) for array in arrays]
    ends = np.cumsum(list(map(math.prod, shapes)))
    # The penalty is on the matrices alone, and not on the weights of a normalisation.
    penalised = np.flatnonzero(np.repeat([len(shape) == 2 for shape in shapes], np.diff(ends, prepend=0)))
    l2 = config.alpha / (problem.rows * monitor.mean_weight)
    accepted = _flat(layers)
    first_loss = math.nan

    def move_to(vector: Array) -> None:
        parts = [vector[first:end].reshape(shape) for first, end, shape in zip([0, *ends], ends, shapes, strict=False)]
        net.replicas.assign(net.architecture.named(list(zip(parts, parts[len(layers) :], strict=False))).items())

    def loss_and_gradient(vector: Array) -> tuple[float, Array]:
        nonlocal first_loss
        move_to(vector)
        loss, gradients, _ = net.replicas.home.gradients(problem, False, config.n_threads)
        on_host = {name: to_host(name, array, config.device) for name, array in gradients.items()}
        gradient = _flat(net.architecture.pairs(on_host))
        weights = vector[penalised]
        with np.errstate(all="ignore"):
            gradient[penalised] += l2 * weights
            loss += l2 / 2 * float(np.square(weights).sum())
        if math.isfinite(loss) and np.isfinite(gradient).all():
            first_loss = loss if math.isnan(first_loss) else first_loss
            return loss, gradient
        if math.isnan(first_loss):
            raise DivergenceError.of("the loss or its gradient overflowed at the starting weights", monitor.advice)
        # The line search cannot take an infinite loss, but backs away from any loss above the first.
        return first_loss + abs(first_loss) + 1, np.zeros_like(gradient)

    def after_iteration(intermediate_result: Any) -> None:
        nonlocal accepted
        accepted = intermediate_result.x.copy()
        history.best_epoch = len(history.loss)
        history.loss.append(float(intermediate_result.fun))
        history.seconds.append(time.perf_counter() - start)
        monitor.record(history)
        bar.show()
        if monitor.call_back(history):
            estimator.stop_reason_ = "callback"
            raise StopIteration

    options = {"maxiter": config.max_iter, "maxfun": config.max_fun, "gtol": config.tol}
    monitor.state.training.has_trained = True
    try:
        with ProgressBar(estimator.progress, config.max_iter, history) as bar:
            result = minimize(
                loss_and_gradient, accepted, method="L-BFGS-B", jac=True, options=options, callback=after_iteration
            )
    finally:
        move_to(accepted)  # and not wherever the line search last looked
    estimator.loss_ = estimator.best_loss_ = history.loss[-1] if history.loss else first_loss
    if estimator.stop_reason_ == "callback":
        return None
    estimator.stop_reason_ = "converged" if result.success else "epochs" if result.status == 1 else "stalled"
    if result.status == 1:
        return f"it reached max_iter={config.max_iter} or max_fun={config.max_fun}. Raise them."
    return None if result.success else f"its line search found no lower loss ({result.message})."


def _flat(layers: LayerArrays) -> Array:
    weights, biases = zip(*layers, strict=True)
    return np.concatenate([array.ravel() for array in (*weights, *biases)], dtype=np.float64)
