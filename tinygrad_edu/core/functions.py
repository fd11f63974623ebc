"""NumPy's signatures for the ops, and the functions that are composed from them.

Nothing here has a derivative of its own. Each works on arrays, Tensors and symbols alike, and
returns the kind that it was given.
"""

# mypy: disable-error-code="no-any-return"

import functools
import inspect
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeVar, cast, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..ops import elementwise, products, reductions, structure
from ..ops.op import Array, R, Recorder, Shape
from ..ops.reductions import Axis
from .buffer import unlink
from .coerce import real_dtype
from .engine import Node
from .hints import unknown_keyword
from .origin import run_as

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Shaped(Protocol):
    """An array, a Tensor or a symbol."""

    @property
    def shape(self) -> Shape: ...


F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=Shaped)
Lengths = SupportsIndex | Sequence[SupportsIndex]

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def public(function: F) -> F:
    """List a function under its name, and explain any keyword that it does not take."""
    code, name = inspect.unwrap(function).__code__, function.__name__
    keywords = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if kwargs and not keywords.issuperset(kwargs):
            raise unknown_keyword(name, kwargs.keys() - keywords)
        return function(*args, **kwargs)

    FUNCTIONS[name] = checked
    return cast(F, checked)


def named(function: F) -> F:
    """For a function of several ops: errors and the tools show those under its name."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return run_as(function.__name__, None, function, args, kwargs)

    return cast(F, call)


def composite(function: F) -> F:
    """Both `public` and `named`."""
    return public(named(function))


def as_array(x: object) -> Array:
    """A Tensor or a symbol as it is, and anything else as an ndarray."""
    return x if isinstance(x, Recorder) else np.asarray(x)


def as_floats(x: object) -> Array:
    """As `as_array`, in floats: differences of unsigned integers would wrap around."""
    array = as_array(x)
    if array.dtype.kind == "c":
        raise TypeError("a Tensor holds real numbers, not complex ones; split them first")
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def _unshared(x: Array) -> Array:
    """For a result that NumPy copies: a write to it must not reach its source."""
    if not isinstance(x, Node):
        return x.copy()
    unlink(x)
    return x


def _integers(values: Sequence[Any]) -> Shape:
    """Read both f(2, 3) and f((2, 3))."""
    if len(values) == 1 and type(values[0]) is not int and np.ndim(values[0]) == 1:
        values = values[0]
    return tuple(map(operator.index, values))


def axes_of(x: Array, axis: Axis) -> Shape:
    """The axes that a reduction takes away, counted from the front."""
    if type(axis) is int:
        return (normalize_axis_index(axis, x.ndim),)
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _refuse_array_as_axis(axis: Any, name: str) -> None:
    """PyTorch's max(a, b) compares two tensors, and Tensor(0) would pass for an axis."""
    if isinstance(axis, Node | float) or (type(axis) is np.ndarray and axis.ndim):
        raise TypeError(
            f"{name} takes an axis, not a second array; to compare two, write tg.{name}imum(a, b)"
        )


# Reductions


@public
def sum(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    """The sum along `axis`, or of all the elements. Its derivative is 1 for each term."""
    return reductions.sum(as_array(x), axis=axis, keepdims=keepdims)


@public
def mean(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    """The mean along `axis`, or of all the elements. Its derivative is 1 / n for each of the n."""
    return reductions.mean(as_array(x), axis=axis, keepdims=keepdims)


@public
def max(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    """The largest element along `axis`. Its derivative is 1 for that one, and ties share it."""
    _refuse_array_as_axis(axis, "max")
    return reductions.max(as_array(x), axis=axis, keepdims=keepdims)


@public
def min(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    """The smallest element along `axis`. Its derivative is 1 for that one, and ties share it."""
    _refuse_array_as_axis(axis, "min")
    return reductions.min(as_array(x), axis=axis, keepdims=keepdims)


@public
def logsumexp(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    """log(sum(exp(x))) along `axis`, without overflow. Its derivative is softmax(x)."""
    return reductions.logsumexp(as_floats(x), axis=axis, keepdims=keepdims)


@public
def softmax(x: T, axis: Axis = -1) -> T:
    """p = exp(x) / sum(exp(x)) along `axis`. Its derivative sends p * (grad - sum(grad * p))."""
    return reductions.softmax(as_floats(x), axis=axis)


@public
def log_softmax(x: T, axis: Axis = -1) -> T:
    """log(softmax(x)), without underflow. Its derivative sends grad - softmax(x) * sum(grad)."""
    return reductions.log_softmax(as_floats(x), axis=axis)


def _deviations(x: Array, axis: Axis, ddof: int) -> tuple[Array, int]:
    """x - mean, and the degrees of freedom."""
    n = math.prod(x.shape[i] for i in axes_of(x, axis))
    return x - mean(x, axis, keepdims=True), n - ddof if n > ddof else 0


@composite
def var(x: T, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> T:
    """The variance, sum((x - mean)**2) / (n - ddof). Its derivative is 2(x - mean) / (n - ddof)."""
    deviations, count = _deviations(as_array(x), axis, ddof)
    return sum(elementwise.square(deviations), axis, keepdims=keepdims) / count


@composite
def std(x: T, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> T:
    """The root of `var`. Its derivative is (x - mean) / (std * (n - ddof)); 0 on constant data."""
    deviations, count = _deviations(as_array(x), axis, ddof)
    return reductions.norm(deviations, axis=axis, keepdims=keepdims) / math.sqrt(count)


@public
def norm(x: T, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False) -> T:
    """The Euclidean length, whose derivative is x / norm(x), and 0 at zeros.

    `ord` chooses another norm of vectors or of matrices, as in `np.linalg.norm`.
    """
    if ord is not None and (ord != 2 or len(axes_of(as_array(x), axis)) != 1):
        from ..numpy_functions.norms import norm as of_any_order

        return run_as("norm", None, of_any_order, (x, ord, axis, keepdims), {})
    return reductions.norm(as_floats(x), axis=axis, keepdims=keepdims)


@composite
def prod(x: T, axis: Axis = None, *, keepdims: bool = False) -> T:
    """The product along `axis`. Its derivative for each factor is the product of the others."""
    # A tree of multiplications, since the usual rule, out / x, fails when an element is 0.
    array = as_array(x)
    axes = axes_of(array, axis)
    kept = [i for i in range(array.ndim) if i not in axes]
    shape, count = [array.shape[i] for i in kept], math.prod(array.shape[i] for i in axes)
    if not count:
        return sum(array, axis, keepdims=keepdims) + 1
    rows = reshape(transpose(array, [*axes, *kept]), [count, *shape])
    if rows.dtype.kind != "f":
        rows = astype(rows, np.int64)
    while len(rows) > 1:
        pairs = rows[:-1:2] * rows[1::2]
        rows = concatenate([pairs, rows[-1:]]) if len(rows) % 2 else pairs
    return _unshared(expand_dims(rows[0], axes) if keepdims else rows[0])


# Shapes. The derivative of each puts the gradient of an element where that element came from.


@public
def reshape(x: T, *lengths: Lengths, shape: Lengths | None = None, order: str = "C") -> T:
    """The same elements in another shape, of which one length may be -1.

    They are read and written row by row, or with `order="F"` column by column.
    """
    shape = _integers(lengths if shape is None else [shape])
    if order == "C":
        return structure.reshape(as_array(x), shape=shape)
    if order != "F":
        raise ValueError(f"order is 'C' or 'F', not {order!r}: a Tensor has no layout in memory")
    return run_as("reshape", None, _reshape_by_columns, (x, shape), {"order": order})


def _reshape_by_columns(x: T, shape: Shape, order: str) -> T:
    return transpose(structure.reshape(transpose(x), shape=shape[::-1]))


@public
def flatten(x: T, order: str = "C") -> T:
    """A copy of the elements, along one axis."""
    if not isinstance(order, str):
        raise TypeError("flatten gives one axis; to keep the first, write x.reshape(len(x), -1)")
    return _unshared(ravel(x, order))


@public
def ravel(x: T, order: str = "C") -> T:
    """The elements along one axis, as a view where that is possible."""
    return reshape(x, -1, order=order)


def shape_only(x: object) -> Array:
    """A stand-in that takes no memory, to let NumPy work out a shape and word the errors."""
    return np.broadcast_to(0, as_array(x).shape)


@composite
def squeeze(x: T, axis: Axis = None) -> T:
    """x without the given axes of length 1, or without all such."""
    return reshape(x, shape_only(x).squeeze(axis).shape)


@composite
def expand_dims(x: T, axis: int | Shape) -> T:
    """x with a new axis of length 1 at each given position."""
    return reshape(x, np.expand_dims(shape_only(x), axis).shape)


@public
def transpose(x: T, *order: Lengths | None, axes: Lengths | None = None) -> T:
    """x with all its axes in a new order; by default, reversed."""
    array = as_array(x)
    given: Any = order if axes is None else (axes,)
    if not given or given[0] is None:
        return structure.transpose(array, axes=tuple(reversed(range(array.ndim))))
    # PyTorch's x.transpose(0, 1) swaps, and read as a permutation it would silently do nothing.
    idle_pair = len(given) == 2 == array.ndim and normalize_axis_index(given[0], 2) == 0
    if len(given := _integers(given)) != array.ndim or idle_pair:
        raise ValueError(
            f"transpose takes a new order for all {array.ndim} axes, not {given}; "
            "to exchange two axes, use swapaxes"
        )
    return structure.transpose(array, axes=normalize_axis_tuple(given, array.ndim))


@composite
def swapaxes(x: T, axis1: int, axis2: int) -> T:
    """x with two axes exchanged."""
    array = as_array(x)
    order = list(range(array.ndim))
    i, j = normalize_axis_index(axis1, array.ndim), normalize_axis_index(axis2, array.ndim)
    order[i], order[j] = j, i
    return structure.transpose(array, axes=tuple(order))


@public
def broadcast_to(x: T, shape: int | Shape) -> T:
    """x, repeated to fill `shape`. Its derivative sums the gradient over the repeats."""
    return structure.broadcast_to(as_array(x), shape=np.broadcast_to(shape_only(x), shape).shape)


@public
def concatenate(arrays: Iterable[T], axis: int | None = 0) -> T:
    """The arrays, joined along an axis that they have, or flattened if `axis` is None."""
    parts = [ravel(as_array(x)) if axis is None else as_array(x) for x in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    return structure.concatenate(*parts, axis=normalize_axis_index(axis or 0, parts[0].ndim))


@composite
def stack(arrays: Iterable[T], axis: int = 0) -> T:
    """Arrays of one shape, joined along a new axis."""
    parts = [as_array(x) for x in arrays]
    if len({x.shape for x in parts}) != 1:
        shapes = list(dict.fromkeys(x.shape for x in parts))
        raise ValueError(f"stack needs at least one array, and all of one shape, not {shapes}")
    shape = np.expand_dims(shape_only(parts[0]), axis).shape
    return concatenate([structure.reshape(x, shape=shape) for x in parts], axis)


@composite
def vstack(arrays: Iterable[T]) -> T:
    """The arrays, one below the other. A vector counts as a row."""
    return concatenate([x if x.ndim > 1 else reshape(x, 1, -1) for x in map(as_array, arrays)])


@composite
def hstack(arrays: Iterable[T]) -> T:
    """The arrays, side by side."""
    parts = [x if x.ndim else ravel(x) for x in map(as_array, arrays)]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0)


def index(x: T, key: object) -> T:
    """x[key], for every kind of NumPy index."""
    parts: list[Any] = []
    arrays = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, slice):
            bounds = part.start, part.stop, part.step
            parts.append(slice(*[None if i is None else operator.index(i) for i in bounds]))
        elif part is None or part is Ellipsis:
            parts.append(part)
        elif isinstance(part, (int, np.integer)) and not isinstance(part, bool):
            parts.append(int(part))
        else:
            array = as_array(part)
            arrays.append(array if array.size or array is part else array.astype(np.intp))
            parts.append(structure.Slot.ARRAY)
    return structure.gather(as_array(x), *arrays, key=tuple(parts))


# The rest


@public
def astype(x: T, dtype: "DTypeLike") -> T:
    """A copy with another dtype. Its derivative is 1, but integers leave the graph."""
    dtype, array = real_dtype(dtype), as_array(x)
    if dtype.kind != "f" and isinstance(array, Node):
        array = cast(Any, array).detach()  # rounding has slope 0
    return structure.astype(array, dtype=dtype)


@public
def clip(
    x: T, min: object = None, max: object = None, *, a_min: object = None, a_max: object = None
) -> T:
    """x, kept between `min` and `max`. Its derivative is 1 for whichever of the three it gives."""
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise TypeError("clip takes min and max, or a_min and a_max, and not both")
    low, high = a_min if min is None else min, a_max if max is None else max
    array = as_array(x)
    if array.dtype.kind != "f":  # an infinite bound would turn integers into floats
        array = array.copy() if low is None else elementwise.maximum(array, low)
        return array if high is None else elementwise.minimum(array, high)
    return elementwise.clip(
        array, -np.inf if low is None else low, np.inf if high is None else high
    )


@overload
def outer(a: R, b: object) -> R: ...
@overload
def outer(a: object, b: R) -> R: ...
@overload
def outer(a: object, b: object) -> Array: ...
@composite
def outer(a: object, b: object) -> Array:
    """The matrix of a[i] * b[j]. Its derivative sends grad @ b to a, and a @ grad to b."""
    return reshape(as_array(a), -1, 1) * reshape(as_array(b), -1)


@overload
def dot(a: R, b: object) -> R: ...
@overload
def dot(a: object, b: R) -> R: ...
@overload
def dot(a: object, b: object) -> Array: ...
@public
def dot(a: Array, b: Array) -> Array:
    """a @ b, or a * b if one is a number. Its derivative is that of the same product.

    If b is a stack of matrices, each row of a meets every one of them, as in `np.dot`.
    """
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return elementwise.multiply(a, b)
    if np.ndim(b) > 2:
        from ..numpy_functions.contractions import tensordot

        return run_as("dot", None, lambda a, b: tensordot(a, b, (-1, -2)), (a, b), {})
    return products.matmul(a, b)
