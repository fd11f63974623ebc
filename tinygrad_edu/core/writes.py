"""What `x.data = y`, `x[key] = y` and `x += y` do, and when they would spoil a gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ops.op import Array
from . import buffer
from .buffer import AnyTensor, values_of
from .coerce import snapshot
from .engine import Node, topological_order
from .hints import GradientError, describe
from .modes import grad_mode, recording


def set_data(x: AnyTensor, values: object) -> None:
    """`x.data = values`."""
    if values is not None and values is buffer.lent_array(x):
        return  # the end of `w.data -= step`, which has already been written
    if x.op is not None:
        raise GradientError(f"{describe(x)} is not a leaf; compute a new tensor instead")
    refuse_to_cut(values, x)
    array = snapshot(values_of(values), x.dtype if x.dtype.kind == "f" else None)
    if array.shape != x.shape:
        raise ValueError(f".data must keep shape {x.shape}, not {array.shape}")
    if _is_part_of_parameter(x):  # as in `for row in w`
        _lent(x)[...] = array
    else:
        buffer.rebind(x, array)


def set_elements(x: AnyTensor, key: object, values: object) -> None:
    """`x[key] = values`."""
    if x.op is not None or _in_graph(values):
        raise GradientError(
            "assigning elements would cut the graph; build a new tensor with "
            "tg.where(mask, new, x), tg.stack or tg.concatenate, or write to a leaf's .data"
        )
    _refuse_if_in_graph(x)
    _lent(x)[key] = values_of(values)


def update(x: AnyTensor, operation: Callable[[Any, Any], Any], other: Any) -> AnyTensor:
    """`x += other` and its kin. It returns the tensor that the name `x` then stands for."""
    if x.op is not None and recording.get():
        return operation(x, other)  # `total += loss` is `total = total + loss`
    # As in NumPy, one element of an array is a copy. One of a parameter is not, so that
    # `for p in w: p -= step` works.
    is_part = _is_part_of_parameter(x) or (buffer.is_view(x) and x.ndim > 0)
    if x.op is not None and not is_part:
        with grad_mode(True):  # no_grad() must not take away the graph that it has
            return operation(x, buffer.operand_of(other))
    _refuse_if_in_graph(x)
    if is_part and _in_graph(other):
        raise GradientError(
            "updating a part of another tensor would cut the graph; write a = a + b, or build the "
            "whole with tg.where(mask, new, x), tg.stack or tg.concatenate"
        )
    result = operation(x, other)
    if result.shape == x.shape and np.can_cast(result.dtype, x.dtype, "same_kind"):
        if is_part:
            x[...] = result.out
        else:
            buffer.assign(x, result.out)
    elif result.op is None:
        raise ValueError(
            f"an update in place cannot turn {x.dtype} of shape {x.shape} into "
            f"{result.dtype} of shape {result.shape}; write x = x + y"
        )
    return x if result.op is None else result  # a constant plus a result is in the graph


def refuse_to_cut(values: Any, target: AnyTensor) -> None:
    """Raise if copying `values` into `target` would lose another tensor's gradient."""
    if _in_graph(values):
        leaves = {node for node in topological_order(values) if node.op is None}
        if leaves != {target}:  # `w.data = w - step` loses nothing
            raise GradientError(
                f"copying {describe(values)} into {describe(target)} would cut its graph. For the "
                "values alone, use .detach() or no_grad(). To differentiate through it, compute "
                "with that tensor itself, as in x @ w."
            )


def _in_graph(x: Any) -> bool:
    return isinstance(x, Node) and x._requires_grad and recording.get()


def _is_part_of_parameter(x: AnyTensor) -> bool:
    return buffer.is_view(x) and buffer.source_of(x)._keeps_grad


def _lent(x: AnyTensor) -> Array:
    if (lent := buffer.lend(x)) is None:
        raise GradientError(
            "this is a part of a tensor that has changed since; index that tensor again, or "
            "take a .copy() to write to"
        )
    return lent


def _refuse_if_in_graph(x: AnyTensor) -> None:
    if _in_graph(x):
        raise GradientError(
            f"{describe(x)} requires a gradient, so it cannot change in place while a graph "
            "is recorded. Update weights under `with no_grad():`; to replace elements in a "
            "graph, use tg.where(mask, new, x)."
        )
