"""Simplify the arithmetic that the rules wrote. Nothing here knows a derivative or a model."""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import sympy

from ...ops import elementwise as ew
from ...ops.op import Shape
from ...ops.structure import astype, broadcast_to
from ...symbolic import Expr
from .builder import dtype_of, is_arithmetic, is_number
from .dropped import Dropped
from .forward import Forward
from .shorten import Shortener, is_finite
from .terms import Term, Terms, split

ONE = sympy.S.One
OPERATORS: dict[Any, Callable[..., Term]] = {
    ew.add: operator.add,
    ew.subtract: operator.sub,
    ew.multiply: operator.mul,
    ew.divide: operator.truediv,
    ew.power: operator.pow,
    ew.negative: operator.neg,
    ew.positive: operator.pos,
    ew.square: lambda x: x**2,
}


class Algebra:
    """Call `read` on each expression after its inputs, and then ask for its `formula`."""

    def __init__(self, forward: Forward, named: Collection[Expr], shortener: Shortener) -> None:
        self.build, self.forward, self.shortener = forward.build, forward, shortener
        self.dropped = Dropped(self.build, forward.values)
        self.terms = Terms(self.build, self.dropped)
        self.of: dict[Expr, Term] = {}
        self.definitions: dict[Term, Term] = {}  # of the named values that are arithmetic
        self.branches: dict[Term, tuple[Expr, Term, Term]] = {}  # of each where that drops
        self.sums_to_one: set[Expr] = set()  # constants whose rows were taken to add up to 1
        for expr in forward.values:
            term = self._arithmetic(expr)
            if term is not None and expr in named and term.free_symbols:
                self.definitions[self.terms.symbol(expr)] = term
            self.of[expr] = self.terms.symbol(expr) if term is None or expr in named else term

    def read(self, expr: Expr) -> None:
        if expr not in self.of:
            term = self._arithmetic(expr)
            self.of[expr] = self._call(expr) if term is None else term

    def formula(self, expr: Expr) -> Expr:
        """`expr`, simplified."""
        self.of[expr] = self._simplify(self.of[expr], np.shape(expr.value))
        return self._array(self.of[expr], np.shape(expr.value))

    def rename(self, expr: Expr, name: Expr) -> None:
        """From now on, write `name` for `expr`."""
        self.of[expr] = self.terms.symbol(name, leading=True)

    def _arithmetic(self, expr: Expr) -> Term | None:
        if expr.is_constant and dtype_of(expr).kind in "fiu":
            values = np.unique(expr.value)  # a rule's np.ones(shape) is a number too
            return self.terms.number(values[0]) if len(values) == 1 else None
        recorded = expr in self.forward.values
        if expr.op is None or (dtype_of(expr).kind != "f" and not recorded):
            return None
        inputs = [self.of[x] for x in expr.inputs]
        if is_arithmetic(expr):
            term = OPERATORS[expr.op](*inputs)
            return term if is_finite(term) else None
        if expr.op is astype and recorded:  # rounding to fewer digits changes the value
            return inputs[0] if np.can_cast(dtype_of(expr.inputs[0]), dtype_of(expr)) else None
        return inputs[0] if expr.op in (astype, broadcast_to) else None

    def _call(self, expr: Expr) -> Term:
        """The term of what is not arithmetic: a symbol for the op on its simplified inputs."""
        if expr.op is None:
            return self.terms.symbol(expr)
        if expr.op is ew.where and dtype_of(expr).kind == "f":
            condition, yes, no = expr.inputs
            shape = np.shape(expr.value)
            return self._where(self._input(condition), self.of[yes], self.of[no], shape)
        inputs = map(self._input, expr.inputs)
        return self.terms.symbol(self.build.apply(expr.op, *inputs, **expr.params))

    def _input(self, expr: Expr) -> Expr:
        if expr in self.forward.values or expr.op is None:
            return expr  # x == x.max() needs x to the last bit
        return self.formula(expr) if dtype_of(expr).kind == "f" else self.terms.expr(self.of[expr])

    def _array(self, term: Term, shape: Shape) -> Expr:
        return self.build.spread(self.build.real(self.terms.expr(term)), shape)

    def _factor_out(self, term: Term, may_leave: Callable[[Expr], bool]) -> tuple[Term, Term]:
        """The factors whose symbols all may leave, and the rest."""
        outside, factors = split(term)
        inside = ONE
        for base, exponent in factors:
            if all(may_leave(self.terms.atoms[symbol]) for symbol in base.free_symbols):
                outside *= base**exponent
            else:
                inside *= base**exponent
        return outside, inside

    def _where(self, condition: Expr, yes: Term, no: Term, shape: Shape) -> Term:
        outside, yes, no = ONE, self._simplify(yes, shape), self._simplify(no, shape)
        if yes == no:
            return yes
        if no == 0:
            outside, yes = self._factor_out(yes, is_number)
        elif yes == 0:
            outside, no = self._factor_out(no, is_number)
        branches = (0 if x == 0 else self.build.real(self.terms.expr(x)) for x in (yes, no))
        expr = self.build.apply(ew.where, condition, *branches)
        if self.dropped.is_sparse(expr):
            self.branches[self.terms.symbol(expr)] = condition, yes, no
        return outside * self.terms.symbol(expr)

    def _simplify(self, term: Term, shape: Shape) -> Term:
        """Shorten what multiplies each selection apart, so that no slope escapes from its mask."""
        symbols = term.free_symbols
        definitions = {
            name: value
            for name, value in self.definitions.items()
            if name in symbols or value.free_symbols & symbols
            if _fits(self.terms.atoms[name], shape)
        }
        plain, selections = sympy.S.Zero, defaultdict(list)
        for selection, factor in self._by_selection(term).items():
            factor = self.shortener.shorten(factor, definitions)
            if selection == 1:
                plain += factor
            elif selection in self.branches and not self.terms.is_number(factor):
                condition, yes, no = self.branches[selection]
                plain += self._where(condition, yes * factor, no * factor, shape)
            else:
                selections[factor].append(selection)
        return sympy.Add(plain, *(factor * sympy.Add(*x) for factor, x in selections.items()))

    def _by_selection(self, term: Term) -> dict[Term, Term]:
        """The term as a sum of {a symbol with dropped elements, or 1: what multiplies it}."""
        if not any(self.dropped.is_sparse(self.terms.atoms[s]) for s in term.free_symbols):
            return {ONE: term}
        if term.is_Symbol:
            return {term: ONE}
        if term.is_Add:
            parts: dict[Term, Term] = defaultdict(int)
            for part in term.args:
                for selection, factor in self._by_selection(part).items():
                    parts[selection] += factor
            return parts
        for i, part in enumerate(term.args if term.is_Mul else ()):
            if (inner := self._by_selection(part)).keys() != {ONE}:
                rest = sympy.Mul(*term.args[:i], *term.args[i + 1 :])
                return {selection: factor * rest for selection, factor in inner.items()}
        return {ONE: term}


def _fits(expr: Expr, shape: Shape) -> bool:
    """Whether its value broadcasts to this shape."""
    own = np.shape(expr.value)
    pairs = zip(own[::-1], shape[::-1], strict=False)
    return len(own) <= len(shape) and all(n in (1, m) for n, m in pairs)
