"""What the network and the trainer ask of a device.

The calls are coarse on purpose: whole steps and whole passes leave a backend free to fuse what is inside them.
Arguments arrive checked. Arrays cross in NumPy's plain layout, whatever the backend keeps them in. A GPU also
takes inputs as CuPy arrays, and then returns its results as such.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from fusedmlp._backend.problem import Problem
from fusedmlp._backend.settings import Settings
from fusedmlp._utils.arrays import Inputs
from fusedmlp._utils.typing import Array, Parameters


@dataclass(slots=True)
class Steps:
    """Consecutive steps of one epoch."""

    first_position: int  # in the epoch's order of rows
    rates: Array  # one for each step
    l2: Array  # likewise
    dropout_key: int
    fades: Array | None = None  # for each step, the share of the dropout, swaps and weight decay that applies
    # The host's next work. A device that works apart may call this once it has read the order for all these steps.
    meanwhile: Callable[[], None] | None = None


@dataclass(slots=True)
class OptimizerState:
    """What an optimizer remembers, in a form that any backend can resume from."""

    moments: list[Parameters]  # none for plain SGD, the velocity for momentum, two decaying sums for Adam
    beta_sums: Array  # (weighted layers, 2): what divides those sums into means
    # With `Settings.ema`, each step sets count = ema * count + 1, and then average += (parameters - average) / count.
    average: Parameters | None = None
    average_count: float = 0.0


class Run(Protocol):
    """A training set made ready for steps with fixed settings."""

    def take(self, steps: Steps, loss: float, seconds: float) -> tuple[int, float]:
        """Take at least one step, and stop after about `seconds` or at a loss that is not finite.

        Return the number taken, and `loss` plus the losses of their rows.
        """

    def first_rows_loss(self, rows: int) -> float:
        """Return the summed loss of the first rows, at most a batch, unshuffled and without dropout or penalty."""


Upcoming = tuple[Inputs, Settings]


class Learner(Protocol):
    """An optimizer's state on the device, tied to one replica."""

    def prepare(self, problem: Problem, settings: Settings, order: Array | None) -> Run:
        """Get ready to train. The trainer shuffles `order` in place, ahead of the steps that read it."""

    def side_by_side(
        self, learners: Sequence[Any], trainings: Sequence[Iterator[None]], deadline: float, advice: str
    ) -> list[Iterator[None]]:
        """Return the jobs that carry out some trainings, each of which prepares one run of its learner.

        The learners are on this one's device and have its architecture, and only their data and learning rates differ.
        A device may merge the trainings into one job. Their runs then add no losses: the job itself raises
        `DivergenceError`, with this advice, and leaves the trainings unfinished if it reaches the deadline.
        """

    def apply(self, gradients: Parameters, settings: Settings, rate: float) -> None:
        """Take one step on a gradient from elsewhere. Every setting of the update applies, but no layer is lazy."""

    def get_average(self) -> Parameters | None:
        """Copy the exponential average of the parameters from the device, if a step has begun one."""

    def checkpoint(self, upcoming: Upcoming | None = None) -> Any:
        """Copy the parameters and the optimizer's state.

        Pass `upcoming` if only training on those inputs with those settings will change them until the next checkpoint.
        A backend may then copy, and check for finiteness, only what such training reaches.
        """

    def restore(self, checkpoint: Any) -> None:
        """Go back to a checkpoint, which uses it up and ends any run."""

    def is_finite(self) -> bool:
        """Return whether the parameters and the optimizer's state are free of NaN and infinity."""

    def get_state(self) -> OptimizerState:
        """Copy the optimizer's state from the device."""

    def set_state(self, state: OptimizerState) -> None:
        """Copy the optimizer's state to the device."""


class Group(Protocol):
    """Networks that predict the same rows together. Many threads may use it at once."""

    def forward(self, inputs: Array, n_threads: int | None) -> Array | None:
        """Return raw outputs on the host, as (networks, rows, outputs); None if an input or output is not finite."""


class Replica(Protocol):
    """A network's parameters on one device."""

    def get_parameters(self) -> Parameters:
        """Copy the parameters from the device."""

    def set_parameter(self, name: str, array: Array) -> None:
        """Copy one of the architecture's parameters to the device."""

    def checkpoint(self) -> Any:
        """Copy the parameters."""

    def restore(self, checkpoint: Any) -> None:
        """Go back to a checkpoint."""

    def forward(self, inputs: Inputs, output: str, every_layer: bool, n_threads: int | None) -> list[Array] | None:
        """Return the last layer's values or each outermost layer's; None if an input or output is not finite.

        An embedding turns a code that is not one of its levels into NaN.
        """

    def jacobian(self, inputs: Inputs, output: str, n_threads: int | None) -> Array:
        """Return the derivative of each row's outputs by its inputs, of shape (rows, outputs, inputs)."""

    def jvp(self, inputs: Inputs, tangent: Array, output: str, n_threads: int | None) -> Array:
        """Return each row's Jacobian times its row of `tangent`."""

    def group(self, replicas: Sequence[Self], usual_row: Array) -> Group:
        """Join tabular members that have this one's device, inputs and outputs, and whose training is over.

        Their hidden layers may differ. A cell may take less time where it equals that of `usual_row`.
        """

    def inputs_of(self, problem: Problem) -> Inputs:
        """Return a problem's inputs as the device keeps them, so that `forward` need not fetch them again."""

    def mean_loss(self, problem: Problem, n_threads: int | None) -> float:
        """Return the loss over all the rows."""

    def gradients(
        self, problem: Problem, with_inputs: bool, n_threads: int | None
    ) -> tuple[float, Parameters, Array | None]:
        """Return the loss over all the rows, and its gradient for the parameters and the inputs."""
