"""Work one element of a formula out in full, with digits enough for the arithmetic to hold."""

import functools
from typing import Any

import numpy as np

from ..ops import TABLE, elementwise, products, reductions, structure
from ..symbolic import Expr, constant, variable
from ..symbolic.printing import ATOM
from .formulas import ForReading
from .record import Value
from .text import FEW, number, rounded

Index = tuple[int, ...]
DIGITS = range(4, 17)
MOST_TERMS = 2  # of a sum; the others are shown as their total


def subscript(index: Index) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""


def telling_element(values: Any) -> Index:
    """The first element that is not finite, or else the first that is not 0."""
    values = np.asarray(values)
    interest = (values != 0).astype(np.int8) + ~np.isfinite(values)
    return tuple(map(int, np.unravel_index(interest.argmax(), values.shape)))


@np.errstate(all="ignore")
def work_out(formula: Expr, index: Index) -> list[str]:
    """One element of a formula: in terms of other elements, then of numbers, then as one number."""
    scalar = _element(formula, index, MOST_TERMS)
    digits = next((n for n in DIGITS if _agree(_redo(scalar, n), scalar.value)), DIGITS[0])
    forms = ForReading().operand(scalar), _InNumbers(digits).operand(scalar), number(scalar.value)
    return list(dict.fromkeys(forms))


@np.errstate(all="ignore")
def digits_for(result: Value) -> int:
    """How many digits an op's small arrays need, so that `1 - p` is not 6e-6 where `p` reads 1."""
    node = result.source
    if not _is_built_in(node.op) or any(np.size(x) > FEW for x in (node.out, *node.operands)):
        return DIGITS[0]

    def holds(digits: int) -> bool:
        out, *inputs = (rounded(x, digits) for x in (node.out, *node.operands))
        return _agree(node.op.forward(*inputs, **node.params), node.out) and all(
            _agree(rule(rounded(flow.upstream, digits), out, *inputs, **node.params), flow.local)
            for flow in result.sent
            for rule in [node.op.rule(flow.position)]
        )

    try:
        return next(filter(holds, DIGITS), DIGITS[0])
    except np.linalg.LinAlgError:  # rounding made a matrix singular
        return DIGITS[-1]


@np.errstate(all="ignore")
def digits_for_sum(terms: list[Any], total: Any) -> int:
    """How many digits the terms need to add up to the total."""
    return next((n for n in DIGITS if _agree(rounded(terms, n).sum(), total)), DIGITS[0])


def _is_built_in(op: Any) -> bool:
    """A user's forward function may draw random numbers, so it is never run again."""
    return TABLE.get(op.name) is op


def _agree(redone: Any, true: Any) -> bool:
    return bool(np.allclose(redone, true, rtol=5e-3, atol=0, equal_nan=True))


def _redo(scalar: Expr, digits: int) -> Any:
    """What a reader would get from the printed numbers."""
    if scalar.op is None or not _is_built_in(scalar.op):
        return rounded(scalar.value, digits)
    return scalar.op.forward(*(_redo(x, digits) for x in scalar.inputs), **scalar.params)


class _InNumbers(ForReading):
    def __init__(self, digits: int) -> None:
        super().__init__()
        self.digits = digits

    def operand(self, expr: Expr, binding: int = 0) -> str:
        if expr.name is None:
            return super().operand(expr, binding)
        text = number(expr.value, self.digits)
        return f"({text})" if text.startswith("-") and binding else text


def _element(expr: Expr, index: Index, most: int) -> Expr:
    """The expression, in scalars alone, for one element of `expr`."""
    op, value = expr.op, np.asarray(expr.value)[index]
    if expr.is_constant:
        return constant(value)
    if op and op.elementwise:
        inputs = tuple(_element(x, _before_broadcast(index, x), most) for x in expr.inputs)
        return inputs[0] if op is structure.astype else Expr(value, op, inputs, expr.params)
    if op is products.matmul:
        a, b = expr.inputs
        pairs = list(zip(_sources(expr, 0, index), _sources(expr, 1, index), strict=True))
        return _sum([[(a, i), (b, j)] for i, j in pairs], most)
    if op and (op.moves or op in (reductions.sum, reductions.mean, structure.scatter_add)):
        floats = [
            (n, x) for n, x in enumerate(expr.inputs) if np.asarray(x.value).dtype.kind == "f"
        ]
        terms = [[(x, i)] for n, x in floats for i in _sources(expr, n, index)]
        if op is reductions.mean:
            return Expr(value, elementwise.divide, (_sum(terms, most), constant(len(terms))))
        if terms or value == 0:
            return _sum(terms, most)
    # Anything else, such as a softmax, is taken as given.
    return variable(ForReading().operand(expr, binding=ATOM) + subscript(index), value)


def _before_broadcast(index: Index, x: Expr) -> Index:
    shape = np.shape(x.value)
    return tuple(i % n for i, n in zip(index[len(index) - len(shape) :], shape, strict=True))


def _sources(expr: Expr, position: int, index: Index) -> list[Index]:
    """The elements of an input that go into one of the result, by the op's own rule."""
    op: Any = expr.op
    values = [np.asarray(x.value) for x in expr.inputs]
    ones = [np.ones(x.shape) if x.dtype.kind == "f" or op is products.matmul else x for x in values]
    probe = np.zeros(np.shape(expr.value))
    probe[index] = 1
    reached = op.rule(position)(probe, expr.value, *ones, **expr.params)
    return [
        _before_broadcast(tuple(i), expr.inputs[position]) for i in np.argwhere(reached).tolist()
    ]


def _sum(terms: list[list[tuple[Expr, Index]]], most: int) -> Expr:
    """The sum of products, each given as its factors' elements."""

    def join(op: Any, parts: list[Expr]) -> Expr:
        return functools.reduce(lambda a, b: Expr(op(a.value, b.value), op, (a, b)), parts)

    if not terms:
        return constant(0)
    shown = terms if len(terms) <= most + 1 else terms[:most]
    inner = most if len(terms) == 1 else 1  # a sum of sums would not fit
    parts = [join(elementwise.multiply, [_element(*x, inner) for x in term]) for term in shown]
    if rest := terms[len(shown) :]:
        factors = [
            np.asarray(column[0][0].value)[tuple(zip(*(i for _, i in column), strict=True))]
            for column in zip(*rest, strict=True)
        ]
        parts.append(variable(f"({len(rest):,} more terms)", np.prod(factors, axis=0).sum()))
    return join(elementwise.add, parts)
