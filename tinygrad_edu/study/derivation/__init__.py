"""A gradient as a formula. solve.py runs these stages, and checks what comes out.

1. forward.py turns the graph into expressions, chain.py runs the real backward pass on them, and
   landmarks.py chooses the values that get a line.
2. algebra.py simplifies the result, with SymPy behind terms.py and shorten.py. What it knows of
   arrays is in identities.py, sums.py, matrices.py and reshapes.py. masking.py sees to it that
   what was not selected stays 0.
3. lines.py, latex.py and source.py write it down.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.tensor import Tensor
from ..names import callers_variables
from .chain import Solution
from .latex import latex
from .lines import Lines
from .source import Source

__all__ = ["Derivation", "derive"]


def derive(
    loss: Tensor, wrt: Tensor | Iterable[Tensor], upstream: Tensor | ArrayLike | None = None
) -> "Derivation":
    """The gradient of `loss` with respect to a leaf or an intermediate, or a list of them.

    >>> w = Tensor([0.5, -1.0], requires_grad=True)
    >>> derive((w**3).sum(), w).formula
    '3 * w ** 2'

    Give a layer's output and its gradient `upstream`, to get the layer's backward function:

    >>> derive(w.sin(), w, [1.0, 2.0]).formula
    'g * np.cos(w)'
    """
    from .solve import solve  # here, because SymPy is slow to import

    several = isinstance(wrt, Iterable) and not isinstance(wrt, Tensor | np.ndarray | Mapping | str)
    wanted: list[Any] = list(wrt) if several else [wrt]
    for role, x in ("loss", loss), *(("wrt", x) for x in wanted):
        if not isinstance(x, Tensor):
            kinds = "a Tensor" + " or a list of Tensors" * (role == "wrt")
            raise TypeError(f"derive needs {kinds} as {role}, not a {type(x).__name__}")
    if not wanted:
        raise ValueError("wrt is empty; give at least one Tensor")
    return Derivation(*solve(loss, wanted, several, upstream, callers_variables()), several)


class Derivation:
    """A gradient as a formula. Print it for the chain rule, line by line.

    `formula` is the gradient's last line, or a list of them if `wrt` was a list. `source` defines
    a NumPy function, and `function` is that function. `arguments` holds the recorded value of each
    of its arguments, by name.
    """

    def __init__(self, solution: Solution, source: Source, several: bool) -> None:
        self._lines = Lines(solution)
        formulas = [self._lines.operand(step.formula) for step in solution.results]
        self.formula: str | list[str] = formulas if several else formulas[0]
        self.source, self.function, self.arguments = source

    def __repr__(self) -> str:
        return self._lines.text()

    def _repr_latex_(self) -> str:
        return latex(self._lines)
