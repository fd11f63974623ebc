"""Fusion: give each statement its loops, and let it share them with the statements before it.

Two statements can share a loop if the second reads, in each turn, only what the first has finished
in that same turn. A long axis is also cut into blocks, whose loop goes outermost. So the forward
and the backward pass both run on a few hundred rows, while these are still in the cache.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...ops.op import Shape
from .statements import Buffer, Statement, View

BLOCK = 256  # rows
SHORT = 4  # elements; fewer than this are not worth a vector


class Range(NamedTuple):
    """What a loop counts. Only loops over equal ranges can be one."""

    length: int  # of the whole axis
    kind: Literal["blocks", "elements", "vectors"]
    in_block: bool = False  # whether it covers only the current block of the axis


@dataclass(eq=False)
class Loop:
    range: Range
    body: list["Loop | Statement"] = field(default_factory=list)
    axes: dict[Statement, int] = field(default_factory=dict)  # its statements, and their axes


Node = Loop | Statement


def longest(shape: Shape) -> int:
    return max(reversed(range(len(shape))), key=shape.__getitem__)


def blocked_axis(shape: Shape) -> int | None:
    return longest(shape) if max(shape, default=0) > 2 * BLOCK else None


def loops_of(statement: Statement) -> list[tuple[Range, int]]:
    """Each loop that the statement can share, outermost first, with the axis that it runs along."""
    target, shape = statement.target, statement.target.shape
    largest = max(statement.views, key=lambda view: view.size)  # the loops follow its order
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    axes.sort(key=lambda axis: -abs(largest.strides[axis]))
    rows = blocked_axis(shape)
    loops = [] if rows is None else [(Range(shape[rows], "blocks"), rows)]
    inner = None
    if statement.product_axis is not None:  # it keeps the loops over each matrix to itself
        axes = [axis for axis in axes if axis < len(shape) - 3 and axis != statement.product_axis]
    elif axes:
        dense = (axis for axis in axes if largest.strides[axis] == 1 and shape[axis] >= SHORT)
        inner = next(dense, longest(shape))
        axes.sort(key=lambda axis: axis == inner)
        if target.shift and target.shift.strides[inner]:
            inner = None  # two lanes of a vector could add to the same element
    for axis in axes:
        wanted = Range(shape[axis], "vectors" if axis == inner else "elements", axis == rows)
        loops.append((wanted, axis))
    return loops


def fuse(statements: Iterable[Statement]) -> list[Node]:
    top: list[Node] = []
    writers: dict[Buffer, list[Statement]] = {}
    for statement in statements:
        needs = [(w, view) for view in statement.reads for w in writers.get(view.buffer, ())]
        body = top
        for wanted, axis in loops_of(statement):
            loop = _loop_for(body, wanted, axis, needs)
            loop.axes[statement] = axis
            body = loop.body
        # Put it ahead of any last loops that it does not need, so that its readers can join those.
        at = len(body)
        while at and isinstance(body[at - 1], Loop) and not _is_needed(body[at - 1], needs):
            at -= 1
        body.insert(at, statement)
        writers.setdefault(statement.target.buffer, []).append(statement)
    return top


Needs = list[tuple[Statement, View]]  # each earlier statement, and what is read of its target


def holds(node: Node, statement: Statement) -> bool:
    return statement in node.axes if isinstance(node, Loop) else node is statement


def _is_needed(node: Node, needs: Needs) -> bool:
    return any(holds(node, writer) for writer, _ in needs)


def _loop_for(body: list[Node], wanted: Range, axis: int, needs: Needs) -> Loop:
    """The latest loop in `body` that a statement can join, or else a new one."""
    for node in reversed(body):
        if isinstance(node, Loop) and _can_join(node, wanted, axis, needs):
            return node
        if _is_needed(node, needs):
            break  # it cannot run before what it reads is written
    body.append(loop := Loop(wanted))
    return loop


def _can_join(loop: Loop, wanted: Range, axis: int, needs: Needs) -> bool:
    return loop.range == wanted and all(_in_step(loop, axis, *need) for need in needs)


def _in_step(loop: Loop, axis: int, writer: Statement, read: View) -> bool:
    """Whether each turn of the loop finishes just the elements that are read in that turn."""
    if writer not in loop.axes:
        return True
    written = writer.target
    same_elements = written.is_whole and read.is_whole and written.dims == read.dims
    return same_elements and written.strides[loop.axes[writer]] == read.strides[axis] != 0
