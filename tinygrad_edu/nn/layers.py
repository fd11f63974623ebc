"""The basic layers."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.buffer import values_of
from ..core.methods import Operand
from ..core.tensor import Tensor
from ..ops import elementwise
from ..ops.predicates import all_between
from .module import Module
from .validation import (
    DType,
    Rng,
    as_tensor,
    generator,
    number,
    refuse_lacking,
    uniform,
    whole_number,
    wrong_shape,
)


class Linear(Module):
    """x @ weight + bias. Both start uniform in ±1/sqrt(n_in); `rng` is a Generator or a seed."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        bias: bool = True,
        rng: Rng = None,
        dtype: DType = np.float64,
        **lacking: object,
    ) -> None:
        refuse_lacking("Linear", **lacking)
        n_in, n_out = whole_number("Linear", "n_in", n_in), whole_number("Linear", "n_out", n_out)
        if not isinstance(bias, bool):
            raise TypeError(f"bias is True or False, not {bias!r}; for a seed, write rng=")
        rng = generator(rng)
        self.weight = uniform(rng, n_in, (n_in, n_out), dtype)
        self.bias = uniform(rng, n_in, (n_out,), dtype) if bias else None

    def forward(self, x: Operand) -> Tensor:
        """From shape (..., n_in) to (..., n_out)."""
        try:  # x @ weight, spelled so that a DataFrame cannot take the product itself
            product = self.weight.__rmatmul__(x)
        except ValueError:
            wanted = f"an input of shape (..., {len(self.weight)})"
            raise wrong_shape(wanted, as_tensor(x).shape) from None
        return product if self.bias is None else product + self.bias


class Embedding(Module):
    """A table with a vector for each whole number. It starts standard normal.

    The vector of `padding_idx` starts at 0, and gets no gradient.
    """

    _shown = ("padding_idx",)

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        rng: Rng = None,
        dtype: DType = np.float64,
        **lacking: object,
    ) -> None:
        refuse_lacking("Embedding", **lacking)
        rows = self.num_embeddings = whole_number("Embedding", "num_embeddings", num_embeddings)
        self.embedding_dim = whole_number("Embedding", "embedding_dim", embedding_dim)
        table = generator(rng).standard_normal((rows, embedding_dim))
        if padding_idx is not None:
            if whole_number("Embedding", "padding_idx", padding_idx, least=-rows) >= rows:
                raise ValueError(f"Embedding has {rows} rows, and no padding_idx={padding_idx}")
            table[padding_idx] = 0
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        self.weight = Tensor(table, True, dtype)

    def forward(self, x: Operand) -> Tensor:
        """From whole numbers of any shape, to that shape with an axis of embedding_dim added."""
        indices, last = as_tensor(x), len(self.weight) - 1
        if indices.dtype.kind not in "iu":
            raise TypeError(f"Embedding takes integers, not {indices.dtype}; use .astype(int)")
        if not all_between(values_of(indices), 0, last):  # NumPy would read -1 as the last row
            low, high = indices.numpy().min(), indices.numpy().max()
            raise IndexError(f"Embedding takes 0 to {last}, but got {low} to {high}")
        vectors = self.weight[indices]
        if self.padding_idx is None:
            return vectors
        return elementwise.where(indices[..., None] == self.padding_idx, vectors.detach(), vectors)


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`: by default, all but the batch."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Operand) -> Tensor:
        """The same elements, on fewer axes."""
        x = as_tensor(x)
        start, end = [i + x.ndim if i < 0 else i for i in (self.start_dim, self.end_dim)]
        if not 0 <= start <= end < x.ndim:
            raise wrong_shape(f"an input with axes {self.start_dim} to {self.end_dim}", x.shape)
        return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])


class Dropout(Module):
    """Zeroes a random share p of its input at each call, until `eval()` turns it off."""

    _shown = ("p",)

    def __init__(self, p: float = 0.5, inplace: bool = False, *, rng: Rng = None) -> None:
        refuse_lacking("Dropout", inplace=inplace)
        self.p, self.rng = number("Dropout", "p", p, most=1), np.random.default_rng(rng)

    def forward(self, x: Operand) -> Tensor:
        """The same shape as x."""
        x = as_tensor(x)
        if not self.training or not self.p:
            return x
        kept = self.rng.random(x.shape, dtype=np.float32) >= self.p
        # Scale up what is kept, so that the expected value is unchanged.
        return x * kept * (1 / (1 - self.p) if self.p < 1 else 0.0)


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

    def _layers(self) -> Mapping[str, object]:
        """Every step, for `repr`: a plain function too, and a shared layer each time."""
        return {**{str(i): layer for i, layer in enumerate(self.layers)}, **super()._layers()}

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def forward(self, x: Any) -> Tensor:
        """The result of the last layer."""
        for layer in self.layers:
            x = layer(x)
        return x  # type: ignore[no-any-return]
