"""A gradient as a formula. solve.py runs these stages, and checks what comes out.

1. forward.py turns the graph into expressions, and chain.py runs the real backward pass on them.
2. algebra.py and arrays.py simplify the result, with SymPy behind terms.py and shorten.py.
   dropped.py sees to it that what was not selected stays 0.
3. text.py, latex.py and source.py write it down.
"""

from ...core.tensor import Tensor
from ..names import callers_variables
from .chain import Solution
from .latex import latex
from .source import Source
from .text import Page

__all__ = ["Derivation", "derive"]


def derive(loss: Tensor, wrt: Tensor) -> "Derivation":
    """The gradient of `loss` with respect to a leaf or an intermediate, as a formula.

    >>> w = Tensor([0.5, -1.0], requires_grad=True)
    >>> derive((w**3).sum(), w).formula
    '3 * w ** 2'
    """
    from .solve import solve  # here, because SymPy is slow to import

    return Derivation(*solve(loss, wrt, callers_variables()))


class Derivation:
    """A gradient as a formula. Print it for the chain rule, line by line.

    `formula` is the last line. `source` defines a NumPy function, and `function` is that function.
    `arguments` holds the recorded value of each of its arguments, by name.
    """

    def __init__(self, solution: Solution, source: Source) -> None:
        self._page = Page(solution)
        self.formula = self._page.formula
        self.source, self.function, self.arguments = source

    def __repr__(self) -> str:
        return self._page.text()

    def _repr_latex_(self) -> str:
        return latex(self._page)
