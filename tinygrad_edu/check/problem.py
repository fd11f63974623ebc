"""What every check comes down to: a function of arrays, a point, and lines through that point."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.tensor import Tensor
from .slope import EPS, Floats

Indices = NDArray[np.intp]


def numbers(value: Any, what: str) -> NDArray[Any]:
    """A copy of `value` as an array of floats, in the precision that it came in."""
    try:
        array = np.array(value.numpy() if isinstance(value, Tensor) else value)
    except ValueError as error:
        raise TypeError(f"{what} must be one array of real numbers: {error}") from None
    if array.dtype == object and all(np.isreal(item) and np.isscalar(item) for item in array.flat):
        array = array.astype(np.float64)  # as from a table with mixed column types
    if array.dtype.kind not in "biuf":
        kind = type(value).__name__ if array.dtype == object else array.dtype
        raise TypeError(f"{what} must be real numbers, not {kind}")
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def random_upstream(shape: tuple[int, ...]) -> Floats:
    """Seeded weights for the outputs. None is near 0 or equal to 1, which would hide mistakes."""
    rng = np.random.default_rng(0)
    upstream = np.array(rng.uniform(0.5, 1.5, shape) * rng.choice([-1.0, 1.0], shape))
    upstream.flat[:1] = -1.25  # at least one is negative
    return upstream


def nudged(point: list[Floats]) -> list[Floats]:
    """A point close by, which is off any kink that this one is on."""
    return [np.asarray(x + 1e-4 * (abs(x) + (x == 0)) * random_upstream(x.shape)) for x in point]


@dataclass
class Problem:
    """The claim that `backward(upstream, point)` is the gradient of sum(upstream · f(point))."""

    f: Callable[[list[Floats]], Any]
    backward: Callable[[Floats, list[Floats]], Sequence[Any]]
    point: list[Floats]
    names: list[str]
    others: Mapping[str, Any] = field(default_factory=dict)  # more arrays, for the diagnosis
    upstream: Floats | None = None  # random unless given
    claim_eps: float = EPS  # the precision of the inputs from which the claim was computed
    movable: bool = True  # whether `backward` also works at other points
    reads: Container[int] = ()  # inputs that f is known to use, even if it is constant

    def call(self, point: Sequence[Floats]) -> NDArray[Any]:
        return numbers(self.f([x.copy() for x in point]), "the function's result")

    def try_call(self, point: Sequence[Floats]) -> NDArray[Any]:
        """f at another point; NaN where that leaves its domain."""
        try:
            result = self.call(point)
        except Exception:  # f has already worked at the point itself, so the step is to blame
            return np.full(self.value.shape, np.nan)
        return result if result.shape == self.value.shape else np.full(self.value.shape, np.nan)

    def replacing(self, which: int, x: Floats) -> list[Floats]:
        return [*self.point[:which], np.asarray(x), *self.point[which + 1 :]]

    @cached_property
    def value(self) -> NDArray[Any]:
        return self.call(self.point)

    @cached_property
    def weights(self) -> Floats:
        if self.upstream is not None:
            return self.upstream
        return random_upstream(self.value.shape) if self.value.size != 1 else np.ones(())

    def claims(self) -> list[NDArray[Any]]:
        """The claimed gradients. One output gets an upstream gradient too, divided out again."""
        single = self.upstream is None and self.value.size == 1
        upstream = random_upstream(self.value.shape) if single else self.weights
        gradients = self.backward(upstream.copy(), [x.copy() for x in self.point])
        claims = [
            numbers(gradient, f"the gradient for {name}")
            for gradient, name in zip(gradients, self.names, strict=True)
        ]
        return [np.asarray(claim / upstream.item()) for claim in claims] if single else claims

    def repeats(self) -> bool:
        """Whether identical calls give identical results."""
        return all(np.array_equal(self.call(self.point), self.value) for _ in range(3))

    def ignores(self, which: int) -> bool:
        """Whether f is the same whatever this input holds, be it far away or NaN."""
        x = self.point[which]
        far = 1000 * (1 + abs(x)) * random_upstream(x.shape)
        probes = (x * np.nan, x + far, x - far, x + abs(far), x - abs(far), x + far / 1000)
        results = (self.try_call(self.replacing(which, probe)) for probe in probes)
        return which not in self.reads and all(np.array_equal(r, self.value) for r in results)


class Line:
    """The change in sum(upstream · f) as some elements of one input move along a direction."""

    def __init__(self, problem: Problem, which: int, elements: Indices, direction: Floats) -> None:
        self.problem, self.which = problem, which
        self.elements, self.direction = elements, direction
        self.start = problem.point[which].flat[elements]
        self.size = float(abs(self.start / direction).max())
        self.moved = np.zeros(problem.value.shape, dtype=bool)
        self.noise = np.spacing(abs(problem.value))  # of each output
        self._seen: dict[float, float] = {}

    def point(self, t: float) -> list[Floats]:
        x = self.problem.point[self.which].copy()
        x.flat[self.elements] = self.start + t * self.direction
        return self.problem.replacing(self.which, x)

    def changes(self, t: float) -> Floats:
        """Output by output: subtracting before summing keeps large outputs from drowning others."""
        result = self.problem.try_call(self.point(t))
        changes = result.astype(np.float64) - self.problem.value
        self.moved |= abs(changes) > 0
        return np.asarray(changes * self.problem.weights)

    def __call__(self, t: float) -> float:
        if t not in self._seen:
            self._seen[t] = float(self.changes(t).sum())
        return self._seen[t]

    def rounding(self) -> float:
        spacing = np.asarray(self.noise * abs(self.problem.weights))
        if self.moved.any():  # then the outputs that never moved do not depend on these elements
            spacing = spacing[self.moved]
        return float(np.hypot.reduce(spacing.ravel(), dtype=np.float64))

    def measure_noise(self, t: float) -> None:
        """Learn what f loses to rounding inside, from a run in extended precision if it has one."""
        point = self.point(t)
        extended = self.problem.try_call([x.astype(np.longdouble) for x in point])
        if extended.dtype == np.longdouble:
            lost = np.asarray(abs(extended - self.problem.try_call(point)), np.float64)
            self.noise = np.maximum(self.noise, np.where(np.isfinite(lost), lost, 0.0))


class Bend(Line):
    """Its slope is the total of the outputs' kinks, which partly cancel in their weighted sum."""

    def __call__(self, t: float) -> float:
        return float(np.sign(t) * abs(self.changes(t) + self.changes(-t)).sum())
