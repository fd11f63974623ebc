"""Ops that move elements about. Each rule moves the gradient back the same way."""

import enum
import math
from typing import Any

import numpy as np

from . import shortcuts
from .op import Op, Shape

astype: Op = Op(
    "astype",
    lambda x, dtype: np.array(x, dtype),
    vjps=[lambda grad, out, x, dtype: astype(grad, dtype=x.dtype)],
    elementwise=True,
    params={"dtype": np.dtype(np.float64)},
)
reshape: Op = Op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    vjps=[lambda grad, out, x, shape: reshape(grad, shape=x.shape)],
    shapes="reshape",
)


def _inverse(axes: Shape) -> Shape:
    return tuple(axes.index(axis) for axis in range(len(axes)))


transpose: Op = Op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    vjps=[lambda grad, out, x, axes: transpose(grad, axes=_inverse(axes))],
    shapes="transpose",
)


# The backward pass sums over broadcast axes for every op, which leaves this rule nothing to do.
broadcast_to = Op(
    "broadcast_to",
    shortcuts.broadcast_to,
    vjps=[lambda grad, out, x, shape: grad],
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


def _scatter_add(values: Any, *arrays: Any, key: Key, shape: Shape) -> Any:
    out = np.zeros(shape, values.dtype)
    if arrays:
        # An array may name an element twice, and `out[key] += values` would count it once.
        # np.add.at counts each, and is fastest on flat positions.
        positions = np.arange(math.prod(shape)).reshape(shape)[fill_key(key, arrays)]
        np.add.at(out.reshape(-1), positions.reshape(-1), values.reshape(-1))
    else:
        out[key] = values
    return out


gather: Op = Op(
    "gather",
    lambda x, *arrays, key: x[fill_key(key, arrays) if arrays else key],
    vjps=[lambda grad, out, x, *arrays, key: scatter_add(grad, *arrays, key=key, shape=x.shape)],
    shapes="index",
)
scatter_add: Op = Op(
    "scatter_add",
    _scatter_add,
    vjps=[lambda grad, out, values, *arrays, key, shape: gather(grad, *arrays, key=key)],
    shapes="scatter",
)


def along(axis: int, part: slice) -> Key:
    """The index that takes `part` of one axis, counted from the front."""
    return (*[slice(None)] * axis, part)


concatenate = Op(
    "concatenate",
    lambda a, b, axis: np.concatenate((a, b), axis),
    vjps=[
        lambda grad, out, a, b, axis: grad[along(axis, slice(None, a.shape[axis]))],
        lambda grad, out, a, b, axis: grad[along(axis, slice(a.shape[axis], None))],
    ],
    shapes="concatenate",
)

VIEWS = {reshape, transpose, gather}  # their results may share memory with their inputs
