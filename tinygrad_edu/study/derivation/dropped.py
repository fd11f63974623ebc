"""What was not selected contributes nothing, on any input.

The backward pass masks a dropped element once it has seen a NaN. A formula cannot wait to see, so
wherever a gradient with dropped elements meets a slope that might not be finite, it gets a `where`.
"""

from collections.abc import Container

import numpy as np

from ...ops import elementwise as ew
from ...ops import reductions
from ...ops.predicates import PREDICATES
from ...ops.products import matmul
from ...ops.structure import astype, broadcast_to, gather, reshape, scatter_add, transpose
from ...symbolic import Expr, ordered
from .builder import Builder, dtype_of, is_arithmetic, is_built_in, is_number, is_zero

MOVES = (reshape, transpose, gather)
SUMS = (reductions.sum, scatter_add, matmul)
SCALINGS = (ew.positive, ew.negative, ew.multiply, ew.divide, astype, broadcast_to)
UNBOUNDED = (ew.exp, ew.log, ew.log1p, ew.sqrt, ew.power, ew.divide)


class Dropped:
    def __init__(self, build: Builder, forward: Container[Expr]) -> None:
        self._build, self._forward = build, forward
        self._sparse: dict[Expr, bool] = {}
        self._risky: dict[Expr, bool] = {}
        self._kept: dict[Expr, Expr] = {}

    def is_sparse(self, expr: Expr) -> bool:
        """Whether some elements are zero because they were not selected."""
        self._study(expr)
        return self._sparse[expr]

    def is_risky(self, expr: Expr) -> bool:
        """Whether it is not finite, or might not be on other finite inputs."""
        self._study(expr)
        return self._risky[expr]

    def kept(self, sparse: Expr) -> Expr:
        """A condition that is false for the dropped elements."""
        for expr in ordered([sparse]):
            if self.is_sparse(expr) and expr not in self._kept:
                self._kept[expr] = self._condition(expr)
        return self._kept[sparse]

    def _study(self, root: Expr) -> None:
        stack = [root]
        while stack:
            expr = stack.pop()
            if waiting := [x for x in expr.inputs if x not in self._sparse]:
                stack += [expr, *waiting]
            elif expr not in self._sparse:
                self._sparse[expr] = expr not in self._forward and self._drops(expr)
                self._risky[expr] = dtype_of(expr).kind == "f" and (
                    _may_blow_up(expr) or any(self._risky[x] for x in expr.inputs)
                )

    def _drops(self, expr: Expr) -> bool:
        sparse = [self._sparse[x] or is_zero(x) for x in expr.inputs]
        if expr.op is ew.where:
            return any(sparse[1:])
        if expr.op in (ew.add, ew.subtract):
            return all(self._sparse[x] for x in expr.inputs)
        return expr.op is scatter_add or self._carrier(expr) is not None

    def _carrier(self, expr: Expr) -> Expr | None:
        """The input whose dropped elements stay zero through the op."""
        if expr.op not in (*MOVES, *SUMS, *SCALINGS):
            return None
        inputs = expr.inputs if expr.op in (ew.multiply, matmul) else expr.inputs[:1]
        return next((x for x in inputs if self._sparse[x]), None)

    def _condition(self, expr: Expr) -> Expr:
        build, op = self._build, expr.op
        assert op is not None
        if op is ew.where:
            condition = expr.inputs[0]
            yes, no = (self._kept.get(x, not is_zero(x)) for x in expr.inputs[1:])
            if yes in (True, condition) and no is False and dtype_of(condition).kind == "b":
                return condition
            return build.apply(op, condition, yes, no)
        if op in (ew.add, ew.subtract):
            return build.apply(PREDICATES[np.bitwise_or], *(self._kept[x] for x in expr.inputs))
        carrier = self._carrier(expr)
        if op in SCALINGS and carrier:
            return self._kept[carrier]
        # Put the condition through the op itself: moved as it is, or counted against ones.
        inputs = list(expr.inputs)
        for i, x in enumerate(inputs if op is matmul else inputs[:1]):
            flags = self._kept[x] if x is carrier else build.number(1.0)
            inputs[i] = build.spread(flags if op in MOVES else build.real(flags), np.shape(x.value))
        result = build.apply(op, *inputs, **expr.params)
        return result if op in MOVES else build.apply(PREDICATES[np.greater], result, 0)


def _may_blow_up(expr: Expr) -> bool:
    if expr.op is None:
        return not np.isfinite(expr.value).all()
    if expr.op is ew.divide and is_number(expr.inputs[1]):
        return is_zero(expr.inputs[1])
    if expr.op is ew.power and is_arithmetic(expr):
        return bool(expr.inputs[1].value < 0)
    return expr.op in UNBOUNDED or not (is_built_in(expr.op) or expr.op in PREDICATES.values())
