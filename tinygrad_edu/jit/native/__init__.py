"""The native back end: fuse a traced program into loops, and compile them to machine code.

Chapter 12 of the guide explains it, and lists its files in reading order.
"""

import functools
import warnings

from .. import emit
from ..program import Kernel, Program


def compile_program(program: Program) -> Kernel:
    """The program as machine code or, if that cannot be built or loaded, as NumPy."""
    try:
        from .kernel import native_kernel  # even importing llvmlite can fail

        kernel = native_kernel(program)
    except Exception as error:
        _warn_once(program.name, f"{type(error).__name__}: {error}")
        return emit.compile_program(program)
    if kernel is None:
        kernel = emit.compile_program(program)
        return kernel._replace(source=f"# Too long to compile, so NumPy runs it.\n{kernel.source}")
    return kernel


@functools.cache  # a function is traced again for each new shape
def _warn_once(name: str, cause: str) -> None:
    message = f"jit runs `{name}` on NumPy, as native code could not be built or loaded ({cause})"
    warnings.warn(message, stacklevel=1)
