"""Rewrite composite ops in simpler ones, so that only a few need loops of their own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ops import TABLE, reductions
from ...ops.predicates import all_between, all_finite
from ...symbolic import Expr, Symbol, expand, ordered
from ..program import Program
from ..tracer import item
from .formulas import dtype_of, is_storable

COMPOSITES = {
    TABLE[name]
    for name in (
        *("sigmoid", "softplus", "logistic_loss", "relu", "clip"),
        *("mean", "logsumexp", "softmax", "log_softmax"),
    )
}
# These end in bool(), which cannot be traced.
CHECKS: dict[Any, Callable[..., Any]] = {
    all_finite: lambda x: item(np.all(np.isfinite(x))),
    all_between: lambda x, low, high: item(np.all((x >= low) & (x <= high))),
}


def simpler(expr: Expr) -> Expr:
    if not all(map(is_storable, expr.inputs)):
        return expr
    if expr.op in CHECKS:
        result: Expr = CHECKS[expr.op](*map(Symbol, expr.inputs), **expr.params).expr
        return result
    if expr.op is reductions.mean and dtype_of(expr.inputs[0]).kind != "f":
        floats = Symbol(expr.inputs[0]).astype(np.float64).expr
        return expand(Expr(expr.value, expr.op, (floats,), expr.params))
    return expand(expr) if expr.op in COMPOSITES else expr


def rewritten(program: Program) -> Program:
    new: dict[Expr, Expr] = {}
    for e in ordered([*program.checks, *program.outputs]):
        new[e] = (
            e
            if e.op is None
            else simpler(Expr(e.value, e.op, tuple(new[x] for x in e.inputs), e.params))
        )
    return Program(
        program.name,
        program.inputs,
        [new[c] for c in program.checks],
        [new[c] for c in program.outputs],
        program.results,
        program.feedback,
    )
