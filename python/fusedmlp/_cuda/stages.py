"""An architecture's operations, fused into the stages that take one launch each way.

Stage i reads the kernels' tensor i - 1 and writes tensor i. Stage 0 stands for the inputs.
"""

from dataclasses import dataclass
from typing import Literal

from fusedmlp._architecture.architecture import Architecture


@dataclass(slots=True)
class Stage:
    """``dropout(activation(f(x) + skip))``, where `kind` says what f is.

    "dense" is a dense layer. "rows" may normalise, and then may scale. "encode" reads the raw inputs, through
    `Periodic` and `Embedding`, and may scale.
    """

    kind: Literal["inputs", "dense", "rows", "encode"]
    width: int
    tensor: int  # the architecture's tensor that it writes
    layer: int = -1  # the weighted layer of its product or its scale
    epsilon: float = 0.0  # above 0 if it normalises
    skip: int = -1  # the stage whose values it adds
    activation: str = "identity"
    embeds: bool = False


def fuse(architecture: Architecture, every_layer: bool = False) -> list[Stage]:
    """Return the stages. With `every_layer`, each of the outermost layers ends one."""
    operations = architecture.operations
    needed = {0, *architecture.dropout_tensors, *(operation.skip for operation in operations)}
    needed.update(architecture.layer_tensors if every_layer else ())
    stages = [Stage("inputs", architecture.inputs, 0)]
    for tensor, operation in enumerate(operations, 1):
        stage, kind = stages[-1], operation.kind
        can_grow = stage.tensor not in needed and stage.activation == "identity"
        is_unscaled = can_grow and stage.layer < 0 and stage.skip < 0
        if kind == "dense":
            stages.append(stage := Stage("dense", operation.width, tensor))
        elif kind in ("periodic", "embedding"):
            if not can_grow:
                stages.append(stage := Stage("encode", operation.width, tensor))
            stage.embeds = kind == "embedding"
        elif not (
            (kind == "scale" and is_unscaled and (stage.kind == "encode" or stage.epsilon))
            or (kind == "add" and can_grow and stage.kind != "encode" and stage.skip < 0)
            or (kind == "activate" and can_grow and stage.kind != "encode")
        ):
            stages.append(stage := Stage("rows", operation.width, tensor, epsilon=operation.epsilon))
        stage.width, stage.tensor, stage.activation = operation.width, tensor, operation.activation
        if kind in ("dense", "scale"):
            stage.layer = operation.layer
        elif kind == "add":
            stage.skip = stage_of(stages, operation.skip)
    return stages


def stage_of(stages: list[Stage], tensor: int) -> int:
    """Return the stage that writes one of the architecture's tensors, or takes in the operation that would."""
    return next(i for i, stage in enumerate(stages) if stage.tensor >= tensor)
