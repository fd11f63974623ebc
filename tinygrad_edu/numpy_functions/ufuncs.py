"""NumPy's other elementwise functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import functions
from ..core.buffer import values_of
from ..core.functions import as_array
from ..ops import NONZERO, POSITIVE, REAL, Domain
from ..ops.elementwise import absolute, power, sigmoid, where
from ..ops.op import Array, Op, Rule
from ..ops.reductions import direction
from ..ops.structure import astype, reshape
from .rearranging import in_float64
from .registry import implements, primitive

LOG_2, LOG_10 = math.log(2), math.log(10)  # Python floats, which leave float32 as it is


def ufunc(function: np.ufunc, derivative: str, *vjps: Rule | None, **facts: Any) -> Op:
    """The op for a ufunc, with one rule for each input."""
    name = function.__name__
    doc = f"{name}({'x' if function.nin == 1 else 'a, b'}). Its derivative is {derivative}."
    return primitive(name, function, *vjps, doc=doc, **facts)


# 1 - x**2 is written (1 - x) * (1 + x), which keeps its digits near x = 1.
WITHIN_ONE = {
    "domain": Domain(-1.0, 1.0),
    "cure": "Keep the input strictly between -1 and 1, as with np.clip(x, -1 + 1e-7, 1 - 1e-7).",
}
LOGARITHM = {"domain": POSITIVE, "cure": "Keep the input above 0."}

ufunc(
    np.tan,
    "1 + tan(x)**2",
    lambda grad, out, x: grad * (1 + out * out),
    latex=r"\tan",
    domain=Domain(-1.5, 1.5),
    note="The rule holds between any two poles.",
)
ufunc(
    np.arcsin,
    "1 / sqrt(1 - x**2)",
    lambda grad, out, x: grad / np.sqrt((1 - x) * (1 + x)),
    latex=r"\arcsin",
    **WITHIN_ONE,
)
ufunc(
    np.arccos,
    "-1 / sqrt(1 - x**2)",
    lambda grad, out, x: -grad / np.sqrt((1 - x) * (1 + x)),
    latex=r"\arccos",
    **WITHIN_ONE,
)
ufunc(
    np.arctan,
    "1 / (1 + x**2)",
    lambda grad, out, x: grad / (1 + x * x),
    latex=r"\arctan",
    saturates=True,
    tame=True,
)
ufunc(np.sinh, "cosh(x)", lambda grad, out, x: grad * np.cosh(x), latex=r"\sinh")
ufunc(np.cosh, "sinh(x)", lambda grad, out, x: grad * np.sinh(x), latex=r"\cosh")
ufunc(np.arcsinh, "1 / sqrt(x**2 + 1)", lambda grad, out, x: grad / np.cosh(out), tame=True)
ufunc(
    np.arccosh,
    "1 / sqrt(x**2 - 1)",
    lambda grad, out, x: grad / np.sinh(out),
    domain=Domain(low=1.0),
    cure="Keep the input above 1.",
)
ufunc(np.arctanh, "1 / (1 - x**2)", lambda grad, out, x: grad / ((1 - x) * (1 + x)), **WITHIN_ONE)
ufunc(np.exp2, "2**x * log(2)", lambda grad, out, x: grad * out * LOG_2)
# out + 1 is the same on paper, but loses every digit when x is very negative.
ufunc(np.expm1, "exp(x)", lambda grad, out, x: grad * np.exp(x))
ufunc(np.log2, "1 / (x * log(2))", lambda grad, out, x: grad / (x * LOG_2), **LOGARITHM)
ufunc(np.log10, "1 / (x * log(10))", lambda grad, out, x: grad / (x * LOG_10), **LOGARITHM)
ufunc(np.reciprocal, "-1 / x**2", lambda grad, out, x: -grad * out * out, domain=NONZERO)
ufunc(
    np.cbrt,
    "1 / (3 * cbrt(x)**2)",
    lambda grad, out, x: grad / (3 * out * out),
    domain=NONZERO,
    cure="Keep the input away from 0, or drop the element with where.",
)
ufunc(
    np.hypot,
    "a / hypot(a, b) for a, and b / hypot(a, b) for b",
    lambda grad, out, a, b: grad * direction(a, out),
    lambda grad, out, a, b: grad * direction(b, out),
    tame=True,
    kink=np.hypot,
    note="At (0, 0) the slope is 0, and a second derivative is an error.",
)


def _over_squared_radius(x: Array, a: Array, b: Array) -> Array:
    radius = np.hypot(a, b)  # its square could overflow
    return x / radius / radius


ufunc(
    np.arctan2,
    "b / (a**2 + b**2) for a, and -a / (a**2 + b**2) for b",
    lambda grad, out, a, b: grad * _over_squared_radius(b, a, b),
    lambda grad, out, a, b: -grad * _over_squared_radius(a, a, b),
    kink=lambda a, b: np.hypot(a, np.maximum(b, 0)),
    note="It jumps where a is 0 and b is negative; the slope is the same on both sides.",
    cure="The point (0, 0) has no angle. Drop it with where.",
)


def _lead(a: Array, b: Array) -> Array:
    """a - b, but 0 for equal infinities, such as the logarithms of two probabilities of 0."""
    lead = a - b
    return where(np.isinf(a) & (a == b), 0, lead) if np.isnan(lead).any() else lead


# exp(a - out) is the same on paper, but loses every digit when a is large.
ufunc(
    np.logaddexp,
    "sigmoid(a - b) for a, and sigmoid(b - a) for b",
    lambda grad, out, a, b: grad * sigmoid(_lead(a, b)),
    lambda grad, out, a, b: grad * sigmoid(_lead(b, a)),
    tame=True,
)
ufunc(
    np.logaddexp2,
    "2**a / (2**a + 2**b) for a, and likewise for b",
    lambda grad, out, a, b: grad * sigmoid(_lead(a, b) * LOG_2),
    lambda grad, out, a, b: grad * sigmoid(_lead(b, a) * LOG_2),
    tame=True,
)

for _remainder, _rounded in (np.remainder, "floor"), (np.fmod, "trunc"):
    ufunc(
        _remainder,
        f"1 for a, and -{_rounded}(a / b) for b",
        lambda grad, out, a, b: grad,
        lambda grad, out, a, b: grad * np.rint((out - a) / b),
        domain=[REAL, NONZERO],
        kink=lambda a, b: np.round(a - b * np.rint(a / b), 9),
        note="It jumps at each multiple of b; the slope is that of the side that it is on.",
        cure="Keep the divisor away from 0.",
    )


def _to_the_chosen(grad: Array, out: Array, x: Array, other: Array) -> Array:
    return where(x == out, where(other == out, grad / 2, grad), 0)


for _extreme in np.fmax, np.fmin:
    ufunc(
        _extreme,
        "1 for the input that it returns, which is never a NaN beside a number",
        lambda grad, out, a, b: _to_the_chosen(grad, out, a, b),
        lambda grad, out, a, b: _to_the_chosen(grad, out, b, a),
        selects=True,
        tame=True,
        kink=lambda a, b: a - b,
        note="A tie shares the gradient equally.",
    )


def _sinc_rule(grad: Array, out: Array, x: Array) -> Array:
    # Near 0 the two terms of (cos(pi x) - sinc(x)) / x cancel, so use the Taylor series there.
    near = np.abs(x) < 0.1
    angle, series = where(near, x, 0) * math.pi, 0.0
    for k in range(7, 0, -1):
        series = series * (angle * angle) + (-1) ** k * 2 * k / math.factorial(2 * k + 1)
    far = (np.cos(x * math.pi) - out) / where(near, 1, x)
    return grad * where(near, series * angle * math.pi, far)


_sinc = primitive(
    "sinc",
    np.sinc,
    _sinc_rule,
    doc="sin(pi * x) / (pi * x). Its derivative is (cos(pi * x) - sinc(x)) / x, and 0 at 0.",
    elementwise=True,
    fresh=True,
    tame=True,
)
implements(np.sinc)(lambda x: _sinc(x))

# Composites


def _cast(x: Array, dtype: np.dtype[Any]) -> Array:
    return x if x.dtype == dtype else astype(x, dtype=dtype)


def _in_floats(x: Array) -> Array:
    """x in the smallest float type that holds it, as a ufunc would take it."""
    return _cast(x, np.promote_types(x.dtype, np.float16))


implements(np.deg2rad, np.radians)(lambda x: _in_floats(x) * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: _in_floats(x) * (180 / math.pi))
implements(np.fabs)(lambda x: absolute(_in_floats(x)))
implements(np.conjugate, np.copy)(lambda x: x.copy())
implements(np.real)(lambda x: x)
implements(np.real_if_close)(lambda x, tol=100: x)
implements(np.divmod)(lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)))
implements(np.modf)(lambda x: (np.fmod(_in_floats(x), 1), np.trunc(_in_floats(x))))


@implements(np.float_power)
def float_power(a: Array, b: Array) -> Array:
    return power(in_float64(a), b if isinstance(b, int | float) else in_float64(b))


@implements(np.copysign)
def copysign(a: Array, b: Array) -> Array:
    dtype = np.copysign(values_of(a), values_of(b)).dtype
    size = absolute(_cast(as_array(a), dtype))
    return where(np.signbit(b), -size, size)


@implements(np.heaviside)
def heaviside(x: Array, at_zero: Array) -> Array:
    return where(x == 0, at_zero, np.heaviside(values_of(x), values_of(at_zero)))


@implements(np.ldexp)
def ldexp(x: Array, exponent: Array) -> Array:
    x, exponent = _in_floats(as_array(x)), values_of(exponent)
    one, half = x.dtype.type(1), np.floor_divide(exponent, 2)  # 2**exponent itself may overflow
    return x * np.ldexp(one, half) * np.ldexp(one, exponent - half)


@implements(np.frexp)
def frexp(x: Array) -> tuple[Array, Array]:
    # A symbol cannot call np.frexp, which has two results. log2 may round up to a whole number.
    size = np.abs(_in_floats(values_of(x)))
    size = np.where(np.isfinite(size) & (size > 0), size, 0.5)
    power_of_two = np.floor(np.log2(size)).astype(np.intc)
    exponent = power_of_two + (np.ldexp(size, -power_of_two) >= 1)
    return ldexp(x, -exponent), exponent


@implements(np.nextafter)
def nextafter(x: Array, toward: Array) -> Array:
    value = np.nextafter(values_of(x), values_of(toward))
    return where(np.isfinite(x), x + (value - values_of(x)), value)


@implements(np.nan_to_num)
def nan_to_num(x: Array, *, nan: Array = 0.0, posinf: Array = None, neginf: Array = None) -> Array:
    filled = np.nan_to_num(values_of(x), nan=nan, posinf=posinf, neginf=neginf)
    return where(np.isfinite(x), x, filled)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Array = 0) -> Array:
    conditions = [as_array(values_of(condition)) for condition in condlist]
    if len(conditions) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if any(condition.dtype != bool for condition in conditions):
        raise TypeError("each condition of select must be a boolean array")
    for condition, choice in zip(conditions[::-1], list(choicelist)[::-1], strict=True):
        default = where(condition, choice, default)
    return default


# The methods of ufuncs, such as np.subtract.outer(x, x) and np.add.reduce(x)


def _outer(function: np.ufunc, a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    return function(reshape(a, shape=a.shape + (1,) * b.ndim), b)


def _reduce(function: Callable[..., Array], x: Array, axis: Any = 0, keepdims: Any = False) -> Any:
    return function(x, None if x.ndim == 0 and axis == 0 else axis, keepdims=keepdims)


for _binary in vars(np).values():
    if isinstance(_binary, np.ufunc) and (_binary.nin, _binary.nout) == (2, 1):
        implements(_binary.outer)(functools.partial(_outer, _binary))
for _binary, _reduction in {
    np.add: functions.sum,
    np.multiply: functions.prod,
    np.maximum: functions.max,
    np.minimum: functions.min,
    np.logaddexp: functions.logsumexp,
}.items():
    implements(_binary.reduce)(functools.partial(_reduce, _reduction))
