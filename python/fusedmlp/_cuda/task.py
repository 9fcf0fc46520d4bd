"""What a workspace is for. Calls with equal tasks can use the same one."""

from typing import NamedTuple

from fusedmlp._backend.problem import Linear, Problem, require_built_in
from fusedmlp._backend.settings import Settings, Swaps
from fusedmlp._cuda.layout import divide_up
from fusedmlp._cuda.plan import MOST_WINDOW_LENGTH
from fusedmlp._optimizers import Adam, ScikitLearnAdam
from fusedmlp.losses import Loss


class Rule(NamedTuple):
    """What stays the same from one update to the next, under the names that the kernels' `Optimizer` has."""

    beta1: float
    nesterov: bool = False
    beta2: float = 0.0
    epsilon: float = 0.0
    weight_decay: float = 0.0
    epsilon_before_correction: bool = False
    average_decay: float = 0.0


def _rule_of(settings: Settings) -> Rule:
    optimizer, ema = settings.optimizer, settings.ema or 0.0
    if not isinstance(optimizer, Adam):
        return Rule(optimizer.momentum, optimizer.nesterov, average_decay=ema)
    beta1, beta2 = optimizer.betas
    is_early = isinstance(optimizer, ScikitLearnAdam)
    return Rule(beta1, False, beta2, optimizer.epsilon, optimizer.weight_decay, is_early, ema)


class Task(NamedTuple):
    """With only an output and a number of rows, the task is prediction."""

    output: str
    batch_rows: int  # at most
    loss: Loss | None = None
    every_layer: bool = False
    factors: tuple[tuple[float, float, float], ...] = ()  # as in `Settings`; empty for no backward pass
    input_gradient: bool = False
    has_tangents: bool = False  # to take forward from the inputs; the data has them in place of targets
    rule: Rule | None = None  # for training, as are the rest
    batches: int = 1  # the most that a window needs to hold
    is_shuffled: bool = False
    dropout: tuple[float, ...] = ()
    swaps: Swaps | None = None
    clip_norm: float | None = None
    lazy_layer: int | None = None
    has_average: bool = False
    is_gradient_given: bool = False


def scoring_task(problem: Problem, rows: int) -> Task:
    """Return the task of finding the loss of a problem's first rows, as one batch."""
    return Task(problem.output, rows, require_built_in(problem.loss))


def training_task(problem: Problem, settings: Settings, is_shuffled: bool) -> Task:
    """Return the task of taking steps."""
    batch_rows = settings.batch_rows(problem.rows)
    return Task(
        problem.output,
        batch_rows,
        require_built_in(problem.loss),
        factors=settings.factors,
        rule=_rule_of(settings),
        batches=min(divide_up(problem.rows, batch_rows), MOST_WINDOW_LENGTH),
        is_shuffled=is_shuffled,
        dropout=settings.dropout,
        swaps=settings.swaps,
        clip_norm=settings.clip_norm,
        lazy_layer=settings.lazy_layer(sparse_inputs=False),
        has_average=settings.ema is not None,
    )


def update_task(settings: Settings) -> Task:
    """Return the task of one step on a gradient from elsewhere."""
    rule, clip_norm = _rule_of(settings), settings.clip_norm
    return Task(
        "identity", 1, Linear(), factors=settings.factors, rule=rule, clip_norm=clip_norm, is_gradient_given=True
    )
