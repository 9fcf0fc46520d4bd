"""The same work in each library, set up as its experts would.

A module's `train(case)` returns a function that trains for an epoch on the next part of the case's data, and returns
the mean loss: float32, softmax cross-entropy, Adam, shuffled rows. Its `predict(case)` returns a function from nothing
to the probabilities of one batch, which starts and ends as a NumPy array. With ``device="cuda"`` the batch starts on
the device and stays there. Its `fit(case, epochs, test)` trains a new network, and returns the seconds that this took
and the accuracy on the test data.
"""

from typing import NamedTuple


class SelfTimed(NamedTuple):
    """What a call returns if only some of its work is to count."""

    seconds: float
    result: float
