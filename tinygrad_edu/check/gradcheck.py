"""Check the engine's gradient of a function of Tensors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.engine import topological_order
from ..core.tensor import Tensor
from ..nn import Module
from .culprit import accuse, explain, rule_of
from .formulas import argument_names, fresh
from .problem import numbers
from .recorded import Recorded, RuleFailed, unused_name
from .report import Report, deliver


def gradcheck(
    f: Callable[..., Any], *inputs: Any, order: int = 1, raise_on_failure: bool = True
) -> Report:
    """Check the derivatives of `f(*inputs)`, which may have any shape, up to `order`.

    What is checked: the inputs that require a gradient, and the parameters of any module, be it `f`
    or an input. If there are none, the inputs that hold floats. If there are no inputs at all, the
    tensors that `f()` uses.

    >>> gradcheck(lambda x: (x * x).tanh(), [0.5, -1.0], order=2)
    right: the gradient matches the numerical one in 2 elements, to order 2
    """
    __tracebackhide__ = True
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order must be a whole number from 1 up, not {order!r}")
    try:
        report = _check(_pose(f, inputs), order)
    except RuleFailed as failure:
        node, position, error = failure.node, failure.position, failure.__cause__
        report = Report("wrong", f"the {rule_of(node, position)} fails")
        notes = [f"{type(error).__name__}: {error}"]
        if failure.recording:  # it has passed on arrays, so its maths may well be right
            report = Report("inconclusive", f"{report.summary} on Tensors")
            notes.append("A higher order runs the rule on Tensors. If you need none, use order=1.")
        report = accuse(report, node, position, *notes)
    return deliver(report, raise_on_failure)


def _check(function: Recorded, order: int) -> Report:
    levels = [function]
    first = report = function.judge()
    while report and len(levels) < order:
        levels.append(levels[-1].derivative(list(levels[-1].leaves.values())))
        report = levels[-1].judge()
    if report:
        return replace(first, summary=f"{first.summary}, to order {order}") if order > 1 else first
    if len(levels) > 1:
        report = replace(report, summary=f"at order {len(levels)}, {report.summary}")
    return explain(report, levels) if report.verdict == "wrong" else report


def _pose(f: Callable[..., Any], inputs: Sequence[Any]) -> Recorded:
    names = argument_names(f.forward if isinstance(f, Module) else f, len(inputs))
    arguments = list(inputs)
    found = _leaves_in(getattr(f, "__self__", f), "")
    for i, x in enumerate(inputs):
        if isinstance(x, Tensor) and not x.is_leaf:
            arguments[i] = Tensor(x.numpy(), requires_grad=True)
        found += _leaves_in(arguments[i], names[i])

    for kinds in ("f", "iuO"):
        if not found:
            arguments = [_as_leaves(x, name, kinds) for x, name in zip(inputs, names, strict=True)]
            found = [
                leaf for pair in zip(arguments, names, strict=True) for leaf in _leaves_in(*pair)
            ]

    def call() -> Any:
        return f(*map(_constant, arguments))

    if not inputs and not found:
        graph: list[Any] = topological_order(Recorded(call, {}).result())
        used = [x for x in graph if x.is_leaf and x.requires_grad]
        found = [(x.label or f"leaf {i}", x) for i, x in enumerate(used)]

    leaves: dict[str, Tensor] = {}
    for name, leaf in found:
        if not any(leaf is other for other in leaves.values()):
            leaves[unused_name(name, leaves)] = leaf
    return Recorded(call, leaves)


def _leaves_in(value: Any, name: str) -> list[tuple[str, Tensor]]:
    """The tensors that require a gradient in a tensor, a module, or a collection of them."""
    if isinstance(value, Tensor):
        return [(value.name or name, value)] if value.requires_grad and value.is_leaf else []
    if isinstance(value, Module):
        parts = [(f"{name}.{path}".lstrip("."), p) for path, p in value.named_parameters()]
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        parts = [(f"{name}[{key!r}]", item) for key, item in items]
    else:
        parts = []
    return [leaf for path, part in parts for leaf in _leaves_in(part, path)]


def _as_leaves(value: Any, name: str, kinds: str) -> Any:
    """`value` with a leaf in place of each array whose dtype is of one of these kinds."""
    if isinstance(value, dict):
        return {key: _as_leaves(item, f"{name}[{key!r}]", kinds) for key, item in value.items()}
    if isinstance(value, list) and any(isinstance(x, np.ndarray | Tensor | dict) for x in value):
        return [_as_leaves(item, f"{name}[{i}]", kinds) for i, item in enumerate(value)]
    numeric = isinstance(value, list | float | int) or hasattr(value, "__array__")
    if numeric and np.asarray(value).dtype.kind in kinds:
        return Tensor(numbers(value, name), requires_grad=True)
    return value


def _constant(x: Any) -> Any:
    """What f gets for an input: the tensor that is checked, or else a float64 copy."""
    if isinstance(x, Tensor) and not x.requires_grad:
        return Tensor(fresh(x.numpy()), name=x.name)
    return fresh(x)
