"""Write statements, and decide how the arrays between them lie in memory."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...ops.op import Shape
from ...symbolic import Printer
from . import loader
from .element_code import reducer
from .fusion import blocked_axis, longest
from .statements import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Buffer,
    Call,
    DType,
    Formula,
    Statement,
    View,
    compose,
    dense_strides,
)

OK = Buffer("ok", BOOL, ())  # every check is added to this, with `and`
LONG_SUM = 2**14  # float32 would lose digits over more terms than this
WIDE = 16  # elements; a last axis of this length fills the vectors well enough


def total_dtype(terms: Formula, shape: Shape) -> DType:
    """A type in which the terms can be added up into sums of this shape."""
    long = math.prod(terms.shape) > LONG_SUM * math.prod(shape)
    return FLOAT64 if long and terms.dtype == FLOAT32 else terms.dtype


def good_order(shape: Shape, sources: Sequence[View] = ()) -> list[int]:
    """The order of a source's axes, as in NumPy, unless the last is too short to fill the vectors.

    Then the longest axis goes last: 360 rows of 8 hidden units lie as 8 runs of 360.
    """
    order = list(range(len(shape)))
    if full := [view for view in sources if view.size == math.prod(view.shape)]:
        order.sort(key=lambda axis: -abs(full[0].strides[axis]))
    lengths = [shape[axis] for axis in order if shape[axis] > 1]
    return _ending(shape, longest(shape)) if lengths and lengths[-1] < WIDE else order


def _ending(shape: Shape, last: int) -> list[int]:
    return sorted(range(len(shape)), key=lambda axis: axis == last)


class Builder:
    def __init__(self, printer: Printer) -> None:
        self.steps: list[Statement | Call] = []
        self.printer = printer
        self.repacked: dict[Any, tuple[Buffer, dict[int, int]]] = {}

    def new(self, hint: str, shape: Shape, dtype: DType, order: Sequence[int] = ()) -> View:
        """An array whose axes lie in this order, the last with its elements side by side."""
        order = order or good_order(shape)
        buffer = Buffer(self.printer.identifier(hint), dtype, tuple(shape[i] for i in order))
        return View(buffer, shape, dense_strides(shape, order))

    def copy(self, formula: Formula, hint: str, last: int | None = None) -> View:
        """If `last` is given, the axes lie in their usual order, but that one goes last."""
        shape = formula.shape
        order = good_order(shape, formula.views) if last is None else _ending(shape, last)
        target = self.new(hint, shape, formula.dtype, order)
        self.steps.append(Statement(target, formula))
        return target

    def store(self, formula: Formula, hint: str = "value") -> View:
        return formula.view or self.copy(formula, hint)

    def dense(self, formula: Formula) -> View:
        view = formula.view
        fills = view and view.is_whole and view.size == math.prod(view.shape)
        return view if view and fills else self.copy(formula, "value")

    def c_ordered(self, formula: Formula, hint: str = "value") -> View:
        if formula.view and formula.view.is_c_ordered:
            return formula.view
        return self.copy(formula, hint, len(formula.shape) - 1)

    def require(self, condition: Formula) -> None:
        if condition.code != "True":
            ok = OK.whole().broadcast(condition.shape)
            self.steps.append(Statement(ok, condition.cast(BOOL), reducer("all", BOOL)))

    def broadcast(self, formula: Formula, shape: Shape) -> Formula:
        return self.move(formula, lambda x: np.broadcast_to(x, shape), shape)

    def move(self, formula: Formula, move: Callable[[Any], Any], shape: Shape) -> Formula:
        """Transpose, slice or reshape, which takes no statement unless NumPy too would copy."""
        if formula.ops and math.prod(shape) > math.prod(formula.shape):
            formula = Formula.of(self.store(formula))  # or its work would be done many times
        views = tuple(filter(None, (view.moved(move) for view in formula.views)))
        if len(views) < len(formula.views):
            return self.move(Formula.of(self.c_ordered(formula)), move, shape)
        return formula._replace(views=views, shape=shape)

    def reshape(self, formula: Formula, shape: Shape) -> Formula:
        return self.move(formula, lambda x: x.reshape(shape), shape)

    def reduce(self, name: str, terms: Formula, axes: Collection[int], hint: str) -> Formula:
        """The "sum", "max", "min", "all" or "any" along some axes, which stay, with length 1."""
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(terms.shape))
        if shape == terms.shape:
            return terms
        dtype = terms.dtype
        terms = terms.cast(total_dtype(terms, shape)) if name == "sum" else terms
        total = self.new(hint, shape, terms.dtype, good_order(shape, terms.views))
        self.steps.append(
            Statement(total.broadcast(terms.shape), terms, reducer(name, terms.dtype))
        )
        return Formula.of(total).cast(dtype)

    def matmul(self, a: Formula, b: Formula, shape: Shape) -> Formula:
        """out[..., i, k] is the sum over j of a[..., i, j] * b[..., j, k]. `shape` is out's."""
        *batch, shared, columns = b.shape
        space, shape = (*shape, shared), (*shape, 1)  # the loops go over ..., i, k and j
        a = self.reshape(a, (*a.shape[:-1], 1, shared))
        b = self.move(b, lambda x: x.mT[..., None, :, :], (*batch, 1, columns, shared))
        factors = [self.broadcast(a, space), self.broadcast(b, space)]
        if shared == 1:
            return compose("{} * {}", factors, a.dtype)
        terms = compose("product({}, {})", factors, a.dtype)
        # Where the shared axis is cut into blocks, each block adds its part to the result.
        in_parts = blocked_axis(space) == len(space) - 1
        dtype = total_dtype(terms, shape) if in_parts else a.dtype
        wanted = self.new("dot", shape, dtype)
        axes = [axis for axis, length in enumerate(space) if length > 1]
        axis = min(axes, key=lambda axis: self.cycles(terms, wanted, axis))
        terms = terms._replace(views=tuple(self.repack(view, axis) for view in terms.views))
        total = wanted
        if wanted.strides[axis] > 1:
            total = self.new("dot", shape, dtype, _ending(shape, axis))
        adds = reducer("sum", dtype) if in_parts else None
        self.steps.append(Statement(total.broadcast(space), terms, adds, axis))
        if total is not wanted:
            self.steps.append(Statement(wanted, Formula.of(total)))
        return Formula.of(wanted).cast(a.dtype)

    def cycles(self, terms: Formula, result: View, axis: int) -> float:
        """Roughly how long a matrix product takes with its vectors along this axis."""
        space, lanes = terms.shape, loader.VECTOR_BYTES // terms.dtype.itemsize
        multiplications = math.prod(space) // space[axis] * math.ceil(space[axis] / lanes)
        strided = [view for view in (result, *terms.views) if view.strides[axis] not in (0, 1)]
        copied = sum(view.size for view in strided if _copy_key(view, axis) not in self.repacked)
        lane_sums = result.size if axis == len(space) - 1 else 0
        return multiplications / 2 + copied + 6 * lane_sums

    def repack(self, view: View, axis: int) -> View:
        """The same elements, side by side along `axis`. x and x.T share one copy."""
        if view.strides[axis] in (0, 1):
            return view
        key = _copy_key(view, axis)
        if key not in self.repacked:
            shape = tuple(n if s else 1 for s, n in zip(view.strides, view.shape, strict=True))
            copy = self.copy(Formula.of(replace(view, shape=shape)), view.buffer.name + "_t", axis)
            if len(dict(view.dims)) < len(view.dims):  # in sliding windows, axes share a stride
                return copy.broadcast(view.shape)
            self.repacked[key] = copy.buffer, dict(zip(view.strides, copy.strides, strict=True))
        buffer, strides = self.repacked[key]
        return View(buffer, view.shape, tuple(strides.get(stride, 0) for stride in view.strides))


def _copy_key(view: View, axis: int) -> tuple[Any, ...]:
    return view.buffer, view.offset, view.dims, view.strides[axis]
