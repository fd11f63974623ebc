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
from ...ops.structure import broadcast_to, scatter_add
from ...symbolic import Expr, ordered
from .expressions import (
    EYE,
    WHOLE,
    Builder,
    dtype_of,
    is_arithmetic,
    is_number,
    is_zero,
    unnamed_parts,
)

# The linear ops whose coefficients are never negative, so that kept elements can be counted.
SUMS = (reductions.sum, reductions.mean, scatter_add, matmul)


class Masking:
    def __init__(self, build: Builder, forward: Container[Expr]) -> None:
        self._build, self._forward = build, forward
        self._sparse: dict[Expr, bool] = {}
        self._apart: dict[Expr, bool] = {}
        self._risky: dict[Expr, bool] = {}
        self._kept: dict[Expr, Expr] = {}

    def is_sparse(self, expr: Expr) -> bool:
        """Whether some elements are zero because they were not selected."""
        self._study(expr)
        return self._sparse[expr]

    def stays_apart(self, expr: Expr) -> bool:
        """Whether it is sparse, and so must not be factored with other terms.

        What comes of a WHOLE gradient may be: all its terms drop the same elements, or whole rows.
        """
        self._study(expr)
        return self._apart[expr]

    def is_risky(self, expr: Expr) -> bool:
        """Whether it is not finite, or might not be on other finite inputs."""
        self._study(expr)
        return self._risky[expr]

    def guarded(self, expr: Expr, sparse: Expr) -> Expr:
        """`expr`, with 0 for the elements that are dropped from `sparse`."""
        guard = self._build.apply(ew.where, self._kept_of(sparse), expr, 0)
        self._build.guards.add(guard)
        return guard

    def _kept_of(self, sparse: Expr) -> Expr:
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
                self._apart[expr] = self._sparse[expr] and self._has_selection(expr)
                self._risky[expr] = dtype_of(expr).kind == "f" and (
                    _may_blow_up(expr) or any(self._risky[x] for x in expr.inputs)
                )

    def _has_selection(self, expr: Expr) -> bool:
        """Whether something was selected on the way to it, since the last WHOLE gradient."""
        if expr in self._build.guards:
            return self._apart[expr.inputs[1]]
        if expr.op in (ew.where, scatter_add, EYE):
            return True
        return expr.op is not WHOLE and any(self._apart[x] for x in expr.inputs)

    def _drops(self, expr: Expr) -> bool:
        sparse = [self._sparse[x] or is_zero(x) for x in expr.inputs]
        if expr.op is ew.where:
            return any(sparse[1:])
        if expr.op in (ew.add, ew.subtract):
            return all(self._sparse[x] for x in expr.inputs)
        return expr.op in (scatter_add, EYE) or any(self._sparse[x] for x in _carriers(expr))

    def _condition(self, expr: Expr) -> Expr:
        build, op = self._build, expr.op
        assert op is not None
        if op is ew.where:
            condition = expr.inputs[0]
            yes, no = (self._kept.get(x, not is_zero(x)) for x in expr.inputs[1:])
            if yes in (True, condition) and no is False and dtype_of(condition).kind == "b":
                return condition
            return build.apply(op, condition, yes, no)
        if op is EYE:
            return build.apply(PREDICATES[np.greater], expr, 0)
        if op in (ew.add, ew.subtract):
            a, b = (self._kept[x] for x in expr.inputs)
            either = PREDICATES[np.bitwise_or]
            covered = a is b or (a.op is either and b in a.inputs)
            return a if covered else build.apply(either, a, b)
        sparse = next((x for x in _carriers(expr) if self._sparse[x]), None)
        if sparse and (op.elementwise or op in (broadcast_to, WHOLE)):
            return self._kept[sparse]
        # Put the condition through the op itself: moved as it is, counted, or else as NaN.
        inputs = list(expr.inputs)
        for i, x in enumerate(inputs):
            if not op.rule(i):
                continue
            if op.moves:
                flags = self._kept.get(x) or build.number(True)
            elif x is not sparse:
                flags = build.number(1.0)
            elif op in SUMS:
                flags = build.real(self._kept[x])
            else:
                flags = build.apply(ew.where, self._kept[x], np.nan, 0.0)
            inputs[i] = build.spread(flags, np.shape(x.value))
        result = build.apply(op, *inputs, **expr.params)
        if op in SUMS:
            return build.apply(PREDICATES[np.greater], result, 0)
        return result if op.moves else build.apply(PREDICATES[np.isnan], result)


def unguarded(expr: Expr, build: Builder, named: Container[Expr]) -> Expr:
    """For the reader: without the guards that change nothing at the recorded values."""
    plain: dict[Expr, Expr] = {}
    for x in unnamed_parts([expr], named):
        inputs = tuple(plain.get(y, y) for y in x.inputs)
        if x in build.guards and np.array_equal(x.value, inputs[1].value):
            plain[x] = inputs[1]
        elif x.op and inputs != x.inputs:
            plain[x] = build.share(Expr(x.value, x.op, inputs, x.params))
    return plain.get(expr, expr)


def _carriers(expr: Expr) -> tuple[Expr, ...]:
    """The inputs whose zeros stay zeros through the op."""
    if expr.op is None or not expr.op.linear:
        return expr.inputs[:1] if expr.op in (ew.divide, WHOLE) else ()
    return tuple(x for i, x in enumerate(expr.inputs) if expr.op.rule(i))


def _may_blow_up(expr: Expr) -> bool:
    if expr.op is None:
        return not np.isfinite(expr.value).all()
    if expr.op is ew.divide and is_number(expr.inputs[1]):
        return is_zero(expr.inputs[1])
    if expr.op is ew.power and is_arithmetic(expr):
        return bool(expr.inputs[1].value < 0)
    return not (expr.op.tame or expr.op in PREDICATES.values())
