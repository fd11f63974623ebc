"""Get callable machine code for some loops: from the cache, or else from Numba."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .cache import cached
from .linker import link

Signatures = Mapping[str, Sequence[str]]  # for each function, the dtypes that it takes pointers to


def build(source: str, signatures: Signatures) -> dict[str, Any]:
    if not signatures:
        return {}
    code = cached(repr((source, signatures)), lambda: _compile(source, signatures))
    return link(code, signatures)


def _compile(source: str, signatures: Signatures) -> bytes:
    # Importing Numba takes longer than all the rest of a run whose code is cached.
    from numba import types

    from . import elementary, intrinsics, machine

    names = {**vars(types), **vars(intrinsics), **elementary.FUNCTIONS}
    names = {name: value for name, value in names.items() if not name.startswith("_")}
    return machine.object_code(source, signatures, {**names, "inf": math.inf, "nan": math.nan})
