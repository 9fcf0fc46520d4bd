"""The optimizers' settings. Their state is kept apart, so one of these can serve many trainers."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from fusedmlp._utils import checks

LearningRate = float | Callable[[float], float]


def _learning_rate(value: LearningRate) -> LearningRate:
    return value if callable(value) else checks.number("learning_rate", value)


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent.

    With momentum, a step is ``velocity = momentum * velocity - rate * gradient``, then ``weight += velocity``.

    Parameters
    ----------
    learning_rate : float or callable, default 0.01
        A number, one of `fusedmlp.schedules`, or a function of the fractional epoch.
    momentum : float, default 0.0
        From 0 to 1.
    nesterov : bool, default False
        Move by ``momentum * velocity - rate * gradient`` instead. Needs momentum.
    """

    learning_rate: LearningRate = 0.01
    _: KW_ONLY
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        checks.set_fields(
            self,
            learning_rate=_learning_rate(self.learning_rate),
            momentum=checks.number("momentum", self.momentum, most=1),
            nesterov=checks.flag("nesterov", self.nesterov),
        )
        if self.nesterov and self.momentum == 0:
            checks.refuse("momentum", self.momentum, "above 0 for nesterov=True", "Try momentum=0.9.")


@dataclass(frozen=True)
class Adam:
    """Adam, or AdamW if there is weight decay.

    Parameters
    ----------
    learning_rate : float or callable, default 0.001
        A number, one of `fusedmlp.schedules`, or a function of the fractional epoch.
    betas : (float, float), default (0.9, 0.999)
        How much of the running means of the gradient and of its square each step keeps.
    epsilon : float, default 1e-8
        Added to the root of the mean square, after its bias correction.
    weight_decay : float, default 0.0
        Each step removes ``rate * weight_decay`` of every weight, whatever its gradient. Biases do not decay.
    """

    learning_rate: LearningRate = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        if not checks.is_sequence(self.betas) or len(self.betas) != 2:
            checks.refuse("betas", self.betas, "a pair of numbers, such as (0.9, 0.999)")
        checks.set_fields(
            self,
            learning_rate=_learning_rate(self.learning_rate),
            betas=tuple(checks.number(f"betas[{i}]", beta, below=1) for i, beta in enumerate(self.betas)),
            epsilon=checks.number("epsilon", self.epsilon, zero=False),
            weight_decay=checks.number("weight_decay", self.weight_decay),
        )


class ScikitLearnAdam(Adam):
    """Adam with `epsilon` added before the bias correction, where it holds back the first steps a little more."""


Optimizer = SGD | Adam
