"""A function of Tensors, posed as a Problem. The claim is the engine's own backward pass."""

from collections.abc import Callable, Iterator, Sequence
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
from ..nested import flatten
from ..nn import Module
from ..transforms import record_rules
from .arguments import (
    as_floats,
    distinct,
    fresh,
    left_out,
    library_of,
    named_leaves,
    to_vary,
    unused_name,
)
from .module_state import ModuleState
from .problem import Problem, random_upstream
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
    skipped: Sequence[str] = ()  # the inputs that a user may wrongly suppose to be checked

    def problem(self) -> Problem:
        graph = set(topological_order(self.result()))
        problem = Problem(self._value, self._gradients, self._point(), list(self.leaves))
        problem.in_graph = [leaf in graph for leaf in self.leaves.values()].__getitem__
        dtypes = {node.out.dtype for node in graph if node.op}  # f may cast to float32 inside
        problem.allow_for_rounding_to(dtypes)
        return problem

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

    def derivative(self, wrt: Sequence[Tensor] = ()) -> "Recorded":
        """The backward pass as a function in its own right, of the leaves and its upstream."""
        wrt = wrt or list(self.leaves.values())
        upstream = Tensor(random_upstream(self.result().shape) * 0.75, requires_grad=True)

        def backward() -> Any:
            return functions.concatenate(_pull(self._result(), upstream, wrt), axis=None)

        return Recorded(backward, {**self.leaves, unused_name("upstream", self.leaves): upstream})

    def _result(self) -> Tensor:
        result = self.call()
        if isinstance(result, tuple | list | dict):  # several outputs are checked as one
            result = functions.concatenate(list(flatten(result)[0].values()), axis=None)
        if isinstance(result, Tensor):
            return result
        if engine := library_of(result):
            raise TypeError(f"the result is from {engine}: to check its gradient, pass {engine=}")
        return Tensor(as_floats(result, "the function's result"))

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


def pose(f: Callable[..., Any], owner: object, names: list[str], inputs: Sequence[Any]) -> Recorded:
    """`f` as a function of the tensors to check. `owner` is the module that it may belong to."""
    arguments, rebuild = named_leaves(names, inputs)
    for name, x in arguments.items():
        if isinstance(x, Tensor) and not x.is_leaf:
            arguments[name] = Tensor(x.numpy(), requires_grad=True)
    found = [leaf for name, x in {"": owner, **arguments}.items() for leaf in _leaves_in(x, name)]
    if not found:
        for name in to_vary(arguments):
            arguments[name] = Tensor(as_floats(arguments[name], name), requires_grad=True)
            found.append((name, arguments[name]))
    state = ModuleState(owner, inputs)

    def call() -> Any:
        with state.kept():
            return f(*rebuild(map(_constant, arguments.values())))

    if not inputs and not found:
        graph: list[Any] = topological_order(Recorded(call, {}).result())
        used = [x for x in graph if x.is_leaf and x.requires_grad]
        found = [(x.label or f"leaf {i}", x) for i, x in enumerate(used)]
    return Recorded(call, distinct(found), left_out(arguments))


def _leaves_in(value: object, name: str) -> list[tuple[str, Tensor]]:
    """The tensors that require a gradient in a tensor or a module."""
    if isinstance(value, Module):
        parts = [(f"{name}.{path}".lstrip("."), p) for path, p in value.named_parameters()]
    else:
        parts = [(name, value)] if isinstance(value, Tensor) else []
    return [(x.name or path, x) for path, x in parts if x.requires_grad and x.is_leaf]


def _constant(x: Any) -> Any:
    """What f gets for an input: the tensor that is checked, or else a float64 copy."""
    if isinstance(x, Tensor) and not x.requires_grad:
        return Tensor(fresh(x.numpy()), name=x.name)
    return fresh(x)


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
