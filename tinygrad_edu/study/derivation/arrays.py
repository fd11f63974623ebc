"""What the algebra knows of arrays.

A factor can leave a sum or a matrix product, and arithmetic does not care where the elements are.
"""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...ops import reductions
from ...ops.elementwise import exp, where
from ...ops.products import matmul
from ...ops.structure import gather, reshape, scatter_add, transpose
from ...symbolic import Expr
from .algebra import ONE, Algebra
from .builder import dtype_of, is_number, is_onehot, is_pick, is_reshape
from .terms import Term


class ArrayAlgebra(Algebra):
    def _call(self, expr: Expr) -> Term:
        op, inputs = expr.op, expr.inputs
        if op is None or dtype_of(expr).kind != "f":
            return super()._call(expr)
        if op is reductions.sum:
            return self._sum(expr)
        if op is matmul:
            return self._product(*inputs)
        if op in (reshape, transpose, gather, scatter_add):
            return self._move(expr)
        if op is exp and inputs[0].op is reductions.log_softmax:
            logits, params = self._input(inputs[0].inputs[0]), inputs[0].params
            return self.terms.symbol(self.build.apply(reductions.softmax, logits, **params))
        return super()._call(expr)

    def _product(self, left: Expr, right: Expr) -> Term:
        if _is_scaling(left, right):
            return self.of[left] * self.of[right]
        (a, left), (b, right) = self._numbers_out(left), self._numbers_out(right)
        product, dropped = self.build.apply(matmul, left, right), self.dropped
        if dropped.is_sparse(product) and dropped.is_risky(
            right if dropped.is_sparse(left) else left
        ):
            product = self.build.apply(where, dropped.kept(product), product, 0)
        return a * b * self.terms.symbol(product, leading=True)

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
        if is_reshape(expr) and before == after:
            return term
        if is_reshape(expr) or expr.op is transpose:
            # f(p.reshape(-1), y), shaped back, is f(p, y shaped like p). So too for a transpose.
            back = {a: a.inputs[0] for a in arrays if _undoes(expr, a)}
            flips = expr.op is transpose
            alike = all(np.shape(a.value) == before for a in arrays)
            if alike and (back or (flips and len(arrays) == 1)):
                op, params = (transpose, expr.params) if flips else (reshape, {"shape": after})
                rest = {a: self.build.apply(op, a, **params) for a in arrays if a not in back}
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
        moved = self.build.apply(expr.op, inside, *indices, **expr.params)
        return outside * self.terms.symbol(moved)

    def _replace(self, term: Term, atoms: dict[Expr, Expr]) -> Term:
        return term.xreplace({self.terms.symbol(a): self._term(b) for a, b in atoms.items()})

    def _term(self, expr: Expr) -> Term:
        return self.of[expr] if expr in self.forward.values else self.terms.symbol(expr)


def _is_scaling(left: Expr, right: Expr) -> bool:
    """Whether a matrix product is a column or a row times a 1×1 matrix."""
    shapes = np.shape(left.value), np.shape(right.value)
    return (1, 1) in shapes and all(len(shape) == 2 for shape in shapes)


def _source_shape(move: Expr) -> tuple[int, ...]:
    return tuple(np.shape(move.inputs[0].value))


def _undoes(outer: Expr, inner: Expr) -> bool:
    if outer.op is transpose is inner.op:
        axes = [inner.params["axes"][i] for i in outer.params["axes"] if i < np.ndim(inner.value)]
        return axes == list(range(len(outer.params["axes"])))
    return is_reshape(outer) and is_reshape(inner) and _source_shape(inner) == np.shape(outer.value)
