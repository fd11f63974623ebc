"""Get callable machine code for some loops: from the cache, or else from Numba."""

import functools
import math
from typing import Any

from .cache import cached
from .linker import link

# Each function's name, and the dtypes that it takes pointers to.
Signatures = tuple[tuple[str, tuple[str, ...]], ...]


@functools.lru_cache(maxsize=32)  # a new trace often comes to the same loops
def build(source: str, signatures: Signatures) -> dict[str, Any]:
    if not signatures:
        return {}
    code = cached(repr((source, signatures)), lambda: _compile(source, signatures))
    return link(code, dict(signatures))


def _compile(source: str, signatures: Signatures) -> bytes:
    # Importing Numba takes longer than all the rest of a run whose code is cached.
    from numba import types

    from . import elementary, intrinsics, machine

    names = {**vars(types), **vars(intrinsics), **elementary.FUNCTIONS}
    return machine.object_code(
        source, dict(signatures), {**names, "inf": math.inf, "nan": math.nan}
    )
