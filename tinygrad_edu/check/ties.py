"""Tied elements, as in max(a, a), each sit on a kink, so each may claim any share of the slope.

But move them together and the tie holds: f is smooth that way, and the shares must add up.
"""

import numpy as np

from .finding import Finding
from .problem import Indices, Problem
from .report import Report
from .search import Search
from .slope import Floats

MAX_TIES = 16  # distinct values to try, the largest and smallest first
PROBES = 12  # points close by, at which the tie is broken


def unshared_tie(search: Search) -> Report | None:
    """A report on equal elements whose claims do not add up, if there are any."""
    problem, large = search.problem, 1e-3 * search.examiner.scale
    values, counts = np.unique(problem.flat[problem.free], return_counts=True)
    repeated = values[counts > 1]
    for value in np.union1d(repeated[: MAX_TIES // 2], repeated[-MAX_TIES // 2 :]):
        tied = problem.free[problem.flat[problem.free] == value]
        joint = _together(search, tied, np.zeros(len(tied)))
        if not joint.examiner.glance(joint.line(np.array([0]))).gap > large:
            continue
        finding = joint.examine(0)
        if finding.refuted and finding.gap > large and _smooth(search, tied, finding):
            names = [problem.names[which] for which in np.unique(problem.owner[tied])]
            summary = f"the gradients of tied elements of {' and '.join(names)} do not add up"
            note = (
                f"Those that equal {value:.10g} claim {finding.claimed:.6g} in all, but together "
                f"they have a slope of {finding.slope.value:.6g}. A tie must share the gradient."
            )
            return Report("wrong", summary, (note,), verdicts=dict.fromkeys(names, "wrong"))
    return None


def _smooth(search: Search, tied: Indices, finding: Finding) -> bool:
    """Whether the slope is the same however the tie is broken.

    If not, the kinks are separate ones, as in relu(a) − relu(−b), and each may take its own side.
    """
    for _ in range(PROBES):
        offsets = 1e-6 * (finding.line.size or 1.0) * search.rng.uniform(-1, 1, len(tied))
        slope = _together(search, tied, offsets).examine(0).slope
        if not abs(slope.value - finding.slope.value) < 1e-2 * finding.gap:
            return False
    return True


def _together(search: Search, tied: Indices, offsets: Floats) -> Search:
    """A search on f as a function of one number: the value that the tied elements share."""
    problem = search.problem
    joint = Problem(
        lambda shared: problem.at(tied, shared[0] + offsets),
        problem.backward,
        [np.array(problem.flat[tied[0]])],
        ["tie"],
        claim_eps=problem.claim_eps,
        in_graph=problem.in_graph,
        rtol=problem.rtol,
    )
    joint.weights = problem.weights
    total = search.claims[tied].sum()
    return Search(joint, [np.array(total)], float(abs(total)))
