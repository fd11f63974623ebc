"""Ops that move elements about. Each rule moves the gradient back the same way."""

import enum
import itertools
from typing import Any

import numpy as np

from . import shortcuts
from .op import Array, Op, Shape

astype: Op = Op(
    "astype",
    lambda x, dtype: np.array(x, dtype),
    vjps=[lambda grad, out, x, dtype: astype(grad, dtype=x.dtype)],
    doc="A copy of x with another dtype. Its derivative is 1.",
    elementwise=True,
    fresh=True,
    linear=True,
    params={"dtype": np.dtype(np.float64)},
)
reshape: Op = Op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    vjps=[lambda grad, out, x, shape: reshape(grad, shape=x.shape)],
    doc="The same elements in another shape. Its derivative reshapes the gradient back.",
    view=True,
    moves=True,
    shapes="reshape",
)


def _inverse(axes: Shape) -> Shape:
    return tuple(axes.index(axis) for axis in range(len(axes)))


transpose: Op = Op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    vjps=[lambda grad, out, x, axes: transpose(grad, axes=_inverse(axes))],
    doc="x with its axes in another order. Its derivative puts the gradient's back.",
    view=True,
    moves=True,
    shapes="transpose",
)


# The backward pass sums over broadcast axes for every op, which leaves this rule nothing to do.
broadcast_to = Op(
    "broadcast_to",
    shortcuts.broadcast_to,
    vjps=[lambda grad, out, x, shape: grad],
    doc="x, repeated to fill a shape. Its derivative sums over the repeats.",
    moves=True,
    shapes="broadcast_to",
)

# Indexing. Index arrays are inputs like any other, so they are recorded like any other. `key` is
# the rest of the index, with a slot where each array belongs.


class Slot(enum.Enum):
    ARRAY = "array"


Key = tuple[Any, ...]  # of integers, slices, None, ... and slots


def fill_key(key: Key, arrays: tuple[Any, ...]) -> Key:
    """Put the index arrays back into their slots."""
    remaining = iter(arrays)
    return tuple([next(remaining) if part is Slot.ARRAY else part for part in key])


def _add_at(out: Array, key: Key, arrays: tuple[Array, ...], values: Array) -> None:
    if not arrays:
        out[key] += values
    elif out.size > 16 * values.size:
        # An array may name an element twice, and `out[key] += values` would count it once.
        np.add.at(out, fill_key(key, arrays), values)
    else:  # the same, and faster where it is cheap to number every element
        positions = np.arange(out.size).reshape(out.shape)[fill_key(key, arrays)]
        np.add.at(out.reshape(-1), positions.reshape(-1), values.reshape(-1))


def _scatter_add(values: Array, *arrays: Array, key: Key, shape: Shape) -> Array:
    out = np.zeros(shape, values.dtype)
    if arrays:
        _add_at(out, key, arrays, values)
    else:
        out[key] = values
    return out


class Scattered:
    """A sum of `scatter_add`s, put off until the backward pass needs it as one array.

    Done at once, each x[i] of a loop over the rows would fill an array the size of x with zeros.
    """

    __array_ufunc__ = None  # so that `array + self` comes to __radd__

    def __init__(self, shape: Shape, terms: tuple[Any, ...]) -> None:
        self.shape = shape
        self.terms = terms  # (key, arrays, values) for one index, or else two things to add

    def __add__(self, other: Array) -> Array:
        if isinstance(other, Scattered):
            return Scattered(self.shape, (self, other))
        # Add a dense gradient now: deferring it would keep every such array in memory.
        return self.array() + other

    def __radd__(self, other: Array) -> Array:
        plain = type(other) is np.ndarray
        return Scattered(self.shape, (other, self)) if plain else other + self.array()

    def array(self) -> Array:
        """The sum."""
        parts, stack = [], [self]
        while stack:
            x: Any = stack.pop()
            if not isinstance(x, Scattered):
                parts.append(((...,), (), x))
            elif len(x.terms) == 3:
                parts.append(x.terms)
            else:
                stack += reversed(x.terms)
        out = np.zeros(self.shape, np.result_type(*{values.dtype for *_, values in parts}))
        for key, arrays, values in parts:
            _add_at(out, key, arrays, values)
        return out


def _gather_backward(grad: Array, out: Array, x: Array, *arrays: Array, key: Key) -> list[Array]:
    """The rule of `gather`, put off if it would mostly write zeros."""
    plain = type(x) is np.ndarray and type(grad) in (np.ndarray, np.float64, np.float32)
    if plain and x.size > 1000 and grad.size * 4 <= x.size:
        return [Scattered(x.shape, (key, arrays, grad))]
    return [gather.vjps[0](grad, out, x, *arrays, key=key)]  # type: ignore[index, misc]


gather: Op = Op(
    "gather",
    lambda x, *arrays, key: x[fill_key(key, arrays) if arrays else key],
    vjps=[lambda grad, out, x, *arrays, key: scatter_add(grad, *arrays, key=key, shape=x.shape)],
    backward=_gather_backward,
    doc="x[key]. Its derivative adds each gradient at the place that its element came from.",
    view=True,
    moves=True,
    selects=True,
    shapes="index",
)
scatter_add: Op = Op(
    "scatter_add",
    _scatter_add,
    vjps=[lambda grad, out, values, *arrays, key, shape: gather(grad, *arrays, key=key)],
    doc="Zeros, with each value added at its index. Its derivative is grad[key].",
    fresh=True,
    linear=True,
    shapes="scatter",
)


def along(axis: int, part: slice) -> Key:
    """The index that takes `part` of one axis, counted from the front."""
    return (*[slice(None)] * axis, part)


def _split(grad: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    ends = [None, *itertools.accumulate(x.shape[axis] for x in parts[:-1]), None]
    return [grad[along(axis, slice(*bounds))] for bounds in itertools.pairwise(ends)]


concatenate = Op(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    backward=_split,
    doc="The inputs, joined along an axis. Its derivative gives each its slice of the gradient.",
    fresh=True,
    moves=True,
    shapes="concatenate",
)
