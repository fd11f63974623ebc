"""Fusion: give each statement its loops, and let it share them with the statements before it.

Two statements can share a loop if the second reads, in each turn, only what the first has finished
in that same turn. A long axis is also cut into blocks, whose loop goes outermost. So the forward
and the backward pass both run on a few hundred rows, while these are still in the cache.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...ops.op import Shape
from .statements import Buffer, Statement, View

NARROW, WIDE = 16, 128  # a loop this long is just worth vectorising, and gains all that it can
BLOCK = 256  # rows
TILED = 128  # a matrix product with this many turns of its two outer loops is worked in tiles

Part = Literal["whole", "blocks", "in a block"]
# An innermost loop is vectorised, unless it writes by index. Tiles are not shared.
Role = Literal["outer", "tile", "vector", "serial"]


class Range(NamedTuple):
    """What a loop counts. Only loops over equal ranges can be one."""

    length: int
    part: Part
    role: Role


@dataclass(eq=False)
class Loop:
    range: Range
    body: list["Loop | Statement"] = field(default_factory=list)
    axes: dict[Statement, int] = field(default_factory=dict)  # its statements, and their axes


Node = Loop | Statement


def longest(shape: Shape) -> int:
    return max(reversed(range(len(shape))), key=shape.__getitem__)


def block_size(length: int) -> int:
    """One that leaves no rows over, if there is one: a loop of a fixed length is simpler."""
    sizes = sorted(range(BLOCK // 2, BLOCK * 3 // 2 + 1, 32), key=lambda size: abs(size - BLOCK))
    return next((size for size in sizes if length % size == 0), BLOCK)


def _largest(statement: Statement) -> View:
    return max(statement.views, key=lambda view: view.size)


def inner_axis(statement: Statement) -> int:
    """The axis to vectorise: that along which the most data lies, unless it is short."""
    shape, largest = statement.target.shape, _largest(statement)
    # The more often each element is used, the more it pays to copy it into another order.
    uses = math.prod(shape) // largest.size
    enough = min(NARROW * uses, WIDE, max(shape))
    fastest = [axis for axis, stride in enumerate(largest.strides) if stride == 1]
    return fastest[0] if fastest and shape[fastest[0]] >= enough else longest(shape)


def loops_of(statement: Statement) -> list[tuple[Range, int]]:
    """Each loop that the statement needs, outermost first, with the axis that it runs along."""
    shape, strides = statement.target.shape, _largest(statement).strides
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    if not axes:
        return []
    inner = inner_axis(statement) if statement.product_axis is None else statement.product_axis
    axes.sort(key=lambda axis: (axis == inner, -abs(strides[axis])))
    roles: dict[int, Role] = {inner: "serial" if statement.target.shift else "vector"}
    if statement.product_axis is not None and len(axes) >= 3:
        height, width = shape[axes[-3]], shape[axes[-2]]
        if height * width >= TILED and min(height, width) > 2:
            roles[axes[-3]] = roles[axes[-2]] = "tile"
    rows = longest(shape) if max(shape) > 2 * BLOCK else None
    loops = [] if rows is None else [(Range(shape[rows], "blocks", "outer"), rows)]
    for axis in axes:
        part: Part = "in a block" if axis == rows else "whole"
        loops.append((Range(shape[axis], part, roles.get(axis, "outer")), axis))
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
        _insert(body, _last_needed(body, needs), statement)
        writers.setdefault(statement.target.buffer, []).append(statement)
    return top


Needs = list[tuple[Statement, View]]  # each earlier statement, and what is read of its target


def holds(node: Node, statement: Statement) -> bool:
    return statement in node.axes if isinstance(node, Loop) else node is statement


def _last_needed(body: list[Node], needs: Needs) -> int:
    found = (i for i in reversed(range(len(body))) if any(holds(body[i], w) for w, _ in needs))
    return next(found, -1)


def _loop_for(body: list[Node], wanted: Range, axis: int, needs: Needs) -> Loop:
    """The earliest loop in `body` that a statement can join, or else a new one."""
    last = _last_needed(body, needs)
    for i, node in enumerate(body):
        if isinstance(node, Loop) and i >= last:
            if (
                node.range == wanted
                and wanted.role != "tile"
                and all(_in_step(node, axis, *need) for need in needs)
            ):
                return node
            if i > last and node.range.part == "blocks" and wanted.part != "blocks":
                break  # small work stays ahead of a pass over the data, which may yet need it
    _insert(body, last, loop := Loop(wanted))
    return loop


def _insert(body: list[Node], last: int, node: Node) -> None:
    """Ahead of every loop after body[last], so that what needs the node can still join those."""
    loops = (i for i in range(last + 1, len(body)) if isinstance(body[i], Loop))
    body.insert(next(loops, len(body)), node)


def _in_step(loop: Loop, axis: int, writer: Statement, read: View) -> bool:
    """Whether each turn of the loop finishes just the elements that are read in that turn."""
    if writer not in loop.axes:
        return True
    written = writer.target
    same_elements = written.is_whole and read.is_whole and written.dims == read.dims
    return same_elements and written.strides[loop.axes[writer]] == read.strides[axis] != 0
