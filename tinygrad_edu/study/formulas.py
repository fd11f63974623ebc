"""An op and its rules as formulas, found by running the real rules on symbols."""

import enum
from typing import Any

import numpy as np

from ..core.engine import unbroadcast
from ..core.graph import Flow
from ..core.origin import describe_site
from ..ops import structure
from ..symbolic import Expr, Printer, Symbol, constant, ordered, variable
from .record import Record
from .text import number, printable, term

MOST_TERMS = 80  # a rule with a loop can unroll into a formula that nobody could read


class ForReading(Printer):
    """Formulas that need not run, so they can keep names such as `0.weight`."""

    def operand(self, expr: Expr, binding: int = 0) -> str:
        return expr.name or super().operand(expr, binding)

    def refer(self, value: Any, hint: str) -> str:
        return printable(hint)

    def function(self, expr: Expr) -> str:
        return super().function(expr).removeprefix("np.")

    def literal(self, value: Any) -> str:
        if isinstance(value, float | np.generic | np.ndarray) and np.ndim(value) == 0:
            return number(np.asarray(value)[()], 6)
        return repr(value) if isinstance(value, slice | enum.Enum) else super().literal(value)

    def _method(self, expr: Expr) -> str:
        if expr.op is structure.broadcast_to:
            return f"broadcast_to({self.operand(expr.inputs[0])}, {expr.params['shape']})"
        if expr.op is structure.scatter_add:
            key = structure.fill_key(expr.params["key"], expr.inputs[1:])
            at, shape = ", ".join(map(self._index, key)), expr.params["shape"]
            return f"scatter_add({self.operand(expr.inputs[0])}, at=[{at}], shape={shape})"
        return super()._method(expr)


def _inputs(record: Record, node: Any) -> tuple[Expr, ...]:
    return tuple(
        variable(term(record[x].name), operand) if id(x) in record.values else constant(operand)
        for x, operand in zip(node.inputs, node.operands, strict=True)
    )


def definition(record: Record, node: Any) -> str:
    """What the forward pass computed, such as `x @ w`."""
    return printable(ForReading().code(Expr(node.out, node.op, _inputs(record, node), node.params)))


def rule(record: Record, flow: Flow) -> str:
    """What the backward pass computed along one edge, such as `x.T @ h.grad`."""
    node: Any = flow.node
    name, printer = term(record[node].name), ForReading()
    exprs = (
        variable(f"{name}.grad", flow.upstream),
        variable(name, node.out),
        *_inputs(record, node),
    )
    vjp = node.op.rule(flow.position)
    try:
        local = vjp(*(x.value if x.is_constant else Symbol(x) for x in exprs), **node.params)
        formula = unbroadcast(local, flow.contribution.shape, node).expr
        if _terms(formula) <= MOST_TERMS:
            return printable(printer.operand(formula))
    except Exception:  # a user's rule may do anything to an array, and a symbol is not one
        pass
    call = f"{node.op.name}.vjps[{flow.position}]({', '.join(map(printer.operand, exprs))})"
    if code := getattr(vjp, "__code__", None):
        call += f", written at {describe_site((code.co_filename, code.co_firstlineno))}"
    return printable(call)


def _terms(formula: Expr) -> int:
    terms: dict[Expr, int] = {}
    for expr in ordered([formula]):
        terms[expr] = 1 + sum(terms[x] for x in expr.inputs)
    return terms[formula]
