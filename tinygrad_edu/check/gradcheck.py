"""Check the gradient that an engine computes: ours, PyTorch's, JAX's or autograd's."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from types import GeneratorType
from typing import Any, Literal, Protocol, Self

from ..nested import walk
from . import functional, recorded
from .arguments import argument_names, library_of
from .budget import OutOfCalls
from .culprit import explain, failed_rule
from .judge import SYMMETRIC
from .module_state import ModuleState
from .options import Options
from .problem import Problem
from .report import Report, deliver, leaving_out

Engine = Literal["tinygrad_edu", "torch", "jax", "autograd"]

TITLES = {"tinygrad_edu": "tinygrad_edu", "torch": "PyTorch", "jax": "JAX", "autograd": "autograd"}


class Differentiable(Protocol):
    """A function at a point, with an engine that computes its gradient."""

    def problem(self) -> Problem: ...

    def derivative(self) -> Self:
        """The backward pass as a function in its own right, of the inputs and its upstream."""


def gradcheck(
    f: Callable[..., Any],
    *inputs: Any,
    order: int = 1,
    engine: Engine | None = None,
    bounds: Any = None,
    symmetric: bool = False,
    rtol: float = 0.0,
    max_calls: int | None = None,
    raise_on_failure: bool = True,
) -> Report:
    """Check the derivatives of `f(*inputs)`, which may have any shape, up to `order`.

    PyTorch's tensors or modules select its engine, and JAX's arrays select JAX; or name one.
    What is checked: the inputs that require a gradient, and the parameters of any module, be it `f`
    or an input. If there are none, the inputs that hold floats. If there are no inputs at all, the
    tensors that `f()` uses. A PyTorch module as `f` is also checked for its inputs of floats.
    The other options are those of `check_formula`.

    >>> gradcheck(lambda x: (x * x).tanh(), [0.5, -1.0], order=2).summary
    'the gradient matches the numerical one in 2 elements, to order 2'
    """
    __tracebackhide__ = True
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order must be a whole number from 1 up, not {order!r}")
    if engine is not None and engine not in TITLES:
        raise ValueError(f"engine must be one of {', '.join(map(repr, TITLES))}, not {engine!r}")
    # `model.parameters()` can be read only once.
    inputs = tuple(list(x) if isinstance(x, GeneratorType) else x for x in inputs)
    options = Options(bounds, symmetric, rtol, max_calls)
    owner, call = getattr(f, "__self__", f), options.budget.counted(f)
    names = argument_names(getattr(f, "forward", f), len(inputs))
    chosen = engine or _engine_for(owner, call, inputs)

    def check() -> Report:
        try:
            if chosen == "tinygrad_edu":
                ours = recorded.pose(call, owner, names, inputs)
                return leaving_out(_check(ours, order, options, explain), ours.skipped)
            if chosen != "torch":
                return _check(functional.pose(chosen, call, names, inputs), order, options, None)
            from . import pytorch

            theirs = pytorch.pose(call, owner, names, inputs)
            return leaving_out(_check(theirs, order, options, pytorch.explain), theirs.skipped)
        except recorded.RuleFailed as failure:
            return failed_rule(failure)
        except (RuntimeError, TypeError) as error:
            if (report := _read_error(error, chosen)) is None:
                raise
            return report

    return deliver(options.run(f"{TITLES[chosen]}'s gradient", check), raise_on_failure)


def _engine_for(owner: object, call: Callable[..., Any], inputs: Sequence[Any]) -> str:
    found = {library_of(value) for _, value in walk([owner, inputs])} - {None}
    if len(found) > 1:
        mixed = " and ".join(sorted(TITLES[str(name)] for name in found))
        raise TypeError(f"the arguments are from {mixed}: use one of them, or choose with engine=")
    # With no arguments to go by, call the function and see whose tensor it returns.
    if not found and not inputs and "torch" in sys.modules:
        from . import pytorch

        with pytorch.undisturbed(), ModuleState().kept():
            found = {library_of(value) for _, value in walk(call())} - {None}
    return str(found.pop()) if found else "tinygrad_edu"


def _read_error(error: Exception, engine: str) -> Report | None:
    """A report, if an engine's error shows a wrong gradient. Other known errors get their cure."""
    text = str(error)
    if engine == "tinygrad_edu":
        if re.search("must be Tensor, not Tensor|not a valid JAX type", text):
            error.add_note('To check the gradient of that library, pass engine="torch" or "jax".')
    elif refused := re.match(r"function (\w+)Backward returned an in(valid|correct)", text, re.I):
        return Report("wrong", f"the backward of {refused[1]} fails", (text,), op=refused[1])
    elif "mixed dtype" in text or all(
        re.search(dtype, text, re.I) for dtype in ("double|float64", "float(?!64|ing)|half")
    ):
        raise TypeError(
            "the check runs in float64, but the function mixes in a value of lower precision. "
            "If it captures a float32 tensor or module, pass it as an argument, so that it is "
            f"converted too. {TITLES[engine]} says: {text}"
        ) from error
    return None


def _check(
    function: Differentiable, order: int, options: Options, explain: Callable[..., Report] | None
) -> Report:
    """Check a function and its derivatives in turn. `explain` finds the op that is at fault."""
    levels = [function]
    first = report = options.judge(function.problem())
    notes = list(first.diagnosis)  # of a pass: what it left out
    while report and len(levels) < order:
        levels.append(levels[-1].derivative())
        report = options.judge(levels[-1].problem())
        notes += [f"At order {len(levels)}: {n}" for n in report.diagnosis if n not in notes]
    if report:
        summary = f"{first.summary}, to order {order}" if order > 1 else first.summary
        return replace(first, summary=summary, diagnosis=tuple(notes))
    if len(levels) > 1:
        report = replace(report, summary=f"at order {len(levels)}, {report.summary}")
    if explain and report.verdict == "wrong" and SYMMETRIC not in report.diagnosis:
        with suppress(OutOfCalls):  # the verdict stands without a culprit
            return explain(report, levels, options)
    return report
