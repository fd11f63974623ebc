"""Many steps in one call, with no Python between them."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..program import Program
from .build import build
from .driver import Driver, as_array, kind_of
from .statements import Buffer

# There are two sets of outputs. Each step reads the state from one and writes to the other, so
# nothing is copied, and a step that fails leaves the one before it whole.
SOURCE = """
def repeat(plan, tuples, sources, histories, sizes):
    step, steps, results = plan[0], plan[1], plan[2]
    for i in range(steps):
        side = i & 1
        if not call(step, tuples[side]):
            return i
        for k in range(results):
            copy_bytes(histories[k] + i * sizes[k], sources[side * results + k], sizes[k])
    return steps
"""


@functools.cache
def _repeat() -> Any:
    return build(SOURCE, (("repeat", ("int64",) * 5),))["repeat"]


def can_loop(program: Program, driver: Driver) -> bool:
    fed = all(
        kind_of(x.value) == kind_of(program.outputs[k].value) for x, k in program.feedback.items()
    )
    return fed and driver.all_native


def native_loop(program: Program, driver: Driver, step: Any) -> Callable[..., Any]:
    parameters = driver.functions[0].parameters
    outputs: list[Buffer] = list(filter(None, driver.outputs))
    results = outputs[: program.results]
    address = ctypes.cast(step, ctypes.c_void_p).value

    def loop(n: int, *inputs: Any) -> tuple[int, tuple[Any, ...] | None, list[Any]]:
        given = dict(zip(program.inputs, inputs, strict=True))
        sides = [{buffer: np.empty(buffer.shape, buffer.dtype) for buffer in outputs} for _ in "ab"]
        histories = [np.empty((n, *buffer.shape), buffer.dtype) for buffer in results]
        arrays: list[list[Any]] = [[], []]
        try:
            for buffer, size in parameters.items():
                source = buffer.source
                if source in program.feedback:
                    pair = [side[outputs[program.feedback[source]]] for side in sides[::-1]]
                    pair[0][...] = given[source]
                elif source is not None:
                    pair = [as_array(given.get(source, source.value), buffer)] * 2
                elif buffer in outputs:
                    pair = [side[buffer] for side in sides]
                else:
                    pair = [np.empty(size, buffer.dtype)] * 2
                for side, array in zip(arrays, pair, strict=True):
                    side.append(array)
        except OverflowError:  # a Python int has outgrown int64
            return 0, None, [history[:0] for history in histories]
        tuples = [tuple(side) for side in arrays]
        tables = [
            [address, n, len(results)],
            [id(side) for side in tuples],
            [side[buffer].ctypes.data for side in sides for buffer in results],
            [history.ctypes.data for history in histories],
            [buffer.size * buffer.dtype.itemsize for buffer in results],
        ]
        done = _repeat()(tuple(np.array(table, np.int64) for table in tables))
        pairs = zip(sides[(done - 1) % 2].values(), program.outputs, strict=True)
        last = tuple(_like(array, expr.value) for array, expr in pairs) if done else None
        return done, last, [history[:done] for history in histories]

    return loop


def _like(array: Any, model: Any) -> Any:
    if type(model) is np.ndarray:
        return array
    return array[()] if isinstance(model, np.generic) else array.item()
