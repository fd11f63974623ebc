"""What the algebra knows of particular ops. Any other op is a symbol to it, and is still right."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import sympy

from ...ops import elementwise as ew
from ...ops import is_built_in, reductions
from ...ops.op import Shape
from ...ops.products import matmul
from ...ops.structure import gather, scatter_add, transpose
from ...symbolic import Expr
from . import matrices
from .algebra import Algebra
from .expressions import (
    NONZERO,
    dtype_of,
    is_identity,
    is_number,
    is_pick,
    is_reshape,
    shape_of,
)
from .forward import Forward
from .shorten import Shortener, cost, divisors_in
from .sums import axes_of, count, is_level, kept_shape
from .terms import ONE, ZERO, Term


class ArrayAlgebra(Algebra):
    def __init__(self, forward: Forward, named: Collection[Expr], shortener: Shortener) -> None:
        super().__init__(forward, named, shortener)
        self._mirrors: dict[Term, Term] = {}  # sigmoid(u) and sigmoid(-u), which add up to 1
        self._roots: dict[Expr, list[Expr]] = defaultdict(list)  # the named powers of each value
        for x in forward.values:
            if x in named and x.op is ew.power and is_number(x.inputs[1]) and x.inputs[1].value % 1:
                self._roots[x.inputs[0]].append(x)

    def _call(self, expr: Expr) -> Term:
        op, inputs = expr.op, expr.inputs
        if op is None or dtype_of(expr).kind != "f":
            return super()._call(expr)
        x, shape = inputs[0], shape_of(expr)
        if op is reductions.sum or (op is reductions.mean and count(axes_of(expr))):
            total = self.sums.total(self.simplified(x), axes_of(expr))
            total /= count(axes_of(expr)) if op is reductions.mean else 1
            return self.reshaped(total, kept_shape(expr), shape)
        if op is matmul:
            return matrices.product(self, *((self._operand(x), shape_of(x)) for x in inputs))
        if op is ew.where and is_identity(x) and self.of[inputs[2]] == 0:  # the rule of trace
            return self.terms.symbol(x) * self.of[inputs[1]]
        if op.forward is np.linalg.solve and is_built_in(op):
            right = self._operand(inputs[1]), shape_of(inputs[1])
            return matrices.solution(self, op, self.input(x), right)
        if op.name == "einsum" and is_built_in(op):
            left, right, result = expr.params["subscripts"].replace("->", ",").split(",")
            if {left, right} <= {"", result}:  # nothing is summed or moved
                return self.of[x] * self.of[inputs[1]]
        if is_reshape(expr):
            return self.reshaped(self._operand(x), shape_of(x), shape)
        if op.linear and (op.rule_count == 1 or not op.moves):
            return self._linear(expr)
        if op is reductions.direction:
            return self.of[x] / self._nonzero(self.of[inputs[1]])
        if op is ew.exp and x.op is reductions.log_softmax:
            logits = self.input(x.inputs[0])
            return self.terms.symbol(self.build.apply(reductions.softmax, logits, **x.params))
        if op is ew.power and is_number(inputs[1]):
            for root in self._roots.get(x, ()):  # with r = v ** -0.5, v ** -1.5 is r ** 3
                if (ratio := inputs[1].value / root.inputs[1].value) % 1 == 0 and abs(ratio) < 9:
                    return self.of[root] ** int(ratio)
        return super()._call(expr)

    def _operand(self, expr: Expr) -> Term:
        """A value of the forward pass stays as the user wrote it."""
        return self.of[expr] if expr in self.forward.values else self.simplified(expr)

    def _linear(self, expr: Expr) -> Term:
        """An op that is linear in its first input, so that scalars leave it."""
        assert expr.op is not None
        x, indices = expr.inputs[0], tuple(map(self.input, expr.inputs[1:]))
        term, before = self._operand(x), shape_of(x)
        arrays = [a for a in self.terms.atoms_of(term) if shape_of(a)]
        if not arrays and expr.op in (transpose, gather):
            return term
        if expr.op is gather and (found := self._taken_back(term, expr)) is not None:
            return found
        if expr.op is transpose and all(shape_of(a) == before for a in arrays):
            # f(p.T, y).T is f(p, y.T).
            moved = {a: matrices.transposed(self, a, expr.params["axes"]) for a in arrays}
            if len(arrays) == 1 or any(b.inputs != (a,) for a, b in moved.items()):
                return self.replace(term, moved)
        if expr.op is scatter_add and is_pick(expr):
            # f(p[rows, labels]), put back where it came from, is f(p) times a one-hot matrix.
            # From a vector comes a scalar, which can simply leave, unless it may cancel as 1 / p.
            divisors = self.terms.atoms_of(sympy.denom(term))
            picks = arrays or [a for a in divisors if a.op is gather]
            if all(_same_pick(a, expr, indices) for a in picks):
                onehot = self.build.apply(expr.op, self.array(ONE, before), *indices, **expr.params)
                whole = self.replace(term, {a: a.inputs[0] for a in picks})
                return self.terms.symbol(onehot) * whole
        outside, inside = self.scalars_out(term)
        op, params = expr.op, expr.params
        sliced = op is scatter_add and all(isinstance(part, slice) for part in params["key"])
        if sliced and before == shape_of(expr):  # x[::-1] undoes itself
            op, params = gather, {"key": params["key"]}
        result = self.build.apply(op, self.array(inside, before), *indices, **params)
        return outside * self.terms.symbol(result)

    def _taken_back(self, term: Term, taken: Expr) -> Term | None:
        """A slice of a sum of scattered slices, if it is one of those or lies between them."""
        total = ZERO
        for scale, rest in map(self.scalars_out, sympy.Add.make_args(term)):
            put = self.terms.atoms.get(rest)
            if not put or put.op is not scatter_add or put.inputs[1:] or taken.inputs[1:]:
                return None
            if shape_of(put) != shape_of(taken.inputs[0]):
                return None
            filled = np.zeros(shape_of(put), bool)
            filled[put.params["key"]] = True
            if put.params["key"] == taken.params["key"]:
                total += scale * self.term(put.inputs[0])
            elif filled[taken.params["key"]].any():
                return None
        return total

    def _nonzero(self, norm: Term) -> Term:
        """A norm, as a divisor. It needs no guard against 0 if the forward pass divides by it."""
        divisors = divisors_in([*self.definitions.values(), *map(self.of.get, self.forward.values)])
        atoms = (self.terms.atoms[x] for x in norm.free_symbols - divisors)
        guarded = {x: self.build.apply(NONZERO, x) for x in atoms if not is_number(x)}
        return self.replace(norm, guarded)

    def _shorten(self, term: Term, shape: Shape) -> Term:
        guarded = {x: x.inputs[0] for x in self.terms.atoms_of(term) if x.op is NONZERO}
        if guarded:  # in norm * x / norm, nothing is left to guard
            plain = self.tidy(self.replace(term, guarded))
            if not divisors_in([plain]) & {self.term(x) for x in guarded.values()}:
                term = plain
        term = super()._shorten(term, shape)
        if not self.shortener.allowance:
            return term
        # Look for known functions last, so that the user's own name for e / (1 + e) is preferred.
        if new := {x: value for x, value in self._functions(term) if x not in self.definitions}:
            self.definitions.update(new)
            term = super()._shorten(term, shape)
        for x in sorted(term.free_symbols & self._mirrors.keys(), key=str):
            term = min(term, self.tidy(term.xreplace({x: 1 - self._mirrors[x]})), key=cost)
        return matrices.collected(self, term)

    def _functions(self, term: Term) -> Iterator[tuple[Term, Term]]:
        """The definitions of the sigmoids and softmaxes that a term spells out."""
        divisors = divisors_in([term])
        for atom in self.terms.atoms_of(term):
            if atom.op is not ew.exp:
                continue
            e, u, shape = self.terms.symbol(atom), self.term(atom.inputs[0]), shape_of(atom)
            if 1 + e in divisors:
                sigmoids = (self.build.apply(ew.sigmoid, self.array(x, shape)) for x in (u, -u))
                plus, minus = map(self.terms.symbol, sigmoids)
                self._mirrors |= {plus: minus, minus: plus}
                forms = [(plus, e / (1 + e)), (minus, 1 / (1 + e))]
                yield from reversed(forms) if u.could_extract_minus_sign() else forms
            for (summand, axes), total in self.sums.recorded.items():
                if summand == e and total in divisors and len(axes) == 1:
                    # Adding a constant to every logit changes nothing.
                    parts = {x: self.terms.atoms_of(x) for x in sympy.Add.make_args(u)}
                    logits = sum(x for x in parts if not all(is_level(a, axes) for a in parts[x]))
                    axis = min(axes)[0] if min(axes)[0] == -1 else min(axes)[0] + len(shape)
                    p = self.build.apply(reductions.softmax, self.array(logits, shape), axis=axis)
                    yield self.terms.symbol(p), e / total


def _same_pick(picked: Expr, scatter: Expr, indices: tuple[Expr, ...]) -> bool:
    """Whether the scatter puts elements back in the places that `picked` took them from."""
    if picked.op is not gather or shape_of(picked.inputs[0]) != shape_of(scatter):
        return False
    return picked.inputs[1:] == indices and picked.params["key"] == scatter.params["key"]
