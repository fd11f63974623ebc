"""Tied elements, as in max(a, a), each sit on a kink, so each may claim any share of the slope.

But move them together and the tie holds: f is smooth that way, and the shares must add up.
"""

import numpy as np
from numpy.typing import NDArray

from .problem import Problem
from .report import Report
from .search import Finding, Search
from .slope import Floats

Masks = list[NDArray[np.bool_]]  # one for each input

MAX_TIES = 16  # distinct values to try, the largest and smallest first
PROBES = 12  # points close by, at which the tie is broken
ONLY = np.array([0])  # the one element of a function of one number


def unshared_tie(search: Search) -> Report | None:
    """A report on equal elements whose claims do not add up, if there are any."""
    problem = search.problem
    values, counts = np.unique(np.concatenate(problem.point, axis=None), return_counts=True)
    repeated = values[(counts > 1) & np.isfinite(values)]
    for value in np.union1d(repeated[: MAX_TIES // 2], repeated[-MAX_TIES // 2 :]):
        tied = [x == value for x in problem.point]
        joint = _together(search, problem.point, tied, value)
        if not joint.examine(0, ONLY, thorough=False).gap > 1e-3 * search.scale:
            continue
        finding = joint.examine(0, ONLY)
        if finding.refuted and finding.gap > 1e-3 * search.scale and _smooth(search, tied, finding):
            names = [name for name, mask in zip(problem.names, tied, strict=True) if mask.any()]
            summary = f"the gradients of tied elements of {' and '.join(names)} do not add up"
            note = (
                f"Those that equal {value:.10g} claim {finding.claimed:.6g} in all, but together "
                f"they have a slope of {finding.slope.value:.6g}. A tie must share the gradient."
            )
            return Report("wrong", summary, (note,))
    return None


def _smooth(search: Search, tied: Masks, finding: Finding) -> bool:
    """Whether the slope is the same however the tie is broken.

    If not, the kinks are separate ones, as in relu(a) − relu(−b), and each may take its own side.
    """
    value = float(finding.line.start[0])
    size = 1e-6 * (abs(value) or 1.0)
    for _ in range(PROBES):
        offsets = [size * mask * search.rng.uniform(-1, 1, mask.shape) for mask in tied]
        point = [x + offset for x, offset in zip(search.problem.point, offsets, strict=True)]
        slope = _together(search, point, tied, value).examine(0, ONLY).slope
        if not abs(slope.value - finding.slope.value) < 1e-2 * finding.gap:
            return False
    return True


def _together(search: Search, point: list[Floats], tied: Masks, value: float) -> Search:
    """A search on f as a function of one number: the value that the tied elements share."""
    problem = search.problem

    def f(shared: list[Floats]) -> object:
        shift = shared[0] - value
        return problem.f(
            [np.asarray(x + shift * mask) for x, mask in zip(point, tied, strict=True)]
        )

    total = sum(claim[mask].sum() for claim, mask in zip(search.claims, tied, strict=True))
    joint = Problem(f, problem.backward, [np.array(value)], ["tie"], upstream=problem.weights)
    return Search(joint, [np.array(total)], search.claim_eps)
