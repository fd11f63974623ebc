"""A Problem's function along one line through its point: a function of one number."""

import numpy as np

from .problem import Indices, Problem
from .slope import Floats


class Line:
    """The change in sum(weights * f) as some elements move along a direction.

    No element of the direction exceeds 1, so no element moves further than the step `t`.
    """

    def __init__(self, problem: Problem, elements: Indices, direction: Floats, size: float) -> None:
        self.problem, self.elements, self.direction, self.size = problem, elements, direction, size
        self.start = problem.flat[elements]
        self.moved = np.zeros(problem.value.shape, dtype=bool)  # the outputs that have changed
        self.noise = np.spacing(abs(problem.value))  # of each output
        self._seen: dict[float, float] = {}

    def changes(self, t: float) -> Floats:
        """Output by output: subtracting before summing keeps large outputs from drowning others."""
        result = self.problem.at(self.elements, self.start + t * self.direction)
        changes = result.astype(np.float64) - self.problem.value
        self.moved |= abs(changes) > 0
        return np.asarray(changes)

    def __call__(self, t: float) -> float:
        if t not in self._seen:
            self._seen[t] = float((self.changes(t) * self.problem.weights).sum())
        return self._seen[t]

    def rounding(self, at_least: Floats | float = 0.0) -> float:
        """The noise in the weighted sum, if each output has `at_least` some noise of its own."""
        noise = np.asarray(np.maximum(self.noise, at_least) * abs(self.problem.weights))
        if self.moved.any():  # then the outputs that never moved do not depend on these elements
            noise = noise[self.moved]
        return float(np.hypot.reduce(noise.ravel(), dtype=np.float64, initial=0.0))

    def unseen(self) -> float:
        """How much of the weighted sum may be rounded away in outputs that have not moved."""
        return float((self.noise * abs(self.problem.weights))[~self.moved].sum())

    def scatter(self) -> Floats:
        """How far each output strays from a straight line, over steps too short for any curve."""
        steps = np.array([7.0, 17.0, 29.0, 43.0, 59.0, 71.0])
        for bits in (12, 29, 36):  # the longer steps are for an f that rounds to float32
            unit = 2**bits * np.spacing(self.size or 1.0)
            changes = np.array([self.changes(unit * step).ravel() for step in steps])
            if changes.any():
                break
        line = np.vander(steps, 2)
        strays = changes - line @ np.linalg.pinv(line) @ changes
        strays = np.nan_to_num(abs(strays).max(axis=0), posinf=0.0)
        return np.asarray(strays.reshape(self.moved.shape))

    def measure_noise(self, t: float) -> None:
        """Learn what f loses to rounding inside, from a run in extended precision if it has one."""
        if self.problem.in_graph:
            return  # engines stop at float64
        values = self.start + t * self.direction
        extended = self.problem.at(self.elements, values.astype(np.longdouble))
        if extended.dtype == np.longdouble:
            lost = np.asarray(abs(extended - self.problem.at(self.elements, values)), np.float64)
            self.noise = np.maximum(self.noise, np.where(np.isfinite(lost), lost, 0.0))


class Bend(Line):
    """Its slope is the total of the outputs' kinks, which partly cancel in their weighted sum."""

    def __call__(self, t: float) -> float:
        bends = (self.changes(t) + self.changes(-t)) * self.problem.weights
        return float(np.sign(t) * abs(bends).sum())
