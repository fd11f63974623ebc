"""The rest of NumPy on Tensors. Users call `np.cumsum(x)`, and never import this package.

It is loaded by the first call that the core does not know. A few functions are ops, with a rule
of their own. The others are composed of ops. `special` is loaded apart, since it needs SciPy.
"""

from . import (
    contractions,
    decompositions,
    linalg,
    norms,
    order_statistics,
    rearranging,
    sequences,
    statistics,
    ufuncs,
)  # fmt: skip

__all__ = [
    "contractions", "decompositions", "linalg", "norms", "order_statistics", "rearranging",
    "sequences", "statistics", "ufuncs",
]  # fmt: skip
