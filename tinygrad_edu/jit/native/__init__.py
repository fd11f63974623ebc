"""The Numba back end: fuse a traced program into loops, and compile them to machine code."""

import numpy as np

from ..program import Kernel, Program
from .build import build
from .driver import Driver
from .loops import stored_as
from .repeat import can_loop, native_loop, python_loop
from .rewrite import rewritten


def compile_program(program: Program) -> Kernel:
    program = rewritten(program)
    driver = Driver(program)
    loops = "\n\n\n".join(function.source for function in driver.functions)
    functions = build(loops, {f.name: list(map(stored_as, f.parameters)) for f in driver.functions})
    namespace = driver.printer.namespace | functions
    exec(driver.source, namespace)
    run = namespace[driver.name]
    if driver.calls_numpy:
        run = np.errstate(all="ignore")(run)
    loop = (
        native_loop(program, driver, *functions.values())
        if can_loop(program, driver)
        else python_loop(program, run)
    )
    return Kernel(f"{loops}\n\n\n{driver.source}", run, loop)
