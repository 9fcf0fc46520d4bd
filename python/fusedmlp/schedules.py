"""Learning rates that change as training goes on.

A schedule is a function of the fractional epoch: 2.5 is halfway through a trainer's third epoch, counted
over all its calls to `fit`. It is read at the start of every step.
"""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import NDArray

from fusedmlp._utils import checks

__all__ = ["Cosine", "Exponential", "Schedule", "Step"]


class Schedule(ABC):
    """The base of the schedules, which work out many steps' rates at once."""

    @abstractmethod
    def rates(self, epochs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the rate at each of these fractional epochs.

        Parameters
        ----------
        epochs : ndarray of shape (steps,)

        Returns
        -------
        ndarray of shape (steps,)
        """

    def __call__(self, epoch: float) -> float:
        """Return the rate at one fractional epoch."""
        return float(self.rates(np.array([epoch], np.float64))[0])


@dataclass(frozen=True)
class Step(Schedule):
    """Multiply the rate by a factor at regular intervals.

    Parameters
    ----------
    initial : float
        The first rate.
    every : float
        Epochs between drops.
    factor : float, default 0.1
        Above 0 and at most 1.
    """

    initial: float
    _: KW_ONLY
    every: float
    factor: float = 0.1

    def __post_init__(self) -> None:
        checks.number("initial", self.initial)
        checks.number("every", self.every, zero=False)
        checks.number("factor", self.factor, zero=False, most=1)

    def rates(self, epochs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the rate at each of these fractional epochs."""
        # The nudge keeps 0.3 / 0.1, which rounds to just under 3, from dropping a step late.
        return self.initial * self.factor ** np.floor(epochs / self.every + 1e-12)


@dataclass(frozen=True)
class Exponential(Schedule):
    """Move from one rate to another by the same factor each step, then stay there.

    Parameters
    ----------
    initial : float
        The first rate.
    final : float
        The last rate. Above 0.
    epochs : float
        When it is reached.
    """

    initial: float
    _: KW_ONLY
    final: float
    epochs: float

    def __post_init__(self) -> None:
        for name in ("initial", "final", "epochs"):
            checks.number(name, getattr(self, name), zero=False)

    def rates(self, epochs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the rate at each of these fractional epochs."""
        return self.initial * (self.final / self.initial) ** np.minimum(epochs / self.epochs, 1)


@dataclass(frozen=True)
class Cosine(Schedule):
    """Rise in a line from 0 to a peak, fall along half a cosine, then stay at the final rate.

    Parameters
    ----------
    peak : float
        The highest rate.
    epochs : float
        When the final rate is reached, warm-up included.
    warmup : float, default 0.0
        Epochs of rising.
    final : float, default 0.0
        The last rate.
    """

    peak: float
    _: KW_ONLY
    epochs: float
    warmup: float = 0.0
    final: float = 0.0

    def __post_init__(self) -> None:
        checks.number("final", self.final, most=checks.number("peak", self.peak))
        checks.number("warmup", self.warmup, below=checks.number("epochs", self.epochs, zero=False))

    def rates(self, epochs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the rate at each of these fractional epochs."""
        fallen = np.clip((epochs - self.warmup) / (self.epochs - self.warmup), 0, 1)
        rates: NDArray[np.float64] = self.final + (self.peak - self.final) * (1 + np.cos(np.pi * fallen)) / 2
        return rates * np.minimum(epochs / self.warmup, 1) if self.warmup else rates
