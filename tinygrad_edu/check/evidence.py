"""Measure a wrong gradient at many elements, so that the diagnosis has a pattern to read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .finding import USUAL, Finding
from .line import Line
from .problem import Indices, Mask, random_upstream
from .search import EXHAUSTIVE, Search
from .slope import RATIO, SAFETY, Floats, extrapolate

UPSTREAM = "the upstream gradient"


@dataclass(frozen=True)
class Evidence:
    """The numerical gradient or Jacobian for one input, at some of its elements."""

    name: str
    shape: tuple[int, ...]
    arrays: Mapping[str, Any]  # that input, and everything else that a formula might use
    elements: Indices  # positions in the flattened gradient, in rising order
    numerical: Floats
    doubt: Floats

    @property
    def complete(self) -> bool:
        return len(self.elements) == int(np.prod(self.shape))

    @property
    def is_jacobian(self) -> bool:
        return len(self.shape) > int(np.ndim(self.arrays[self.name]))

    @property
    def clear(self) -> Mask:
        """The measurements that are sharp enough to divide by."""
        return self.doubt < 1e-3 * abs(self.numerical)

    @property
    def allowed(self) -> Floats:
        return self.doubt + 1e-6 * abs(self.numerical)

    def pick(self, array: Any) -> Floats:
        """The measured elements of an array that broadcasts to the gradient's shape."""
        return np.asarray(np.broadcast_to(array, self.shape).flat[self.elements], dtype=np.float64)

    def matches(self, values: Floats, times: Any = 1.0) -> Mask:
        """For each measured element, whether `values` is the numerical gradient `times` that."""
        return np.asarray(abs(values - times * self.numerical) <= abs(times) * self.allowed)

    def equals(self, gradient: Floats) -> bool:
        """Whether the measurements bear out a whole gradient."""
        fits = gradient.shape == self.shape and self.clear.any()
        return bool(fits and self.matches(self.pick(gradient)).all())


def survey(search: Search, which: int, known: Finding | None) -> tuple[Evidence, list[Finding]]:
    """Rough slopes for all elements of an input, or for the largest and a sample."""
    problem, start = search.problem, search.problem.starts[which]
    elements = problem.elements_of(which)
    if len(elements) > EXHAUSTIVE:
        largest = elements[np.argsort(abs(search.claims[elements]))[-8:]]
        ends = elements[[0, -1]]  # where an intercept is usually kept
        sample = [*largest, *ends, *search.rng.choice(elements, 54)]
        if known:  # add the element that may have been swapped with the known wrong one
            sample.append(elements[np.argmin(abs(search.claims[elements] - known.slope.value))])
        elements = np.unique(sample)
    if known:
        elements = np.union1d(elements, known.line.elements)
    name, x = problem.names[which], problem.point[which]
    arrays = {name: x} | dict(zip(problem.names, problem.point, strict=True))
    arrays |= {key: array for key, array in problem.others.items() if key not in arrays}

    findings = []
    if problem.is_jacobian:
        shape = problem.value.shape + x.shape
        columns = [_column(search, element, known) for element in elements]
        numerical, doubt = np.stack(columns, axis=-1).reshape(2, -1)
        positions = (x.size * np.arange(problem.value.size)[:, None] + elements - start).ravel()
    else:
        shape, positions = x.shape, elements - start
        findings = [_finding(search, element, known, len(elements) <= 32) for element in elements]
        numerical = np.array([f.slope.value for f in findings])
        doubt = np.array([f.slope.doubt + (f.slope.high - f.slope.low) / 2 for f in findings])
        if not problem.whole:
            arrays[UPSTREAM] = random_upstream(problem.value.shape)
    seen = doubt < np.inf
    doubt = doubt + search.examiner.tolerance
    return Evidence(name, shape, arrays, positions[seen], numerical[seen], doubt[seen]), findings


def _finding(search: Search, element: int, known: Finding | None, thorough: bool) -> Finding:
    if known and known.line.elements[0] == element:
        return known
    finding = search.examiner.glance(search.line(np.array([element])))
    sharp = finding.slope.error < 1e-7 * abs(finding.slope.value)
    if sharp and finding.line.start[0]:  # most kinks are at zero, where a glance would miss them
        return finding
    return search.examine(element) if thorough or not finding.line.start[0] else finding


def _column(search: Search, element: int, known: Finding | None) -> Floats:
    """The slope of each output along one element, above a safe bound on its error."""
    line = search.line(np.array([element]))
    best = _slopes(line, USUAL * (line.size or 1.0))
    if known and known.line.elements[0] == element and known.slope.step:
        other = _slopes(line, known.slope.step)  # the step that suited the sum of the outputs
        best = np.where(best[1] <= other[1], best, other)
    return best


def _slopes(line: Line, step: float) -> Floats:
    seen: dict[float, Floats] = {}

    def changes(t: float) -> Floats:
        if t not in seen:
            seen[t] = line.changes(t).ravel()
        return seen[t]

    value, error = extrapolate(changes, step, line.size, line.noise.ravel())
    other, _ = extrapolate(changes, step / RATIO, line.size, 0.0)
    # The two sides differ by curvature, which shrinks with the step, and by a kink, which stays.
    near, far = ((changes(h) + changes(-h)) / h for h in sorted(t for t in seen if t > 0)[:2])
    kink = np.nan_to_num(abs(RATIO * near - far) / (RATIO - 1))
    return np.array([value, SAFETY * (error + abs(value - other)) + kink])
