"""Arithmetic does not care how the elements are arranged, so a reshape can pass through it."""

from collections.abc import Collection

import numpy as np

from ...ops import reductions
from ...ops.op import Shape
from ...ops.structure import gather, reshape
from ...symbolic import Expr
from .expressions import Builder, is_reshape, shape_of, trimmed


class Reshapes:
    """One expression for each array in each shape, so that a reshape and its inverse cancel."""

    def __init__(self, build: Builder, forward: Collection[Expr]) -> None:
        self._build, self._forward = build, forward
        self._originals: dict[Expr, Expr] = {}
        self._made: dict[tuple[Expr, Shape], Expr] = {}
        for expr in filter(is_reshape, forward):
            self._keep(expr, self._original(expr.inputs[0]))

    def of(self, expr: Expr, shape: Shape) -> Expr:
        """`expr` in this shape, give or take leading axes of length 1."""
        original = self._original(expr)
        if trimmed(shape_of(original)) == trimmed(shape):
            return original
        if (original, trimmed(shape)) not in self._made:
            self._keep(self.exactly(original, shape), original)
        return self._made[original, trimmed(shape)]

    def is_free(self, expr: Expr, shape: Shape) -> bool:
        """Whether it can be written in this shape with no reshape that the user did not write."""
        moved = self.of(expr, shape)
        return moved in self._forward or not is_reshape(moved)

    def exactly(self, expr: Expr, shape: Shape) -> Expr:
        """`expr` in just this shape. A sum gets there by its `keepdims`, if it can."""
        if expr.op is reductions.sum and expr not in self._forward:
            for params in {}, {"keepdims": True}, {"keepdims": False}, {"axis": None}:
                total = self._build.apply(expr.op, *expr.inputs, **(expr.params | params))
                if shape_of(total) == shape:
                    return total
        if np.ndim(expr.value) and tuple(n for n in shape if n != 1) == shape_of(expr):
            key = tuple(None if n == 1 else slice(None) for n in shape)
            return self._build.apply(gather, expr, key=key)
        return self._build.apply(reshape, expr, shape=shape)

    def _original(self, expr: Expr) -> Expr:
        return self._originals.get(expr, expr)

    def _keep(self, moved: Expr, original: Expr) -> None:
        self._originals[moved] = original
        self._made.setdefault((original, trimmed(shape_of(moved))), moved)
