"""Functions that only move elements. Few need a rule, since indexing has one.

The general way is `by_position`: let NumPy's own function move the numbers 0, 1, 2... in place of
the elements, and index by the result. Where slices or a new shape will do, they are quicker.
Three common functions are ops, which is quicker still.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from .. import nested
from ..core import functions
from ..core.buffer import values_of
from ..core.functions import as_array, as_floats, axes_of, shape_only
from ..ops import reductions
from ..ops.elementwise import where
from ..ops.op import Array, Op, Shape
from ..ops.structure import (
    Slot,
    along,
    broadcast_to,
    concatenate,
    gather,
    reshape,
    scatter_add,
    transpose,
)  # fmt: skip
from ..ops.windows import windows
from .registry import implements, primitive

Function = Callable[..., Array]


def flat(x: Array) -> Array:
    """The elements along one axis."""
    return x if x.ndim == 1 else reshape(x, shape=(x.size,))


def in_float64(x: Array) -> Array:
    """For the functions that NumPy computes in float64, whatever it is given."""
    x = as_floats(x)
    return x if x.dtype == np.float64 else x.astype(np.float64)


def with_axis(x: Array, axis: int | None) -> tuple[Array, int]:
    """An array and one of its axes, counted from the front. An axis of None flattens it."""
    x = as_array(x)
    return (flat(x), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def part(x: Array, axis: int, *bounds: int | None) -> Array:
    """x[start:stop:step] along one axis."""
    return gather(x, key=along(axis % x.ndim, slice(*bounds)))


def pick(x: Array, axis: int, positions: Array) -> Array:
    """x[positions] along one axis."""
    return gather(x, positions, key=(*[slice(None)] * axis, Slot.ARRAY))


def by_position(move: Function, *sources: Any) -> Array:
    """move(*sources), for a function that only copies their elements. Lists hold more sources."""
    leaves, rebuild = nested.flatten(sources)
    arrays, numbered, start = [as_array(x) for x in leaves.values()], [], 0
    for x in arrays:
        numbered.append(np.arange(start, start + x.size).reshape(x.shape))
        start += x.size
    pool = concatenate(*map(flat, arrays), axis=0) if len(arrays) > 1 else flat(arrays[0])
    return pick(pool, 0, move(*rebuild(numbered)))


implements(np.block)(lambda arrays: by_position(np.block, arrays))
implements(np.resize)(lambda a, new_shape: by_position(lambda a: np.resize(a, new_shape), a))


@implements(np.insert)
def insert(x: Array, obj: Array, values: Array, axis: int | None = None) -> Array:
    x = as_array(x)
    new = functions.astype(values, x.dtype)
    return by_position(lambda x, new: np.insert(x, values_of(obj), new, axis), x, new)


@implements(np.choose)
def choose(a: Array, choices: Any, mode: Any = "raise") -> Array:
    options = [as_array(x) for x in choices]
    return by_position(lambda *options: np.choose(values_of(a), options, mode=mode), *options)


# Along one axis, only that axis has to be numbered.


@implements(np.take)
def take(x: Array, indices: Array, axis: int | None = None, mode: Any = "raise") -> Array:
    x, axis = with_axis(x, axis)
    return pick(x, axis, np.take(np.arange(x.shape[axis]), values_of(indices), mode=mode))


@implements(np.delete)
def delete(x: Array, obj: Array, axis: int | None = None) -> Array:
    x, axis = with_axis(x, axis)
    return pick(x, axis, np.delete(np.arange(x.shape[axis]), values_of(obj)))


@implements(np.compress)
def compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    a, axis = with_axis(a, axis)
    return pick(a, axis, np.compress(values_of(condition), np.arange(a.shape[axis])))


implements(np.extract)(lambda condition, arr: compress(flat(as_array(condition)), arr))


@implements(np.take_along_axis)
def take_along_axis(x: Array, indices: Array, axis: int | None = -1) -> Array:
    (x, axis), indices = with_axis(x, axis), as_array(indices)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key = [  # on every other axis, an element keeps its place
        indices if i == axis else np.arange(n).reshape(n, *[1] * (x.ndim - i - 1))
        for i, n in enumerate(x.shape)
    ]
    return gather(x, *key, key=(Slot.ARRAY,) * x.ndim)


def _sum_of_repeats(grad: Array, out: Array, x: Array, repeats: int, axis: int) -> Array:
    runs = grad.reshape(*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :])
    return reductions.sum(runs, axis=axis + 1, keepdims=False)


_repeat = primitive(
    "repeat",
    lambda x, repeats, axis: np.repeat(x, repeats, axis),
    _sum_of_repeats,
    doc="Each element several times. Its derivative sums the gradient over the repeats.",
    fresh=True,
    moves=True,
    shapes=[(2, 3)],
    params={"repeats": 2, "axis": 1},
)


@implements(np.repeat)
def repeat(x: Array, repeats: Array, axis: int | None = None) -> Array:
    x, axis = with_axis(x, axis)
    if type(repeats) is not int or repeats < 0:
        return pick(x, axis, np.repeat(np.arange(x.shape[axis]), values_of(repeats)))
    return _repeat(x, repeats=repeats, axis=axis)


@implements(np.tile)
def tile(x: Array, reps: Any) -> Array:
    x, counts = as_array(x), [*map(operator.index, reps if np.ndim(reps) else [reps])]
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip([1] * (x.ndim - len(counts)) + counts, shape, strict=True))
    spaced = reshape(x, shape=tuple(length for n in shape for length in (1, n)))
    copies = broadcast_to(spaced, shape=tuple(length for pair in pairs for length in pair))
    return reshape(copies, shape=tuple(count * n for count, n in pairs))


@implements(np.flip)
def flip(x: Array, axis: Any = None) -> Array:
    axes = axes_of(x, axis)
    return gather(x, key=tuple(slice(None, None, -1 if i in axes else None) for i in range(x.ndim)))


implements(np.flipud)(lambda x: flip(x, 0))
implements(np.fliplr)(lambda x: flip(x, 1))


@implements(np.rot90)
def rot90(x: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    np.rot90(shape_only(x), k, axes)  # for its errors
    flipped = flip(x, [(), axes[1], axes, axes[0]][k % 4])
    return functions.swapaxes(flipped, *axes) if k % 2 else flipped


def _rolled(x: Array, shift: int, axis: int) -> Array:
    cut = -shift % (x.shape[axis] or 1)
    return concatenate(part(x, axis, cut, None), part(x, axis, cut), axis=axis)


_roll: Op = primitive(
    "roll",
    _rolled,
    lambda grad, out, x, shift, axis: _roll(grad, shift=-shift, axis=axis),
    doc="x, shifted round one axis. Its derivative shifts the gradient back.",
    fresh=True,
    moves=True,
    shapes=[(2, 3)],
    params={"shift": 1, "axis": 1},
)


@implements(np.roll)
def roll(x: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None and x.ndim != 1:
        return reshape(roll(flat(x), shift), shape=x.shape)
    for step, i in np.broadcast(values_of(shift), 0 if axis is None else axis):
        x = _roll(x, shift=int(step), axis=normalize_axis_index(i, x.ndim))
    return x


def _by_halves(sign: int, x: Array, axes: Any = None) -> Array:
    axes = axes_of(x, axes)
    return roll(x, [sign * (x.shape[i] // 2) for i in axes], axes)


implements(np.fft.fftshift)(functools.partial(_by_halves, 1))
implements(np.fft.ifftshift)(functools.partial(_by_halves, -1))


def _split(split: Function, x: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x, axis = with_axis(x, axis)
    runs = split(np.arange(x.shape[axis]), values_of(indices_or_sections))
    bounds = [(int(run[0]), int(run[-1]) + 1) if len(run) else (0, 0) for run in runs]
    return [part(x, axis, *pair) for pair in bounds]


def _split_along(axis: int, least_ndim: int, x: Array, indices_or_sections: Any) -> list[Array]:
    if x.ndim < least_ndim:
        raise ValueError(f"this split only works on arrays of {least_ndim} or more dimensions")
    return _split(np.split, x, indices_or_sections, min(axis, x.ndim - 1))


implements(np.split)(functools.partial(_split, np.split))
implements(np.array_split)(functools.partial(_split, np.array_split))
implements(np.vsplit)(functools.partial(_split_along, 0, 2))
implements(np.hsplit)(functools.partial(_split_along, 1, 1))
implements(np.dsplit)(functools.partial(_split_along, 2, 3))

# New shapes and orders of axes. An empty array whose axis i has length i shows where each goes.


@implements(np.moveaxis)
def moveaxis(x: Array, source: Any, destination: Any) -> Array:
    return transpose(x, axes=np.moveaxis(np.empty(range(x.ndim)), source, destination).shape)


@implements(np.rollaxis)
def rollaxis(x: Array, axis: int, start: int = 0) -> Array:
    return transpose(x, axes=np.rollaxis(np.empty(range(x.ndim)), axis, start).shape)


if hasattr(np, "unstack"):  # NumPy 2.1 added it
    implements(np.unstack)(lambda x, *, axis=0: tuple(moveaxis(x, axis, 0)))
implements(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x: x.mT)


def _at_least(widen: Function, *arrays: Array) -> Array:
    results = [reshape(x, shape=widen(shape_only(x)).shape) for x in map(as_array, arrays)]
    return results[0] if len(results) == 1 else tuple(results)


for _widen in np.atleast_1d, np.atleast_2d, np.atleast_3d:
    implements(_widen)(functools.partial(_at_least, _widen))


@implements(np.broadcast_arrays)
def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(broadcast_to(as_array(x), shape=shape) for x in arrays)


@implements(np.meshgrid)
def meshgrid(*xi: Array, sparse: bool = False, indexing: Any = "xy") -> tuple[Array, ...]:
    lines = np.meshgrid(*map(shape_only, xi), sparse=True, indexing=indexing)
    grids = [reshape(as_array(x).copy(), shape=y.shape) for x, y in zip(xi, lines, strict=True)]
    return tuple(grids) if sparse else broadcast_arrays(*grids)


@implements(np.full_like)
def full_like(a: Array, fill_value: Array) -> Array:
    return functions.broadcast_to(functions.astype(fill_value, a.dtype), a.shape)


# Joining

implements(np.append)(lambda arr, values, axis=None: functions.concatenate([arr, values], axis))
implements(np.dstack)(lambda tup: concatenate(*[_at_least(np.atleast_3d, x) for x in tup], axis=2))


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    arrays = map(as_array, tup)
    return concatenate(*[x if x.ndim > 1 else reshape(x, shape=(-1, 1)) for x in arrays], axis=1)


@implements(np.pad)
def pad(x: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Array:
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    if mode == "constant":
        key = tuple(slice(low, low + n) for (low, _), n in zip(widths.tolist(), x.shape))  # noqa: B905
        padded = scatter_add(x, key=key, shape=tuple((widths.sum(1) + x.shape).tolist()))
        if constant_values is None or not np.any(constant_values):
            return padded
        return padded + np.pad(np.zeros(x.shape, x.dtype), widths, constant_values=constant_values)
    if mode not in ("edge", "reflect", "symmetric", "wrap") or constant_values is not None:
        raise ValueError(
            "np.pad on a Tensor takes mode='constant', which alone has constant_values, or 'edge', "
            f"'reflect', 'symmetric' or 'wrap'; it got mode={mode!r}"
        )
    for axis, width in enumerate(widths):
        if width.any() or axis == 0:  # the result is always a copy
            x = pick(x, axis, np.pad(np.arange(x.shape[axis]), width, mode))
    return x


# Diagonals and triangles


def onto_diagonal(values: Array, shape: Shape, offset: int) -> Array:
    """Zeros, with the values on a diagonal of the last two axes."""
    *batch, rows, columns = shape
    start = offset if offset >= 0 else -offset * columns  # in a matrix that has been flattened
    places = slice(start, start + values.shape[-1] * (columns + 1), columns + 1)
    return scatter_add(values, key=(..., places), shape=(*batch, rows * columns)).reshape(shape)


_diagonal = primitive(
    "diagonal",
    lambda x, offset: np.diagonal(x, offset, -2, -1),
    lambda grad, out, x, offset: onto_diagonal(grad, x.shape, offset),
    doc="A diagonal of the last two axes. Its derivative puts the gradient on that diagonal.",
    moves=True,
    selects=True,
    shapes="(m,n)",
    params={"offset": 0},
)


@implements(np.diagonal)
def diagonal(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return _diagonal(with_last_axes(x, axis1, axis2), offset=operator.index(offset))


def with_last_axes(x: Array, *axes: int) -> Array:
    """x with these axes moved to the end."""
    ndim = x.ndim
    if axes == tuple(range(ndim))[-len(axes) :]:
        return x
    axes = normalize_axis_tuple(axes, ndim)
    order = (*[i for i in range(ndim) if i not in axes], *axes)
    return x if order == tuple(range(ndim)) else transpose(x, axes=order)


@implements(np.diagflat)
def diagflat(x: Array, k: int = 0) -> Array:
    return onto_diagonal(flat(x), (x.size + abs(k),) * 2, k)


@implements(np.diag)
def diag(x: Array, k: int = 0) -> Array:
    if x.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


implements(np.linalg.diagonal)(lambda x, *, offset=0: diagonal(x, offset, -2, -1))


def _up_to_diagonal(x: Array, k: int) -> Array:
    if not x.ndim:
        raise TypeError("a triangle is part of a matrix, and this is one number")
    return np.tri(x.shape[-2:][0], x.shape[-1], k, dtype=bool)  # a vector stands for every row


implements(np.tril)(lambda x, k=0: where(_up_to_diagonal(x, k), x, False))
implements(np.triu)(lambda x, k=0: where(_up_to_diagonal(x, k - 1), False, x))


@implements(sliding_window_view)
def sliding_windows(x: Array, window_shape: Any, axis: Any = None) -> Array:
    sliding_window_view(shape_only(x), window_shape, axis)  # for its errors
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, None, True)
    for width, i in zip(np.atleast_1d(window_shape).tolist(), axes, strict=True):
        # The op slides along the first axis, and puts the place within a window before that.
        runs = windows(moveaxis(x, i, 0) if i else x, size=(width,), stride=(1,), dilation=(1,))
        x = moveaxis(runs, (0, 1), (-1, i))
    return x
