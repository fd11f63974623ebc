"""Lets a tensor's values change without spoiling a graph that recorded them.

An array in a graph is never written to. Reading `.data` *lends* the user a writable copy, which
they may change at any time. So ops record a copy of that in turn, until the user lets go of it.

A slice, reshape or transpose is a *view*. It starts on its source's recorded array. When it is
written to, the source is lent, and the view moves onto the lent array.

No other module touches this state. To follow the backward pass, you need none of it.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..ops.op import Array, Op, Recorder
from ..ops.shortcuts import QUIET
from ..ops.structure import Scattered
from .coerce import PYTHON_NUMBERS, as_result, freeze, snapshot, snapshot_params
from .hints import GradientError, describe
from .origin import describe_site, site_of

AnyTensor = Any  # a Node or a Tensor, which cannot be imported here: their modules import this one


class Buffer:
    """What a tensor has once it is lent, or if it is a view."""

    __slots__ = ("lent", "view", "within")

    def __init__(self, lent: Array, view: tuple[AnyTensor, Op, dict[str, Any]] | None) -> None:
        self.lent = lent  # the writable array that .data gave out, or None
        self.view = view  # the source, and the op and keywords that take this part of it
        self.within: Array = None  # for a lent view, the source's lent array that it is a part of

    def references(self) -> int:
        return sys.getrefcount(self.lent)


_UNSHARED = Buffer(np.empty(0), None).references()  # the count when nobody else has the array
_NO_TENSOR = object()

# Reading


def values_of(x: Any) -> Array:
    """A tensor's present values, to be read at once. Anything else is returned as it is."""
    if (buffer := getattr(x, "_buffer", _NO_TENSOR)) is None:
        return x.out
    if type(buffer) is not Buffer:
        return x
    return x.out if buffer.lent is None else buffer.lent


def operand_of(x: Any) -> Array:
    """The values of a tensor, an array or a number, in a form that will never change."""
    if isinstance(x, PYTHON_NUMBERS):
        return x
    buffer = getattr(x, "_buffer", _NO_TENSOR)
    if buffer is not None and type(buffer) is not Buffer:
        return snapshot(x)
    return x.out if buffer is None or buffer.lent is None else _snapshot_lent(x, buffer)


def _snapshot_lent(x: AnyTensor, buffer: Buffer) -> Array:
    """Copy as seldom as possible: a graph may use one large table thousands of times."""
    if type(buffer.lent) is not np.ndarray:  # jit is tracing
        return snapshot(buffer.lent)
    let_go = buffer.view is None and buffer.references() == _UNSHARED  # nobody can write to it
    if let_go and x.op is None:
        x.out, x._buffer = freeze(buffer.lent), None
    elif not _same_bits(buffer.lent, x.out):
        if x.op is not None:  # a result keeps in `out` the values that its op gave
            return snapshot(buffer.lent)
        x.out = snapshot(buffer.lent)
    elif let_go:
        x._buffer = None
    return x.out


def _same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"  # unlike floats, these tell 0 from -0 and find NaN equal to itself
    return a.itemsize <= 8 and a.dtype == b.dtype and np.array_equal(a.view(bits), b.view(bits))


def compute(
    op: Op, inputs: Sequence[Any], params: dict[str, Any], parents: Sequence[tuple[int, AnyTensor]]
) -> tuple[list[Array], Array]:
    """The inputs' values, and `op.forward` of those. Nobody can write to any of them."""
    operands, forward = [], op.forward
    for x in inputs:
        # Most inputs are tensors whose array was never lent, and so needs no copy.
        values = x.out if getattr(x, "_buffer", _NO_TENSOR) is None else operand_of(x)
        operands.append(values)
        if type(values) is not np.ndarray and isinstance(values, Recorder):
            forward = op  # jit has put a symbol in place of the array; calling the op traces it
    if params:
        snapshot_params(op, params)
    if not parents:
        return operands, as_result(op, forward(*operands, **params))
    position, _ = parents[-1]
    if position >= op.rule_count:
        raise TypeError(f"{op.name} has no rule for input {position}; add one to vjps")
    # Without NumPy's warnings: backward() reports the infinities and NaNs that reach the loss.
    out = QUIET.copy().run(forward, *operands, **params)
    if type(out) is np.ndarray:
        out.setflags(False)  # type: ignore[call-arg]  # write=False, at a third of the cost
    elif not isinstance(out, np.generic):
        out = as_result(op, out)
    if out.dtype.kind != "f":  # a user's op may round to integers, and still pass the gradient on
        out = snapshot(out, parents[0][1].dtype)
    return operands, out


def read_only(grad: Array) -> Array:
    """A gradient as an array that several rules can share, since none of them can write to it."""
    if type(grad) is Scattered:  # the gradients of x[i], x[j] and so on, not yet added up
        grad = grad.array()
    if type(grad) is np.ndarray:
        grad.setflags(False)  # type: ignore[call-arg]  # write=False
    return grad


def refuse_if_changed(order: Sequence[AnyTensor]) -> None:
    """Raise if a tensor has changed since it was used: the gradient belongs to its old values."""
    compared = set()  # a table may have been used thousands of times
    for node in order:
        for position, parent in node.parents:
            # A leaf's `out` is replaced when it changes. A result's stays what its op gave.
            recorded = parent.out if parent.op else node.operands[position]
            if parent._buffer is None and parent.out is recorded:
                continue
            now = values_of(parent)
            if now is recorded or (parent, id(recorded)) in compared:
                continue
            compared.add((parent, id(recorded)))
            if not np.array_equal(now, recorded, equal_nan=True):
                raise GradientError(
                    f"{describe(parent)} has changed since {describe(order[-1])} was computed "
                    f"from it, by {node.op.name} at {describe_site(site_of(node.origin))}. Call "
                    "backward() before you change it, or run the forward pass again."
                )


# Views


def link_view(
    result: AnyTensor, op: Op, inputs: Sequence[AnyTensor], params: dict[str, Any]
) -> None:
    """Note what `result` is a part of. With index arrays as further inputs, NumPy copies."""
    if len(inputs) == 1:
        result._buffer = Buffer(None, (inputs[0], op, params))


def unlink(x: AnyTensor) -> None:
    """Make `x` independent of its source, and of any array that it has lent."""
    x.out, x._buffer = operand_of(x), None


def are_private(tensors: Sequence[AnyTensor]) -> bool:
    """Whether none of these is lent or a view, so that a write to one reaches no other array."""
    for x in tensors:  # noqa: SIM110 (a generator would take twice as long)
        if x._buffer is not None:
            return False
    return True


def is_view(x: AnyTensor) -> bool:
    """Whether a write to `x` is meant for another tensor."""
    return x._buffer is not None and x._buffer.view is not None


def source_of(x: AnyTensor) -> AnyTensor:
    """The tensor at the start of a chain of views."""
    while is_view(x):
        x = x._buffer.view[0]
    return x


# Writing


def writable(values: Array, dtype: Any = None) -> Array:
    """A copy that is the caller's own."""
    return snapshot(values, dtype) if isinstance(values, Recorder) else np.array(values, dtype)


def lent_array(x: AnyTensor) -> Array:
    """The writable array that `.data` gave out, or None."""
    return None if x._buffer is None else x._buffer.lent


def lend(x: AnyTensor) -> Array:
    """The values, as an array that the user may write to; None for a view that is out of date."""
    whole, steps = x, []  # go up to a tensor that is lent or is no view, then take the parts again
    while is_view(whole) and not _is_lent_part(whole):
        whole, op, params = whole._buffer.view
        steps.append((op, params))
    if whole._buffer is None:
        whole._buffer = Buffer(writable(whole.out), None)
    part = whole._buffer.lent
    if steps:
        for op, params in reversed(steps):
            whole, part = part, op(part, **params)
            if isinstance(part, np.generic):  # NumPy copies one element, unless the key has `...`
                key = params.get("key", ())
                part = op(whole, key=(*key, ...)) if key else whole
        if not np.array_equal(part, x.out, equal_nan=True):
            return None
        x._buffer.lent, x._buffer.within = part, lent_array(source_of(x))
    return part


def _is_lent_part(view: AnyTensor) -> bool:
    """Whether a view is lent. It stops being so once its source has been given a new array."""
    buffer = view._buffer
    if buffer.lent is not None and buffer.within is not lent_array(source_of(view)):
        view.out = view.out if view.op else snapshot(buffer.lent)
        buffer.lent = buffer.within = None
    return buffer.lent is not None


def assign(x: AnyTensor, values: Array) -> None:
    """Give a leaf `values`, which nobody else will write to. An array that it lent sees them."""
    if x._buffer is not None and x._buffer.lent is not None:
        x._buffer.lent[...] = values
    else:
        dtype = x.out.dtype
        x.out = freeze(values) if values.dtype is dtype else snapshot(values, dtype)
        x._buffer = None


def rebind(x: AnyTensor, values: Array) -> None:
    """As `assign`, but of any dtype, and an array that the leaf lent keeps its old values."""
    x.out, x._buffer = freeze(values), None


@contextmanager
def substitute(leaves: Sequence[AnyTensor], arrays: Sequence[Array]) -> Iterator[None]:
    """Within the block, the leaves hold these arrays and no `.grad`. Then they get their own."""
    saved = [(x.out, x._buffer, x._grad) for x in leaves]
    try:
        for x, values in zip(leaves, arrays, strict=True):
            x.out, x._buffer, x._grad = freeze(values), None, None
        yield
    finally:
        for x, state in zip(leaves, saved, strict=True):
            x.out, x._buffer, x._grad = state
