"""What a fitted estimator keeps for prediction, and for carrying on from where it stopped."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._architecture.initializers import like_scikit_learn
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.config import Config
from fusedmlp._estimators.holdout import Holdout
from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._estimators.scaled_network import ScaledNetwork, layers_of, like
from fusedmlp._estimators.standardizer import Standardizer
from fusedmlp._estimators.survey import Survey
from fusedmlp._estimators.targets import Labels
from fusedmlp._network.given_arrays import checked_layers
from fusedmlp._network.network import Network, new_network
from fusedmlp._training.early_stopping import Plateau
from fusedmlp._training.state import TrainingState
from fusedmlp._utils import checks
from fusedmlp._utils.arrays import FLOAT64
from fusedmlp._utils.typing import Array, LayerArrays

_YOUNG_ROWS = 32  # Until a model has trained on this many, its scaling changes freely and its weights stay as they are.
_LEAST_RATE_TO_RELEARN = 1e-5  # Below this rate, a new scaling must keep the predictions exactly.


class Stopping(NamedTuple):
    """How long training has gone without a gain, and the rate to which that has brought the adaptive policy."""

    rate: float = math.nan
    objective: tuple[object, ...] = ()  # `Config.objective`
    plateau: Plateau = Plateau()
    ended_a_fit: bool = False


class BestSoFar(NamedTuple):
    """The epoch that a running fit would go back to under early stopping. A copy made by a callback needs it."""

    score: float
    layers: LayerArrays
    validation_checksum: int  # of the rows and the scoring, without which the score means nothing


@dataclass
class State:
    """A call works on a copy of this, and replaces its parts. Only `training` is changed in place."""

    scaled: ScaledNetwork
    training: TrainingState
    inputs: Standardizer
    targets: Standardizer
    holdout: Holdout
    stopping: Stopping
    random_state: object  # the parameter that the training's seed came from
    checksums: tuple[int, int] | None = None  # of the last call's rows and of its targets, if that was a `fit`
    origin: Literal["stream", "fit", "user"] = "stream"  # of the weights: "user" beats "fit", which beats "stream"
    best: BestSoFar | None = None
    quantile_ranks: Array | None = None  # for several quantiles of one target, each output's place among them
    labels: Labels | None = None  # a classifier's
    moments: Array | None = None  # `Survey.moments` of the last fit's X, for explanations, if `inputs` has no survey

    @classmethod
    def start(cls, net: Network, config: Config, random_state: object, random: Any, scales_targets: bool) -> Self:
        """Begin from these weights, with no rows seen."""
        inputs = Standardizer.start(net.sizes[0], config.standardize, is_target=False)
        standardize = scales_targets and config.standardize
        targets = Standardizer.start(net.sizes[-1], standardize, is_target=True, centres=net.output != "exp")
        scaled = ScaledNetwork(net, inputs.scaling, targets.scaling)
        training = TrainingState(net, _draw_seed(random))
        return cls(scaled, training, inputs, targets, Holdout(_draw_seed(random)), Stopping(), random_state)

    @classmethod
    def draw(cls, architecture: Architecture, config: Config, random_state: object, scales_targets: bool) -> Self:
        """Begin from random weights."""
        random = random_generator(random_state)
        net = new_network(architecture, like_scikit_learn(architecture, config.activation, random))
        return cls.start(net, config, random_state, random, scales_targets)

    def resumed(self, config: Config, output: str, random_state: object, share_weights: bool) -> "State":
        """Return a copy with which to go on under these parameters, or name the one that does not allow it."""
        net = self.scaled.net
        architecture = net.architecture
        inputs = self.inputs
        standardize = inputs.survey is not None and (inputs.every_column or "auto")
        if config.hidden_layer_sizes != architecture.sizes[1:-1]:
            raise _cannot_change("hidden_layer_sizes", f"{architecture.sizes[1:-1]}")
        asked, fitted = (config.activation, config.norm, config.residual), shorthands_of(architecture)
        if asked != fitted and config.hidden_layer_sizes:
            at = next(i for i, value in enumerate(asked) if value != fitted[i])
            raise _cannot_change(("activation", "norm", "residual")[at], repr(fitted[at]))
        if config.standardize != standardize:
            raise _cannot_change("standardize", repr(standardize))
        if output != architecture.output:
            raise _cannot_change(
                "loss", ("" if net.output == "exp" else "a loss other than ") + "'poisson', 'gamma' or 'tweedie'"
            )

        state = State(*vars(self).values())
        state.random_state = random_state
        reseeded = random_state is not self.random_state and random_state != self.random_state
        if reseeded or config.dtype != architecture.dtype or not share_weights:
            seed = _draw_seed(random_generator(random_state)) if reseeded else None
            layers = layers_of(net)
            if config.dtype != net.dtype:  # Assigned weights may have more digits than the network kept.
                layers = self.scaled.with_user_layers(self.scaled.layers) if self.scaled.layers else layers
            state.replace_network(layers, config.dtype, seed)
        else:  # Training drops the cached layers, which a failed call must not lose.
            state.scaled = ScaledNetwork(net, self.scaled.inputs, self.scaled.targets, self.scaled.layers)
        return state

    def standardize(
        self, X: InputMatrix | None, y: InputMatrix | None, weights: Array | None, rate: float, loss_is_robust: bool
    ) -> None:
        """Take in new training rows. If they show a scaling to be far off, change it and convert the weights to match.

        Without X, these are new targets for the old rows, and take the place of the old ones.
        """
        old_inputs, old_targets = self.inputs, self.targets
        is_young = self.origin == "stream" and self.training.weight_seen.rows < _YOUNG_ROWS
        is_stream = self.origin == "stream" and self.checksums is None
        if X is not None:
            self.inputs = old_inputs.updated(X, weights, is_young=is_young, is_stream=is_stream)
            if self.inputs.survey is None and self.checksums is not None:  # It would slow a stream's small calls.
                self.moments = Survey.about_zero(X, weights).moments()
        if y is not None:
            earlier = old_targets.restarted() if X is None else old_targets
            self.targets = earlier.updated(
                y, weights, is_young=is_young, is_stream=is_stream, loss_is_robust=loss_is_robust
            )
        inputs, targets = self.inputs.scaling, self.targets.scaling
        if inputs is old_inputs.scaling and targets is old_targets.scaling:
            return
        if is_young:
            self.scaled = ScaledNetwork(self.scaled.net, inputs, targets)
        else:
            kept = (False, False) if rate < _LEAST_RATE_TO_RELEARN else self._kept(old_inputs, old_targets, X is None)
            self.replace_network(self.scaled.layers_under(inputs, targets, *kept), self.scaled.net.dtype)
        if targets is not old_targets.scaling:  # The loss has new units.
            self.stopping = self.stopping._replace(plateau=Plateau())

    def _kept(self, old_inputs: Standardizer, old_targets: Standardizer, new_targets: bool) -> tuple[Any, Any]:
        """Return the inputs and targets whose weights are better left as they are than converted to a new scaling.

        Converting multiplies a column's weights by the growth of its scale. What was learnt from a narrow stretch of
        a sorted stream, or is still a random draw, would become too large for training ever to undo.
        """
        inputs, targets = (
            self.origin != "user" and (before := old.statistics()) is not None and ~before.has_moved
            for old in (old_inputs, old_targets)
        )
        if self.origin != "user" and (now := self.inputs.statistics()) is not None:
            old_scale = old_inputs.scaling.scale
            grew, shrank = now.deviation > 1.5 * old_scale, self.inputs.scaling.scale < old_scale
            inputs |= grew | shrank if self.origin == "stream" else grew & now.drifts
        return inputs, targets | new_targets

    def replace_network(self, layers: LayerArrays, dtype: np.dtype[Any], seed: int | None = None) -> None:
        """Move to a new network, taking the optimizer's state along."""
        net = like(self.scaled.net, layers, dtype)
        self.scaled = ScaledNetwork(net, self.inputs.scaling, self.targets.scaling)
        self.training = self.training.copy_for(net, self.training.seed if seed is None else seed)

    def assign(self, weights: Any, biases: Any) -> None:
        """Take a user's `coefs_` and `intercepts_`, which are in the user's units."""
        net = self.scaled.net
        names = ("coefs_", "intercepts_")
        wide = replace(net.architecture, dtype=FLOAT64)
        layers = [(np.array(w, FLOAT64), np.array(b, FLOAT64)) for w, b in checked_layers(wide, weights, biases, names)]
        with np.errstate(all="ignore"):
            own_weights, own_biases = zip(*self.scaled.with_user_layers(layers), strict=True)
        own = checked_layers(net.architecture, own_weights, own_biases, names)
        net.replicas.assign(net.architecture.named(own).items())
        self.scaled.layers = layers
        self.origin = "user"


def shorthands_of(architecture: Architecture) -> tuple[str, str | None, bool]:
    """Return the `activation`, `norm` and `residual` that made an estimator's hidden layers."""
    kinds = {operation.kind for operation in architecture.operations}
    return (*architecture.activations, "identity")[0], "layer" if "normalize" in kinds else None, "add" in kinds


def state_of(estimator: Any) -> State:
    """Return a fitted estimator's state."""
    state: State | None = vars(estimator).get("_state")
    if state is None:
        raise NotFittedError(
            f"This {type(estimator).__name__} is not fitted yet. Call fit or partial_fit first, even to assign weights."
        )
    return state


def attach(estimator: Any, state: State, *, is_new: bool) -> None:
    """Give an estimator its state. With a new one, its fitted attributes become those of no training."""
    vars(estimator)["_state"] = state
    if not is_new:
        return
    if state.labels is not None:
        estimator.classes_ = state.labels.classes
    estimator.n_layers_ = len(state.scaled.net.sizes)
    estimator.n_outputs_ = state.scaled.net.sizes[-1]
    estimator.n_iter_ = estimator.t_ = 0
    estimator.stop_reason_ = "interrupted"
    estimator.loss_ = math.nan
    estimator.loss_curve_ = []
    estimator.validation_scores_ = estimator.validation_loss_curve_ = None
    estimator.best_validation_score_ = estimator.best_loss_ = None


def random_generator(random_state: object) -> Any:
    """Check a `random_state` parameter."""
    try:
        return check_random_state(random_state)
    except ValueError:
        checks.refuse("random_state", random_state, "None, an integer from 0 to 2**32 - 1, or a numpy RandomState")


def _draw_seed(random: Any) -> int:
    return int.from_bytes(random.bytes(8))


def _cannot_change(name: str, fitted: str) -> ArgumentError:
    return ArgumentError(
        f"{name} cannot change while training carries on: the model was fitted with {fitted}. "
        "Set it back, or start again by calling fit with warm_start=False."
    )
