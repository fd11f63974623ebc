"""Trace: run a copy of the function once, with tracers in place of its arrays.

Tensors hold the tracers as they would hold arrays, so the real ops, the real backward pass and the
real optimizer run, and each NumPy call that they make becomes an expression.
"""

import contextvars
import types
from collections.abc import Callable
from typing import Any

from ..core.modes import recording
from ..symbolic.expr import Untraceable
from .capture import Capture, NeedsPlainCall
from .effects import Effects
from .guards import Source
from .passes import keep_errors
from .program import Program
from .shared import guard_engine, guard_ops


def trace(
    capture: Capture, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Program, Effects]:
    """The call's program and its effects. `capture` collects the guards under which they hold."""
    guard_engine(capture)
    name = getattr(function, "__name__", "step")
    capture.guard(f"{capture.refer(recording.get, 'recording')}() is {recording.get()}")
    capture.guard(f"len(args) == {len(args)}")
    capture.guard(f"[*kwargs] == {[*kwargs]}" if kwargs else "not kwargs")
    labels = _parameter_names(function, len(args))
    function = capture.constant(function, name)
    args = tuple(capture.copy(x, Source(f"args[{i}]", labels[i])) for i, x in enumerate(args))
    kwargs = {key: capture.copy(x, Source(f"kwargs[{key!r}]", key)) for key, x in kwargs.items()}

    # In a context of its own, so that a trace that fails midway leaves no mode switched.
    try:
        result, mode = contextvars.copy_context().run(
            lambda: (function(*args, **kwargs), recording.get())
        )
    finally:
        capture.shared.refuse_changes()
    if capture.refusal:
        raise capture.refusal
    if mode is not recording.get():
        raise Untraceable("it ends inside a no_grad() block")
    if capture.uncalled and capture.sets_module_state:
        # A module saves the arrays that it holds at its first call, so the order would matter.
        capture.guard(f"not {capture.uncalled[0]}._called")
        raise NeedsPlainCall
    effects = Effects(capture, result)
    capture.guard_aliases()
    guard_ops(capture)
    program = Program(
        name,
        list(capture.inputs),
        capture.tape.checks,
        effects.outputs,
        effects.results,
        effects.feedback,
        effects.labels,
    )
    return keep_errors(program, capture.tape.steps), effects


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    names = names[1:] if isinstance(function, types.MethodType) else names
    return [*names, *(f"arg{i}" for i in range(len(names), count))]
