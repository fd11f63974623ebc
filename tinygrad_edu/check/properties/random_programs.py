"""Random programs over the core's ops, written as Python so that a failure can be pasted."""

import linecache
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from ...core.engine import Node, topological_order
from ...core.modes import grad_mode
from ...core.tensor import Tensor
from ...ops import CORE_OPS, NONZERO, REAL, Domain, Op
from ...ops.elementwise import power
from ...ops.op import Shape
from .calls import call_source, domain_of, layout, source
from .strategies import arrays, axes, elements, inside

MARGIN = 0.05  # kept from every kink and from the edge of every domain
LARGEST_VALUE, LARGEST_SIZE = 100, 36

# {x} is any variable, {y} has the same shape, {c} is a number and {axis} fits x.
COMPOSITES = [
    "{c} * {x}", "{x} + {c}", "{c} / {x}", "{x} ** 2", "{x} ** 3", "{x}.T", "{x}.flatten()",
    "{x}.squeeze()", "tg.expand_dims({x}, -1)", "{x}.var(axis={axis})", "{x}.std(axis={axis})",
    "{x}.prod(axis={axis})", "tg.stack([{x}, {y}])", "tg.outer({x}, {y})",
    "np.dot({x}.flatten(), {y}.flatten())",
]  # fmt: skip
IMPORTS = {
    "np.": "import numpy as np",
    "tg.": "import tinygrad_edu as tg",
    "TABLE[": "from tinygrad_edu.ops import TABLE",
    "Slot.": "from tinygrad_edu.ops.structure import Slot",
}


@dataclass(frozen=True, repr=False)
class Program:
    """A scalar function and a point at which it is smooth. Its repr is a script that runs."""

    source: str  # defines f
    arrays: tuple[Any, ...]

    @property
    def function(self) -> Callable[..., Any]:
        """f, which takes Tensors."""
        filename = f"<program {hash(self.source):x}>"
        # With its text on file, reports can quote the line that is at fault.
        linecache.cache[filename] = (0, None, self.source.splitlines(keepends=True), filename)
        namespace = _namespace()
        exec(compile(self.source, filename, "exec"), namespace)
        function: Callable[..., Any] = namespace["f"]
        return function

    @property
    def inputs(self) -> list[Tensor]:
        """Leaves to call f with: new ones each time, with no `.grad` yet."""
        return [Tensor(x, requires_grad=True) for x in self.arrays]

    def __repr__(self) -> str:
        leaves = [f"tg.Tensor({x.tolist()}, requires_grad=True)" for x in self.arrays]
        script = f"{self.source}\ninputs = [{', '.join(leaves)}]"
        return "\n".join([*(line for use, line in IMPORTS.items() if use in script), "", script])


@st.composite
def programs(draw: st.DrawFn, max_steps: int = 10) -> Program:
    """Programs with shared subexpressions, which keep away from kinks, edges and large values.

    >>> from hypothesis import given, settings
    >>> @settings(max_examples=5, database=None, deadline=None)
    ... @given(programs())
    ... def test_every_input_gets_a_gradient(program):
    ...     inputs = program.inputs
    ...     program.function(*inputs).backward()
    ...     assert all(x.grad.shape == x.shape for x in inputs)
    >>> test_every_input_gets_a_gradient()
    """
    writer = _Writer(draw)
    kinds: list[Op | str] = [*CORE_OPS, *COMPOSITES]
    with grad_mode(True):
        for _ in range(max_steps):
            if draw(st.integers(0, 3)):  # a program shrinks by skipping any of its steps
                writer.step(draw(st.sampled_from(kinds)))
    assume(writer.lines)
    return writer.finish()


class _Writer:
    """Writes a program line by line, running each to see that it stays on smooth ground."""

    def __init__(self, draw: st.DrawFn) -> None:
        self.draw = draw
        self.namespace = _namespace()
        self.values: dict[str, Tensor] = {}  # x0, x1... are inputs; v0, v1... are computed
        self.lines: dict[str, str] = {}

    def step(self, kind: Op | str) -> None:
        before = dict(self.values)
        expression = self.call(kind) if isinstance(kind, Op) else self.composite(kind)
        start = Node(None).serial
        value = eval(expression, self.namespace, self.values)
        if all(_tame(node) for node in topological_order(value) if node.serial > start):
            name = f"v{len(self.lines)}"
            self.lines[name], self.values[name] = expression, value
        else:
            self.values = before

    def variable(self, domain: Domain = REAL, shape: Shape | None = None) -> str:
        """A variable that fits, the later the likelier; now and then, a new input."""
        fitting = [
            name
            for name, x in reversed(self.values.items())
            if shape in (None, x.shape) and inside(x.out, domain, MARGIN)
        ]
        if name := self.draw(st.sampled_from([*fitting[:1], *fitting, *fitting, None])):
            return name
        name = f"x{len(self.values) - len(self.lines)}"
        values = self.draw(arrays(shape, domain._replace(but_zero=True)))
        self.values[name] = Tensor(values, requires_grad=True)
        return name

    def call(self, op: Op) -> str:
        first = self.variable(domain_of(op, 0))
        unused = [first]
        slots, params = layout(self.draw, op, self.values[first].shape)
        arguments = []
        for i, slot in enumerate(slots):
            if not isinstance(slot, tuple):
                arguments.append(source(slot))
            elif op.rule(i) is None:
                arguments.append(source(self.draw(arrays(slot, domain_of(op, i)))))
            elif unused and slot == self.values[first].shape:
                arguments.append(unused.pop())
            else:
                arguments.append(self.variable(domain_of(op, i), slot))
        if op.symbol and len(arguments) == 2:
            return f" {op.symbol} ".join(arguments)
        # A public function that only shares the op's name may take other arguments.
        public = getattr(self.namespace["tg"], op.name, None) is op
        return call_source(f"tg.{op.name}" if public else f"TABLE[{op.name!r}]", arguments, params)

    def composite(self, template: str) -> str:
        x = self.variable()
        shape = self.values[x].shape
        return template.format(
            x=x,
            y="{y}" in template and self.variable(shape=shape),
            c="{c}" in template and self.draw(elements(NONZERO)),
            axis="{axis}" in template and self.draw(axes(len(shape))),
        )

    def finish(self) -> Program:
        used = set(re.findall(r"\b[xv]\d+\b", " ".join(self.lines.values())))
        inputs = [name for name in self.values if name in used and name not in self.lines]
        total = " + ".join(f"{name}.sum()" for name in self.lines if name not in used)
        body = [f"{name} = {expression}" for name, expression in self.lines.items()]
        text = "\n    ".join([f"def f({', '.join(inputs)}):", *body, f"return {total}"])
        return Program(text + "\n", tuple(self.values[name].numpy() for name in inputs))


def _namespace() -> dict[str, Any]:
    namespace: dict[str, Any] = {}
    exec("\n".join(IMPORTS.values()), namespace)
    return namespace


def _tame(node: Any) -> bool:
    if node.out.size > LARGEST_SIZE or not np.all(abs(node.out) <= LARGEST_VALUE):
        return False
    op, operands = node.op, node.operands
    if op.kink and not np.all(abs(op.kink(*operands, **node.params)) > MARGIN):
        return False
    if op is power and isinstance(operands[1], int):
        return True  # a whole exponent takes any base
    return all(inside(operands[i], domain_of(op, i), MARGIN) for i, _ in node.parents)
