"""Write statements, and decide how the arrays between them lie in memory."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from ...ops.op import Shape
from ...symbolic import Printer
from .formulas import reducer
from .fuse import WIDE, inner_axis, longest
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


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length > 1)


def widened(terms: Formula, shape: Shape) -> Formula:
    """The terms of sums of this shape, in a type that can add them up."""
    long = math.prod(terms.shape) > LONG_SUM * math.prod(shape)
    return terms.cast(FLOAT64) if long and terms.dtype == FLOAT32 else terms


class Builder:
    def __init__(self, printer: Printer, weights: Collection[Shape]) -> None:
        self.steps: list[Statement | Call] = []
        self.printer = printer
        self.weights = weights  # the squeezed shapes of the arrays that are updated
        self.updating: Shape | None = None  # that of the update being written, if one is
        self.repacked: dict[Any, tuple[Buffer, dict[int, int]]] = {}

    def fastest(self, shape: Shape) -> int:
        """The axis along which an array's elements had best lie side by side.

        It is the longest, so as to fill the vectors: 360 rows of 8 hidden units lie as 8 runs of
        360. But an update keeps the order of its weights, and a wide array is good as it is.
        """
        kept = squeezed(shape)
        return -1 if not kept or kept == self.updating or kept[-1] >= WIDE else longest(shape)

    def new(self, hint: str, shape: Shape, dtype: DType, fastest: int | None = None) -> View:
        order = list(range(len(shape)))
        if order:
            order.append(order.pop(self.fastest(shape) if fastest is None else fastest))
        buffer = Buffer(self.printer.identifier(hint), dtype, tuple(shape[i] for i in order))
        return View(buffer, shape, dense_strides(shape, order))

    def is_flat(self, views: Sequence[View]) -> bool:
        """Whether these are weights that all lie alike, so that one flat loop will do."""
        alike = all(view.is_c_ordered or not (view.dims or view.shift) for view in views)
        return alike and any(view.dims and squeezed(view.shape) in self.weights for view in views)

    def write(self, statement: Statement) -> None:
        if self.is_flat(statement.views):
            flat = (math.prod(statement.target.shape),)
            target, *views = [
                replace(view, shape=flat, strides=(int(view.size > 1),)) for view in statement.views
            ]
            formula = statement.formula._replace(views=tuple(views), shape=flat)
            statement = Statement(target, formula, statement.reducer)
        self.steps.append(statement)

    def copy(self, formula: Formula, hint: str, fastest: int | None = None) -> View:
        target = self.new(hint, formula.shape, formula.dtype, fastest)
        self.write(Statement(target, formula))
        return target

    def store(self, formula: Formula, hint: str = "value") -> View:
        return formula.view or self.copy(formula, hint, -1 if self.is_flat(formula.views) else None)

    def dense(self, formula: Formula) -> View:
        view = formula.view
        fills = view and view.is_whole and view.size == math.prod(view.shape)
        return view if view and fills else self.copy(formula, "value")

    def c_ordered(self, formula: Formula, hint: str = "value") -> View:
        if formula.view and formula.view.is_c_ordered:
            return formula.view
        return self.copy(formula, hint, -1)

    def require(self, condition: Formula) -> None:
        if condition.code != "True":
            ok = OK.whole().broadcast(condition.shape)
            self.write(Statement(ok, condition.cast(BOOL), reducer("all", BOOL)))

    def broadcast(self, formula: Formula, shape: Shape) -> Formula:
        if formula.ops and math.prod(shape) > math.prod(formula.shape):
            formula = Formula.of(self.store(formula))  # or its work would be done many times
        return formula._replace(views=tuple(v.broadcast(shape) for v in formula.views), shape=shape)

    def move(self, formula: Formula, move: Callable[[Any], Any], shape: Shape) -> Formula:
        """Transpose, slice or reshape, which takes no statement unless NumPy too would copy."""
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
        dtype, terms = terms.dtype, widened(terms, shape) if name == "sum" else terms
        total = self.new(hint, shape, terms.dtype)
        self.write(Statement(total.broadcast(terms.shape), terms, reducer(name, terms.dtype)))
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
        terms = widened(compose("product({}, {})", factors, a.dtype), shape)
        wanted = self.new("dot", shape, terms.dtype)
        # So much work is worth having all three arrays lie along the innermost loop.
        axis = inner_axis(Statement(wanted.broadcast(space), terms))
        terms = terms._replace(views=tuple(self.repack(view, axis) for view in terms.views))
        total = wanted if wanted.strides[axis] <= 1 else self.new("dot", shape, terms.dtype, axis)
        self.write(Statement(total.broadcast(space), terms, reducer("sum", terms.dtype), axis))
        if total is not wanted:
            self.write(Statement(wanted, Formula.of(total)))
        return Formula.of(wanted).cast(a.dtype)

    def repack(self, view: View, axis: int) -> View:
        """The same elements, side by side along `axis`. x and x.T share one copy."""
        if view.strides[axis] in (0, 1):
            return view
        key = view.buffer, view.offset, view.dims, view.strides[axis]
        if key not in self.repacked:
            shape = tuple(n if s else 1 for s, n in zip(view.strides, view.shape, strict=True))
            copy = self.copy(Formula.of(replace(view, shape=shape)), view.buffer.name + "_t", axis)
            self.repacked[key] = copy.buffer, dict(zip(view.strides, copy.strides, strict=True))
        buffer, strides = self.repacked[key]
        return View(buffer, view.shape, tuple(strides.get(stride, 0) for stride in view.strides))
