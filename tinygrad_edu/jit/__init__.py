"""A small tracing compiler. Read trace.py, passes.py and emit.py first, in that order."""

from .compiled import JitError, jit

__all__ = ["JitError", "jit"]
