"""Operators, methods and NumPy's own names. Each is only another way to reach an op."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import numpy as np

from ..ops import TABLE, elementwise, products, structure
from ..ops.op import Op, Recorder, Shape
from ..ops.predicates import PREDICATES
from . import functions
from .spelling import METHODS, absent, unknown_keyword, unsupported

T = TypeVar("T", bound=Recorder)

NUMPY_NAMES: dict[Any, Callable[..., Any]] = {
    **{op.forward: op for op in TABLE.values() if isinstance(op.forward, np.ufunc)},
    **{getattr(np, name): f for name, f in functions.FUNCTIONS.items() if hasattr(np, name)},
    **PREDICATES,
    np.matmul: products.matmul,
    np.where: elementwise.where,
    np.amax: functions.max,
    np.amin: functions.min,
    np.ravel: functions.ravel,
    np.linalg.norm: functions.norm,
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
}


def _unary(op: Op) -> Callable[[T], T]:
    return lambda self: self._apply(op, (self,), {})


def _binary(op: Op) -> Callable[[T, Any], T]:
    return lambda self, other: self._apply(op, (self, other), {})


def _reflected(op: Op) -> Callable[[T, Any], T]:
    return lambda self, other: self._apply(op, (other, self), {})


def _predicate(function: Callable[..., Any]) -> Callable[..., Any]:
    op = PREDICATES[function]

    def method(self: Recorder, *args: Any, **params: Any) -> Any:
        if "dim" in params or "keepdim" in params:
            raise unknown_keyword(op.name, params.keys() & {"dim", "keepdim"})
        return self._apply(op, (self, *args), params)

    return method


class ArrayMethods(Recorder):
    """What makes a Tensor, or a tracer, feel like an array. `out` is the value it stands for."""

    __slots__ = ()
    __pandas_priority__ = 5000  # so that `Series * Tensor` comes here
    out: Any

    @property
    def shape(self) -> Shape:
        shape: Shape = self.out.shape
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.out.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.out.shape)

    @property
    def size(self) -> int:
        return math.prod(self.out.shape)

    @property
    def T(self) -> Any:
        return functions.transpose(self)

    @property
    def mT(self) -> Any:
        return functions.swapaxes(self, -1, -2)

    def copy(self) -> Any:
        return structure.astype(self, dtype=self.dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length; .item() gives its number")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (functions.index(self, i) for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc not in NUMPY_NAMES:
            raise unsupported(f"np.{ufunc.__name__}.{method}".removesuffix(".__call__"))
        if kwargs:
            raise unknown_keyword(f"np.{ufunc.__name__}", kwargs)
        return NUMPY_NAMES[ufunc](*inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in NUMPY_NAMES:
            raise unsupported(f"{function.__module__.replace('numpy', 'np')}.{function.__name__}")
        return NUMPY_NAMES[function](*args, **kwargs)

    __add__, __radd__ = _binary(elementwise.add), _reflected(elementwise.add)
    __sub__, __rsub__ = _binary(elementwise.subtract), _reflected(elementwise.subtract)
    __mul__, __rmul__ = _binary(elementwise.multiply), _reflected(elementwise.multiply)
    __truediv__, __rtruediv__ = _binary(elementwise.divide), _reflected(elementwise.divide)
    __pow__, __rpow__ = _binary(elementwise.power), _reflected(elementwise.power)
    __matmul__, __rmatmul__ = _binary(products.matmul), _reflected(products.matmul)
    __neg__, __pos__ = _unary(elementwise.negative), _unary(elementwise.positive)
    __abs__ = abs = _unary(elementwise.absolute)
    __getitem__ = functions.index

    __lt__, __le__ = _predicate(np.less), _predicate(np.less_equal)
    __gt__, __ge__ = _predicate(np.greater), _predicate(np.greater_equal)
    __eq__, __ne__ = _predicate(np.equal), _predicate(np.not_equal)
    __hash__ = object.__hash__  # by identity, since == is elementwise
    __and__ = __rand__ = _predicate(np.bitwise_and)
    __or__ = __ror__ = _predicate(np.bitwise_or)
    __invert__ = _predicate(np.invert)
    all, any = _predicate(np.all), _predicate(np.any)
    argmax, argmin = _predicate(np.argmax), _predicate(np.argmin)
    argsort = _predicate(np.argsort)
    sign, isnan, round = _predicate(np.sign), _predicate(np.isnan), _predicate(np.round)

    exp, log, log1p = _unary(elementwise.exp), _unary(elementwise.log), _unary(elementwise.log1p)
    sqrt, square = _unary(elementwise.sqrt), _unary(elementwise.square)
    sin, cos, tanh = _unary(elementwise.sin), _unary(elementwise.cos), _unary(elementwise.tanh)
    sigmoid, softplus = _unary(elementwise.sigmoid), _unary(elementwise.softplus)
    relu, matmul = _unary(elementwise.relu), _binary(products.matmul)
    maximum, minimum = _binary(elementwise.maximum), _binary(elementwise.minimum)

    sum, mean, prod = functions.sum, functions.mean, functions.prod
    max, min, var, std = functions.max, functions.min, functions.var, functions.std
    logsumexp, softmax, log_softmax = functions.logsumexp, functions.softmax, functions.log_softmax
    reshape, flatten, ravel = functions.reshape, functions.flatten, functions.ravel
    squeeze, expand_dims = functions.squeeze, functions.expand_dims
    transpose, swapaxes = functions.transpose, functions.swapaxes
    broadcast_to, astype = functions.broadcast_to, functions.astype
    clip, dot, outer = functions.clip, functions.dot, functions.outer


for _name, _ours in METHODS.items():
    setattr(ArrayMethods, _name, absent(_name, _ours))
