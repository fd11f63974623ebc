"""What stands in, during a trace, for things other than arrays and numbers."""

import functools
import math
import threading
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..core.buffer import values_of
from ..core.tensor import Tensor
from ..symbolic import constant
from ..symbolic.expr import opaque
from .purity import JitError, check_trusted
from .tracer import Tape, Tracer


class Trap:
    """Stands for what no guard can watch. It is refused only if the function really uses it."""

    _message: str

    def __init__(self, kind: type, error: JitError) -> None:
        vars(self).update(_kind=kind, _message=str(error))

    __class__ = property(lambda self: self._kind)

    def _spring(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise JitError(self._message)

    __getattr__ = __setattr__ = __call__ = __get__ = __enter__ = __exit__ = _spring
    __bool__ = __eq__ = __hash__ = __repr__ = __float__ = __index__ = __array__ = _spring
    __iter__ = __next__ = __len__ = __getitem__ = __setitem__ = _spring


def _of_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Python insists that `__float__` returns a real float, which would fix a traced number."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        leave = values_of if function is int else Tensor._leave_graph  # as Tensor itself does
        inputs = [leave(x).item() if isinstance(x, Tensor) else x for x in args]
        return opaque(function)(*inputs, **kwargs)

    return traced


class _Conversion(type):
    """Of the stand-ins for `float` and `int`, which also serve as types and as dtypes."""

    real: type
    dtype: np.dtype[Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return _of_numbers(cls.real)(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.real)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls.real)


def _array(copies: bool, x: Any, dtype: Any = None, **options: Any) -> Any:
    if not isinstance(x, Tracer) or options:
        return (np.array if copies else np.asarray)(x, dtype, **options)
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    stays = not copies and dtype == x.dtype and type(x.expr.value) is np.ndarray
    return x if stays else x.astype(dtype)


_MATH = "sqrt exp log log2 log10 log1p pow sin cos tanh floor ceil isfinite isnan isinf"
_TRACEABLE: dict[int, Any] = {
    **{id(f): _of_numbers(f) for f in map(vars(math).__getitem__, _MATH.split())},
    **{id(t): _Conversion(t.__name__, (), {"real": t, "dtype": np.dtype(t)}) for t in (float, int)},
    id(np.array): functools.partial(_array, True),
    id(np.asarray): functools.partial(_array, False),
}


class _Library:
    """A trusted module, whose members have stand-ins in their turn."""

    def __init__(self, module: types.ModuleType, label: str, tape: Tape) -> None:
        self._parts = module, label, tape
        self._thread = threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        module, label, tape = self._parts
        if threading.get_ident() != self._thread:  # which shares the function's globals
            return getattr(module, name)
        check_trusted(module, label, frozenset([name]))
        return trusted_stand_in(getattr(module, name), f"{label}.{name}", tape)


def trusted_stand_in(value: Any, label: str, tape: Tape) -> Any:
    """For a part of Python, NumPy or this package. Most parts stand for themselves."""
    try:
        check_trusted(value, label, frozenset())
    except JitError as error:
        return Trap(type(value), error)
    if isinstance(value, types.ModuleType):
        return _Library(value, label, tape)
    if value is np.eye:  # for np.eye(n)[labels], as a real array takes no traced index
        return lambda *args, **kwargs: Tracer(constant(np.eye(*args, **kwargs)), tape)
    return _TRACEABLE.get(id(value), value)
