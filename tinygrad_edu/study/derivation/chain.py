"""The real backward pass, run on symbols, and the values at which to stop and write a line."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.engine import Node, backpropagate
from ...core.graph import by_edge
from ...core.selection import selected_gradients
from ...ops.elementwise import divide, positive
from ...ops.op import Op
from ...ops.products import matmul
from ...symbolic import Expr, Symbol, constant, ordered
from .builder import is_arithmetic, is_built_in, is_number, size
from .forward import Forward

SHORT, LONG = 3, 20  # `1 - p` needs no name; past 20 names and ops, a value gets one


class Step(NamedTuple):
    value: Expr  # of the forward pass
    name: Expr  # stands for the gradient in later steps
    link: Expr  # the gradient, from the gradients of the values that use this one
    formula: Expr  # the gradient, from the values of the forward pass


class Solution(NamedTuple):
    forward: Forward
    named: set[Expr]  # the forward values that go by a name
    steps: list[Step]  # from the loss back to the value asked for
    sums_to_one: list[Expr]  # constants whose rows are taken to add up to 1
    simplified: bool

    @property
    def length(self) -> int:
        """The size of the last formula, with the earlier gradients that it refers to."""
        values = self.forward.values
        parts = [x for x in ordered([self.steps[-1].formula]) if x not in values]
        written = [x for part in parts for x in part.inputs if x in values and x not in self.named]
        return sum(len(x.inputs) for x in parts) + sum(size(x, self.named, 99) for x in written)


def trace(path: Sequence[Node], seed: Any, forward: Forward, masked: bool) -> dict[Expr, Expr]:
    """The gradient of each value on the path, just as the rules compute it."""
    gradients: dict[Expr, Expr] = {}
    originals = _merged(path, forward)

    def mark(node: Node, gradient: Symbol) -> Expr:
        # Addition hands one gradient on to several nodes. Wrapped in a unary +, each has its own.
        value = forward.exprs[originals[node]]
        if value not in gradients or gradients[value].inputs[0] is not gradient.expr:
            gradients[value] = Expr(gradient.expr.value, positive, (gradient.expr,))
        return gradients[value]

    def pull(node: Any, position: int, upstream: Symbol) -> Symbol:
        value = forward.exprs[originals[node]]
        exprs = mark(node, upstream), value, *value.inputs
        arguments = [x.value if x.is_constant else Symbol(x) for x in exprs]
        rule = node.op.rule(position)
        try:
            local = rule(*arguments, **node.params)
        except Exception:  # it works on arrays, so a user's rule needs real ones: keep it as a call
            if is_built_in(node.op):
                raise
            local = Op(f"{node.op.name}_rule", rule, vjps=[])(*arguments, **node.params)
        return local if isinstance(local, Symbol) else Symbol(constant(local))

    order, start = list(originals), Symbol(constant(seed))
    if masked:
        result, _ = selected_gradients(order, start, {order[0]}, by_edge(pull))
    else:
        result = backpropagate(order, start, {order[0]}, by_edge(pull))
    mark(order[0], result[order[0]])
    return gradients


def _merged(path: Sequence[Node], forward: Forward) -> dict[Node, Node]:
    """The path with one node for each value, however often it was computed: {copy: original}."""
    copies: dict[Node, Node] = {}
    by_value: dict[Any, Node] = {}
    for node in path:
        parents = tuple((i, copies[parent]) for i, parent in node.parents if parent in copies)
        copy = Node(node.out, node.op, node.inputs, node.operands, node.params, parents)
        copies[node] = by_value.setdefault((forward.exprs[node], parents), copy)
    return {copy: node for node, copy in copies.items()}


def landmarks(forward: Forward, gradients: dict[Expr, Expr], wrt: Node) -> set[Expr]:
    """The values that go by a name. The others are written out where they are used."""
    uses = Counter(x for expr in forward.values for x in set(expr.inputs))
    backward = [x for x in ordered(gradients.values()) if x not in forward.values]
    read = {x for expr in backward for x in expr.inputs}
    activated = {x for e in forward.values if _is_function(e) for x in e.inputs}
    named = {forward.root, forward.exprs[wrt], *forward.labelled}
    layers: set[Expr] = set()  # a matrix product, and arithmetic on it
    for expr in forward.values:
        if expr not in forward.names:
            continue
        if expr.op is matmul or (is_arithmetic(expr) and layers.intersection(expr.inputs)):
            layers.add(expr)
        length = size(expr, named, LONG)
        worth_a_name = length > SHORT and uses[expr] > 1
        if expr in read:
            worth_a_name |= not is_arithmetic(expr) or _is_quotient(expr)
        if expr.op is None or worth_a_name or length >= LONG or expr in layers & activated:
            named.add(expr)
        if expr in named:
            layers.discard(expr)
    return named


def _is_function(expr: Expr) -> bool:
    """Whether it is an activation or the like, and not arithmetic or a mere rearrangement."""
    if expr.op is None or is_arithmetic(expr):
        return False
    return expr.op.elementwise or expr.op.shapes == "axis"


def _is_quotient(expr: Expr) -> bool:
    return expr.op is divide and not is_number(expr.inputs[1])
