"""Why is this tensor's gradient what it is?"""

import contextlib
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.graph import Flow, subgraph
from ..core.hints import GradientError, describe
from ..core.tensor import Tensor
from .gradient_faults import (
    LOST,
    TINY,
    Cause,
    drift,
    faint,
    holes,
    is_fitted,
    losses,
    short_memory,
    stuck_layers,
)
from .paths import COUNTLESS, Path, flows_to, gains, largest_trails, main_path, peak, size
from .record import Record, Value, earlier_passes
from .text import FEW, count, number, numbers, printable, table, term, wrap

MOST_REASONS = 5
MINOR = 0.1  # a cause that explains less than this share of what the first does is left out

USUAL_CAUSES = [
    "The forward pass ran under no_grad(), or before requires_grad was set.",
    "The graph was cut by .detach(), .data, .numpy() or .item().",
    "The only way leads through something with no slope: a comparison, argmax, round, sign or a "
    "conversion to integers.",
    "The forward pass used another tensor: a copy, or an earlier one that the variable held, as "
    "after w = w - lr * w.grad.",
]
UNUSED = "Either this pass does not use them, or .detach(), .numpy() or no_grad() cut the graph."


@dataclass(frozen=True, eq=False, repr=False)
class Why:
    """A tensor's gradient, the largest paths that it comes by, and what is wrong with it."""

    summary: str
    gradient: Any = None  # None if it gets none
    reasons: list[str] = field(default_factory=list)  # the one that explains most is first
    paths: list[Path] = field(default_factory=list)
    path_count: int = 0
    notes: list[str] = field(default_factory=list)  # what is worth knowing, but is no fault

    def __repr__(self) -> str:
        lines = [wrap(self.summary), *(wrap(reason, "- ") for reason in self.reasons)]
        lines += [wrap(note, "Note: ") for note in self.notes]
        if self.paths:
            many = "over " * (self.path_count == COUNTLESS) + count(self.path_count, "path")
            largest = f". The {len(self.paths)} largest found" * (self.path_count > len(self.paths))
            lines.append(f"It comes by {many}{largest}:")
        for path in self.paths:
            names = list(map(term, path.names))
            if len(names) > 24:
                names[10:-10] = [f"({len(names) - 20:,} more)"]
            lines.append(table([("path", " -> ".join(names)), ("brings", numbers(path.gradient))]))
        return "\n".join(lines)


@np.errstate(all="ignore")
def why(record: Record, tensor: Tensor | str) -> Why:
    """The account of one tensor's gradient."""
    value = _find(record, tensor)
    if value is None or value.grad is None:
        return _missing(record, value.source if value else tensor, value)
    trails, path_count = largest_trails(record, value, flows_to(record, value))
    paths = [
        Path((record.result.name, *(record.receiver(f).name for f in t.flows())), t.gradient)
        for t in trails
    ]
    verdict, causes = _Judge(record)(value)
    reasons = [cause.text for cause in causes if cause.is_fault]
    if np.isfinite(value.grad).all():
        reasons += [
            f"backward() refuses this pass: {x.message}" for x in record.problems if x.is_refused
        ]
    if value.kind == "leaf" and not value.source.requires_grad:
        reasons.append("It was frozen after the forward pass, so backward() gives it no .grad.")
    notes = [cause.text for cause in causes if not cause.is_fault]
    notes += filter(None, [None if reasons else _spread_thin(record, value)])
    summary = f"The gradient of {term(value.name)} is {verdict}{numbers(value.grad)}."
    if warning := earlier_passes(value):
        notes.insert(0, warning)
    elif not reasons:
        summary += " Nothing is wrong with it."
    return Why(summary, value.grad, reasons, paths, path_count, notes)


@np.errstate(all="ignore")
def why_overall(record: Record) -> Why:
    """The account of all the leaves together."""
    if record.result.grad is None:
        return Why(f"{term(record.result.name)} has no graph.", reasons=list(USUAL_CAUSES))
    notes = list(filter(None, map(earlier_passes, record.leaves)))[:1]
    if record.problems:
        reasons = [problem.message for problem in record.problems]
        return Why(f"{record.problems[0].headline}.", reasons=reasons, notes=notes)
    judge = _Judge(record)
    faults = {leaf: [x for x in judge(leaf)[1] if x.is_fault] for leaf in record.leaves}
    notes += [judge.fitted.text] if judge.fitted else []
    idle = {leaf: found[0] for leaf, found in faults.items() if found and found[0].is_balance}
    if idle:  # such as a bias before batch normalisation
        faults = {leaf: found for leaf, found in faults.items() if leaf not in idle}
        names, first = _listed(x.name for x in idle), next(iter(idle.values()))
        notes.append(f"No gradient is left for {names}. {first.text}")
        if not faults:
            return Why("The gradient of every leaf cancels out, as at a minimum.", notes=notes)
    # Where each weight is a tensor of its own, as in micrograd, some are faint by chance.
    scalars = [leaf for leaf in faults if leaf.data.size == 1]
    if len(scalars) > FEW and sum(bool(faults[leaf]) for leaf in scalars) < len(scalars) / 2:
        faults = {leaf: causes for leaf, causes in faults.items() if leaf.data.size > 1}
    troubled = [leaf.name for leaf, causes in faults.items() if causes]
    reasons = [x.text for x in _ranked(cause for causes in faults.values() for cause in causes)]
    if cut_off := _cut_off(record):
        reasons.insert(0, f"No recorded path leads to {_listed(cut_off)}. {UNUSED}")
    if not reasons:
        notes += [x.text for x in map(short_memory, record.leaves) if x][:1]
        return Why("Nothing is wrong with the gradient of any leaf.", notes=notes)
    summary = f"Something is wrong with the gradient of {_listed([*cut_off, *troubled])}."
    return Why(summary, reasons=reasons, notes=notes)


def _cut_off(record: Record) -> list[str]:
    """The parameters that are not in the graph, of the caller's models that are."""
    missing: dict[Tensor, str] = {}
    for model in record.models:
        with contextlib.suppress(GradientError):  # a faulty model that has never been called
            weights = {x: path for path, x in model.named_parameters() if x.requires_grad}
            if any(id(x) in record.values for x in weights):
                missing |= {x: path for x, path in weights.items() if id(x) not in record.values}
    return list(missing.values())


def _listed(given: Iterable[str]) -> str:
    names = list(map(term, given))
    return ", ".join(names[:6]) + f" and {len(names) - 6:,} more" * (len(names) > 6)


def _find(record: Record, tensor: Any) -> Value | None:
    if isinstance(tensor, str):
        if value := record.by_name.get(printable(tensor)):
            return value
        raise ValueError(f"nothing in this graph is called {tensor!r}; pass the tensor itself")
    if not isinstance(tensor, Tensor) and id(tensor) not in record.values:
        raise TypeError(f"why takes a Tensor or its name, not {type(tensor).__name__}")
    return record.values.get(id(tensor))


class _Judge:
    """Judges the gradients of one pass. What they have in common is found once."""

    def __init__(self, record: Record) -> None:
        self.record, self.stuck = record, stuck_layers(record)
        text = (
            f"Fitted: {term(record.result.name)} is near 0, since the model meets its targets on "
            "these rows. Small gradients and saturated units are then usual."
        )
        self.fitted = Cause(1, None, text, False) if is_fitted(record) else None

    def __call__(self, value: Value) -> tuple[str, list[Cause]]:
        """What is wrong with the value's gradient, if anything, and the causes."""
        record, grad, seed = self.record, value.grad, peak(self.record.result.grad)
        if not np.isfinite(grad).all():
            own = np.isfinite(record.result.data).all()  # then its own paths hold the cause
            message = printable(record.blame(value).message) if own else record.problems[0].message
            return "not finite: ", [Cause(1, None, message, True)]

        if not np.size(grad):
            return "", []
        if self.fitted and peak(grad):
            return "", [self.fitted]
        path, verdict, causes = main_path(record, value), "", []
        if seed and peak(grad) <= TINY * seed:
            verdict, causes = "tiny: " if peak(grad) else "zero: ", _why_tiny(record, value, path)
        elif peak(grad) > seed and (growth := drift(record, path, grows=True)):
            verdict, causes = "huge: ", [growth]
        few = faint(grad)  # up to one in fifty may be tiny by chance
        if not causes and (few.mean() > 0.02 or not np.all(grad)):
            verdict = f"zero or tiny in {few.sum():,} of its {few.size:,} elements: "
            causes = [
                x for x in _ranked(holes(record, value)) if x.share > MINOR or not np.all(grad)
            ]
        # In a network some zeros are usual. In a small formula, each is what is asked about.
        if record.is_formula:
            causes = [cause._replace(is_fault=True) for cause in causes]
        blamed = {cause.place for cause in causes if cause.is_fault}
        later = subgraph(record.order, {value.source}) if self.stuck else []
        stuck = {
            x.place: x for node in later if node is not value.source and (x := self.stuck.get(node))
        }
        causes = [x for x in causes if x.is_fault or x.place not in stuck]
        causes += [x for x in stuck.values() if x.place not in blamed]
        causes += filter(None, [short_memory(value)])
        return verdict if blamed else "", _ranked(causes)


def _why_tiny(record: Record, value: Value, path: list[Flow]) -> list[Cause]:
    # A branch that loses its gradient is no fault if another, such as a skip, brings it whole.
    if peak(value.grad) and sum(gains(record, path)) > math.log10(LOST):
        return []
    causes = list(losses(record, value))
    unexplained = 1 - sum(cause.share for cause in causes)
    if unexplained > MINOR and (fading := drift(record, path, grows=False)):
        causes.append(fading._replace(share=unexplained))
    return causes


def _ranked(causes: Iterable[Cause]) -> list[Cause]:
    """The main causes, each once however many passes of a loop it acts in, the greatest first."""
    by_place: dict[Hashable, list[Cause]] = {}
    for cause in causes:
        by_place.setdefault((cause.place, cause.is_fault), []).append(cause)
    merged = [
        max(same, key=lambda cause: cause.share)._replace(share=sum(x.share for x in same))
        for same in by_place.values()
    ]
    merged.sort(key=lambda cause: (not cause.is_fault, -cause.share))
    return [cause for cause in merged if cause.share >= MINOR * merged[0].share][:MOST_REASONS]


def _spread_thin(record: Record, value: Value) -> str | None:
    """Every element of a gradient can be tiny though nothing was lost."""
    least = TINY * peak(record.result.grad)
    if not (peak(value.grad) <= least and size(value.grad) > 10 * least):
        return None
    return (
        f"Spread thin: it is shared among {count(value.grad.size, 'element')}, as by a mean. Their "
        f"magnitudes add up to {number(size(value.grad))}."
    )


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
