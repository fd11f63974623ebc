"""Functions of each element, as layers."""

import math

from ..core.methods import Operand
from ..core.tensor import Tensor
from ..ops import elementwise
from .module import Module
from .validation import as_tensor, refuse_lacking


class Sigmoid(Module):
    """`tg.sigmoid`, as a layer."""

    def forward(self, x: Tensor) -> Tensor:
        """1 / (1 + exp(-x))."""
        return elementwise.sigmoid(x)


class Tanh(Module):
    """`tg.tanh`, as a layer."""

    def forward(self, x: Tensor) -> Tensor:
        """tanh(x)."""
        return elementwise.tanh(x)


class ReLU(Module):
    """`tg.relu`, as a layer."""

    def __init__(self, inplace: bool = False) -> None:
        refuse_lacking("ReLU", inplace=inplace)

    def forward(self, x: Tensor) -> Tensor:
        """x where it is positive, and 0 elsewhere."""
        return elementwise.relu(x)


class LeakyReLU(Module):
    """ReLU with a small slope below 0, so that no unit dies. At 0 it has that small slope."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        refuse_lacking("LeakyReLU", inplace=inplace)
        self.negative_slope = float(negative_slope)

    def forward(self, x: Operand) -> Tensor:
        """x where it is positive, and negative_slope * x elsewhere."""
        x = as_tensor(x)
        return elementwise.where(x > 0, x, self.negative_slope * x)


class GELU(Module):
    """A smooth ReLU: x times the probability that a standard normal number is below x."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        if approximate not in ("none", "tanh"):
            raise ValueError(f'GELU takes "none" or "tanh" as approximate, not {approximate!r}')
        self.approximate = approximate

    def forward(self, x: Operand) -> Tensor:
        """The same shape as x."""
        x = as_tensor(x)
        if self.approximate == "tanh":  # PyTorch's formula, which is quicker than erf
            return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x.square())).tanh())
        from scipy.special import erf  # which NumPy lacks

        probability: Tensor = 0.5 + 0.5 * erf(x * math.sqrt(0.5))
        return x * probability
