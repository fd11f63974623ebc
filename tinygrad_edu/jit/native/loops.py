"""Print fused loops as Python for Numba."""

import ast
import itertools
from collections.abc import Container, Sequence

from .formulas import ELEMENTARY
from .fuse import NARROW, Loop, Node, block_size, fuse
from .memory import Memory, stored_as
from .statements import BOOL, FLOAT64, INT, Buffer, Statement, View

COUNTERS = ("i", "j", "k", *(f"i{depth}" for depth in range(3, 66)))
RESERVED = (*COUNTERS, "r", "start", "rows", "ok", "span")
SPAN = Buffer("span", INT, (2,))

Counters = dict[Loop, str]  # the loops around some code, and the code for each one's count


class Function:
    """`source` takes the buffers in `parameters`, and returns whether the checks passed.

    `shared` has the buffers that outlive it. If `spanned`, it takes only the rows within SPAN.
    """

    def __init__(
        self, name: str, statements: Sequence[Statement], shared: Container[Buffer], spanned: bool
    ) -> None:
        self.name, self.spanned = name, spanned
        tree = fuse(statements)
        self.memory = memory = Memory(tree, statements, shared)
        self.parameters = {SPAN: SPAN.size, **memory.passed} if spanned else memory.passed
        self.parts = itertools.count(1)
        header = f"def {name}({', '.join(buffer.name for buffer in self.parameters)}):"
        arrays = [f"{x.name} = scratch({stored_as(x)}, {size})" for x, size in memory.stack.items()]
        body = _indented(["ok = True", *arrays, *self.lines(tree, [{}]), "return ok"])
        self.source = ast.unparse(ast.parse("\n".join([header, *body])))  # to drop idle brackets

    def starts(self, node: Node) -> list[str]:
        """Set the totals that begin here to 0, or to whatever stands for no terms."""
        lines = []
        for statement in self.memory.totals.get(node, ()):
            assert statement.reducer is not None
            total, start = statement.target.buffer, statement.reducer.start
            if total in self.memory.variables:
                lines.append(f"{total.name} = {start}")
            else:
                lines.append(f"fill({total.name}, {self.memory.storage[total].size}, {start})")
        return lines

    def lines(self, body: list[Node], turns: list[Counters]) -> list[str]:
        """The code of `body`. There are several turns only where it is nothing but one loop."""
        lines: list[str] = []
        for node in body:
            lines += self.starts(node)
            if isinstance(node, Statement):
                lines.append(self.assignment(node, turns[0]))
            elif node.range.role in ("vector", "serial"):
                lines += self.innermost(node, turns)
            else:
                lines += self.outer(node, turns)
        return lines

    def outer(self, loop: Loop, turns: list[Counters]) -> list[str]:
        counter, length = _counter(loop, turns[0]), loop.range.length

        def body(*counts: str) -> list[str]:
            return self.lines(loop.body, [{**at, loop: count} for at in turns for count in counts])

        if loop.range.part == "blocks":
            block = block_size(length)
            rows = [f"rows = minimum({block}, {length} - start)"] if length % block else []
            span = "span[0], span[1]" if self.spanned else f"0, {length}"
            return _for(counter, f"{span}, {block}", rows + body(counter))
        count, at_once = _count(loop), _turns_at_once(loop)
        if at_once == 1 or self.starts(loop.body[0]):
            return _for(counter, count, body(counter))
        if at_once == count:
            return body(*map(str, range(at_once)))
        together = body(counter, *(f"({counter} + {turn})" for turn in range(1, at_once)))
        most = count - count % at_once if isinstance(count, int) else f"rows & -{at_once}"
        rest = _for(counter, f"{most}, {count}", body(counter)) if most != count else []
        return _for(counter, f"0, {most}, {at_once}", together) + rest

    def innermost(self, loop: Loop, turns: list[Counters]) -> list[str]:
        """The loop, doing the work of one or more turns of the loop around it."""
        counter = _counter(loop, turns[0])
        before, after = [], []
        body: list[str] = []
        for around in turns:
            inside = {**around, loop: counter}
            for statement in loop.axes:
                target, reducer = statement.target, statement.reducer
                body += self.starts(statement)
                moves = target.strides[loop.axes[statement]] or target.shift
                if not reducer or moves or target.buffer in self.memory.variables:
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
        is_byte = view.buffer.dtype == BOOL and view.buffer not in self.memory.variables
        return f"({element} != 0)" if is_byte else element

    def element(self, view: View, statement: Statement, at: Counters) -> str:
        if view.buffer in self.memory.variables:
            return view.buffer.name
        storage = self.memory.storage[view.buffer]
        offset, terms = view.offset, []
        for loop, counter in at.items():
            stride = view.strides[loop.axes[statement]]
            if not stride or loop in storage.scope:
                continue
            stride = storage.strides.get(stride, stride)
            if counter.isdigit():
                offset += int(counter) * stride
            else:
                terms.append(counter if stride == 1 else f"{counter} * {stride}")
        if view.shift:
            terms.append(self.element(view.shift, statement, at))
        if offset or not terms:
            terms.append(str(offset))
        return f"{view.buffer.name}[{' + '.join(terms)}]"


def _indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def _for(counter: str, bounds: int | str, body: list[str]) -> list[str]:
    return [f"for {counter} in range({bounds}):", *_indented(body)]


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
    if loop.range.role != "tile" and not _is_light_product(loop.body):
        return 1
    choices = (4, 5, 3) if loop.range.role == "tile" else (8, 7, 6, 5, 4, 3)
    length = block_size(loop.range.length) if loop.range.part == "in a block" else loop.range.length
    return next((n for n in choices if length % n == 0), min(length, 4))


def _is_light_product(body: list[Node]) -> bool:
    """Whether it is one loop with a matrix product, and little else that would be repeated."""
    inner, *others = body
    if others or isinstance(inner, Statement) or inner.range.role != "vector":
        return False
    light = len(inner.axes) <= 2 and all(statement.formula.ops <= 2 for statement in inner.axes)
    return light and any(statement.product_axis is not None for statement in inner.axes)


def _vectors_at_once(loop: Loop, turns: int) -> int:
    """A long chain of arithmetic leaves the processor idle, unless it has others to work on."""
    count, formulas = _count(loop), [statement.formula for statement in loop.axes]
    chains = [x.dtype for x in formulas for name in ELEMENTARY if f"{name}(" in x.code]
    if (isinstance(count, int) and count < 2 * NARROW) or len(chains) > 6 or turns > 8:
        return 1  # there are no others, or no registers for them
    return 4 if FLOAT64 in chains else 2
