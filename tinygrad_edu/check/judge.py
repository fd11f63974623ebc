"""From measurements to a verdict on each input, and on the whole. Every check ends in `judge`."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from .budget import OutOfCalls
from .diagnosis import diagnose, reshaped
from .evidence import survey
from .finding import Finding, tolerance_for
from .problem import Problem, is_symmetric
from .report import Report, Verdict
from .search import MAX_SPLITS, Search
from .slope import NEAR, SAFETY, Slope
from .ties import unshared_tie
from .worst_element import report_on, with_entries

DIAGNOSED = 4  # wrong inputs whose cause is looked for: each costs up to a thousand calls
TOO_ROUGH = "the function is too rough here: it has a jump, an infinite slope or heavy rounding"
USED_UP = f"The search used up its {MAX_SPLITS} tries at narrowing down the elements in doubt."
SYMMETRIC = "It is right for symmetric changes. If only those can occur, pass symmetric=True."
UNREPEATABLE = Report(
    "inconclusive",
    "the result changes between identical calls",
    ("Seed any randomness inside the function, and keep no state between calls.",),
)
HALF_PRECISION = Report(
    "inconclusive",
    "the gradient passes through half precision, whose rounding could hide a large error",
    ("Leave out the casts to float16 or bfloat16 while you check.",),
)


def judge(problem: Problem) -> Report:
    """The verdict on a problem's claim."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # steps may leave the domain
        report = _judge(problem)
        # Code for symmetric matrices may read one triangle only, or refuse any other matrix.
        failed = [report.verdicts.get(name, "right") != "right" for name in problem.names]
        matrices = [x for x, fails in zip(problem.point, failed, strict=True) if fails]
        if matrices and not problem.symmetric and all(map(is_symmetric, matrices)):
            with suppress(OutOfCalls):
                if _judge(problem.symmetrized(), diagnosed=0):
                    report = replace(report, diagnosis=(SYMMETRIC,))
    return replace(report, verdicts=report.verdicts or dict.fromkeys(problem.names, report.verdict))


def _judge(problem: Problem, diagnosed: int = DIAGNOSED) -> Report:
    if not np.isfinite(problem.value).all():
        return Report("inconclusive", "the function is not finite at this point, so has no slope")
    if not problem.value.size:
        raise ValueError("there is nothing to check: the function's result is empty")
    if not problem.free.size:
        return Report("inconclusive", "no element of the inputs is finite and free to move")
    if not problem.repeats():
        return UNREPEATABLE
    trial = _Trial(problem)
    search = trial.search
    if search.gave_up and problem.movable and not search.wrong:
        # Too many kinks to visit one by one. Those visited were right, so step off the others.
        with suppress(OutOfCalls):
            report = _judge(problem.nudged(), diagnosed)
            if report.verdict != "inconclusive":
                note = (
                    "Too many elements sit on kinks to visit each, so this is for a point close by."
                )
                return replace(report, diagnosis=(*report.diagnosis, USED_UP, note))
    with suppress(OutOfCalls):
        if search.wrong and not problem.repeats():
            return UNREPEATABLE
    return trial.report(diagnosed)


class _Trial:
    """Runs the search on one problem, and reads its findings input by input."""

    def __init__(self, problem: Problem) -> None:
        given = problem.claims()
        problem.allow_for_rounding_to(claim.dtype for claim in given)
        self.problem, self.claims = problem, [claim.astype(np.float64) for claim in given]
        self.noun = "Jacobian" if problem.is_jacobian else "gradient"
        outputs = problem.value.shape if problem.is_jacobian else ()
        self.shapes = [outputs + x.shape for x in problem.point]

        if outputs and [claim.shape for claim in self.claims] == self.shapes:
            problem.balance(self.claims)

        # What the search compares is the gradient of the weighted sum of the outputs.
        weighted, sound, scale = [], [], 0.0
        for which, (claim, x) in enumerate(zip(self.claims, problem.point, strict=True)):
            if claim.shape != self.shapes[which]:
                weighted.append(np.zeros(x.shape))
                continue
            weighted.append(
                np.tensordot(problem.weights, claim, len(outputs)) if outputs else claim
            )
            if np.isfinite(claim).all():
                sound.append(which)
                scale = max(scale, float(abs(claim).max(initial=0.0)))
        if outputs:
            scale *= float(abs(problem.weights).min())
        self.search, self.sound = Search(problem, weighted, scale), sound
        # The reason to report if the search ends with elements unvisited.
        self.stopped = "too many elements sit on kinks to visit each"
        try:
            self.search.run(sound)
        except OutOfCalls as stop:
            self.stopped = str(stop)

    def report(self, diagnosed: int) -> Report:
        """The report on the first wrong input, or else the first in doubt, or else on all."""
        failures: dict[str, Report] = {}
        for which, name in enumerate(self.problem.names):
            wrong = sum(report.verdict == "wrong" for report in failures.values())
            try:
                failure = self._failure(which, thorough=wrong < diagnosed)
            except OutOfCalls as stop:
                failure = Report("inconclusive", str(stop))
            if failure is not None:
                failures[name] = failure
        verdicts: dict[str, Verdict] = dict.fromkeys(self.problem.names, "right")
        verdicts |= {name: report.verdict for name, report in failures.items()}
        ranked = sorted(failures.items(), key=lambda item: item[1].verdict != "wrong")
        if "wrong" not in verdicts.values():
            try:
                if (tie := unshared_tie(self.search)) is not None:
                    return replace(tie, verdicts={**verdicts, **tie.verdicts})
            except OutOfCalls:
                if not failures:
                    raise
        if self.search.examiner.too_coarse:
            if not failures:
                return HALF_PRECISION
            verdicts = {name: v if v == "wrong" else "inconclusive" for name, v in verdicts.items()}
        if not failures:
            return self._right()
        notes = [
            f"For {name}: {report.diagnosis[0] if report.diagnosis else report.summary}"
            for name, report in ranked[1:DIAGNOSED]
            if report.verdict == "wrong" and (report.diagnosis or not report.worst)
        ]
        first = ranked[0][1]
        return replace(first, diagnosis=(*first.diagnosis, *notes), verdicts=verdicts)

    def _failure(self, which: int, thorough: bool) -> Report | None:
        """The report on one input, unless its gradient is right."""
        search, name = self.search, self.problem.names[which]
        if self.claims[which].shape != self.shapes[which]:
            return self._wrong_shape(which, thorough)
        if which not in self.sound:
            return self._not_finite(which)
        finding = search.wrong.get(which) or search.unsure.get(which)
        if finding and not finding.line.moved.any():
            # If the claimed gradient is not zero, try long steps before saying that f ignores the
            # input.
            reaches = (NEAR, 10, 1000) if self.claims[which].any() else (NEAR,)
            if self.problem.ignores(which, reaches):
                return _ignored(name)
        if which in search.wrong:
            return self._wrong(which, thorough)
        if finding:
            report = self._unsure(finding)
            notes = (USED_UP,) if which in search.gave_up else ()
            return replace(report, diagnosis=(*notes, *report.diagnosis))
        return Report("inconclusive", self.stopped) if which in search.unvisited() else None

    def _right(self) -> Report:
        problem = self.problem
        findings = [finding for some in self.search.findings.values() for finding in some]
        flat = not any(finding.line.moved.any() for finding in findings)
        if flat and all(problem.ignores(which, (NEAR,)) for which in self.search.findings):
            return _ignored(problem.names[0])
        count = problem.free.size * (problem.value.size if problem.is_jacobian else 1)
        summary = (
            f"the {self.noun} matches the numerical one in {count:,} element{'s' * (count > 1)}"
        )
        if problem.rtol:
            summary += f", to the {tolerance_for(problem.rtol):.0e} of the largest that rtol allows"
        notes = []
        if fixed := problem.flat.size - problem.free.size:
            notes.append(f"Not checked: {fixed:,} that cannot move, being not finite or pinned.")
        worst = max(findings, key=lambda finding: finding.hidden)
        with suppress(OutOfCalls):  # a report shows one element, not a direction
            if not worst.single:
                worst = self.search.examiner.glance(self.search.line(worst.line.elements[-1:]))
            return report_on("right", summary, worst, tuple(notes))
        return Report("right", summary, tuple(notes))

    def _unsure(self, found: Finding) -> Report:
        if not found.single:
            if found.refuted or found.slope.low < found.slope.high:
                advice = "Check at a point that is off the kinks."
                return Report(
                    "inconclusive", "too many elements sit on kinks to visit each", (advice,)
                )
            found = self.search.examine(found.line.elements[-1])
        if found.slope.on_treads and found.gap > found.slope.doubt:
            summary = "the function is a fine staircase, and the claim is the slope of its treads"
            advice = (
                "That is right if the steps are meant, as in floor(x), "
                "and wrong if they are rounding."
            )
            return report_on("inconclusive", summary, found, (advice,))
        if self.problem.rtol and found.gap > SAFETY * found.slope.error + found.slack:
            summary = "the gap is large, but so is the error that rtol allows in the function"
            advice = "Leave out large constants, or make the function more exact and lower rtol."
            return report_on("inconclusive", summary, found, (advice,))
        if not found.slope.error < 1e6 * found.line.rounding():
            advice = "If it is in float32 or from a solver, make it more exact, or pass rtol=."
            return report_on("inconclusive", TOO_ROUGH, found, (advice,))
        advice = (
            f"Rounding moves the result by about {found.line.rounding():.0e}. "
            "Leave out large constants, avoid saturation, and compute in float64."
        )
        summary = "rounding could hide an error of 0.01% of the gradient"
        return report_on("inconclusive", summary, found, (advice,))

    def _not_finite(self, which: int) -> Report:
        problem, claim = self.problem, self.claims[which]
        infinite = not np.isnan(claim).any()
        bad = np.flatnonzero(np.isinf(claim) if infinite else np.isnan(claim))
        summary = f"the {self.noun} for {problem.names[which]} is not finite"
        count = f"{'infinite' if infinite else 'NaN'} in {bad.size} of {claim.size} elements"
        notes = (f"It is {count}: look for 0/0, 0*inf or an overflow.",)
        elements = problem.starts[which] + bad % problem.point[which].size
        elements = elements[np.isin(elements, problem.free)]
        if not elements.size:  # no slope can be measured there, and it may be infinite
            return Report("inconclusive" if infinite else "wrong", summary, notes)
        finding = self.search.examine(elements[0])
        if infinite and not finding.slope.doubt < 1e-2 * abs(finding.slope.value) + 1:
            unknown = Slope(np.nan, np.nan, np.inf, np.inf)  # the slope may well be infinite
            return report_on("inconclusive", TOO_ROUGH, replace(finding, slope=unknown))
        return report_on("wrong", summary, finding, notes)

    def _wrong_shape(self, which: int, thorough: bool) -> Report:
        claim, name = self.claims[which], self.problem.names[which]
        wanted = f"{name} has shape {self.shapes[which]}"
        if self.problem.is_jacobian:
            wanted = f"the shapes of the result and of {name} make {self.shapes[which]}"
        report = Report(
            "wrong", f"the {self.noun} for {name} has shape {claim.shape}, but {wanted}"
        )
        with suppress(OutOfCalls):
            if thorough and self.problem.elements_of(which).size:
                return replace(
                    report, diagnosis=reshaped(survey(self.search, which, None)[0], claim)
                )
        return report

    def _wrong(self, which: int, thorough: bool) -> Report:
        search, names, claim = self.search, self.problem.names, self.claims[which]
        first = search.wrong[which]
        summary = f"the {self.noun} for {names[which]} does not match the numerical one"
        report = report_on("wrong", summary, first)
        if not thorough:
            return report
        with suppress(OutOfCalls):  # the verdict stands without a diagnosis
            evidence, findings = survey(search, which, first)
            others = {names[i]: self.claims[i] for i in search.wrong if i != which}
            notes = diagnose(evidence, claim, others)
            report = replace(report, diagnosis=notes)
            if evidence.is_jacobian:
                return with_entries(report, evidence, claim)
            suspect = max(findings, key=lambda finding: finding.gap if finding.refuted else 0.0)
            if suspect is not first and (worst := search.examine(suspect.line.elements[0])).refuted:
                return report_on("wrong", summary, worst, notes)
        return report


def _ignored(name: str) -> Report:
    advice = "Does it read an outer variable where it should read its argument? Or is it flat here?"
    return Report("inconclusive", f"the function ignores {name}", (advice,))
