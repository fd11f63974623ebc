"""The derivation as LaTeX, for Jupyter."""

import re
from typing import Any

import numpy as np

from ...ops import elementwise as ew
from ...ops import is_built_in, reductions, structure
from ...ops.products import matmul
from ...symbolic import Expr
from ...symbolic.printing import ATOM, COMPARISON, POWER, PRODUCT, SUM
from .expressions import (
    CALL,
    EYE,
    NONZERO,
    WHOLE,
    is_number,
    is_onehot,
    is_outer,
    library_name,
    radicand,
)
from .lines import Line, Lines

GREEK = re.compile("alpha|beta|gamma|delta|epsilon|eta|theta|lambda|mu|pi|rho|sigma|tau|phi|omega")
SIGNS: dict[Any, str] = {
    np.equal: "=", np.not_equal: r"\ne", np.less: r"\lt", np.less_equal: r"\le",
    np.greater: r"\gt", np.greater_equal: r"\ge", np.bitwise_and: r"\land", np.bitwise_or: r"\lor",
}  # fmt: skip
ESCAPES = {
    "\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": r"\lt ", ">": r"\gt ", " ": r"\ ",
    "`": "'", **{c: "\\" + c for c in "#$%&_{}"},
}  # fmt: skip


def latex(lines: Lines) -> str:
    writer = _Latex(lines)
    rows = [row for line in lines.forward + lines.backward for row in writer.rows(line)]
    rows += [rf"& {_upright(note)}" for note in lines.notes()]
    return "$$\\begin{aligned}\n" + " \\\\[4pt]\n".join(rows) + "\n\\end{aligned}$$"


class _Latex:
    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self.names = {x: _name(label) for x, label in lines.labels.items()}
        for x, label in lines.gradients.items():
            self.names[x] = rf"\frac{{\partial {_name(lines.loss)}}}{{\partial {_name(label)}}}"

    def rows(self, line: Line) -> list[str]:
        left, forms = line
        first, *rest = (self._operand(x, SUM, define=x is left) for x in forms)
        return [f"{self.names[left]} &= {first}", *(f"&= {form}" for form in rest)]

    def _operand(self, expr: Expr, binding: int = COMPARISON, define: bool = False) -> str:
        if expr in self.names and not define:
            text, own = self.names[expr], POWER if expr in self.lines.gradients else ATOM
        else:
            text, own = self._form(expr)
        return text if own >= binding else rf"\left({text}\right)"

    def _form(self, expr: Expr) -> tuple[str, int]:
        op, inputs, operand = expr.op, expr.inputs, self._operand
        if op is None:
            return (
                _number(expr.value) if is_number(expr) else (_upright(self.lines.code(expr)), ATOM)
            )
        a, b = inputs[0], inputs[-1]
        if op in (ew.positive, WHOLE, NONZERO):
            return (self.names[a], POWER) if a in self.names else self._form(a)
        if op is EYE:
            return "I", ATOM
        if is_outer(expr):
            return rf"{operand(a.inputs[0], POWER)} \, {{{operand(b, ATOM)}}}^{{\top}}", PRODUCT
        if op in (ew.add, ew.subtract):
            return f"{operand(a, SUM)} {'+' if op is ew.add else '-'} {operand(b, PRODUCT)}", SUM
        if op is ew.negative:
            return f"-{operand(a, PRODUCT)}", SUM
        if op in (ew.multiply, matmul):
            # Side by side is the matrix product, so the elementwise one needs its own sign.
            arrays = np.ndim(a.value) and np.ndim(b.value)
            sign = r"\," if op is matmul else r"\odot" if arrays else r"\cdot"
            is_row = a.op is matmul and a not in self.names and np.ndim(a.inputs[0].value) == 1
            if op is matmul and np.ndim(a.value) == 1 and not is_row:  # a vector is a column
                return rf"{{{operand(a, ATOM)}}}^{{\top}} \, {operand(b, POWER)}", PRODUCT
            signed = a.op is ew.negative or is_number(a)
            left = operand(a, SUM if signed else PRODUCT if a.op is op else POWER)
            return f"{left} {sign} {operand(b, POWER)}", PRODUCT
        if op is ew.divide and is_number(b) and a.op and a not in self.names:
            return rf"\frac{{1}}{{{operand(b)}}} \, {operand(a, PRODUCT)}", PRODUCT
        if op is ew.divide:
            return rf"\frac{{{operand(a)}}}{{{operand(b)}}}", POWER
        if op in (ew.power, ew.square):
            return f"{{{operand(a, ATOM)}}}^{{{operand(b) if op is ew.power else 2}}}", POWER
        if op.forward in SIGNS:
            return f"{operand(a, SUM)} {SIGNS[op.forward]} {operand(b, SUM)}", COMPARISON
        if op is structure.transpose and np.ndim(a.value) == 2 and expr.params["axes"] == (1, 0):
            return rf"{{{operand(a, ATOM)}}}^{{\top}}", POWER
        if op is structure.broadcast_to and is_number(a):
            sign = {1: "", -1: "-"}.get(a.value, rf"{operand(a)} \cdot ")
            return rf"{sign}\mathbf{{1}}", SUM if sign else ATOM
        if op is reductions.sum:
            axis = self._axis(expr)
            return rf"\sum{f'_{{{axis}}}' if axis else ''} {operand(a, POWER)}", PRODUCT
        return self._call(expr), ATOM

    def _call(self, expr: Expr) -> str:
        op, operand = expr.op, self._operand
        assert op is not None
        arguments = [operand(x) for x in expr.inputs]
        if op is CALL:
            first, *rest = (
                _upright(re.sub(r"^(np|scipy)(\.\w+)*\.", "", x)) for x in expr.params["pieces"]
            )
            return first + "".join(map(str.__add__, arguments, rest))
        if library_name(expr) == "np.linalg.inv":
            return f"{{{{{operand(expr.inputs[0], ATOM)}}}^{{-1}}}}"
        if op is ew.sqrt:
            return rf"\sqrt{{{arguments[0]}}}"
        if op is ew.absolute:
            return rf"\left|{arguments[0]}\right|"
        if op is ew.where:
            condition, yes, no = arguments
            cases = rf"{yes} & \text{{if }} {condition} \\ {no} & \text{{otherwise}}"
            return rf"\left.\begin{{cases}} {cases} \end{{cases}}\right\}}"
        if op is structure.gather:
            return f"{operand(expr.inputs[0], ATOM)}[{_upright(self.lines.key(expr))}]"
        name = op.latex or _upright(op.name)
        if is_onehot(expr):
            name, arguments = _upright("onehot"), arguments[2:] or [_upright(self.lines.key(expr))]
        elif op is structure.scatter_add:
            arguments[1:] = [_upright(f"at [{self.lines.key(expr)}]")]
        elif is_built_in(op) and "axis" in expr.params:
            arguments += filter(None, [self._axis(expr)])
        else:
            arguments += [_upright(f"{k}={self.lines.literal(v)}") for k, v in expr.params.items()]
        return rf"{name}\left({', '.join(arguments)}\right)"

    def _axis(self, expr: Expr) -> str:
        axis = expr.params["axis"]
        return "" if axis is None else _upright(f"axis={','.join(map(str, np.ravel(axis)))}")


def _number(value: float) -> tuple[str, int]:
    if square := radicand(value):
        return rf"\sqrt{{{square}}}", ATOM
    digits, _, exponent = str(value).replace("inf", r"\infty").partition("e")
    if exponent:
        return rf"{digits} \times 10^{{{int(exponent)}}}", SUM if value < 0 else PRODUCT
    return digits, SUM if value < 0 else ATOM


def _name(label: str) -> str:
    """w1 as w with a subscript, and theta as the letter. Any other name stays text."""
    if match := re.fullmatch(rf"([A-Za-z]|{GREEK.pattern})_?([0-9]*)", label):
        stem, number = match.groups()
        return (stem if len(stem) == 1 else f"\\{stem}") + (f"_{{{number}}}" if number else "")
    return _upright(label)


def _upright(text: str) -> str:
    # Not \text, inside which MathJax and KaTeX disagree about escapes.
    escaped = "".join(ESCAPES.get(c, c) if c.isprintable() else r"\ " for c in text)
    return rf"\mathrm{{{escaped}}}"
