"""The textbook multilayer perceptron in float64 NumPy, against which the engine is checked.

It shares no code with the library. test_reference.py checks it against finite differences.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_softmax, ndtr, softmax, xlogy


def softplus(z):
    return np.logaddexp(0, z)


# name: (f(z), f'(z))
FUNCTIONS = {
    "identity": (lambda z: z, np.ones_like),
    "sigmoid": (expit, lambda z: expit(z) * expit(-z)),
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "relu": (lambda z: np.maximum(z, 0), lambda z: 1.0 * (z > 0)),
    "leaky_relu": (lambda z: np.where(z > 0, z, 0.01 * z), lambda z: np.where(z > 0, 1, 0.01)),
    "gelu": (lambda z: z * ndtr(z), lambda z: ndtr(z) + z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)),
    "silu": (lambda z: z * expit(z), lambda z: expit(z) * (1 + z * expit(-z))),
    "sine": (np.sin, np.cos),
    "softplus": (softplus, expit),
    "elu": (lambda z: np.where(z > 0, z, np.expm1(np.minimum(z, 0))), lambda z: np.exp(np.minimum(z, 0))),
    "mish": (
        lambda z: z * np.tanh(softplus(z)),
        lambda z: np.tanh(softplus(z)) + z * expit(z) / np.cosh(softplus(z)) ** 2,
    ),
    "exp": (np.exp, np.exp),
    "step": (lambda z: 1.0 * (z > 0), np.zeros_like),
}


def output_values(output, z):
    return softmax(z, axis=1) if output == "softmax" else FUNCTIONS[output][0](z)


def through_output(output, z, gradient):
    """From a gradient for the predictions to one for the raw outputs."""
    if output == "softmax":
        p = softmax(z, axis=1)
        return p * (gradient - (gradient * p).sum(axis=1, keepdims=True))
    return gradient * FUNCTIONS[output][1](z)


def loss_terms(loss, output, z, y):
    """Each output's loss and its derivative in z, both (rows, outputs)."""
    if y.ndim == 1:
        y = np.eye(z.shape[1])[y] if z.shape[1] > 1 else y[:, None]
    if loss.name == "cross_entropy":
        y = (1 - loss.label_smoothing) * y + loss.label_smoothing / (z.shape[1] if output == "softmax" else 2)
    p = output_values(output, z)
    error = p - y
    match loss.name:
        case "cross_entropy" if output == "softmax":
            return -y * log_softmax(z, axis=1), p * y.sum(axis=1, keepdims=True) - y
        case "cross_entropy":
            return y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z), error
        case "poisson":
            value, slope = xlogy(y, y / p) - y + p, error / p
        case "gamma":
            value, slope = np.log(p / y) + y / p - 1, error / p**2
        case "tweedie":
            a, b = 2 - loss.power, 1 - loss.power
            value, slope = y**a / (a * b) - y * p**b / b + p**a / a, error / p**loss.power
        case "perceptron":
            return np.maximum(0, (1 - 2 * y) * z), error
        case "squared_error":
            value, slope = error**2 / 2, error
        case "absolute_error":
            value, slope = abs(error), np.sign(error)
        case "huber":
            delta = np.asarray(loss.delta)
            value = np.where(abs(error) <= delta, error**2 / 2, delta * (abs(error) - delta / 2))
            slope = np.clip(error, -delta, delta)
        case "quantile":
            q = np.asarray(loss.quantile)
            value, slope = np.maximum(-q * error, (1 - q) * error), (error > 0) * (1 - q) - (error < 0) * q
    return value, through_output(output, z, slope)


@dataclass
class Network:
    weights: list
    biases: list
    activations: tuple
    output: str

    @classmethod
    def like(cls, net):
        return cls(
            [w.astype(float) for w in net.weights], [b.astype(float) for b in net.biases], net.activation, net.output
        )

    @property
    def dropout_widths(self):
        return [len(biases) for biases in self.biases[:-1]]

    @property
    def decays(self):
        return [1] * len(self.weights)

    def forward(self, X, masks=None):
        """Each layer's input, and each layer's sums before its activation."""
        inputs, sums = [np.asarray(X, float)], []
        for i, (W, b) in enumerate(zip(self.weights, self.biases, strict=True)):
            sums.append(inputs[i] @ W + b)
            if i < len(self.activations):
                inputs.append(FUNCTIONS[self.activations[i]][0](sums[i]) * (masks[i] if masks else 1))
        return inputs, sums

    def layers(self, X):
        inputs, sums = self.forward(X)
        return [*inputs[1:], output_values(self.output, sums[-1])]

    def backward(self, inputs, sums, delta, masks=None):
        """From the gradient for the raw outputs to those for the weights, the biases and X."""
        weights, biases = [], []
        for i in reversed(range(len(self.weights))):
            weights.insert(0, inputs[i].T @ delta)
            biases.insert(0, delta.sum(axis=0))
            delta = delta @ self.weights[i].T
            if i > 0:
                delta = delta * FUNCTIONS[self.activations[i - 1]][1](sums[i - 1]) * (masks[i - 1] if masks else 1)
        return weights, biases, delta

    def gradients(self, X, y, loss, row_weights=None, masks=None):
        """The mean of row_weights times the rows' losses, and its gradients."""
        scale = (np.ones(len(X)) if row_weights is None else row_weights)[:, None] / len(X)
        inputs, sums = self.forward(X, masks)
        values, delta = loss_terms(loss, self.output, sums[-1], np.asarray(y))
        return (scale * values).sum(), *self.backward(inputs, sums, scale * delta, masks)

    def vjp(self, X, gradient):
        inputs, sums = self.forward(X)
        return self.backward(inputs, sums, through_output(self.output, sums[-1], gradient))


def split_mix(key, counter):
    x = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def shuffled(rows, key):
    order = list(range(rows))
    for i in range(rows):
        other = i + (split_mix(key, i) * (rows - i) >> 64)
        order[i], order[other] = order[other], order[i]
    return np.array(order)


def dropout_mask(key, positions, units, rate):
    bits = np.array([split_mix(key, int(position)) for position in positions], np.uint64)[:, None]
    x = bits.astype(np.uint32) + np.arange(units, dtype=np.uint32)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13 ^ (bits >> np.uint64(32)).astype(np.uint32)) * np.uint32(0xC2B2AE35)
    return (x >> 8 >= rate * 2**24) / (1 - rate)


def swapped(batch, key, positions, owners, rate):
    bits = [split_mix(key, int(position)) for position in positions]
    taken = [[split_mix(row, owner) >> 40 < rate * 2**24 for owner in owners] for row in bits]
    return np.where(taken, batch[[row % len(batch) for row in bits]], batch)


def train(net, trainer, X, y, epochs, sample_weight=None):
    """Train `net` with the settings of a new `trainer`, and return each epoch's loss."""
    key = int(np.random.SeedSequence(trainer.seed).generate_state(1, np.uint64)[0])
    return train_by(net, trainer, trainer.loss, key, X, y, epochs, sample_weight)


def train_by(net, settings, objective, key, X, y, epochs, sample_weight=None, rows_read=None, after_step=None):
    """For a lazy layer, `rows_read(inputs)` gives {its index: the rows of its weights that a batch reads}."""
    optimizer, layers, rows = settings.optimizer, len(net.weights), len(X)
    groups = getattr(settings, "layer_factors", ()) or list(
        zip(settings.layer_rates, settings.layer_rates, net.decays, strict=True)
    )
    parameters = net.weights + net.biases
    first, second = [np.zeros_like(p) for p in parameters], [np.zeros_like(p) for p in parameters]
    trained = [i for i in range(2 * layers) if groups[i % layers][0] > 0]
    row_weights = np.ones(rows) if sample_weight is None else sample_weight / np.mean(sample_weight)
    batches = np.split(np.arange(rows), range(settings.batch_size or rows, rows, settings.batch_size or rows))
    history, t = [], 0

    for epoch in range(epochs):
        order = shuffled(rows, split_mix(key, 2 * epoch)) if settings.shuffle and len(batches) > 1 else np.arange(rows)
        history.append(0.0)
        for step, positions in enumerate(batches):
            batch, t = order[positions], t + 1
            fade = settings.fade(epoch + step / len(batches)) if getattr(settings, "fade", None) else 1
            masks = [
                dropout_mask(split_mix(split_mix(key, 2 * epoch + 1), i), positions, width, rate * fade)
                for i, (rate, width) in enumerate(zip(settings.dropout, net.dropout_widths, strict=True))
            ]
            inputs = X[batch]
            if swaps := getattr(settings, "swaps", None):
                swap_key = split_mix(split_mix(key, 2 * epoch + 1), len(settings.dropout) + 1)
                inputs = swapped(inputs, swap_key, positions, swaps.owners, swaps.rate * fade)
            loss, for_weights, for_biases, _ = net.gradients(inputs, y[batch], objective, row_weights[batch], masks)
            lazy = rows_read(inputs) if rows_read else {}
            penalized = [W * (group[2] > 0) for W, group in zip(net.weights, groups, strict=True)]
            for i, read in lazy.items():
                penalized[i][~(read & (i in trained))] = 0
            loss += settings.l2 / 2 * sum((W**2).sum() for W in penalized)
            before = {i: [each[i].copy() for each in (parameters, first, second)] for i in lazy}
            history[-1] += loss * len(batch) / rows

            gradients = [g + settings.l2 * W for g, W in zip(for_weights, penalized, strict=True)] + for_biases
            if settings.clip_norm is not None:
                norm = np.sqrt(sum((gradients[i] ** 2).sum() for i in trained))
                gradients = [g * settings.clip_norm / max(norm, settings.clip_norm) for g in gradients]

            schedule = optimizer.learning_rate
            base_rate = schedule(epoch + step / len(batches)) if callable(schedule) else schedule
            for i in trained:
                g, rate = gradients[i], base_rate * groups[i % layers][i // layers]
                if hasattr(optimizer, "betas"):
                    beta1, beta2 = optimizer.betas
                    first[i] = beta1 * first[i] + (1 - beta1) * g
                    second[i] = beta2 * second[i] + (1 - beta2) * g**2
                    if i < layers:
                        parameters[i] *= 1 - rate * optimizer.weight_decay * groups[i][2] * fade
                    mean, mean_square = first[i] / (1 - beta1**t), second[i] / (1 - beta2**t)
                    parameters[i] -= rate * mean / (np.sqrt(mean_square) + optimizer.epsilon)
                else:
                    first[i] = optimizer.momentum * first[i] - rate * g
                    parameters[i] += optimizer.momentum * first[i] - rate * g if optimizer.nesterov else first[i]
            for i, read in lazy.items():
                for each, old in zip((parameters, first, second), before[i], strict=True):
                    each[i][~read] = old[~read]
            if after_step:
                after_step()
    return history
