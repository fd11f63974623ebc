"""Functions and gradients that are hard to judge, each with the verdict that it deserves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, sin, sqrt, tanh


class Case(NamedTuple):
    name: str
    verdict: str
    f: Callable  # its result is summed
    formula: Callable
    x: object

    @property
    def point(self):
        return self.x if isinstance(self.x, np.ndarray) else np.array(self.x, dtype=float)

    def total(self, x):
        return np.sum(self.f(x))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def relu(x):
    return np.maximum(x, 0)


def nudge_one(gradient, by):
    gradient = gradient.copy()
    gradient[137] *= by
    return gradient


X = np.array([0.3, -1.2, 2.1])
MANY = np.random.default_rng(0).uniform(-1, 1, 500)
UNITS = np.array([1e-6, 1.0, 1e6])
NOISE = np.random.default_rng(0)

RIGHT = [
    ("sin(x)", sin, cos, X),
    ("1e9 + sin(x)", lambda x: 1e9 + sin(x), cos, X),
    ("(1e8 + sin(x)) − 1e8", lambda x: (1e8 + sin(x)) - 1e8, cos, X),
    ("x² at 1e12", np.square, lambda x: 2 * x, X * 1e12),
    ("sin(x) at 1e8", sin, cos, X * 1e8),
    ("log(x) at 1e-12", log, lambda x: 1 / x, abs(X) * 1e-12),
    ("exp(x) at 1e-12", exp, exp, X * 1e-12),
    (
        "Features from 1e-6 to 1e6",
        lambda x: sin(x / UNITS),
        lambda x: cos(x / UNITS) / UNITS,
        X * UNITS,
    ),
    ("sin(1e6·x)", lambda x: sin(1e6 * x), lambda x: 1e6 * cos(1e6 * x), X),
    (
        "sqrt(1 − x), 1e-9 from the edge",
        lambda x: sqrt(1 - x),
        lambda x: -0.5 / sqrt(1 - x),
        [1 - 1e-9],
    ),
    ("abs(x − 1), 1e-8 from the kink", lambda x: abs(x - 1), lambda x: np.sign(x - 1), [1 + 1e-8]),
    ("relu on its kink, slope 0", relu, lambda x: 1.0 * (x > 0), [0.0, 1.0]),
    ("relu on its kink, slope 1", relu, lambda x: 1.0 * (x >= 0), [0.0, 1.0]),
    ("float32 inputs", exp, exp, X.astype(np.float32)),
    ("A zero gradient: cos(x) at 0", cos, lambda x: -sin(x), [0.0, 0.0]),
    ("Saturation: tanh(x) at ±30", tanh, lambda x: 1 - tanh(x) ** 2, [30.0, -30.0]),
    ("log(1 − sigmoid(x)) at 18", lambda x: log(1 - sigmoid(x)), lambda x: -sigmoid(x), [18.0]),
]
WRONG = [
    ("A flipped sign", sin, lambda x: -cos(x), X),
    ("Off by 0.01%", sin, lambda x: 1.0001 * cos(x), X),
    ("Off by 0.01%, float32 inputs", exp, lambda x: 1.0001 * exp(x), X.astype(np.float32)),
    ("One of 500 elements off by 0.1%", sin, lambda x: nudge_one(cos(x), 1.001), MANY),
    ("1e-10·sin(x), gradient doubled", lambda x: 1e-10 * sin(x), lambda x: 2e-10 * cos(x), X),
    ("x² at 1e-9, gradient 3x", np.square, lambda x: 3 * x, X * 1e-9),
    ("log(x) at 1e9, gradient 0", log, np.zeros_like, abs(X) * 1e9),
    ("A dropped term, 1e-6·x²", lambda x: sin(x) + 1e-6 * x**2, cos, X),
    ("A dropped ripple, 1e-9·sin(1e7·x)", lambda x: x + 1e-9 * sin(1e7 * x), np.ones_like, X),
    (
        "The smallest feature's slope doubled",
        lambda x: sin(x / UNITS),
        lambda x: cos(x / UNITS) / UNITS * [1, 1, 2],
        X * UNITS,
    ),
    ("relu 1e-8 from its kink, slope ½", relu, lambda x: np.full_like(x, 0.5), [1e-8]),
    ("relu on its kink, slope 2", relu, lambda x: 2.0 * (x >= 0), [0.0]),
    ("A column for a vector", sin, lambda x: cos(x)[:, None], X),
    ("NaN", lambda x: x * abs(x), lambda x: 2 * x**2 / abs(x), [0.0, 1.0]),
]
INCONCLUSIVE = [
    ("1e16 + sin(x), right gradient", lambda x: 1e16 + sin(x), cos, X),
    ("1e16 + sin(x), gradient 0", lambda x: 1e16 + sin(x), np.zeros_like, X),
    ("A random result", lambda x: sin(x) + 1e-3 * NOISE.random(), cos, X),
    ("f ignores x, gradient 0", lambda x: sin(X), np.zeros_like, X),
]

CASES = [
    Case(name, verdict, *rest)
    for verdict, rows in (("right", RIGHT), ("wrong", WRONG), ("inconclusive", INCONCLUSIVE))
    for name, *rest in rows
]
