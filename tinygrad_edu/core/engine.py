"""Reverse mode: record each op as a node, put the nodes in order, and apply the chain rule."""

import itertools
from collections.abc import Callable, Container, Sequence
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from ..ops import reductions
from ..ops.op import Array, Op, Recorder, Shape
from .buffer import Buffer, compute, link_view, read_only, values_of
from .coerce import ARRAY_TYPES
from .hints import one_for_each_input, wrong_gradient
from .modes import recording
from .origin import Origin, find_origin

_serials = itertools.count()


class Node(Recorder):
    """A value, and the op that made it. A leaf, such as a weight, has no op."""

    __slots__ = (
        "_buffer", "_grad", "_keeps_grad", "_requires_grad",
        "inputs", "op", "operands", "origin", "out", "params", "parents", "serial",
    )  # fmt: skip
    result_type: ClassVar[type["Node"]]  # Tensor, the subclass that has operators and methods

    def __init__(
        self,
        out: Array,
        op: Op | None = None,
        inputs: Sequence[Any] = (),
        operands: Sequence[Array] = (),
        params: dict[str, Any] | None = None,
        parents: Sequence[tuple[int, "Node"]] = (),
        origin: Origin | None = None,
    ) -> None:
        self.out = out  # the value: a read-only array
        self.op = op
        self.inputs = inputs  # what the op was given: nodes, arrays and numbers
        self.operands = operands  # the values that those had
        self.params = params or {}  # the op's keywords, such as axis
        self.parents = parents  # (position, input) for each input that needs a gradient
        self.origin = origin  # the user's line of code, for error messages
        self.serial = next(_serials)  # counts the nodes as they are made
        self._requires_grad = op is not None
        self._keeps_grad = False  # whether backward() fills in _grad, as it does for a weight
        self._grad: Array = None
        self._buffer: Buffer | None = None  # the copy that .data gives you to write to

    def _apply(self, op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
        """The forward pass of one op: `a * b` is `a._apply(multiply, (a, b), {})`."""
        if op.vjps is None:  # an op with no slope, such as `a < b`, gives a plain array
            return op(*map(values_of, inputs), **{k: values_of(x) for k, x in params.items()})
        parents = []
        if recording.get():  # which is False under no_grad()
            for position, x in enumerate(inputs):
                if isinstance(x, Node) and x._requires_grad and position not in op.no_gradient:
                    parents.append((position, x))
        operands, out = compute(op, inputs, params, parents)  # out = op.forward(*operands)
        result = object.__new__(self.result_type)  # a blank Tensor; Tensor(out) would copy `out`
        if parents:
            Node.__init__(result, out, op, inputs, operands, params, parents, find_origin())
        else:
            Node.__init__(result, out)  # a constant, with nothing to remember
        if op.view:
            link_view(result, op, inputs, params)  # so that a write to x[0] reaches x
        return result


def topological_order(root: Node) -> list[Node]:
    """The root and all the nodes that its gradient flows to, each after its inputs."""
    seen, stack = {root}, [root]
    while stack:
        for _, parent in stack.pop().parents:
            if parent not in seen:
                seen.add(parent)
                stack.append(parent)
    # An input exists before its result does, so the order of creation is a topological order.
    return sorted(seen, key=attrgetter("serial"))


def apply_rules(node: Any, upstream: Array, needed: Container[Node]) -> Any:
    """One step of the chain rule: from a node's gradient to those of its inputs, by position."""
    arguments = (upstream, node.out, *node.operands)
    if node.op.backward:  # a few ops, such as concatenate, have one rule for all their inputs
        return one_for_each_input(node, node.op.backward(*arguments, **node.params))
    grads = {}
    for position, parent in node.parents:
        if parent in needed:  # tg.grad may want the gradients of only some leaves
            grads[position] = node.op.vjps[position](*arguments, **node.params)
    return grads


@np.errstate(all="ignore")  # backward() reports the infinities and NaNs that matter
def backpropagate(
    order: Sequence[Node],
    seed: Array,
    wanted: Container[Node],
    pull: Callable[[Any, Array, Container[Node]], Any] = apply_rules,
    watch: Callable[[Node, int, Array, Array, Array, Array], object] | None = None,
) -> dict[Node, Array]:
    """The backward pass: give the last node the gradient `seed`, and return those of `wanted`."""
    grads: dict[Node, Array] = dict.fromkeys(order)  # None, until some gradient arrives
    grads[order[-1]] = seed
    for node in reversed(order):
        # Every use of this node has been visited, so its gradient is complete.
        upstream = grads[node] = read_only(grads[node])
        by_position = pull(node, upstream, grads) if node.parents else {}
        for position, parent in node.parents:
            if parent in grads:  # `order` may leave out the nodes that lead to nothing wanted
                local = by_position[position]
                part = unbroadcast(local, node.operands[position].shape, node)
                so_far = grads[parent]  # a value that is used twice gets the sum
                grads[parent] = part if so_far is None else so_far + part
                if watch:  # this is how explain() sees each step
                    watch(node, position, upstream, local, part, grads[parent])
        if node not in wanted:
            del grads[node]  # it has been passed on, so free its memory
    return grads


def unbroadcast(grad: Array, shape: Shape, node: Node) -> Array:
    """Broadcasting uses each element many times, so its gradient is the sum over those uses."""
    if type(grad) is not np.ndarray and not isinstance(grad, ARRAY_TYPES):
        raise wrong_gradient(node, grad, shape)  # from a mistake in a user's rule
    if grad.shape == shape:
        return grad
    total, added = grad, grad.ndim - len(shape)
    if added > 0:  # the axes that broadcasting put in front
        total = reductions.sum(total, axis=tuple(range(added)), keepdims=False)
    if added >= 0 and total.shape != shape:  # the axes of length 1 that it stretched
        stretched = tuple(axis for axis, length in enumerate(shape) if length == 1)
        total = reductions.sum(total, axis=stretched, keepdims=True)
    if total.shape != shape:
        raise wrong_gradient(node, grad, shape)
    return total
