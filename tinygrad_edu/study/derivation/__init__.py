"""A gradient as a formula.

forward.py and constants.py turn the graph into expressions. chain.py runs the real backward pass on
them. algebra.py and arrays.py simplify what comes out, with SymPy behind terms.py. checking.py
compares the result with the backward pass; text.py, latex.py and source.py write it down.
"""

import sys

from ...core.tensor import Tensor
from .result import Derivation

__all__ = ["Derivation", "derive"]


def derive(loss: Tensor, wrt: Tensor) -> Derivation:
    """The gradient of `loss` with respect to a leaf or an intermediate, as a formula.

    >>> w = Tensor([0.5, -1.0], requires_grad=True, name="w")
    >>> derive((w**3).sum(), w).formula
    '3 * w ** 2'
    """
    from .solve import solve  # here, because SymPy is slow to import

    caller = sys._getframe(1)  # an array cannot be given a name, so it takes its variable's
    return solve(loss, wrt, [*caller.f_locals.items(), *caller.f_globals.items()])
