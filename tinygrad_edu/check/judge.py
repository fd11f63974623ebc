"""From measurements to a verdict. Every door to the checker ends in `judge`."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from .diagnosis import Evidence, diagnose, reshaped
from .problem import Line, Problem, nudged
from .report import Element, Report, Verdict
from .search import ONE_BY_ONE, Finding, Search
from .slope import Floats, Slope, steps_for
from .ties import unshared_tie

TOO_ROUGH = "the function is too rough here: it has a jump, an infinite slope or heavy rounding"
UNREPEATABLE = Report(
    "inconclusive",
    "the result changes between identical calls",
    ("Seed any randomness, such as dropout, inside the function; keep no state between calls.",),
)


def judge(problem: Problem) -> Report:
    if not any(x.size for x in problem.point):
        raise ValueError("there is nothing to check: no input has an element with a gradient")
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # steps leave the domain on purpose
        return _judge(problem)


def _judge(problem: Problem) -> Report:
    if not np.isfinite(problem.value).all():
        return Report("inconclusive", "the function is not finite at this point, so has no slope")
    if not problem.repeats():
        return UNREPEATABLE
    given = problem.claims()
    claims = [claim.astype(np.float64) for claim in given]
    claim_eps = max(problem.claim_eps, *(float(np.finfo(claim.dtype).eps) for claim in given))

    for which, (x, claim) in enumerate(zip(problem.point, claims, strict=True)):
        if claim.shape != x.shape:
            return _wrong_shape(problem, which, claims)

    ignored = [which for which in range(len(claims)) if problem.ignores(which)]
    for which in ignored:
        if len(ignored) == len(claims) or claims[which].any():
            advice = "Does it read an outer variable where it should read its argument?"
            return Report("inconclusive", f"the function ignores {problem.names[which]}", (advice,))

    search = Search(problem, claims, claim_eps)
    for which in range(len(claims)):
        if which in ignored:
            continue
        if not np.isfinite(claims[which]).all():
            return _not_finite(search, which)
        if finding := search.refute(which):
            return _wrong(search, finding) if problem.repeats() else UNREPEATABLE
    tie = unshared_tie(search)
    return _not_refuted(search) if tie is None else tie


def _not_refuted(search: Search) -> Report:
    problem, findings = search.problem, search.findings
    if not findings:
        return Report("inconclusive", "no element of the inputs is finite, so none has a slope")
    unsettled = [finding for finding in findings if finding.refuted or not search.settles(finding)]
    worst = max(unsettled or findings, key=lambda finding: finding.hidden)
    if not unsettled:
        count = sum(x.size for x in problem.point)
        summary = f"the gradient matches the numerical one in {count:,} element{'s' * (count > 1)}"
        return _report("right", summary, _single(search, worst))

    if search.gave_up and problem.movable:
        # Too many kinks to visit one by one. Those visited were right, so step off the others.
        report = _judge(replace(problem, point=nudged(problem.point), movable=False))
        if report.verdict != "inconclusive":
            note = "Too many elements sit on kinks to visit each, so this is for a point close by."
            return replace(report, diagnosis=(*report.diagnosis, note))
    if search.gave_up and (worst.refuted or worst.slope.low < worst.slope.high):
        summary = "too many elements sit on kinks to visit each"
        return Report("inconclusive", summary, ("Check at a point that is off the kinks.",))

    worst = _single(search, worst)
    if worst.slope.on_treads and worst.gap > worst.slope.doubt:
        summary = "the function is a fine staircase, and the claim is the slope of its treads"
        advice = (
            "That is right if the steps are meant, as in floor(x), and wrong if they are rounding."
        )
        return _report("inconclusive", summary, worst, (advice,))
    if not worst.slope.error < 1e6 * worst.line.rounding():
        return _report("inconclusive", TOO_ROUGH, worst)
    advice = (
        f"Rounding moves the result by about {worst.line.rounding():.0e}. "
        "Leave out large constants, avoid saturation, and compute in float64."
    )
    summary = "rounding could hide an error of 0.01% of the gradient"
    return _report("inconclusive", summary, worst, (advice,))


def _single(search: Search, finding: Finding) -> Finding:
    """A finding about one element, to show in place of one about a direction."""
    line = finding.line
    return finding if len(line.elements) == 1 else search.examine(line.which, line.elements[-1:])


def _not_finite(search: Search, which: int) -> Report:
    claim, name = search.claims[which], search.problem.names[which]
    bad = np.flatnonzero(np.isnan(claim) if np.isnan(claim).any() else np.isinf(claim))
    finding = search.examine(which, bad[:1])
    if np.isinf(finding.claimed) and not finding.slope.doubt < 1e-2 * abs(finding.slope.value) + 1:
        unknown = Slope(np.nan, np.nan, np.inf, np.inf)  # the slope may well be infinite
        return _report("inconclusive", TOO_ROUGH, replace(finding, slope=unknown))
    kind = "NaN" if np.isnan(finding.claimed) else "infinite"
    note = f"It is {kind} in {bad.size} of {claim.size} elements: look for 0/0, 0·∞ or an overflow."
    return _report("wrong", f"the gradient for {name} is not finite", finding, (note,))


def _wrong(search: Search, first: Finding) -> Report:
    which = first.line.which
    findings = _survey(search, which, first)
    suspect = max(findings, key=lambda finding: finding.gap if finding.refuted else 0.0)
    confirmed = first if suspect is first else search.examine(which, suspect.line.elements)
    notes = diagnose(_evidence(search, which, findings), search.claims[which])
    summary = f"the gradient for {search.problem.names[which]} does not match the numerical one"
    return _report("wrong", summary, confirmed if confirmed.refuted else first, notes)


def _wrong_shape(problem: Problem, which: int, claims: list[Floats]) -> Report:
    x, claim, name = problem.point[which], claims[which], problem.names[which]
    search = Search(problem, [np.zeros(x.shape) for x in problem.point], problem.claim_eps)
    notes = reshaped(_evidence(search, which, _survey(search, which)), claim)
    summary = f"the gradient for {name} has shape {claim.shape}, but {name} has shape {x.shape}"
    return Report("wrong", summary, notes)


def _survey(search: Search, which: int, known: Finding | None = None) -> list[Finding]:
    """Rough slopes for all elements, or for the largest and a sample, to see a pattern in."""
    claim = search.claims[which]
    elements = np.arange(claim.size)
    if claim.size > ONE_BY_ONE:
        largest = np.argsort(abs(claim).ravel())[-8:]
        elements = np.union1d(largest, search.rng.choice(claim.size, 56))
    elements = elements[np.isfinite(search.problem.point[which].flat[elements])]
    if known:
        elements = np.setdiff1d(elements, known.line.elements)
    findings = []
    for element in elements[:, None]:
        finding = search.examine(which, element, thorough=False)
        sharp = finding.slope.error < 1e-7 * abs(finding.slope.value)
        findings.append(finding if sharp or claim.size > 32 else search.examine(which, element))
    return [known, *findings] if known else findings


def _evidence(search: Search, which: int, findings: list[Finding]) -> Evidence:
    problem = search.problem
    findings = [finding for finding in findings if finding.slope.doubt < np.inf]
    arrays = {**dict(zip(problem.names, problem.point, strict=True)), **problem.others}
    if problem.value.size > 1:
        arrays["the upstream gradient"] = problem.weights
    return Evidence(
        name=problem.names[which],
        arrays=arrays,
        elements=np.array([finding.line.elements[0] for finding in findings], dtype=np.intp),
        numerical=np.array([finding.slope.value for finding in findings]),
        doubt=np.array([f.slope.doubt + (f.slope.high - f.slope.low) / 2 for f in findings]),
    )


def _report(verdict: Verdict, summary: str, found: Finding, notes: tuple[str, ...] = ()) -> Report:
    line, slope = found.line, found.slope
    problem = line.problem
    weight, of = 1.0, ""
    if problem.value.size > 1:
        of = "a weighted sum of the outputs"
        if line.moved.sum() == 1:  # then show the plain slope of that output
            weight = problem.weights[line.moved].item()
            of = f"output {np.argwhere(line.moved)[0].tolist()}"
    index = np.unravel_index(line.elements[0], problem.point[line.which].shape)
    low, high = sorted((slope.low / weight + 0.0, slope.high / weight + 0.0))  # + 0.0 clears −0
    worst = Element(
        name=problem.names[line.which],
        index=tuple(int(i) for i in index),
        at=float(line.start[0]),
        claimed=found.claimed / weight + 0.0,
        numerical=low / 2 + high / 2,
        error=slope.error / abs(weight),
        one_sided=(low, high) if low < high else None,
        of=of,
    )
    return Report(verdict, summary, notes, worst, differences=partial(_differences, line, weight))


def _differences(line: Line, weight: float) -> tuple[Floats, Floats]:
    steps = steps_for(line.size or 1.0)
    steps = steps[steps <= max(line.size, 1.0)]
    with np.errstate(all="ignore"):
        return steps, np.array([(line(h) - line(-h)) / (2 * h * weight) for h in steps])
