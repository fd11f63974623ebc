"""A function of Tensors, posed as a Problem. The claim is the engine's own backward pass."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import functions
from ..core.coerce import freeze
from ..core.graph import Flow, Node, apply_rule, topological_order
from ..core.selection import selected_gradients
from ..core.storage import grad_mode, values_of
from ..core.tensor import Tensor
from ..transforms import record_rule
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
        leaves = list(self.leaves.values())
        saved = [(leaf.out, leaf._lent, leaf._grad) for leaf in leaves]
        try:
            for leaf, x in zip(leaves, point, strict=True):
                leaf.out, leaf._lent, leaf._grad = freeze(x), None, None
            with grad_mode(True):
                yield
        finally:
            for leaf, state in zip(leaves, saved, strict=True):
                leaf.out, leaf._lent, leaf._grad = state


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "′"
    return name


def _pull(
    result: Tensor, upstream: Any, wrt: Sequence[Tensor], flows: list[Flow] | None = None
) -> list[Any]:
    """The gradients for `wrt`. If `upstream` is a Tensor, they come with a graph."""
    rule = record_rule if isinstance(upstream, Tensor) else apply_rule
    last: list[Any] = []

    def pull(node: Node, position: int, grad: Any) -> Any:
        last[:] = node, position, rule is record_rule
        return rule(node, position, grad)

    try:
        grads, _ = selected_gradients(topological_order(result), upstream, set(wrt), pull, flows)
    except Exception as error:
        raise RuleFailed(*last) from error
    return [grads[leaf] if leaf in grads else np.zeros(leaf.shape) for leaf in wrt]
