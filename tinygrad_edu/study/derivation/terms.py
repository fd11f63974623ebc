"""From expressions to SymPy terms and back.

SymPy sees only arithmetic. Anything else, such as sigmoid(h) or x @ w, is a symbol to it. A term
has no shape: it stands for any broadcast of its value.
"""

import functools
import math
from collections.abc import Callable, Set
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

from ...ops import elementwise as ew
from ...symbolic import Expr
from .expressions import EYE, Builder, is_column, is_identity, is_number, radicand, shape_of
from .masking import Masking

Term = Any  # a SymPy expression: sums, products and whole powers of symbols and fractions
Factor = tuple[Term, int]  # a symbol or a sum, and its exponent
ZERO, ONE = sympy.S.Zero, sympy.S.One


class Terms:
    def __init__(self, build: Builder, masking: Masking) -> None:
        self.build, self._masking = build, masking
        self._symbols: dict[Expr, Term] = {}
        self.atoms: dict[Term, Expr] = {}
        self.leading: set[Term] = set()  # written first in a product, as upstream gradients are
        self.exact: dict[float, Term] = {}  # the 0.2 of a mean over five is the fraction 1/5
        self._squares: dict[Term, int] = {}  # of the numbers that are square roots

    def symbol(self, expr: Expr, leading: bool = False) -> Term:
        if expr not in self._symbols and is_identity(expr):
            expr = self.build.apply(EYE, len(expr.value))
        if expr not in self._symbols:
            symbol = sympy.Symbol(f"s{len(self._symbols):06}")  # so that names sort by age
            self._symbols[expr], self.atoms[symbol] = symbol, expr
        if leading:
            self.leading.add(self._symbols[expr])
        return self._symbols[expr]

    def number(self, value: Any) -> Term:
        """0.5 and 0.3333333333333333 become fractions, which cancel. 0.01 stays as written."""
        if not isinstance(value, float | np.floating):
            return sympy.Integer(int(value))
        value = float(value)
        if value in self.exact:
            return self.exact[value]
        if math.isfinite(value) and abs(value) < 1e6:
            fraction = Fraction(value).limit_denominator(10**6)
            if float(fraction) == value and (fraction.denominator <= 4 or len(repr(value)) > 12):
                return sympy.Rational(fraction.numerator, fraction.denominator)
        symbol = self.symbol(self.build.number(abs(value)))
        if square := radicand(abs(value)):
            self._squares[symbol] = square
        return -symbol if value < 0 else symbol

    def without_squared_roots(self, term: Term) -> Term:
        """sqrt(5) ** 2 is 5."""
        powers = [x for x in term.atoms(sympy.Pow) if x.base in self._squares and abs(x.exp) > 1]
        return term.xreplace(
            {x: self._squares[x.base] ** (x.exp // 2) * x.base ** (x.exp % 2) for x in powers}
        )

    def atoms_of(self, term: Term) -> list[Expr]:
        """What its symbols stand for, oldest first."""
        return [self.atoms[x] for x in sorted(term.free_symbols, key=lambda x: x.name)]

    def factor_out(self, term: Term, may_leave: Callable[[Expr], bool]) -> tuple[Term, Term]:
        """The factors whose symbols all may leave, and the rest."""
        outside, factors = split(term)
        inside = ONE
        for base, exponent in factors:
            if all(map(may_leave, self.atoms_of(base))):
                outside *= base**exponent
            else:
                inside *= base**exponent
        return outside, inside

    def is_number(self, term: Term) -> bool:
        return all(is_number(self.atoms[symbol]) for symbol in term.free_symbols)

    def expr(self, term: Term) -> Expr:
        """The NumPy expression of a term."""
        if term.is_Symbol:
            return self.atoms[term]
        number, factors = split(term)
        if number == 1 and factors == [(term, 1)]:
            return self._sum(term)
        return self._product(number, factors)

    def _sum(self, term: Term) -> Expr:
        first, *rest = _in_sum_order(term, self.leading)
        total = self.expr(first)
        for part in rest:
            op, part = (ew.subtract, -part) if _is_negative(part) else (ew.add, part)
            total = self.build.arithmetic(op, total, self.expr(part))
        return total

    def _product(self, number: Term, factors: list[tuple[Term, int]]) -> Expr:
        build = self.build
        above: list[Expr] = []
        below: list[Expr] = []
        factors = _in_product_order(factors, self.leading)
        for base, exponent in sorted(factors, key=lambda factor: not self.is_number(factor[0])):
            expr = self.atoms[base] if base.is_Symbol else self._sum(base)
            if abs(exponent) != 1:
                expr = build.apply(ew.power, build.real(expr), abs(exponent))
            (above if exponent > 0 else below).append(expr)
        sparse = next((x for x in above if self._masking.is_sparse(x)), None)
        risky = any(not is_number(x) for x in below)
        risky |= any(self._masking.is_risky(x) for x in above if x is not sparse)

        above = self._with_outer_product(above)
        p, q = (number.p, number.q) if max(abs(number.p), number.q) < 2**31 else (float(number), 1)
        if abs(p) != 1 or not above:
            above.insert(0, build.number(p))
        elif p < 0:
            above[0] = build.arithmetic(ew.negative, above[0])
        if q != 1:
            below.insert(0, build.number(q))
        result = self._multiply(above)
        if below:
            result = build.apply(ew.divide, result, self._multiply(below))
        if sparse and risky:
            result = self._masking.guarded(result, sparse)
        return result

    def _with_outer_product(self, factors: list[Expr]) -> list[Expr]:
        """Make one factor of a column and the vectors that multiply it."""
        columns = list(filter(is_column, factors))
        vectors = [x for x in factors if len(shape_of(x)) == 1]
        if len(columns) != 1 or not vectors:
            return factors
        others = [x for x in factors if x not in (*columns, *vectors)]
        return [*others, self._multiply([*columns, self._multiply(vectors)])]

    def _multiply(self, factors: list[Expr]) -> Expr:
        product, *rest = factors
        for factor in rest:
            product = self.build.arithmetic(ew.multiply, product, factor)
        return product


# Signs and order as a person would choose them: (p - y) * p * (1 - p), not -p*(p - 1)*(p - y).


@functools.lru_cache(maxsize=4096)
def split(term: Term) -> tuple[Term, list[Factor]]:
    """A term as a number times factors, with as few minus signs as may be."""
    number, rest = term.as_coeff_Mul()
    factors = []
    for factor in sympy.Mul.make_args(rest) if rest != 1 else ():
        base, exponent = factor.as_base_exp()
        if base.is_Add:
            # SymPy turns (p - y) / 4 into p/4 - y/4 on its own. Undo that.
            numbers = [split(part)[0] for part in base.args]
            common = abs(numbers[0]) if len(set(map(abs, numbers))) == 1 else ONE
            inside, outside = [x * number for x in numbers], [x / common for x in numbers]
            if exponent == 1 and _written(inside) < _written([*outside, number * common]):
                common = 1 / abs(number)  # (4*a - 4*b - 5*c) / 4 is a - b - 5*c/4
            if max(numbers) < 0 or (factor is not term and base.as_coeff_Add()[0] == -common):
                common = -common
            number, base = number * common**exponent, base / common
        factors.append((base, int(exponent)))
    for i, (base, exponent) in enumerate(factors):
        if number < 0 and exponent % 2 and _is_difference(base):
            number, factors[i] = -number, (-base, exponent)
    return number, factors


def _written(numbers: list[Term]) -> int:
    """How many of these coefficients have to be written."""
    return sum(abs(x) != 1 for x in numbers)


def _is_difference(base: Term) -> bool:
    """Whether it reads as well turned round, as y - p does and 1 - p does not."""
    return bool(base.is_Add and base.as_coeff_Add()[0] != 1 and any(map(_is_negative, base.args)))


def _is_negative(term: Term) -> bool:
    return bool(split(term)[0] < 0)


def _in_product_order(factors: list[Factor], first: Set[Term]) -> list[Factor]:
    """Those in `first`; then sums of several symbols; then p beside 1 - p, oldest symbol first."""

    def key(factor: Factor) -> Any:
        symbols = factor[0].free_symbols
        leads = factor[0] in first
        return not leads, len(symbols) == 1, sorted(map(str, symbols)), factor[0].is_Add

    return sorted(factors, key=key)


def _in_sum_order(term: Term, first: Set[Term]) -> list[Term]:
    """What is added before what is subtracted; a 1 at the front, and other numbers at the end."""

    def key(part: Term) -> Any:
        symbols = part.free_symbols
        place = 0 if part == 1 else 3 if part.is_Number else 1 if symbols & first else 2
        return _is_negative(part), place, len(symbols), sorted(map(str, symbols))

    return sorted(term.args, key=key)
