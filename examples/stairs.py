"""From a perceptron to a deep network, on 2 by 2 images of stairs. docs/stairs.md walks through this file.

An image is four grey pixels, x1 x2 above x3 x4, from 0 (white) to 255 (black).
"""

import fusedmlp as fm
import numpy as np
from numpy.typing import NDArray

Data = tuple[NDArray[np.float64], NDArray[np.int64]]
ACTIVATIONS = ("sigmoid", "tanh", "relu", "leaky_relu", "gelu", "silu")


def perceptron() -> fm.Network:
    """Model 0: a weighted sum of the pixels, and "yes" if it is above 0."""
    return fm.Network.from_weights([[[-0.0019], [-0.0016], [0.0020], [0.0023]]], [[0.0003]], output="step")


def sigmoid_perceptron() -> fm.Network:
    """Model 1: a weighted sum squashed into a probability, which is logistic regression."""
    return fm.Network.from_weights([[[-0.140], [-0.145], [0.121], [0.092]]], [[-0.008]], output="sigmoid")


def wire(units: list[tuple[list[float], float]], votes: list[float], threshold: float) -> fm.Network:
    """Build a network from hidden units, each (pixel weights, threshold), and their votes on the output."""
    hidden_weights = np.transpose([weights for weights, _ in units])
    hidden_biases = [-unit_threshold for _, unit_threshold in units]
    sharpness = 20  # makes the output nearly 0 or 1
    return fm.Network.from_weights(
        [hidden_weights, sharpness * np.transpose([votes])],
        [hidden_biases, [-sharpness * threshold]],
        activation="sigmoid",
        output="sigmoid",
    )


def left_or_right() -> fm.Network:
    """Model 2, first wiring: a unit for each way that the stairs can face. Either will do."""
    left = [1, -10, 1, 1], 410  # three dark pixels add up to 450 or more, and any grey in x2 counts heavily against
    right = [-10, 1, 1, 1], 410
    return wire([left, right], votes=[1, 1], threshold=0.5)


def base_and_step() -> fm.Network:
    """Model 2, second wiring: a dark bottom row, together with a step on either side."""
    bottom_dark = [0, 0, 1, 1], 295
    only_x1_dark = [1, -8, 0, 0], 65
    only_x2_dark = [-8, 1, 0, 0], 65
    return wire([bottom_dark, only_x1_dark, only_x2_dark], votes=[2, 1, 1], threshold=2.5)


def shaded_but_not_dark() -> fm.Network:
    """Model 2, third wiring: the same three units tuned to "shaded", minus the three tuned to "dark"."""
    shaded = [([0, 0, 1, 1], 95), ([1, -4, 0, 0], 15), ([-4, 1, 0, 0], 15)]
    dark = [([0, 0, 1, 1], 230), ([1, -1, 0, 0], 120), ([-1, 1, 0, 0], 120)]
    return wire(shaded + dark, votes=[2, 1, 1, -2, -1, -1], threshold=2.5)


def split(X: NDArray[np.float64], y: NDArray[np.int64]) -> tuple[Data, Data]:
    """Return 400 images to train on and 100 to test on, with the pixels moved to between -1 and 1."""
    X = X / 127.5 - 1
    return (X[:400], y[:400]), (X[400:], y[400:])


def direction(X: NDArray[np.float64], y: NDArray[np.int64]) -> NDArray[np.int64]:
    """Label each image 0 for no stairs, 1 for stairs that are high on the left, 2 for high on the right."""
    return y * np.where(X[:, 0] > X[:, 1], 1, 2)


def accuracy(net: fm.Network, X: NDArray[np.float64], y: NDArray[np.int64]) -> float:
    """Return the share of images that the network labels rightly."""
    outputs = net.predict(X)
    answers = outputs.argmax(axis=1) if net.output == "softmax" else outputs[:, 0] > 0.5
    return float(np.mean(answers == y))


def descend_by_hand(net: fm.Network, train: Data, steps: int = 2000, rate: float = 0.5) -> fm.Network:
    """Train with no trainer: find the gradient, take a small step against it, repeat."""
    for _ in range(steps):
        gradients = net.gradients(*train)
        net.weights = [w - rate * g for w, g in zip(net.weights, gradients.weights, strict=True)]
        net.biases = [b - rate * g for b, g in zip(net.biases, gradients.biases, strict=True)]
    return net


def trained(net: fm.Network, train: Data, optimizer: fm.SGD | fm.Adam | None = None) -> fm.Network:
    """Train on mini-batches, by default with momentum and a rate that rises and then falls."""
    optimizer = optimizer or fm.SGD(fm.schedules.Cosine(0.1, epochs=300, warmup=10), momentum=0.9)
    fm.Trainer(net, optimizer=optimizer, batch_size=32, seed=0).fit(*train, epochs=300)
    return net


def wired_scores() -> dict[str, float]:
    """Score the models whose weights were chosen, on all 500 images."""
    dark, light = fm.datasets.make_stairs(), fm.datasets.make_stairs(shade="light")
    return {
        "perceptron": accuracy(perceptron(), *dark),
        "sigmoid perceptron": accuracy(sigmoid_perceptron(), *dark),
        "left or right": accuracy(left_or_right(), *dark),
        "base and step": accuracy(base_and_step(), *dark),
        "shaded but not dark, light stairs": accuracy(shaded_but_not_dark(), *light),
    }


def dark_scores() -> dict[str, float]:
    """Train on dark stairs, and score on the test images."""
    X, y = fm.datasets.make_stairs()
    train, test = split(X, y)
    models = {
        "perceptron rule": trained(fm.Network([4, 1], output="step", seed=0), train),
        "single layer": trained(fm.Network([4, 1], output="sigmoid", seed=0), train),
        "tanh, descent by hand": descend_by_hand(
            fm.Network([4, 8, 1], activation="tanh", output="sigmoid", seed=0), train
        ),
    }
    for name in ACTIVATIONS:
        models[name] = trained(fm.Network([4, 8, 1], activation=name, output="sigmoid", seed=0), train)
    scores = {name: accuracy(net, *test) for name, net in models.items()}

    train, test = split(X, direction(X, y))
    return scores | {"softmax over none, left, right": accuracy(trained(fm.Network([4, 8, 3], seed=0), train), *test)}


def light_scores() -> dict[str, float]:
    """Train on light stairs, and score on the test images."""
    train, test = split(*fm.datasets.make_stairs(shade="light"))
    shapes = {"single layer": [4, 1], "one hidden layer": [4, 16, 1], "three hidden layers": [4, 16, 16, 16, 1]}
    return {
        name: accuracy(trained(fm.Network(sizes, output="sigmoid", seed=0), train, fm.Adam(0.01)), *test)
        for name, sizes in shapes.items()
    }


def main() -> None:
    """Print the figures of the walk-through."""
    scores = perceptron().predict([[100, 0, x3, 125] for x3 in (0, 60, 120)], raw=True)[:, 0]
    print("The perceptron's score as x3 goes 0, 60, 120:", *(f"{score:.4f}" for score in scores))
    chances = sigmoid_perceptron().predict([[100, 0, x3, 100] for x3 in (0, 50, 100)])[:, 0]
    print("The sigmoid perceptron as x3 goes 0, 50, 100:", *(f"{chance:.4f}" for chance in chances))
    for title, accuracies in [
        ("Weights chosen by hand", wired_scores()),
        ("Trained on dark stairs", dark_scores()),
        ("Trained on light stairs", light_scores()),
    ]:
        print(f"\n{title}")
        for name, value in accuracies.items():
            print(f"  {name:36}{value:7.1%}")


if __name__ == "__main__":
    main()
