"""Print fused loops as Python, with the vectors and the tiles that suit this processor."""

import ast
import itertools
import math
from collections.abc import Container, Iterable, Sequence

from . import loader
from .element_code import math_calls
from .fusion import BLOCK, Loop, Node, fuse
from .memory import Memory
from .statements import INT, Buffer, DType, Statement, View

COUNTERS = ("i", "j", "k", *(f"i{depth}" for depth in range(3, 66)))
RESERVED = (*COUNTERS, "start", "ok", "span", "memory")
SPAN = Buffer("span", INT, (2,))  # the rows that one thread takes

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
        self.parameters = [SPAN] * spanned + memory.passed
        self.rows = 0  # in the block that is being printed
        self.names = (f"_{n}" for n in itertools.count(1))
        header = f"def {name}({', '.join(f'{x.name}: {x.dtype}' for x in self.parameters)}):"
        arrays = [f"{x.name}: {x.dtype} = memory[{at}:]" for x, at in memory.offsets.items()]
        body = _indented([*arrays, "ok = True", *self.lines(tree, {}), "return ok"])
        self.source = ast.unparse(ast.parse("\n".join([header, *body])))  # to drop idle brackets

    def lines(self, body: list[Node], at: Counters) -> list[str]:
        lines: list[str] = []
        for node in body:
            lines += self.starts(node, at)
            if isinstance(node, Statement) and node.product_axis is not None:
                lines += self.product(node, node.product_axis, at)
            elif isinstance(node, Statement):
                lines.append(self.assignment(node, at))
            elif node.range.kind == "blocks":
                lines += self.blocks(node)
            elif node.range.kind == "vectors":
                lines += self.vectors(node, at)
            else:
                counter = COUNTERS[len(at)]
                inside = self.lines(node.body, at | {node: counter})
                lines += _for(counter, f"range({self.turns(node)})", inside)
        return lines

    def turns(self, loop: Loop) -> int:
        return self.rows if loop.range.in_block else loop.range.length

    def starts(self, node: Node, at: Counters) -> list[str]:
        """Set the totals that begin here to 0, or to whatever stands for no terms."""
        lines = []
        for total, start in self.memory.totals.get(node, ()):
            if total in self.memory.variables:
                lines.append(f"{total.name} = {start}")
                continue
            i, size = COUNTERS[len(at)], self.memory.storage[total].size
            for piece in _pieces(size, 2 * _lanes([total.dtype])):
                lines += _for(i, _vectors(*piece), [f"{total.name}[{i}] = {start}"])
        return lines

    def blocks(self, loop: Loop) -> list[str]:
        lines = []
        for start, stop, self.rows in _pieces(loop.range.length, BLOCK):
            bounds = f"{start}, {stop}"
            if self.spanned:
                bounds = f"maximum({start}, span[0]), minimum({stop}, span[1])"
            inside = self.lines(loop.body, {loop: "start"})
            lines += _for("start", f"range({bounds}, {self.rows})", inside)
        return lines

    def vectors(self, loop: Loop, around: Counters) -> list[str]:
        """An innermost loop. A total along it gathers in a register, and is stored at the end."""
        counter = COUNTERS[len(around)]
        at = around | {loop: counter}
        before, body, after = [], [], []
        for statement, axis in loop.axes.items():
            target, reducer = statement.target, statement.reducer
            body += self.starts(statement, at)
            if not reducer or target.strides[axis] or target.buffer in self.memory.variables:
                body.append(self.assignment(statement, at))
                continue
            part = next(self.names)
            before.append(f"{part} = {reducer.start}")
            body.append(f"{part} = {reducer.code.format(part, self.code(statement, at))}")
            after.append(self.assignment(statement, at, part))
        pieces = _pieces(self.turns(loop), _width(loop))
        loops = [line for piece in pieces for line in _for(counter, _vectors(*piece), body)]
        return before + loops + after

    def product(self, statement: Statement, along: int, at: Counters) -> list[str]:
        """A matrix product, in tiles of the result whose totals all stay in registers.

        A tile of 4 rows by 4 vectors needs 8 loads for its 16 multiplications, in place of 32.
        """
        shape, dtype = statement.target.shape, statement.formula.dtype
        *_, rows, columns, shared = range(len(shape))
        tiled = [axis for axis in (rows, columns) if axis != along and shape[axis] > 1]
        order = [*([] if along == shared else [along]), *tiled, shared]
        blocked = [loop.axes[statement] for loop in at if loop.range.kind == "blocks"]
        lengths = {axis: self.rows if axis in blocked else shape[axis] for axis in order}
        steps = {shared: 1} | _tile(lengths, tiled, along, _lanes([dtype]))

        def nest(depth: int, tile: list[dict[int, str]], totals: list[str]) -> list[str]:
            """The loops from order[depth] inwards. `tile` has the indices of each of its totals."""
            if depth == len(order):
                terms = (self.code(statement, at, indices) for indices in tile)
                return [f"{t} = add({t}, {term})" for t, term in zip(totals, terms, strict=True)]
            axis, i, lines = order[depth], COUNTERS[len(at) + depth], []
            totals = [next(self.names) for _ in tile] if axis == shared else []
            for start, stop, step in _pieces(lengths[axis], steps[axis]):
                turns = [f"({i} + {n})" if n else i for n in range(1 if axis == along else step)]
                inside = nest(depth + 1, [x | {axis: n} for x in tile for n in turns], totals)
                bounds = (_vectors if axis == along else _range)(start, stop, step)
                lines += _for(i, bounds, inside)
            cast = "{}" if statement.target.buffer.dtype == dtype else "float64({})"
            pairs = zip(totals, tile, strict=False)
            stores = [self.assignment(statement, at, cast.format(t), x) for t, x in pairs]
            return [f"{t} = {dtype}(0)" for t in totals] + lines + stores

        return nest(0, [{}], [])

    # In the rest, `tile` has the index along each axis that a matrix product loops over by itself.

    def code(self, statement: Statement, at: Counters, tile: dict[int, str] | None = None) -> str:
        loads = [self.element(view, statement, at, tile) for view in statement.formula.views]
        return f"({statement.formula.code.format(*loads)})"

    def assignment(
        self, statement: Statement, at: Counters, code: str = "", tile: dict[int, str] | None = None
    ) -> str:
        target = self.element(statement.target, statement, at, tile)
        code = code or self.code(statement, at)
        if statement.reducer:
            code = statement.reducer.code.format(target, code)
        return f"{target} = {code}"

    def element(
        self, view: View, statement: Statement, at: Counters, tile: dict[int, str] | None = None
    ) -> str:
        if view.buffer in self.memory.variables:
            return view.buffer.name
        storage = self.memory.storage[view.buffer]
        counters = [
            (loop.axes[statement], i) for loop, i in at.items() if loop not in storage.scope
        ]
        terms = []
        for axis, counter in [*counters, *(tile or {}).items()]:
            if stride := view.strides[axis]:
                stride = storage.strides.get(stride, stride)
                terms.append(counter if stride == 1 else f"{counter} * {stride}")
        if view.shift:
            terms.append(self.element(view.shift, statement, at))
        if view.offset or not terms:
            terms.append(str(view.offset))
        return f"{view.buffer.name}[{' + '.join(terms)}]"


def _indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def _for(counter: str, bounds: str, body: list[str]) -> list[str]:
    return [f"for {counter} in {bounds}:", *_indented(body)]


def _range(start: int, stop: int, step: int) -> str:
    return f"range({stop})" if (start, step) == (0, 1) else f"range({start}, {stop}, {step})"


def _vectors(start: int, stop: int, lanes: int) -> str:
    return f"vectors({start}, {stop}, {lanes})" if lanes > 1 else _range(start, stop, 1)


def _pieces(length: int, step: int) -> list[tuple[int, int, int]]:
    """(start, stop, step) for the whole steps, and for one shorter step that takes the rest."""
    rest = length % step
    pieces = [(0, length - rest, step), (length - rest, length, rest)]
    return [piece for piece in pieces if piece[0] < piece[1]]


def _lanes(dtypes: Iterable[DType]) -> int:
    """How many elements of the widest type fill a register. An integer there is an int64."""
    return loader.VECTOR_BYTES // (4 if all(x.char in "f?" for x in dtypes) else 8)


def _width(loop: Loop) -> int:
    """How many elements an innermost loop takes in each turn."""
    views = [(view, axis) for statement, axis in loop.axes.items() for view in statement.views]
    lanes = _lanes(view.buffer.dtype for view, axis in views if view.strides[axis])
    inline, library = math_calls("".join(statement.formula.code for statement in loop.axes))
    if library:
        return 1
    # Scattered elements are loaded one by one, so more lanes would only be more code.
    scattered = any(view.shift or view.strides[axis] not in (0, 1) for view, axis in views)
    if scattered or inline > 4:
        return lanes
    # Each instruction waits for the one before, so give the processor several independent vectors.
    return lanes * (4 if inline else 2)


def _tile(lengths: dict[int, int], tiled: list[int], along: int, lanes: int) -> dict[int, int]:
    """A tile's extent along each axis. Its totals take up to three quarters of the registers."""
    if len(tiled) == 2:
        vectors, most = 1, math.isqrt(loader.REGISTERS * 3 // 4)
    else:
        vectors = min(math.ceil(lengths[along] / lanes), loader.REGISTERS // 8)
        most = min(8, loader.REGISTERS * 3 // 4 // vectors)
    extents = {along: vectors * lanes}
    for axis in tiled:  # an extent that leaves no rest needs half the code
        even = (n for n in range(most, most // 2, -1) if lengths[axis] % n == 0)
        extents[axis] = next(even, most)
    return extents
