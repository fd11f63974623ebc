"""The real backward pass, run on symbols, and the steps in which a derivation shows it."""

from collections.abc import Collection, Container, Sequence
from typing import Any, NamedTuple

from ...core.engine import Node, backpropagate
from ...core.selection import selected_gradients
from ...ops import is_built_in
from ...ops.elementwise import positive
from ...ops.op import Array, Op
from ...symbolic import Expr, Symbol, constant, ordered
from .expressions import size
from .forward import Forward


class Step(NamedTuple):
    value: Expr  # of the forward pass
    name: Expr  # stands for the gradient in later steps; its input is `formula` with every guard
    link: Expr  # the gradient, from the gradients of the values that use this one
    formula: Expr  # the gradient, from the values of the forward pass


class Solution(NamedTuple):
    forward: Forward
    named: set[Expr]  # the forward values that go by a name
    steps: list[Step]  # from the loss back to the values asked for
    sums_to_one: dict[Expr, int]  # constants that are taken to add up to 1, and along which axis
    simplified: bool

    @property
    def results(self) -> list[Step]:
        """The steps of the values asked for."""
        steps = {step.value: step for step in self.steps}
        return [steps[value] for value in self.forward.wanted]

    @property
    def length(self) -> int:
        """The size of the results' formulas, with the earlier gradients that they refer to."""
        values = self.forward.values
        parts = [x for x in ordered(step.formula for step in self.results) if x not in values]
        written = [x for part in parts for x in part.inputs if x in values and x not in self.named]
        return sum(len(x.inputs) for x in parts) + sum(size(x, self.named, 99) for x in written)


def trace(
    path: Sequence[Node], wanted: Collection[Node], seed: Expr, forward: Forward, masked: bool
) -> dict[Expr, Expr]:
    """The gradient of each value on the path, just as the rules compute it."""
    gradients: dict[Expr, Expr] = {}
    originals = _merged(path, forward)

    def mark(node: Node, gradient: Symbol) -> Expr:
        # Addition hands one gradient on to several nodes. Wrapped in a unary +, each has its own.
        value = forward.exprs[originals[node]]
        if value not in gradients or gradients[value].inputs[0] is not gradient.expr:
            gradients[value] = Expr(gradient.expr.value, positive, (gradient.expr,))
        return gradients[value]

    def pull(node: Node, upstream: Symbol, needed: Container[Node]) -> dict[int, Symbol]:
        value = forward.exprs[originals[node]]
        exprs = mark(node, upstream), value, *value.inputs
        arguments = [x.value if x.is_constant else Symbol(x) for x in exprs]
        positions = [position for position, parent in node.parents if parent in needed]
        grads = _apply_rules(node, positions, arguments)
        return {i: x if isinstance(x, Symbol) else Symbol(constant(x)) for i, x in grads.items()}

    order = list(originals)
    ends = [copy for copy, node in originals.items() if node in wanted]
    if masked:
        results, _ = selected_gradients(order, Symbol(seed), ends, pull)
    else:
        results = backpropagate(order, Symbol(seed), ends, pull)
    for end in ends:
        mark(end, results[end])
    return gradients


def _apply_rules(node: Any, positions: list[int], arguments: list[Array]) -> dict[int, Array]:
    op = node.op
    try:
        if op.vjps:
            return {i: op.vjps[i](*arguments, **node.params) for i in positions}
        grads = op.backward(*arguments, **node.params)
        return {i: grads[i] for i in positions}
    except Exception:  # it works on arrays, so a user's rule needs real ones: keep it as a call
        if is_built_in(op):
            raise
        calls = {i: Op(f"{op.name}_rule", op.rule(i)) for i in positions}
        return {i: call(*arguments, **node.params) for i, call in calls.items()}


def _merged(path: Sequence[Node], forward: Forward) -> dict[Node, Node]:
    """The path with one node for each value, however often it was computed: {copy: original}."""
    copies: dict[Node, Node] = {}
    by_value: dict[tuple[Expr, object], Node] = {}
    for node in path:
        parents = tuple((i, copies[parent]) for i, parent in node.parents if parent in copies)
        copy = Node(node.out, node.op, node.inputs, node.operands, node.params, parents)
        copies[node] = by_value.setdefault((forward.exprs[node], parents), copy)
    return {copy: node for node, copy in copies.items()}
