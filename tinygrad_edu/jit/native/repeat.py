"""Many steps in one call, with no Python between them."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..program import Program
from .element_code import kind_of
from .python_source import Driver
from .statements import DType

# There are two sets of outputs. Each step reads the state from one and writes to the other, so
# nothing is copied, and a step that fails leaves the one before it whole.
SOURCE = """
def repeat(plan: int64, tuples: int64, sources: int64, histories: int64, sizes: int64):
    step = plan[0]
    steps = plan[1]
    results = plan[2]
    for i in range(steps):
        side = i & 1
        if call(step, tuples[side]) == 0:
            return i
        for k in range(results):
            copy_bytes(histories[k] + i * sizes[k], sources[side * results + k], sizes[k])
    return steps
"""


class Parameter(NamedTuple):
    """Where a step finds one of its arrays. State is both an input and an output."""

    size: int
    dtype: DType
    order: Any
    input: int | None
    output: int | None
    constant: Any


def can_loop(program: Program, driver: Driver) -> bool:
    fed = all(
        kind_of(x.value) == kind_of(program.outputs[k].value) for x, k in program.feedback.items()
    )
    return fed and driver.all_native


def native_loop(program: Program, driver: Driver, repeat: Any, step: Any) -> Callable[..., Any]:
    """The kernel's `loop`. It must not refer to the program, which holds the traced arrays."""
    parameters, results = _parameters(program, driver), program.results
    outputs = [(buffer.shape, buffer.dtype) for buffer in driver.outputs if buffer]
    kinds = [type(expr.value) for expr in program.outputs]

    def loop(n: int, *inputs: Any) -> tuple[int, tuple[Any, ...] | None, list[Any]]:
        even, odd = sides = [[np.empty(*output) for output in outputs] for _ in range(2)]
        histories = [np.empty((n, *shape), dtype) for shape, dtype in outputs[:results]]
        tuples = list(zip(*(_arrays(x, inputs, even, odd) for x in parameters), strict=True))
        tables = [
            [ctypes.cast(step, ctypes.c_void_p).value, n, results],
            [id(arrays) for arrays in tuples],
            [array.ctypes.data for side in sides for array in side[:results]],
            [history.ctypes.data for history in histories],
            [array.nbytes for array in even[:results]],
        ]
        done = repeat(tuple(np.array(table, np.int64) for table in tables))
        pairs = zip(sides[(done - 1) % 2], kinds, strict=True)
        last = tuple(x if kind is np.ndarray else kind(x[()]) for x, kind in pairs)
        return done, last if done else None, [history[:done] for history in histories]

    return loop


def _parameters(program: Program, driver: Driver) -> list[Parameter]:
    inputs: dict[Any, int] = {x: i for i, x in enumerate(program.inputs)}
    # A buffer is an output, or its source is fed by one.
    outputs: dict[Any, int] = {buffer: k for k, buffer in enumerate(driver.outputs)}
    outputs |= program.feedback
    return [
        Parameter(
            buffer.size,
            buffer.dtype,
            buffer.order,
            inputs.get(buffer.source),
            outputs.get(buffer.source or buffer),
            driver.printer.namespace.get(buffer.name),
        )
        for buffer in driver.functions[0].parameters
    ]


def _arrays(x: Parameter, inputs: Any, even: list[Any], odd: list[Any]) -> list[Any]:
    """The parameter's array in the even steps, and in the odd ones."""
    if x.output is None:
        given = x.constant if x.input is None else inputs[x.input]
        array = np.empty(x.size, x.dtype) if given is None else np.asarray(given, x.dtype, x.order)
        return [array, array]
    if x.input is None:
        return [even[x.output], odd[x.output]]
    odd[x.output][...] = inputs[x.input]  # as if there had been a step before the first
    return [odd[x.output], even[x.output]]
