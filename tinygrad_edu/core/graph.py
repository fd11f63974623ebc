"""Helpers for the tools that walk a graph or watch the backward pass."""

from collections.abc import Callable, Collection, Container, Sequence
from typing import Any, NamedTuple

from ..ops.op import Array
from .buffer import read_only
from .engine import Node, topological_order

__all__ = ["Flow", "Pull", "apply_rule", "by_edge", "log_flows", "subgraph", "topological_order"]

Pull = Callable[[Any, Array, Container[Node]], Any]  # a stand-in for engine.apply_rules


class Flow(NamedTuple):
    """What went along one edge in the backward pass."""

    node: Node
    position: int  # of the input that receives it
    upstream: Array  # the node's gradient
    local: Array  # what the rule returned
    contribution: Array  # the same, summed over broadcast axes
    total: Array  # the input's gradient so far


def log_flows(flows: list[Flow]) -> Callable[..., None]:
    """A `watch` for `backpropagate` that appends a Flow for each edge."""
    return lambda node, position, *grads: flows.append(Flow(node, position, *map(read_only, grads)))


def apply_rule(node: Any, position: int, upstream: Array) -> Array:
    """The chain rule along one edge: from a node's gradient to that of one of its inputs."""
    return node.op.rule(position)(upstream, node.out, *node.operands, **node.params)


def by_edge(rule: Callable[[Any, int, Array], Array]) -> Pull:
    """A `pull` for `backpropagate`, from a function like `apply_rule`."""
    return lambda node, upstream, needed: {
        position: rule(node, position, upstream)
        for position, parent in node.parents
        if parent in needed
    }


def subgraph(order: Sequence[Node], sources: Collection[Node]) -> list[Node]:
    """The nodes of `order` that lie between one of `sources` and its last node, ends included."""
    between: dict[Node, None] = {}
    for node in order:
        if node in sources or any(parent in between for _, parent in node.parents):
            between[node] = None
    return list(between)
