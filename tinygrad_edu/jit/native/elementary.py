"""exp, log and their kin, as straight lines of arithmetic that are good to a few ulp.

A call into the C library would stop a loop from being vectorised. These are inlined, and have no
branches, so they run on a whole vector at once.
"""

import math
from typing import Any

import numpy as np

from .intrinsics import (
    copysign,
    exponent,
    floor,
    multiply_add,
    polynomial,
    power_of_two,
    rint,
    where,
)
from .machine import inlined


def functions(real: Any) -> dict[str, Any]:
    """The functions for one type, np.float32 or np.float64. Each constant has that type."""
    double = real is np.float64
    zero, half, one, two, inf, nan = map(real, (0, 0.5, 1, 2, np.inf, np.nan))
    root_2, log2_e = real(math.sqrt(2)), real(1 / math.log(2))
    # log(2) in two parts. The first is short enough for k * ln2_high to be exact.
    ln2_high, ln2_low = real(0.693145751953125), real(1.42860682030941723212e-6)
    saturated = real(750 if double else 105)  # beyond ±this, exp is 0 or inf
    flat = real(20)  # beyond ±this, tanh is ±1
    lift = real(64)

    # Taylor series, with as many terms as the type can tell apart.
    exp_series = polynomial([1 / math.factorial(n) for n in range(2, 14 if double else 8)])
    log_series = polynomial([2 / n for n in range(3, 23 if double else 11, 2)])

    @inlined
    def remainder_expm1(x: Any, k: Any) -> Any:
        """exp(r) - 1, where r = x - k * log(2) lies within ±0.35."""
        r = multiply_add(k, -ln2_low, multiply_add(k, -ln2_high, x))
        return multiply_add(r * r, exp_series(r), r)

    def exp(x: Any) -> Any:
        """exp(x) = exp(r) * 2**k, scaled in two steps so that it can end up subnormal or inf."""
        x = where(x < -saturated, -saturated, where(x > saturated, saturated, x))
        k = rint(x * log2_e)
        part = floor(k * half)
        return (one + remainder_expm1(x, k)) * power_of_two(part) * power_of_two(k - part)

    def tanh(x: Any) -> Any:
        """tanh(x) = e / (e + 2) for e = exp(2x) - 1, a form in which nothing cancels."""
        y = two * where(abs(x) > flat, flat, abs(x))
        k = rint(y * log2_e)
        scale = power_of_two(k)
        e = multiply_add(scale, remainder_expm1(y, k), scale - one)
        return copysign(e / (e + two), x)

    @inlined
    def log_of_sum(x: Any, tiny: Any) -> Any:
        """log(x + tiny) = k * log(2) + log(1 + f), where 1 + f lies between √½ and √2."""
        shift = where(x < two, lift, -lift)  # away from the subnormal and the largest numbers
        shifted = x * power_of_two(shift)
        k = exponent(shifted * root_2)
        scale = power_of_two(-k)
        f = (shifted * scale - one) + tiny * power_of_two(shift) * scale
        # log(1 + f) = 2 * (s + s**3 / 3 + s**5 / 5 + ...) for s = f / (2 + f), and 2s = f - s * f.
        s = f / (two + f)
        small = multiply_add(s, multiply_add(s * s, log_series(s * s), -f), f)
        result = multiply_add(k - shift, ln2_high, multiply_add(k - shift, ln2_low, small))
        return where(x > zero, where(x < inf, result, inf), where(x == zero, -inf, nan))

    def log(x: Any) -> Any:
        return log_of_sum(x, zero)

    def log1p(x: Any) -> Any:
        rounded = one + x
        return copysign(log_of_sum(rounded, x - (rounded - one)), x)

    def sign(x: Any) -> Any:
        return where(x > zero, one, where(x < zero, -one, abs(x)))

    return {function.__name__: function for function in (exp, tanh, log, log1p, sign)}


_SINGLE, _DOUBLE = functions(np.float32), functions(np.float64)
FUNCTIONS = {name: inlined(_DOUBLE[name], float32=_SINGLE[name]) for name in _DOUBLE}
