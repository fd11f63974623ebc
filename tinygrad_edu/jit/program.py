"""What a trace produces, and what a back end must make of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..symbolic import Expr, ordered


@dataclass(frozen=True)
class Program:
    """A pure function of arrays and numbers. Each expression's value fixes its shape and type."""

    name: str
    inputs: list[Expr]
    checks: list[Expr]  # each was true when traced; if one is false, the program does not apply
    outputs: list[Expr]
    results: int  # how many outputs, from the first, the user's function returns
    feedback: dict[Expr, int]  # in a loop, the output that each changing input takes next
    labels: dict[int, str] = field(default_factory=dict)  # what to call some of the outputs

    def steps(self) -> list[Expr]:
        """The ops to run, in order. What no check or output needs is never reached."""
        return [expr for expr in ordered([*self.checks, *self.outputs]) if expr.op is not None]


class Kernel(NamedTuple):
    """A compiled program. It never writes to its inputs, and its outputs are new each time.

    `run(*inputs)` returns the tuple of outputs, or None if a check fails.

    `loop(n, *inputs)` runs up to n steps and stops before one whose check fails. It returns how
    many it ran, the outputs of the last (None if it ran none), and for each result an array with
    a row for each step.
    """

    source: str
    run: Callable[..., tuple[Any, ...] | None]
    loop: Callable[..., tuple[int, tuple[Any, ...] | None, list[Any]]]
