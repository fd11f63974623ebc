"""The Numba back end: fuse a traced program into loops, and compile them to machine code.

In reading order: rewrite, statements, lower (with formulas, builder and indexing), fuse, memory,
loops and driver make the source; build, machine (with intrinsics and elementary), linker and cache
turn it into code that runs; repeat runs it many times, and threads on many cores.
"""

import functools

import numpy as np

from .. import emit
from ..program import Kernel, Program
from .build import build
from .driver import Driver
from .memory import stored_as
from .repeat import can_loop, native_loop
from .rewrite import in_simple_ops

# Past either of these, compiling would take longer than anyone wants to wait.
MAX_OPS, MAX_CHARACTERS = 2500, 120_000


def compile_program(program: Program) -> Kernel:
    if len(program.steps()) > MAX_OPS:
        return _in_numpy(program)
    driver = Driver(in_simple_ops(program))
    loops = "".join(f"{function.source}\n\n\n" for function in driver.functions)
    if len(loops) > MAX_CHARACTERS:
        return _in_numpy(program)
    signatures = [(f.name, tuple(map(stored_as, f.parameters))) for f in driver.functions]
    functions = build(loops, tuple(signatures))
    _keep_freed_memory(driver.allocated)
    namespace = driver.printer.namespace | functions
    exec(compile(driver.source, f"<jit {driver.name}>", "exec"), namespace)
    run = namespace[driver.name]
    if can_loop(program, driver):
        return Kernel(loops + driver.source, run, native_loop(program, driver, *functions.values()))

    run = np.errstate(all="ignore")(run)  # where the plain engine would complain, a check fails
    feedback = [(program.inputs.index(x), output) for x, output in program.feedback.items()]
    loop = functools.partial(emit.python_loop, run, feedback, program.results)
    return Kernel(loops + driver.source, run, lambda n, *inputs: loop(n, list(inputs)))


def _keep_freed_memory(size: int) -> None:
    """Stop glibc from handing a step's arrays back to the system, only to fault them in again.

    Once it has seen a block of up to 32 MiB freed, it keeps twice that much (see mallopt(3)).
    """
    np.empty(min(2 * size, 30 * 2**20), np.uint8)


def _in_numpy(program: Program) -> Kernel:
    kernel = emit.compile_program(program)
    return kernel._replace(source=f"# Too long to compile, so NumPy runs it.\n{kernel.source}")
