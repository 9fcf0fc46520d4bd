"""Training members on a cluster, when its joblib backend is active. Each gets the weights that it would get here."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import joblib
import numpy as np
from joblib.parallel import BACKENDS, get_active_backend

from fusedmlp._backend.problem import Problem
from fusedmlp._backend.settings import Settings
from fusedmlp._network.network import new_network
from fusedmlp._training.loop import Loop, WholeData
from fusedmlp._training.state import TrainingState
from fusedmlp._utils.arrays import View
from fusedmlp._utils.dask import is_in_task
from fusedmlp._utils.typing import Array, Parameters

_LOCAL_BACKENDS = ("loky", "multiprocessing", "sequential", "threading")  # Our own threads do better than these.


@dataclass(frozen=True)
class _Job:
    """One member's training, without the matrix, which members usually share."""

    parameters: Parameters
    settings: Settings
    key: int
    problem: Problem
    epochs: int
    advice: str
    seconds: float


def cluster_size(device: str) -> int:
    """Return how many tasks a cluster can run at once, or 0 if the members are to train in this process."""
    backend, n_jobs = get_active_backend()
    # A fit that is itself a task, as in a search, has just one core of a cluster that is busy already.
    if device != "cpu" or is_in_task() or any(type(backend) is BACKENDS.get(name) for name in _LOCAL_BACKENDS):
        return 0
    return int(joblib.effective_n_jobs(n_jobs or -1))


def train_on_cluster(loops: Sequence[Loop], workers: int, show: Callable[[float], None]) -> bool:
    """Run loops that have not begun, and share one deadline. Return whether all finished in time."""
    from fusedmlp._dask.workers import shared_by

    # Machines share no clock, so each member gets its share of the time that is left.
    seconds = (loops[0].deadline - time.perf_counter()) / math.ceil(len(loops) / workers)
    # With n_jobs=1, joblib would run the tasks here.
    parallel = joblib.Parallel(max(workers, 2), batch_size=1, pre_dispatch="all", return_as="generator")
    # As an argument of its own, the matrix is sent to the cluster only once.
    jobs, matrices = zip(*(_job_and_matrix(loop, seconds) for loop in loops), strict=True)
    distinct = {id(matrix): matrix for matrix in matrices}
    shared = {key: shared_by(get_active_backend()[0], matrix) for key, matrix in distinct.items()}
    results = parallel(joblib.delayed(_train)(job, shared[id(each)]) for job, each in zip(jobs, matrices, strict=True))
    epochs = 0
    for parameters, loop in zip(results, loops, strict=True):
        if parameters is not None:
            loop.state.net.replicas.assign(parameters.items())
            epochs += loop.max_epochs
            show(epochs)
    return epochs == sum(loop.max_epochs for loop in loops)


def _job_and_matrix(loop: Loop, seconds: float) -> tuple[_Job, Array]:
    assert isinstance(loop.data, WholeData)
    state, problem = loop.state, loop.data.problem
    assert isinstance(problem.inputs, View)
    matrix = problem.inputs.matrix
    problem = replace(problem, inputs=replace(problem.inputs, matrix=matrix[:0]))
    parameters = state.net.replicas.home.get_parameters()
    settings = replace(state.settings, n_threads=None)  # A task keeps to its share of the worker's cores.
    return _Job(parameters, settings, state.key, problem, loop.max_epochs, loop.advice, seconds), matrix


def _train(job: _Job, matrix: Any) -> Parameters | None:
    """Return the trained parameters, or None if the time ran out. `matrix` may be the future of one."""
    assert isinstance(job.problem.inputs, View)
    if not isinstance(matrix, np.ndarray):  # While a cluster has just one thread, joblib calls this in our process.
        matrix = matrix.result()
    data = WholeData(replace(job.problem, inputs=replace(job.problem.inputs, matrix=matrix)))
    net = new_network(job.settings.architecture, job.parameters.items())
    state = TrainingState(net, job.key, job.settings, key=job.key)
    loop = Loop(state, data, job.epochs, job.advice, deadline=time.perf_counter() + job.seconds)
    return net.replicas.home.get_parameters() if sum(loop.epochs()) == job.epochs else None
