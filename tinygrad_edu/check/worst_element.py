"""Put the worst element into a report, in the terms of the user's own inputs and outputs."""

from dataclasses import replace
from functools import partial

import numpy as np

from .evidence import Evidence
from .finding import Finding
from .line import Line
from .report import Element, Report, Verdict
from .slope import NEAR, Floats, steps_for


def with_entries(report: Report, evidence: Evidence, claim: Floats) -> Report:
    """Add the gap in each entry of a Jacobian, and show the worst entry."""
    gaps = evidence.pick(claim) - evidence.numerical
    gaps[abs(gaps) <= evidence.doubt + 1e-7 * abs(evidence.numerical)] = 0.0
    if not gaps.any():
        return report
    errors = np.full(claim.shape, np.nan)
    errors.flat[evidence.elements] = gaps
    x, i = evidence.arrays[evidence.name], np.argmax(abs(gaps))
    entry = tuple(int(n) for n in np.unravel_index(evidence.elements[i], claim.shape))
    output, index = entry[: claim.ndim - x.ndim], entry[claim.ndim - x.ndim :]
    numbers = x[index], claim[entry], evidence.numerical[i], evidence.doubt[i]
    at, claimed, numerical, error = map(float, numbers)
    worst = Element(
        evidence.name, index, at, claimed, numerical, error, of=f"output {list(output)}"
    )
    return replace(report, worst=worst, errors=errors, differences=None)


def report_on(
    verdict: Verdict, summary: str, found: Finding, notes: tuple[str, ...] = ()
) -> Report:
    """A report whose worst element is that of a finding."""
    line, slope = found.line, found.slope
    problem = line.problem
    weight, of = 1.0, ""
    if problem.value.size > 1:
        of = "a weighted sum of the outputs"
        if line.moved.sum() == 1:  # then show the plain slope of that output
            weight = problem.weights[line.moved].item()
            of = f"output {np.argwhere(line.moved)[0].tolist()}"
    which = problem.owner[line.elements[0]]
    index = np.unravel_index(line.elements[0] - problem.starts[which], problem.point[which].shape)
    low, high = sorted((slope.low / weight + 0.0, slope.high / weight + 0.0))  # + 0.0 clears −0
    worst = Element(
        name=problem.names[which],
        index=tuple(int(i) for i in index),
        at=float(line.start[0]),
        claimed=found.claimed / weight + 0.0,
        numerical=float(low / 2 + high / 2),
        error=float(slope.error / abs(weight)),
        one_sided=(low, high) if low < high else None,
        of=of,
    )
    return Report(verdict, summary, notes, worst, differences=partial(_differences, line, weight))


def _differences(line: Line, weight: float) -> tuple[Floats, Floats]:
    """Central differences for a plot. They do not cross zero, unless f hardly moves before it."""
    steps = steps_for(line.size or 1.0, NEAR * (line.size or 1.0))
    with np.errstate(all="ignore"):
        if line.size < 1 and abs(line(steps[-1])) < 1e6 * line.rounding():
            steps = steps_for(line.size or 1.0, NEAR)
        return steps, np.array([(line(h) - line(-h)) / (2 * h * weight) for h in steps])
