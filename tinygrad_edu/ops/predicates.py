"""Piecewise-constant ops. Their slope is zero, so their results stay outside the graph."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .op import Array, Op, Recorder

_FUNCTIONS: list[Callable[..., Any]] = [
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.bitwise_and, np.bitwise_or, np.invert, np.logical_and, np.logical_or, np.logical_not),
    *(np.sign, np.floor, np.ceil, np.rint, np.round, np.isnan, np.isinf, np.isfinite),
    *(np.argmax, np.argmin, np.argsort, np.nonzero, np.count_nonzero, np.all, np.any),
    *(np.isclose, np.allclose, np.array_equal, np.zeros_like, np.ones_like),
    *(np.trunc, np.fix, np.around, np.floor_divide, np.signbit, np.isposinf, np.isneginf),
    *(np.bitwise_xor, np.logical_xor, np.isin, np.searchsorted, np.digitize, np.argpartition),
    *(np.nanargmax, np.nanargmin, np.argwhere, np.flatnonzero, np.linalg.matrix_rank),
    *(np.imag, np.angle, np.isreal, np.iscomplex, np.isrealobj, np.iscomplexobj, np.result_type),
]
PREDICATES = {function: Op(function.__name__, function, vjps=None) for function in _FUNCTIONS}


def is_finite(x: Array) -> bool:
    """Whether every element is finite."""
    if type(x) is np.ndarray:
        # If a sum is finite, so is each term. Only if it is not, look at them one by one.
        total = sum(x.ravel().tolist()) if x.size <= 8 else np.vdot(x, x)
    elif isinstance(x, Recorder):
        return bool(all_finite(x))
    else:
        total = x if isinstance(x, float) else np.vdot(x, x)
    return math.isfinite(total) or bool(np.isfinite(x).all())


def _all_between(x: Array, low: float, high: float) -> bool:
    # argmin starts sooner than min, and it too stops at a NaN.
    return bool(x.size == 0 or (low <= x.item(x.argmin()) and x.item(x.argmax()) <= high))


# The safety checks are ops too, so that a compiled step makes the same checks as a plain one.
all_finite: Op = Op("all_finite", is_finite, vjps=None)
all_between = Op("all_between", _all_between, vjps=None)
