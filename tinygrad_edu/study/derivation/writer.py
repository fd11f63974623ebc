"""What the text and the source share: a printer, and which parts get a line of their own."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ...ops.elementwise import divide, multiply, negative, positive, sigmoid
from ...ops.products import matmul
from ...ops.reductions import softmax
from ...ops.structure import fill_key
from ...symbolic import Expr, Printer
from ...symbolic.printing import ATOM, PRODUCT, UNARY
from ..text import COLUMNS, width
from .builder import is_number, is_onehot

LONGEST_LINE = 30  # in names, numbers and ops


class Writer(Printer):
    largest_literal = 16  # a larger array from inside a rule goes by a name

    def key(self, expr: Expr) -> str:
        """The index of a gather or a scatter, without its brackets."""
        return ", ".join(map(self._index, fill_key(expr.params["key"], expr.inputs[1:]))) or "()"

    def literal(self, value: Any) -> str:
        small = type(value) is np.ndarray and 0 < value.size <= self.largest_literal
        if small and value.dtype.char in "?lfd" and np.isfinite(value).all():
            return f"np.array({value.tolist()}, np.{value.dtype.name})"
        return super().literal(value)

    def _form(self, expr: Expr) -> tuple[str, int]:
        if expr.op is positive:
            (x,) = expr.inputs
            return (self.names[x], ATOM) if x in self.names else self._form(x)
        if expr.op is multiply and is_number(expr.inputs[1]) and expr.inputs[1].value == -1:
            return self._form(Expr(expr.value, negative, expr.inputs[:1]))
        if expr.op is matmul and expr.inputs[0].op in (multiply, divide):  # not a * b @ c
            return " @ ".join(self.operand(x, UNARY) for x in expr.inputs), PRODUCT
        return super()._form(expr)


def broken(start: str, formula: str, columns: int = COLUMNS) -> list[str]:
    """`start` and the formula, in lines that break before an operator or after a comma."""
    first, *parts = re.split(r" (?=[-+*/@] )|(?<=,) ", formula)
    rows = [start + first]
    for part in parts:
        if width(f"{rows[-1]} {part}") > columns:
            rows.append(" " * (width(start) - 1))
        rows[-1] += f" {part}"
    return rows


def is_numpy(expr: Expr) -> bool:
    """Whether its op is a function of NumPy's own."""
    forward = getattr(expr.op, "forward", None)
    return getattr(np, getattr(forward, "__name__", ""), np) is forward


def helpers(order: Sequence[Expr], named: Container[Expr]) -> dict[Expr, str]:
    """Which of these parts read better under a name, with a hint for each."""
    uses = Counter(x for expr in order for x in expr.inputs)
    hints: dict[Expr, str] = {}
    lengths: dict[Expr, int] = {}
    for expr in order:
        if expr in named or not uses[expr] or not expr.inputs or is_onehot(expr):
            continue
        length = 1 + sum(lengths.get(x, 1) for x in expr.inputs)
        if expr.op in (sigmoid, softmax):
            hints[expr] = "p"
        elif length > (4 if uses[expr] > 1 else LONGEST_LINE):
            hints[expr] = "t"
        else:
            lengths[expr] = length
    return hints


def unnamed_parts(roots: Sequence[Expr], named: Container[Expr]) -> list[Expr]:
    """The roots and what is written out in them, each after its inputs."""
    order: dict[Expr, None] = {}
    stack = [x for x in roots if x not in named]
    while stack:
        waiting = [x for x in stack[-1].inputs if x not in order and x not in named]
        if waiting:
            stack += reversed(waiting)
        else:
            order[stack.pop()] = None
    return list(order)
