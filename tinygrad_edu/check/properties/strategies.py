"""Strategies for small tensors of round numbers, and for the axes and indices that fit them."""

import functools
import math
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from ...core.tensor import Tensor
from ...ops import REAL, Domain
from ...ops.op import Shape

# Roundest first, since Hypothesis shrinks towards the front.
_SIZES = [1.0, 2.0, 0.0, 3.0, 0.5, 1.5, 2.5, *(k / 10 for k in range(1, 30) if k % 5)]
_EXTREMES = [0.01, 0.99, 5.0, 8.0, 12.0]
_LENGTHS = st.integers(1, 3)


def inside(values: Any, domain: Domain, margin: float = 0.0) -> bool:
    """Whether all values are in the domain, and further than `margin` from its edges."""
    fits = (domain.low + margin < values) & (values < domain.high - margin)
    return bool(np.all(fits & (abs(values) > margin) if domain.but_zero else fits))


def round_numbers(domain: Domain, extreme: bool = False) -> list[float]:
    """Round numbers in a domain: up to ±3, or with `extreme` from ±0.01 to ±12."""
    sizes = _SIZES + _EXTREMES * extreme
    values = [x for size in sizes for x in (size, 0.0 - size) if inside(x, domain)]
    if len(values) < 5:  # the domain is narrow, or lies elsewhere
        if math.isfinite(domain.high - domain.low):
            values += [domain.low + (domain.high - domain.low) * k / 8 for k in range(1, 8)]
        else:
            values += [x for size in sizes for x in (domain.low + size, domain.high - size)]
    return [x for x in dict.fromkeys(values) if inside(x, domain)]


@functools.cache
def elements(domain: Domain = REAL, extreme: bool = False) -> st.SearchStrategy[float]:
    """One of `round_numbers`."""
    return st.sampled_from(round_numbers(domain, extreme))


@functools.cache
def shapes(min_dims: int = 0, max_dims: int = 3) -> st.SearchStrategy[Shape]:
    """Shapes whose axes have lengths from 1 to 3."""
    return st.lists(_LENGTHS, min_size=min_dims, max_size=max_dims).map(tuple)


@st.composite
def arrays(
    draw: st.DrawFn,
    shape: Shape | st.SearchStrategy[Shape] | None = None,
    domain: Domain = REAL,
    dtype: Any = np.float64,
    extreme: bool = False,
) -> Any:
    """Arrays of `elements`."""
    if not isinstance(shape, tuple):
        shape = draw(shapes() if shape is None else shape)
    values = [draw(elements(domain, extreme)) for _ in range(math.prod(shape))]
    return np.array(values, dtype).reshape(shape)


def tensors(
    shape: Shape | st.SearchStrategy[Shape] | None = None,
    domain: Domain = REAL,
    dtype: Any = np.float64,
) -> st.SearchStrategy[Tensor]:
    """Leaves that require a gradient."""
    return arrays(shape, domain, dtype).map(lambda x: Tensor(x, requires_grad=True))


@st.composite
def partner(draw: st.DrawFn, shape: Shape, max_dims: int = 3) -> Shape:
    """A shape that broadcasts with `shape`. Either of them may be stretched."""
    if not draw(st.booleans()):
        return shape
    padded = (1,) * max_dims + shape
    kept = padded[len(padded) - draw(st.integers(0, max(max_dims, len(shape)))) :]
    return tuple(draw(_LENGTHS if n == 1 else st.sampled_from([n, 1])) for n in kept)


@st.composite
def partners(draw: st.DrawFn, shape: Shape, count: int) -> list[Shape]:
    """`count` shapes that broadcast together, of which `shape` is the first."""
    group = [shape]
    while len(group) < count:
        group.append(draw(partner(np.broadcast_shapes(*group))))
    return group


@st.composite
def right_factor(draw: st.DrawFn, shape: Shape) -> Shape:
    """The shape of a vector, a matrix or a batch that can follow `shape @`."""
    if draw(st.integers(0, 2)) == 1:
        return shape[-1:]
    return (*draw(partner(shape[:-2], max_dims=2)), shape[-1], draw(_LENGTHS))


@st.composite
def broadcastable(draw: st.DrawFn, count: int = 2, domain: Domain = REAL) -> tuple[Tensor, ...]:
    """Groups of tensors that broadcast together."""
    return tuple(draw(tensors(shape, domain)) for shape in draw(partners(draw(shapes()), count)))


@st.composite
def matmul_pairs(draw: st.DrawFn) -> tuple[Tensor, Tensor]:
    """Pairs for which `a @ b` is defined: vectors, matrices and batches that broadcast."""
    shape = draw(shapes(1, 4))
    return draw(tensors(shape)), draw(tensors(draw(right_factor(shape))))


@st.composite
def axes(draw: st.DrawFn, ndim: int) -> int | Shape | None:
    """What `axis=` takes: None, an axis or a tuple of them, counted from either end."""
    kind = draw(st.sampled_from([None, int, tuple])) if ndim else None
    if kind is int:
        return draw(st.integers(-ndim, ndim - 1))
    return draw(numpy_st.valid_tuple_axes(ndim)) if kind else None


@st.composite
def indices(draw: st.DrawFn, shape: Shape) -> tuple[Any, ...]:
    """Indices that select something: integers, slices, None, ..., masks and arrays with repeats."""
    length = draw(_LENGTHS)  # shared, as index arrays must broadcast together
    parts: list[Any] = []
    for n in shape:
        position = st.integers(-n, n - 1)
        kind = draw(st.sampled_from(["all", "integer", "slice", "array", "mask"]))
        if kind == "integer":
            parts.append(draw(position))
        elif kind == "slice":
            parts.append(slice(draw(position), None, draw(st.sampled_from([None, -1, 2]))))
        elif kind == "mask" and length <= n:
            parts.append(np.array(draw(st.permutations(range(n)))) < length)
        elif kind == "array":
            column = (1,) * draw(st.booleans())
            parts.append(np.array([draw(position) for _ in range(length)]).reshape(-1, *column))
        else:
            parts.append(slice(None))
    if draw(st.booleans()):
        start = draw(st.integers(0, len(parts)))
        parts[start : draw(st.integers(start, len(parts)))] = [...]
    if draw(st.booleans()):
        parts.insert(draw(st.integers(0, len(parts))), None)
    return tuple(parts)
