"""What the text and the source share: a printer, and which parts get a line of their own."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ...ops.elementwise import divide, multiply, negative, positive, sigmoid, subtract
from ...ops.products import matmul
from ...ops.reductions import softmax
from ...ops.structure import broadcast_to, fill_key
from ...symbolic import Expr, Printer
from ...symbolic.printing import ATOM, PRODUCT, UNARY
from ..text import COLUMNS, width
from .expressions import CALL, WHOLE, is_number, is_onehot, is_outer, is_zero

LONGEST_LINE = 30  # in names, numbers and ops


class Writer(Printer):
    largest_literal = 16  # a larger array from inside a rule goes by a name

    def key(self, expr: Expr) -> str:
        """The index of a gather or a scatter, without its brackets."""
        return ", ".join(map(self._index, fill_key(expr.params["key"], expr.inputs[1:]))) or "()"

    def label(self, onehot: Expr) -> str:
        """Where the 1 is in each row."""
        return self.key(onehot) if np.ndim(onehot.value) == 1 else self.operand(onehot.inputs[2])

    def literal(self, value: Any) -> str:
        small = type(value) is np.ndarray and 0 < value.size <= self.largest_literal
        if small and value.dtype.char in "?lfd" and np.isfinite(value).all():
            return f"np.array({value.tolist()}, np.{value.dtype.name})"
        return super().literal(value)

    def _form(self, expr: Expr) -> tuple[str, int]:
        if expr.op in (positive, WHOLE):
            (x,) = expr.inputs
            return (self.names[x], ATOM) if x in self.names else self._form(x)
        if expr.op is multiply and is_number(expr.inputs[1]) and expr.inputs[1].value == -1:
            return self._form(Expr(expr.value, negative, expr.inputs[:1]))
        if expr.op is negative and expr.inputs[0].op is matmul and expr.inputs[0] not in self.names:
            return f"-{self.code(expr.inputs[0])}", PRODUCT  # (-a) @ b is the same
        if expr.op is broadcast_to and is_zero(expr.inputs[0]) and expr.value.dtype == float:
            return f"np.zeros({expr.params['shape']})", ATOM
        if expr.op is CALL:
            first, *rest = expr.params["pieces"]
            parts = (self.operand(x) + text for x, text in zip(expr.inputs, rest, strict=True))
            return first + "".join(parts), ATOM
        if is_outer(expr) and expr.inputs[0] not in self.names:
            column, row = expr.inputs
            return f"np.outer({self.operand(column.inputs[0])}, {self.operand(row)})", ATOM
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
    subtracted = {x for expr in order if expr.op is subtract for x in expr.inputs}  # as in p - y
    hints: dict[Expr, str] = {}
    lengths: dict[Expr, int] = {}
    for expr in order:
        if expr in named or not uses[expr] or not expr.inputs or is_onehot(expr):
            continue
        length = 1 + sum(lengths.get(x, 1) for x in expr.inputs)
        if expr.op in (sigmoid, softmax) and (uses[expr] > 1 or expr in subtracted):
            hints[expr] = "p"
        elif expr.op is WHOLE:
            hints[expr] = "g"
        elif length > (4 if uses[expr] > 1 else LONGEST_LINE):
            hints[expr] = "t"
        else:
            lengths[expr] = length
    return hints
