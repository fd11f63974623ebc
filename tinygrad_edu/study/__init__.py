"""Watch backpropagation happen: `explain` it step by step, `draw` it, or `derive` its formula."""

from .derivation import derive
from .explanation import explain
from .picture import draw

__all__ = ["derive", "draw", "explain"]
