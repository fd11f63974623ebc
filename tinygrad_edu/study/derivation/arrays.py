"""What the algebra knows of arrays.

A factor can leave a sum or a matrix product, and arithmetic does not care where the elements are.
"""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...ops import reductions
from ...ops.elementwise import exp
from ...ops.products import matmul
from ...ops.structure import gather, reshape, scatter_add, transpose
from ...symbolic import Expr
from .algebra import ONE, Algebra
from .arrange import Term
from .builder import dtype_of, is_number, is_onehot, is_pick, is_reshape


class ArrayAlgebra(Algebra):
    def _call(self, expr: Expr) -> Term:
        op, inputs = expr.op, expr.inputs
        if op is None or dtype_of(expr).kind != "f":
            return super()._call(expr)
        if op is reductions.sum:
            return self._sum(expr)
        if op is matmul:
            (a, left), (b, right) = map(self._numbers_out, inputs)
            return a * b * self.terms.symbol(self.build.apply(op, left, right), leading=True)
        if op in (reshape, transpose, gather, scatter_add):
            return self._move(expr)
        if op is exp and inputs[0].op is reductions.log_softmax:
            logits, params = self._input(inputs[0].inputs[0]), inputs[0].params
            return self.terms.symbol(self.build.apply(reductions.softmax, logits, **params))
        return super()._call(expr)

    def _numbers_out(self, expr: Expr) -> tuple[Term, Expr]:
        if expr in self.forward.values:
            return ONE, expr
        shape = np.shape(expr.value)
        outside, inside = self._factor_out(self._simplify(self.of[expr], shape), is_number)
        return outside, self._array(inside, shape)

    def _sum(self, expr: Expr) -> Term:
        (x,) = expr.inputs
        shape, axis, keepdims = np.shape(x.value), expr.params["axis"], expr.params["keepdims"]
        axes = normalize_axis_tuple(range(len(shape)) if axis is None else axis, len(shape))

        def is_level(atom: Expr) -> bool:
            lengths = (1,) * (len(shape) - np.ndim(atom.value)) + np.shape(atom.value)
            return all(lengths[i] == 1 for i in axes) and (keepdims or not np.ndim(atom.value))

        outside, inside = self._factor_out(self._simplify(self.of[x], shape), is_level)
        if inside == 1:
            return outside * math.prod(shape[i] for i in axes)
        summand = self._array(inside, shape)
        total = self.build.apply(reductions.sum, summand, **expr.params)
        if keepdims and axes == (len(shape) - 1,):
            if is_onehot(summand):
                return outside
            ones = np.all(abs(total.value - 1) <= 4 * np.finfo(dtype_of(total)).eps)
            if ones and (rows := self.terms.atoms.get(inside)) in self.forward.constants:
                self.sums_to_one.add(rows)  # such as the targets of a classifier
                return outside
        return outside * self.terms.symbol(total)

    def _move(self, expr: Expr) -> Term:
        assert expr.op is not None
        x, indices = expr.inputs[0], tuple(map(self._input, expr.inputs[1:]))
        before, after = np.shape(x.value), np.shape(expr.value)
        term = self._simplify(self.of[x], before)
        atoms = (self.terms.atoms[symbol] for symbol in sorted(term.free_symbols, key=str))
        arrays = [atom for atom in atoms if np.ndim(atom.value)]
        if not arrays and (expr.op is not scatter_add or is_reshape(expr)):
            return term
        if is_reshape(expr):
            if before == after:
                return term
            # f(p.reshape(-1), y), shaped back, is f(p, y shaped like p).
            back = {a: a.inputs[0] for a in arrays if is_reshape(a) and _source_shape(a) == after}
            if back and all(np.shape(a.value) == before for a in arrays):
                rest = {a: self.build.apply(reshape, a, shape=after) for a in arrays}
                return self._replace(term, rest | back)
        elif expr.op is scatter_add and is_pick(expr):
            # f(p[rows, labels]), put back where it came from, is f(p) times a one-hot matrix.
            picks = [a for a in arrays if a.op is gather and is_pick(a) and a.inputs[1:] == indices]
            if picks == arrays and all(_source_shape(a) == after for a in picks):
                onehot = self.build.apply(
                    expr.op, self._array(ONE, before), *indices, **expr.params
                )
                whole = self._replace(term, {a: a.inputs[0] for a in picks})
                return self.terms.symbol(onehot) * whole
        outside, inside = self._numbers_out(x)
        if expr.op is transpose is inside.op and _is_inverse(expr, inside):
            return outside * self._term(inside.inputs[0])
        moved = self.build.apply(expr.op, inside, *indices, **expr.params)
        return outside * self.terms.symbol(moved)

    def _replace(self, term: Term, atoms: dict[Expr, Expr]) -> Term:
        return term.xreplace({self.terms.symbol(a): self._term(b) for a, b in atoms.items()})

    def _term(self, expr: Expr) -> Term:
        return self.of[expr] if expr in self.forward.values else self.terms.symbol(expr)


def _source_shape(move: Expr) -> tuple[int, ...]:
    return np.shape(move.inputs[0].value)


def _is_inverse(outer: Expr, inner: Expr) -> bool:
    axes = [inner.params["axes"][i] for i in outer.params["axes"]]
    return axes == sorted(axes)
