"""Run the real rules on symbols, and print what they did as NumPy. `study` and `jit` share it."""

from .expr import Expr, Symbol, constant, expand, ordered, variable
from .printing import Printer

__all__ = ["Expr", "Printer", "Symbol", "constant", "expand", "ordered", "variable"]
