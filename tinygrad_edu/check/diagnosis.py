"""Recognise the usual mistakes, by undoing each in turn to see if that repairs the gradient."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from .problem import Indices
from .slope import Floats


@dataclass(frozen=True)
class Evidence:
    """The numerical gradient for one input, at some of its elements."""

    name: str
    arrays: Mapping[str, Any]  # that input, and everything else that a formula might use
    elements: Indices
    numerical: Floats
    doubt: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.arrays[self.name]))

    @property
    def clear(self) -> Indices:
        """The measurements that are sharp enough to divide by, sharpest first."""
        blur = self.doubt / abs(self.numerical)
        return np.argsort(blur)[: np.count_nonzero(blur < 1e-3)]

    def pick(self, array: Any) -> Floats:
        return np.asarray(np.broadcast_to(array, self.shape).flat[self.elements], dtype=np.float64)

    def matches(self, values: Floats, times: Any = 1.0) -> Any:
        """For each measured element, whether `values` is the numerical gradient `times` that."""
        allowed = abs(times) * (self.doubt + 1e-6 * abs(self.numerical))
        return abs(values - times * self.numerical) <= allowed

    def equals(self, gradient: Floats) -> bool:
        return gradient.shape == self.shape and bool(self.matches(self.pick(gradient)).all())


def diagnose(evidence: Evidence, claim: Floats) -> tuple[str, ...]:
    """The simplest account of a wrong gradient of the right shape."""
    if mistake := next(_mistakes(evidence, claim), None):
        return (mistake,)
    wrong = np.count_nonzero(~evidence.matches(evidence.pick(claim)))
    measured = len(evidence.elements)
    sample = "elements" if measured == claim.size else "elements in a sample"
    return (f"It is wrong in {wrong} of {measured} {sample}.",) if wrong and measured > 1 else ()


def reshaped(evidence: Evidence, claim: Floats) -> tuple[str, ...]:
    """What would repair a gradient of the wrong shape."""
    size = int(np.prod(evidence.shape))
    if evidence.equals(claim.T):
        return ("It is transposed.",)
    if claim.size == size and evidence.equals(claim.reshape(evidence.shape)):
        return (f"Its values are right: reshape it to {evidence.shape}.",)
    for count in range(1, claim.ndim + 1):
        for axes in combinations(range(claim.ndim), count):
            for word, reduced in (("sum", claim.sum(axes)), ("mean", claim.mean(axes))):
                if reduced.size == size and evidence.equals(reduced.reshape(evidence.shape)):
                    where = f"axis {axes[0]}" if count == 1 else f"axes {axes}"
                    return (f"A {word} over {where} is missing: {evidence.name} was broadcast.",)
    return ()


def _mistakes(evidence: Evidence, claim: Floats) -> Iterator[str]:
    claimed, clear = evidence.pick(claim), evidence.clear
    if not claim.any():
        yield f"It is zero everywhere, but the function does depend on {evidence.name}."
    if not clear.size:
        return
    if evidence.matches(claimed, -1.0).all():
        yield "The sign is flipped."
    if claim.ndim > 1 and evidence.equals(claim.swapaxes(-1, -2)):
        yield "It is transposed."

    factor = float(claimed[clear[0]] / evidence.numerical[clear[0]])
    constant = factor and evidence.matches(claimed, factor).all()
    if constant and clear.size > 1:
        yield _constant_factor(factor, evidence)
    for name, array in evidence.arrays.items():
        if _broadcasts(array, evidence.shape):
            values = evidence.pick(array)
            if evidence.matches(claimed, values).all():
                yield f"It has an extra factor of {name}."
            if evidence.matches(claimed * values).all():
                yield f"A factor of {name} is missing."
    if constant:  # with one element any ratio is constant, so this comes second
        yield _constant_factor(factor, evidence)

    # Two elements would fit too easily.
    if clear.size > 2 and not evidence.matches(claimed)[clear].any():
        x = evidence.pick(evidence.arrays[evidence.name])
        for term, suffix in ((np.ones_like(x), ""), (x, f"·{evidence.name}")):
            best = clear[np.argmin(evidence.doubt[clear] / abs(term[clear]))]
            weight = (evidence.numerical[best] - claimed[best]) / term[best]
            if evidence.matches(claimed + weight * term).all():
                yield f"A term is missing: add {weight:.4g}{suffix}."


def _constant_factor(factor: float, evidence: Evidence) -> str:
    size = abs(factor)
    large = max(size, 1 / size)
    sign = ", and its sign is flipped" if factor < 0 else ""
    digits = 6 if large > 1.00001 else 9
    text = f"It is too {'large' if size > 1 else 'small'} by a factor of {large:.{digits}g}{sign}."
    for name, array in evidence.arrays.items():
        counts = {f"the length of axis {axis}": n for axis, n in enumerate(np.shape(array))}
        for what, count in {"the size": np.size(array), **counts}.items():
            if count > 2 and abs(large - count) < 1e-5 * count:
                return f"{text} That is {what} of {name}: are a sum and a mean mixed up?"
    return text


def _broadcasts(array: Any, shape: tuple[int, ...]) -> bool:
    pairs = zip(np.shape(array)[::-1], shape[::-1], strict=False)
    return np.ndim(array) <= len(shape) and all(n in (1, m) for n, m in pairs)
