"""Modules, which hold parameters, and the losses."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from .core.blame import GradientError
from .core.coerce import snapshot
from .core.graph import topological_order
from .core.spelling import NN_NAMES
from .core.storage import values_of
from .core.tensor import Tensor
from .losses import binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .ops import elementwise

__all__ = [
    "Linear",
    "Module",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Tanh",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "mse_loss",
]


def _is_parameter(x: Any) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.is_leaf and (x.requires_grad or x.frozen)


class Module:
    """Subclass it, keep tensors and other modules in attributes, and write `forward`.

    A parameter is a leaf that requires a gradient, or did until you froze it. Lists, tuples and
    dicts are searched too.
    """

    _called = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._called:
            self._label()
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        replaces = _is_parameter(vars(self).get(name)) and value is not None
        if replaces and not _is_parameter(value):
            raise TypeError(
                f"`{name}` is a parameter, and this value would never be trained. To change its "
                f"values write {name}.data = ..., and to freeze it {name}.requires_grad = False."
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        shapes = [f"{path}: {x.shape}" for path, x in self._members() if _is_parameter(x)]
        return f"{type(self).__name__}({', '.join(shapes)})"

    def _label(self) -> None:
        """Tell each parameter its path, for the study tools and the error messages."""
        for path, parameter in self.named_parameters():
            parameter.path = path
        for _, member in self._members():
            if isinstance(member, Module):
                member._called = True

    def _children(self) -> Mapping[Any, Any]:
        return vars(self)

    def _members(self) -> Iterator[tuple[str, "Module | Tensor"]]:
        """This module and every module and tensor in it, each once, with its path."""
        seen = set()
        stack: list[tuple[str, Any]] = [("", self)]
        while stack:
            path, value = stack.pop()
            if id(value) in seen or not isinstance(value, Module | Tensor | list | tuple | dict):
                continue
            seen.add(id(value))
            if isinstance(value, Module | Tensor):
                yield path, value
            if not isinstance(value, Tensor):
                children = value._children() if isinstance(value, Module) else value
                items = children.items() if isinstance(children, Mapping) else enumerate(children)
                stack += reversed([(f"{path}.{key}".lstrip("."), child) for key, child in items])

    def _leaves(self) -> dict[str, Tensor]:
        tensors = {path: x for path, x in self._members() if isinstance(x, Tensor)}
        leaves = {path: x for path, x in tensors.items() if x.is_leaf}
        if self._called:
            return leaves  # the others are activations that forward() has kept
        for path in tensors.keys() - leaves.keys():
            if set(leaves.values()).isdisjoint(topological_order(tensors[path])):
                raise GradientError(
                    f"`{path}` is not a leaf, so it would never be trained. Do the arithmetic "
                    "first: Tensor(values * 0.1, requires_grad=True)."
                )
        return leaves

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        return [(path, x) for path, x in self._leaves().items() if _is_parameter(x)]

    def parameters(self) -> list[Tensor]:
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        """A copy of the values of every leaf, parameter or not, by path."""
        return {path: x.numpy() for path, x in self._leaves().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the values that `state_dict` gave: all of them or, on an error, none."""
        leaves = self._leaves()
        missing, unexpected = leaves.keys() - state.keys(), state.keys() - leaves.keys()
        if missing or unexpected:
            raise ValueError(
                f"the state is for another model: it lacks {sorted(missing)} "
                f"and has {sorted(unexpected)} too many"
            )
        values = {path: snapshot(values_of(state[path]), x.dtype) for path, x in leaves.items()}
        for path, x in leaves.items():
            if values[path].shape != x.shape:
                raise ValueError(
                    f"`{path}` has shape {x.shape}, but {values[path].shape} was saved"
                )
        for path, x in leaves.items():
            x._assign(values[path])


class Linear(Module):
    """x @ weight + bias. Both start uniform in ±1/sqrt(n_in); `rng` is a Generator or a seed."""

    def __init__(
        self, n_in: int, n_out: int, bias: bool = True, rng: Any = None, dtype: Any = np.float64
    ) -> None:
        if n_in < 1 or n_out < 1:
            raise ValueError(f"Linear needs at least one input and output, not {n_in} and {n_out}")
        if not isinstance(bias, bool):
            raise TypeError(f"bias is True or False, not {bias!r}; for a seed, write rng=")
        rng = rng if hasattr(rng, "uniform") else np.random.default_rng(rng)
        bound = n_in**-0.5
        self.weight = Tensor(rng.uniform(-bound, bound, (n_in, n_out)), True, dtype)
        self.bias = Tensor(rng.uniform(-bound, bound, n_out), True, dtype) if bias else None

    def forward(self, x: Any) -> Any:
        product = self.weight.__rmatmul__(x)  # x @ weight, which a DataFrame would not hand over
        return product if self.bias is None else product + self.bias


class Sequential(Module):
    """Each layer applied to the result of the one before."""

    def __init__(self, *layers: Any) -> None:
        for layer in layers:
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(
                    f"Sequential takes layers such as nn.Tanh(), one by one, not {layer}"
                )
        self.layers = layers

    def _children(self) -> Mapping[Any, Any]:
        others = {key: value for key, value in vars(self).items() if key != "layers"}
        return {**dict(enumerate(self.layers)), **others}  # paths such as "0.weight"

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


class Sigmoid(Module):
    def forward(self, x: Any) -> Any:
        return elementwise.sigmoid(x)


class Tanh(Module):
    def forward(self, x: Any) -> Any:
        return elementwise.tanh(x)


class ReLU(Module):
    def forward(self, x: Any) -> Any:
        return elementwise.relu(x)


def __getattr__(name: str) -> Any:
    hint = f"; write {NN_NAMES[name]}" if name in NN_NAMES else ""
    raise AttributeError(f"tinygrad_edu.nn has no {name}{hint}")
