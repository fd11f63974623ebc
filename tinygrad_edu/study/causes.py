"""Find where a gradient was lost on its way to a tensor, and say how."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.engine import unbroadcast
from ..core.graph import Flow, apply_rule
from ..ops import elementwise, products, reductions, structure
from . import formulas
from .paths import size
from .record import Record, Value
from .steps import site_of
from .text import count, number, numbers, printable, term

TINY = 1e-3  # of the seed, for a whole gradient; of the largest element, for one element
LOST = 0.01  # an op or a sum that passes on less than this share has lost the gradient
SATURATING = (elementwise.sigmoid, elementwise.tanh, elementwise.softplus, reductions.softmax)
MULTIPLYING = (elementwise.multiply, products.matmul)
SELECTING = (
    *(elementwise.where, elementwise.clip, elementwise.maximum, elementwise.minimum),
    *(reductions.max, reductions.min, structure.gather, structure.concatenate),
)


def causes(record: Record, flows: list[Flow], faint: Any) -> Iterator[str]:
    """What weakened the gradient along `flows`. `faint` marks its zero or tiny elements.

    If they all are, look for a link that loses nearly all that it is given. If only some are, look
    for one that loses the matching elements.
    """
    whole = faint.all()
    for flow in flows:
        if not size(flow.upstream):
            continue  # it was lost before it came here
        if whole and _lost(size(flow.local), size(flow.upstream)):
            yield _in_the_rule(record, flow)
        elif not whole and _lines_up(flow, faint):
            yield _blocked(record, flow)
        elif whole and _lost(size(flow.contribution), size(flow.local)):
            yield (
                f"Terms cancel: {term(record.receiver(flow).name)} was broadcast in "
                f"{_op(record, flow)}, and the gradients of its copies, {numbers(flow.local)}, "
                f"add up to {numbers(flow.contribution)}."
            )
    for value in dict.fromkeys(map(record.receiver, flows)):
        if len(value.received) > 1 and _cancels(value, faint):
            yield _in_the_sum(record, value)


def _lost(after: Any, before: Any) -> Any:
    return after < LOST * before


def _op(record: Record, flow: Flow) -> str:
    definition = formulas.definition(record, flow.node)
    return f"{term(record[flow.node].name)} = {definition} at {site_of(flow.node)}"


def _response(flow: Flow) -> Any:
    """What the op itself does: its answer to a gradient near 1, with no pattern to cancel."""
    out = flow.node.out
    probe = np.ones(out.shape)
    if not (flow.node.op and flow.node.op.elementwise):
        probe += np.sin(np.arange(out.size)).reshape(out.shape) / 2
    return abs(apply_rule(flow.node, flow.position, probe))


def _flat(flow: Flow) -> Any:
    """The elements of the input to which the op passes nothing, or next to nothing."""
    node = flow.node
    if node.op is reductions.softmax:  # one class has all the probability
        peak = node.out.max(node.params["axis"], keepdims=True)
        return np.broadcast_to(peak > 1 - LOST, node.out.shape)
    if node.op is products.matmul:  # with magnitudes, so that nothing cancels by chance
        rule: Any = products.matmul.vjps
        response = rule[flow.position](np.ones(node.out.shape), node.out, *map(abs, node.operands))
    else:
        response = _response(flow)
    response = unbroadcast(response, flow.contribution.shape, node)
    if node.op in SATURATING:
        return response < LOST
    if node.op is products.matmul or (node.op and node.op.elementwise):
        return response <= TINY * response.max(initial=0, where=np.isfinite(response))
    return response == 0


def _units(flat: Any) -> Any:
    """Half of a healthy ReLU layer is off for any one row. A dead unit is off for every row."""
    return flat.all(axis=tuple(range(flat.ndim - 1)))


def _lines_up(flow: Flow, faint: Any) -> bool:
    """Whether the elements that this op holds back are among those that are faint in the end."""
    flat = _flat(flow)
    if flat.shape == faint.shape and 2 * (flat & faint).sum() > min(flat.sum(), faint.sum()):
        return True  # in a large array, a few would coincide by chance
    if flow.node.op is not elementwise.relu and flow.node.op not in SATURATING:
        return False
    units = _units(flat)  # each has a column of the weights, or a row if they are transposed
    return any(
        units.shape == columns.shape and (units & columns).any()
        for columns in (_units(faint), _units(faint.T))
    )


def _in_the_rule(record: Record, flow: Flow) -> str:
    """The op lost the gradient: because of its inputs, or because of how the gradient fell."""
    node: Any = flow.node
    passed, usual = size(flow.local) / size(flow.upstream), size(_response(flow)) / node.out.size
    if not node.op.elementwise and node.op not in SELECTING and _lost(passed, usual):
        return _by_its_rule("Terms cancel", record, flow)
    return _blocked(record, flow)


def _blocked(record: Record, flow: Flow) -> str:
    node, flat, op = flow.node, _flat(flow), _op(record, flow)
    name = term(record.receiver(flow).name)
    given = f"{name} = {numbers(node.operands[flow.position])}"
    share = f"{flat.sum():,} of its {count(flat.size, 'element')}"
    if flat.ndim > 1 and (units := _units(flat)).any():
        share += f" (in every row, at {units.sum():,} of its {count(units.size, 'column')})"

    if node.op is elementwise.relu:
        return (
            f"Dead ReLU: {op} passes nothing back where {name} is not above 0, which is at "
            f"{share}: {given}. Try a lower learning rate or other starting weights."
        )
    if node.op and node.op in SATURATING and flat.any():
        return (
            f"Saturated {node.op.name}: {op} is nearly flat at {share}: {given}. Scale the inputs "
            "or the starting weights down."
        )
    if node.op in SELECTING:
        return f"Not selected: {op} passes nothing back to {name} at {share}."
    if node.op in MULTIPLYING:
        other, factor = node.inputs[1 - flow.position], numbers(node.operands[1 - flow.position])
        if id(other) in record.values:
            factor = f"{term(record[other].name)} = {factor}"
        if getattr(other, "op", None) is elementwise.relu:
            factor += ", which is 0 where its ReLU is dead"
        where = f" That leaves {name} next to nothing at {share}." * bool(flat.any())
        return f"Zero or small factor: {op} multiplies the gradient by {factor}.{where}"
    return _by_its_rule("Zero or small slope", record, flow)


def _by_its_rule(cause: str, record: Record, flow: Flow) -> str:
    given = f"{term(record.receiver(flow).name)} = {numbers(flow.node.operands[flow.position])}"
    return (
        f"{cause}: {_op(record, flow)} has the rule {formulas.rule(record, flow)}. At {given}, it "
        f"turns {numbers(flow.upstream)} into {numbers(flow.contribution)}."
    )


def _cancels(value: Value, faint: Any) -> bool:
    gross = sum(abs(flow.contribution) for flow in value.received)
    if faint.all():
        return bool(_lost(size(value.grad), size(gross)))
    if value.grad.shape != faint.shape:
        return False
    cancelled = _lost(abs(value.grad), gross) & faint  # about one in a hundred does by chance
    return bool(cancelled.mean() > 0.1 or (cancelled & (value.grad == 0)).any())


def _in_the_sum(record: Record, value: Value) -> str:
    largest = sorted(value.received, key=lambda flow: -size(flow.contribution))
    parts = [f"{numbers(f.contribution)} from {term(record[f.node].name)}" for f in largest[:3]]
    parts += [f"{len(largest) - 3:,} more"] * (len(largest) > 3)
    total = numbers(value.grad)
    return f"Paths cancel: {term(value.name)} gets {' and '.join(parts)}, which add up to {total}."


def first_zeros(record: Record, path: list[Flow]) -> str:
    """Where zeros changed places, as in a reshape: go back to the op that made them."""
    for flow in reversed(path):
        if _flat(flow).any():
            return _blocked(record, flow)
        if np.all(flow.upstream):
            return _by_its_rule("Terms cancel", record, flow)
    return "The gradient that was given to explain has zeros of its own."


def fading(path: list[Flow], gradient: Any) -> str:
    """Where no one op is to blame: the kinds of op that shrink the gradient most along a path."""
    powers: dict[Any, list[float]] = defaultdict(list)  # of ten, since the product may underflow
    for flow in path:
        if (before := size(flow.upstream)) and (after := size(flow.contribution)):
            powers[flow.node.op].append(math.log10(after) - math.log10(before))
    worst = [op for op in sorted(powers, key=lambda op: sum(powers[op])) if sum(powers[op]) < -0.3]
    if parts := [
        f"{printable(op.name)} multiplies it by about {number(10 ** np.mean(powers[op]), 2)} "
        f"({count(len(powers[op]), 'time')})"
        for op in worst[:3]
    ]:
        return f"It vanishes little by little. Along the largest path, {', and '.join(parts)}."
    return (
        f"Spread thin: no op loses it, but it is shared among {count(gradient.size, 'element')}, "
        f"as by a mean. Their magnitudes add up to {number(size(gradient))}."
    )
