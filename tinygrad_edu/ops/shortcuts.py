"""Quicker ways to the same results, where NumPy's usual way is slow on the shapes of a network.

There are no derivatives here, and nothing that is needed to understand them.
"""

import contextvars
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .op import Array, Recorder

# `QUIET.copy().run(f, x)` is f(x) under np.errstate(all="ignore"), at a tenth of the cost.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")

NARROW = 64  # columns
TALL = 64  # rows
SMALL = 20_000  # elements


def in_floats(f: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """f, with its input as floats (-x would wrap an unsigned integer), and no overflow warning."""

    @functools.wraps(f)
    def forward(x: Array) -> Array:
        if isinstance(x, Recorder):
            return f(x if x.dtype.kind == "f" else x * 1.0)  # type: ignore[attr-defined, operator]
        is_float = type(x) is np.ndarray and x.dtype.kind == "f"
        return QUIET.copy().run(f, x if is_float else np.multiply(x, 1.0))

    return forward


def suits_dot(a: Array, b: Array) -> bool:
    """`dot` starts sooner than `matmul`. It takes one element for a scalar, and drops 0 * inf."""
    arrays = type(a) is type(b) is np.ndarray
    return arrays and a.ndim <= 2 and b.ndim <= 2 and a.size > 1 and b.size > 1


def matmul(a: Array, b: Array) -> Array:
    if suits_dot(a, b):
        return a.dot(b)
    if type(a) is type(b) is np.ndarray and a.ndim > 2 and b.ndim == 2 and a.size:
        # NumPy would take a small product for each matrix of the batch, at twice the time.
        return np.matmul(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])
    return np.matmul(a, b)


def is_tall(x: Array, axis: Array, adds: bool) -> bool:
    """Whether this reduces one axis of a float matrix that has many short rows."""
    widest = NARROW if adds else NARROW // 2  # a maximum or minimum has to pay for a copy
    if x.ndim != 2 or len(x) < TALL or not 1 < x.shape[1] <= widest or x.dtype.char not in "fd":
        return False
    return type(x) is np.ndarray and axis in (0, 1, -1, (0,), (1,))


def reduce(ufunc: Any, x: Array, axis: Array, keepdims: bool) -> Array:
    """ufunc.reduce, which on a tall matrix spends its time starting one short loop per row."""
    if axis is None or not is_tall(x, axis, ufunc is np.add):
        return ufunc.reduce(x, axis, None, None, keepdims)
    down = axis in (0, (0,))
    if ufunc is np.add:
        ones = np.empty(x.shape[0 if down else 1], x.dtype)
        ones.fill(1)
        out = ones.dot(x) if down else x.dot(ones)
    else:
        out = ufunc.reduce(x.T.copy(), 1 if down else 0)
    return (out[None] if down else out[:, None]) if keepdims else out


def broadcast_to(x: Array, shape: tuple[int, ...]) -> Array:
    """np.broadcast_to takes longer to make its view than a small array takes to fill."""
    if math.prod(shape) > SMALL:
        return np.broadcast_to(x, shape)
    out = np.empty(shape, x.dtype)
    out[...] = x
    return out
