"""The whole back end in order: from a program to loops, to machine code, to a kernel."""

import functools
from typing import Any

import numpy as np

from .. import emit
from ..program import Kernel, Program
from . import repeat
from .composites import in_simple_ops
from .disk_cache import cached
from .loader import load, object_file
from .python_source import Driver
from .to_llvm import translate

# Past either of these, compiling would take more than 10 to 20 seconds.
MAX_OPS, MAX_CHARACTERS = 5000, 700_000


def native_kernel(program: Program) -> Kernel | None:
    """The program as machine code, or None if it is too long."""
    if len(program.steps()) > MAX_OPS:
        return None
    driver = Driver(in_simple_ops(program))
    loops = "".join(f"{function.source}\n\n\n" for function in driver.functions)
    if len(loops) > MAX_CHARACTERS:
        return None
    functions = _compiled(loops, *(function.name for function in driver.functions))
    run = driver.definition()(functions)
    if repeat.can_loop(program, driver):
        many = _compiled(repeat.SOURCE, "repeat")["repeat"]
        loop = repeat.native_loop(program, driver, many, *functions.values())
        return Kernel(loops + driver.source, run, loop)

    run = np.errstate(all="ignore")(run)  # where the plain engine would complain, a check fails
    feedback = [(program.inputs.index(x), output) for x, output in program.feedback.items()]
    loop = functools.partial(emit.python_loop, run, feedback, program.results)
    return Kernel(loops + driver.source, run, lambda n, *inputs: loop(n, list(inputs)))


@functools.lru_cache(maxsize=32)  # a new trace often comes to the same loops
def _compiled(source: str, *names: str) -> dict[str, Any]:
    return load(cached(source, lambda: object_file(translate(source))), names) if names else {}
