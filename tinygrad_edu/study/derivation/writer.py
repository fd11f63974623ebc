"""What the text and the source share: a printer, and which parts get a line of their own."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ...ops import is_built_in
from ...ops.elementwise import divide, multiply, negative, positive, sigmoid, subtract
from ...ops.products import matmul
from ...ops.reductions import softmax
from ...ops.structure import broadcast_to, fill_key, reshape
from ...symbolic import Expr, Printer
from ...symbolic.printing import ATOM, PRODUCT, UNARY
from ..text import COLUMNS, width
from .expressions import (
    CALL,
    WHOLE,
    is_number,
    is_onehot,
    is_outer,
    is_zero,
    library_name,
)

LONGEST_LINE = 30  # in names, numbers and ops


class Writer(Printer):
    largest_literal = 16  # a larger array from inside a rule goes by a name

    def key(self, expr: Expr) -> str:
        """The index of a gather or a scatter, without its brackets."""
        return ", ".join(map(self._index, fill_key(expr.params["key"], expr.inputs[1:]))) or "()"

    def label(self, onehot: Expr) -> str:
        """Where the 1 is in each row."""
        return self.key(onehot) if np.ndim(onehot.value) == 1 else self.operand(onehot.inputs[2])

    def function(self, expr: Expr) -> str:
        return (library_name(expr) or super().function(expr)).replace("np.absolute", "np.abs")

    def literal(self, value: Any) -> str:
        if type(value) is np.ndarray and value.size > 1:
            n = len(value)
            if value.dtype == int and np.array_equal(value, np.arange(n)):
                return f"np.arange({n})"
            if value.dtype == bool and value.shape == (n, n) and (value == np.eye(n)).all():
                return f"np.eye({n}, dtype=bool)"
        small = type(value) is np.ndarray and 0 < value.size <= self.largest_literal
        if small and value.dtype.char in "?lfd" and np.isfinite(value).all():
            return f"np.array({value.tolist()}, np.{value.dtype.name})"
        return super().literal(value)

    def _form(self, expr: Expr) -> tuple[str, int]:
        idle = expr.op is reshape and np.shape(expr.value) == np.shape(expr.inputs[0].value)
        if idle or expr.op in (positive, WHOLE):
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
        if expr.op and expr.op.name == "einsum" and is_built_in(expr.op):
            operands = ", ".join(map(self.operand, expr.inputs))
            return f"np.einsum({expr.params['subscripts']!r}, {operands})", ATOM
        if is_outer(expr) and expr.inputs[0] not in self.names:
            column, row = expr.inputs
            return f"np.outer({self.operand(column.inputs[0])}, {self.operand(row)})", ATOM
        if expr.op is matmul and expr.inputs[0].op in (multiply, divide):  # not a * b @ c
            return " @ ".join(self.operand(x, UNARY) for x in expr.inputs), PRODUCT
        return super()._form(expr)


def broken(start: str, formula: str, columns: int = COLUMNS) -> list[str]:
    """`start` and the formula, in lines that break before an operator or after a comma.

    Of the places in the second half of a line, the best is in the fewest brackets, at a + or -.
    """
    parts, rows = re.split(r" (?=[-+*/@] )|(?<=,) ", formula), []
    while parts:
        places: list[tuple[tuple[int, ...], int, str]] = []
        row, depth = start, 0
        for i, part in enumerate(parts):
            row += f" {part}" if i else part
            if places and width(row) > columns:
                break
            depth += sum(map(part.count, "([")) - sum(map(part.count, ")]"))
            following = parts[i + 1][:2] if i + 1 < len(parts) else ""
            rank = bool(following), width(row) < columns / 2, depth, following not in ("+ ", "- ")
            places.append((rank, -i, row))
        _, last, row = min(places)
        rows.append(row)
        parts, start = parts[1 - last :], " " * width(start)
    return rows


def helpers(order: Sequence[Expr], named: Container[Expr], to_run: bool = False) -> dict[Expr, str]:
    """Which of these parts need a name, with a hint for each. Code `to_run` repeats no work."""
    uses = Counter(x for expr in order for x in expr.inputs)
    subtracted = {x for expr in order if expr.op is subtract for x in expr.inputs}  # as in p - y
    hints: dict[Expr, str] = {}
    lengths: dict[Expr, int] = {}
    for expr in order:
        if expr in named or not uses[expr] or not expr.inputs or is_onehot(expr):
            continue
        costly = to_run and expr.op and not (expr.op.elementwise or expr.op.moves)
        length = (4 if costly else 1) + sum(lengths.get(x, 1) for x in expr.inputs)
        if expr.op in (sigmoid, softmax) and (uses[expr] > 1 or expr in subtracted):
            hints[expr] = "p"
        elif expr.op is WHOLE:
            hints[expr] = "g"
        elif length > (4 if uses[expr] > 1 else LONGEST_LINE):
            hints[expr] = "t"
        else:
            lengths[expr] = length
    return hints
