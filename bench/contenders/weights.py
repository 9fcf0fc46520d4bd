"""Reading a network's parameters, and moving a target network towards them, as reinforcement learning does each step.

Inspecting a call gives the target's last biases, which start at 0 while the source's are 1.
"""

from collections.abc import Callable
from typing import Any

from cases import Case

CASE = Case((4, 64, 64, 2), 1)
SHARE = 0.005  # of the way that a soft update goes


def _source() -> Case:
    return Case(CASE.sizes, 1, trained=[(weights + 1, biases + 1) for weights, biases in CASE.layers()])


def ours(action: str) -> Callable[[], Any]:
    """Use the properties `weights` and `biases`."""
    from contenders.ours import network

    net, target = network(_source()), network(CASE)

    def read() -> None:
        _ = net.weights, net.biases

    def copy() -> None:
        target.weights = net.weights
        target.biases = net.biases

    def soft_update() -> None:
        target.weights = [old + SHARE * (new - old) for old, new in zip(target.weights, net.weights, strict=True)]
        target.biases = [old + SHARE * (new - old) for old, new in zip(target.biases, net.biases, strict=True)]

    call = {"read": read, "copy": copy, "soft update": soft_update}[action]
    call.inspect = lambda: target.biases[-1].tolist()
    return call


def pytorch(action: str, foreach: bool) -> Callable[[], Any]:
    """Use the calls that PyTorch's tutorials do, or else its `_foreach` operations on lists that were made once."""
    import torch

    from contenders.pytorch import model_of

    net, target = (model_of(case, "cpu").requires_grad_(False) for case in (_source(), CASE))
    sources, targets = list(net.parameters()), list(target.parameters())

    def read() -> None:
        _ = [parameter.clone() for parameter in (sources if foreach else net.parameters())]

    def copy() -> None:
        if foreach:
            torch._foreach_copy_(targets, sources)
        else:
            target.load_state_dict(net.state_dict())

    def soft_update() -> None:
        if foreach:
            torch._foreach_lerp_(targets, sources, SHARE)
        else:
            for old, new in zip(target.parameters(), net.parameters(), strict=True):
                old.lerp_(new, SHARE)

    call = {"read": read, "copy": copy, "soft update": soft_update}[action]
    call.inspect = lambda: targets[-1].tolist()
    return call
