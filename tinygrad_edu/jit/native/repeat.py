"""Many steps in one call, with no Python between them."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from ..program import Program
from .element_code import kind_of
from .python_source import Driver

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


def can_loop(program: Program, driver: Driver) -> bool:
    fed = all(
        kind_of(x.value) == kind_of(program.outputs[k].value) for x, k in program.feedback.items()
    )
    return fed and driver.all_native


def native_loop(program: Program, driver: Driver, repeat: Any, step: Any) -> Callable[..., Any]:
    """The kernel's `loop`. It must not refer to the program, which holds the traced arrays."""
    (function,) = driver.functions
    places: dict[Any, int] = {x.source or x: i for i, x in enumerate(function.parameters)}
    outputs = [places[buffer] for buffer in driver.outputs]
    state = [(places[x], outputs[k]) for x, k in program.feedback.items() if x in places]
    results, kinds = outputs[: program.results], [type(x.value) for x in program.outputs]
    define, loops = driver.definition(), function.name

    def loop(n: int, *inputs: Any) -> tuple[int, tuple[Any, ...] | None, list[Any]]:
        even: list[Any] = []
        define({loops: even.extend})(*inputs)  # this takes the step's arrays, and does not run it
        if not even:  # an input does not fit its array
            return 0, None, []
        odd = [np.empty_like(array) if i in outputs else array for i, array in enumerate(even)]
        for read, written in state:
            odd[written][...] = even[read]  # as if there had been a step before the first
            even[read], odd[read] = odd[written], even[written]
        sides = tuple(even), tuple(odd)
        histories = [np.empty((n, *even[i].shape), even[i].dtype) for i in results]
        tables = [
            [ctypes.cast(step, ctypes.c_void_p).value, n, len(results)],
            [id(arrays) for arrays in sides],
            [arrays[i].ctypes.data for arrays in sides for i in results],
            [history.ctypes.data for history in histories],
            [even[i].nbytes for i in results],
        ]
        done = repeat(tuple(np.array(table, np.int64) for table in tables))
        pairs = zip((sides[(done - 1) % 2][i] for i in outputs), kinds, strict=True)
        last = tuple(x if kind is np.ndarray else kind(x[()]) for x, kind in pairs)
        return done, last if done else None, [history[:done] for history in histories]

    return loop
