"""The Python around the loops: it makes the arrays, and calls the loops and NumPy in turn."""

import copy
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...symbolic import Expr, Printer
from ..program import Program
from .element_code import kind_of
from .loop_source import RESERVED, SPAN, Function
from .lowering import Lowering
from .statements import STORED, Buffer, Call, Statement
from .threads import Pass, in_threads, with_passes
from .to_llvm import VOCABULARY


class Driver:
    """`source` defines the function `name`, which calls the loops in `functions`."""

    def __init__(self, program: Program) -> None:
        self.printer = printer = Printer()
        for dtype in STORED:
            printer.refer(dtype, dtype.name)
        for word in (*VOCABULARY, *RESERVED):
            printer.identifier(word)  # so that no array takes the name
        helpers: list[Any] = [np.asarray, np.empty, copy.copy, expect, strided, in_threads]
        for helper in helpers:
            printer.refer(helper, helper.__name__)
        self.name = printer.identifier(program.name)
        lowering = Lowering(program, printer)
        self.outputs = lowering.outputs
        self.functions: list[Function] = []
        self.lines: list[str] = []
        self.ready: set[Buffer] = set()

        stages = _stages(lowering.steps)
        self.shared = _shared(stages) | set(filter(None, self.outputs))
        for stage in stages:
            if isinstance(stage, Call):
                self.call(stage)
            elif isinstance(stage, Pass):
                self.share(stage)
            else:
                name, arrays = self.add_loops(stage, spanned=False)
                self.unless(f"{name}({_tuple(list(arrays.values()))})")
        self.all_native = [type(stage) for stage in stages] == [list] and all(self.outputs)
        results: list[str] = []
        for expr, buffer in zip(program.outputs, self.outputs, strict=True):
            code = boxed(buffer.name, expr) if buffer else printer.operand(expr)
            is_new = buffer or (expr.op and expr.op.fresh and code not in results)
            results.append(code if is_new else f"copy({code})")
        self.lines.append(f"return {_tuple(results)}")
        self.source = "\n".join(
            [
                f"def {self.name}({', '.join(printer.names[x] for x in program.inputs)}):",
                "    try:",
                *(f"        {line}" for line in self.lines),
                "    except Exception:  # the plain function will raise it again, in its own words",
                "        return None",
            ]
        )

    def definition(self) -> Callable[[dict[str, Any]], Any]:
        """What makes the function of `source`, given the compiled loops by name."""
        code = compile(self.source, f"<jit {self.name}>", "exec")
        name, names = self.name, self.printer.namespace

        def define(loops: dict[str, Any]) -> Any:
            exec(code, namespace := names | loops)
            return namespace[name]

        return define

    def add_loops(
        self, statements: list[Statement], spanned: bool
    ) -> tuple[str, dict[Buffer, str]]:
        """Add a function of loops. Returns its name, and the code for each of its arrays."""
        function = Function(self.printer.identifier("loops"), statements, self.shared, spanned)
        self.functions.append(function)
        return function.name, {x: self.array(x) for x in function.parameters if x is not SPAN}

    def unless(self, passed: str) -> None:
        self.lines += [f"if not {passed}:", "    return None"]

    def share(self, stage: Pass) -> None:
        name, arrays = self.add_loops(stage.statements, spanned=True)
        merges = {s.target.buffer: s.reducer.merge for s in stage.statements if s.reducer}
        own = {
            i: merges.get(buffer) if buffer in self.shared else None
            for i, buffer in enumerate(arrays)
            if buffer in merges or buffer not in self.shared
        }
        arguments = [name, str(stage.bounds), self.printer.refer(own, "own"), *arrays.values()]
        self.unless(f"in_threads({', '.join(arguments)})")

    def call(self, call: Call) -> None:
        expr, printer = call.expr, self.printer
        for i, view in call.operands.items():
            array = self.array(view.buffer)
            if view != view.buffer.whole():
                array = f"strided({array}, {view.shape}, {view.strides})"
            printer.names[expr.inputs[i]] = boxed(array, expr.inputs[i])
        kind = printer.refer(kind_of(expr.value), "kind")
        self.lines.append(f"{printer.names[expr]} = expect({printer.code(expr)}, {kind})")

    def array(self, buffer: Buffer) -> str:
        """Code for the buffer as a contiguous array, made or converted at its first use."""
        name, source, order = buffer.name, buffer.source, buffer.order
        dtype = self.printer.refer(buffer.dtype, buffer.dtype.name)
        if source is None:
            code = f"empty({buffer.shape}, {dtype})"
        elif source.is_constant:
            self.printer.namespace.setdefault(name, np.asarray(source.value, buffer.dtype, order))
            return name
        elif type(source.value) is np.ndarray:
            code = f"asarray({name}, {dtype}, {order!r})"
        else:
            return f"asarray({name}, {dtype})"  # a later call to NumPy may need the number itself
        if buffer not in self.ready:
            self.ready.add(buffer)
            self.lines.append(f"{name} = {code}")
        return name


def boxed(array: str, expr: Expr) -> str:
    """Code for an array's content as the type that the plain function has there."""
    if type(expr.value) is np.ndarray:
        return array
    return f"{array}[()]" if isinstance(expr.value, np.generic) else f"{array}.item()"


def strided(memory: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    return np.ndarray(shape, memory.dtype, memory, 0, [s * memory.itemsize for s in strides])


def expect(value: Any, kind: Any) -> Any:
    """The loops were compiled for one shape and type, and would overrun anything smaller."""
    if kind_of(value) != kind:
        raise TypeError("a result is not of the shape and type that it had when traced")
    return value


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


Stage = Call | Pass | list[Statement]


def _stages(steps: Iterable[Statement | Call]) -> list[Stage]:
    """Each call to NumPy, and each run of statements between them."""
    stages: list[Stage] = []
    for _, group in itertools.groupby(steps, type):
        run: list[Any] = list(group)
        stages += run if isinstance(run[0], Call) else with_passes(run)
    return stages


def _shared(stages: list[Stage]) -> set[Buffer]:
    """The buffers that Python fills, or that more than one stage uses."""
    seen: set[Buffer] = set()
    shared = set()
    for stage in stages:
        if isinstance(stage, Call):
            views = list(stage.operands.values())
        else:
            statements = stage.statements if isinstance(stage, Pass) else stage
            views = [view for statement in statements for view in statement.views]
        buffers = {view.buffer for view in views}
        shared |= {buffer for buffer in buffers if buffer.source or buffer in seen}
        seen |= buffers
    return shared
