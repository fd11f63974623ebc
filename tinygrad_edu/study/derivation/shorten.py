"""Search for the shortest way to write a rational function.

SymPy cannot be interrupted, so time is bounded by what it is given: only small terms, and only so
many of them. The result is then the same on every machine.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import sympy

from .terms import Term, split

MOST_MONOMIALS, HIGHEST_DEGREE, MOST_SYMBOLS = 150, 14, 8  # of a term that may be factored
MOST_MOVES, MOST_ROUNDS = 8, 3


class Shortener:
    def __init__(self, allowance: int) -> None:
        self.allowance = allowance  # each term that is factored costs its number of monomials
        self._known: dict[Term, Term] = {}

    def shorten(self, term: Term, definitions: Mapping[Term, Term]) -> Term:
        """The shortest form found, using or undoing definitions such as p = 1 / (1 + e)."""
        best = self._tidy(term)
        for _ in range(MOST_ROUNDS):
            moves = zip(range(MOST_MOVES), self._moves(best, definitions), strict=False)
            better = min([best, *(move for _, move in moves)], key=_preference)
            if better is best:
                break
            best = better
        return best

    def _moves(self, term: Term, definitions: Mapping[Term, Term]) -> Iterator[Term]:
        if cost(term) <= 1 or not self._affords(term):
            return
        used = {name: value for name, value in definitions.items() if name in term.free_symbols}
        if len(used) > 1:
            yield self._substitute(term, used)
        for name, value in used.items():
            yield self._substitute(term, {name: value})
        for name, value in definitions.items():
            if value.free_symbols <= term.free_symbols and self._affords(value):
                for symbol, solution in _solutions(name, value):
                    moved = self._substitute(term, {symbol: solution})
                    # From v = a * b comes a = v / b, which is no good where b is 0.
                    yield moved if _divisors(moved) <= _divisors(term) else term

    def _substitute(self, term: Term, values: Mapping[Term, Term]) -> Term:
        moved = self._tidy(term.xreplace(values))
        return moved if is_finite(moved) else term

    def _tidy(self, term: Term) -> Term:
        """The shortest of the term as it is, factored, multiplied out, and tidied part by part."""
        if term not in self._known:
            forms = [term]
            if term.has(sympy.Add) and self._affords(term):
                forms += [_factored(term), sympy.expand(term)]
            if term.is_Add or term.is_Mul:
                forms.append(term.func(*map(self._tidy, term.args)))
            self._known[term] = min(filter(is_finite, forms), key=cost, default=term)
        return self._known[term]

    def _affords(self, term: Term) -> bool:
        if self.allowance <= 0 or len(term.free_symbols) > MOST_SYMBOLS:
            return False
        above, below, degree = _bounds(term)
        if above + below > MOST_MONOMIALS or degree > HIGHEST_DEGREE:
            return False
        self.allowance -= 2 + above + below
        return True


def cost(term: Term) -> int:
    """How many names and numbers it takes to write."""
    if term.is_Atom:
        return 1
    number, factors = split(term)
    total = int(abs(number) != 1)
    for base, exponent in factors:
        total += (sum(map(cost, base.args)) if base.is_Add else 1) + (abs(exponent) != 1)
    return total


def _preference(term: Term) -> tuple[int, int]:
    """Of two forms as short, p * (1 - p) is better than e * p**2."""
    return cost(term), len(term.free_symbols)


def is_finite(term: Term) -> bool:
    return not term.has(sympy.zoo, sympy.nan)


def _factored(term: Term) -> Term:
    """Factors in lowest terms. Those in the same symbols are joined if 1 - a**2 is shorter."""
    field, *_ = sympy.field(sorted(term.free_symbols, key=str), sympy.ZZ)
    fraction = field.from_expr(term)
    groups = defaultdict(list)
    for factor in sympy.Mul.make_args(_factor(fraction.numer) / _factor(fraction.denom)):
        groups[frozenset(factor.free_symbols), factor.as_base_exp()[1] > 0].append(factor)
    products = [sympy.Mul(*group) for group in groups.values()]
    return sympy.Mul(*(min(product, sympy.expand(product), key=cost) for product in products))


def _factor(polynomial: Any) -> Term:
    """Split off each factor that lacks one of the symbols, or is repeated.

    sympy.factor finds a few more, but by a random search that now and then takes seconds.
    """
    symbols = [x for x in polynomial.ring.gens if polynomial.degree(x) > 0]
    if len(symbols) <= 1:
        return sympy.factor(polynomial.as_expr())
    for x in symbols:
        coefficients = (polynomial.coeff_wrt(x, n) for n in range(polynomial.degree(x) + 1))
        common = functools.reduce(lambda a, b: a.gcd(b), filter(None, coefficients))
        if common.is_ground:  # a repeated factor divides the derivative too
            common = polynomial.gcd(polynomial.diff(x))
        if not common.is_ground:
            return _factor(common) * _factor(polynomial.quo(common))
    return sympy.Mul(*polynomial.as_expr().primitive())


def _solutions(name: Term, value: Term) -> Iterator[tuple[Term, Term]]:
    """Solve name = value for each symbol in which that is a linear equation."""
    above, below = value.as_numer_denom()
    for symbol in sorted(value.free_symbols, key=str):
        coefficients = sympy.Poly(above - name * below, symbol).all_coeffs()
        if len(coefficients) == 2:
            yield symbol, -coefficients[1] / coefficients[0]


def _divisors(term: Term) -> set[Any]:
    return {frozenset((x.base, -x.base)) for x in term.atoms(sympy.Pow) if x.exp < 0}


def _bounds(term: Term) -> tuple[int, int, int]:
    """At most how many monomials it has above and below one fraction bar, and of what degree."""
    if term.is_Atom:
        return 1, 1, int(term.is_Symbol)
    if term.is_Pow:
        above, below, degree = _bounds(term.base)
        n = min(abs(int(term.exp)), HIGHEST_DEGREE + 1)
        above, below = (math.comb(count + n - 1, n) for count in (above, below))
        return (above, below, degree * n) if term.exp > 0 else (below, above, degree * n)
    aboves, belows, degrees = zip(*map(_bounds, term.args), strict=True)
    below = math.prod(belows)
    if term.is_Mul:
        return math.prod(aboves), below, sum(degrees)
    above = sum(a * below // b for a, b in zip(aboves, belows, strict=True))
    return above, below, max(degrees) if below == 1 else sum(degrees)
