"""Norms of every order, for vectors and for matrices."""

from typing import Any

import numpy as np

from ..core import functions
from ..core.buffer import values_of
from ..core.functions import as_floats, axes_of
from ..ops.elementwise import absolute, where
from ..ops.op import Array, Shape
from ..ops.structure import reshape
from .decompositions import is_zero, svdvals
from .rearranging import with_last_axes
from .registry import implements


def _of_vectors(x: Array, order: Any, axes: Shape) -> Array:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order == 2 or (order > 0 and not x.size):
        return functions.norm(x, None, axes)
    if order == 0:  # a count, whose slope is 0
        return functions.sum(where(False, x, x != 0), axes)
    sizes = absolute(x)
    if order in (1, np.inf, -np.inf):
        reduction = functions.sum if order == 1 else functions.max if order > 0 else functions.min
        return reduction(sizes, axes)
    # Measure in units of the element that counts most, so that no power overflows. If that is 0,
    # so is the norm, and its slope is taken as 0.
    unit = (np.max if order > 0 else np.min)(values_of(sizes), axes, keepdims=True)
    vanishes = unit == 0
    unit = np.where(vanishes | np.isinf(unit), 1, unit)
    total = functions.sum(where(vanishes, 1, sizes / unit) ** float(order), axes)
    return total ** (1 / float(order)) * np.where(vanishes, 0, unit).reshape(total.shape)


def _of_matrices(x: Array, order: Any, axes: Shape) -> Array:
    if order in ("fro", "f"):
        return functions.norm(x, None, axes)
    x = with_last_axes(x, *axes)
    if order in (2, -2, "nuc"):
        sizes = svdvals(x)
        # As with abs, the slope at 0 is taken as 0.
        sizes = where(is_zero(sizes), values_of(sizes), sizes)
    elif order in (1, -1, np.inf, -np.inf):
        sizes = functions.sum(absolute(x), -2 if abs(order) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    reduction = functions.sum if order == "nuc" else functions.max if order > 0 else functions.min
    return reduction(sizes, -1)


def _with_axes_kept(result: Array, x: Array, axes: Shape) -> Array:
    return reshape(result, shape=tuple(1 if i in axes else n for i, n in enumerate(x.shape)))


def norm(x: Array, ord: Any, axis: Any, keepdims: bool) -> Array:
    """`np.linalg.norm` with an order. Without one, it is an op of the core."""
    x = as_floats(x)
    if len(axes := axes_of(x, axis)) not in (1, 2):
        raise ValueError("Improper number of dimensions to norm.")
    result = (_of_vectors if len(axes) == 1 else _of_matrices)(x, ord, axes)
    return _with_axes_kept(result, x, axes) if keepdims else result


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    result = _of_vectors(as_floats(x), ord, axes_of(x, axis))
    return _with_axes_kept(result, x, axes_of(x, axis)) if keepdims else result


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)
