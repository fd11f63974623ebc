"""Rewrite composite ops in simpler ones, so that only a few need loops of their own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...ops import reductions
from ...ops.predicates import all_between, all_finite
from ...ops.shortcuts import QUIET
from ...symbolic import Expr, Symbol
from .. import passes
from ..program import Program
from ..tracer import item
from .element_code import dtype_of, is_storable

# The engine's checks end in bool(), so their forward functions cannot be traced.
CHECKS: dict[Any, Callable[..., Any]] = {
    all_finite: lambda x: item(np.all(np.isfinite(x))),
    all_between: lambda x, low, high: item(np.all((x >= low) & (x <= high))),
}


def in_simple_ops(program: Program) -> Program:
    def before(expr: Expr) -> Expr:
        if expr.op is reductions.mean and dtype_of(expr.inputs[0]).kind in "biu":
            floats = Symbol(expr.inputs[0]).astype(np.float64)
            return replace(expr, inputs=(floats.expr,))
        return expr

    def after(expr: Expr) -> Expr:
        return _traced(CHECKS[expr.op], expr) if expr.op in CHECKS else expr

    simple = passes.rewrite(passes.inline(passes.rewrite(program, before)), after)
    return replace(program, checks=simple.checks, outputs=simple.outputs)


def _traced(function: Callable[..., Any], expr: Expr) -> Expr:
    if not all(map(is_storable, expr.inputs)):
        return expr
    result: Expr = QUIET.copy().run(function, *map(Symbol, expr.inputs), **expr.params).expr
    return result
