"""Errors that give our spelling of what PyTorch or NumPy spell differently."""

from collections.abc import Collection
from typing import Any, NoReturn

_KEYWORDS = {
    "dim": "axis=",
    "keepdim": "keepdims=",
    "unbiased": "ddof=1",
    "correction": "ddof=",
    "a_min": "min=",
    "a_max": "max=",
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
    "Embedding": "table[indices], where table is a Tensor",
    "MSELoss": "nn.mse_loss",
    "BCELoss": "nn.binary_cross_entropy",
    "BCEWithLogitsLoss": "nn.binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "nn.cross_entropy",
}


def unknown_keyword(function: str, keywords: Collection[str]) -> TypeError:
    given = " or ".join(f"{keyword}=" for keyword in sorted(keywords))
    ours = " and ".join(_KEYWORDS[key] for key in sorted(keywords) if key in _KEYWORDS)
    return TypeError(
        f"{function} on a Tensor takes no {given}" + (f"; write {ours}" if ours else "")
    )


def unsupported(function: str) -> TypeError:
    return TypeError(
        f"{function} has no rule for Tensors. Compose it from the ops that do, define it with "
        "tg.Op, or call it on x.numpy() if you need no gradient through it."
    )


def absent(name: str, ours: str) -> property:
    # A property, because a class with __getattr__ is slower at reading every other attribute.
    def refuse(self: Any) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} has no .{name}; write {ours}")

    return property(refuse)
