"""The slope of a function of one number at 0, with its error.

A difference quotient is spoilt by rounding when the step is small and by curvature when it is
large. No one step suits every function, so `sweep` walks from the smallest step that moves the
input up to where the error starts to grow, and keeps the best that it met on the way. It stays
within a limit, which the search raises only while it has no verdict.

A *glance* is the cheap alternative to a sweep: one extrapolation, from two steps. Rounding inside
f can make it a *staircase*: smooth pieces, the *treads*, with small jumps between them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

EPS = float(np.finfo(np.float64).eps)
RATIO = 2.2913  # between steps; not a round number, so that they cannot all land on one period
WINDOW = 5  # steps in one extrapolation
SAFETY = 10  # a claim is wrong only if it is this many estimated errors away
TINY = 1e-12  # a jump this small, beside the range of f, can only be rounding
# These two are fractions of max(|x|, 1). A sweep that reaches ORDINARY would have met any jumps
# that rounding makes. Steps beyond NEAR are tried only as a last resort.
ORDINARY = 0.01
NEAR = 0.5


class Line(Protocol):
    """t ↦ f(x + t·direction) − f(x), or NaN outside the domain of f."""

    size: float  # |x|, in the units of t

    def __call__(self, t: float) -> float: ...

    def rounding(self) -> float:
        """The spacing of floats at f(x): no change smaller than this can be seen."""


@dataclass(frozen=True)
class Slope:
    """What was measured. `low` and `high` differ only on a kink: they are the one-sided slopes."""

    low: float
    high: float
    error: float  # the likely error of either
    doubt: float  # a safe bound on that error
    step: float = 0.0  # the step at which it was measured
    nearby: float = 0.0  # the steepest chord within reach of x: a scale for a slope of zero
    span: float = 0.0  # the largest change of f at any step
    on_treads: bool = False  # f is a fine staircase, and the claim is the slope of its treads
    limit: float = 0.0  # the longest step that the sweep was allowed; 0 for a glance
    ended: bool = False  # on both sides the error had begun to grow, so longer steps cannot help
    jump: float = 0.0  # the highest jump that was met

    @property
    def shows(self) -> bool:
        """Whether it is clearly not zero."""
        return max(self.high, -self.low) > 1000 * self.error

    @property
    def value(self) -> float:
        return self.low / 2 + self.high / 2

    def gap(self, claimed: float) -> float:
        """How far a claimed slope is from the measured ones."""
        return max(self.low - claimed, claimed - self.high, 0.0)


@dataclass(frozen=True)
class _Fit:
    """The best estimate from one side of x, or from both at once."""

    value: float = np.nan
    error: float = np.inf
    step: float = 0.0
    trouble: float = 0.0  # the step at which the error began to grow, or 0 if it never did

    def agrees_with(self, other: "_Fit") -> bool:
        return not abs(self.value - other.value) > SAFETY * (self.error + other.error)


def glance(line: Line, step: float, noise: float) -> Slope:
    """A cheap estimate from two differences. It can confirm a claim, but not refute one."""
    value, error = extrapolate(line, step, line.size, noise)
    return Slope(value, value, error, SAFETY * error, step)


def extrapolate(f: Callable[[float], Any], step: float, size: float, noise: Any) -> tuple[Any, Any]:
    """The slope of f at 0 and its error, from two quotients whose error is of order step**2."""
    near, far, further = (_snap(step * RATIO**k, size) for k in range(3))
    ahead, behind = [f(near), f(far)], [f(-near), f(-far)]
    if np.isfinite(ahead).all() == np.isfinite(behind).all():
        fine, coarse = (ahead[0] - behind[0]) / (2 * near), (ahead[1] - behind[1]) / (2 * far)
    else:  # at a bound or the edge of the domain, three steps on one side do as well
        side, (a, b) = (1, ahead) if np.isfinite(ahead).all() else (-1, behind)
        a, b, c = side * a / near, side * b / far, side * f(side * further) / further
        fine, coarse = a + (a - b) / (far / near - 1), b + (b - c) / (further / far - 1)
    value = fine + (fine - coarse) / (RATIO**2 - 1)  # Richardson: cancels the step**2 term
    return value, abs(fine - coarse) + noise / near


def steps_for(size: float, limit: float) -> Floats:
    """Steps from the spacing of floats at x up to a limit."""
    smallest = max(2 * EPS * size, 1e-320) if size else 1e-30
    steps = np.exp(np.arange(np.log(smallest), np.log(limit), np.log(RATIO)))
    return np.asarray(_snap(steps, size))


def limits_for(size: float) -> list[float]:
    """Rising limits for a sweep. f may vary on the scale of |x| or of 1, so both set some."""
    reach = max(size, 1.0)
    limits = {0.03 * size, NEAR * size, *(times * reach for times in (0.03, NEAR, 10, 1000))}
    return sorted({min(limit, 1e307) for limit in limits if limit > 1e-310})


def sweep(line: Line, claimed: float, limit: float) -> Slope:
    """The slope of `line` at 0. `claimed` only helps to tell flatness from rounding."""
    steps = steps_for(line.size, limit)
    ahead, behind = (np.array([line(side * h) for h in steps]) for side in (1, -1))
    reach = max(line.size, 1.0)
    change = np.nan_to_num(np.fmax(abs(ahead), abs(behind)), posinf=0.0)
    near, span = float(change[steps <= 2.5 * reach].max()), float(change.max())
    # Jumps are measured against the range of f. If the walk stops short, suppose that f goes on.
    onward = max(1.0, 2.5 * (reach if limit >= ORDINARY * reach else line.size) / limit)

    noise, on_treads, jump = line.rounding(), False, 0.0
    if span and not change[:8].any():  # flat here: by design, or because a term rounds away?
        first = int(np.argmax(change > 0))
        jump = _first_change(line, steps[first] if abs(ahead[first]) > 0 else -steps[first])
        if jump <= TINY * span * onward:
            noise = max(noise, jump)

    # Rounding inside f, as in (1e8 + x) − 1e8, makes a staircase whose treads have a clean but
    # false slope. If jumps are what ended the walk, count them as noise and walk on.
    for _ in range(8):
        right = _fit(steps, ahead, noise, line.size, power=1)
        left = _fit(steps, -behind, noise, line.size, power=1)
        central = _fit(steps, (ahead - behind) / 2, noise / 2, line.size, power=2)
        slope = _combine(left, right, central, line.size, near)
        stair, highest = _stair(line, left, right, noise, span * onward)
        jump = max(jump, highest)
        if stair > TINY * span * onward and slope.gap(claimed) <= slope.doubt + 1e-7 * abs(claimed):
            if stair > 1e-4 * near * onward:
                break  # jumps this high are part of f, as in floor(100·x), and not rounding
            on_treads = on_treads or slope.error * max(left.trouble, right.trouble) < stair
        if not stair:
            break
        noise = stair
    ended = bool(left.trouble and right.trouble)
    slope = replace(slope, span=span, on_treads=on_treads, limit=limit, ended=ended, jump=jump)

    if _as_good_as_zero(line, slope, claimed, near):
        error = max(slope.error, abs(claimed))
        return replace(slope, error=error, doubt=max(slope.doubt, SAFETY * error))

    # If f leaps about from one float to the next, as sin(1e15·x) does, nothing can be measured.
    wild = change[:8].max() > max(1e-3 * near, 1e9 * line.rounding())
    steady = any(fit.error < 1e-3 * abs(fit.value) or fit.value == 0 for fit in (left, right))
    return replace(slope, error=np.inf, doubt=np.inf) if wild and not steady else slope


def _as_good_as_zero(line: Line, slope: Slope, claimed: float, near: float) -> bool:
    """Whether no slope shows, and the claim is no larger than the rounding of numbers near 1.

    A value near 0 may be all that is left of such numbers, as in log(1 + exp(−100)).
    """
    rise = abs(claimed) * max(line.size, 1.0)
    if line.rounding() >= EPS or rise >= 1e-13:
        return False
    if near == 0 or 1e-3 * EPS < near < 1e-12:  # f may be all rounding, as is sum(softmax(x)) − 1
        return abs(slope.value) <= SAFETY * slope.error
    return rise < 1e-6 * near and abs(slope.value) <= 1000 * slope.error


def _snap(step: Any, size: float) -> Any:
    """Round a step so that x + step is exact."""
    return (size + step) - size


def _fit(steps: Floats, changes: Floats, noise: float, size: float, power: int) -> _Fit:
    """Extrapolate each run of neighbouring quotients to step 0, and choose the best run.

    The error of a quotient is a series in step**power: 1 if one-sided, 2 if central.
    """
    values = changes / steps
    for order in range(1, WINDOW):  # Neville's scheme, on all runs at once
        shrink = (steps[order:] / steps[:-order]) ** power - 1
        correction = (values[:-1] - values[1:]) / shrink
        values = values[:-1] + correction
    first, last = steps[: len(values)], steps[WINDOW - 1 :]
    unexplained = np.fmax(abs(correction), abs(np.diff(values, prepend=values[0])) / RATIO) * first
    # Noise that shows at one step is also present at every larger step.
    floor = noise + EPS * abs(changes[: len(values)])
    seen = np.maximum.accumulate(np.maximum(unexplained, floor))
    errors = np.where(np.isfinite(values), seen / first, np.inf)

    best = _Fit()
    for k in range(4, len(values)):  # the first runs only sample the noise
        if errors[k] > SAFETY * best.error or not np.isfinite(values[k]):
            return replace(best, trouble=float(last[k]))
        # A long step strides over detail, so it counts only if f clearly rises or falls along it.
        short = first[k] <= max(1.0, 1e-8 * size)
        if errors[k] <= best.error and (short or abs(values[k]) > 1000 * errors[k]):
            best = _Fit(float(values[k]), float(errors[k]), float(first[k]))
    return best


def _combine(left: _Fit, right: _Fit, central: _Fit, size: float, near: float) -> Slope:
    others = []
    if left.agrees_with(right):  # no kink, so take the sharpest estimate
        others = [left, right]
        if central.agrees_with(left) and central.agrees_with(right):
            others.append(central)
        left = right = min(others, key=lambda fit: fit.error)
    low, high = sorted((left.value, right.value))
    error, step, steep = max(left.error, right.error), max(left.step, right.step), max(high, -low)
    reach, shows = max(size, 1.0), steep > 1000 * error

    # Detail finer than the step can hide below the rounding, so trust long steps less: beyond the
    # scale of x, or, if no slope shows at all, beyond a thousandth of it.
    doubt = SAFETY * error * max(1.0, step / (reach if shows else 1e-3 * reach))
    for fit in others:  # an estimate from a much finer step may have seen such detail
        apart = abs(fit.value - low)
        if 10 * fit.step < step and (
            apart > 2 * fit.error or (not shows and 0 < fit.trouble < step)
        ):
            doubt = max(doubt, 2 * (apart + fit.error))
    if shows and near:  # rounding inside f also shifts the point, and may tilt all steps alike
        doubt += steep * min(1e-5, EPS * size / step + 100 * error * step / near)
    return Slope(low, high, error, doubt, step, nearby=near / reach)


def _stair(line: Line, left: _Fit, right: _Fit, noise: float, span: float) -> tuple[float, float]:
    """The height of jumps that could be rounding, or 0; and that of the highest jump of any kind.

    Rounding makes tiny jumps, or close ones on both sides.
    """
    sides = [(side, fit) for side, fit in ((1, right), (-1, left)) if fit.error < np.inf]
    jumps = [max(_jump(line, side, fit, noise, way) for way in (1, -1)) for side, fit in sides]
    close = all(jumps) and all(fit.trouble < max(1.0, 1e-4 * line.size) for _, fit in sides)
    stairs = [jump for jump in jumps if close or 0 < jump <= TINY * span]
    return min(stairs, default=0.0), max(jumps, default=0.0)


def _first_change(line: Line, end: float) -> float:
    """How much f changes at the first place on the way to `end` where it changes at all."""
    start = 0.0
    for _ in range(50):
        middle = (start + end) / 2
        start, end = (start, middle) if line(middle) else (middle, end)
    return abs(line(end))


def _jump(line: Line, side: int, fit: _Fit, noise: float, way: int) -> float:
    """The height of a jump up (or, if `way` is −1, down) that may have ended a walk, or 0.

    Zoom in on the roughest piece, again and again. Curves and cusps flatten out; a jump stays.
    """
    if not fit.trouble:
        return 0.0
    start, end, heights = 0.0, side * fit.trouble, []
    for _ in range(4):
        points = np.linspace(start, end, len(_ROUGHNESS) + 1)
        changes = np.array([line(t) for t in points])
        rough = way * _ROUGHNESS @ np.diff(changes)
        worst = int(np.argmax(rough))
        expected = noise + 2 * EPS * (abs(changes).max() + abs(fit.value) * line.size)
        if not 2 * expected < rough[worst] < np.inf:
            return 0.0
        heights.append(float(rough[worst]))
        start, end = points[worst], points[worst + 1]
    return heights[-1] if heights[-1] > 0.2 * heights[-3] else 0.0


# Subtracts from 16 equally spaced values the parabola that fits them best.
_PARABOLAS = np.vander(np.linspace(-1, 1, 16), 3)
_ROUGHNESS = np.eye(16) - _PARABOLAS @ np.linalg.pinv(_PARABOLAS)
