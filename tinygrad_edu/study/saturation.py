"""How much of a layer passes no gradient back: its dead ReLUs, and its saturated elements."""

from typing import Any

import numpy as np

from ..core.graph import apply_rule
from ..ops import elementwise, reductions

FLAT = 0.01  # a slope below this is saturated


def by_unit(values: Any) -> Any:
    """A layer's values with a column for each unit. The units of an image are its channels."""
    values = np.moveaxis(values, 1, -1) if np.ndim(values) == 4 else np.atleast_1d(values)
    return values.reshape(-1, values.shape[-1]) if values.size else np.zeros((1, 0), values.dtype)


def dead(node: Any) -> Any:
    """Half of a healthy ReLU layer is off for any one row. A dead unit is off for every row."""
    return by_unit(node.out <= 0).all(axis=0)


def is_dying(node: Any) -> bool:
    """Whether a ReLU layer has more dead units, or deader ones, than random weights would give."""
    if node.op is not elementwise.relu or not (units := dead(node)).any():
        return False
    # At worst, each unit of a fresh layer is dead on the toss of a coin. Allow three sigmas.
    if units.all() or units.sum() > units.size / 2 + 1.5 * units.size**0.5:
        return True
    inputs = by_unit(node.operands[0])
    usual = np.sqrt(np.square(inputs[:, ~units], dtype=np.float64).mean())
    return bool(inputs[:, units].mean(axis=0).min() < -4 * max(1, 2 * usual))


def saturated(node: Any) -> Any:
    """The elements at which an op that saturates, such as tanh, is nearly flat."""
    if node.op is reductions.softmax:  # one class has all the probability
        peak = node.out.max(node.params["axis"], keepdims=True)
        # A causal mask leaves the first row a single class, which is no fault of the weights.
        choices = np.isfinite(node.operands[0]).sum(node.params["axis"], keepdims=True)
        return np.broadcast_to((peak > 1 - FLAT) & (choices > 1), node.out.shape)
    with np.errstate(all="ignore"):
        return np.abs(apply_rule(node, node.parents[0][0], np.ones(node.out.shape))) < FLAT
