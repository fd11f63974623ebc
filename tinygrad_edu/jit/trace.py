"""Trace: run the real function once, with tracers in place of its arrays.

Tensors hold the tracers as they would hold arrays, so the real ops, the real backward pass and the
real optimizer run, and each NumPy call that they make becomes an expression.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..core.buffer import lent_array
from ..core.tensor import Tensor
from ..symbolic.expr import Untraceable, opaque
from .effects import Effects, NeedsGraph
from .guards import keys_of
from .program import Program
from .purity import catching_parts
from .survey import Survey
from .tracer import index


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
            rebound = undo.enter_context(_adapted_tensors())
            undo.enter_context(_watching_errors(found))
            found.tape.start = found.state()
            result = function(*args, **kwargs)
        if flags != [x.requires_grad for x in found.tensors]:
            raise Untraceable("it changes a tensor's requires_grad; do that outside the function")
        effects = Effects(found, rebound, result, args, kwargs)
    program = Program(
        name,
        list(found.inputs),
        found.tape.checks,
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
            for slot in "out", "_buffer", "_grad", "_requires_grad", "_keeps_grad":
                undo.callback(setattr, x, slot, getattr(x, slot))
            x.out, x._buffer, x._grad = values, None, grad
        yield


def _refill(container: Any, contents: Any) -> None:
    if keys_of(container) != keys_of(contents):
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(contents)


@contextmanager
def _adapted_tensors() -> Iterator[set[Tensor]]:
    """Let tensors take traced indices, and collect those that get `x.data = new`.

    That assignment leaves the old array as it was, where an optimizer would write into it.
    """
    rebound: set[Tensor] = set()
    data = vars(Tensor)["data"]

    def set_data(x: Tensor, values: Any) -> None:
        if values is not lent_array(x):
            rebound.add(x)
        data.fset(x, values)

    with ExitStack() as undo:
        for name, override in ("data", data.setter(set_data)), ("__getitem__", index):
            undo.callback(setattr, Tensor, name, getattr(Tensor, name))
            setattr(Tensor, name, override)
        yield rebound


@contextmanager
def _watching_errors(found: Survey) -> Iterator[None]:
    """A caught error is a branch that leaves no check, and it may be the tracer's own doing."""
    errors: list[str] = []

    def watch(frame: Any, event: str, details: Any) -> Any:
        if event == "exception" and details[0] not in (StopIteration, GeneratorExit, KeyError):
            errors.append(f"{details[0].__name__}: {details[1]}")
        return watch if frame.f_code in catching else None

    catching = {part for code in found.user_code for part in catching_parts(code)}
    previous = sys.gettrace()
    if catching:
        sys.settrace(watch)
    try:
        yield
    finally:
        if catching:
            sys.settrace(previous)
    if errors:
        raise Untraceable(f"it catches an error ({errors[0]})")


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
