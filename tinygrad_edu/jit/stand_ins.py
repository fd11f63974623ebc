"""Versions of `float`, `math.exp`, `np.asarray` and the like that accept a tracer."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.buffer import values_of
from ..core.tensor import Tensor
from ..symbolic import constant
from ..symbolic.expr import opaque
from .allowed import home
from .tracer import Tape, Tracer


def stand_in(function: Any, tape: Tape) -> Any:
    """What a copy calls in place of a pure function. Most stand for themselves."""
    if function is float or function is int:
        return _CONVERSIONS[function]
    if function is np.array or function is np.asarray:
        return _StandIn(_array, function)
    if function is np.eye:  # for np.eye(n)[labels], as a real array takes no traced index
        return _StandIn(lambda f, *args, **named: Tracer(constant(f(*args, **named)), tape), np.eye)
    if home(function) == math.__name__ or home(function).startswith("scipy"):
        return function if isinstance(function, np.ufunc) else _StandIn(_as_one_op, function)
    return function


class _StandIn(functools.partial[Any]):
    """Calls a replacement, with the real function as its first argument."""

    def __repr__(self) -> str:
        return repr(self.args[0])


def _as_one_op(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Record the call whole. Otherwise it would ask for a real float, and so fix the value."""

    def unwrapped(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        values = values_of(x) if function is int else x._leave_graph()  # as Tensor itself does
        return values if home(function).startswith("scipy") else values.item()

    return opaque(function)(*map(unwrapped, args), **kwargs)


class _Conversion(type):
    """The class of the stand-ins for `float` and `int`, which also serve as types and dtypes."""

    real: type

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return _as_one_op(cls.real, *args, **kwargs)

    def __repr__(cls) -> str:
        return repr(cls.real)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.real)


_CONVERSIONS = {
    kind: _Conversion(kind.__name__, (), {"real": kind, "dtype": np.dtype(kind)})
    for kind in (float, int)
}


def _array(function: Callable[..., Any], x: Any, dtype: Any = None, **options: Any) -> Any:
    if type(x) is not Tracer or options:
        return function(x, dtype, **options)
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    stays = function is np.asarray and dtype == x.dtype and isinstance(x, np.ndarray)
    return x if stays else x.astype(dtype)
