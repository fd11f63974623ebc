"""What every check comes down to: a function of arrays, a point, and a claimed gradient there.

The search sees the inputs end to end, as one vector. An "element" is a position in that vector.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arguments import as_floats
from .slope import EPS, Floats

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Limits = tuple[Floats, Floats]  # the least and the greatest value of each element of one input

LARGEST = float(np.finfo(np.float64).max)


def random_upstream(shape: tuple[int, ...]) -> Floats:
    """Seeded weights for the outputs. None is near 0 or equal to 1, which would hide mistakes."""
    rng = np.random.default_rng(0)
    upstream = np.array(rng.uniform(0.5, 1.5, shape) * rng.choice([-1.0, 1.0], shape))
    upstream.flat[:1] = -1.25  # at least one is negative
    return upstream


def joined(arrays: Sequence[Any]) -> Floats:
    """Arrays end to end, as one vector."""
    return np.concatenate([np.ravel(x) for x in arrays], dtype=np.float64)


def is_symmetric(x: Floats) -> bool:
    """Whether `x` is a symmetric matrix, or a stack of them, to within float32's rounding."""
    if x.ndim < 2 or not x.shape[-1] == x.shape[-2] > 1:
        return False
    return bool(np.allclose(x, x.mT, rtol=1e-6, atol=1e-12 * abs(x).max(initial=0.0)))


class _Watched(np.ndarray[Any, np.dtype[Any]]):
    """An array that notes whether it has been indexed."""

    indexed = False

    def __getitem__(self, key: Any) -> Any:
        self.indexed = True
        return super().__getitem__(key)


@dataclass
class Problem:
    """The claim that `backward(upstream, point)` is the gradient of sum(upstream * f(point))."""

    f: Callable[[list[Floats]], Any]
    backward: Callable[[Floats, list[Floats]], Sequence[Any]]
    point: list[Floats]
    names: list[str]
    others: Mapping[str, Any] = field(default_factory=dict)  # more arrays, for the diagnosis
    whole: bool = False  # `backward` ignores the upstream, and gives the gradient of each output
    claim_eps: float = EPS  # the precision of the inputs from which the claim was computed
    movable: bool = True  # whether `backward` also works at other points
    in_graph: Callable[[int], bool] | None = None  # from an engine: whether f uses an input
    limits: Mapping[str, Limits] = field(default_factory=dict)  # by name
    rtol: float = 0.0  # how far f can be trusted
    symmetric: bool = False  # whether its symmetric matrices already move symmetrically

    @cached_property
    def flat(self) -> Floats:
        return joined(self.point)

    @cached_property
    def starts(self) -> list[int]:
        """The first element of each input, and then the number of elements."""
        return [0, *np.cumsum([x.size for x in self.point]).tolist()]

    @cached_property
    def owner(self) -> Indices:
        """For each element, which input it belongs to."""
        return np.repeat(np.arange(len(self.point)), np.diff(self.starts))

    @cached_property
    def box(self) -> Limits:
        """The limits of every element. They are finite, so that no step can overflow."""
        pairs = [
            np.broadcast_arrays(*self.limits.get(name, (-LARGEST, LARGEST)), x)[:2]
            for name, x in zip(self.names, self.point, strict=True)
        ]
        low, high = (joined(side).clip(-LARGEST, LARGEST) for side in zip(*pairs, strict=True))
        return low, high

    @cached_property
    def free(self) -> Indices:
        """The elements that can move. An infinite one, as in a mask, cannot."""
        return np.flatnonzero(np.isfinite(self.flat) & (self.box[0] < self.box[1]))

    def elements_of(self, which: int) -> Indices:
        return np.asarray(self.free[self.owner[self.free] == which])

    @cached_property
    def value(self) -> NDArray[Any]:
        return self._call(self.flat.copy())

    @property
    def is_jacobian(self) -> bool:
        return self.whole and self.value.size != 1

    @cached_property
    def weights(self) -> Floats:
        """The search measures the slope of one number: the sum of the outputs times these."""
        return random_upstream(self.value.shape) if self.value.size != 1 else np.ones(())

    def balance(self, jacobians: Sequence[Floats]) -> None:
        """Give more weight to outputs in small units, whose errors the others would drown."""
        if self.rtol or self.claim_eps > EPS:
            return  # a small row may then be all noise
        rows = np.hstack([x.reshape(self.value.size, -1) for x in jacobians])
        slopes = np.nan_to_num(abs(rows), posinf=0.0).max(axis=1).reshape(self.value.shape)
        # The weight multiplies an output's rounding too, so it is limited, also by its value.
        boost = np.nan_to_num(0.01 * slopes.max() / np.maximum(slopes, abs(self.value)))
        self.weights = random_upstream(self.value.shape) * boost.clip(1.0, 1e4)

    def split(self, flat: NDArray[Any]) -> list[Floats]:
        ranges = zip(self.starts, self.starts[1:], self.point, strict=False)
        return [flat[start:end].reshape(x.shape) for start, end, x in ranges]

    def _call(self, flat: NDArray[Any]) -> NDArray[Any]:
        return as_floats(self.f(self.split(flat)), "the function's result")

    def at(self, elements: Indices, values: NDArray[Any]) -> NDArray[Any]:
        """f with other values for some elements; NaN where that leaves its bounds or its domain."""
        low, high = self.box
        if ((low[elements] <= values) & (values <= high[elements])).all():
            flat = self.flat.astype(values.dtype)
            flat[elements] = values
            try:
                if (result := self._call(flat)).shape == self.value.shape:
                    return result
            except Exception:  # f has already worked at the point itself, so the step is to blame
                pass
        return np.full(self.value.shape, np.nan)

    def allow_for_rounding_to(self, dtypes: Iterable[np.dtype[Any]]) -> None:
        """Note that the claim passed through these float types, so is as coarse as the coarsest."""
        self.claim_eps = max([self.claim_eps, *(float(np.finfo(dtype).eps) for dtype in dtypes)])

    def claims(self) -> list[NDArray[Any]]:
        """The claimed gradients. One output gets an upstream gradient too, divided out again."""
        upstream = random_upstream(self.value.shape)
        gradients = self.backward(upstream.copy(), self.split(self.flat.copy()))
        claims = [
            as_floats(gradient, f"the gradient for {name}")
            for gradient, name in zip(gradients, self.names, strict=True)
        ]
        if self.whole or upstream.size != 1:
            return claims
        return [np.asarray(claim / upstream.item()) for claim in claims]

    def repeats(self) -> bool:
        """Whether identical calls give the same result, as far as f can be trusted."""
        allowed = self.rtol * abs(self.value).max(initial=0.0)
        results = (self._call(self.flat.copy()) for _ in range(3))
        return all(
            result.shape == self.value.shape and (abs(result - self.value) <= allowed).all()
            for result in results
        )

    def ignores(self, which: int, reaches: Sequence[float]) -> bool:
        """Whether f shows no sign of using an input, at these multiples of max(|x|, 1) from x."""
        if (self.in_graph or self._reads)(which):
            return False
        elements = self.elements_of(which)
        x, (low, high) = self.flat[elements], self.box
        mixed = random_upstream(x.shape) / 1.5 * np.maximum(abs(x), 1.0)
        steps = (
            reach * way for reach in reaches for way in (mixed, -mixed, abs(mixed), -abs(mixed))
        )
        probes = (np.clip(x + step, low[elements], high[elements]) for step in steps)
        return all(np.array_equal(self.at(elements, probe), self.value) for probe in probes)

    def _reads(self, which: int) -> bool:
        """Even a flat f, such as 0 * x or max(x[0], 0), passes on x's dtype or takes x apart."""
        point = self.split(self.flat.copy())
        point[which] = watched = point[which].astype(np.longdouble).view(_Watched)
        try:
            result = as_floats(self.f(point), "the result")
        except Exception:  # only code that reads the input can object to its type
            return True
        return watched.indexed or result.dtype.type is np.longdouble

    def nudged(self) -> "Problem":
        """The same claim at a point close by, which is off any kink that this one is on."""
        flat, free = self.flat.copy(), self.free
        x, low, high = flat[free], self.box[0][free], self.box[1][free]
        step = 1e-4 * (abs(x) + (x == 0)) * random_upstream(x.shape)
        fits = (low <= x + step) & (x + step <= high)
        flat[free] = np.clip(np.where(fits, x + step, x - step), low, high)
        return replace(self, point=self.split(flat), movable=False)

    def symmetrized(self) -> "Problem":
        """The claim for changes that keep each symmetric matrix among the inputs symmetric."""
        chosen = [is_symmetric(x) for x in self.point]

        def mirrored(arrays: Sequence[Any]) -> list[Any]:
            return [
                x / 2 + x.mT / 2 if choose and np.shape(x)[-2:] == given.shape[-2:] else x
                for x, given, choose in zip(arrays, self.point, chosen, strict=True)
            ]

        def backward(upstream: Floats, point: list[Floats]) -> list[Any]:
            claims = self.backward(upstream, mirrored(point))
            return mirrored([as_floats(claim, "the gradient") for claim in claims])

        limits = dict(self.limits)
        for name, choose in zip(self.names, chosen, strict=True):
            if choose and name in limits:
                low, high = limits[name]
                limits[name] = np.maximum(low, low.mT), np.minimum(high, high.mT)
        return replace(
            self,
            f=lambda point: self.f(mirrored(point)),
            backward=backward,
            point=mirrored(self.point),
            limits=limits,
            symmetric=True,
        )
