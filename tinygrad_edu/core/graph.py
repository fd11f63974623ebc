"""Reverse mode: a graph of values, an order to visit them in, and the chain rule."""

import itertools
from collections.abc import Callable, Container, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..ops import reductions
from ..ops.op import Op, Shape
from .coerce import freeze, shape_of

_serials = itertools.count()


class Node:
    """A value and the op that made it. A leaf has no op.

    For `y = a * w`, with an array `a` and a weight `w`: `inputs` is (a, w), `operands` holds the
    values of both as they were, and `parents` is [(1, w)].

    Edges point only from a result to its inputs, so a graph is freed with its last reference.
    """

    __slots__ = ("inputs", "name", "op", "operands", "out", "params", "parents", "serial", "site")

    def __init__(
        self,
        out: Any,
        op: Op | None = None,
        inputs: Sequence[Any] = (),
        operands: Sequence[Any] = (),
        params: dict[str, Any] | None = None,
        parents: Sequence[tuple[int, "Node"]] = (),
        site: tuple[str, int] | None = None,
    ) -> None:
        self.out = out  # the value, read-only
        self.op = op
        self.inputs = inputs  # what the op was given: nodes, arrays and numbers
        self.operands = operands  # their values at that time, read-only
        self.params = params or {}  # the op's keywords, such as axis
        self.parents = parents  # (position, input) for each input that needs a gradient
        self.site = site  # the user's file and line
        self.serial = next(_serials)
        self.name: str | None = None


def topological_order(root: Node) -> list[Node]:
    """The root and all that it needs gradients for, each after its inputs."""
    seen, stack = {root}, [root]
    while stack:
        for _, parent in stack.pop().parents:
            if parent not in seen:
                seen.add(parent)
                stack.append(parent)
    # An input exists before its result does, so the order of creation is a topological order.
    return sorted(seen, key=attrgetter("serial"))


def apply_rule(node: Any, position: int, upstream: Any) -> Any:
    """One link of the chain rule: from a node's gradient to that of one of its inputs."""
    return node.op.vjps[position](upstream, node.out, *node.operands, **node.params)


class Flow(NamedTuple):
    """What went along one edge, for those who watch the backward pass."""

    node: Node
    position: int  # of the input that receives it
    upstream: Any  # the node's gradient
    local: Any  # what the rule returned
    contribution: Any  # the same, summed over broadcast axes
    total: Any  # the input's gradient so far


Pull = Callable[[Any, int, Any], Any]


@np.errstate(all="ignore")  # blame.py reports the infinities and NaNs that matter
def backpropagate(
    order: Sequence[Node],
    seed: Any,
    wanted: Container[Node],
    pull: Pull = apply_rule,
    watch: Callable[[Flow], object] | None = None,
) -> dict[Node, Any]:
    """The backward pass: give the last node the gradient `seed`; return those of `wanted`."""
    grads: dict[Node, Any] = dict.fromkeys(order)  # None, until some gradient arrives
    grads[order[-1]] = seed
    for node in reversed(order):
        # Every use of this node has been visited, so its gradient is complete.
        upstream = freeze(grads[node] if node in wanted else grads.pop(node))
        for position, parent in node.parents:
            if parent not in grads:
                continue  # left out of `order`, because nothing wanted lies that way
            local = pull(node, position, upstream)
            contribution = unbroadcast(local, node.operands[position].shape, node)
            so_far = grads[parent]  # a value that is used twice gets the sum
            grads[parent] = contribution if so_far is None else so_far + contribution
            if watch:
                watch(Flow(node, position, upstream, local, contribution, grads[parent]))
    return grads


def unbroadcast(grad: Any, shape: Shape, node: Any) -> Any:
    """Broadcasting uses each element many times, so its gradient is the sum over those uses."""
    given = shape_of(grad)
    if given == shape:
        return grad
    if given is not None and len(given) >= len(shape):
        added = len(given) - len(shape)
        if added:
            grad = reductions.sum(grad, axis=tuple(range(added)), keepdims=False)
        if grad.shape != shape:
            stretched = tuple(axis for axis, length in enumerate(shape) if length == 1)
            grad = reductions.sum(grad, axis=stretched, keepdims=True)
        if grad.shape == shape:
            return grad
    returned = type(grad).__name__ if given is None else f"shape {given}"
    raise ValueError(
        f"the rule of {node.op.name} returned {returned} for an input of shape {shape}: "
        "return a plain array of that shape, or a broadcast of it"
    )
