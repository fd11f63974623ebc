"""Trace: run the real function once, with tracers in place of its arrays.

Tensors hold the tracers as they would hold arrays, so the real ops, the real backward pass and the
real optimizer run, and each NumPy call that they make becomes an expression.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..core.tensor import Tensor
from ..symbolic.expr import Untraceable, opaque
from .effects import Effects, NeedsGraph
from .program import Program
from .survey import Survey


def trace(found: Survey, stand_in: Any, name: str) -> tuple[Program, Effects]:
    """The function's program and its effects. The state is left as it was."""
    function, args, kwargs = stand_in
    if not all(x.is_leaf for x in found.tensors):
        raise NeedsGraph
    flags = [x.requires_grad for x in found.tensors]
    with _standing_in(found):
        with ExitStack() as undo:
            for op in found.ops:
                undo.callback(setattr, op, "vjps", op.vjps)
                op.vjps = op.vjps and [rule and _tolerant(rule) for rule in op.vjps]
            result = function(*args, **kwargs)
        if flags != [x.requires_grad for x in found.tensors]:
            raise Untraceable("it changes a tensor's requires_grad; do that outside the function")
        effects = Effects(found, result, args, kwargs)
    program = Program(
        name,
        list(found.inputs),
        found.checks,
        effects.outputs,
        effects.results,
        effects.feedback,
        effects.labels,
    )
    return program, effects


@contextmanager
def _standing_in(found: Survey) -> Iterator[None]:
    """Put the tracers in, and afterwards undo both that and whatever the function did."""
    with ExitStack() as undo:
        for place in found.places.values():
            undo.callback(place.put, place.original)
            place.put(place.stand_in)
        for container, before, _ in found.containers:
            undo.callback(_refill, container, before)
        for x, (values, grad) in found.tensors.items():
            for slot in "out", "_lent", "_grad", "_requires_grad", "frozen":
                undo.callback(setattr, x, slot, getattr(x, slot))
            x.out, x._lent, x._grad = values, None, grad
        yield


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(contents)


def _tolerant(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A user's rule may do things that only real arrays allow. Then it is kept as one call."""

    def traced_or_called(*inputs: Any, **params: Any) -> Any:
        try:
            return rule(*inputs, **params)
        except (TypeError, AttributeError, ValueError):
            if any(isinstance(x, Tensor) for x in inputs):
                raise
            return opaque(rule)(*inputs, **params)

    return traced_or_called
