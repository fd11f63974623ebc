"""Give each array as little memory as it can do with, now that the loops are known.

An array that is written and read inside one loop need not have that loop's axis: each turn can use
the same memory again. Most arrays shrink to one block of rows, or to a single number.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from .array_layout import OK
from .fusion import BLOCK, Loop, Node, holds
from .statements import Buffer, Statement

LINE = 64  # bytes in a cache line


class Storage(NamedTuple):
    """What is left of a buffer."""

    size: int
    strides: dict[int, int]  # the new stride for each old one, where they differ
    scope: Sequence[Loop]  # the loops inside which it lives


class Memory:
    """Where each buffer of some fused statements lives. `shared` has those that outlive them."""

    def __init__(
        self, tree: list[Node], statements: Sequence[Statement], shared: Container[Buffer]
    ) -> None:
        self.storage: dict[Buffer, Storage] = {}
        self.variables = {OK}  # single numbers
        self.offsets: dict[Buffer, int] = {}  # where the other arrays start in one block of bytes
        self.passed: list[Buffer] = []  # what the caller makes: that block, and the shared ones
        self.totals: dict[Node, list[tuple[Buffer, str]]] = {}  # set before a node, and to what

        users: dict[Buffer, list[Statement]] = {}
        for statement in statements:
            for view in statement.views:
                users.setdefault(view.buffer, []).append(statement)
        users.pop(OK, None)
        times = {
            statement: time
            for time, node in enumerate(tree)
            for statement in (node.axes if isinstance(node, Loop) else [node])
        }
        lives = []
        for buffer, (first, *others) in users.items():
            path = _path([tree[times[first]]], first)
            storage = None if buffer in shared else _shrunk(first, others, path)
            self.storage[buffer] = storage = storage or Storage(buffer.size, {}, [])
            if buffer in shared:
                self.passed.append(buffer)
            elif storage.size == 1:
                self.variables.add(buffer)
            else:
                used = [times[user] for user in users[buffer]]
                lives.append((min(used), max(used), buffer))
            if first.reducer and first.target.buffer is buffer:
                nodes: list[Node] = [*path, first]
                starts = self.totals.setdefault(nodes[len(storage.scope)], [])
                starts.append((buffer, first.reducer.start))
        if lives:
            size = self.pack(sorted(lives, key=lambda life: life[0]))
            self.passed.append(Buffer("memory", np.dtype(np.uint8), (size + LINE,)))

    def pack(self, lives: list[tuple[int, int, Buffer]]) -> int:
        """Put each array in the first gap among those still in use. Returns the bytes needed.

        A life runs from the first outermost loop that uses the array to the last.
        """
        placed: list[tuple[int, int, int]] = []  # first byte, last byte + 1, end of life
        needed = 0
        for born, dies, buffer in lives:
            size = self.storage[buffer].size * buffer.dtype.itemsize
            size += -size % LINE
            placed, at = sorted(block for block in placed if block[2] >= born), 0
            for start, stop, _ in placed:
                if start - at >= size:
                    break
                at = stop
            self.offsets[buffer] = at
            placed.append((at, at + size, dies))
            needed = max(needed, at + size)
        return needed


def _path(body: list[Node], statement: Statement) -> list[Loop]:
    """The loops around a statement, outermost first."""
    node = next(node for node in body if holds(node, statement))
    return [node, *_path(node.body, statement)] if isinstance(node, Loop) else []


def _shrunk(writer: Statement, readers: list[Statement], path: list[Loop]) -> Storage | None:
    """None unless there are readers, and they all see the array as it was written."""
    target = writer.target
    views = [
        view for user in (writer, *readers) for view in user.views if view.buffer is target.buffer
    ]
    if not readers or not all(view.is_whole and view.dims == target.dims for view in views):
        return None
    scope = [loop for loop in path if all(reader in loop.axes for reader in readers)]
    lengths = dict(target.dims)
    for loop in scope:
        lengths[target.strides[loop.axes[writer]]] = BLOCK if loop.range.kind == "blocks" else 1
    strides, size = {}, 1
    for stride, length in lengths.items():
        strides[stride] = size
        size *= length
    return Storage(size, strides, scope)
