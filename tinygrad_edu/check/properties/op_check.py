"""Test an op over its domain and shapes, in one call."""

from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis.errors import Unsatisfiable

from ...core.tensor import Tensor
from ...ops import Op
from ..culprit import input_names
from ..gradcheck import gradcheck
from ..problem import random_upstream
from ..report import CheckFailed, Report, deliver
from .calls import Call, call_source, calls, extreme_calls, source


def check_op(
    op: Op, *, order: int = 2, examples: int = 100, raise_on_failure: bool = True
) -> Report:
    """Check an op's derivatives, that it keeps float32, and that it writes to none of its inputs.

    >>> arctan = Op("arctan", np.arctan, vjps=[lambda grad, out, x: grad / (1 + x**2)])
    >>> check_op(arctan, examples=10)
    right: arctan passed on 10 examples, to order 2
    """
    __tracebackhide__ = True
    if not any(op.vjps or ()) and not op.backward:
        raise ValueError(f"{op.name} has no rule to check")
    passed: list[Call] = []
    skipped: list[Report] = []

    def smooth(call: Call) -> bool:
        return op.kink is None or bool(np.all(op.kink(*call.inputs, **call.params) != 0))

    def passes(call: Call) -> bool:
        with np.errstate(all="ignore"):
            report = _check_call(op, call, order)
        # A jump or rounding in a few examples says nothing about the op. Any other doubt does.
        if report.verdict == "inconclusive" and report.worst:
            skipped.append(report)
            return False
        if not report:
            example = call_source(op.name, [source(x) for x in call.inputs], call.params)
            notes = (*report.diagnosis, f"Smallest example: {example}")
            raise CheckFailed(
                replace(report, diagnosis=notes, op=report.op or op.name, site=None, source="")
            )
        return True

    @settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    @given(calls(op))
    def test(call: Call) -> None:
        assume(smooth(call))
        if passes(call):
            passed.append(call)

    try:
        test()
        for call in filter(smooth, extreme_calls(op)):
            passes(call)
    except CheckFailed as failure:
        return deliver(failure.report, raise_on_failure)
    except Unsatisfiable:
        raise ValueError(f"the `kink` of {op.name} is zero on every example") from None
    report = Report("right", f"{op.name} passed on {len(passed)} examples, to order {order}")
    if len(skipped) > len(passed):
        report = replace(skipped[0], source="")
    return deliver(report, raise_on_failure)


def _check_call(op: Op, call: Call, order: int) -> Report:
    if not np.isfinite(op(*map(np.array, call.inputs), **call.params)).all():
        return Report("wrong", f"{op.name} is not finite within its domain", ("Narrow `domain`.",))
    if mutation := _mutation(op, call):
        return Report("wrong", mutation, ("Other nodes of the graph share that array.",))

    def apply(*inputs: Any) -> Any:
        return op(*inputs, **call.params)

    report = gradcheck(apply, *_leaves(op, call, np.float64), order=order, raise_on_failure=False)
    if report and (fault := _float32_fault(op, call)):
        return Report("wrong", fault)
    return report


def _leaves(op: Op, call: Call, dtype: Any) -> list[Any]:
    ruled = {i for i in range(len(call.inputs)) if op.rule(i)}
    inputs = [x.astype(dtype) if x.dtype.kind == "f" else x for x in call.inputs]
    names = input_names(op, len(inputs))
    return [Tensor(x, True, name=names[i]) if i in ruled else x for i, x in enumerate(inputs)]


def _mutation(op: Op, call: Call) -> str | None:
    inputs = [x.copy() for x in call.inputs]
    out = np.array(op(*inputs, **call.params))
    if not all(map(np.array_equal, inputs, call.inputs)):
        return f"the forward function of {op.name} writes to its input"
    given = [random_upstream(out.shape), out, *inputs]
    for position, rule in enumerate(map(op.rule, range(len(inputs)))):
        copies = [x.copy() for x in given]
        try:
            if rule:
                rule(*copies, **call.params)
        except Exception:  # gradcheck meets it next, and reports it
            continue
        if not all(map(np.array_equal, copies, given)):
            return f"the rule of {op.name} for argument {position} writes to an array that it gets"
    return None


def _float32_fault(op: Op, call: Call) -> str | None:
    results = []
    for dtype in (np.float64, np.float32):
        inputs = _leaves(op, call, dtype)
        out = op(*inputs, **call.params)
        if not np.isfinite(out.numpy()).all():
            return None  # too large for float32
        if out.dtype != call.params.get("dtype", dtype):
            return f"{op.name} turns {np.dtype(dtype)} into {out.dtype}"
        out.backward(random_upstream(out.shape))
        results.append([x.grad for x in inputs if isinstance(x, Tensor)])
    for double, single in zip(*results, strict=True):
        if not abs(single - double).max() <= 1e-3 * (1 + abs(double).max()):
            return f"{op.name} has another gradient in float32 than in float64"
    return None
