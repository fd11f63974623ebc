"""A pass for the NumPy back end: the same values, by the calls that NumPy makes soonest."""

from dataclasses import replace

import numpy as np

from ..ops import elementwise, reductions
from ..ops.op import Array, Op
from ..ops.products import matmul
from ..ops.shortcuts import QUIET, is_tall
from ..ops.structure import reshape
from ..symbolic import Expr, constant
from .passes import apply
from .tracer import signature

FEW = 4096  # elements. A product with ones adds so few terms as accurately as a sum does.


def _keep_where(condition: Array, x: Array) -> Array:
    """np.where(condition, x, 0) without a branch: multiply each number's bits by 0 or 1."""
    return (x.view(f"i{x.itemsize}") * condition).view(x.dtype)


keep_where = Op("keep_where", _keep_where, vjps=None, fresh=True)


def quicker(expr: Expr) -> Expr:
    """The rule of this pass."""
    op, value = expr.op, expr.value
    if op is None or np.asarray(value).dtype.char not in "fd" or not np.size(value):
        return expr
    if isinstance(op.forward, np.ufunc) and op.elementwise and np.size(value) > 1:
        return replace(expr, inputs=tuple(_as_scalar_array(x, expr) for x in expr.inputs))
    if op is reductions.sum and type(expr.inputs[0].value) is np.ndarray:
        return _sum_as_product(expr)
    if op is elementwise.where and value.size > FEW // 4:
        condition, x, other = expr.inputs
        is_zero = other.is_constant and type(other.value) is int and other.value == 0
        is_mask = np.asarray(condition.value).dtype == bool
        if is_zero and is_mask and signature(x.value) == signature(value):
            return apply(keep_where, condition, x)
    return expr


def _sum_as_product(expr: Expr) -> Expr:
    x, axis, value = expr.inputs[0], expr.params["axis"], expr.value
    few = 0 < x.value.size < FEW
    if axis is None and few:
        x, axis = x if x.value.ndim == 1 else apply(reshape, x, shape=(-1,)), 0
    elif not (x.value.ndim == 2 and axis in (0, 1, -1, (0,), (1,))):
        return expr
    if not (few or is_tall(x.value, axis, True)):
        return expr
    down = axis in (0, (0,))
    ones = constant(np.ones(x.value.shape[0 if down else 1], value.dtype))
    total = apply(matmul, *((ones, x) if down else (x, ones)))
    return total if total.value.shape == value.shape else apply(reshape, total, shape=value.shape)


def _as_scalar_array(x: Expr, user: Expr) -> Expr:
    """A ufunc takes a 0-d array sooner than a number, or than one element to broadcast."""
    others = [y.value for y in user.inputs if y is not x]
    if np.size(x.value) != 1 or [*map(signature, others)] != [signature(user.value)]:
        return x
    if x.is_constant:
        return constant(QUIET.copy().run(np.array, x.value, user.value.dtype).reshape(()))
    return apply(reshape, x, shape=()) if np.ndim(x.value) else x
