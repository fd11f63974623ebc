"""NumPy's signatures for the ops, and the functions that are composed from them.

Nothing here has a derivative of its own. Each works on arrays, Tensors and tracers alike.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..ops import elementwise, products, reductions, structure
from ..ops.op import Recorder, Shape
from ..ops.reductions import Axis
from .coerce import real_dtype
from .spelling import unknown_keyword

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def public(function: F) -> F:
    """List a function under its name, and explain any keyword that it does not take."""
    code = function.__code__
    keywords = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if kwargs and not keywords.issuperset(kwargs):
            raise unknown_keyword(function.__name__, kwargs.keys() - keywords)
        return function(*args, **kwargs)

    FUNCTIONS[function.__name__] = checked
    return cast(F, checked)


def _array(x: Any) -> Any:
    return x if isinstance(x, Recorder) else np.asarray(x)


def _floats(x: Any) -> Any:
    """Differences of unsigned integers would wrap around."""
    x = _array(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def _unshared(x: Any) -> Any:
    """For a result that NumPy copies: a write to it must not reach its source."""
    if not hasattr(x, "_view_of"):
        return x.copy()
    x._view_of = None
    return x


def _integers(values: Any) -> Shape:
    """Read both f(2, 3) and f((2, 3))."""
    if len(values) == 1 and np.ndim(values[0]) == 1:
        values = values[0]
    return tuple(map(operator.index, values))


def _axes(x: Any, axis: Axis) -> Shape:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


# Reductions


@public
def sum(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return reductions.sum(_array(x), axis=axis, keepdims=keepdims)


@public
def mean(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return reductions.mean(_array(x), axis=axis, keepdims=keepdims)


@public
def max(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return reductions.max(_array(x), axis=axis, keepdims=keepdims)


@public
def min(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return reductions.min(_array(x), axis=axis, keepdims=keepdims)


@public
def logsumexp(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return reductions.logsumexp(_floats(x), axis=axis, keepdims=keepdims)


@public
def softmax(x: Any, axis: Axis = -1) -> Any:
    return reductions.softmax(_floats(x), axis=axis)


@public
def log_softmax(x: Any, axis: Axis = -1) -> Any:
    return reductions.log_softmax(_floats(x), axis=axis)


@public
def var(x: Any, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    """The variance, divided by n - ddof."""
    x = _array(x)
    n = math.prod(x.shape[i] for i in _axes(x, axis))
    squares = elementwise.square(x - mean(x, axis, keepdims=True))
    return sum(squares, axis, keepdims=keepdims) / (n - ddof if n > ddof else 0)


@public
def std(x: Any, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return elementwise.sqrt(var(x, axis, ddof=ddof, keepdims=keepdims))


@public
def norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    """The Euclidean length."""
    if ord is not None and (ord != 2 or len(_axes(_array(x), axis)) != 1):
        raise ValueError("norm is the Euclidean length only; compose others, as in abs(x).sum()")
    return elementwise.sqrt(sum(elementwise.square(_floats(x)), axis, keepdims=keepdims))


@public
def prod(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """A tree of multiplications. The usual rule, out / x, fails when an element is 0."""
    x = _array(x)
    axes = _axes(x, axis)
    kept = [i for i in range(x.ndim) if i not in axes]
    shape = [x.shape[i] for i in kept]
    rows = reshape(transpose(x, [*axes, *kept]), [math.prod(x.shape[i] for i in axes), *shape])
    if rows.dtype.kind != "f":
        rows = astype(rows, np.int64)
    while len(rows) != 1:
        if len(rows) % 2 or not len(rows):
            rows = concatenate([rows, np.ones((1, *shape), rows.dtype)])
        if len(rows) > 1:
            rows = rows[::2] * rows[1::2]
    return _unshared(expand_dims(rows[0], axes) if keepdims else rows[0])


# Shapes


@public
def reshape(x: Any, *lengths: Any, shape: Any = None) -> Any:
    return structure.reshape(_array(x), shape=_integers(lengths if shape is None else [shape]))


@public
def flatten(x: Any, *start: Any) -> Any:
    if start:
        raise TypeError("flatten gives one axis; to keep the first, write x.reshape(len(x), -1)")
    return _unshared(ravel(x))


def ravel(x: Any) -> Any:
    return reshape(x, -1)


@public
def squeeze(x: Any, axis: Axis = None) -> Any:
    # A stand-in that takes no memory lets NumPy work out the shape, and word the errors.
    return reshape(x, np.broadcast_to(0, np.shape(x)).squeeze(axis).shape)


@public
def expand_dims(x: Any, axis: int | Shape) -> Any:
    return reshape(x, np.expand_dims(np.broadcast_to(0, np.shape(x)), axis).shape)


@public
def transpose(x: Any, *order: Any, axes: Any = None) -> Any:
    """Permute the axes; by default, reverse them."""
    x = _array(x)
    order = order if axes is None else (axes,)
    if not order or order[0] is None:
        return structure.transpose(x, axes=tuple(reversed(range(x.ndim))))
    # PyTorch's x.transpose(0, 1) swaps, and read as a permutation it would silently do nothing.
    idle_pair = len(order) == 2 == x.ndim and normalize_axis_index(order[0], 2) == 0
    if len(order := _integers(order)) != x.ndim or idle_pair:
        raise ValueError(
            f"transpose takes a new order for all {x.ndim} axes, not {order}; "
            "to exchange two axes, use swapaxes"
        )
    return structure.transpose(x, axes=normalize_axis_tuple(order, x.ndim))


@public
def swapaxes(x: Any, axis1: int, axis2: int) -> Any:
    x = _array(x)
    order = list(range(x.ndim))
    i, j = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    order[i], order[j] = j, i
    return structure.transpose(x, axes=tuple(order))


@public
def broadcast_to(x: Any, shape: int | Shape) -> Any:
    shape = np.broadcast_to(np.broadcast_to(0, np.shape(x)), shape).shape
    return structure.broadcast_to(_array(x), shape=shape)


@public
def concatenate(arrays: Iterable[Any], axis: int | None = 0) -> Any:
    parts = [flatten(x) if axis is None else _array(x) for x in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    return _join(parts, normalize_axis_index(axis or 0, parts[0].ndim))


def _join(parts: Sequence[Any], axis: int) -> Any:
    """Join by halves, so that the op needs only two inputs and no element is copied often."""
    if len(parts) == 1:
        return parts[0].copy()
    if len(parts) > 2:
        halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        parts = [half[0] if len(half) == 1 else _join(half, axis) for half in halves]
    return structure.concatenate(*parts, axis=axis)


@public
def stack(arrays: Iterable[Any], axis: int = 0) -> Any:
    return concatenate([expand_dims(x, axis) for x in arrays], axis)


@public
def vstack(arrays: Iterable[Any]) -> Any:
    return concatenate([x if np.ndim(x) > 1 else reshape(x, 1, -1) for x in arrays])


@public
def hstack(arrays: Iterable[Any]) -> Any:
    parts = [x if np.ndim(x) else flatten(x) for x in arrays]
    return concatenate(parts, 1 if parts and np.ndim(parts[0]) > 1 else 0)


def index(x: Any, key: Any) -> Any:
    """x[key], for every kind of NumPy index."""
    parts: list[Any] = []
    arrays = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, slice):
            bounds = part.start, part.stop, part.step
            parts.append(slice(*[None if i is None else operator.index(i) for i in bounds]))
        elif part is None or part is Ellipsis:
            parts.append(part)
        elif type(part) is int or isinstance(part, np.integer):
            parts.append(int(part))
        else:
            array = _array(part)
            arrays.append(array if array.size or array is part else array.astype(np.intp))
            parts.append(structure.Slot.ARRAY)
    return structure.gather(x, *arrays, key=tuple(parts))


# The rest


@public
def astype(x: Any, dtype: Any) -> Any:
    dtype = real_dtype(dtype)
    if dtype.kind != "f" and hasattr(x, "detach"):
        x = x.detach()  # rounding has slope 0
    return structure.astype(_array(x), dtype=dtype)


@public
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = _array(x)
    if x.dtype.kind != "f":  # an infinite bound would turn integers into floats
        x = x.copy() if min is None else elementwise.maximum(x, min)
        return x if max is None else elementwise.minimum(x, max)
    return elementwise.clip(x, -np.inf if min is None else min, np.inf if max is None else max)


@public
def outer(a: Any, b: Any) -> Any:
    return reshape(a, -1, 1) * reshape(b, -1)


@public
def dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return elementwise.multiply(a, b)
    if np.ndim(b) > 2:
        raise ValueError("dot takes a vector or a matrix on the right; for batches, use a @ b")
    return products.matmul(a, b)
