"""Why is this tensor's gradient what it is?"""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.blame import blame_gradient
from ..core.graph import Flow
from ..core.hints import describe
from ..core.tensor import Tensor
from .causes import TINY, causes, fading, first_zeros
from .paths import COUNTLESS, Path, flows_to, largest_trails
from .record import Record, Value
from .text import count, numbers, printable, table, term, wrap

MOST_REASONS = 5

USUAL_CAUSES = [
    "The forward pass ran under no_grad(), or before requires_grad was set.",
    "The graph was cut by .detach(), .data, .numpy() or .item().",
    "The only way leads through something with no slope: a comparison, argmax, round, sign or a "
    "conversion to integers.",
    "The forward pass used another tensor: a copy, or an earlier one that the variable held, as "
    "after w = w - lr * w.grad.",
]


@dataclass(frozen=True, eq=False, repr=False)
class Why:
    """A tensor's gradient, the largest paths that it comes by, and what weakened it."""

    summary: str
    gradient: Any = None  # None if it gets none
    reasons: list[str] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    path_count: int = 0

    def __repr__(self) -> str:
        lines = [wrap(self.summary), *(wrap(reason, "- ") for reason in self.reasons)]
        if self.paths:
            many = "over " * (self.path_count == COUNTLESS) + count(self.path_count, "path")
            largest = f". The {len(self.paths)} largest found" * (self.path_count > len(self.paths))
            lines.append(f"It comes by {many}{largest}:")
        for path in self.paths:
            names = list(map(term, path.names))
            if len(names) > 24:
                names[10:-10] = [f"({len(names) - 20:,} more)"]
            lines.append(table([("path", " → ".join(names)), ("brings", numbers(path.gradient))]))
        return "\n".join(lines)


@np.errstate(all="ignore")
def why(record: Record, tensor: Tensor | str) -> Why:
    value = _find(record, tensor)
    if value is None or value.grad is None:
        return _missing(record, value.source if value else tensor, value)
    flows = flows_to(record, value)
    trails, path_count = largest_trails(record, value, flows)
    paths = [
        Path((record.result.name, *(record.receiver(f).name for f in t.flows())), t.gradient)
        for t in trails
    ]
    verdict, reasons = _judge(record, value, flows, trails[0].flows())
    if record.culprit and np.isfinite(value.grad).all():
        reasons.append(f"backward() refuses this pass: {printable(record.culprit.message)}")
    if value.kind == "leaf" and not value.source.requires_grad:
        reasons.append("It was frozen after the forward pass, so backward() gives it no .grad.")
    summary = f"The gradient of {term(value.name)} is {verdict}{numbers(value.grad)}."
    return Why(summary, value.grad, reasons, paths, path_count)


def _find(record: Record, tensor: Any) -> Value | None:
    if isinstance(tensor, str):
        for value in record.values.values():
            if value.name == printable(tensor):
                return value
        raise ValueError(f"nothing in this graph is called {tensor!r}; pass the tensor itself")
    if not isinstance(tensor, Tensor) and id(tensor) not in record.values:
        raise TypeError(f"why takes a Tensor or its name, not {type(tensor).__name__}")
    return record.values.get(id(tensor))


def _judge(
    record: Record, value: Value, flows: list[Flow], largest: list[Flow]
) -> tuple[str, list[str]]:
    """What is wrong with the gradient, if anything, and the reasons."""
    if not np.isfinite(value.grad).all():
        culprit = record.culprit
        if np.isfinite(record.result.data).all():  # then its own paths hold the cause
            order = [value.source, *dict.fromkeys(flow.node for flow in reversed(flows))]
            culprit = blame_gradient(order, record.result.grad, {value.source})
        return "not finite: ", [printable(culprit.message)] if culprit else []

    magnitude = np.abs(np.asarray(value.grad, np.float64))
    peak = magnitude.max(initial=0)
    whole = peak <= TINY * np.abs(record.result.grad).max(initial=0)
    faint = whole | (magnitude <= TINY * peak)
    if not faint.any():
        return "", []
    reasons = list(itertools.islice(causes(record, flows, faint), MOST_REASONS))
    if not reasons and not (peak if whole else magnitude.all()):
        reasons = [first_zeros(record, largest)]
    if whole:
        return "tiny: " if peak else "zero: ", reasons or [fading(largest, value.grad)]
    if reasons:
        return f"zero or tiny in {faint.sum():,} of its {faint.size:,} elements: ", reasons
    return "", []  # among many elements, a few are small by chance


def _missing(record: Record, x: Any, value: Value | None) -> Why:
    name = term(value.name) if value else printable(describe(x))
    summary = f"There is no recorded path from {term(record.result.name)} to {name}"
    if not isinstance(x, Tensor):
        reason = "It is a plain array. Wrap it in Tensor(..., requires_grad=True)."
    elif x.frozen:
        reason = "It is frozen. Set requires_grad = True and run the forward pass again."
    elif not x.requires_grad:
        reason = (
            "It does not require a gradient. Create it with requires_grad=True, or compute it "
            "outside no_grad() from a tensor that does."
        )
    elif x.serial > record.result.source.serial:
        reason = (
            "It was made after the result, as by w = w - lr * w.grad. Update weights in place, "
            "under no_grad(), or run the forward pass again."
        )
    else:
        summary += ", so it gets no gradient. If it is used at all, the usual causes are these."
        return Why(summary, reasons=list(USUAL_CAUSES))
    return Why(f"{summary}, so it gets no gradient.", reasons=[reason])
