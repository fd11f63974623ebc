"""Compare a claimed slope with the measured one, along one line, in as few calls as will do."""

from dataclasses import dataclass, replace

import numpy as np

from .line import Bend, Line
from .problem import Problem
from .slope import (
    EPS,
    NEAR,
    ORDINARY,
    RATIO,
    SAFETY,
    Floats,
    Slope,
    glance,
    limits_for,
    steps_for,
    sweep,
)

RESOLUTION = 1e-4  # a pass rules out an error of this fraction of the gradient's scale
SLACK = 1e-7  # the relative error that a right formula is allowed, for its own rounding
USUAL = 1e-4  # the first step, as a fraction of |x|
LONGEST = 0.05  # the longest step of a glance, as a fraction of max(|x|, 1)


def tolerance_for(rtol: float) -> float:
    """The gap that `rtol` excuses. A central difference keeps two thirds of the digits of f."""
    return float(rtol ** (2 / 3) / 2)


@dataclass(frozen=True)
class Finding:
    """A claimed slope beside the measured one, along one element or a direction through several."""

    line: Line
    claimed: float
    slope: Slope
    slack: float  # a gap that does not count against the claim

    @property
    def single(self) -> bool:
        return len(self.line.elements) == 1

    @property
    def gap(self) -> float:
        return self.slope.gap(self.claimed)

    @property
    def refuted(self) -> bool:
        return self.gap > self.slope.doubt + self.slack and not self.slope.on_treads

    @property
    def hidden(self) -> float:
        """The largest error that any one element could have without our seeing it."""
        if not self.slope.error < np.inf:
            return np.inf
        spread = 0.0 if self.single else self.slope.high - self.slope.low
        return (self.gap + 2 * self.slope.error + spread) / float(abs(self.line.direction).min())

    def within(self, errors: float) -> bool:
        """Whether the gap is no more than so many of the measurement's errors."""
        return self.gap <= errors * self.slope.error + self.slack


class Examiner:
    """Makes findings on one claimed gradient, whose largest element is `scale`."""

    def __init__(self, problem: Problem, claims: Floats, scale: float) -> None:
        self.problem, self.claims, self.scale = problem, claims, scale
        # A claim in float32 may be the small difference of larger terms.
        rounding = 128 * problem.claim_eps if problem.claim_eps > EPS else 0.0
        self.tolerance = scale * max(rounding, tolerance_for(problem.rtol))
        # Whether the claim's own rounding is too large for any check of it to pass.
        self.too_coarse = rounding > max(RESOLUTION, tolerance_for(problem.rtol))
        self.scatter: Floats | None = None  # the noise of each output, once it has been measured

    def glance(self, line: Line, step: float = 0.0) -> Finding:
        """A finding from four calls, by default at the usual step."""
        terms = self.claims[line.elements] * line.direction
        # The roundings of many elements add up, but must not grow to hide an error in one.
        size = min(float(np.hypot.reduce(abs(terms))), 100 * float(abs(terms).mean()))
        slack = SLACK * size + self.tolerance * float(abs(line.direction).min())
        step = step or USUAL * (line.size or 1.0)
        glance(line, step, 0.0)  # shows which outputs move, and so whose noise counts
        return Finding(line, float(terms.sum()), glance(line, step, self._noise(line)), slack)

    def examine(self, line: Line, room: float = np.inf) -> Finding:
        """The best finding along a line. Steps beyond `room` change the sign of some element."""
        rough = self.glance(line)
        if confirmed := self._confirm(rough, room):
            return confirmed
        if not rough.single:
            # A direction that is plainly off will be split, so it needs no closer look.
            if not rough.within(100) and not self.glance(line, rough.slope.step / 100).within(100):
                return rough
            return self._sweep(rough)
        finding = self._sweep(rough)
        for allow in (
            self._allow_for_rounding_in_f,
            self._allow_for_rounding_in_claim,
            self._allow_for_kinks,
            self._allow_for_fine_waves,
        ):
            if finding.refuted:
                finding = allow(finding)
        return finding

    def settles(self, finding: Finding) -> bool:
        """Whether a finding confirms the claim."""
        slope = finding.slope
        if finding.refuted:
            return False
        if self._is_sharp(finding):
            return True
        if not slope.limit or not finding.within(3):
            return False  # only a glance; or too close to refute, but too far to confirm
        # If f is flat nearby too, as is the sum of a softmax, only the unit is left as a scale.
        constant = abs(finding.claimed) <= 30 * slope.error
        return finding.hidden < 1e-10 and (constant or slope.error < 1e-12 * slope.span)

    def _is_sharp(self, finding: Finding) -> bool:
        """Whether an error of 0.01% of the gradient's scale, in any element, would have shown."""
        # At a minimum or in saturation, the gradient's scale is set by how f varies nearby.
        vanishes = abs(finding.claimed) <= finding.slope.error
        share = 1e-2 if vanishes else 1e-8 if finding.within(3) else 0.0
        scale = max(self.scale, share * finding.slope.nearby)
        slack = finding.slack if finding.single else self.tolerance
        return finding.hidden < 0.9 * RESOLUTION * scale + slack

    def _noise(self, line: Line) -> float:
        return line.rounding(0.0 if self.scatter is None else self.scatter)

    def _confirm(self, rough: Finding, room: float) -> Finding | None:
        """Most claims are right, and a close match is no accident, so a few glances will do.

        The match must hold at the usual step, and at the smallest that rounding allows, where a
        fine ripple would show.
        """
        line, usual = rough.line, rough.slope.step
        # Many elements together cross kinks that one alone would not reach.
        if not rough.within(1 if rough.single else SAFETY):
            return self._confirm_with_scatter(line, room)

        noise, longest = self._noise(line), LONGEST * max(line.size, 1.0)

        def matches(finding: Finding) -> bool:
            allowed = finding.slack + 5 * noise / finding.slope.step
            return finding.gap + finding.slope.error / 100 <= allowed

        step = 30 * noise / rough.slack if rough.slack else np.inf
        if step <= usual:
            step = usual if self.problem.rtol else max(step, 1e-4 * usual)
        elif matches(rough):  # a faint slope: lengthen the step, to judge it by its own size
            if self.settles(rough):
                longest = min(longest, room / 10)
            # Measure this slope to five digits, and to 0.01% of the largest element at least.
            bound = (RESOLUTION * self.scale + self.tolerance) * abs(line.direction).min()
            step = max(usual, min(max(step / 100, 8 * noise / bound), longest))
        else:
            step = usual
        for _ in range(4):
            finding = self.glance(line, step)
            if matches(finding) and not self.settles(finding) and step <= longest / RATIO:
                # A glance overstates its error. Its difference from a glance at the next longer
                # step is a closer estimate.
                left = abs(self.glance(line, RATIO * step).slope.value - finding.slope.value)
                finding = replace(finding, slope=replace(finding.slope, error=left + noise / step))
            if matches(finding) and self.settles(finding):
                return finding
            # A shorter step helps only if the gap may come from curvature or a kink.
            curved = finding.slope.error > 4 * noise / step
            if self.scatter is None or not (curved and finding.within(SAFETY)):
                break
            step /= 10
        return self._confirm_with_scatter(line, room)

    def _confirm_with_scatter(self, line: Line, room: float) -> Finding | None:
        """Try again with the noise that f really has, unless that has been measured already."""
        if self.scatter is not None:
            return None
        self.scatter = line.scatter()
        return self._confirm(self.glance(line), room)

    def _sweep(self, finding: Finding) -> Finding:
        """Sweep ever longer steps, until they give a verdict or longer ones cannot."""
        line = finding.line
        reach = max(line.size, 1.0)
        for limit in limits_for(line.size):
            finding = replace(finding, slope=sweep(line, finding.claimed, limit))
            slope = finding.slope
            if limit < ORDINARY * reach and not slope.ended:
                continue
            if not np.isfinite(finding.claimed):
                break  # the slope is wanted only for the report
            # A gap this small may come from rounding inside f, which only long steps would reveal.
            faint = finding.hidden * reach < 1e7 * max(line.rounding(), EPS)
            moved = bool(line.moved.any())
            if finding.refuted:
                # A staircase whose other jumps lie further out could still make up the gap.
                # So could an output that is saturated, and has yet to make its first jump.
                unseen = line.unseen() if moved else 0.0
                beyond_jumps = finding.gap * limit > SAFETY * max(slope.jump, unseen)
                if beyond_jumps and (slope.shows or (moved and not faint)):
                    break
                worth_far_steps = faint or finding.gap * limit <= SAFETY * unseen
            elif self.settles(finding) and (self._is_sharp(finding) or not moved):
                # A slope far below the largest is still judged by its own size, if near steps can.
                if slope.ended or slope.error < 100 * finding.slack or not moved:
                    break
                worth_far_steps = False
            else:
                worth_far_steps = moved and (faint or not slope.ended)
            if limit >= NEAR * reach and not (worth_far_steps and finding.single):
                break
        return finding

    def _allow_for_rounding_in_f(self, finding: Finding) -> Finding:
        """A term may round away and leave no staircase to find, as in (1e18 + sin(x)) − 1e18."""
        line, visible = finding.line, finding.line.rounding()
        reach = max(line.size, 1.0)
        # If f has looked straight all the way, the lost term may need a longer step to show.
        longest = steps_for(line.size, finding.slope.limit)[-1]
        straight = abs(line(longest) + line(-longest)) <= 1e-9 * abs(line(longest))
        for t in (0.0, 0.2 * reach if straight else min(finding.slope.step, reach)):
            line.measure_noise(t)
        if line.rounding() >= 4 * visible:
            finding = self._sweep(finding)
        untrusted = line.rounding(self.problem.rtol * abs(self.problem.value)) - line.rounding()
        doubt = finding.slope.doubt + untrusted / reach
        return replace(finding, slope=replace(finding.slope, doubt=doubt))

    def _allow_for_rounding_in_claim(self, finding: Finding) -> Finding:
        """The claim was computed in floating point too, perhaps in float32."""
        line, slope, eps = finding.line, finding.slope, self.problem.claim_eps
        # It may be the slope at a point a few floats away, which matters near a minimum.
        step = USUAL * line.size
        drift = abs(line(step) + line(-step)) / step / USUAL if step else 0.0
        rounding = drift if np.isfinite(drift) and slope.low == slope.high else 0.0
        if eps > EPS:  # a float32 claim may also be the small difference of terms as large as f
            height = float(abs(self.problem.value).max()) / max(line.size, 1.0)
            rounding += min(slope.span / slope.limit, height)
        return replace(finding, slack=finding.slack + 16 * eps * rounding)

    def _allow_for_kinks(self, finding: Finding) -> Finding:
        """Each output may take any slope between its own one-sided ones."""
        line, slope = finding.line, finding.slope
        # The weights are random, so kinks in the outputs always leave one in their sum.
        if line.moved.sum() <= 1 or slope.low == slope.high:
            return finding
        kinks = sweep(
            Bend(self.problem, line.elements, line.direction, line.size), 0.0, slope.limit
        )
        if not kinks.value > kinks.doubt + slope.high - slope.low:
            return finding
        low, high = slope.value - kinks.value / 2, slope.value + kinks.value / 2
        slope = replace(slope, low=low, high=high, doubt=slope.doubt + kinks.doubt)
        return replace(finding, slope=slope, slack=finding.slack + SLACK * kinks.value)

    def _allow_for_fine_waves(self, finding: Finding) -> Finding:
        """A wave a few hundred floats long passes for noise, but the very finest steps trace it."""
        line, claimed = finding.line, finding.claimed
        steps = steps_for(line.size, finding.slope.limit)[:3]
        finest = [(line(h) - line(-h)) / (2 * h) for h in steps]
        steep = abs(claimed) > 10 * max(abs(finding.slope.low), abs(finding.slope.high))
        if steep and np.allclose(finest, claimed, rtol=0.3, atol=0):
            return replace(finding, slope=replace(finding.slope, error=np.inf, doubt=np.inf))
        return finding
