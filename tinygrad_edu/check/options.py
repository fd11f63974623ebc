"""Apply the options of a check to its Problem, and to those that are derived from it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .bounds import read_bounds
from .budget import Budget, OutOfCalls
from .judge import judge
from .problem import Limits, Problem, is_symmetric
from .report import Report
from .slope import Floats


class Options:
    """The options that `gradcheck`, `check_formula` and `check_backward` share."""

    def __init__(self, bounds: Any, symmetric: bool, rtol: float, max_calls: int | None) -> None:
        if not 0 <= rtol < 0.1:
            raise ValueError(f"rtol must be at least 0 and below 0.1, not {rtol!r}")
        self.bounds, self.symmetric, self.rtol = bounds, symmetric, rtol
        self.budget = Budget(max_calls)
        self._inputs: dict[str, Floats] = {}
        self._limits: dict[str, Limits] = {}

    def run(self, source: str, work: Callable[[], Report]) -> Report:
        """The report from `work`, with whose gradient it was and how many calls it took."""
        with self.budget:
            try:
                report = work()
            except OutOfCalls as stop:
                report = Report("inconclusive", str(stop))
        return replace(report, source=source, calls=self.budget.calls)

    def judge(self, problem: Problem, off_kinks: bool = False) -> Report:
        """Judge the user's problem or, after that, one that was derived from it."""
        if not any(x.size for x in problem.point):
            raise ValueError("there is nothing to check: no input has an element with a gradient")
        inputs = dict(zip(problem.names, problem.point, strict=True))
        if not self._inputs:
            self._inputs, self._limits = inputs, read_bounds(self.bounds, inputs)
            if self.symmetric and not any(map(is_symmetric, problem.point)):
                raise ValueError(f"symmetric=True needs a symmetric matrix in {', '.join(inputs)}")
        limits = {name: found for name, x in inputs.items() if (found := self._limits_of(name, x))}
        problem = replace(problem, limits=limits, rtol=self.rtol)
        if self.symmetric:
            problem = problem.symmetrized()
        return judge(problem.nudged() if off_kinks else problem)

    def _limits_of(self, name: str, x: Floats) -> Limits | None:
        """An op that is checked alone may get one of the user's inputs, under another name."""
        same = [key for key, y in self._inputs.items() if np.array_equal(x, y, equal_nan=True)]
        return self._limits.get(name if name in same else same[0]) if same else None
