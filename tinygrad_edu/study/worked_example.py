"""Work one element of a formula out in full, with digits enough for the arithmetic to hold."""

import functools
import math
from typing import Any

import numpy as np

from ..ops import elementwise, is_built_in, products, reductions, structure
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
    """The first element that is not finite, or else the first that is not 0. () if empty."""
    values = np.asarray(values)
    if not values.size:
        return ()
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
    node = result.source  # a user's op is not run again, since it may draw random numbers
    if not is_built_in(node.op) or any(np.size(x) > FEW for x in (node.out, *node.operands)):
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


def _agree(redone: Any, true: Any) -> bool:
    return bool(np.allclose(redone, true, rtol=5e-3, atol=0, equal_nan=True))


def _redo(scalar: Expr, digits: int) -> Any:
    """What a reader would get from the printed numbers."""
    if scalar.op is None or not is_built_in(scalar.op):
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
        return _sum([(x, _sources(expr, n, index)) for n, x in enumerate(expr.inputs)], most)
    if op and op.linear and is_built_in(op):  # if it only adds or moves elements
        for n, x in enumerate(expr.inputs):
            if _is_float(x) and len(places := _sources(expr, n, index)):
                total = _sum([(x, places)], most)
                if op is reductions.mean:
                    total = Expr(value, elementwise.divide, (total, constant(len(places))))
                if _agree(total.value, value):
                    return total
    if op and op.linear and value == 0:
        return constant(0)
    # Anything else, such as a softmax, is taken as given.
    return variable(ForReading().operand(expr, ATOM) + subscript(index), value)


def _is_float(x: Expr) -> bool:
    return np.asarray(x.value).dtype.kind == "f"


def _before_broadcast(index: Index, x: Expr) -> Index:
    shape = np.shape(x.value)
    return tuple(i % n for i, n in zip(index[len(index) - len(shape) :], shape, strict=True))


def _sources(expr: Expr, position: int, index: Index) -> Any:
    """The elements of an input that go into one of the result, by the op's own rule: a row each."""
    op: Any = expr.op
    is_product, shape = op is products.matmul, np.shape(expr.inputs[position].value)
    ones = [np.ones_like(x.value) if _is_float(x) or is_product else x.value for x in expr.inputs]
    probe = np.zeros(np.shape(expr.value))
    probe[index] = 1
    places = np.argwhere(op.rule(position)(probe, expr.value, *ones, **expr.params))
    return places[:, places.shape[1] - len(shape) :] % np.array(shape, int)  # before broadcasting


def _sum(factors: list[tuple[Expr, Any]], most: int) -> Expr:
    """A sum of products. Each factor is an array, with the index that each term takes from it."""

    def join(op: Any, parts: list[Expr]) -> Expr:
        return functools.reduce(lambda a, b: Expr(op(a.value, b.value), op, (a, b)), parts)

    count = len(factors[0][1])
    shown, inner = count if count <= most + 1 else most, most if count == 1 else 1
    terms = [
        join(elementwise.multiply, [_element(x, tuple(at[n].tolist()), inner) for x, at in factors])
        for n in range(shown)
    ]
    if count > shown:
        rest = math.prod(np.asarray(x.value)[tuple(at[shown:].T)] for x, at in factors)
        terms.append(variable(f"({count - shown:,} more terms)", np.sum(rest)))
    return join(elementwise.add, terms) if terms else constant(0)
