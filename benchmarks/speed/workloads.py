"""The training problems. Every contender starts from the same data and weights."""

import itertools
from dataclasses import dataclass

import numpy as np

LR, BETA1, BETA2, EPS, MOMENTUM = 1e-3, 0.9, 0.999, 1e-8, 0.9


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    sizes: tuple[int, ...]  # inputs, hidden layers, outputs
    activation: str = "tanh"
    loss: str = "logistic"  # or "softmax" or "squared"
    optimizer: str = "adam"  # or "momentum"
    dtype: str = "float64"

    def arrays(self):
        """x, y, and a weight and a bias for each layer."""
        rng = np.random.default_rng(0)
        x = rng.normal(size=(self.rows, self.sizes[0]))
        score = x @ rng.normal(size=(self.sizes[0], self.sizes[-1])) / self.sizes[0] ** 0.5
        score += rng.normal(size=score.shape)
        if self.loss == "softmax":
            y = score.argmax(axis=1)
        else:
            y = (score > 0 if self.loss == "logistic" else score).astype(self.dtype)
        params = []
        for n_in, n_out in itertools.pairwise(self.sizes):
            params += [rng.normal(size=(n_in, n_out)) / n_in**0.5, np.zeros(n_out)]
        return x.astype(self.dtype), y, [p.astype(self.dtype) for p in params]


class Book(Workload):
    """The book's 35 patients, and weights that start at 0."""

    def arrays(self):
        rng = np.random.RandomState(20160512)
        healthy = rng.standard_normal((20, 2)) * 20**0.5 + [10, 11]
        infected = rng.standard_normal((15, 2)) * 22**0.5 + [18, 20]
        y = np.repeat([[0.0], [1.0]], [20, 15], axis=0)
        return np.vstack([healthy, infected]), y, [np.zeros((2, 1)), np.zeros(1)]


BOOK = Book("the book", 35, (2, 1))
MAIN = [
    Workload("logistic, 35×2", 35, (2, 1)),
    Workload("logistic, 1,120×2", 1120, (2, 1)),
    Workload("6-8-1, 360 rows", 360, (6, 8, 1)),
    Workload("logistic, 200,000×20", 200_000, (20, 1)),
    Workload(
        "784-128-10, 128 rows, float32", 128, (784, 128, 10), "relu", "softmax", dtype="float32"
    ),
]
# Other shapes, activations, losses and optimizers, to show whether a lead is general.
OTHERS = [
    Workload("9-14-4 relu, softmax, 210 rows", 210, (9, 14, 4), "relu", "softmax"),
    Workload(
        "3-11-7-2 sigmoid, squared, momentum, 777 rows",
        777,
        (3, 11, 7, 2),
        "sigmoid",
        "squared",
        "momentum",
    ),
    Workload(
        "linear, 45,000×13, momentum, float32",
        45_000,
        (13, 1),
        loss="squared",
        optimizer="momentum",
        dtype="float32",
    ),
    Workload("40-48-1 tanh, 3,000 rows", 3000, (40, 48, 1)),
]
