"""Any stack of layers in float64 NumPy. It shares only the layers' descriptions with the library.

Each layer's function returns its result and its pullback. test_layers.py checks those against finite differences.
"""

import numpy as np
from fusedmlp.layers import Activation, Dense, Embedding, LayerNorm, Periodic, Residual, Scale
from reference import FUNCTIONS, loss_terms, output_values, through_output


def unnested(layers, prefix=""):
    for index, layer in enumerate(layers):
        if isinstance(layer, Residual):
            yield from unnested(layer.layers, f"{prefix}{index}.")
        else:
            yield f"{prefix}{index}", layer


def periodic(layer, x, weights):
    plain, numbers, rest = np.split(x, [layer.first, layer.first + layer.columns], axis=1)
    cosines = weights.reshape(layer.cosines, 5, layer.columns)
    angles = 2 * np.pi * (cosines[:, 0] * numbers[:, None] + cosines[:, 1])
    sums = np.einsum("rwn,wmn->rmn", np.cos(angles), cosines[:, 2:]).reshape(len(x), -1)

    def pull(g):
        for_plain, for_sums, for_rest = np.split(g, [layer.first, layer.first + 3 * layer.columns], axis=1)
        for_sums = for_sums.reshape(len(x), 3, layer.columns)
        for_turns = -2 * np.pi * np.sin(angles) * np.einsum("rmn,wmn->rwn", for_sums, cosines[:, 2:])
        for_cosines = [
            np.einsum("rwn,rn->wn", for_turns, numbers)[:, None],
            for_turns.sum(axis=0)[:, None],
            np.einsum("rwn,rmn->wmn", np.cos(angles), for_sums),
        ]
        for_x = np.hstack([for_plain, (for_turns * cosines[:, 0]).sum(axis=1), for_rest])
        return for_x, np.hstack(for_cosines).reshape(weights.shape)

    return np.hstack([plain, sums, rest]), pull


def levels_of(layer, x):
    return x[:, x.shape[1] - len(layer.levels) :].astype(int) + np.cumsum([0, *layer.levels])[:-1]


def embedding(layer, x, weights):
    first, levels = x.shape[1] - len(layer.levels), levels_of(layer, x)

    def pull(g):
        for_weights = np.zeros_like(weights)
        np.add.at(for_weights, levels, g[:, first:].reshape(*levels.shape, layer.width))
        return np.hstack([g[:, :first], np.zeros(levels.shape)]), for_weights

    return np.hstack([x[:, :first], weights[levels].reshape(len(x), -1)]), pull


def layer_norm(layer, x, weights=1, biases=0):
    deviation = np.sqrt(x.var(axis=1, keepdims=True) + layer.epsilon)
    normal = (x - x.mean(axis=1, keepdims=True)) / deviation

    def pull(g):
        h = g * weights
        for_x = h - h.mean(axis=1, keepdims=True) - normal * (h * normal).mean(axis=1, keepdims=True)
        return for_x / deviation, (g * normal).sum(axis=0), g.sum(axis=0)

    return normal * weights + biases, pull


LINEAR_PARTS = {
    Dense: lambda _, x, W, b=0: (x @ W + b, lambda g: (g @ W.T, x.T @ g, g.sum(axis=0))),
    Activation: lambda _, x: (x, lambda g: (g,)),
    Scale: lambda _, x, w: (x * w, lambda g: (g * w, (g * x).sum(axis=0, keepdims=True))),
    LayerNorm: layer_norm,
    Periodic: periodic,
    Embedding: embedding,
}


class Stack:
    """Offers what `reference.train_by` needs. A weighted layer without biases has an empty vector of them."""

    def __init__(self, layers, output, parameters):
        self.layers, self.output = layers, output
        self.parameters = {name: array.astype(float) for name, array in parameters.items()}
        flat = dict(unnested(layers))
        self.weighted = {name: layer for name, layer in flat.items() if f"{name}.weights" in parameters}
        self.weights = [self.parameters[f"{name}.weights"] for name in self.weighted]
        self.biases = [self.parameters.get(f"{name}.biases", np.empty(0)) for name in self.weighted]
        self.decays = [isinstance(layer, Dense | Embedding) for layer in self.weighted.values()]
        last = [name for name, layer in flat.items() if isinstance(layer, Dense)][-1]
        self.dropouts, width = {}, None
        for name, layer in flat.items():
            if name == last:
                break
            width = layer.units if isinstance(layer, Dense) else width
            if isinstance(layer, Activation) or getattr(layer, "activation", "identity") != "identity":
                self.dropouts[name] = width
        self.dropout_widths = list(self.dropouts.values())

    @classmethod
    def like(cls, net):
        return cls(net.layers, net.output, net.parameters)

    def run(self, layers, x, masks, prefix=""):
        """Each layer's values, and a function from the last one's gradient to that of x, which fills a dict."""
        values, pulls = [], []
        for index, layer in enumerate(layers):
            x, pull = self.run_layer(layer, f"{prefix}{index}", x, masks)
            values.append(x)
            pulls.append(pull)

        def pull_all(g, found):
            for pull in reversed(pulls):
                g = pull(g, found)
            return g

        return values, pull_all

    def run_layer(self, layer, name, x, masks):
        if isinstance(layer, Residual):
            values, pull = self.run(layer.layers, x, masks, f"{name}.")
            return x + values[-1], lambda g, found: g + pull(g, found)
        own = [key for key in (f"{name}.weights", f"{name}.biases") if key in self.parameters]
        z, pull_linear = LINEAR_PARTS[type(layer)](layer, x, *map(self.parameters.get, own))
        function, slope = FUNCTIONS[getattr(layer, "name", getattr(layer, "activation", "identity"))]
        mask = masks.get(name, 1)

        def pull(g, found):
            for_x, *for_own = pull_linear(g * slope(z) * mask)
            found.update(zip(own, for_own, strict=False))
            return for_x

        return function(z) * mask, pull

    def activations(self, X):
        *hidden, raw = self.run(self.layers, np.asarray(X, float), {})[0]
        return [*hidden, output_values(self.output, raw)]

    def predict(self, X):
        return self.activations(X)[-1]

    def gradients(self, X, y, loss, row_weights=None, masks=None):
        scale = (np.ones(len(X)) if row_weights is None else row_weights)[:, None] / len(X)
        values, pull = self.run(self.layers, np.asarray(X, float), dict(zip(self.dropouts, masks or (), strict=False)))
        terms, delta = loss_terms(loss, self.output, values[-1], np.asarray(y))
        for_x = pull(scale * delta, found := {})
        weights = [found[f"{name}.weights"] for name in self.weighted]
        biases = [found.get(f"{name}.biases", np.empty(0)) for name in self.weighted]
        return (scale * terms).sum(), weights, biases, for_x

    def jacobian(self, X):
        values, pull = self.run(self.layers, np.asarray(X, float), {})
        seeds = np.eye(values[-1].shape[1])[:, None].repeat(len(X), axis=1)
        return np.stack([pull(through_output(self.output, values[-1], seed), {}) for seed in seeds], axis=1)

    def embedded_rows(self, X):
        """What `reference.train_by` takes as `rows_read`."""
        for index, layer in enumerate(self.weighted.values()):
            if isinstance(layer, Embedding):
                return {index: np.isin(np.arange(sum(layer.levels)), levels_of(layer, X))}
        return {}
