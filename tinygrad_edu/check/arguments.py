"""The user's arguments: what to call them, and copies of them that a check can work on."""

import inspect
import sys
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..core.tensor import Tensor
from ..nested import Rebuild, array_children, children, flatten
from ..nn import Module

T = TypeVar("T")


def argument_names(f: Callable[..., Any], count: int, skip: int = 0) -> list[str]:
    """What the function itself calls `count` of its arguments, after the first `skip`."""
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except ValueError:  # some built-in functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[skip + i] if skip + i < len(names) else f"input {i}" for i in range(count)]


def named_leaves(names: Iterable[str], values: Iterable[Any]) -> tuple[dict[str, Any], Rebuild]:
    """The leaves of nested arguments by name, such as p['w'][0], and a way to put others there."""
    arguments = dict(zip(names, values, strict=True))
    leaves, rebuild = flatten(arguments, array_children)
    named: dict[str, Any] = {}
    for (root, *path), leaf in leaves.items():
        name, value = str(root), arguments[str(root)]
        for key in path:
            name += f".{key}" if hasattr(value, "_fields") else f"[{key!r}]"
            value = (children(value) or {})[key]
        named[unused_name(name, named)] = leaf
    return named, lambda new: list(rebuild(new).values())


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, with as many primes as it takes to be new."""
    while name in taken:
        name += "'"
    return name


def distinct(found: Iterable[tuple[str, T]]) -> dict[str, T]:
    """Tensors by name. One that was found twice keeps its first name, and no two share a name."""
    tensors: dict[str, T] = {}
    seen = set()
    for name, tensor in found:
        if id(tensor) not in seen:
            seen.add(id(tensor))
            tensors[unused_name(name, tensors)] = tensor
    return tensors


def library_of(value: object) -> str | None:
    """The engine that a tensor or a module belongs to. It imports nothing."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(value, torch.Tensor | torch.nn.Module):
        return "torch"
    # Libraries such as Equinox and Flax register their own containers with JAX.
    leaves = jax.tree_util.tree_leaves(value) if jax and children(value) is None else []
    if jax and any(isinstance(leaf, jax.Array) for leaf in leaves):
        return "jax"
    return "tinygrad_edu" if isinstance(value, Tensor | Module) else None


def to_vary(leaves: dict[str, Any]) -> list[str]:
    """Which leaves to check if none asks for a gradient: those of floats, or else of integers."""
    kinds = {name: _kind(leaf) for name, leaf in leaves.items()}
    floats = [name for name, kind in kinds.items() if kind in "fc"]  # complex ones are refused
    return floats or [name for name, kind in kinds.items() if kind in "iuO"]


def left_out(arguments: dict[str, Any]) -> list[str]:
    """The arrays of floats that a check of parameters skips, unless the user chose among them."""
    if any(getattr(x, "requires_grad", False) is True for x in arguments.values()):
        return []
    return [name for name, x in arguments.items() if _kind(x) == "f" and not isinstance(x, float)]


def _kind(value: Any) -> str:
    """NumPy's letter for the kind of number in an array, or "-" for any other value."""
    dtype = str(getattr(value, "dtype", ""))
    if "float" in dtype:  # NumPy does not know all the floats of other libraries
        return "f"
    if dtype.startswith("key"):  # one of JAX's random keys
        return "-"
    if isinstance(value, Tensor):
        return str(value.dtype.kind)
    if isinstance(value, list | float | int) or hasattr(value, "__array__"):
        return np.asarray(value).dtype.kind
    return "-"


def as_floats(value: Any, what: str) -> NDArray[Any]:
    """A copy of `value` as an array of floats, in the precision that it came in."""
    if isinstance(value, Tensor):
        value = value.numpy()
    elif hasattr(value, "toarray"):  # a sparse matrix
        value = value.toarray()
    elif hasattr(value, "detach"):  # a PyTorch tensor
        value = value.detach().cpu().to_dense()
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    elif "bfloat" in str(getattr(value, "dtype", "")):
        value = value.astype(np.float32)
    try:
        array = np.array(value)
    except ValueError as error:
        raise TypeError(f"{what} must be one array of real numbers: {error}") from None
    if array.dtype == object and all(np.isreal(item) and np.isscalar(item) for item in array.flat):
        array = array.astype(np.float64)  # as from a table with mixed column types
    if array.dtype.kind not in "biuf":
        kind = type(value).__name__ if array.dtype == object else array.dtype
        raise TypeError(f"{what} must be real numbers, not {kind}")
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def fresh(value: Any) -> Any:
    """A copy of an array, in float64 if it holds floats, that the user's code may write to."""
    if isinstance(value, np.ndarray | np.floating):
        return value.astype(np.float64 if value.dtype.kind == "f" else value.dtype)
    return value


def numeric(leaves: dict[str, Any]) -> dict[str, Any]:
    """The leaves that a formula could have as a factor."""
    return {
        name: leaf
        for name, leaf in leaves.items()
        if isinstance(leaf, np.ndarray | np.number | float | int) and _kind(leaf) in "iuf"
    }
