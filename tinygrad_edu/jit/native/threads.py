"""Share a long pass over the rows among the cores.

Each thread takes a span of the blocks and keeps totals of its own, which are then added up in
order. So a result depends on the number of cores, in its last digits, but never on their timing.
"""

import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from .element_code import math_calls
from .fusion import BLOCK, Loop, fuse
from .statements import Statement

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORK_PER_THREAD = 5_000_000  # operations, which take a few times as long as waking a thread does
CROSSING = 20  # operations that take as long as moving one element to another core


class Pass(NamedTuple):
    """The statements of one loop over blocks, and the rows at which the threads' spans meet."""

    statements: list[Statement]
    bounds: list[int]


def with_passes(statements: list[Statement]) -> Iterator[list[Statement] | Pass]:
    """Cut out the passes that are worth sharing, and keep what lies between them."""
    between: set[Statement] = set()
    for node in fuse(statements):
        bounds = _bounds(node) if isinstance(node, Loop) and node.range.kind == "blocks" else []
        if isinstance(node, Loop) and len(bounds) > 2:
            if between:
                yield [statement for statement in statements if statement in between]
            yield Pass(list(node.axes), bounds)
            between = set()
        else:
            between.update(node.axes if isinstance(node, Loop) else [node])
    if between:
        yield [statement for statement in statements if statement in between]


def _bounds(loop: Loop) -> list[int]:
    rows = loop.range.length
    # Against the work stands what must cross between the cores' caches: the arrays that earlier
    # loops made, and each thread's own copy of a table that is added to by index.
    written = {s.target.buffer for s in loop.axes}
    earlier = {v.buffer for s in loop.axes for v in s.reads if not v.buffer.source} - written
    tables = {s.target.buffer for s in loop.axes if s.reducer and s.target.shift}
    cost = WORK_PER_THREAD + CROSSING * sum(buffer.size for buffer in earlier | tables)
    threads = max(1, min(CORES, rows // BLOCK, _work(loop) // cost))
    return [rows // BLOCK * i // threads * BLOCK for i in range(threads)] + [rows]


def _work(loop: Loop) -> int:
    """Roughly how many multiplications would take as long. Moving data counts too."""
    inputs = {v.buffer: v.size for s in loop.axes for v in s.reads if v.buffer.source}
    work = sum(size * buffer.dtype.itemsize // 2 for buffer, size in inputs.items())
    for statement in loop.axes:
        formula = statement.formula
        calls = sum(math_calls(formula.code))
        is_copy = bool(formula.view and not statement.reducer)  # into another order, as a rule
        work += math.prod(formula.shape) * (formula.ops + 20 * calls + 6 * is_copy)
    return work


def in_threads(
    function: Callable[..., int], bounds: list[int], own: Mapping[int, Any], *arrays: Any
) -> bool:
    """`own` has the position of each array that threads cannot share, and how to merge it."""
    others = [
        [np.empty_like(array) if i in own else array for i, array in enumerate(arrays)]
        for _ in bounds[2:]
    ]
    edges = np.array(bounds, np.int64)
    first, *rest = [(edges[i : i + 2], *each) for i, each in enumerate([arrays, *others])]
    running = [_pool(os.getpid()).submit(function, arguments) for arguments in rest]
    passed = [function(first), *(future.result() for future in running)]
    for each in others:
        for i, merge in own.items():
            if merge:
                merge(arrays[i], each[i], out=arrays[i])
    return all(passed)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not inherit the threads."""
    return ThreadPoolExecutor(CORES)
