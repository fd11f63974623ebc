"""A small tracing compiler. Read trace.py, passes.py and emit.py first, in that order."""

from .compiled import jit
from .purity import JitError

__all__ = ["JitError", "jit"]
