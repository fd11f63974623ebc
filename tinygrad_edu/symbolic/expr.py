"""Expressions, and the symbols that build them.

A rule cannot tell a Symbol from an array, so calling it on Symbols writes down its formula:

>>> from tinygrad_edu.ops import TABLE
>>> from tinygrad_edu.symbolic import Printer
>>> grad, out, x = (Symbol(variable(name, np.ones(3))) for name in ("grad", "out", "x"))
>>> Printer().code(TABLE["sigmoid"].vjps[0](grad, out, x).expr)
'grad * (out * (1 - out))'
"""

import copy
import functools
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.coerce import freeze
from ..core.methods import NUMPY_NAMES, ArrayMethods
from ..core.tensor import Tensor
from ..ops.op import Op
from ..ops.shortcuts import QUIET


@dataclass(eq=False, slots=True, repr=False)
class Expr:
    """An op applied to expressions. With no op it is a variable if it has a name, or a constant.

    Each carries a real value, so that NumPy itself works out every shape and dtype.
    """

    value: Any
    op: Op | None = None
    inputs: tuple["Expr", ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    name: str | None = None

    @property
    def is_constant(self) -> bool:
        return self.op is None and self.name is None


def variable(name: str, value: Any) -> Expr:
    return Expr(value, name=name)


def constant(value: Any) -> Expr:
    return Expr(freeze(copy.deepcopy(value)))


class Untraceable(TypeError):
    """Something was done to a symbol that no expression can stand for."""


class Symbol(ArrayMethods):
    """Acts as an array, and keeps the expression that made it."""

    __slots__ = ("expr",)

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @property
    def out(self) -> Any:
        return np.asarray(self.expr.value)

    def _apply(self, op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
        for x in inputs:
            if isinstance(x, Tensor):  # it records the op, and then applies it to what it holds
                return x._apply(op, inputs, params)
        return self._record(op, inputs, params)

    def _record(self, op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
        if any(_hides_symbol(x) for x in (*inputs, *params.values()) if not isinstance(x, Symbol)):
            raise Untraceable(f"{op.name} got traced values inside a list or a tuple")
        if traced := [key for key, x in params.items() if isinstance(x, Symbol)]:
            params = dict(params)
            inputs = (*inputs, *map(params.pop, traced))
            op = _by_position(op, traced)
        exprs = tuple(x.expr if isinstance(x, Symbol) else constant(x) for x in inputs)
        value = QUIET.copy().run(op.forward, *(x.value for x in exprs), **params)
        if isinstance(value, Symbol):  # the forward function reads a traced value of its own
            return op.forward(*inputs, **params)
        if not isinstance(value, np.ndarray | np.generic | bool | int | float):
            raise Untraceable(f"{op.name} returns a {type(value).__name__}, and not one array")
        return self._wrap(Expr(freeze(value), op, exprs, dict(params)))

    def _wrap(self, expr: Expr) -> "Symbol":
        return type(self)(expr)

    # A NumPy function that has no rule may still be used inside one. It is kept as a plain call.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, Tensor) for x in inputs):  # its gradient needs the op's own rule
            return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)
        if "out" in kwargs or method == "at":
            raise Untraceable(f"np.{ufunc.__name__} writes a traced value into an array, in place")
        if method == "__call__" and ufunc in NUMPY_NAMES and not kwargs:
            return NUMPY_NAMES[ufunc](*inputs)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self._apply(opaque(function), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in NUMPY_NAMES or any(issubclass(kind, Tensor) for kind in types):
            return super().__array_function__(function, types, args, kwargs)
        if "out" in kwargs or not any(isinstance(x, Symbol) for x in args):
            raise Untraceable(f"np.{function.__name__} cannot be traced when called this way")
        return self._apply(opaque(function), args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise Untraceable(
            "a traced value was turned into an array, by np.array, np.asarray or array[traced]"
        )

    def __bool__(self) -> bool:
        """A branch goes the way that it goes for the values at hand."""
        return bool(self.expr.value)


def _hides_symbol(x: Any) -> bool:
    return any(map(_hides_symbol, x)) if isinstance(x, list | tuple) else isinstance(x, Symbol)


def _by_position(op: Op, keys: list[str]) -> Op:
    """The same op, taking these keywords as its last inputs."""

    def forward(*inputs: Any, **params: Any) -> Any:
        given = dict(zip(keys, inputs[-len(keys) :], strict=True))
        return op.forward(*inputs[: -len(keys)], **given, **params)

    return Op(op.name, forward, vjps=None)


@functools.lru_cache(maxsize=256)
def opaque(function: Callable[..., Any]) -> Op:
    """An op of which only the forward function is known."""
    return Op(getattr(function, "__name__", "call"), function, vjps=None)


def expand(expr: Expr) -> Expr:
    """The same value in simpler ops, found by tracing the op's forward function itself."""
    assert expr.op is not None
    inputs = [x.value if x.is_constant and not np.ndim(x.value) else Symbol(x) for x in expr.inputs]
    result = expr.op.forward(*inputs, **expr.params)
    return result.expr if isinstance(result, Symbol) else constant(result)


def ordered(roots: Iterable[Expr], given: Container[Expr] = ()) -> list[Expr]:
    """The roots and all that they need, each after its inputs, and earlier roots first.

    The walk stops at the expressions in `given`, and leaves them out.
    """
    done: dict[Expr, None] = {}
    stack = [x for x in roots if x not in given][::-1]
    while stack:
        inputs = () if stack[-1] in done else stack[-1].inputs
        waiting = [x for x in inputs if x not in done and x not in given]
        if waiting:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)
