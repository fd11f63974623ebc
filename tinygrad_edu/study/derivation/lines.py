"""The derivation as lines of text."""

from typing import NamedTuple

import numpy as np

from ...ops.structure import scatter_add
from ...symbolic import Expr, ordered
from ...symbolic.printing import ATOM, COMPARISON
from ..text import numbers, term, width, wrap
from .chain import Solution
from .expressions import NONZERO, is_onehot, library_name, radicand, unnamed_parts
from .writer import Writer, broken, helpers


class Line(NamedTuple):
    left: Expr
    forms: list[Expr]  # each equal to the one before


class Lines(Writer):
    """The lines of a derivation, in NumPy's notation but with the library's own ops."""

    def __init__(self, solution: Solution) -> None:
        super().__init__()
        forward = solution.forward
        self.chain = solution
        self.loss = "loss" if forward.upstream else forward.names[forward.root]
        self.labels = {x: forward.names[x] for x in forward.values if x in solution.named}
        self.names = {x: term(label) for x, label in self.labels.items()}
        self._taken.update(forward.names.values())
        self.gradients: dict[Expr, str] = {}  # the name of the value that each belongs to
        self.forward = [Line(x, [x]) for x in self.labels if x.op is not None]
        self.backward = self._backward()

    def _backward(self) -> list[Line]:
        steps, written = self.chain.steps, set(self.names)
        for value, name, link, formula in steps:
            for form in (link, formula):
                for expr, hint in helpers(unnamed_parts([form], self.names), ()).items():
                    self.labels[expr] = self.name(expr, hint)
            self.gradients[name] = self.labels[value]
            self.names[name] = f"d{term(self.loss)}/d{self.names[value]}"
        lines = []
        for _, name, link, formula in steps:
            needed = [x for x in unnamed_parts([link, formula], written) if x in self.labels]
            lines += [Line(x, [x]) for x in needed]
            written.update([*needed, name])
            same = self.operand(link) == self.operand(formula)
            lines.append(Line(name, [formula] if same else [link, formula]))
        return lines

    def text(self) -> str:
        blocks = [self._block(self.forward), self._block(self.backward), [*map(wrap, self.notes())]]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def notes(self) -> list[str]:
        """What a reader could not tell from the lines."""
        forward = self.chain.forward
        notes = []
        for related in forward.assumed:
            copy = "a copy of " * (related.op is None)
            notes.append(f"A constant is read as {copy}{self.operand(related)}, which it equals.")
        for x, axis in self.chain.sums_to_one.items():
            part = f"Each {'row' if axis == -1 else 'column'} of " * (np.ndim(x.value) > 1)
            notes.append(f"{part}{self.operand(x)} is taken to add up to 1, as it does.")
        for x in ordered([forward.root]):
            if x in forward.unnamed:
                notes.append(f"{self.names[x]} comes from outside the graph: {numbers(x.value)}.")
        for name, value in self.namespace.items():
            if isinstance(value, np.ndarray):
                notes.append(f"{name} is fixed: {numbers(value)}.")
        if not self.chain.simplified:
            notes.append("Not simplified: at these values, that would change the result.")
        return notes

    def _block(self, lines: list[Line]) -> list[str]:
        widest = max((width(self.names[line.left]) for line in lines), default=0)
        rows = []
        for left, forms in lines:
            for i, form in enumerate(forms):
                name = "" if i else self.names[left]
                right = self.code(form) if form is left else self.operand(form)
                rows += broken(f"{name}{' ' * (widest - width(name))} = ", right)
        return rows

    def operand(self, expr: Expr, binding: int = COMPARISON) -> str:
        text = super().operand(expr, binding)
        return f"({text})" if expr in self.gradients and binding == ATOM else text

    def literal(self, value: object) -> str:
        return f"np.sqrt({square})" if (square := radicand(value)) else super().literal(value)

    def function(self, expr: Expr) -> str:
        assert expr.op is not None
        return super().function(expr) if library_name(expr) else term(expr.op.name)

    def _form(self, expr: Expr) -> tuple[str, int]:
        if expr.op is NONZERO:
            return self.operand(expr.inputs[0], ATOM), ATOM
        if is_onehot(expr):
            return f"onehot({self.label(expr)})", ATOM
        if expr.op is scatter_add:
            return f"scatter_add({self.operand(expr.inputs[0])}, at=[{self.key(expr)}])", ATOM
        return super()._form(expr)
