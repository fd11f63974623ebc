"""Signs and order as a person would choose them: (p - y) * p * (1 - p), not -p*(p - 1)*(p - y)."""

import functools
from collections.abc import Set
from typing import Any

import sympy

Term = Any  # a SymPy expression: sums, products and whole powers of symbols and fractions
Factor = tuple[Term, int]  # a symbol or a sum, and its exponent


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
            common = abs(numbers[0]) if len(set(map(abs, numbers))) == 1 else sympy.S.One
            if max(numbers) < 0 or (factor is not term and base.as_coeff_Add()[0] == -common):
                common = -common
            number, base = number * common**exponent, base / common
        factors.append((base, int(exponent)))
    for i, (base, exponent) in enumerate(factors):
        if number < 0 and exponent % 2 and _is_difference(base):
            number, factors[i] = -number, (-base, exponent)
    return number, factors


def _is_difference(base: Term) -> bool:
    """Whether it reads as well turned round, as y - p does and 1 - p does not."""
    return bool(base.is_Add and base.as_coeff_Add()[0] != 1 and any(map(is_negative, base.args)))


def is_negative(term: Term) -> bool:
    return bool(split(term)[0] < 0)


def in_product_order(factors: list[Factor], first: Set[Term]) -> list[Factor]:
    """Those in `first`; then sums of several symbols; then p beside 1 - p, oldest symbol first."""

    def key(factor: Factor) -> Any:
        symbols = factor[0].free_symbols
        leads = factor[0] in first
        return not leads, len(symbols) == 1, sorted(map(str, symbols)), factor[0].is_Add

    return sorted(factors, key=key)


def in_sum_order(term: Term, first: Set[Term]) -> list[Term]:
    """What is added before what is subtracted; a 1 at the front, and other numbers at the end."""

    def key(part: Term) -> Any:
        symbols = part.free_symbols
        place = 0 if part == 1 else 3 if part.is_Number else 1 if symbols & first else 2
        return is_negative(part), place, sorted(map(str, symbols))

    return sorted(term.args, key=key)
