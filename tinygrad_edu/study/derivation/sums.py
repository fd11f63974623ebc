"""Sums along axes: a sum is linear, and what is constant along its axes leaves it.

So a sum is taken apart into sums of products, some of which the forward pass has computed already.
After `mu = x.mean()`, the sum of `x - mu` is n * mu - n * mu, which is 0. After `s = e.sum()`, the
sum of `e / s` is 1.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import sympy
from numpy.lib.array_utils import normalize_axis_tuple

from ...ops import reductions
from ...ops.elementwise import exp
from ...ops.op import Shape
from ...symbolic import Expr
from .expressions import fits, is_onehot, shape_of
from .forward import Forward
from .shorten import cost, is_small, size_of_numbers
from .terms import ONE, ZERO, Term, Terms

Axes = frozenset[tuple[int, int]]  # each axis, counted from the end, with its length
SOFTMAXES = (reductions.softmax, reductions.log_softmax, reductions.logsumexp)


class Total(NamedTuple):
    """A sum. Its axes are kept, with length 1, so that it broadcasts against its summand."""

    summand: Term
    axes: Axes


class Sums:
    def __init__(
        self,
        terms: Terms,
        forward: Forward,
        definitions: Mapping[Term, Term],
        tidy: Callable[[Term], Term],
    ) -> None:
        self._terms, self._forward, self._definitions = terms, forward, definitions
        self._tidy = tidy
        self.recorded: dict[Total, Term] = {}  # the sums of the forward pass
        self.taken_as_one: dict[Expr, int] = {}  # constants that add up to 1, and along which axis
        self._softmax_axes = dict.fromkeys(map(axes_of, filter(_normalises, forward.values)))
        self._symbols: dict[Total, Term] = {}
        self._totals: dict[Term, Total] = {}
        self._solved: dict[Axes, dict[Term, Term]] = {}

    def total(self, term: Term, axes: Axes) -> Term:
        """The sum of a term: whole, or less the parts whose sums are known if that is shorter."""
        for own in self._softmax_axes:  # if each row's sum is known, so is the sum of them all
            if own and own < axes and self.parts(rows := self.total(term, own)) == [rows]:
                return self.total(rows, axes - own)
        outside, inside = self._terms.factor_out(term, lambda x: is_level(x, axes))
        whole, known, unknown, targets = self._symbol(inside, axes), ZERO, ZERO, {}
        for product, factor in self._products(inside, axes).items():
            value = self._known(product, axes)
            if value is None and self._is_target(product, axes):
                value, targets[self._terms.atoms[product]] = ONE, min(axes)[0]
            if value is None:
                unknown += factor * product
            else:
                known += factor * value
        if known != 0 or unknown == 0 or cost(unknown) < cost(inside):
            factor, rest = self._terms.factor_out(self._tidy(unknown), lambda x: is_level(x, axes))
            apart = self._tidy(known + factor * self._symbol(rest, axes))
            if self.cost(apart) < self.cost(whole):
                self.taken_as_one |= targets
                return outside * apart
        return outside * whole

    def parts(self, term: Term) -> list[Term]:
        """The term, and the summands of the sums in it."""
        inner = (self._totals[x].summand for x in term.free_symbols if x in self._totals)
        return [term, *(part for summand in inner for part in self.parts(summand))]

    def cost(self, term: Term) -> int:
        return sum(map(cost, self.parts(term)))

    def replace(self, term: Term, values: Mapping[Term, Term]) -> Term:
        """Substitute for symbols, inside the sums too."""
        atoms, sums = self._terms.atoms, {}
        for symbol in sorted(term.free_symbols & self._totals.keys(), key=str):
            summand, axes = self._totals[symbol]
            new, shape = self.replace(summand, values), shape_of(atoms[symbol].inputs[0])
            if new != summand and all(fits(atoms[x], shape) for x in new.free_symbols):
                sums[symbol] = self.total(self._tidy(new), axes)
        return term.xreplace({**values, **sums})

    def with_means(self, term: Term) -> Term:
        """The term with n * mean in place of those sums for which that is simpler."""
        means = {}
        for atom in self._terms.atoms_of(term):
            if atom.op is reductions.sum and atom not in self._forward.values:
                mean = self._terms.build.apply(reductions.mean, *atom.inputs, **atom.params)
                means[self._terms.symbol(atom)] = count(axes_of(atom)) * self._terms.symbol(mean)
        choices = [means, *({x: mean} for x, mean in means.items() if len(means) > 1)]
        forms = [term, *(self._tidy(term.xreplace(x)) for x in choices if x and all(x.values()))]
        return min(forms, key=lambda form: (cost(form), size_of_numbers(form)))

    def _symbol(self, summand: Term, axes: Axes) -> Term:
        """The sum as it stands. Along an axis that the summand lacks, that is a multiple of it."""
        atoms = self._terms.atoms_of(summand)
        own = frozenset(axis for axis in axes if not all(is_level(x, {axis}) for x in atoms))
        if own and (total := Total(summand, own)) not in self._symbols:
            build = self._terms.build
            values = build.real(self._terms.expr(summand))
            symbol = self._terms.symbol(build.apply(reductions.sum, values, **_spelt(values, own)))
            self._symbols[total] = symbol
            twin = self._totals.get(symbol, total)  # x - mu and its name are one expression
            self._totals[symbol] = min(twin, total, key=lambda x: cost(x.summand))
        return count(axes - own) * (self._symbols[Total(summand, own)] if own else summand)

    def _products(self, term: Term, axes: Axes) -> dict[Term, Term]:
        """Multiply out: {a product of what varies along the axes: its constant factor}."""
        if all(is_level(x, axes) for x in self._terms.atoms_of(term)):
            return {ONE: term}
        is_power = term.is_Pow and term.exp > 0 and term.base.is_Add
        if not (term.is_Add or term.is_Mul or is_power) or not is_small(term):
            return {term: ONE}
        args = [term.base] * term.exp if is_power else term.args
        parts = [self._products(x, axes).items() for x in args]
        products: dict[Term, Term] = defaultdict(int)
        for picked in zip(itertools.chain(*parts)) if term.is_Add else itertools.product(*parts):
            products[math.prod(x for x, _ in picked)] += math.prod(x for _, x in picked)
        return products

    def _known(self, product: Term, axes: Axes) -> Term | None:
        """The sum of a product, if it follows from what the forward pass computed."""
        atom, inner = self._terms.atoms.get(product), self._totals.get(product)
        if inner and not {i for i, _ in inner.axes} & {i for i, _ in axes}:
            return self.total(inner.summand, inner.axes | axes)
        if atom and is_onehot(atom) and axes == {(-1, shape_of(atom)[-1])}:
            return ONE
        if atom and atom.op is reductions.softmax and axes_of(atom) == axes:
            return ONE
        solved = self._solve(axes)
        parts = self._products(self._unfolded(product, axes) if len(solved) > 1 else product, axes)
        if parts.keys() <= solved.keys():
            return sum(factor * solved[x] for x, factor in parts.items())
        return self.recorded.get(Total(product, axes))

    def _solve(self, axes: Axes) -> dict[Term, Term]:
        """The sums of single products: each sum of the forward pass is an equation for one more."""
        if axes not in self._solved:
            solved = self._solved[axes] = {ONE: sympy.Integer(count(axes))}
            for (summand, own), value in self.recorded.items():
                parts = self._products(self._unfolded(summand, axes), axes) if own == axes else {}
                new = [x for x in parts if x not in solved]
                if new and parts[new[0]].is_Number and parts[new[0]] != 0:
                    # The sum of x + b gives that of x, in terms of that of b.
                    solved.update({x: self._symbol(x, axes) for x in new[1:]})
                    rest = sum(factor * solved[x] for x, factor in parts.items() if x in solved)
                    solved[new[0]] = (value - rest) / parts[new[0]]
        return self._solved[axes]

    def _unfolded(self, term: Term, axes: Axes) -> Term:
        """With each name that varies along the axes replaced by its definition, if need be."""
        while is_small(term):
            names = term.free_symbols & self._definitions.keys()
            names = {x for x in names if not is_level(self._terms.atoms[x], axes)}
            names = {x for x in names if Total(x, axes) not in self.recorded}
            if not names:
                break
            term = term.xreplace({x: self._definitions[x] for x in names})
        return term

    def _is_target(self, product: Term, axes: Axes) -> bool:
        """Whether it is a constant that adds up to 1 along the axis of a softmax."""
        atom = self._terms.atoms.get(product)
        if atom not in self._forward.constants or len(axes) != 1 or axes not in self._softmax_axes:
            return False
        total = self._terms.build.real(atom).value.sum(min(axes)[0])
        return bool(np.all(abs(total - 1) <= 4 * np.finfo(total.dtype).eps))


def axes_of(reduction: Expr) -> Axes:
    """The axes that an op works along, leaving out those of length 1."""
    shape, axis = shape_of(reduction.inputs[0]), reduction.params["axis"]
    everything = axis is None or not shape
    axes = range(len(shape)) if everything else normalize_axis_tuple(axis, len(shape))
    return frozenset((i - len(shape), shape[i]) for i in axes if shape[i] != 1)


def kept_shape(reduction: Expr) -> Shape:
    """The shape that it has with keepdims=True."""
    shape, axes = shape_of(reduction.inputs[0]), dict(axes_of(reduction))
    return tuple(1 if i in axes else shape[i] for i in range(-len(shape), 0))


def count(axes: Axes) -> int:
    return math.prod(length for _, length in axes)


def is_level(expr: Expr, axes: Axes | set[tuple[int, int]]) -> bool:
    """Whether it is constant along these axes, because it is broadcast along them."""
    shape = shape_of(expr)
    return all(-i > len(shape) or shape[i] == 1 for i, _ in axes)


def _normalises(expr: Expr) -> bool:
    return expr.op in SOFTMAXES or (expr.op is reductions.sum and expr.inputs[0].op is exp)


def _spelt(summand: Expr, axes: Axes) -> dict[str, object]:
    """The keywords that a person would write. Leading axes need no keepdims to broadcast."""
    ndim = np.ndim(summand.value)
    numbers = tuple(sorted(i + ndim for i, _ in axes))
    if len(numbers) == ndim:
        return {"axis": None, "keepdims": False}
    axis = numbers if len(numbers) > 1 else -1 if numbers == (ndim - 1,) else numbers[0]
    return {"axis": axis, "keepdims": numbers != tuple(range(len(numbers)))}
