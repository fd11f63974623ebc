"""Watch the real backward pass, and keep what it did. The study tools read this record."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..core.blame import Culprit, blame_gradient, blame_value
from ..core.engine import topological_order
from ..core.graph import Flow, subgraph
from ..core.selection import has_nan, selected_gradients
from ..core.tensor import Tensor, seed_for
from ..nn import Module
from ..ops.products import matmul
from .groups import Group, group_ops
from .names import Names
from .place_names import names_by_place
from .relations import same
from .text import FEW, numbers, printable, term

FEW_OPS = 14  # in a graph this small, a loop is easier to follow with every pass drawn


@dataclass(eq=False, slots=True)
class Value:
    """A tensor or an array in the graph, as it was in the forward pass."""

    name: str
    source: Any  # the tensor or array itself, which may have changed since
    data: Any
    kind: str  # "constant", "leaf" or "result"
    place: int  # in the forward pass, of the op that made it or else first used it
    is_held: bool  # the user gave it a name, or has it in a variable, and no module owns it
    changed_at: int | None = None  # the place of the first op that saw other values in it
    grad: Any = None
    received: list[Flow] = field(default_factory=list)
    sent: list[Flow] = field(default_factory=list)


class Problem(NamedTuple):
    """Something that makes the gradients of a pass unusable."""

    at: Value  # the result of the op at which it shows
    culprit: Value  # the same, or a leaf that the op was given
    headline: str
    message: str
    is_forward: bool  # it arises in the forward pass
    is_refused: bool = True  # backward() raises an error


def check_tensor(result: Any) -> None:
    if not isinstance(result, Tensor):
        raise TypeError(
            f"expected the Tensor that a forward pass gave, not {type(result).__name__}; "
            "pass the loss itself, without .item(), .data or .numpy()"
        )


class Record:
    """Every value behind `result`, each after its inputs, and what flowed between them."""

    def __init__(self, result: Tensor, variables: Mapping[str, Any], fold: bool = True) -> None:
        check_tensor(result)
        self.models: list[Module] = []  # those that the caller has in variables
        self.order: list[Any] = topological_order(result)
        self.values: dict[int, Value] = {}
        self.use: dict[int, int] = {}  # for each flow, its place among those of its receiver
        self.flows: list[Flow] = []  # in the order of the backward pass
        self.problems: list[Problem] = []
        nodes = [node for node in self.order if node.op]
        unroll = not fold or len(nodes) <= FEW_OPS
        self.groups = list(group_ops(nodes, unroll).walk()) if nodes else []  # the root is first
        self.ops = [group for group in self.groups if group.kind == "op"]
        plain, in_graph = Names(result, variables, self.order), set(map(id, self.order))
        names = names_by_place(plain, nodes, self.ops)

        def keep(x: Any, data: Any, place: int) -> None:
            if value := self.values.get(id(x)):
                if value.changed_at is None and not (data is value.data or same(data, value.data)):
                    value.changed_at = place
            elif id(x) in names:
                kind = "constant" if id(x) not in in_graph else "result" if x.op else "leaf"
                is_held = id(x) in plain.chosen and not getattr(x, "path", None)
                self.values[id(x)] = Value(printable(names[id(x)]), x, data, kind, place, is_held)

        for place, node in enumerate(nodes):
            # A leaf moves on with each optimizer step, so take its value from the ops that used it.
            for x, operand in zip(node.inputs, node.operands, strict=True):
                keep(x, operand, place)
            keep(node, node.out, place)
        if result.is_leaf:
            keep(result, result.numpy(), 0)
        self.result = self[result]
        self.results = [self[node] for node in nodes]  # in step with `ops`
        self.leaves = [value for value in self.values.values() if value.kind == "leaf"]
        # The caller's `h` is shown as `h#29`, and answers to both.
        self.by_name = {printable(plain[key]): self.values[key] for key in plain.chosen}
        self.by_name |= {value.name: value for value in self.values.values()}

    def __getitem__(self, x: Any) -> Value:
        return self.values[id(x)]

    def inputs(self, value: Value) -> list[Value]:
        """The tensors and arrays that a value was computed from, each once."""
        given = value.source.inputs if value.kind == "result" else ()
        return list(dict.fromkeys(self[x] for x in given if id(x) in self.values))

    def receiver(self, flow: Flow) -> Value:
        return self[flow.node.inputs[flow.position]]

    @functools.cached_property
    def is_formula(self) -> bool:
        """Whether this is a formula in a few numbers, and not a network with weight matrices."""
        products = (value for value in self.results if value.source.op is matmul)
        factors = (x for value in products for x in self.inputs(value))
        has_layers = any(x.kind == "leaf" and x.data.ndim > 1 for x in factors)
        return not has_layers and sum(leaf.data.size for leaf in self.leaves) <= FEW

    def composite(self, result: Value) -> Group | None:
        """The call, such as `var(x)`, that the user made and that this op is a part of."""
        calls = [group for group in self.ops[result.place].outwards() if group.kind == "composite"]
        return calls[-1] if calls else None

    def watch_backward(self, gradient: Any = None) -> None:
        """Run backward() as if every tensor had retain_grad(), but store nothing in them."""
        root = self.result.source
        seed = self.result.grad = seed_for(root, gradient)
        selected_gradients(self.order, seed, set(self.order), flows=self.flows)
        for flow in self.flows:
            self[flow.node].sent.append(flow)
            receiver = self.receiver(flow)
            receiver.received.append(flow)
            receiver.grad = flow.total
            self.use[id(flow)] = len(receiver.received)
        if self.results:
            self._find_problems()

    def _find_problems(self) -> None:
        def add(culprit: Culprit, headline: str, is_forward: bool, is_refused: bool) -> None:
            value, message = self[culprit.node], printable(culprit.message)
            at = self.results[value.place]
            self.problems.append(Problem(at, value, headline, message, is_forward, is_refused))

        spoilt = [leaf for leaf in self.leaves if not np.isfinite(leaf.grad).all()]
        if not np.isfinite(self.result.data).all():
            headline = f"{term(self.result.name)} is not finite"
            add(blame_value(self.result.source), headline, True, True)
        elif spoilt:
            leaf = max(spoilt, key=lambda leaf: has_nan(leaf.grad))
            is_nan = has_nan(leaf.grad)
            headline = f"The gradient of {term(leaf.name)} is {'NaN' if is_nan else 'infinite'}"
            add(self.blame(leaf), headline, False, is_nan)
        for leaf in self.leaves:
            if leaf.changed_at is not None:
                headline = f"{term(leaf.name)} was changed between its uses"
                message = (
                    f"{headline}, so backward() would raise an error: its gradient would mix the "
                    "slopes at two points. Change it after backward(), or redo the forward pass."
                )
                at = self.results[leaf.changed_at]
                self.problems.append(Problem(at, leaf, headline, message, True))

    def blame(self, value: Value) -> Culprit:
        """The op whose rule made the gradient of `value` infinite or NaN."""
        return blame_gradient(
            subgraph(self.order, {value.source}), self.result.grad, {value.source}
        )


def earlier_passes(leaf: Value) -> str | None:
    """A warning, if the leaf's `.grad` is not the gradient that the study tools show."""
    held = leaf.source.grad if leaf.kind == "leaf" else None
    if held is None or not held.any() or np.allclose(held, leaf.grad, 1e-4, 0, equal_nan=True):
        return None
    return (
        f"{term(leaf.name)}.grad holds {numbers(held)}, which is not this pass's gradient. "
        "backward() adds to .grad, so it holds earlier passes too, unless you set it yourself. "
        "Call zero_grad() before each backward()."
    )
