"""Ops that combine elements along axes."""

import numpy as np

from .elementwise import where
from .op import NONZERO, REAL, Array, Op
from .predicates import all_between
from .shortcuts import QUIET, reduce
from .structure import astype, broadcast_to

Axis = int | tuple[int, ...] | None


def _restore(reduced: Array, axis: Axis, keepdims: bool) -> Array:
    """Put back the reduced axes, with length 1, so that the result broadcasts against the input."""
    if keepdims or axis is None or reduced.ndim == 0:
        return reduced
    return np.expand_dims(reduced, axis)


def _spread(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    """Every term of a sum has slope 1, so each gets a copy of the gradient."""
    return broadcast_to(_restore(grad, axis, keepdims), shape=x.shape)


def _spread_evenly(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    terms = x.size // out.size if out.size else 1
    if terms > 65_504 and grad.dtype == np.float16:  # the count would overflow float16
        return _spread(grad * (1 / terms), out, x, axis, keepdims)
    return _spread(grad / terms, out, x, axis, keepdims)


def _mean(x: Array, axis: Axis, keepdims: bool) -> Array:
    if x.size == 0 or x.dtype.char not in "fd":
        return np.mean(x, axis, keepdims=keepdims)  # slower, but it widens small types as it adds
    total = sum(x, axis=axis, keepdims=keepdims)
    return total / (x.size // total.size)


sum = Op(
    "sum",
    lambda x, axis, keepdims: reduce(np.add, x, axis, keepdims),
    vjps=[_spread],
    doc="The sum. Its derivative is 1 for each term.",
    fresh=True,
    linear=True,
    shapes="reduce",
)
mean = Op(
    "mean",
    _mean,
    vjps=[_spread_evenly],
    doc="The mean. Its derivative is 1 / n for each of the n terms.",
    fresh=True,
    linear=True,
    shapes="reduce",
    cure="The mean of no elements is NaN: skip an empty batch. Otherwise scale the inputs down.",
)


def _to_the_winners(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    wins = x == _restore(out, axis, keepdims)
    winners = astype(sum(wins, axis=axis, keepdims=True), dtype=grad.dtype)
    return where(wins, _restore(grad, axis, keepdims) / winners, 0)


def _lead(x: Array, axis: Axis, keepdims: bool) -> Array:
    """How far the largest element is ahead of the next."""
    best = x == x.max(axis, keepdims=True)
    lead = x.max(axis) - np.where(best, -np.inf, x).max(axis)
    return np.where(best.sum(axis) > 1, 0, lead)


max = Op(
    "max",
    lambda x, axis, keepdims: reduce(np.maximum, x, axis, keepdims),
    vjps=[_to_the_winners],
    doc="The largest element. Its derivative is 1 for that element, and 0 for the others.",
    fresh=True,
    selects=True,
    tame=True,
    shapes="reduce",
    kink=_lead,
    note="Ties share the gradient equally.",
)
min = Op(
    "min",
    lambda x, axis, keepdims: reduce(np.minimum, x, axis, keepdims),
    vjps=[_to_the_winners],
    doc="The smallest element. Its derivative is 1 for that element, and 0 for the others.",
    fresh=True,
    selects=True,
    tame=True,
    shapes="reduce",
    kink=lambda x, axis, keepdims: _lead(-x, axis, keepdims),
    note="Ties share the gradient equally.",
)


def _norm(x: Array, axis: Axis, keepdims: bool) -> Array:
    if type(x) is np.ndarray:
        total = sum(QUIET.copy().run(np.square, x), axis=axis, keepdims=keepdims)
        limits = np.finfo(total.dtype)
        if all_between(total, limits.tiny / limits.eps, limits.max):
            return np.sqrt(total)
    if not x.size:
        return sum(x, axis=axis, keepdims=keepdims)
    # Some squares overflow or underflow, so measure in units of the largest element.
    peak = max(np.abs(x), axis=axis, keepdims=True)
    unit = np.where((peak > 0) & np.isfinite(peak), peak, 1.0)
    total = sum(np.square(x / unit), axis=axis, keepdims=keepdims)
    return np.sqrt(total) * unit.reshape(total.shape)


def _along_x(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    """A length grows fastest along its own vector, with slope 1."""
    return _restore(grad, axis, keepdims) * direction(x, _restore(out, axis, keepdims))


norm = Op(
    "norm",
    _norm,
    vjps=[_along_x],
    doc="The Euclidean length, sqrt(sum(x**2)). Its derivative is x / norm(x).",
    fresh=True,
    tame=True,
    shapes="reduce",
    kink=_norm,
    note="At zeros the slope is 0, and a second derivative is an error.",
)
# This is an op so that its rules stay those of a division, and give NaN at a length of 0. Written
# with `where`, it would make the Hessian of norm(x)**2 there come out as 0, and not 2.
direction = Op(
    "direction",
    lambda x, length: x / np.where(length == 0, 1, length),
    vjps=[
        lambda grad, out, x, length: grad / length,
        lambda grad, out, x, length: -grad * out / length,
    ],
    doc="x / length, and 0 for a vector of no length. Its derivative is that of the division.",
    elementwise=True,
    fresh=True,
    domain=[REAL, NONZERO],
    cure="norm and std have no second derivative where they are 0. For their squares, write "
    "(x**2).sum() and x.var().",
)

# The softmax family subtracts the largest element first. That changes no result, and exp of what
# is left cannot overflow.


def _logsumexp(x: Array, axis: Axis, keepdims: bool) -> Array:
    peak = max(x, axis=axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0.0)  # inf - inf would spoil an infinite result
    total = sum(np.exp(x - peak), axis=axis, keepdims=keepdims)
    return QUIET.copy().run(np.log, total) + peak.reshape(total.shape)


def _softmax(x: Array, axis: Axis) -> Array:
    weights = np.exp(x - max(x, axis=axis, keepdims=True))
    return weights / sum(weights, axis=axis, keepdims=True)


def _log_softmax(x: Array, axis: Axis) -> Array:
    shifted = x - max(x, axis=axis, keepdims=True)
    return shifted - np.log(sum(np.exp(shifted), axis=axis, keepdims=True))


logsumexp = Op(
    "logsumexp",
    _logsumexp,
    # exp(x - out) is the same on paper, but loses every digit when x is large.
    vjps=[
        lambda grad, out, x, axis, keepdims: _restore(grad, axis, keepdims) * softmax(x, axis=axis)
    ],
    doc="log(sum(exp(x))), without overflow. Its derivative is softmax(x).",
    fresh=True,
    tame=True,
    shapes="reduce",
)
softmax: Op = Op(
    "softmax",
    _softmax,
    vjps=[lambda grad, out, x, axis: out * (grad - sum(grad * out, axis=axis, keepdims=True))],
    doc="p = exp(x) / sum(exp(x)). The derivative of p[i] for x[j] is p[i] * ((i == j) - p[j]).",
    fresh=True,
    saturates=True,
    tame=True,
    shapes="axis",
)
log_softmax = Op(
    "log_softmax",
    _log_softmax,
    vjps=[lambda grad, out, x, axis: grad - np.exp(out) * sum(grad, axis=axis, keepdims=True)],
    doc="x - logsumexp(x). The derivative of element i for x[j] is (i == j) - softmax(x)[j].",
    fresh=True,
    tame=True,
    shapes="axis",
)
