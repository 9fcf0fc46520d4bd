"""The same work in each library, set up as its experts would.

A module's `train(case)` returns a function that runs one epoch and returns its mean loss: float32, ReLU, softmax
cross-entropy, Adam, shuffled rows. Its `predict(case)` returns a function from nothing to the probabilities of one
batch, which starts and ends as a NumPy array. With ``device="cuda"`` the batch starts on the device and stays there.
"""
