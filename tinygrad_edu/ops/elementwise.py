"""Ops that work element by element. Each rule is the upstream gradient times the local slope.

A rule gets that gradient as `grad`, the op's result as `out`, and then the op's inputs.
"""

import numpy as np

from .op import NONZERO, POSITIVE, PROBABILITY, REAL, Array, Domain, Op
from .shortcuts import at_least_zero, in_floats, zero_unless

# Arithmetic

add = Op(
    "add",
    np.add,
    vjps=[lambda grad, out, a, b: grad, lambda grad, out, a, b: grad],
    doc="a + b. Its derivative is 1 for each input.",
    symbol="+",
    tame=True,
)
subtract = Op(
    "subtract",
    np.subtract,
    vjps=[lambda grad, out, a, b: grad, lambda grad, out, a, b: -grad],
    doc="a - b. Its derivative is 1 for a, and -1 for b.",
    symbol="-",
    tame=True,
)
multiply = Op(
    "multiply",
    np.multiply,
    vjps=[lambda grad, out, a, b: grad * b, lambda grad, out, a, b: grad * a],
    doc="a * b. Its derivative is b for a, and a for b.",
    symbol="*",
    linear=True,  # in a while b is fixed, and in b while a is
)
divide = Op(
    "divide",
    np.divide,
    vjps=[lambda grad, out, a, b: grad / b, lambda grad, out, a, b: -grad * out / b],
    doc="a / b. Its derivative is 1 / b for a, and -a / b**2 for b.",
    symbol="/",
    domain=[REAL, NONZERO],
    cure="Keep the divisor away from 0, or drop the element with where.",
)
positive = Op(
    "positive",
    np.positive,
    vjps=[lambda grad, out, x: grad],
    doc="+x. Its derivative is 1.",
    linear=True,
)
negative = Op(
    "negative",
    np.negative,
    vjps=[lambda grad, out, x: -grad],
    doc="-x. Its derivative is -1.",
    linear=True,
)

# Smooth functions

_LOG_CURE = (
    "If this is the log of a sigmoid or a softmax, which round to exactly 0 or 1, give the logits "
    "to nn.binary_cross_entropy_with_logits or nn.cross_entropy. Otherwise keep the input above {}."
)

square = Op(
    "square",
    np.square,
    vjps=[lambda grad, out, x: grad * 2 * x],
    doc="x**2. Its derivative is 2 * x.",
    tame=True,
)
sqrt = Op(
    "sqrt",
    np.sqrt,
    vjps=[lambda grad, out, x: grad / (2 * out)],
    doc="The square root. Its derivative is 1 / (2 * sqrt(x)).",
    domain=POSITIVE,
    cure="Keep the input above 0, as in sqrt(x + 1e-12), or drop the element with where. For the "
    "root of a sum of squares, use norm or std.",
)
exp = Op(
    "exp",
    np.exp,
    vjps=[lambda grad, out, x: grad * out],
    doc="The exponential, e to the power x. Its derivative is exp(x).",
    latex=r"\exp",
    cure="Use sigmoid, softplus, softmax or logsumexp, which do not overflow, or scale the input "
    "down.",
)
log = Op(
    "log",
    np.log,
    vjps=[lambda grad, out, x: grad / x],
    doc="The natural logarithm. Its derivative is 1 / x.",
    latex=r"\log",
    domain=POSITIVE,
    cure=_LOG_CURE.format(0),
)
log1p = Op(
    "log1p",
    np.log1p,
    vjps=[lambda grad, out, x: grad / (1 + x)],
    doc="log(1 + x), accurate for a small x. Its derivative is 1 / (1 + x).",
    domain=Domain(low=-1.0),
    cure=_LOG_CURE.format(-1),
)
sin = Op(
    "sin",
    np.sin,
    vjps=[lambda grad, out, x: grad * np.cos(x)],
    doc="The sine. Its derivative is cos(x).",
    latex=r"\sin",
    tame=True,
)
cos = Op(
    "cos",
    np.cos,
    vjps=[lambda grad, out, x: -grad * np.sin(x)],
    doc="The cosine. Its derivative is -sin(x).",
    latex=r"\cos",
    tame=True,
)
tanh = Op(
    "tanh",
    np.tanh,
    vjps=[lambda grad, out, x: grad * (1 - out * out)],
    doc="The hyperbolic tangent, between -1 and 1. Its derivative is 1 - tanh(x)**2.",
    latex=r"\tanh",
    saturates=True,
    tame=True,
)
sigmoid = Op(
    "sigmoid",
    in_floats(lambda x: 1 / (1 + np.exp(-x))),  # exp may overflow, and 1 / inf is the right answer
    vjps=[lambda grad, out, x: grad * (out * (1 - out))],
    doc="1 / (1 + exp(-x)), between 0 and 1. Its derivative is sigmoid(x) * (1 - sigmoid(x)).",
    latex=r"\sigma",
    elementwise=True,
    fresh=True,
    saturates=True,
    tame=True,
)
softplus = Op(
    "softplus",
    in_floats(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))),
    vjps=[lambda grad, out, x: grad * sigmoid(x)],
    doc="log(1 + exp(x)), without overflow. Its derivative is sigmoid(x).",
    elementwise=True,
    fresh=True,
    saturates=True,
    tame=True,
)
logistic_loss = Op(
    "logistic_loss",
    lambda z, t: np.maximum(z, 0) - z * t + np.log1p(np.exp(-np.abs(z))),  # no large terms cancel
    vjps=[lambda grad, out, z, t: grad * (sigmoid(z) - t), lambda grad, out, z, t: -grad * z],
    doc="-t*log(p) - (1 - t)*log(1 - p) for p = sigmoid(z). Its derivative is p - t for z.",
    elementwise=True,
    fresh=True,
    tame=True,
    domain=[REAL, PROBABILITY],
)


def _power_base(grad: Array, out: Array, a: Array, b: Array) -> Array:
    # a**0 is constant, but b * a**(b - 1) would be 0 * inf at a = 0.
    if isinstance(b, (int, float)):
        return grad * 0 if b == 0 else grad * b * (a if b == 2 else a ** (b - 1))
    return grad * b * np.where((a == 0) & (b == 0), 1, a) ** (b - 1.0)


power = Op(
    "power",
    np.power,
    # 0**b is constant for b > 0, so the logarithm's pole is stepped over.
    vjps=[_power_base, lambda grad, out, a, b: grad * out * np.log(where(a == 0, 1.0, a))],
    doc="a**b. Its derivative is b * a**(b - 1) for a, and a**b * log(a) for b.",
    symbol="**",
    domain=[POSITIVE, REAL],
    note="A negative base works with a constant whole exponent.",
    cure="A base of 0 needs an exponent of at least 1, and a negative base a constant whole one. "
    "Add a small number to the base, or drop the element with where.",
)

# Functions with kinks. A rule drops an element with `where`, never by multiplying it by zero:
# that is how core/selection.py tells "not selected" from "happens to be zero".

absolute = Op(
    "absolute",
    np.absolute,
    vjps=[lambda grad, out, x: grad * np.sign(x)],
    doc="The absolute value. Its derivative is sign(x).",
    tame=True,
    kink=lambda x: x,
    note="The slope at 0 is 0.",
)
relu = Op(
    "relu",
    at_least_zero,
    vjps=[lambda grad, out, x: zero_unless(x > 0, grad)],
    doc="x where it is positive, and 0 elsewhere. Its derivative is 1 there, and 0 elsewhere.",
    elementwise=True,
    fresh=True,
    selects=True,
    tame=True,
    kink=lambda x: x,
    note="The slope at 0 is 0.",
)


def _to_the_winner(grad: Array, wins: Array, ties: Array) -> Array:
    return where(wins, grad, where(ties, grad / 2, 0))


maximum = Op(
    "maximum",
    np.maximum,
    vjps=[
        lambda grad, out, a, b: _to_the_winner(grad, a > b, a == b),
        lambda grad, out, a, b: _to_the_winner(grad, b > a, a == b),
    ],
    doc="The larger of a and b. Its derivative is 1 for the larger, and 0 for the other.",
    selects=True,
    tame=True,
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
    doc="The smaller of a and b. Its derivative is 1 for the smaller, and 0 for the other.",
    selects=True,
    tame=True,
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
    doc="x, kept between low and high. Its derivative is 1 for whichever of the three it returns.",
    elementwise=True,
    fresh=True,
    selects=True,
    tame=True,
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
    doc="a where the condition holds, and b elsewhere. Its derivative is 1 for the one it takes.",
    elementwise=True,
    fresh=True,
    selects=True,
    tame=True,
    shapes="where",
)
