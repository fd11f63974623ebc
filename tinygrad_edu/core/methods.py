"""Operators, methods and NumPy's own names. Each is only another way to reach an op."""

# mypy: disable-error-code="no-any-return"

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..ops import elementwise, products, structure
from ..ops.op import Array, Recorder, Shape
from ..ops.predicates import PREDICATES
from . import functions
from .comparisons import compare
from .dispatch import NUMPY_NAMES, find, full_name, with_numpy_signature
from .hints import unknown_keyword

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Operand: TypeAlias = "ArrayLike | Recorder"
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

__all__ = ["NUMPY_NAMES", "ArrayMethods", "Operand"]


class ArrayMethods(Recorder):
    """What makes a Tensor, or a symbol, feel like an array. `out` is the value it stands for."""

    __slots__ = ()
    __pandas_priority__ = 5000  # so that `Series * Tensor` comes here
    out: Array

    # Arithmetic. Python calls __rmul__ for `2 * x`, where the tensor is on the right.

    def __add__(self, other: Operand) -> Self:
        return self._apply(elementwise.add, (self, other), {})

    def __radd__(self, other: Operand) -> Self:
        return self._apply(elementwise.add, (other, self), {})

    def __sub__(self, other: Operand) -> Self:
        return self._apply(elementwise.subtract, (self, other), {})

    def __rsub__(self, other: Operand) -> Self:
        return self._apply(elementwise.subtract, (other, self), {})

    def __mul__(self, other: Operand) -> Self:
        return self._apply(elementwise.multiply, (self, other), {})

    def __rmul__(self, other: Operand) -> Self:
        return self._apply(elementwise.multiply, (other, self), {})

    def __truediv__(self, other: Operand) -> Self:
        return self._apply(elementwise.divide, (self, other), {})

    def __rtruediv__(self, other: Operand) -> Self:
        return self._apply(elementwise.divide, (other, self), {})

    def __pow__(self, other: Operand) -> Self:
        return self._apply(elementwise.power, (self, other), {})

    def __rpow__(self, other: Operand) -> Self:
        return self._apply(elementwise.power, (other, self), {})

    def __mod__(self, other: Operand) -> Self:
        return find(np.remainder)(self, other)

    def __rmod__(self, other: Operand) -> Self:
        return find(np.remainder)(other, self)

    def __divmod__(self, other: Operand) -> tuple[NDArray[Any], Self]:
        return np.divmod(self, other)  # type: ignore[call-overload]

    def __matmul__(self, other: Operand) -> Self:
        return self._apply(products.matmul, (self, other), {})

    def __rmatmul__(self, other: Operand) -> Self:
        return self._apply(products.matmul, (other, self), {})

    def __neg__(self) -> Self:
        return self._apply(elementwise.negative, (self,), {})

    def __pos__(self) -> Self:
        return self._apply(elementwise.positive, (self,), {})

    def __abs__(self) -> Self:
        return self._apply(elementwise.absolute, (self,), {})

    # Functions of each element

    def exp(self) -> Self:
        """The exponential, e to the power x. Its derivative is exp(x)."""
        return self._apply(elementwise.exp, (self,), {})

    def log(self) -> Self:
        """The natural logarithm. Its derivative is 1 / x."""
        return self._apply(elementwise.log, (self,), {})

    def log1p(self) -> Self:
        """log(1 + x), accurate for a small x. Its derivative is 1 / (1 + x)."""
        return self._apply(elementwise.log1p, (self,), {})

    def sqrt(self) -> Self:
        """The square root. Its derivative is 1 / (2 * sqrt(x))."""
        return self._apply(elementwise.sqrt, (self,), {})

    def square(self) -> Self:
        """x**2. Its derivative is 2 * x."""
        return self._apply(elementwise.square, (self,), {})

    def sin(self) -> Self:
        """The sine. Its derivative is cos(x)."""
        return self._apply(elementwise.sin, (self,), {})

    def cos(self) -> Self:
        """The cosine. Its derivative is -sin(x)."""
        return self._apply(elementwise.cos, (self,), {})

    def tanh(self) -> Self:
        """The hyperbolic tangent, between -1 and 1. Its derivative is 1 - tanh(x)**2."""
        return self._apply(elementwise.tanh, (self,), {})

    def sigmoid(self) -> Self:
        """1 / (1 + exp(-x)), between 0 and 1. Its derivative is sigmoid(x) * (1 - sigmoid(x))."""
        return self._apply(elementwise.sigmoid, (self,), {})

    def softplus(self) -> Self:
        """log(1 + exp(x)), without overflow. Its derivative is sigmoid(x)."""
        return self._apply(elementwise.softplus, (self,), {})

    def relu(self) -> Self:
        """x where it is positive, and 0 elsewhere. Its derivative is 1 there, and 0 elsewhere."""
        return self._apply(elementwise.relu, (self,), {})

    def abs(self) -> Self:
        """The absolute value. Its derivative is sign(x)."""
        return self._apply(elementwise.absolute, (self,), {})

    def maximum(self, other: Operand) -> Self:
        """The larger of each pair of elements, which gets the gradient. A tie shares it."""
        return self._apply(elementwise.maximum, (self, other), {})

    def minimum(self, other: Operand) -> Self:
        """The smaller of each pair of elements, which gets the gradient. A tie shares it."""
        return self._apply(elementwise.minimum, (self, other), {})

    # Functions of the whole array. These are defined in functions.py.

    sum = functions.sum
    mean = functions.mean
    prod = functions.prod
    max = functions.max
    min = functions.min
    var = functions.var
    std = functions.std
    logsumexp = functions.logsumexp
    softmax = functions.softmax
    log_softmax = functions.log_softmax
    reshape = functions.reshape
    flatten = functions.flatten
    ravel = functions.ravel
    squeeze = functions.squeeze
    expand_dims = functions.expand_dims
    transpose = functions.transpose
    swapaxes = functions.swapaxes
    broadcast_to = functions.broadcast_to
    astype = functions.astype
    clip = functions.clip
    dot = functions.dot
    outer = functions.outer
    __getitem__ = functions.index

    # These are defined in numpy_functions/, which NumPy's own function leads to.

    def _as_numpy_does(
        self, function: Callable[..., Any], *args: object, **options: object
    ) -> Array:
        if "dim" in options:
            raise unknown_keyword(function.__name__, ["dim"])
        return function(self, *args, **options)

    def cumsum(self, axis: int | None = None, **options: object) -> Self:
        """The running sums, as `np.cumsum` gives. Its derivative is 1 for each term of each."""
        return self._as_numpy_does(np.cumsum, axis, **options)

    def cumprod(self, axis: int | None = None, **options: object) -> Self:
        """The running products, as `np.cumprod` gives. Its derivative is right at zeros too."""
        return self._as_numpy_does(np.cumprod, axis, **options)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1, **options: object) -> Self:
        """The elements [i, i + offset] of two axes, as `np.diagonal` gives."""
        return self._as_numpy_does(np.diagonal, offset, axis1, axis2, **options)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1, **options: object) -> Self:
        """The sum of a diagonal, as `np.trace` gives. Its derivative is the identity matrix."""
        return self._as_numpy_does(np.trace, offset, axis1, axis2, **options)

    def repeat(self, repeats: Operand, axis: int | None = None, **options: object) -> Self:
        """Each element several times, as `np.repeat` gives. PyTorch's `repeat` is `np.tile`."""
        return self._as_numpy_does(np.repeat, repeats, axis, **options)

    def take(self, indices: Operand, axis: int | None = None, **options: object) -> Self:
        """The elements at `indices` along an axis, as `np.take` gives."""
        return self._as_numpy_does(np.take, indices, axis, **options)

    def matmul(self, other: Operand) -> Self:
        """The matrix product, self @ other."""
        return self @ other

    @property
    def T(self) -> Self:
        """The axes in reverse order: the transpose of a matrix."""
        return functions.transpose(self)

    @property
    def mT(self) -> Self:
        """The last two axes exchanged: the transpose of each matrix in a batch."""
        return functions.swapaxes(self, -1, -2)

    def copy(self) -> Self:
        """The same values and the same graph, in a tensor that shares no writes with this one."""
        return structure.astype(self, dtype=self.dtype)

    # What has no slope gives a plain NumPy result, outside the graph.

    def __lt__(self, other: Operand) -> Mask:
        return compare(PREDICATES[np.less], self, other)

    def __le__(self, other: Operand) -> Mask:
        return compare(PREDICATES[np.less_equal], self, other)

    def __gt__(self, other: Operand) -> Mask:
        return compare(PREDICATES[np.greater], self, other)

    def __ge__(self, other: Operand) -> Mask:
        return compare(PREDICATES[np.greater_equal], self, other)

    def __eq__(self, other: object) -> Mask:  # type: ignore[override]
        return self._apply(PREDICATES[np.equal], (self, other), {})

    def __ne__(self, other: object) -> Mask:  # type: ignore[override]
        return self._apply(PREDICATES[np.not_equal], (self, other), {})

    def __floordiv__(self, other: Operand) -> NDArray[Any]:
        return self._apply(PREDICATES[np.floor_divide], (self, other), {})

    def __rfloordiv__(self, other: Operand) -> NDArray[Any]:
        return self._apply(PREDICATES[np.floor_divide], (other, self), {})

    def __and__(self, other: Operand) -> Mask:
        return self._apply(PREDICATES[np.bitwise_and], (self, other), {})

    def __or__(self, other: Operand) -> Mask:
        return self._apply(PREDICATES[np.bitwise_or], (self, other), {})

    def __invert__(self) -> Mask:
        return self._apply(PREDICATES[np.invert], (self,), {})

    __rand__, __ror__ = __and__, __or__
    __hash__ = object.__hash__  # by identity, since == is elementwise

    def _constant(self, function: Callable[..., Any], *args: Any, **params: Any) -> Array:
        if "dim" in params or "keepdim" in params:
            raise unknown_keyword(function.__name__, params.keys() & {"dim", "keepdim"})
        return self._apply(PREDICATES[function], (self, *args), params)

    def all(self, *args: int | Shape | None, **options: object) -> Mask:
        """Whether every element is true, with the arguments of `np.all`."""
        return self._constant(np.all, *args, **options)

    def any(self, *args: int | Shape | None, **options: object) -> Mask:
        """Whether some element is true, with the arguments of `np.any`."""
        return self._constant(np.any, *args, **options)

    def argmax(self, *args: int | Shape | None, **options: object) -> Indices:
        """The position of the largest element, with the arguments of `np.argmax`."""
        return self._constant(np.argmax, *args, **options)

    def argmin(self, *args: int | Shape | None, **options: object) -> Indices:
        """The position of the smallest element, with the arguments of `np.argmin`."""
        return self._constant(np.argmin, *args, **options)

    def argsort(self, *args: int | Shape | None, **options: object) -> Indices:
        """The positions that would sort the elements, with the arguments of `np.argsort`."""
        return self._constant(np.argsort, *args, **options)

    def round(self, *args: int | Shape | None, **options: object) -> NDArray[Any]:
        """The rounded values, with the arguments of `np.round`."""
        return self._constant(np.round, *args, **options)

    def sign(self) -> NDArray[Any]:
        """-1, 0 or 1 for each element, as `np.sign` gives."""
        return self._constant(np.sign)

    def isnan(self) -> Mask:
        """Which elements are NaN, as `np.isnan` gives."""
        return self._constant(np.isnan)

    # The rest of an array's manners

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self.out.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self.out.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.out.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.out.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length; .item() gives its number")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (functions.index(self, i) for i in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":  # np.add.reduce(x) and the like
            return find(getattr(ufunc, method))(*inputs, **kwargs)
        ours = find(ufunc)
        if unknown := kwargs and kwargs.keys() - ({"axis"} if ufunc is np.vecdot else set()):
            raise unknown_keyword(full_name(ufunc), unknown)
        return ours(*inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in PREDICATES:
            return self._apply(PREDICATES[function], args, kwargs)
        if function in NUMPY_NAMES:
            return with_numpy_signature(function, NUMPY_NAMES[function])(*args, **kwargs)
        return find(function)(*args, **kwargs)
