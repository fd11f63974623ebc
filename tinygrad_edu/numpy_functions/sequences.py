"""Functions of a sequence: running sums, differences, integrals, convolution and interpolation."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import functions
from ..core.buffer import values_of
from ..core.functions import as_array, as_floats, axes_of
from ..ops.elementwise import where
from ..ops.op import Array, Op
from ..ops.structure import Slot, along, broadcast_to, concatenate, reshape, scatter_add
from .rearranging import flat, in_float64, moveaxis, part, pick, with_axis
from .registry import implements, primitive

UNIT = 1.0  # np.gradient's spacing, unless one is given


def _sums_from_the_end(x: Array, axis: int) -> Array:
    backwards = along(axis % x.ndim, slice(None, None, -1))
    return _cumsum(x[backwards], axis=axis)[backwards]


def _cumprod_rule(grad: Array, out: Array, x: Array, axis: int) -> Array:
    if type(grad) is type(x) is np.ndarray and np.all(np.abs(out) > np.finfo(out.dtype).tiny):
        return _sums_from_the_end(grad * out, axis) / x
    # That division fails at a zero. The gradient of x[i] is out[i - 1] * total[i], where total[i]
    # is grad[i] + x[i + 1] * total[i + 1]. Each round below doubles the terms that a total has.
    n, total, factor, span = x.shape[axis], grad, part(x, axis, 1, None), 1
    while span < n:
        longer = part(total, axis, -span) + factor * part(total, axis, span, None)
        total = concatenate(longer, part(total, axis, -span, None), axis=axis)
        factor, span = part(factor, axis, -span) * part(factor, axis, span, None), 2 * span
    rest = part(total, axis, 1, None) * part(out, axis, -1)
    return concatenate(part(total, axis, 1), rest, axis=axis)


_cumsum: Op = primitive(
    "cumsum",
    np.cumsum,
    lambda grad, out, x, axis: _sums_from_the_end(grad, axis),
    doc="The running sums. Its derivative gives each element the sum of the gradients from it on.",
    fresh=True,
    linear=True,
    shapes="axis",
)
_cumprod = primitive(
    "cumprod",
    np.cumprod,
    lambda grad, out, x, axis: _cumprod_rule(grad, out, x, axis % x.ndim),
    doc="The running products. The derivative of each for a factor is the product of its others.",
    fresh=True,
    shapes="axis",
)


@implements(np.cumsum)
def cumsum(x: Array, axis: int | None = None) -> Array:
    x, axis = with_axis(x if x.ndim else flat(x), axis)
    return _cumsum(x, axis=axis)


@implements(np.cumprod)
def cumprod(x: Array, axis: int | None = None) -> Array:
    x, axis = with_axis(x if x.ndim else flat(x), axis)
    return _cumprod(x, axis=axis)


def _accumulate(function: Callable[..., Array], x: Array, axis: int = 0) -> Array:
    if not x.ndim:
        raise TypeError("cannot accumulate on a scalar")
    return function(x, axis)


implements(np.add.accumulate)(functools.partial(_accumulate, cumsum))
implements(np.multiply.accumulate)(functools.partial(_accumulate, cumprod))


def _difference_rule(grad: Array, out: Array, x: Array, axis: int) -> Array:
    """Each element is added in the difference before it, and subtracted in the one after."""
    axis %= x.ndim
    if x.shape[axis] < 2:
        return np.zeros(x.shape, x.dtype)
    first, last = part(grad, axis, 1), part(grad, axis, -1, None)
    return concatenate(-first, part(grad, axis, -1) - part(grad, axis, 1, None), last, axis=axis)


_difference = primitive(
    "diff",
    lambda x, axis: part(x, axis, 1, None) - part(x, axis, -1),
    _difference_rule,
    doc="Each element less the one before. Its derivative is minus the gradient's differences.",
    fresh=True,
    linear=True,
    shapes=[(2, 3)],
    params={"axis": 1},
)


@implements(np.diff)
def diff(x: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Any:
    if n == 0:
        return x
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    x, axis = with_axis(x, axis)
    if prepend is not None or append is not None:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [as_array(y) for y in (prepend, x, append) if y is not None]
        x = concatenate(*[y if y.ndim else broadcast_to(y, shape=edge) for y in parts], axis=axis)
    for _ in range(n):
        x = (
            _difference(x, axis=axis)
            if x.dtype != bool
            else part(x, axis, 1, None) != part(x, axis, -1)
        )
    return x


def _steps(coordinates: Array, axis: int, ndim: int) -> Array:
    """The differences of coordinates, laid along an axis."""
    return reshape(diff(coordinates), shape=(-1,) + (1,) * (ndim - axis - 1))


def _central(f: Array, axis: int) -> Array:
    first, last = (_difference(part(f, axis, *end), axis=axis) for end in [(2,), (-2, None)])
    return concatenate(first, (part(f, axis, 2, None) - part(f, axis, -2)) / 2, last, axis=axis)


def _central_rule(grad: Array, out: Array, f: Array, axis: int) -> Array:
    """Inside, a slope is the mean of the differences on either side. At an end it is just one."""
    ends = part(grad, axis, 1), part(grad, axis, -1, None)
    shares = concatenate(ends[0], part(grad, axis, 1, -1) / 2, ends[1], axis=axis)
    return _difference_rule(part(shares, axis, -1) + part(shares, axis, 1, None), out, f, axis)


_unit_slopes = primitive(
    "gradient",
    _central,
    _central_rule,
    doc="Central differences, and one-sided ones at the ends. Its derivative is their transpose.",
    fresh=True,
    linear=True,
    shapes=[(2, 4)],
    params={"axis": 1},
)


def _slopes(f: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    """The slope at each point of the parabola through it and its two nearest points."""
    if f.shape[axis] <= edge_order:
        raise ValueError(f"np.gradient needs at least {edge_order + 1} elements along each axis")
    if np.ndim(spacing) == 0 and edge_order == 1:
        slopes = _unit_slopes(f, axis=axis)
        return slopes if spacing is UNIT else slopes / spacing
    if np.ndim(spacing) == 0:
        chords = diff(f, 1, axis) / spacing
        bend_left = bend_right = diff(chords, 1, axis) / 2
    else:
        if np.shape(spacing) != f.shape[axis : axis + 1]:
            raise ValueError("distances must be scalars, or match the length of their dimension")
        steps = _steps(as_floats(spacing), axis, f.ndim)
        chords = diff(f, 1, axis) / steps
        curvature = diff(chords, 1, axis) / (steps[:-1] + steps[1:])
        bend_left, bend_right = curvature * steps[:-1], curvature * steps[1:]
    first, last = part(chords, axis, 1), part(chords, axis, -1, None)
    if edge_order == 2:
        first, last = first - part(bend_left, axis, 1), last + part(bend_right, axis, -1, None)
    return concatenate(first, part(chords, axis, -1) + bend_left, last, axis=axis)


@implements(np.gradient)
def gradient(f: Array, *varargs: Array, axis: Any = None, edge_order: int = 1) -> Array:
    f = as_floats(f)
    axes, spacings = axes_of(f, axis), varargs or (UNIT,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order is 1 or 2, not {edge_order}")
    slopes = [_slopes(f, h, i, edge_order) for h, i in zip(spacings, axes, strict=True)]
    slopes = [y if y.dtype == f.dtype else y.astype(f.dtype) for y in slopes]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    y, positive_axis = with_axis(y, axis)
    if x is not None:
        x = as_array(x)
        dx = _steps(x, positive_axis, y.ndim) if x.ndim == 1 else diff(x, 1, axis)
    return functions.sum(dx * (part(y, axis, 1, None) + part(y, axis, -1)) / 2.0, axis)


def _convolve_rule(grad: Array, x: Array, other: Array, mode: str) -> Array:
    """Sliding `other` over x is undone by sliding it, reversed, over the gradient."""
    only_overlaps = mode == "full" or len(x) < len(other)
    return _convolve(grad, other[::-1], mode="valid" if only_overlaps else "full")


_convolve: Op = primitive(
    "convolve",
    np.convolve,
    lambda grad, out, a, v, mode: _convolve_rule(grad, a, v, mode),
    lambda grad, out, a, v, mode: _convolve_rule(grad, v, a, mode),
    doc="The convolution of two vectors. Its derivative correlates the gradient with the other.",
    fresh=True,
    linear=True,
    shapes="(m),(n)",
    params={"mode": "full"},
)


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    a, v = (x if x.ndim else flat(x) for x in map(as_array, (a, v)))
    if mode in ("full", "valid"):
        return _convolve(a, v, mode=mode)
    if mode != "same":
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    start = (min(len(a), len(v)) - 1) // 2
    return part(_convolve(a, v, mode="full"), 0, start, start + max(len(a), len(v)))


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = as_array(a), as_array(v)
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError(f"correlate takes two vectors, not shapes {a.shape} and {v.shape}")
    if mode == "same" and len(a) < len(v):  # NumPy swaps them, which moves the middle
        return correlate(v, a, mode)[::-1]
    return convolve(a, v[::-1], mode)


@implements(np.interp)
@np.errstate(invalid="ignore")
def interp(x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None) -> Array:
    x, xp, fp = map(in_float64, (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be vectors of the same length, with at least one element")
    knots, last = values_of(xp), len(xp) - 1
    i = np.clip(np.searchsorted(knots, values_of(x), side="right") - 1, 0, max(last - 1, 0))
    j = np.minimum(i + 1, last)
    start, low, high = pick(xp, 0, i), pick(fp, 0, i), pick(fp, 0, j)
    width = pick(xp, 0, j) - start
    is_jump = width == 0  # the last two knots coincide, or there is only one
    inside = where(is_jump, high, (high - low) / where(is_jump, 1, width) * (x - start) + low)
    if not np.all(np.isfinite(fp)):  # as in a table of logarithms; the line above gives NaN there
        limit = where(x == start, low, where(x == pick(xp, 0, j), high, low + high))
        inside = where(np.isnan(inside) & ~np.isnan(x), limit, inside)
    below = where(x < knots[0], fp[0] if left is None else left, inside)
    return where(x > knots[-1], fp[-1] if right is None else right, below)


@implements(np.polyval)
def polyval(p: Any, x: Array) -> Array:
    x = as_array(x)
    coefficients = p if isinstance(p, list | tuple) else as_array(p)  # a list may hold Tensors
    total = np.zeros(x.shape, x.dtype)
    for coefficient in coefficients:
        total = total * x + as_array(coefficient)
    return total


@implements(np.vander)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


@implements(np.linspace)
def linspace(start: Array, stop: Array, num: int = 50, endpoint: bool = True, axis: int = 0) -> Any:
    width = as_floats(stop - start)
    share = np.linspace(0, 1, operator.index(num), endpoint, dtype=width.dtype)
    share = share.reshape((-1,) + (1,) * width.ndim)
    points = start * (1 - share) + stop * share
    return moveaxis(points, 0, normalize_axis_index(axis, points.ndim)) if axis else points


@implements(np.bincount)
def bincount(x: Array, weights: Array = None, minlength: int = 0) -> Array:
    counts = np.bincount(values_of(x), minlength=minlength)
    if weights is None:
        return counts
    if np.shape(weights) != np.shape(x):
        raise ValueError("The weights and list don't have the same length.")
    bins = as_array(values_of(x)).astype(np.intp)
    return scatter_add(in_float64(weights), bins, key=(Slot.ARRAY,), shape=counts.shape)
