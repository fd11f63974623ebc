"""Look for an element of a claimed gradient that the measured slopes refute."""

from dataclasses import dataclass, replace

import numpy as np

from .problem import Bend, Indices, Line, Problem
from .slope import EPS, Floats, Slope, glance, steps_for, sweep

RESOLUTION = 1e-4  # a pass rules out an error of this fraction of the gradient's scale
SLACK = 1e-7  # the relative error that a right formula is allowed, for its own rounding
ONE_BY_ONE = 256  # an input with more elements is checked along random directions
GROUPS = 8  # directions to start with
MAX_SPLITS = 100  # for each input; narrowing down to one of a million elements takes 17
PATIENCE = 100_000  # sweeps times elements, after which slopes are swept together


@dataclass(frozen=True)
class Finding:
    """A claimed slope beside the measured one, along one element or a direction through several."""

    line: Line
    claimed: float
    slope: Slope
    slack: float
    hurried: bool = False  # a glance stood in for the sweep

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
        spread = self.slope.high - self.slope.low if len(self.line.elements) > 1 else 0.0
        return (self.gap + 2 * self.slope.error + spread) / float(abs(self.line.direction).min())


class Search:
    """Measures slopes until one refutes the claims, or all elements are covered."""

    def __init__(self, problem: Problem, claims: list[Floats], claim_eps: float) -> None:
        self.problem, self.claims, self.claim_eps = problem, claims, claim_eps
        finite = [abs(claim[np.isfinite(claim)]) for claim in claims]
        self.scale = max(float(claim.max(initial=0.0)) for claim in finite)
        self.findings: list[Finding] = []
        self.gave_up = False
        self.patience = PATIENCE // sum(claim.size for claim in claims)  # in sweeps
        self.rng = np.random.default_rng(0)

    def refute(self, which: int) -> Finding | None:
        """A wrong element of one gradient, if there is one."""
        pending, splits = self._groups(which), 0
        while pending:
            elements = pending.pop()
            finding = self.examine(which, elements, hurry=self.patience <= 0)
            if len(elements) == 1:
                if finding.refuted:
                    return finding
            # Only a single element can refute: across several kinks, a direction proves nothing.
            elif finding.refuted or not self.settles(finding):
                if splits < MAX_SPLITS:
                    pending += np.array_split(elements, 2)
                    splits += 1
                    continue
                self.gave_up = True
            self.findings.append(finding)
        hurried = [f.line.elements for f in self.findings if f.hurried and f.line.which == which]
        return self._sweep_together(which, np.concatenate(hurried)) if hurried else None

    def _sweep_together(self, which: int, elements: Indices) -> Finding | None:
        """Deep in a network, slopes are too small for a glance, and sweeping each takes minutes."""
        pending = [elements]
        for _ in range(MAX_SPLITS):
            finding = self.examine(which, pending.pop())
            if finding.refuted and len(finding.line.elements) == 1:
                return finding
            if finding.refuted:
                pending += np.array_split(finding.line.elements, 2)
            if not pending:
                break
        return None

    def settles(self, finding: Finding) -> bool:
        """Whether a finding that does not refute the claim is sharp enough to confirm it."""
        slope, length = finding.slope, float(abs(finding.line.direction).max())
        slack = finding.slack / length
        if finding.hidden < 0.9 * RESOLUTION * self.scale + slack:
            return True
        vanishes = abs(finding.claimed) <= slope.error
        if not vanishes and finding.gap > 3 * slope.error + finding.slack:
            return False  # too close to refute, but too far to confirm
        # At a minimum or in saturation, the gradient's scale is set by how f varies nearby.
        scale = (1e-2 if vanishes else 1e-8) * slope.nearby / length
        if finding.hidden < 0.9 * RESOLUTION * scale + slack:
            return True
        # If f is flat nearby too, as is the sum of a softmax, only the unit is left as a scale.
        constant = abs(finding.claimed) <= 30 * slope.error
        return finding.hidden < 1e-10 and (constant or slope.error < 1e-12 * slope.span)

    def examine(
        self, which: int, elements: Indices, thorough: bool = True, hurry: bool = False
    ) -> Finding:
        line = Line(self.problem, which, elements, self._direction(which, elements))
        terms = self.claims[which].flat[elements] * line.direction
        claimed, typical = float(terms.sum()), float(abs(terms).mean())
        slack = SLACK * typical

        rough = glance(line, 1e-4 * (line.size or 1.0))
        # A direction that is plainly off will be split, so it needs no closer look.
        far_off = rough.gap(claimed) > 10 * (rough.doubt + slack)
        if not thorough or (far_off and len(elements) > 1):
            return Finding(line, claimed, rough, slack)

        # Most claims are right, and a close match is no accident. It must hold at an ordinary step,
        # and at the smallest that rounding allows, where a fine ripple would show.
        target = slack if len(elements) == 1 else 10 * slack
        target = target or SLACK * self.scale * float(abs(line.direction).min())
        if target and rough.gap(claimed) <= rough.error + target * bool(typical):
            step = max(30 * line.rounding() / target, 1e-8 * line.size)
            fine = glance(line, min(step, 1e-3 * max(line.size, 1.0)))
            if fine.gap(claimed) + fine.error < target and (typical or not fine.value):
                return Finding(line, claimed, fine, target)
            rough = min(rough, fine, key=lambda slope: slope.error)

        finding = Finding(line, claimed, rough, slack, hurried=True)
        if hurry and not finding.refuted and finding.hidden < 0.1 * RESOLUTION * self.scale:
            return finding

        self.patience -= 1
        finding = Finding(line, claimed, sweep(line, claimed), slack)
        for allow in (
            self._allow_for_rounding_in_f,
            self._allow_for_rounding_in_claim,
            self._allow_for_kinks,
            self._allow_for_fine_waves,
        ):
            if finding.refuted and len(elements) == 1:
                finding = allow(finding)
        return finding

    def _allow_for_rounding_in_f(self, finding: Finding) -> Finding:
        """A term may round away and leave no staircase to find, as in (1e18 + sin(x)) − 1e18."""
        line, visible = finding.line, finding.line.rounding()
        for t in (0.0, min(finding.slope.step, max(line.size, 1.0))):
            line.measure_noise(t)
        if line.rounding() < 4 * visible:
            return finding
        return replace(finding, slope=sweep(line, finding.claimed))

    def _allow_for_rounding_in_claim(self, finding: Finding) -> Finding:
        """The claim was computed in floating point too, perhaps in float32."""
        line, slope = finding.line, finding.slope
        # It may be the slope at a point a few floats away, which matters near a minimum.
        step = 1e-4 * line.size
        drift = abs(line(step) + line(-step)) / step / 1e-4 if step else 0.0
        rounding = drift if np.isfinite(drift) and slope.low == slope.high else 0.0
        if self.claim_eps > EPS:  # it may also be the small difference of larger terms
            height = float(abs(self.problem.value).max()) / max(line.size, 1.0)
            rounding += 8 * self.scale + min(slope.nearby, height)
        return replace(finding, slack=finding.slack + 16 * self.claim_eps * rounding)

    def _allow_for_kinks(self, finding: Finding) -> Finding:
        """Each output may take any slope between its own one-sided ones."""
        line, slope = finding.line, finding.slope
        # The weights are random, so kinks in the outputs always leave one in their sum.
        if line.moved.sum() <= 1 or slope.low == slope.high:
            return finding
        kinks = sweep(Bend(self.problem, line.which, line.elements, line.direction), 0.0)
        if not kinks.value > kinks.doubt + slope.high - slope.low:
            return finding
        low, high = slope.value - kinks.value / 2, slope.value + kinks.value / 2
        slope = replace(slope, low=low, high=high, doubt=slope.doubt + kinks.doubt)
        return replace(finding, slope=slope, slack=finding.slack + SLACK * kinks.value)

    def _allow_for_fine_waves(self, finding: Finding) -> Finding:
        """A wave a few hundred floats long passes for noise, but the very finest steps trace it."""
        line, claimed = finding.line, finding.claimed
        finest = [(line(h) - line(-h)) / (2 * h) for h in steps_for(line.size)[:3]]
        steep = abs(claimed) > 10 * max(abs(finding.slope.low), abs(finding.slope.high))
        if steep and np.allclose(finest, claimed, rtol=0.3, atol=0):
            return replace(finding, slope=replace(finding.slope, error=np.inf, doubt=np.inf))
        return finding

    def _groups(self, which: int) -> list[Indices]:
        x, claim = self.problem.point[which].ravel(), self.claims[which].ravel()
        elements = np.flatnonzero(np.isfinite(x))  # an infinite element, as in a mask, cannot move
        if len(elements) <= ONE_BY_ONE:
            return list(elements[::-1, None])
        # Like goes with like, so that large elements do not drown the errors of small ones.
        return np.array_split(elements[np.argsort(abs(claim[elements]))], GROUPS)

    def _direction(self, which: int, elements: Indices) -> Floats:
        if len(elements) == 1:
            return np.ones(1)
        sizes = abs(self.problem.point[which].flat[elements])
        sizes = np.maximum(sizes, np.median(sizes) or 1.0)
        signs = self.rng.choice([-1.0, 1.0], len(elements))
        return np.asarray(sizes * signs * self.rng.uniform(0.5, 1.0, len(elements)))
