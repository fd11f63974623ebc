"""Watch the real backward pass, and keep what it did. The study tools read this record."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.blame import Culprit, blame_gradient, blame_value
from ..core.engine import topological_order
from ..core.graph import Flow
from ..core.selection import has_nan, selected_gradients
from ..core.tensor import Tensor, seed_for
from .names import Names
from .relations import same
from .text import printable


@dataclass(eq=False, slots=True)
class Value:
    """A tensor or an array in the graph, as it was in the forward pass."""

    name: str
    source: Any  # the tensor or array itself, which may have changed since
    data: Any
    kind: str  # "constant", "leaf" or "result"
    varies: bool = False  # it was changed between two of its uses
    grad: Any = None
    received: list[Flow] = field(default_factory=list)
    sent: list[Flow] = field(default_factory=list)


def check_tensor(result: Any) -> None:
    if not isinstance(result, Tensor):
        raise TypeError(
            f"expected the Tensor that a forward pass gave, not {type(result).__name__}; "
            "pass the loss itself, without .item(), .data or .numpy()"
        )


class Record:
    """Every value behind `result`, each after its inputs, and what flowed between them."""

    def __init__(self, result: Tensor, variables: Mapping[str, Any]) -> None:
        check_tensor(result)
        self.order: list[Any] = topological_order(result)
        self.values: dict[int, Value] = {}
        self.use: dict[int, int] = {}  # for each flow, its place among those of its receiver
        self.culprit: Culprit | None = None
        names, in_graph = Names(result, variables), set(map(id, self.order))

        def keep(x: Any, data: Any) -> None:
            if value := self.values.get(id(x)):
                value.varies |= not same(data, value.data)
            elif id(x) in names:
                kind = "constant" if id(x) not in in_graph else "result" if x.op else "leaf"
                self.values[id(x)] = Value(printable(names.shown(x)), x, data, kind)

        for node in self.order:
            # A leaf moves on with each optimizer step, so take its value from the ops that used it.
            for x, operand in zip(node.inputs, node.operands, strict=True):
                keep(x, operand)
            if node.op:
                keep(node, node.out)
        if result.is_leaf:
            keep(result, result.numpy())
        self.result = self[result]

    def __getitem__(self, x: Any) -> Value:
        return self.values[id(x)]

    def inputs(self, value: Value) -> list[Value]:
        """The tensors and arrays that a value was computed from, each once."""
        given = value.source.inputs if value.kind == "result" else ()
        return list(dict.fromkeys(self[x] for x in given if id(x) in self.values))

    def receiver(self, flow: Flow) -> Value:
        return self[flow.node.inputs[flow.position]]

    def watch_backward(self, gradient: Any = None) -> None:
        """Run backward() as if every tensor had retain_grad(), but store nothing in them."""
        root = self.result.source
        seed = self.result.grad = seed_for(root, gradient)
        leaves = {node for node in self.order if node.op is None}
        flows: list[Flow] = []
        grads, _ = selected_gradients(self.order, seed, set(self.order), flows=flows)
        for flow in flows:
            self[flow.node].sent.append(flow)
            receiver = self.receiver(flow)
            receiver.received.append(flow)
            receiver.grad = flow.total
            self.use[id(flow)] = len(receiver.received)
        if not np.isfinite(root.out).all():
            self.culprit = blame_value(root)
        elif any(has_nan(grads[leaf]) for leaf in leaves):
            self.culprit = blame_gradient(self.order, seed, leaves)

    def is_culprit(self, value: Value) -> bool:
        return self.culprit is not None and self.culprit.node is value.source
