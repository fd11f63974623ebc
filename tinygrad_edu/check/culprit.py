"""Which op is to blame for a wrong gradient? Check each rule alone, at the values that it saw."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.engine import topological_order
from ..core.graph import Flow, subgraph
from ..core.origin import describe_site, site_of
from ..core.tensor import Tensor
from ..ops import Op
from ..ops.elementwise import where
from .arguments import argument_names
from .options import Options
from .recorded import Recorded, RuleFailed
from .report import Report

VISITS = 20  # to one rule from one line of code: a long loop need not be checked at every turn
LEAVES_GRAPH = "Its value is right, but not its derivative: does it leave the graph?"


def explain(report: Report, levels: list[Recorded], options: Options) -> Report:
    """Add the cause to the report on `levels[-1]`, the last of a function and its derivatives."""
    flows = _towards(levels[-1], report)
    # A higher derivative may also be spoilt by a rule whose value is right, but not its graph.
    suspects = [(flow, 1) for flow in _some(flows)]
    if len(levels) > 1:
        suspects += [(flow, len(levels)) for flow in _some(levels[0].flows())]
    for flow, order in suspects:
        alone = _check_alone(flow.node, flow.position, order, options)
        if alone.verdict == "wrong":
            return _name_rule(report, flow, order, alone)
    return _blame_graph(report, levels[-1], flows, options)


def failed_rule(failure: RuleFailed) -> Report:
    """The report on a rule that raised an error."""
    node, position, error = failure.node, failure.position, failure.__cause__
    report = Report("wrong", f"the {rule_of(node, position)} fails")
    notes = [f"{type(error).__name__}: {error}"]
    if failure.recording:  # it has passed on arrays, so its maths may well be right
        report = Report("inconclusive", f"{report.summary} on Tensors")
        notes.append("A higher order runs the rule on Tensors. If you need none, use order=1.")
    return accuse(report, node, position, *notes)


def accuse(report: Report, node: Any, position: int | None, *notes: str) -> Report:
    return replace(
        report,
        diagnosis=(*report.diagnosis, *notes),
        op=node.op.name,
        argument=position,
        site=describe_site(site_of(node.origin)),
    )


def rule_of(node: Any, position: int) -> str:
    return f"rule of {node.op.name} for argument {position}"


def input_names(op: Op, count: int) -> list[str]:
    """What an op's rules call its inputs."""
    rule = next(rule for rule in [*(op.vjps or ()), op.backward] if rule)
    return argument_names(rule, count, skip=2)


def _towards(function: Recorded, report: Report) -> list[Flow]:
    """The flows that end at the leaf with the wrong gradient, from that leaf onwards."""
    leaves = [function.leaves[report.worst.name]] if report.worst else function.leaves.values()
    flows = function.flows()
    # The pass starts at the result, so that is where the first flow comes from.
    between = set(subgraph(topological_order(flows[0].node), set(leaves))) if flows else set()
    return [flow for flow in reversed(flows) if flow.node.inputs[flow.position] in between]


def _some(flows: list[Flow]) -> Iterator[Flow]:
    visits: Counter[object] = Counter()
    for flow in flows:
        key = flow.node.op, flow.position, site_of(flow.node.origin)
        visits[key] += 1
        if visits[key] <= VISITS:
            yield flow


def _check_alone(node: Any, position: int | None, order: int, options: Options) -> Report:
    """Check one rule of a node, or with no position all its rules together."""
    inputs = list(node.operands)
    varied = [i for i, _ in node.parents if order > 1 or position in (i, None)]
    for i in varied:
        inputs[i] = Tensor(inputs[i], requires_grad=True)
    names = input_names(node.op, len(inputs))
    finite = np.isfinite(node.out)  # the others were not selected, or the result would show it

    def call() -> Any:
        out = node.op(*inputs, **node.params)
        return out if finite.all() else where(finite, out, 0)

    function = Recorded(call, {names[i]: inputs[i] for i in varied})
    try:
        wrt = [inputs[i] for i in varied if position in (i, None)]
        for _ in range(1, order):
            function = function.derivative(wrt)
            wrt = list(function.leaves.values())
        return options.judge(function.problem())
    except RuleFailed as failure:
        return Report("wrong", f"it fails: {failure.__cause__}")


def _name_rule(report: Report, flow: Flow, order: int, alone: Report) -> Report:
    notes = [f"The {rule_of(flow.node, flow.position)} is wrong.", *alone.diagnosis]
    if order > 1:
        notes[1:] = [LEAVES_GRAPH]
    elif alone.worst and not np.isfinite(alone.worst.claimed):
        notes[0] = notes[0].replace("is wrong", "is not finite here")
    return accuse(replace(report, diagnosis=()), flow.node, flow.position, *notes)


def _blame_graph(report: Report, function: Recorded, flows: list[Flow], options: Options) -> Report:
    for flow in flows:
        node: Any = flow.node
        if np.isfinite(flow.upstream).all() and not np.isfinite(flow.local).all():
            note = f"The {rule_of(node, flow.position)} meets an infinite slope or an overflow."
            return accuse(report, node, flow.position, note)
    kinks = [flow.node for flow in _some(flows) if _on_kink(flow.node)]
    for node in kinks:
        if len(node.parents) > 1 and _check_alone(node, None, 1, options).verdict == "wrong":
            return accuse(report, node, None, f"The rules of {node.op.name} do not share a tie.")
    # A kink is to blame only if the fault goes when we step off it.
    if kinks and options.judge(function.problem(), off_kinks=True).verdict != "wrong":
        node = kinks[0]
        note = (
            f"Every rule is right, but {node.op.name} is on a kink, "
            "where the chain rule need not hold. Check at a point close by."
        )
        return accuse(replace(report, diagnosis=()), node, None, note)
    notes = [
        "Every rule is right, so the graph is probably cut: look for .data, .numpy(), .item(), "
        ".detach() or no_grad()."
    ]
    if any(flow.node.op is where for flow in flows):
        notes.append("Or a condition of `where` changes at this very point.")
    return replace(report, diagnosis=(*report.diagnosis, *notes))


def _on_kink(node: Any) -> bool:
    with np.errstate(all="ignore"):
        return bool(node.op.kink and np.any(node.op.kink(*node.operands, **node.params) == 0))
