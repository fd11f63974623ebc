"""Sliding windows, which convolution and pooling are made of.

`windows` copies each element to every window that covers it, so its gradient adds up over those
windows, which is `overlap_add`. Each is the other's rule. They are also known as im2col and col2im.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .op import Array, Op, Shape
from .reductions import max
from .shortcuts import zero_unless
from .structure import concatenate


def _counts(shape: Shape, size: Shape, stride: Shape, dilation: Shape) -> Shape:
    """How many windows fit along each of the leading axes."""
    return tuple(
        (n - d * (k - 1) - 1) // s + 1
        for n, k, s, d in zip(shape, size, stride, dilation, strict=False)
    )


def _windows(x: Array, size: Shape, stride: Shape, dilation: Shape) -> Array:
    n = len(size)
    within = [step * d for step, d in zip(x.strides, dilation, strict=False)]
    between = [step * s for step, s in zip(x.strides, stride, strict=False)]
    shape = (*size, *_counts(x.shape, size, stride, dilation), *x.shape[n:])
    return as_strided(x, shape, (*within, *between, *x.strides[n:]), writeable=False)


def _places(
    shape: Shape, stride: Shape, dilation: Shape
) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
    """Each offset within a window, and the slice of the input that the windows have there."""
    n = len(stride)
    for offset in np.ndindex(shape[:n]):
        axes = zip(offset, shape[n : 2 * n], stride, dilation, strict=True)
        yield offset, tuple(slice(i * d, i * d + count * s, s) for i, count, s, d in axes)


def _overlap_add(parts: Array, shape: Shape, stride: Shape, dilation: Shape) -> Array:
    # With its axes in the same order in memory as those of the parts, the sums run in long loops.
    out = np.zeros_like(parts[(0,) * len(stride)], shape=shape)
    for offset, place in _places(parts.shape, stride, dilation):
        out[place] += parts[offset]
    return out


windows: Op = Op(
    "windows",
    _windows,
    vjps=[
        lambda grad, out, x, size, stride, dilation: overlap_add(
            grad, shape=x.shape, stride=stride, dilation=dilation
        )
    ],
    doc="out[a, b, i, j] is element (a, b) of the window at (i, j), which slides over the leading "
    "axes of x. Its derivative adds up the gradient where windows overlap.",
    view=True,
    moves=True,
    shapes=[(3, 4, 2)],
    params={"size": (2, 2), "stride": (1, 2), "dilation": (1, 1)},
)
overlap_add: Op = Op(
    "overlap_add",
    _overlap_add,
    vjps=[
        lambda grad, out, parts, shape, stride, dilation: windows(
            grad, size=parts.shape[: len(stride)], stride=stride, dilation=dilation
        )
    ],
    doc="Zeros, with each window added at its place. Its derivative is the gradient's windows.",
    fresh=True,
    linear=True,
    shapes=[(2, 2, 2)],
    params={"shape": (4, 2), "stride": (1,), "dilation": (2,)},
)


def _to_the_first_winner(grad: Array, out: Array, x: Array) -> Array:
    wins = x == out
    firsts, taken = [wins[:1]], wins[:1]
    for i in range(1, len(x)):
        firsts.append(wins[i : i + 1] & ~taken)
        taken = taken | wins[i : i + 1]
    return zero_unless(concatenate(*firsts, axis=0), grad)


first_max = Op(
    "first_max",
    lambda x: max(x, axis=0, keepdims=False),
    vjps=[_to_the_first_winner],
    doc="The largest element along the first axis. Its derivative is 1 for that element.",
    fresh=True,
    selects=True,
    tame=True,
    shapes="(k,n)",
    kink=lambda x: max.kink(x, axis=0, keepdims=False),  # type: ignore[misc]
    note="A tie goes to the first, as in PyTorch's pooling.",
)
