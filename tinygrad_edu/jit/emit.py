"""Emit: print a program as a NumPy function, and run that."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ops import reductions
from ..ops.products import matmul
from ..ops.shortcuts import QUIET, is_tall, suits_dot
from ..symbolic import Expr, Printer
from ..symbolic.printing import ATOM, REDUCTIONS
from .passes import copy_shared_outputs, inline, makes_new_array, merge_common, rewrite
from .program import Kernel, Program
from .quicker_calls import quicker
from .tracer import is_false, signature

LARGE = 4096  # elements. From here on, reusing an array saves more than it costs.
WIDTH = 56  # characters. A shorter expression that is used once gets no line of its own.


class _Printer(Printer):
    """Takes the same shortcuts as the plain engine, but decides on them once."""

    def _form(self, expr: Expr) -> tuple[str, int]:
        values = [x.value for x in expr.inputs]
        if expr.is_constant and type(expr.value) is np.ndarray and expr.value.size:
            first = expr.value.flat[0].item()
            if not expr.value.ndim:
                return self.refer(expr.value, f"c_{first:.3g}".replace("-", "m")), ATOM
            if first == 1 and (expr.value == 1).all():
                return self.refer(expr.value, "ones"), ATOM
        if expr.op is matmul and suits_dot(*values):
            return f"{self.operand(expr.inputs[0], ATOM)}.dot({self.operand(expr.inputs[1])})", ATOM
        if expr.op is matmul and values[0].ndim > 2 and values[1].ndim == 2:
            return f"{self.function(expr)}({', '.join(map(self.operand, expr.inputs))})", ATOM
        adds = expr.op in (reductions.sum, reductions.mean)
        if expr.op and expr.op in REDUCTIONS and is_tall(values[0], expr.params["axis"], adds):
            function = self.refer(expr.op.forward, f"tall_{expr.op.name}")
            options = ", ".join(f"{key}={value}" for key, value in expr.params.items())
            return f"{function}({self.operand(expr.inputs[0])}, {options})", ATOM
        return super()._form(expr)


def compile_program(program: Program) -> Kernel:
    program = copy_shared_outputs(merge_common(rewrite(inline(program), quicker)))
    printer = _Printer()
    name = printer.identifier(program.name)
    source = _source(program, printer, name)
    exec(compile(source, f"<jit {name}>", "exec"), printer.namespace)
    step = printer.namespace[name]
    feedback = [(program.inputs.index(x), output) for x, output in program.feedback.items()]
    loop = functools.partial(python_loop, step, feedback, program.results)
    # NumPy's warnings are off: where the plain engine would complain, a check fails.
    return Kernel(
        source,
        lambda *inputs: QUIET.copy().run(step, *inputs),
        lambda n, *inputs: QUIET.copy().run(loop, n, list(inputs)),
    )


def _source(program: Program, printer: Printer, name: str) -> str:
    arguments = [printer.name(x, str(x.name)) for x in program.inputs]
    steps, checks, outputs = program.steps(), set(program.checks), set(program.outputs)
    users = collections.defaultdict(list)
    for expr in steps:
        for x in expr.inputs:
            users[x].append(expr)

    hints = {program.outputs[i]: label for i, label in program.labels.items()}
    lines = [_check(x, printer) for x in program.checks if x.op is None]
    for expr in steps:
        assert expr.op is not None
        code = printer.code(expr)
        # Arrays that are read here for the last time. One that has no view can take the result.
        dying = [
            x
            for x in dict.fromkeys(expr.inputs)
            if _large(x) and x.op is not None and x not in outputs and users[x][-1] is expr
        ]
        spare = [
            x
            for x in dying
            if makes_new_array(x) and signature(x.value) == signature(expr.value)
            if all(makes_new_array(user) or not np.ndim(user.value) for user in users[x])
        ]
        if spare and expr.op.elementwise and isinstance(expr.op.forward, np.ufunc):
            operands = ", ".join(map(printer.operand, expr.inputs))
            printer.names[expr] = buffer = printer.names[spare[0]]
            lines.append(f"{printer.function(expr)}({operands}, out={buffer})")
            dying.remove(spare[0])
        elif expr in checks and not users[expr] and expr not in outputs:
            pass
        elif (
            len(users[expr]) != 1
            or len(code) > WIDTH
            or expr in outputs
            or expr in checks
            or any(map(_large, (expr, *expr.inputs)))
        ):
            lines.append(f"{printer.name(expr, hints.get(expr, 't'))} = {code}")
        if expr in checks:
            lines.append(_check(expr, printer))
        if dying:
            lines.append(f"del {', '.join(printer.names[x] for x in dying)}")
    returned = ", ".join(map(printer.operand, program.outputs))
    lines.append(f"return ({returned}{',' * (len(program.outputs) == 1)})")
    return "\n    ".join([f"def {name}({', '.join(arguments)}):", *lines]) + "\n"


def _check(expr: Expr, printer: Printer) -> str:
    if expr.op is is_false and expr not in printer.names:
        return f"if {printer.operand(expr.inputs[0])}: return None"
    return f"if not {printer.operand(expr)}: return None"


def _large(expr: Expr) -> bool:
    return type(expr.value) is np.ndarray and expr.value.size >= LARGE


def python_loop(
    step: Callable[..., Any], feedback: list[tuple[int, int]], results: int, n: int, inputs: Any
) -> tuple[int, Any, list[Any]]:
    last, rows = None, []
    for _ in range(n):
        try:
            outputs = step(*inputs)
        except Exception:  # the plain function will take this step, and raise it properly
            break
        if outputs is None:
            break
        last = outputs
        rows.append(outputs[:results])
        for i, j in feedback:
            inputs[i] = outputs[j]
    return len(rows), last, [np.array(column) for column in zip(*rows, strict=True)]
