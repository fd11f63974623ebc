"""Say which op made a loss or a gradient non-finite, and what to do about it."""

import linecache
import os
import sys
from collections.abc import Collection, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from .graph import Flow, Node, unbroadcast
from .selection import has_nan, reached, selected_gradients

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), np.__file__)
)

_CURES = {
    "log": "If this is the log of a sigmoid or a softmax, which round to exactly 0 or 1, give the "
    "logits to nn.binary_cross_entropy_with_logits or nn.cross_entropy. Otherwise keep the input "
    "above 0.",
    "exp": "Use sigmoid, softplus, softmax or logsumexp, which do not overflow, or scale the input "
    "down.",
    "sqrt": "Keep the input above 0, as in sqrt(x + 1e-12), or drop the element with where. "
    "std and norm end in sqrt too: write sqrt(x.var() + 1e-12).",
    "mean": "The mean of no elements is NaN: skip an empty batch. Otherwise scale the inputs down.",
    "power": "A base of 0 needs an exponent of at least 1, and a negative base a constant whole "
    "one. Add a small number to the base, or drop the element with where.",
    "divide": "Keep the divisor away from 0, or drop the element with where.",
}
_CURES["log1p"] = _CURES["log"].replace("above 0", "above -1")
_ANY_CURE = "Scale the inputs down, lower the learning rate, or drop the element with where."
_DATA_CURE = "Fill in or drop the values that are missing or infinite."


class GradientError(RuntimeError):
    """The gradient would be wrong or meaningless. Nothing has been changed."""


class Culprit(NamedTuple):
    node: Node
    message: str


def call_site() -> tuple[str, int]:
    """The file and line of the nearest caller outside this package and NumPy."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def file_and_line(site: tuple[str, int]) -> str:
    file = "cell" if "ipykernel_" in site[0] else os.path.basename(site[0])  # Jupyter's are numbers
    return f"{file}:{site[1]}"


def describe_site(site: tuple[str, int] | None) -> str:
    if site is None:
        return "an unknown line"
    code = linecache.getline(*site).strip()
    return file_and_line(site) + (f" ({code})" if code else "")


def describe(node: Any) -> str:
    """What the user calls a tensor: its name, its path in a module, or a variable holding it."""
    if name := getattr(node, "label", None):
        return f"`{name}`"
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            for name, value in list(frame.f_locals.items()):
                if value is node and name.isidentifier() and not name.startswith("_"):
                    return f"`{name}`"
        frame = frame.f_back
    return f"the {'tensor' if isinstance(node, Node) else 'array'} of shape {np.shape(node)}"


def blame_value(root: Node) -> Culprit:
    """Follow the non-finite elements of a result back to where the first of them arose."""
    node, bad = root, ~np.isfinite(root.out)
    while node.op is not None and (source := _source(node, bad)):
        position, bad = source
        if position not in dict(node.parents):
            given = node.inputs[position]
            message = (
                f"{node.op.name} at {describe_site(node.site)} was given "
                f"{_element(node.operands[position], bad)} of {describe(given)}, which needs no "
                f"gradient. {_DATA_CURE}"
            )
            return Culprit(node, message)
        node = node.inputs[position]
    if node.op is None:
        return Culprit(node, f"{describe(node)} holds {_element(node.out, bad)}. {_DATA_CURE}")
    return _accuse(node, f"gave {_element(node.out, bad)}", bad)


def blame_gradient(order: Sequence[Node], seed: Any, wanted: Collection[Node]) -> Culprit:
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


def _source(node: Any, bad: Any) -> tuple[int, Any] | None:
    """An input that was already non-finite where it feeds the bad elements, and where that is."""
    unexplained = None
    for position, operand in enumerate(node.operands):
        spoilt = ~np.isfinite(operand)
        if position >= len(node.op.vjps) or node.op.vjps[position] is None or not spoilt.any():
            continue
        feeds = unbroadcast(reached(node, position, bad), spoilt.shape, node) > 0
        if (feeds & spoilt).any():
            return position, feeds & spoilt
        # NaN loses every comparison, so relu and max pass it on without having selected it.
        if np.isnan(operand).any() and np.isnan(node.out).any():
            unexplained = position, np.isnan(operand)
    return unexplained


def _accuse(node: Any, deed: str, bad: Any) -> Culprit:
    message = f"{node.op.name} at {describe_site(node.site)} {deed}"
    if node.op.elementwise and bad.shape == node.out.shape and bad.any():
        values = [f"{np.broadcast_to(x, bad.shape)[bad][0]:g}" for x in node.operands]
        message += f", where its input{' was' if len(values) == 1 else 's were'} "
        message += " and ".join(values)
    for x, operand in zip(node.inputs, node.operands, strict=True):
        if getattr(x, "op", None) is None and np.isnan(operand).any():
            return Culprit(node, f"{message}, because {describe(x)} holds NaN. {_DATA_CURE}")
    return Culprit(node, f"{message}. {_CURES.get(node.op.name, _ANY_CURE)}")


def _element(values: Any, bad: Any) -> str:
    index = np.argwhere(bad)[0].tolist()
    return f"{np.asarray(values)[tuple(index)]:g}" + (f" at element {index}" if index else "")
