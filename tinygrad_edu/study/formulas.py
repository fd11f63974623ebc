"""An op and its rules as formulas, found by running the real rules on symbols."""

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.engine import unbroadcast
from ..core.graph import Flow
from ..core.origin import describe_site
from ..ops import structure
from ..symbolic import Expr, Printer, Symbol, constant, ordered, variable
from .groups import Group
from .place_names import relative, stem_of
from .record import Record, Value
from .text import number, printable, term

MOST_TERMS = 80  # a rule with a loop can unroll into a formula that nobody could read
MOST_LISTED = 8
Naming = Callable[[Value], str]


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


def full_name(value: Value) -> str:
    return value.name


def forward(record: Record, node: Any, name: Naming = full_name) -> Expr:
    """The op, applied to its named inputs."""
    inputs = tuple(
        variable(term(name(record[x])), operand) if id(x) in record.values else constant(operand)
        for x, operand in zip(node.inputs, node.operands, strict=True)
    )
    return Expr(node.out, node.op, inputs, node.params)


def definition(record: Record, node: Any, name: Naming = full_name) -> str:
    """What the forward pass computed, such as `x @ w`."""
    return printable(ForReading().code(forward(record, node, name)))


def call(record: Record, composite: Group, name: Naming = full_name) -> str:
    """A composite function under the name that the user called, such as `var(x)`."""

    def written(x: Any) -> str:
        if id(x) in record.values:
            return term(name(record[x]))
        if type(x) in (list, tuple) and len(x) <= MOST_LISTED:
            items = ", ".join(map(written, x))
            return f"[{items}]" if type(x) is list else f"({items}{',' * (len(x) == 1)})"
        is_plain = x is None or isinstance(x, int | float | str | np.generic)
        return ForReading().literal(x) if is_plain else getattr(x, "label", None) or "..."

    assert composite.call and composite.call.arguments
    _, args, kwargs = composite.call.arguments
    arguments = [*map(written, args), *(f"{key}={written(x)}" for key, x in kwargs.items())]
    return printable(f"{composite.title}({', '.join(arguments)})")


def local_names(record: Record, result: Value) -> Naming:
    """Names without the module and the pass that an op is in, unless two would then be the same."""
    path, turn = record.ops[result.place].path, result.name.removeprefix(stem_of(result.name))

    def local(value: Value) -> str:
        return relative(value.name, path).removesuffix(turn)

    values = [result, *record.inputs(result)]
    return local if len(set(map(local, values))) == len(values) else full_name


def _arguments(record: Record, flow: Flow, name: Naming) -> tuple[Expr, ...]:
    result = term(name(record[flow.node]))
    given = variable(f"{result}.grad", flow.upstream), variable(result, flow.node.out)
    return *given, *forward(record, flow.node, name).inputs


def backward(record: Record, flow: Flow, name: Naming = full_name) -> Expr | None:
    """The rule along one edge, with the sum that undoes broadcasting. None if it has no formula."""
    node: Any = flow.node
    given = (x.value if x.is_constant else Symbol(x) for x in _arguments(record, flow, name))
    try:
        local = node.op.rule(flow.position)(*given, **node.params)
        formula: Expr = unbroadcast(local, flow.contribution.shape, node).expr
    except Exception:  # a user's rule may do anything to an array, and a symbol is not one
        return None
    return formula if _terms(formula) <= MOST_TERMS else None


def rule(record: Record, flow: Flow, name: Naming = full_name) -> str:
    """What the backward pass computed along one edge, such as `x.T @ h.grad`."""
    printer = ForReading()
    if formula := backward(record, flow, name):
        return printable(printer.operand(formula))
    op: Any = flow.node.op
    arguments = ", ".join(map(printer.operand, _arguments(record, flow, name)))
    if op.backward:
        function, text = op.backward, f"{op.name}.backward({arguments})[{flow.position}]"
    else:
        function, text = op.rule(flow.position), f"{op.name}.vjps[{flow.position}]({arguments})"
    if code := getattr(function, "__code__", None):
        text += f", written at {describe_site((code.co_filename, code.co_firstlineno))}"
    return printable(text)


def _terms(formula: Expr) -> int:
    terms: dict[Expr, int] = {}
    for expr in ordered([formula]):
        terms[expr] = 1 + sum(terms[x] for x in expr.inputs)
    return terms[formula]
