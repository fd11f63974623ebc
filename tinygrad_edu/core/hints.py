"""The wording of errors: what to call a tensor, and our spelling of PyTorch's names."""

import re
import sys
from collections.abc import Collection, Iterable
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from ..ops.op import Shape
from .origin import is_library

_KEYWORDS = {
    "dim": "axis=",
    "keepdim": "keepdims=",
    "unbiased": "ddof=1",
    "correction": "ddof=",
    "newshape": "shape=",
    "retain_graph": "backward() alone, since the graph always remains",
    "create_graph": "tg.grad(f), which nests",
    "dtype": ".astype(dtype) first",
    "out": "y = f(x), and for an array on the left, a = a + x",
}

METHODS = {
    "view": "x.reshape(shape)",
    "unsqueeze": "x.expand_dims(axis)",
    "permute": "x.transpose(axes)",
    "expand": "x.broadcast_to(shape)",
    "t": "x.T",
    "clamp": "x.clip(low, high)",
    "pow": "x ** y",
    "mm": "x @ y",
    "clone": "x.copy()",
    "dim": "x.ndim",
    "numel": "x.size",
    "nelement": "x.size",
    "float": "x.astype(np.float32)",
    "double": "x.astype(np.float64)",
    "long": "x.astype(np.int64)",
    "to": "x.astype(dtype)",
    "cpu": "x, which is always on the CPU",
    "contiguous": "x",
    "norm": "np.linalg.norm(x)",
    "masked_fill": "tg.where(mask, value, x)",
    "requires_grad_": "x.requires_grad = True",
}

NN_NAMES = {
    "Parameter": "Tensor(values, requires_grad=True)",
    "ModuleList": "a plain list",
    "functional": "nn.conv2d, nn.cross_entropy, tg.relu and so on",
    "utils": "optim.clip_grad_norm_",
    "RNN": "nn.RNNCell in a loop",
    "LSTM": "nn.LSTMCell in a loop",
    "MultiheadAttention": "nn.Linear and nn.scaled_dot_product_attention",
    "MSELoss": "nn.mse_loss",
    "BCELoss": "nn.binary_cross_entropy",
    "BCEWithLogitsLoss": "nn.binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "nn.cross_entropy",
}


class GradientError(RuntimeError):
    """The gradient would be wrong or meaningless. Nothing has been changed."""


def describe(value: Any) -> str:
    """What the user calls a tensor: its name, its path in a module, or a variable holding it."""
    if name := getattr(value, "label", None):
        return f"`{name}`"
    frame: FrameType | None = sys._getframe()
    while frame:
        if not is_library(frame.f_code.co_filename):
            for name, local in list(frame.f_locals.items()):
                if local is value and name.isidentifier() and not name.startswith("_"):
                    return f"`{name}`"
        frame = frame.f_back
    return f"the {'tensor' if hasattr(value, 'parents') else 'array'} of shape {np.shape(value)}"


def wrong_gradient(node: Any, grad: Any, shape: Shape) -> ValueError:
    """The error for a rule whose result cannot be the gradient of its input."""
    plain = type(grad) is np.ndarray or isinstance(grad, np.generic) or hasattr(grad, "_apply")
    returned = f"shape {grad.shape}" if plain else type(grad).__name__
    return ValueError(
        f"the rule of {node.op.name} returned {returned} for an input of shape {shape}: "
        "return a plain array of that shape, or a broadcast of it"
    )


def one_for_each_input(node: Any, grads: Any) -> Any:
    """What an op's `backward` returned. A lone array would be read as one gradient per row."""
    if not isinstance(grads, (list, tuple)) or len(grads) <= node.parents[-1][0]:
        raise ValueError(
            f"the backward function of {node.op.name} must return a list with a gradient for each "
            f"of its inputs, of which there are {len(node.operands)}; for one, write [gradient]"
        )
    return grads


def unknown_keyword(function: str, keywords: Collection[str]) -> TypeError:
    """The error for keywords that we lack, with our spelling if there is one."""
    given = " or ".join(f"{keyword}=" for keyword in sorted(keywords))
    ours = " and ".join(_KEYWORDS[key] for key in sorted(keywords) if key in _KEYWORDS)
    return TypeError(
        f"{function} on a Tensor takes no {given}" + (f"; write {ours}" if ours else "")
    )


def unsupported(function: str) -> TypeError:
    """The error for a NumPy function that has no gradient here."""
    return TypeError(
        f"{function} has no rule for Tensors. Compose it from the ops that do, define it with "
        "tg.Op, or call it on x.numpy() if you need no gradient through it."
    )


class Absent:
    """An attribute that only says what to write in its place.

    `__getattr__` could do that too, but it makes a class slower at reading every other attribute.
    """

    def __init__(self, name: str, ours: str) -> None:
        self.name, self.ours = name, ours

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} has no .{self.name}; write {self.ours}")


def listed_names(names: Iterable[str]) -> list[str]:
    """The names for `dir` and an editor's completion, which should all be public and work."""
    return [name for name in names if name not in METHODS and not re.match("_[^_]", name)]


class HintsAtPyTorchNames(type):
    """Gives Tensor an Absent for each of METHODS, and keeps those out of `dir(Tensor)`."""

    def __init__(cls, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not any(isinstance(base, HintsAtPyTorchNames) for base in cls.__bases__):
            for name, ours in METHODS.items():
                setattr(cls, name, Absent(name, ours))

    def __dir__(cls) -> list[str]:
        return listed_names(super().__dir__())
