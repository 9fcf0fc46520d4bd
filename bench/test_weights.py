"""Reading, copying and soft-updating the weights of 4-64-64-2, beside PyTorch."""

import pytest
from arena import Entry
from libraries import OURS

CONTENDERS = {
    OURS: (OURS, "weights.ours", {}),
    "PyTorch": ("PyTorch", "weights.pytorch", {"foreach": False}),
    "PyTorch with `_foreach`": ("PyTorch", "weights.pytorch", {"foreach": True}),
}


@pytest.mark.parametrize("library", CONTENDERS)
@pytest.mark.parametrize("action", ["read", "copy", "soft update"])
def test_weights(arena, contest, record, action, library):
    entries = {
        label: Entry(process, path, {"action": action} | options)
        for label, (process, path, options) in CONTENDERS.items()
    }
    timing = contest(f"weights {action}", library, entries, 21, 0.7)
    biases = arena.worker(entries[library].process).ask("inspect", library)
    assert all(bias == 0 if action == "read" else 0 < bias <= 1 for bias in biases)
    record(action.capitalize(), library, timing.seconds, suite="weights")
