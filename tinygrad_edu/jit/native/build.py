"""Get callable machine code for some loops: from the cache, or else from Numba."""

import functools
import importlib.metadata
import math
import warnings
from typing import Any

import numpy as np

from .cache import cached
from .linker import link, target_machine

# Each function's name, and the dtypes that it takes pointers to.
Signatures = tuple[tuple[str, tuple[str, ...]], ...]

TRIAL = """
def trial(x, y):
    total = 0.0
    for i in range(64):
        y[i] = 1.0 / x[i]
        total = add(total, exp(x[i]))
        interleave(2)
    return total == 64.0
"""


@functools.lru_cache(maxsize=32)  # a new trace often comes to the same loops
def build(source: str, signatures: Signatures) -> dict[str, Any]:
    if not signatures:
        return {}
    code = cached(repr((source, signatures)), lambda: _compile(source, signatures))
    return link(code, dict(signatures))


def _compile(source: str, signatures: Signatures) -> bytes:
    try:
        _try_out_numba()
        return bytes(target_machine().emit_object(_module(source, signatures)))
    except Exception as error:
        raise RuntimeError(
            f"Numba {importlib.metadata.version('numba')} could not compile this function. "
            f'Use backend="numpy", or Numba 0.61 to 0.68, which are known to work. ({error!r})'
        ) from error


def _module(source: str, signatures: Signatures) -> Any:
    # Importing Numba takes longer than all the rest of a run whose code is cached.
    from numba import types

    from . import elementary, intrinsics, machine

    names = {**vars(types), **vars(intrinsics), **elementary.FUNCTIONS}
    return machine.compile_module(
        source, dict(signatures), {**names, "inf": math.inf, "nan": math.nan}
    )


@functools.cache
def _try_out_numba() -> None:
    """A later Numba might run without complaint, and yet make code that is wrong or slow."""
    module = _module(TRIAL, (("trial", ("float64", "float64")),))
    trial = link(target_machine().emit_object(module), ["trial"])["trial"]
    zeros, minus_ones, y = np.zeros(64), -np.ones(64), np.zeros(64)
    if trial((minus_ones, y)) != 0 or trial((zeros, y)) != 1 or not (y == np.inf).all():
        raise ArithmeticError("a trial loop gave a wrong result")
    if " x double>" not in str(module):  # a vector's type, such as <4 x double>
        warnings.warn('Numba does not vectorise here; backend="numpy" may be faster', stacklevel=1)
