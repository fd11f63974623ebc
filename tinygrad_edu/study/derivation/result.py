"""What `derive` returns."""

from collections.abc import Callable
from typing import Any

from .latex import latex
from .solution import Solution
from .source import source
from .text import Page


class Derivation:
    """A gradient as a formula. Print it for the chain rule, line by line.

    `formula` is the last line. `source` defines a NumPy function, and `function` is that function.
    `arguments` holds the recorded value of each of its arguments, by name.
    """

    def __init__(self, solution: Solution) -> None:
        self._page = Page(solution)
        self.formula: str = self._page.formula
        self.source, name, self.arguments, namespace = source(solution)
        exec(compile(self.source, f"<{name}>", "exec"), namespace)
        self.function: Callable[..., Any] = namespace[name]

    def __repr__(self) -> str:
        return self._page.text()

    def _repr_latex_(self) -> str:
        return latex(self._page)
