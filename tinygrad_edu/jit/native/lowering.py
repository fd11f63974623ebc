"""Turn each op of a program into statements, or into a call to NumPy where loops won't do."""

import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...ops import TABLE, products, reductions, structure, windows
from ...ops.predicates import PREDICATES
from ...symbolic import Expr, Printer
from ...symbolic.expr import opaque
from ..program import Program
from ..tracer import has_shape
from . import element_code
from .array_layout import Builder
from .element_code import dtype_of, is_storable
from .indexing import indexed
from .statements import BOOL, COMPUTED, Buffer, Call, Formula, Statement, compose

LONGEST_FORMULA = 10  # ops on one line


class Lowering:
    """`steps` is what to run. `outputs` has each output's buffer, or None if Python holds it."""

    def __init__(self, program: Program, printer: Printer) -> None:
        self.builder = Builder(printer)
        self.printer = printer
        self.steps = self.builder.steps
        self.values: dict[Expr, Formula] = {}
        self.in_python = set(program.inputs)
        self.changing = set(program.feedback)
        for x in program.inputs:
            printer.name(x, _ascii(x.name))

        steps, checks = program.steps(), dict.fromkeys(program.checks)
        uses = Counter([*checks, *program.outputs, *(x for step in steps for x in step.inputs)])
        for expr in [*(check for check in checks if check.op is None), *steps]:
            if expr.op is not None:
                self.lower(expr, uses[expr])
            if expr in checks:
                truth = expr if is_storable(expr) else self.call(Expr(True, TRUTH, (expr,)))
                self.builder.require(self.value(truth))
        self.outputs: list[Buffer | None] = []
        for i, expr in enumerate(program.outputs):
            self.outputs.append(buffer := self.output(expr))
            if buffer:
                buffer.name = printer.identifier(_ascii(program.labels.get(i, "result")))

    def lower(self, expr: Expr, uses: int) -> None:
        assert expr.op is not None
        is_view = expr.op.view and len(expr.inputs) == 1 and TABLE.get(expr.op.name) is expr.op
        rule = RULES.get(expr.op, Lowering.view if is_view else Lowering.elementwise)
        readable = expr.op is has_shape or all(map(is_storable, (expr, *expr.inputs)))
        formula = rule(self, expr) if readable else None
        if formula is None:
            self.call(expr)
            return
        formula = self.builder.reshape(formula, np.shape(expr.value))
        # A formula that is used once is written out where it is used, and needs no memory.
        shared = uses > 1 or element_code.python_agrees(expr)
        if formula.ops > (0 if shared else LONGEST_FORMULA):
            formula = Formula.of(self.builder.store(formula, _ascii(expr.op.name)))
        self.define(expr, formula)

    def define(self, expr: Expr, formula: Formula) -> None:
        self.values[expr] = formula
        if formula.views and (test := element_code.python_agrees(expr)):
            self.builder.require(compose(test, [formula], BOOL))

    def value(self, expr: Expr) -> Formula:
        """The formula for a value. One that Python holds gets a buffer when it is first read."""
        if expr not in self.values:
            number = element_code.literal(expr.value) if expr.is_constant else None
            self.define(expr, number or Formula.of(self.adopt(expr).whole()))
        return self.values[expr]

    def adopt(self, expr: Expr) -> Buffer:
        name = self.printer.names.get(expr) or self.printer.identifier("table")
        # A table from pandas comes column by column, and need not be copied to be read.
        by_column = np.asarray(expr.value).flags.fnc and expr not in self.changing
        return Buffer(name, dtype_of(expr), np.shape(expr.value), "F" if by_column else "C", expr)

    def call(self, expr: Expr) -> Expr:
        assert expr.op is not None
        # BLAS reads a transposed matrix as it lies. A user's op may expect NumPy's usual order.
        arrange = self.builder.dense if expr.op is products.matmul else self.builder.c_ordered
        operands = {
            i: arrange(self.value(x))
            for i, x in enumerate(expr.inputs)
            if not (x.is_constant or x in self.in_python)
        }
        self.steps.append(Call(expr, operands))
        self.in_python.add(expr)
        self.printer.name(expr, _ascii(expr.op.name))
        return expr

    def output(self, expr: Expr) -> Buffer | None:
        if not is_storable(expr) or (expr.op is not None and expr in self.in_python):
            return None
        view = self.builder.c_ordered(self.value(expr), "out")
        if view.buffer.source or view.buffer in self.outputs:
            view = self.builder.copy(Formula.of(view), "out", len(view.shape) - 1)
        view.buffer.shape = view.shape
        return view.buffer

    # The rules. Each returns a formula with the op's elements in order, or None to call NumPy.

    def elementwise(self, expr: Expr) -> Formula | None:
        recipe = element_code.recipe(expr)
        if recipe is None:
            return None
        pairs, shape = zip(expr.inputs, recipe.dtypes, strict=False), np.shape(expr.value)
        operands = [self.builder.broadcast(self.value(x), shape).cast(dtype) for x, dtype in pairs]
        return (
            operands[0] if recipe.code == "{}" else compose(recipe.code, operands, dtype_of(expr))
        )

    def known(self, expr: Expr) -> Formula | None:
        """Ops whose results follow from shapes alone, which every call to NumPy checks anyway."""
        return element_code.literal(expr.value)

    def broadcast(self, expr: Expr) -> Formula:
        return self.builder.broadcast(self.value(expr.inputs[0]), np.shape(expr.value))

    def view(self, expr: Expr) -> Formula | None:
        """Any op that gives a view of its one input, such as a reshape or a sliding window."""
        assert expr.op is not None
        x, move = self.value(expr.inputs[0]), functools.partial(expr.op.forward, **expr.params)
        if not Buffer("dense", x.dtype, x.shape).whole().moved(move):
            return None
        return self.builder.move(x, move, np.shape(expr.value))

    def concatenate(self, expr: Expr) -> Formula | None:
        if dtype_of(expr) not in COMPUTED:
            return None
        out = self.builder.new("joined", expr.value.shape, dtype_of(expr))
        axis, start = expr.params["axis"], 0
        for part in map(self.value, expr.inputs):
            place = structure.along(axis, slice(start, start + part.shape[axis]))
            target = indexed(self.builder, out, place, [])
            self.steps.append(Statement(target, part.cast(dtype_of(expr))))
            start += part.shape[axis]
        return Formula.of(out)

    def reduce(self, expr: Expr) -> Formula | None:
        assert expr.op is not None
        name, dtype = expr.op.name, dtype_of(expr)
        plain = len(expr.inputs) == 1 and expr.params.keys() <= {"axis", "keepdims"}
        if not plain or not element_code.reducer(name, dtype):
            return None
        x, axis = self.value(expr.inputs[0]), expr.params.get("axis")
        ndim = len(x.shape)
        axes = normalize_axis_tuple(range(ndim) if axis is None or not ndim else axis, ndim)
        return self.builder.reduce(name, x.cast(dtype), axes, name)

    def matmul(self, expr: Expr) -> Formula | None:
        dtype, builder = dtype_of(expr), self.builder
        if dtype not in COMPUTED or dtype.kind != "f" or expr.params:
            return None
        a, b = (self.value(x).cast(dtype) for x in expr.inputs)
        a = builder.reshape(a, (1, *a.shape)) if len(a.shape) == 1 else a
        b = builder.reshape(b, (*b.shape, 1)) if len(b.shape) == 1 else b
        if len(b.shape) == 2:  # a batch of matrices times one matrix is one tall product
            a = builder.reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        # BLAS wins on large matrices, since it copies them into a better order and has threads.
        least, middle, most = sorted([*shape[-2:], a.shape[-1]])
        large = least * middle >= 64 * 64 and least * middle * most > 2**23
        return None if large else builder.matmul(a, b, shape)

    def gather(self, expr: Expr) -> Formula | None:
        if any(dtype_of(index).kind == "b" for index in expr.inputs[1:]):
            return None
        x, *indices = map(self.value, expr.inputs)
        view = indexed(self.builder, self.builder.store(x), expr.params["key"], indices)
        return Formula.of(self.builder.copy(Formula.of(view), "picked") if indices else view)

    def scatter_add(self, expr: Expr) -> Formula | None:
        dtype, shape, builder = dtype_of(expr), np.shape(expr.value), self.builder
        if dtype.kind != "f" or any(dtype_of(index).kind == "b" for index in expr.inputs[1:]):
            return None
        values, *indices = map(self.value, expr.inputs)
        out = builder.new("scattered", shape, dtype)
        target = indexed(builder, out, expr.params["key"], indices)
        values = builder.broadcast(values, target.shape)
        self.steps.append(Statement(target, values, element_code.reducer("sum", dtype)))
        return Formula.of(out)

    def overlap_add(self, expr: Expr) -> Formula | None:
        """windows(out) += parts."""
        if dtype_of(expr).kind != "f":
            return None
        parts, options = self.value(expr.inputs[0]), dict(expr.params)
        out = self.builder.new("overlapped", options.pop("shape"), parts.dtype)
        size = parts.shape[: len(options["stride"])]
        target = out.moved(lambda array: windows.windows(array, size=size, **options))
        assert target is not None
        self.steps.append(Statement(target, parts, element_code.reducer("sum", parts.dtype)))
        return Formula.of(out)


TRUTH = opaque(bool)
RULES: dict[Any, Callable[[Lowering, Expr], Formula | None]] = {
    structure.broadcast_to: Lowering.broadcast,
    structure.concatenate: Lowering.concatenate,
    structure.gather: Lowering.gather,
    structure.scatter_add: Lowering.scatter_add,
    windows.overlap_add: Lowering.overlap_add,
    products.matmul: Lowering.matmul,
    **dict.fromkeys((reductions.sum, reductions.max, reductions.min), Lowering.reduce),
    **dict.fromkeys((PREDICATES[np.all], PREDICATES[np.any]), Lowering.reduce),
    **dict.fromkeys(
        (has_shape, PREDICATES[np.zeros_like], PREDICATES[np.ones_like]), Lowering.known
    ),
}


def _ascii(name: str | None) -> str:
    return (name or "").encode("ascii", "ignore").decode()
