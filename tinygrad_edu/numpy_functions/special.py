"""The ufuncs of `scipy.special` that likelihoods are made of."""

import math

import numpy as np
from scipy import special

from ..ops import POSITIVE, PROBABILITY, REAL
from ..ops.elementwise import sigmoid, softplus, where
from ..ops.op import Array, Op
from .registry import implements, primitive
from .ufuncs import ufunc

ERF_SLOPE, NORMAL_PEAK = 2 / math.sqrt(math.pi), 1 / math.sqrt(2 * math.pi)
GAMMA = {"domain": POSITIVE, "cure": "It has poles at 0, -1, -2 and so on. Keep the input above 0."}

implements(special.expit)(lambda x: sigmoid(x))
implements(special.log_expit)(lambda x: -softplus(-x))

ufunc(
    special.logit,
    "1 / (x * (1 - x))",
    lambda grad, out, x: grad / (x * (1 - x)),
    domain=PROBABILITY,
    cure="Keep the input strictly between 0 and 1.",
)
erf = ufunc(
    special.erf,
    "2 / sqrt(pi) * exp(-x**2)",
    lambda grad, out, x: grad * (ERF_SLOPE * np.exp(-x * x)),
    saturates=True,
    tame=True,
)
ufunc(
    special.erfc,
    "-2 / sqrt(pi) * exp(-x**2)",
    lambda grad, out, x: grad * (-ERF_SLOPE * np.exp(-x * x)),
    saturates=True,
    tame=True,
)
ufunc(
    special.ndtr,
    "the normal density, exp(-x**2 / 2) / sqrt(2 * pi)",
    lambda grad, out, x: grad * (NORMAL_PEAK * np.exp(-0.5 * x * x)),
    saturates=True,
    tame=True,
)
ufunc(special.gammaln, "psi(x)", lambda grad, out, x: grad * special.psi(x), **GAMMA)
ufunc(special.psi, "polygamma(1, x)", lambda grad, out, x: grad * polygamma(x, n=1), **GAMMA)
polygamma: Op = primitive(
    "polygamma",
    lambda x, n=1: special.polygamma(n, x).astype(np.result_type(x, np.float32)),
    lambda grad, out, x, n: grad * polygamma(x, n=n + 1),
    doc="The nth derivative of psi(x). Its derivative is the next one.",
    elementwise=True,
    fresh=True,
    params={"n": 1},
    **GAMMA,
)


def _xlogy_right(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * a / where((a == 0) & (b == 0), 1, b)  # xlogy(0, b) is 0 for any b


ufunc(
    special.xlogy,
    "log(b) for a, and a / b for b",
    lambda grad, out, a, b: grad * np.log(b),
    _xlogy_right,
    domain=[REAL, POSITIVE],
    note="Where a and b are both 0, the slope for b is 0.",
    cure="Keep the second input above 0 wherever the first is not a constant 0.",
)
