"""Simplify the arithmetic that the rules wrote. Nothing here knows a derivative or a model."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import sympy

from ...ops import elementwise as ew
from ...ops import reductions
from ...ops.op import Shape
from ...ops.products import matmul
from ...ops.structure import astype, broadcast_to
from ...symbolic import Expr
from .expressions import dtype_of, fits, is_arithmetic, is_number, is_reshape, shape_of, trimmed
from .forward import Forward
from .masking import Masking
from .reshapes import Reshapes
from .shorten import Shortener, is_finite, symbols_in
from .sums import Sums, Total, axes_of, count, kept_shape
from .terms import ONE, ZERO, Term, Terms

REDUCTIONS = (reductions.sum, reductions.mean, reductions.norm)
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
        self.named = named
        self.masking = Masking(self.build, forward.values)
        self.terms = Terms(self.build, self.masking)
        self.of: dict[Expr, Term] = {}
        self.definitions: dict[Term, Term] = {}  # of the named values that are arithmetic
        self.branches: dict[Term, tuple[Expr, Term, Term]] = {}  # of each where that drops
        self.reshapes = Reshapes(self.build, forward.values)
        self.sums = Sums(self.terms, forward, self.definitions, self.tidy)
        names: dict[Term, Term] = {}  # so that two names for one definition are one symbol
        for expr in forward.values:
            term = self._recorded(expr)
            if expr in named and not (term.is_Symbol and not is_arithmetic(expr)):
                symbol = self.terms.symbol(expr)
                if term.free_symbols - {symbol} and names.setdefault(term, symbol) == symbol:
                    self.definitions[symbol] = term
                term = names.get(term, symbol)
            self.of[expr] = term

    def read(self, expr: Expr) -> None:
        if expr not in self.of:
            term = self._arithmetic(expr)
            self.of[expr] = self._call(expr) if term is None else term

    def formula(self, expr: Expr) -> Expr:
        """`expr`, simplified."""
        self.of[expr] = self.simplified(expr)
        return self.array(self.of[expr], shape_of(expr))

    def rename(self, expr: Expr, name: Expr) -> None:
        """From now on, write `name` for `expr`."""
        self.of[expr] = self.terms.symbol(name, leading=True)

    def term(self, expr: Expr) -> Term:
        """The term of a forward value, or of an expression that the algebra built."""
        if expr not in self.of and (
            is_arithmetic(expr) or is_number(expr) or expr.op is broadcast_to
        ):
            self.of.update({x: self.term(x) for x in expr.inputs})
            self.read(expr)
        return self.of[expr] if expr in self.of else self.terms.symbol(expr)

    def simplified(self, expr: Expr) -> Term:
        return self.simplify(self.of[expr], shape_of(expr))

    def simplify(self, term: Term, shape: Shape) -> Term:
        """Shorten what multiplies each selection apart, so that no slope escapes from its mask."""
        plain, selections = ZERO, defaultdict(list)
        wheres: dict[Expr, dict[Term, Term]] = defaultdict(dict)
        for selection, factor in self._by_selection(term).items():
            factor = self._shorten(self.terms.without_squared_roots(factor), shape)
            if selection == 1:
                plain += factor
            elif selection in self.branches:
                wheres[self.branches[selection][0]][selection] = factor
            else:
                selections[factor].append(selection)
        for condition, factors in wheres.items():  # where(c, a, 0) + where(c, 0, b) is one where
            yes, no = (sum(self.branches[x][i] * f for x, f in factors.items()) for i in (1, 2))
            plain += self._where(condition, yes, no, shape)
        return sympy.Add(plain, *(factor * sympy.Add(*x) for factor, x in selections.items()))

    def tidy(self, term: Term) -> Term:
        """A quicker `simplify`, which uses no definitions."""
        parts = self._by_selection(self.terms.without_squared_roots(term))
        return sympy.Add(*(x * self.shortener.tidy(factor) for x, factor in parts.items()))

    def array(self, term: Term, shape: Shape) -> Expr:
        """The expression of a term, in just this shape."""
        sums = [x for x in self.terms.atoms_of(term) if x.op is reductions.sum]
        if sums and shape_of(self.terms.expr(term)) != shape:
            whole = (x for x in sums if trimmed(shape_of(x)) == trimmed(shape))
            term = self.replace(term, {x: self.reshapes.exactly(x, shape) for x in whole})
        expr = self.build.real(self.terms.expr(self.sums.with_means(term)))
        own = shape_of(expr)
        if own and own != shape and math.prod(own) == math.prod(shape):
            return self.reshapes.exactly(expr, shape)
        if len(own) > len(shape):
            expr = self.reshapes.exactly(expr, trimmed(own))
        return self.build.spread(expr, shape)

    def replace(self, term: Term, atoms: dict[Expr, Expr]) -> Term:
        return term.xreplace({self.terms.symbol(a): self.term(b) for a, b in atoms.items()})

    def reshaped(self, term: Term, before: Shape, after: Shape) -> Term:
        """f(p.reshape(-1), y), shaped back, is f(p, y shaped like p)."""
        arrays = [x for x in self.terms.atoms_of(term) if trimmed(shape_of(x))]
        if not arrays or trimmed(before) == trimmed(after):
            return term
        if all(trimmed(shape_of(x)) == trimmed(before) for x in arrays):
            simple = len(arrays) == 1 and not term.has(sympy.Add)
            if simple or any(self.reshapes.is_free(x, after) for x in arrays):
                return self.replace(term, {x: self.reshapes.of(x, after) for x in arrays})
        outside, inside = self.scalars_out(term)
        return outside * self.terms.symbol(self.reshapes.of(self.array(inside, before), after))

    def scalars_out(self, term: Term) -> tuple[Term, Term]:
        return self.terms.factor_out(self.sums.with_means(term), lambda x: not shape_of(x))

    def _recorded(self, expr: Expr) -> Term:
        """The term of a value of the forward pass."""
        if (term := self._arithmetic(expr)) is not None:
            return term
        if is_reshape(expr) and shape_of(expr) == shape_of(expr.inputs[0]):  # a vector's .T
            return self.of[expr.inputs[0]]
        if expr.op is matmul and expr not in self.named:  # 0.5 * x @ A is read as (0.5 * x) @ A
            (j, a), (k, b) = (self.scalars_out(self.of[x]) for x in expr.inputs)
            if j * k != 1:
                factors = map(self.array, (a, b), map(shape_of, expr.inputs))
                return j * k * self.terms.symbol(self.build.apply(matmul, *factors))
        if is_reshape(expr) and self.of[expr.inputs[0]].is_Symbol:
            (original,) = self.terms.atoms_of(self.of[expr.inputs[0]])
            if trimmed(shape_of(original)) == trimmed(shape_of(expr.inputs[0])):
                return self.terms.symbol(self.reshapes.of(original, shape_of(expr)))
        return self._reduction(expr) if expr.op in REDUCTIONS else self.terms.symbol(expr)

    def _reduction(self, expr: Expr) -> Term:
        """The term of a sum, a mean or a norm. What it says of a sum is noted."""
        term, axes = self.terms.symbol(expr), axes_of(expr)
        if expr in self.forward.scaled and expr not in self.named:  # it is n * mean
            scaled = self.forward.scaled[expr]
            (number,) = (x.value for x in scaled.inputs if x is not expr)
            if count(axes) and number == 1 / count(axes):
                self.terms.exact[number] = ONE / count(axes)
            factor = self.terms.number(number) ** (1 if scaled.op is ew.divide else -1)
            term = factor * self.terms.symbol(scaled)
        if not count(axes) or not self.shortener.allowance or expr is self.forward.root:
            return term
        shapes = shape_of(expr), kept_shape(expr)
        power = 2 if expr.op is reductions.norm else 1  # norm ** 2 is the sum of the squares
        times = count(axes) if expr.op is reductions.mean else 1
        total = Total(self.of[expr.inputs[0]] ** power, axes)
        if total in self.sums.recorded and power == 1:  # x.var() computes x.mean() again
            return self.reshaped(self.sums.recorded[total] / times, *shapes[::-1])
        self.sums.recorded.setdefault(total, times * self.reshaped(term, *shapes) ** power)
        return term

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
            return self._where(self.input(condition), self.of[yes], self.of[no], shape_of(expr))
        inputs = map(self.input, expr.inputs)
        return self.terms.symbol(self.build.apply(expr.op, *inputs, **expr.params))

    def input(self, expr: Expr) -> Expr:
        """`expr`, simplified, as the input of an op that the algebra knows nothing of."""
        if expr in self.forward.values or expr.op is None:
            return expr  # x == x.max() needs x to the last bit
        return self.formula(expr) if dtype_of(expr).kind == "f" else self.terms.expr(self.of[expr])

    def _where(self, condition: Expr, yes: Term, no: Term, shape: Shape) -> Term:
        outside, yes, no = ONE, self.simplify(yes, shape), self.simplify(no, shape)
        if yes == no:
            return yes
        if no == 0:
            outside, yes = self.terms.factor_out(yes, is_number)
        elif yes == 0:
            outside, no = self.terms.factor_out(no, is_number)
        branches = (0 if x == 0 else self.build.real(self.terms.expr(x)) for x in (yes, no))
        expr = self.build.apply(ew.where, condition, *branches)
        if self.masking.is_sparse(expr):
            self.branches[self.terms.symbol(expr)] = condition, yes, no
        return outside * self.terms.symbol(expr)

    def _shorten(self, term: Term, shape: Shape) -> Term:
        symbols = symbols_in(self.sums.parts(term))
        definitions = {
            name: value
            for name, value in self.definitions.items()
            if name in symbols or value.free_symbols & symbols
            if fits(self.terms.atoms[name], shape)
        }
        return self.shortener.shorten(term, definitions, self.sums)

    def _by_selection(self, term: Term) -> dict[Term, Term]:
        """The term as a sum of {a symbol with dropped elements, or 1: what multiplies it}."""
        if not any(self.masking.stays_apart(self.terms.atoms[s]) for s in term.free_symbols):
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
