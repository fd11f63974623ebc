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

# glibc returns freed memory to the system, and a training step then pays to fault it in again. It
# keeps up to twice the largest block that was ever freed, to a limit of 32 MB. So free one such
# block, which is never touched. See M_MMAP_THRESHOLD in mallopt(3).
np.empty(31 << 20, np.uint8)

NARROW = 64  # columns
TALL = 64  # rows
SMALL = 20_000  # elements
BLOCK = 512  # terms of a sum


def in_floats(f: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """f, with its input as floats (-x would wrap an unsigned integer), and no overflow warning."""

    @functools.wraps(f)
    def forward(x: Array) -> Array:
        if isinstance(x, Recorder):
            return f(x if x.dtype.kind == "f" else x * 1.0)  # type: ignore[attr-defined, operator]
        is_float = type(x) is np.ndarray and x.dtype.kind == "f"
        return QUIET.copy().run(f, x if is_float else np.multiply(x, 1.0))

    return forward


def at_least_zero(x: Array) -> Array:
    """np.maximum(x, 0), which with a number as one operand does not use vector instructions."""
    if type(x) is np.ndarray and x.size > 2000 and x.dtype.char in "fd":
        return x.clip(0, np.inf)
    return np.maximum(x, 0)


def zero_unless(mask: Array, x: Array) -> Array:
    """np.where(mask, x, 0), which on a large, random mask spends its time on wrong guesses."""
    if type(mask) is type(x) is np.ndarray and mask.size > 1000 and x.dtype.char in "fd":
        return (x.view(f"i{x.itemsize}") * mask).view(x.dtype)  # as integers, so NaN * 0 is 0
    return np.where(mask, x, 0)


def suits_dot(a: Array, b: Array) -> bool:
    """`dot` starts sooner than `matmul`. It takes one element for a scalar, and drops 0 * inf."""
    arrays = type(a) is type(b) is np.ndarray
    if not (arrays and a.ndim <= 2 and b.ndim <= 2 and a.size > 1 and b.size > 1):
        return False
    # It also clears its result first, which shows on a large one. But `matmul` is slow on vectors.
    return bool(a.size + b.size <= SMALL or min(a.ndim, b.ndim, *a.shape, *b.shape) == 1)


def matmul(a: Array, b: Array) -> Array:
    """np.matmul(a, b)."""
    if suits_dot(a, b):
        return a.dot(b)
    if type(a) is type(b) is np.ndarray and a.ndim > 2 and b.ndim == 2 and a.size:
        # NumPy would take a small product for each matrix of the batch, at twice the time.
        return np.matmul(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])
    return _in_blocks(a, b) if _has_few_long_sums(a, b) else np.matmul(a, b)


def _has_few_long_sums(a: Array, b: Array) -> bool:
    """As a small layer's gradient has, over a long batch."""
    if not (type(a) is type(b) is np.ndarray and a.ndim == b.ndim == 2 and a.shape[1] == len(b)):
        return False
    sums, terms = len(a) * b.shape[1], len(b)
    return sums < 2000 and terms >= 8 * BLOCK and sums * terms > 2e6 and a.dtype.char in "fd"


def _in_blocks(a: Array, b: Array) -> Array:
    """a @ b as a sum of small products, on which BLAS is several times as fast."""
    n = len(b) // BLOCK * BLOCK
    left, right = a[:, :n].reshape(len(a), -1, BLOCK), b[:n].reshape(-1, BLOCK, b.shape[1])
    return (left.swapaxes(0, 1) @ right).sum(0) + a[:, n:] @ b[n:]


def _as_matrix(x: Array, axis: Any, adds: bool) -> tuple[Array, bool] | None:
    """x as a float matrix of many short rows, and whether `axis` runs down it; or None."""
    if x.size < 2 * TALL or x.ndim < 2 or type(x) is not np.ndarray or x.dtype.char not in "fd":
        return None
    last, columns = x.ndim - 1, x.shape[-1]
    down = axis == tuple(range(last)) or (last == 1 and axis == 0)
    widest = NARROW if adds else NARROW // 2  # a maximum or minimum has to pay for a copy
    if not (down or axis in (-1, last, (last,))) or not 1 < columns <= min(widest, x.size // TALL):
        return None
    if last == 1:
        return x, down
    return (x.reshape(-1, columns), down) if x.flags.c_contiguous else None


def is_tall(x: Array, axis: Any, adds: bool) -> bool:
    """Whether this reduces many short rows, each on its own or all onto one."""
    return _as_matrix(x, axis, adds) is not None


def reduce(ufunc: Any, x: Array, axis: Any, keepdims: bool) -> Array:
    """ufunc.reduce, which on a tall matrix spends its time starting one short loop per row."""
    if axis is None or (tall := _as_matrix(x, axis, ufunc is np.add)) is None:
        return ufunc.reduce(x, axis, None, None, keepdims)
    matrix, down = tall
    if ufunc is np.add:
        ones = np.empty(matrix.shape[0 if down else 1], x.dtype)
        ones.fill(1)
        out = ones.dot(matrix) if down else matrix.dot(ones)
    else:
        out = ufunc.reduce(matrix.T.copy(), 1 if down else 0)
    if down:
        return out.reshape((1,) * (x.ndim - 1) + out.shape) if keepdims else out
    return out.reshape(x.shape[:-1] + (1,) * keepdims)


def broadcast_to(x: Array, shape: tuple[int, ...]) -> Array:
    """np.broadcast_to takes longer to make its view than a small array takes to fill."""
    if math.prod(shape) > SMALL:
        return np.broadcast_to(x, shape)
    out = np.empty(shape, x.dtype)
    out[...] = x
    return out
