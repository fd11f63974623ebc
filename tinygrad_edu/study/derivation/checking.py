"""No formula is shown until it has given the same numbers as the backward pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.blame import GradientError, blame_gradient, blame_value
from ...core.graph import Flow, Node
from ...core.selection import has_nan, selected_gradients
from ...symbolic import Expr
from .result import Derivation
from .solution import Solution


class Expected:
    """What the backward pass gives, and how near to it a formula must come."""

    def __init__(self, order: Sequence[Node], path: Sequence[Node], seed: Any) -> None:
        if not np.isfinite(order[-1].out).all():
            raise GradientError(f"the result is not finite: {blame_value(order[-1]).message}")
        flows: list[Flow] = []
        self.gradients, _ = selected_gradients(path, seed, set(path), flows=flows)
        if has_nan(self.gradients[path[0]]):
            culprit = blame_gradient(path, seed, {path[0]})
            raise GradientError(f"a gradient is NaN: {culprit.message}")
        values = [np.asarray(x) for node in order for x in (node.out, *node.operands)]
        self.eps = max(float(np.finfo(x.dtype).eps) for x in values if x.dtype.kind == "f")
        # Where terms cancel, the backward pass itself leaves a rounding error of their size.
        self.noise = 16 * self.eps * max((_largest(flow.local) for flow in flows), default=0)

    @np.errstate(all="ignore")
    def checked(self, solution: Solution) -> Derivation | None:
        """The derivation, if its source and each simplified line agree with the backward pass."""
        expected: dict[Expr, Any] = {}
        for node, gradient in self.gradients.items():  # a value may have been computed twice
            value = solution.forward.exprs[node]
            expected[value] = expected.get(value, 0) + gradient
        for value, _, link, formula in solution.steps if solution.simplified else ():
            if not all(self._agrees(x.value, expected[value]) for x in (link, formula)):
                return None
        derivation = Derivation(solution)
        result = derivation.function(**derivation.arguments)
        return derivation if self._agrees(result, expected[solution.steps[-1].value]) else None

    def _agrees(self, value: Any, expected: Any) -> bool:
        if np.shape(value) != np.shape(expected):
            return False
        tolerance = self.eps**0.5 * _largest(expected) + self.noise
        return bool(np.all(np.isclose(value, expected, 0, tolerance) | np.isnan(expected)))


def _largest(values: Any) -> float:
    return float(np.max(np.abs(values), initial=0, where=np.isfinite(values)))
