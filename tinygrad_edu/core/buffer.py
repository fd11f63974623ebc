"""Lets a tensor's values change without spoiling a graph that recorded them.

An array in a graph is never written to. Reading `.data` *lends* the user a writable copy, which
they may change at any time. So ops record a copy of that in turn, until the user lets go of it.

A slice, reshape or transpose is a *view*. It starts on its source's recorded array. When it is
written to, the source is lent, and the view moves onto the lent array.

No other module knows about either.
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

Holder = Any  # a Node, which this module lies below


class Buffer:
    """What a tensor has once it is lent, or if it is a view."""

    __slots__ = ("lent", "view")

    def __init__(self, lent: Array, view: tuple[Holder, Op, dict[str, Any]] | None) -> None:
        self.lent = lent  # the writable array that .data gave out, or None
        self.view = view  # the source, and the op and keywords that take this part of it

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


def snapshots(inputs: Sequence[Any]) -> list[Array]:
    """The values of tensors, arrays and numbers, in a form that will never change."""
    values = []
    for x in inputs:
        if (buffer := getattr(x, "_buffer", _NO_TENSOR)) is None:
            values.append(x.out)
        elif type(buffer) is Buffer:
            values.append(x.out if buffer.lent is None else _snapshot_lent(x, buffer))
        else:
            values.append(x if isinstance(x, PYTHON_NUMBERS) else snapshot(x))
    return values


def _snapshot_lent(x: Holder, buffer: Buffer) -> Array:
    """Copy as seldom as possible: a graph may use one large table thousands of times."""
    if type(buffer.lent) is not np.ndarray:
        return snapshot(buffer.lent)
    if x.op is None and buffer.view is None and buffer.references() == _UNSHARED:
        x.out, x._buffer = freeze(buffer.lent), None  # nobody can write to it any more
        return x.out
    if _same_bits(buffer.lent, x.out):
        return x.out
    values = snapshot(buffer.lent)
    if x.op is None:  # a result keeps the values that its op gave
        x.out = values
    return values


def _same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"  # unlike floats, these tell 0 from -0 and find NaN equal to itself
    return a.itemsize <= 8 and a.dtype == b.dtype and np.array_equal(a.view(bits), b.view(bits))


def compute(op: Op, operands: list[Array], params: dict[str, Any], parents: Sequence[Any]) -> Array:
    """`op.forward(*operands, **params)`, as a read-only array."""
    if params:
        snapshot_params(op, params)
    forward = op.forward
    for x in operands:
        if type(x) is not np.ndarray and isinstance(x, Recorder):
            forward = op  # which hands the op on to that operand
    if not parents:
        return as_result(op, forward(*operands, **params))
    if parents[-1][0] >= op.rule_count:
        raise TypeError(f"{op.name} has no rule for input {parents[-1][0]}; add one to vjps")
    # No warnings: backward() reports the infinities and NaNs that reach the loss.
    out = QUIET.copy().run(forward, *operands, **params)
    if type(out) is np.ndarray:
        out.setflags(False)  # type: ignore[call-arg]  # write=False, at a third of the cost
    elif not isinstance(out, np.generic):
        out = as_result(op, out)
    # A user's op may round to integers, and still pass the gradient on.
    return out if out.dtype.kind == "f" else snapshot(out, parents[0][1].dtype)


def read_only(grad: Array) -> Array:
    """A gradient that several rules can share, since none of them can write to it."""
    if type(grad) is Scattered:
        grad = grad.array()
    if type(grad) is np.ndarray:
        grad.setflags(False)  # type: ignore[call-arg]
    return grad


def refuse_if_changed(order: Sequence[Holder]) -> None:
    """Raise if a tensor has changed since it was used: the gradient belongs to its old values."""
    for node in order:
        for position, parent in node.parents:
            recorded = parent.out if parent.op else node.operands[position]
            if parent._buffer is None and parent.out is recorded:
                continue
            now = values_of(parent)
            if now is not recorded and not np.array_equal(now, recorded, equal_nan=True):
                raise GradientError(
                    f"{describe(parent)} has changed since {describe(order[-1])} was computed "
                    f"from it, by {node.op.name} at {describe_site(site_of(node.origin))}. Call "
                    "backward() before you change it, or run the forward pass again."
                )


# Views


def link_view(result: Holder, op: Op, inputs: Sequence[Holder], params: dict[str, Any]) -> None:
    """Note what `result` is a part of. With index arrays as further inputs, NumPy copies."""
    if len(inputs) == 1:
        result._buffer = Buffer(None, (inputs[0], op, params))


def unlink(x: Holder) -> None:
    """Make `x` independent of its source, and of any array that it has lent."""
    x.out, x._buffer = snapshots([x])[0], None


def are_private(tensors: Sequence[Holder]) -> bool:
    """Whether none of these is lent or a view, so that a write to one reaches no other array."""
    for x in tensors:  # noqa: SIM110 (a generator would take twice as long)
        if x._buffer is not None:
            return False
    return True


def is_view(x: Holder) -> bool:
    """Whether a write to `x` is meant for another tensor."""
    return x._buffer is not None and x._buffer.view is not None


def source_of(x: Holder) -> Holder:
    """The tensor at the start of a chain of views."""
    while is_view(x):
        x = x._buffer.view[0]
    return x


# Writing


def writable(values: Array, dtype: Any = None) -> Array:
    """A copy that is the caller's own."""
    return snapshot(values, dtype) if isinstance(values, Recorder) else np.array(values, dtype)


def lent_array(x: Holder) -> Array:
    """The writable array that `.data` gave out, or None."""
    return None if x._buffer is None else x._buffer.lent


def lend(x: Holder) -> Array:
    """The values, as an array that the user may write to; None for a view that is out of date."""
    whole, steps = x, []
    while lent_array(whole) is None and is_view(whole):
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
        x._buffer.lent = part
    return part


def assign(x: Holder, values: Array) -> None:
    """Give a leaf `values`, which nobody else will write to. An array that it lent sees them."""
    if x._buffer is not None and x._buffer.lent is not None:
        x._buffer.lent[...] = values
    else:
        dtype = x.out.dtype
        x.out = freeze(values) if values.dtype is dtype else snapshot(values, dtype)
        x._buffer = None


def rebind(x: Holder, values: Array) -> None:
    """As `assign`, but of any dtype, and an array that the leaf lent keeps its old values."""
    x.out, x._buffer = freeze(values), None


@contextmanager
def substitute(leaves: Sequence[Holder], arrays: Sequence[Array]) -> Iterator[None]:
    """Within the block, the leaves hold these arrays and no `.grad`. Then they get their own."""
    saved = [(x.out, x._buffer, x._grad) for x in leaves]
    try:
        for x, values in zip(leaves, arrays, strict=True):
            x.out, x._buffer, x._grad = freeze(values), None, None
        yield
    finally:
        for x, state in zip(leaves, saved, strict=True):
            x.out, x._buffer, x._grad = state
