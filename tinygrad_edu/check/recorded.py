"""A function of Tensors, posed as a Problem. The claim is the engine's own backward pass."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import functions
from ..core.buffer import substitute, values_of
from ..core.engine import Node, topological_order
from ..core.graph import Flow, apply_rule, by_edge
from ..core.modes import grad_mode
from ..core.selection import selected_gradients
from ..core.tensor import Tensor
from ..transforms import record_rules
from .judge import judge
from .problem import Problem, nudged, numbers, random_upstream
from .report import Report
from .slope import Floats


class RuleFailed(Exception):
    """A rule raised an error, or returned something that cannot be a gradient."""

    def __init__(self, node: Node, position: int, recording: bool) -> None:
        self.node, self.position, self.recording = node, position, recording


@dataclass
class Recorded:
    """`call()` computes a Tensor from `leaves`, however it gets hold of them."""

    call: Callable[[], Any]
    leaves: dict[str, Tensor]

    def judge(self, off_kinks: bool = False) -> Report:
        point = nudged(self._point()) if off_kinks else self._point()
        result = self.result()
        graph = set(topological_order(result))
        leaves = list(self.leaves.values())
        problem = Problem(self._value, self._gradients, point, list(self.leaves))
        problem.reads = {i for i, leaf in enumerate(leaves) if leaf in graph}
        dtypes = {node.out.dtype for node in graph if node.op}  # f may cast to float32 inside
        problem.claim_eps = max([problem.claim_eps, *(float(np.finfo(d).eps) for d in dtypes)])
        return judge(problem)

    def result(self) -> Tensor:
        with self._at(self._point()), np.errstate(all="ignore"):
            return self._result()

    def flows(self) -> list[Flow]:
        """What goes along each edge of the graph in the backward pass."""
        flows: list[Flow] = []
        with self._at(self._point()):
            result = self._result()
            _pull(result, random_upstream(result.shape), list(self.leaves.values()), flows=flows)
        return flows

    def derivative(self, wrt: Sequence[Tensor]) -> "Recorded":
        """The backward pass as a function in its own right, of the leaves and its upstream."""
        upstream = Tensor(random_upstream(self.result().shape) * 0.75, requires_grad=True)

        def backward() -> Any:
            return functions.concatenate(_pull(self._result(), upstream, wrt), axis=None)

        return Recorded(backward, {**self.leaves, unused_name("upstream", self.leaves): upstream})

    def _result(self) -> Tensor:
        result = self.call()
        if isinstance(result, tuple | list):  # several outputs are checked as one
            result = functions.concatenate(result, axis=None)
        if isinstance(result, Tensor):
            return result
        return Tensor(numbers(result, "the function's result"))

    def _point(self) -> list[Floats]:
        return [np.array(values_of(leaf), np.float64) for leaf in self.leaves.values()]

    def _value(self, point: list[Floats]) -> Any:
        with self._at(point):
            return self._result().numpy()

    def _gradients(self, upstream: Floats, point: list[Floats]) -> list[Any]:
        with self._at(point):
            return _pull(self._result(), upstream, list(self.leaves.values()))

    @contextmanager
    def _at(self, point: list[Floats]) -> Iterator[None]:
        """Hand the arrays of `point` to the leaves. They get back their own, not copies of them."""
        with substitute(list(self.leaves.values()), point), grad_mode(True):
            yield


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "′"
    return name


def _pull(
    result: Tensor, upstream: Any, wrt: Sequence[Tensor], flows: list[Flow] | None = None
) -> list[Any]:
    """The gradients for `wrt`. If `upstream` is a Tensor, they come with a graph."""
    records = isinstance(upstream, Tensor)
    last: list[Any] = []

    def pull(node: Any, position: int, grad: Any) -> Any:
        last[:] = node, position, records
        if records:
            return record_rules(node, grad, {node.inputs[position]})[position]
        return apply_rule(node, position, grad)

    try:
        grads, _ = selected_gradients(
            topological_order(result), upstream, set(wrt), by_edge(pull), flows
        )
    except Exception as error:
        raise RuleFailed(*last) from error
    return [grads[leaf] if leaf in grads else np.zeros(leaf.shape) for leaf in wrt]
