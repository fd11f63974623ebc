"""The basic layers."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.methods import Operand
from ..core.tensor import Tensor
from ..ops import elementwise
from .module import Module

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Linear(Module):
    """x @ weight + bias. Both start uniform in ±1/sqrt(n_in); `rng` is a Generator or a seed."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        bias: bool = True,
        rng: "np.random.Generator | int | None" = None,
        dtype: "DTypeLike" = np.float64,
    ) -> None:
        if n_in < 1 or n_out < 1:
            raise ValueError(f"Linear needs at least one input and output, not {n_in} and {n_out}")
        if not isinstance(bias, bool):
            raise TypeError(f"bias is True or False, not {bias!r}; for a seed, write rng=")
        uniform = getattr(rng, "uniform", None) or np.random.default_rng(rng).uniform
        bound = n_in**-0.5
        self.weight = Tensor(uniform(-bound, bound, (n_in, n_out)), True, dtype)
        self.bias = Tensor(uniform(-bound, bound, n_out), True, dtype) if bias else None

    def forward(self, x: Operand) -> Tensor:
        """From shape (..., n_in) to (..., n_out)."""
        product = self.weight.__rmatmul__(x)  # x @ weight, which a DataFrame would not hand over
        return product if self.bias is None else product + self.bias


class Sequential(Module):
    """Each layer applied to the result of the one before."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        for layer in layers:
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(
                    f"Sequential takes layers such as nn.Tanh(), one by one, not {layer}"
                )
        self.layers = layers

    def _children(self) -> Mapping[Any, Any]:
        others = {key: value for key, value in super()._children().items() if key != "layers"}
        return {**dict(enumerate(self.layers)), **others}  # paths such as "0.weight"

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def forward(self, x: Any) -> Any:
        """The result of the last layer."""
        for layer in self.layers:
            x = layer(x)
        return x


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

    def forward(self, x: Tensor) -> Tensor:
        """x where it is positive, and 0 elsewhere."""
        return elementwise.relu(x)
