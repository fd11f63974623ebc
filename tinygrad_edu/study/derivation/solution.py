"""A derivation, as expressions."""

from typing import NamedTuple

from ...symbolic import Expr, ordered
from .builder import size
from .forward import Forward


class Step(NamedTuple):
    value: Expr  # of the forward pass
    name: Expr  # stands for the gradient in later steps
    link: Expr  # the gradient, from the gradients of the values that use this one
    formula: Expr  # the gradient, from the values of the forward pass


class Solution(NamedTuple):
    forward: Forward
    named: set[Expr]  # the forward values that go by a name
    steps: list[Step]  # from the loss back to the value asked for
    sums_to_one: list[Expr]  # constants whose rows are taken to add up to 1
    simplified: bool

    @property
    def length(self) -> int:
        """The size of the last formula, with the earlier gradients that it refers to."""
        values = self.forward.values
        parts = [x for x in ordered([self.steps[-1].formula]) if x not in values]
        written = [x for part in parts for x in part.inputs if x in values and x not in self.named]
        return sum(len(x.inputs) for x in parts) + sum(size(x, self.named, 99) for x in written)
