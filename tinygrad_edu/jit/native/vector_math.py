"""The functions that the loops call, under NumPy's names, as arithmetic with no branch.

A call into the C library takes one element at a time. These take a whole vector, and are good to a
few units in the last place. Each function in FUNCTIONS serves the ufunc of its name.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import chebyshev

from .instructions import Value, exponent, from_c_library, intrinsic, power_of_two, where

inf, nan = math.inf, math.nan
# log(2) in two parts. The first is short enough for k * LN2_HIGH to be exact.
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6
ERF_SLOPE = 2 / math.sqrt(math.pi)

INSTRUCTIONS = {x: intrinsic(x) for x in ("sqrt", "floor", "ceil", "rint", "trunc", "copysign")}
sqrt, floor, _, rint, _, copysign = INSTRUCTIONS.values()
multiply_add = intrinsic("fmuladd")

FUNCTIONS: dict[str, Callable[..., Value]] = dict(INSTRUCTIONS)
# What has no form here goes to the C library, if every system's library has it.
C_LIBRARY = {
    name: from_c_library("pow" if name == "power" else name.replace("arc", "a"))
    for name in (
        *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "power", "fmod", "cbrt"),
        *("sinh", "cosh", "arcsinh", "arccosh", "arctanh", "exp2", "log2", "log10"),
    )
}


def ufunc(function: Callable[..., Value]) -> Callable[..., Value]:
    FUNCTIONS[function.__name__] = function
    return function


@ufunc
def maximum(a: Value, b: Value) -> Value:
    return where((a > b) | (a != a), a, b)  # NaN wins


@ufunc
def minimum(a: Value, b: Value) -> Value:
    return where((a < b) | (a != a), a, b)


@ufunc
def fmax(a: Value, b: Value) -> Value:
    return where((a > b) | (b != b), a, b)  # NaN loses


@ufunc
def fmin(a: Value, b: Value) -> Value:
    return where((a < b) | (b != b), a, b)


@ufunc
def sign(x: Value) -> Value:
    return where(x == 0, 0, where(x != x, x, copysign(1, x)))


@ufunc
def reciprocal(x: Value) -> Value:
    return x.number(1) / x


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """c[0] + c[1] * x + ..., by Estrin's scheme, whose steps do not wait for each other."""
    terms = [x.number(c) for c in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [multiply_add(high, x, low) for low, high in pairs] + terms[len(terms) // 2 * 2 :]
        x = x * x
    return terms[0]


def _reduced(x: Value) -> tuple[Value, Value]:
    """k and exp(r) - 1, for x = k * log(2) + r with k whole and r within 0.35 of 0."""
    k = rint(x * (1 / math.log(2)))
    r = multiply_add(k, -LN2_LOW, multiply_add(k, -LN2_HIGH, x))
    taylor = [1 / math.factorial(n) for n in range(2, 14 if x.is_double else 8)]
    return k, multiply_add(r * r, _polynomial(taylor, r), r)


@ufunc
def exp(x: Value) -> Value:
    """exp(r) * 2**k, scaled in two steps so that it can end up subnormal or inf."""
    limit = 750 if x.is_double else 105  # beyond this, exp is 0 or inf
    vanishes = x < -limit  # as under an attention mask; an underflow would be slow to compute
    k, rest = _reduced(where(vanishes, 0, where(x > limit, limit, x)))
    half = floor(k * 0.5)
    return where(vanishes, 0, (1 + rest) * power_of_two(half) * power_of_two(k - half))


def _small_expm1(x: Value) -> Value:
    """exp(x) - 1 with no cancellation, for x within 80 of 0."""
    k, rest = _reduced(x)
    scale = power_of_two(k)
    return multiply_add(scale, rest, scale - 1)


@ufunc
def expm1(x: Value) -> Value:
    return copysign(where(abs(x) < 2, _small_expm1(x), exp(x) - 1), x)


@ufunc
def tanh(x: Value) -> Value:
    e = _small_expm1(2 * where(abs(x) > 20, 20, abs(x)))  # tanh(20) rounds to 1
    return copysign(e / (e + 2), x)


@ufunc
def erf(x: Value) -> Value:
    """1 - exp(x * (x * p(x) - slope)), where `slope` is erf's at 0 and p is a fitted polynomial."""
    limit, degree = (6, 25) if x.is_double else (4, 7)  # erf(limit) rounds to 1
    size = where(abs(x) > limit, limit, abs(x))
    p = _polynomial(_erf_polynomial(limit, degree), multiply_add(size, 2 / limit, -1))
    return copysign(_small_expm1(size * multiply_add(size, p, -ERF_SLOPE)), x)


@functools.cache
def _erf_polynomial(limit: int, degree: int) -> list[float]:
    """The coefficients of p, in a variable that runs from -1 to 1."""
    t = chebyshev.chebpts1(40 * degree)
    x = (t + 1) * limit / 2
    logs = [math.log1p(-math.erf(y)) if y < 0.5 else math.log(math.erfc(y)) for y in x]
    matters = x * np.exp(-x * x / 2)  # an error in p counts for little near 0, and where erf is 1
    fit = chebyshev.chebfit(t, (logs / x + ERF_SLOPE) / x, degree, rcond=0, w=matters)
    return [float(c) for c in chebyshev.cheb2poly(fit)]


def _log_of_sum(x: Value, tiny: Value | float) -> Value:
    """log(x + tiny) = k * log(2) + log(1 + f), where 1 + f lies between sqrt(1/2) and sqrt(2)."""
    shift = where(x < 2, x.number(64), -64)  # away from the subnormal and largest numbers
    shifted = x * power_of_two(shift)
    k = exponent(shifted * math.sqrt(2))
    scale = power_of_two(-k)
    f = (shifted * scale - 1) + tiny * power_of_two(shift) * scale
    # log(1 + f) = 2 * (s + s**3 / 3 + s**5 / 5 + ...) for s = f / (2 + f), and 2s = f - s * f.
    s = f / (2 + f)
    series = _polynomial([2 / n for n in range(3, 23 if x.is_double else 11, 2)], s * s)
    small = multiply_add(s, multiply_add(s * s, series, -f), f)
    result = multiply_add(k - shift, LN2_HIGH, multiply_add(k - shift, LN2_LOW, small))
    return where((x > 0) & (x < inf), result, where(x == 0, -inf, where(x < 0, nan, x)))


@ufunc
def log(x: Value) -> Value:
    return _log_of_sum(x, 0)


@ufunc
def log1p(x: Value) -> Value:
    rounded = 1 + x
    return copysign(_log_of_sum(rounded, x - (rounded - 1)), x)


@ufunc
def logaddexp(a: Value, b: Value) -> Value:
    return maximum(a, b) + log1p(exp(where(a == b, 0, -abs(a - b))))  # inf - inf would be NaN


def whole_power(x: Value, n: Value) -> Value:
    """x**n for a small constant n, by repeated multiplication."""
    count = n.llvm.constant
    factor = x if count > 0 else reciprocal(x)  # first, since x**2 could overflow and x**-2 not
    return math.prod([factor] * abs(count), start=x.number(1))


def half_power(x: Value) -> Value:
    """C's pow(x, 0.5), which differs from the square root at -0.0 and -inf."""
    return where(x == -inf, inf, abs(sqrt(x)))
