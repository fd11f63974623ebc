"""The routes by which a gradient comes to a tensor, and how much comes by each.

Every rule is linear in the upstream gradient. So a tensor's gradient is the sum, over all paths
from the result, of what the rules along one path make of the seed.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ..core.engine import unbroadcast
from ..core.graph import Flow, apply_rule, subgraph
from .record import Record, Value

KEPT = 4  # paths can number 2**depth, so only the largest few into each value are followed on
COUNTLESS = 10**12


class Path(NamedTuple):
    """One route from the result, and the part of the gradient that comes by it."""

    names: tuple[str, ...]
    gradient: Any


class Trail(NamedTuple):
    """A path that is being followed: what it carries, and how it got here."""

    gradient: Any
    links: Any  # (the last flow, the links before it), or None at the result

    def flows(self) -> list[Flow]:
        flows, links = [], self.links
        while links:
            flow, links = links
            flows.append(flow)
        return flows[::-1]


def size(gradient: Any) -> float:
    """The sum of magnitudes. A mean spreads a gradient thin, but leaves this as it was."""
    total = float(np.abs(gradient).sum(dtype=np.float64)) if gradient.ndim else abs(float(gradient))
    return total if total == total else np.inf  # so that NaN ranks first


def peak(gradient: Any) -> float:
    """The largest magnitude."""
    return float(np.abs(gradient).max(initial=0)) if gradient.ndim else abs(float(gradient))


def gains(record: Record, path: list[Flow]) -> list[float]:
    """By how many powers of ten the gradient grows at each link of a path.

    A mean or a sum only spreads a gradient, which changes its peak or its size but not both. So
    each gain is that of the one that changes less.
    """
    gradients = [record.result.grad, *(record.receiver(flow).grad for flow in path)]
    with np.errstate(all="ignore"):
        changes = np.diff(np.log10([list(map(f, gradients)) for f in (peak, size)]))
    changes[:, ~np.isfinite(changes).all(axis=0)] = 0
    return list(np.median([*changes, np.zeros(len(path))], axis=0).tolist())


def flows_to(record: Record, target: Value) -> list[Flow]:
    """The flows that lie between the result and `target`, in the order of the backward pass."""
    between = set(map(id, subgraph(record.order, {target.source})))
    return [flow for flow in record.flows if id(flow.node.inputs[flow.position]) in between]


def main_path(record: Record, target: Value) -> list[Flow]:
    """The path that has the largest contribution to each value on it, from the result on."""
    path = []
    while target.received:
        path.append(max(target.received, key=lambda flow: size(flow.contribution)))
        target = record[path[-1].node]
    return path[::-1]


def largest_trails(record: Record, target: Value, flows: list[Flow]) -> tuple[list[Trail], int]:
    """The largest paths along `flows`, and how many there are in all (at most COUNTLESS)."""
    trails = {record.result: [Trail(record.result.grad, None)]}
    counts = Counter({record.result: 1})
    for flow in flows:
        sender, receiver = record[flow.node], record.receiver(flow)
        arriving = trails.setdefault(receiver, [])
        for trail in trails[sender]:
            part = flow.contribution if counts[sender] == 1 else _carry(flow, trail.gradient)
            arriving.append(Trail(part, (flow, trail.links)))
        if counts[receiver] or receiver is target:
            arriving.sort(key=lambda trail: -size(trail.gradient))
            del arriving[KEPT:]
        counts[receiver] = min(counts[receiver] + counts[sender], COUNTLESS)
    return trails[target], counts[target]


def _carry(flow: Flow, part: Any) -> Any:
    """Send only a part of the upstream gradient along an edge."""
    local = apply_rule(flow.node, flow.position, part)
    if np.isnan(local).any():  # drop the unselected elements, as the real pass did
        local = np.where(np.isnan(local) & ~np.isnan(flow.local), 0, local)
    shape = flow.contribution.shape
    return local if local.shape == shape else unbroadcast(local, shape, flow.node)
