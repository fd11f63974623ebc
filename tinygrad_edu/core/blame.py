"""Say which op made a loss or a gradient non-finite, and what to do about it."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ops.op import Array
from .buffer import values_of
from .engine import Node, backpropagate, unbroadcast
from .graph import Flow, Pull
from .hints import GradientError, describe
from .origin import calls_of, describe_site, site_of
from .selection import has_nan, masked, reached, selected_gradients

_ANY_CURE = "Scale the inputs down, lower the learning rate, or drop the element with where."
_DATA_CURE = "Fill in or drop the values that are missing or infinite."


class Culprit(NamedTuple):
    """The node that caused a NaN or an infinity, and what to tell the user."""

    node: Node
    message: str


def gradients_after_nan(
    grads: dict[Node, Array],
    order: Sequence[Node],
    seed: Array,
    wanted: Collection[Node],
    pull: Pull,
) -> dict[Node, Array]:
    """For a pass whose `grads` are not all finite: the gradients without NaN, or an error."""
    if any(map(has_nan, grads.values())):
        grads = backpropagate(order, seed, wanted, masked(order, pull))
        if any(map(has_nan, grads.values())):
            culprit = blame_gradient(order, values_of(seed), wanted)
            raise GradientError(f"a gradient is NaN: {culprit.message}")
    return grads


def blame_value(root: Node) -> Culprit:
    """Follow the non-finite elements of a result back to where the first of them arose."""
    node, bad = root, ~np.isfinite(root.out)
    while node.op is not None and (source := _source(node, bad)):
        position, bad = source
        if position not in dict(node.parents):
            given = node.inputs[position]
            message = (
                f"{_op_and_line(node)} was given "
                f"{_element(node.operands[position], bad)} of {describe(given)}, which needs no "
                f"gradient. {_DATA_CURE}"
            )
            return Culprit(node, message)
        node = node.inputs[position]
    if node.op is None:
        return Culprit(node, f"{describe(node)} holds {_element(node.out, bad)}. {_DATA_CURE}")
    return _accuse(node, f"gave {_element(node.out, bad)}", bad)


def blame_gradient(order: Sequence[Node], seed: Array, wanted: Collection[Node]) -> Culprit:
    """Follow a NaN gradient up to the rule that was given finite numbers and returned others."""
    flows: list[Flow] = []
    grads, _ = selected_gradients(order, seed, wanted, flows=flows)
    spoilt: dict[Node, Flow] = {}
    for flow in flows:
        if not np.isfinite(flow.total).all():
            spoilt.setdefault(flow.node.inputs[flow.position], flow)
    flow = spoilt[next((node for node in spoilt if has_nan(grads.get(node, 0))), [*spoilt][-1])]
    while flow.node in spoilt:
        flow = spoilt[flow.node]
    bad = ~np.isfinite(flow.local)
    if not bad.any():  # each part was finite, and their sum was not
        return _accuse(flow.node, "sent back a gradient whose sum overflowed", bad)
    return _accuse(flow.node, f"sent back {_element(flow.local, bad)}", bad)


def _source(node: Any, bad: Array) -> tuple[int, Array] | None:
    """An input that was already non-finite where it feeds the bad elements, and where that is."""
    unexplained = None
    for position, operand in enumerate(node.operands):
        spoilt = ~np.isfinite(operand)
        if not spoilt.any() or node.op.rule(position) is None:
            continue
        feeds = unbroadcast(reached(node, bad, [position])[position], spoilt.shape, node) > 0
        if (feeds & spoilt).any():
            return position, feeds & spoilt
        # NaN loses every comparison, so relu and max pass it on without having selected it.
        if np.isnan(operand).any() and np.isnan(node.out).any():
            unexplained = position, np.isnan(operand)
    return unexplained


def _accuse(node: Any, deed: str, bad: Array) -> Culprit:
    message = f"{_op_and_line(node)} {deed}"
    if node.op.elementwise and bad.shape == node.out.shape and bad.any():
        values = [f"{np.broadcast_to(x, bad.shape)[bad][0]:g}" for x in node.operands]
        message += f", where its input{' was' if len(values) == 1 else 's were'} "
        message += " and ".join(values)
    for x, operand in zip(node.inputs, node.operands, strict=True):
        if getattr(x, "op", None) is None and np.isnan(operand).any():
            return Culprit(node, f"{message}, because {describe(x)} holds NaN. {_DATA_CURE}")
    return Culprit(node, f"{message}. {node.op.cure or _ANY_CURE}")


def _op_and_line(node: Any) -> str:
    """The op, and the composite function that the user called to get it, if any."""
    functions = [call.name for call in calls_of(node.origin) if call.path is None]
    within = f", in {functions[0]}," if functions and functions[0] != node.op.name else ""
    return f"{node.op.name}{within} at {describe_site(site_of(node.origin))}"


def _element(values: Array, bad: Array) -> str:
    index = np.argwhere(bad)[0].tolist()
    return f"{np.asarray(values)[tuple(index)]:g}" + (f" at element {index}" if index else "")
