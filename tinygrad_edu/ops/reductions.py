"""Ops that combine elements along axes."""

from typing import Any

import numpy as np

from .elementwise import where
from .op import Op
from .shortcuts import QUIET, reduce
from .structure import astype, broadcast_to

Axis = int | tuple[int, ...] | None


def _restore(reduced: Any, axis: Axis, keepdims: bool) -> Any:
    """Put back the reduced axes, with length 1, so that the result broadcasts against the input."""
    if keepdims or axis is None or reduced.ndim == 0:
        return reduced
    return np.expand_dims(reduced, axis)


def _spread(grad: Any, out: Any, x: Any, axis: Axis, keepdims: bool) -> Any:
    """Every term of a sum has slope 1, so each gets a copy of the gradient."""
    return broadcast_to(_restore(grad, axis, keepdims), shape=x.shape)


def _spread_evenly(grad: Any, out: Any, x: Any, axis: Axis, keepdims: bool) -> Any:
    terms = x.size // out.size if out.size else 1
    return _spread(grad / terms, out, x, axis, keepdims)


def _mean(x: Any, axis: Axis, keepdims: bool) -> Any:
    if x.size == 0 or x.dtype.char not in "fd":
        return np.mean(x, axis, keepdims=keepdims)  # slower, but it widens small types as it adds
    total = sum(x, axis=axis, keepdims=keepdims)
    return total / (x.size // total.size)


sum = Op(
    "sum",
    lambda x, axis, keepdims: reduce(np.add, x, axis, keepdims),
    vjps=[_spread],
    shapes="reduce",
)
mean = Op("mean", _mean, vjps=[_spread_evenly], shapes="reduce")


def _to_the_winners(grad: Any, out: Any, x: Any, axis: Axis, keepdims: bool) -> Any:
    wins = x == _restore(out, axis, keepdims)
    winners = astype(sum(wins, axis=axis, keepdims=True), dtype=grad.dtype)
    return where(wins, _restore(grad, axis, keepdims) / winners, 0)


def _lead(x: Any, axis: Axis, keepdims: bool) -> Any:
    """How far the largest element is ahead of the next."""
    best = x == x.max(axis, keepdims=True)
    lead = x.max(axis) - np.where(best, -np.inf, x).max(axis)
    return np.where(best.sum(axis) > 1, 0, lead)


max = Op(
    "max",
    lambda x, axis, keepdims: reduce(np.maximum, x, axis, keepdims),
    vjps=[_to_the_winners],
    shapes="reduce",
    kink=_lead,
    note="Ties share the gradient equally.",
)
min = Op(
    "min",
    lambda x, axis, keepdims: reduce(np.minimum, x, axis, keepdims),
    vjps=[_to_the_winners],
    shapes="reduce",
    kink=lambda x, axis, keepdims: _lead(-x, axis, keepdims),
    note="Ties share the gradient equally.",
)

# The softmax family subtracts the largest element first. That changes no result, and exp of what
# is left cannot overflow.


def _logsumexp(x: Any, axis: Axis, keepdims: bool) -> Any:
    peak = max(x, axis=axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0.0)  # inf - inf would spoil an infinite result
    total = sum(np.exp(x - peak), axis=axis, keepdims=keepdims)
    return QUIET.copy().run(np.log, total) + peak.reshape(total.shape)


def _softmax(x: Any, axis: Axis) -> Any:
    weights = np.exp(x - max(x, axis=axis, keepdims=True))
    return weights / sum(weights, axis=axis, keepdims=True)


def _log_softmax(x: Any, axis: Axis) -> Any:
    shifted = x - max(x, axis=axis, keepdims=True)
    return shifted - np.log(sum(np.exp(shifted), axis=axis, keepdims=True))


logsumexp = Op(
    "logsumexp",
    _logsumexp,
    # exp(x - out) is the same on paper, but loses every digit when x is large.
    vjps=[
        lambda grad, out, x, axis, keepdims: _restore(grad, axis, keepdims) * softmax(x, axis=axis)
    ],
    shapes="reduce",
)
softmax: Op = Op(
    "softmax",
    _softmax,
    vjps=[lambda grad, out, x, axis: out * (grad - sum(grad * out, axis=axis, keepdims=True))],
    shapes="axis",
)
log_softmax = Op(
    "log_softmax",
    _log_softmax,
    vjps=[lambda grad, out, x, axis: grad - np.exp(out) * sum(grad, axis=axis, keepdims=True)],
    shapes="axis",
)
