"""Search for the shortest way to write a rational function.

SymPy cannot be interrupted, so time is bounded by what it is given: only small terms, and only so
many of them. The result is then the same on every machine.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import sympy

from .terms import Term, split

MOST_MONOMIALS, HIGHEST_DEGREE, MOST_SYMBOLS = 150, 14, 10  # of a term that may be factored
MOST_MOVES, MOST_ROUNDS = 8, 3


class Nested(Protocol):
    """Sees into the symbols that stand for sums."""

    def parts(self, term: Term) -> list[Term]: ...

    def replace(self, term: Term, values: Mapping[Term, Term]) -> Term: ...


class Shortener:
    def __init__(self, allowance: int) -> None:
        self.allowance = allowance  # each term that is factored costs its number of monomials
        self._known: dict[Term, Term] = {}

    def shorten(self, term: Term, definitions: Mapping[Term, Term], sums: Nested) -> Term:
        """The shortest form found, using or undoing definitions such as p = 1 / (1 + e)."""

        def preference(form: Term) -> tuple[int, int]:
            """Of two forms as short, p * (1 - p) is better than e * p**2."""
            parts = sums.parts(form)
            return sum(map(cost, parts)), len(symbols_in(parts))

        best = self.tidy(term)
        for _ in range(MOST_ROUNDS):
            moves = itertools.islice(self._moves(best, definitions, sums), MOST_MOVES)
            better = min([best, *moves], key=preference)
            if better is best:
                break
            best = better
        return best

    def tidy(self, term: Term) -> Term:
        """The shortest of the term as it is, factored, multiplied out, and tidied part by part."""
        if term not in self._known:
            forms = [term]
            if term.has(sympy.Add) and self._affords(term):
                forms += [_factored(term), sympy.expand(term)]
                for x, a, b in _in_part_factored(forms[1]):
                    forms.append(x * self.tidy(a) + self.tidy(b))
            if term.is_Add or term.is_Mul:
                forms.append(term.func(*map(self.tidy, term.args)))
            self._known[term] = min(filter(is_finite, forms), key=cost, default=term)
        return self._known[term]

    def _moves(self, term: Term, definitions: Mapping[Term, Term], sums: Nested) -> Iterator[Term]:
        def substitute(values: Mapping[Term, Term]) -> Term:
            moved = self.tidy(sums.replace(term, values))
            return moved if is_finite(moved) else term

        if cost(term) <= 1 or not self._affords(term):
            return
        symbols, divisors = symbols_in(sums.parts(term)), divisors_in(sums.parts(term))
        used = {name: value for name, value in definitions.items() if name in term.free_symbols}
        if len(used) > 1:
            yield substitute(used)
        for name, value in used.items():
            yield substitute({name: value})
        for name, value in definitions.items():
            if value.free_symbols <= symbols and self._affords(value):
                for symbol, solution in _solutions(name, value):
                    moved = substitute({symbol: solution})
                    # From v = a * b comes a = v / b, which is no good where b is 0.
                    yield moved if divisors_in(sums.parts(moved)) <= divisors else term

    def _affords(self, term: Term) -> bool:
        if self.allowance <= 0 or not is_small(term):
            return False
        self.allowance -= 2 + sum(_bounds(term)[:2])
        return True


def is_small(term: Term) -> bool:
    """Whether it can be multiplied out and factored quickly."""
    if len(term.free_symbols) > MOST_SYMBOLS:
        return False
    above, below, degree = _bounds(term)
    return above + below <= MOST_MONOMIALS and degree <= HIGHEST_DEGREE


def cost(term: Term) -> int:
    """How many names and numbers it takes to write."""
    if term.is_Atom:
        return 1
    number, factors = split(term)
    total = int(abs(number) != 1)
    for base, exponent in factors:
        total += (sum(map(cost, base.args)) if base.is_Add else 1) + (abs(exponent) != 1)
    return total


def size_of_numbers(term: Term) -> int:
    """Of two forms as short, 2 * mean is simpler than 2 * sum / 5."""
    number, factors = split(term)
    parts = [part for base, _ in factors if base.is_Add for part in base.args]
    return int(abs(number.p) * number.q) + sum(map(size_of_numbers, parts))


def symbols_in(terms: list[Term]) -> set[Term]:
    return {symbol for term in terms for symbol in term.free_symbols}


def divisors_in(terms: list[Term]) -> set[Term]:
    """What the terms divide by, with either sign."""
    powers = (x for term in terms for x in term.atoms(sympy.Pow) if x.exp < 0)
    return {sign * x.base for x in powers for sign in (1, -1)}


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


def _in_part_factored(term: Term) -> Iterator[tuple[Term, Term, Term]]:
    """A sum, or a fraction of one, as x * a + b for a divisor x that several parts share."""
    above, below = sympy.fraction(term)
    parts = [part / below for part in sympy.Add.make_args(above)]
    powers = (x for part in parts for x in sympy.Mul.make_args(part) if x.is_Pow)
    shared = Counter(x for x in powers if x.exp < 0)
    for x, times in shared.most_common(2):
        if 1 < times < len(parts):
            having = [part for part in parts if x in sympy.Mul.make_args(part)]
            yield x, sum(part / x for part in having), sum(parts) - sum(having)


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
