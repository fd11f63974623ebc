"""Print fused loops as Python for Numba, with as little memory for each array as it can do with.

An array that is written and read inside one loop need not have that loop's axis: each turn can use
the same memory again. Most arrays shrink to one block of rows, or to a single number.
"""

import ast
import itertools
from collections.abc import Container, Sequence
from typing import NamedTuple

from .builder import OK
from .formulas import ELEMENTARY
from .fuse import Loop, Node, block_size, fuse, holds
from .statements import BOOL, FLOAT64, Buffer, Statement, View

LINE = 16  # elements that fill one cache line, or two
STACK_BYTES = 256 * 1024  # a small part of any thread's stack
COUNTERS = ("i", "j", "k", *(f"i{depth}" for depth in range(3, 66)))
RESERVED = (*COUNTERS, "r", "start", "rows", "ok")


class Storage(NamedTuple):
    """What is left of a buffer."""

    size: int
    strides: dict[int, int]  # the new stride for each old one, where they differ
    scope: Sequence[Loop]  # the loops inside which it lives


Counters = dict[Loop, str]  # the loops around some code, and the code for each one's count


class Function:
    """`parameters` has the buffers that the caller must pass, with their sizes."""

    def __init__(self, name: str, statements: Sequence[Statement], shared: Container[Buffer]):
        self.name = name
        tree = fuse(statements)
        self.storage: dict[Buffer, Storage] = {}
        self.parameters: dict[Buffer, int] = {}
        self.variables = {OK}
        self.preludes: dict[Node, list[str]] = {}
        self.scratch: list[str] = []
        self.stack = 0
        self.parts = itertools.count(1)
        users: dict[Buffer, list[Statement]] = {}
        for statement in statements:
            for view in statement.views:
                users.setdefault(view.buffer, []).append(statement)
        for buffer, using in users.items():
            if buffer is not OK:
                self.allocate(buffer, using, _path(tree, using[0]), buffer in shared)
        header = f"def {name}({', '.join(buffer.name for buffer in self.parameters)}):"
        lines = [
            header,
            *_indented(["ok = True", *self.scratch, *self.lines(tree, [{}]), "return ok"]),
        ]
        self.source = ast.unparse(ast.parse("\n".join(lines)))  # without needless brackets

    def allocate(
        self, buffer: Buffer, users: list[Statement], path: list[Loop], shared: bool
    ) -> None:
        """`path` is the loops around the first user, which writes the buffer unless Python did."""
        first, name = users[0], buffer.name
        readers = {user for user in users if user.target.buffer is not buffer}
        views = [view for user in users for view in user.views if view.buffer is buffer]
        storage = Storage(buffer.size, {}, [])
        if readers and not shared and all(v.is_whole and v.dims == views[0].dims for v in views):
            storage = _shrink(first, [loop for loop in path if readers <= loop.axes.keys()])
        self.storage[buffer] = storage

        size = storage.size * buffer.dtype.itemsize
        if storage.size == 1 and not shared:
            self.variables.add(buffer)
        elif shared or self.stack + size > STACK_BYTES:
            self.parameters[buffer] = storage.size
        else:
            self.stack += size
            self.scratch.append(f"{name} = scratch({stored_as(buffer)}, {storage.size})")

        if first.reducer and first not in readers:
            start = first.reducer.start
            line = (
                f"{name} = {start}"
                if buffer in self.variables
                else f"fill({name}, {storage.size}, {start})"
            )
            nodes: list[Node] = [*path, first]
            self.preludes.setdefault(nodes[len(storage.scope)], []).append(line)

    def lines(self, body: list[Node], turns: list[Counters]) -> list[str]:
        """The code of `body`. There are several turns only where it is nothing but one loop."""
        lines: list[str] = []
        for node in body:
            lines += self.preludes.get(node, ())
            if isinstance(node, Statement):
                lines.append(self.assignment(node, turns[0]))
            elif node.range.role in ("vector", "serial"):
                lines += self.innermost(node, turns)
            else:
                lines += self.outer(node, turns)
        return lines

    def outer(self, loop: Loop, turns: list[Counters]) -> list[str]:
        counter, length = _counter(loop, turns[0]), loop.range.length

        def body(at_once: int) -> list[str]:
            counts = [counter, *(f"({counter} + {turn})" for turn in range(1, at_once))]
            return self.lines(loop.body, [{**at, loop: count} for at in turns for count in counts])

        if loop.range.part == "blocks":
            block = block_size(length)
            rows = [f"rows = minimum({block}, {length} - start)"] if length % block else []
            return _for(counter, f"0, {length}, {block}", rows + body(1))
        count, at_once = _count(loop), _turns_at_once(loop)
        if at_once == 1 or self.preludes.get(loop.body[0]):
            return _for(counter, count, body(1))
        most = count - count % at_once if isinstance(count, int) else f"rows & -{at_once}"
        rest = _for(counter, f"{most}, {count}", body(1)) if most != count else []
        return _for(counter, f"0, {most}, {at_once}", body(at_once)) + rest

    def innermost(self, loop: Loop, turns: list[Counters]) -> list[str]:
        """The loop, doing the work of one or more turns of the loop around it."""
        counter = _counter(loop, turns[0])
        before, after = [], []
        body: list[str] = []
        for around in turns:
            inside = {**around, loop: counter}
            for statement in loop.axes:
                target, reducer = statement.target, statement.reducer
                body += self.preludes.get(statement, ())
                moves = target.strides[loop.axes[statement]] or target.shift
                if not reducer or moves or target.buffer in self.variables:
                    body.append(self.assignment(statement, inside))
                    continue
                # A total along this loop gathers in a register, and goes to memory at the end.
                part = f"_{next(self.parts)}"
                before.append(f"{part} = {reducer.start}")
                body.append(f"{part} = {reducer.code.format(part, self.code(statement, inside))}")
                after.append(self.assignment(statement, inside, part))
        body.append(f"interleave({_vectors_at_once(loop, len(turns))})")
        return [*before, *_for(counter, _count(loop), body), *after]

    def code(self, statement: Statement, at: Counters) -> str:
        loads = [self.load(view, statement, at) for view in statement.formula.views]
        return f"({statement.formula.code.format(*loads)})"

    def assignment(self, statement: Statement, at: Counters, code: str | None = None) -> str:
        code = code or self.code(statement, at)
        if statement.reducer:
            code = statement.reducer.code.format(self.load(statement.target, statement, at), code)
        return f"{self.element(statement.target, statement, at)} = {code}"

    def load(self, view: View, statement: Statement, at: Counters) -> str:
        element = self.element(view, statement, at)
        is_byte = view.buffer.dtype == BOOL and view.buffer not in self.variables
        return f"({element} != 0)" if is_byte else element

    def element(self, view: View, statement: Statement, at: Counters) -> str:
        if view.buffer in self.variables:
            return view.buffer.name
        storage = self.storage[view.buffer]
        terms = [str(view.offset)] * bool(view.offset)
        for loop, counter in at.items():
            stride = view.strides[loop.axes[statement]]
            if stride and loop not in storage.scope:
                stride = storage.strides.get(stride, stride)
                terms.append(counter if stride == 1 else f"{counter} * {stride}")
        if view.shift:
            terms.append(self.element(view.shift, statement, at))
        return f"{view.buffer.name}[{' + '.join(terms) or 0}]"


def stored_as(buffer: Buffer) -> str:
    return "uint8" if buffer.dtype == BOOL else buffer.dtype.name


def _indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def _for(counter: str, bounds: int | str, body: list[str]) -> list[str]:
    return [f"for {counter} in range({bounds}):", *_indented(body)]


def _path(body: list[Node], statement: Statement) -> list[Loop]:
    """The loops around a statement, outermost first."""
    node = next(node for node in body if holds(node, statement))
    return [node, *_path(node.body, statement)] if isinstance(node, Loop) else []


def _counter(loop: Loop, around: Counters) -> str:
    depth = sum(outer.range.part == "whole" for outer in around)
    return {"blocks": "start", "in a block": "r", "whole": COUNTERS[depth]}[loop.range.part]


def _count(loop: Loop) -> int | str:
    length, part, _ = loop.range
    block = block_size(length)
    return length if part == "whole" else "rows" if length % block else block


def _turns_at_once(loop: Loop) -> int:
    """Around a matrix product's innermost loop, several: what they share is then loaded once.

    A tile of 4 × 4 turns loads 8 vectors for its 16 multiplications, in place of 32.
    """
    inner, *others = loop.body
    if loop.range.role == "tile":
        choices = [4, 5, 3]
    elif (
        not others
        and isinstance(inner, Loop)
        and inner.range.role == "vector"
        and _only_products(inner)
    ):
        choices = [8, 7, 6, 5, 4, 3]
    else:
        return 1
    length = block_size(loop.range.length) if loop.range.part == "in a block" else loop.range.length
    return next((n for n in choices if length % n == 0), min(length, 4))


def _only_products(loop: Loop) -> bool:
    """Whether it has a matrix product, and little else that would have to be repeated."""
    light = len(loop.axes) <= 2 and all(statement.formula.ops <= 2 for statement in loop.axes)
    return light and any(statement.product_axis is not None for statement in loop.axes)


def _vectors_at_once(loop: Loop, turns: int) -> int:
    """A long chain of arithmetic leaves the processor idle, unless it has others to work on."""
    count, formulas = _count(loop), [statement.formula for statement in loop.axes]
    chains = [x.dtype for x in formulas for name in ELEMENTARY if f"{name}(" in x.code]
    if (isinstance(count, int) and count < 2 * LINE) or len(chains) > 6 or turns > 8:
        return 1  # there are no others, or no registers for them
    return 4 if FLOAT64 in chains else 2


def _shrink(writer: Statement, scope: Sequence[Loop]) -> Storage:
    lengths = dict(writer.target.dims)
    for loop in scope:
        length, part, _ = loop.range
        stride = writer.target.strides[loop.axes[writer]]
        lengths[stride] = block_size(length) if part == "blocks" else 1
    strides, size = {}, 1
    for stride, length in lengths.items():
        if size > 2 * LINE:
            size += -size % LINE  # so that each run starts a cache line
        strides[stride] = size
        size *= length
    return Storage(size, strides, scope)
