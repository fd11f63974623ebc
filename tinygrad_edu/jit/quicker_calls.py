"""A pass for the NumPy back end: the same values, by the calls that NumPy makes soonest."""

from dataclasses import replace

import numpy as np

from ..ops import elementwise, reductions
from ..ops.op import Array, Op, Shape
from ..ops.products import matmul
from ..ops.shortcuts import QUIET, is_tall, zero_unless
from ..ops.structure import Key, reshape, scatter_add
from ..symbolic import Expr, constant
from .passes import apply
from .tracer import signature

FEW = 4096  # elements. A product with ones adds so few terms as accurately as a sum does.


def _scatter_all(*parts: Array, keys: tuple[Key, ...], shape: Shape) -> Array:
    out = np.zeros(shape, parts[0].dtype)
    for key, part in zip(keys, parts, strict=True):
        out[key] += part
    return out


ZERO_UNLESS = Op("zero_unless", zero_unless, vjps=None, fresh=True)
SCATTER_ALL = Op("scatter_all", _scatter_all, vjps=None, fresh=True)  # a sum of scatter_adds


def quicker(expr: Expr) -> Expr:
    """The rule of this pass."""
    op, value = expr.op, expr.value
    if op is None or np.asarray(value).dtype.char not in "fd" or not np.size(value):
        return expr
    alike = [signature(x.value) == signature(value) for x in expr.inputs]
    if op is elementwise.add and all(alike) and all(keys := [*map(_scattered_at, expr.inputs)]):
        parts = (*expr.inputs[0].inputs, *expr.inputs[1].inputs)
        return Expr(value, SCATTER_ALL, parts, {"keys": keys[0] + keys[1], "shape": value.shape})
    if op is elementwise.maximum and value.size > FEW and alike[0] and _is_zero(expr.inputs[1]):
        return Expr(value, elementwise.relu, expr.inputs[:1])
    if isinstance(op.forward, np.ufunc) and op.elementwise and np.size(value) > 1:
        return replace(expr, inputs=tuple(_as_scalar_array(x, expr) for x in expr.inputs))
    if op is reductions.sum and type(expr.inputs[0].value) is np.ndarray:
        return _sum_as_product(expr)
    if op is elementwise.where and value.size > FEW // 4 and _is_zero(expr.inputs[2]):
        mask, x = (np.asarray(x.value) for x in expr.inputs[:2])
        if mask.dtype == bool and x.dtype == value.dtype and x.ndim:
            return Expr(value, ZERO_UNLESS, expr.inputs[:2])
    return expr


def _is_zero(x: Expr) -> bool:
    return x.is_constant and type(x.value) is int and x.value == 0


def _scattered_at(x: Expr) -> tuple[Key, ...]:
    """The key of each input, if x is zeros with its inputs added at slices."""
    if x.op is scatter_add and len(x.inputs) == 1:
        return (x.params["key"],)
    return x.params["keys"] if x.op is SCATTER_ALL else ()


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
