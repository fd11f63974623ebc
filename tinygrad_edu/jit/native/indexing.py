"""Indexing by arrays. Each index is checked and then clamped, so a bad one stays in bounds."""

from collections.abc import Sequence

import numpy as np

from ...ops.structure import Key, Slot
from .array_layout import Builder
from .statements import BOOL, INT, Formula, View, compose


def position(builder: Builder, index: Formula, length: int) -> Formula:
    """The index counted from the front. One that is out of range fails the step."""
    i = Formula.of(builder.store(index, "index")).cast(INT)
    builder.require(compose(f"({{}} >= {-length}) & ({{}} < {length})", [i, i], BOOL))
    wrapped = f"{{}} + where({{}} < 0, {length}, 0)"
    return compose(f"minimum(maximum({wrapped}, 0), {length - 1})", [i, i], INT)


def indexed(builder: Builder, view: View, key: Key, indices: Sequence[Formula]) -> View:
    """view[key], with `indices` in the key's slots."""
    rest = view.moved(lambda x: x[filled(key, slice(None))])
    assert rest is not None
    if not indices:
        return rest
    emptied = np.broadcast_to(0, view.shape)[filled(key, slice(0))].shape
    axes = [axis for axis, length in enumerate(emptied) if not length]  # those the arrays index
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    terms = [
        builder.broadcast(position(builder, index, rest.shape[axis]), shape)
        for index, axis in zip(indices, axes, strict=True)
    ]
    code = " + ".join(f"{{}} * {rest.strides[axis]}" for axis in axes)
    shift = builder.store(compose(code, terms, INT), "position")

    # NumPy's rule: the indices' axes replace those they index if these adjoin, or else go first.
    fancy = [i for i, part in enumerate(key) if part is Slot.ARRAY or type(part) is int]
    at = axes[0] if fancy[-1] - fancy[0] == len(fancy) - 1 else 0
    lengths = [n for axis, n in enumerate(rest.shape) if axis not in axes]
    strides = [s for axis, s in enumerate(rest.strides) if axis not in axes]
    full = (*lengths[:at], *shape, *lengths[at:])
    shift_strides = (*[0] * at, *shift.strides, *[0] * (len(lengths) - at))
    return View(
        view.buffer,
        full,
        (*strides[:at], *[0] * len(shape), *strides[at:]),
        rest.offset,
        View(shift.buffer, full, shift_strides),
    )


def filled(key: Key, part: slice) -> Key:
    """The key with `part` in each slot, and an ellipsis, so that it always gives a view."""
    ending = () if Ellipsis in key else (Ellipsis,)
    return (*[part if old is Slot.ARRAY else old for old in key], *ending)
