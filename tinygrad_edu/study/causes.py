"""Find where a gradient was lost on its way to a tensor, and say how."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.graph import Flow, apply_rule, unbroadcast
from ..ops import elementwise, products, reductions, structure
from . import formulas
from .formulas import term
from .paths import size
from .record import Record, Value
from .steps import site_of
from .text import count, number, numbers, printable

LOST = 0.01  # an op or a sum that passes on less than this share has lost the gradient
SATURATING = (elementwise.sigmoid, elementwise.tanh, elementwise.softplus, reductions.softmax)
MULTIPLYING = (elementwise.multiply, products.matmul)
SELECTING = (
    *(elementwise.where, elementwise.clip, elementwise.maximum, elementwise.minimum),
    *(reductions.max, reductions.min, structure.gather, structure.concatenate),
)


def causes(record: Record, flows: list[Flow], faint: Any) -> Iterator[str]:
    """What weakened the gradient along `flows`. `faint` marks its zero or tiny elements."""
    for flow in flows:
        if not size(flow.upstream):
            continue  # it was lost before it came here
        if cause := _in_the_rule(record, flow, faint):
            yield cause
        elif _lost(size(flow.contribution), size(flow.local)):
            yield (
                f"Terms cancel: {term(record.receiver(flow).name)} was broadcast in "
                f"{_op(record, flow)}, and the gradients of its copies, {numbers(flow.local)}, "
                f"add up to {numbers(flow.contribution)}."
            )
    for value in dict.fromkeys(map(record.receiver, flows)):
        if len(value.received) > 1 and (cause := _in_the_sum(record, value, faint)):
            yield cause


def _lost(after: Any, before: Any) -> Any:
    return after < LOST * before


def _explains(lost: Any, faint: Any) -> bool:
    """Whether elements that were lost on the way line up with those that are faint in the end."""
    return bool(lost.shape == faint.shape and (lost & faint).any())


def _op(record: Record, flow: Flow) -> str:
    definition = formulas.definition(record, flow.node)
    return f"{term(record[flow.node].name)} = {definition} at {site_of(flow.node)}"


def _in_the_rule(record: Record, flow: Flow, faint: Any) -> str | None:
    node: Any = flow.node
    operand, name = node.operands[flow.position], term(record.receiver(flow).name)
    wholly = _lost(size(flow.local), size(flow.upstream))
    if not wholly and faint.all() and node.op is not elementwise.relu and node.op not in SATURATING:
        return None

    # The rule's answer to a gradient with no zeros and no pattern shows what the op itself does.
    probe = 1 + np.sin(np.arange(node.out.size)).reshape(node.out.shape) / 2
    slope = abs(apply_rule(node, flow.position, probe))
    flat = slope < LOST if node.op in SATURATING else slope == 0
    if node.op is elementwise.relu or node.op in SATURATING:
        # Half of a healthy ReLU layer is off for any one row. A dead unit is off for every row.
        units = flat.all(axis=tuple(range(flat.ndim - 1)))
        if not (wholly or units.any()):
            return None
        share = f"{flat.sum():,} of its {count(flat.size, 'element')}"
        if flat.ndim > 1:
            share += f", and in every row for {units.sum():,} of its {count(units.size, 'unit')}"
        if node.op is elementwise.relu:
            return (
                f"Dead ReLU: {_op(record, flow)} passes nothing back where {name} is not above 0. "
                f"That is so for {share}: {name} = {numbers(operand)}. Try a lower learning rate "
                "or other starting weights."
            )
        if flat.any():
            return (
                f"Saturated {node.op.name}: {_op(record, flow)} is nearly flat at {share}: "
                f"{name} = {numbers(operand)}. Scale the inputs or the starting weights down."
            )

    blocked = unbroadcast(slope, operand.shape, node) == 0
    if not (wholly or _explains(blocked, faint)):
        return None
    if node.op in SELECTING:
        what = f"{blocked.sum():,} of the {count(blocked.size, 'element')} of {name}"
        what = "the elements whose gradient matters" if wholly and not blocked.all() else what
        return f"Not selected: {_op(record, flow)} leaves out {what}, which get nothing back."
    if wholly and not node.op.elementwise and not _lost(size(slope), size(probe)):
        cause = "Terms cancel or vanish"
    elif node.op in MULTIPLYING:
        other = node.inputs[1 - flow.position]
        factor = numbers(node.operands[1 - flow.position])
        factor = f"{term(record[other].name)} = {factor}" if id(other) in record.values else factor
        return f"Zero or small factor: {_op(record, flow)} multiplies the gradient by {factor}."
    else:
        cause = "Zero or small slope"
    return (
        f"{cause}: {_op(record, flow)} has the rule {formulas.rule(record, flow)}. At {name} = "
        f"{numbers(operand)}, it turns {numbers(flow.upstream)} into {numbers(flow.contribution)}."
    )


def _in_the_sum(record: Record, value: Value, faint: Any) -> str | None:
    gross = sum(abs(flow.contribution) for flow in value.received)
    if not (
        _lost(size(value.grad), size(gross)) or _explains(_lost(abs(value.grad), gross), faint)
    ):
        return None
    largest = sorted(value.received, key=lambda flow: -size(flow.contribution))
    parts = [f"{numbers(f.contribution)} from {term(record[f.node].name)}" for f in largest[:3]]
    parts += [f"{len(largest) - 3:,} more"] * (len(largest) > 3)
    total = numbers(value.grad)
    return f"Paths cancel: {term(value.name)} gets {' and '.join(parts)}, which add up to {total}."


def fading(path: list[Flow]) -> Iterator[str]:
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
        yield f"It vanishes little by little. Along the largest path, {', and '.join(parts)}."
