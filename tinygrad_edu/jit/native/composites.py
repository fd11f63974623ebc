"""Rewrite composite ops in simpler ones, so that only a few need loops of their own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...ops import TABLE, reductions
from ...ops.predicates import all_between, all_finite
from ...ops.shortcuts import QUIET
from ...symbolic import Expr, Symbol
from ...symbolic.expr import Untraceable
from .. import passes
from ..program import Program
from ..tracer import item
from .element_code import dtype_of, is_storable, kind_of
from .lowering import RULES

# The engine's checks end in bool(), so their own forward functions cannot be traced.
CHECKS: dict[Any, Callable[..., Any]] = {
    all_finite: lambda x: item(np.all(np.isfinite(x))),
    all_between: lambda x, low, high: item(np.all((x >= low) & (x <= high))),
}


def in_simple_ops(program: Program) -> Program:
    """Open up each built-in op that has no loops, if its forward function can be traced."""
    simple = passes.inline(passes.rewrite(program, _opened))
    simple = passes.rewrite(simple, lambda x: _traced(CHECKS[x.op], x) if x.op in CHECKS else x)
    return replace(program, checks=simple.checks, outputs=simple.outputs)


def _opened(expr: Expr) -> Expr:
    op = expr.op
    if op is None or TABLE.get(op.name) is not op or op in RULES or op.view:
        return expr
    if op is reductions.mean and dtype_of(expr.inputs[0]).kind in "biu":
        return replace(expr, inputs=(Symbol(expr.inputs[0]).astype(np.float64).expr,))
    return expr if isinstance(op.forward, np.ufunc) else _traced(op.forward, expr)


class _Unknown(Symbol):
    """A symbol that refuses to branch, since later calls may have other values."""

    def __bool__(self) -> bool:
        raise Untraceable("it branches on a value")


def _traced(function: Callable[..., Any], expr: Expr) -> Expr:
    """`function` on the expression's inputs, or the expression itself if that cannot be traced."""
    if not all(map(is_storable, expr.inputs)):
        return expr
    inputs = [
        x.value if x.is_constant and not np.ndim(x.value) else _Unknown(x) for x in expr.inputs
    ]
    try:
        result: Expr = QUIET.copy().run(function, *inputs, **expr.params).expr
    except Exception:  # it needs real arrays, which NumPy will give it
        return expr
    return result if kind_of(result.value) == kind_of(expr.value) else expr
