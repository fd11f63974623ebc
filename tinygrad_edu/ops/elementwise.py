"""Ops that work element by element. Each rule is the upstream gradient times the local slope."""

from typing import Any

import numpy as np

from .op import NONZERO, POSITIVE, PROBABILITY, REAL, Domain, Op
from .shortcuts import QUIET

# Arithmetic

positive = Op("positive", np.positive, vjps=[lambda grad, out, x: grad])
negative = Op("negative", np.negative, vjps=[lambda grad, out, x: -grad])
add = Op("add", np.add, vjps=[lambda grad, out, a, b: grad, lambda grad, out, a, b: grad])
subtract = Op(
    "subtract", np.subtract, vjps=[lambda grad, out, a, b: grad, lambda grad, out, a, b: -grad]
)
multiply = Op(
    "multiply",
    np.multiply,
    vjps=[lambda grad, out, a, b: grad * b, lambda grad, out, a, b: grad * a],
)
divide = Op(
    "divide",
    np.divide,
    vjps=[lambda grad, out, a, b: grad / b, lambda grad, out, a, b: -grad * out / b],
    domain=[REAL, NONZERO],
)


# Smooth functions

square = Op("square", np.square, vjps=[lambda grad, out, x: grad * 2 * x])
sqrt = Op("sqrt", np.sqrt, vjps=[lambda grad, out, x: grad / (2 * out)], domain=POSITIVE)
exp = Op("exp", np.exp, vjps=[lambda grad, out, x: grad * out])
log = Op("log", np.log, vjps=[lambda grad, out, x: grad / x], domain=POSITIVE)
log1p = Op("log1p", np.log1p, vjps=[lambda grad, out, x: grad / (1 + x)], domain=Domain(low=-1.0))
sin = Op("sin", np.sin, vjps=[lambda grad, out, x: grad * np.cos(x)])
cos = Op("cos", np.cos, vjps=[lambda grad, out, x: -grad * np.sin(x)])
tanh = Op("tanh", np.tanh, vjps=[lambda grad, out, x: grad * (1 - out * out)])
sigmoid = Op(
    "sigmoid",
    # exp may overflow, harmlessly: 1 / inf is the right answer.
    lambda x: 1 / (1 + QUIET.copy().run(np.exp, np.multiply(x, -1.0))),
    vjps=[lambda grad, out, x: grad * (out * (1 - out))],
    elementwise=True,
)
softplus = Op(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(np.abs(x) * -1.0)),  # log(1 + exp(x))
    vjps=[lambda grad, out, x: grad * sigmoid(x)],
    elementwise=True,
)
# -t*log(p) - (1 - t)*log(1 - p) for p = sigmoid(z), written so that no large terms cancel.
logistic_loss = Op(
    "logistic_loss",
    lambda z, t: np.maximum(z, 0) - z * t + np.log1p(np.exp(-np.abs(z))),
    vjps=[lambda grad, out, z, t: grad * (sigmoid(z) - t), lambda grad, out, z, t: -grad * z],
    elementwise=True,
    domain=[REAL, PROBABILITY],
)


def _power_base(grad: Any, out: Any, a: Any, b: Any) -> Any:
    # a**0 is constant, but b * a**(b - 1) would be 0 * inf at a = 0.
    if isinstance(b, (int, float)):
        return grad * 0 if b == 0 else grad * b * (a if b == 2 else a ** (b - 1))
    return grad * b * np.where((a == 0) & (b == 0), 1, a) ** (b - 1.0)


power = Op(
    "power",
    np.power,
    # 0**b is constant for b > 0, so the logarithm's pole is stepped over.
    vjps=[_power_base, lambda grad, out, a, b: grad * out * np.log(where(a == 0, 1.0, a))],
    domain=[POSITIVE, REAL],
    note="A negative base works with a constant whole exponent.",
)

# Functions with kinks. A rule drops an element with `where`, never by multiplying it by zero:
# that is how core/selection.py tells "not selected" from "happens to be zero".

absolute = Op(
    "absolute",
    np.absolute,
    vjps=[lambda grad, out, x: grad * np.sign(x)],
    kink=lambda x: x,
    note="The slope at 0 is 0.",
)
relu = Op(
    "relu",
    lambda x: np.maximum(x, 0),
    vjps=[lambda grad, out, x: where(x > 0, grad, 0)],
    elementwise=True,
    kink=lambda x: x,
    note="The slope at 0 is 0.",
)


def _to_the_winner(grad: Any, wins: Any, ties: Any) -> Any:
    return where(wins, grad, where(ties, grad / 2, 0))


maximum = Op(
    "maximum",
    np.maximum,
    vjps=[
        lambda grad, out, a, b: _to_the_winner(grad, a > b, a == b),
        lambda grad, out, a, b: _to_the_winner(grad, b > a, a == b),
    ],
    kink=lambda a, b: a - b,
    note="A tie shares the gradient equally.",
)
minimum = Op(
    "minimum",
    np.minimum,
    vjps=[
        lambda grad, out, a, b: _to_the_winner(grad, a < b, a == b),
        lambda grad, out, a, b: _to_the_winner(grad, b < a, a == b),
    ],
    kink=lambda a, b: a - b,
    note="A tie shares the gradient equally.",
)
clip = Op(
    "clip",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    vjps=[
        lambda grad, out, x, low, high: where((low <= x) & (x <= high), grad, 0),
        lambda grad, out, x, low, high: where((x < low) & (low <= high), grad, 0),
        lambda grad, out, x, low, high: where((high < x) | (high < low), grad, 0),
    ],
    elementwise=True,
    kink=lambda x, low, high: np.minimum(abs(x - low), abs(np.maximum(x, low) - high)),
    note="On a bound the gradient goes to x.",
)
where: Op = Op(
    "where",
    np.where,
    vjps=[
        None,
        lambda grad, out, condition, a, b: where(condition, grad, 0),
        lambda grad, out, condition, a, b: where(condition, 0, grad),
    ],
    elementwise=True,
    shapes="where",
)
