"""Give each array as little memory as it can do with, now that the loops are known.

An array that is written and read inside one loop need not have that loop's axis: each turn can use
the same memory again. Most arrays shrink to one block of rows, or to a single number.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from .builder import OK
from .fuse import Loop, Node, block_size, holds
from .statements import BOOL, Buffer, Statement

LINE = 16  # elements that fill one cache line, or two
STACK_BYTES = 256 * 1024  # a small part of a thread's stack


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
        self.stack: dict[Buffer, int] = {}  # small arrays, and their sizes
        self.passed: dict[Buffer, int] = {}  # the rest, which the caller makes
        self.totals: dict[Node, list[Statement]] = {}  # the reductions that start before a node

        users: dict[Buffer, list[Statement]] = {}
        for statement in statements:
            for view in statement.views:
                users.setdefault(view.buffer, []).append(statement)
        users.pop(OK, None)
        room = STACK_BYTES
        for buffer, (first, *others) in users.items():
            path = _path(tree, first)
            storage = Storage(buffer.size, {}, [])
            if buffer not in shared:
                storage = _shrunk(first, others, path) or storage
            self.storage[buffer] = storage
            if buffer in shared or storage.size * buffer.dtype.itemsize > room:
                self.passed[buffer] = storage.size
            elif storage.size == 1:
                self.variables.add(buffer)
            else:
                self.stack[buffer] = storage.size
                room -= storage.size * buffer.dtype.itemsize
            if first.reducer and first.target.buffer is buffer:
                nodes: list[Node] = [*path, first]
                self.totals.setdefault(nodes[len(storage.scope)], []).append(first)


def stored_as(buffer: Buffer) -> str:
    return "uint8" if buffer.dtype == BOOL else buffer.dtype.name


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
        length, part, _ = loop.range
        lengths[target.strides[loop.axes[writer]]] = block_size(length) if part == "blocks" else 1
    strides, size = {}, 1
    for stride, length in lengths.items():
        if size > 2 * LINE:
            size += -size % LINE  # so that each run starts a cache line
        strides[stride] = size
        size *= length
    return Storage(size, strides, scope)
