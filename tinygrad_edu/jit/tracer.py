"""The tracer: a Symbol that also stands for Python numbers, and remembers the branches it took."""

import operator
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core import functions
from ..core.coerce import PYTHON_NUMBERS
from ..ops import TABLE, structure
from ..ops.op import Op
from ..symbolic import Expr, Symbol
from ..symbolic.expr import Untraceable, opaque
from .purity import is_trusted

# Arithmetic on Python numbers stays Python's: NumPy's would widen the float32 that it meets next.
PYTHON_OPS = {
    name: Op(name, getattr(operator, function), vjps=None, elementwise=True)
    for name, function in {
        **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv"},
        **{"power": "pow", "negative": "neg", "positive": "pos", "absolute": "abs"},
        **{"floor_divide": "floordiv", "remainder": "mod", "equal": "eq", "not_equal": "ne"},
        **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
        **{"invert": "invert", "bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor"},
    }.items()
}

is_false = Op("is_false", operator.not_, vjps=None)
has_shape = Op("has_shape", lambda x, shape: np.shape(x) == shape, vjps=None)
item = Op("item", lambda x: x.item(), vjps=None)


@dataclass
class Tape:
    """What the tracers of one trace share."""

    state: Callable[[], list[Any]]  # see Guards.state
    is_surveyed: Callable[[Any], bool]
    start: list[Any] = field(default_factory=list)  # the state before the function ran
    checks: list[Expr] = field(default_factory=list)


def _positions(start: Any, stop: Any, length: int) -> Any:
    return np.arange(*slice(start, stop).indices(length))


def index(x: Any, key: Any) -> Any:
    """x[key], so that a row x[i] or a minibatch x[i : i + n] needs no trace for each i."""
    parts = key if type(key) is tuple else (key,)
    parts = tuple(i.copy() if type(i) is Tracer and isinstance(i, np.integer) else i for i in parts)
    rows = parts[0] if parts else None
    if type(rows) is slice and type(rows.start) is Tracer and rows.step is None:
        result = functions.index(x, opaque(_positions)(rows.start, rows.stop, len(x)))
        result = functions.index(result, (slice(None), *parts[1:])) if parts[1:] else result
    else:
        result = functions.index(x, parts)
    # NumPy would give a view where these index arrays give a copy.
    if type(x) is Tracer and type(result.expr.value) is np.ndarray:
        views = all(np.ndim(i) == 0 for i in parts)
        x.shared, result.shared = x.shared or views, result.shared or views
    return result


def _with_items(x: Any, key: Any, values: Any) -> Any:
    x = x.copy()
    x[key] = values
    return x


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Any, Any], Any]:
    op = opaque(ufunc)
    return lambda a, b: a._apply(op, (b, a) if reflected else (a, b), {})


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: "Tracer", other: Any) -> Any:
        result = operation(self, other)
        if type(self.expr.value) is not np.ndarray:
            return result  # a number is rebound, not changed
        return self._take(result)

    return method


class Tracer(Symbol):
    """Whenever Python asks for a tracer's value, the answer becomes a check on the tape.

    That is all it takes to compile an `if`, and with it every safety check of the engine: the
    compiled code tests that the branch still goes the same way.
    """

    __slots__ = ("shared", "tape")

    def __init__(self, expr: Expr, tape: Tape) -> None:
        super().__init__(expr)
        self.tape = tape
        self.shared = False  # whether another tracer stands for the same memory

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that isinstance(x, np.ndarray) answers as it does in the plain function."""
        return type(self.expr.value)

    def _wrap(self, expr: Expr) -> "Tracer":
        return Tracer(expr, self.tape)

    def _record(self, op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
        if "raise" in np.geterr().values():
            raise Untraceable("NumPy is set to raise on a floating-point error")
        params = {
            key: x._fixed() if _is_number(x) and isinstance(x, Tracer) else x
            for key, x in params.items()
        }
        if (
            op.name in PYTHON_OPS
            and op.forward is getattr(np, op.name)
            and all(map(_is_number, inputs))
        ):
            op = PYTHON_OPS[op.name]
        if isinstance(op.forward, np.ufunc | types.BuiltinFunctionType) or is_trusted(op.forward):
            result = super()._record(op, inputs, params)
        elif (result := self._call_of_users(op, inputs, params)) is None:
            return op.forward(*inputs, **params)
        if isinstance(result, Tracer) and type(result.expr.value) is np.ndarray:
            for x in inputs:
                if isinstance(x, Tracer) and np.may_share_memory(x.out, result.out):
                    x.shared = result.shared = True
            # Some shapes depend on values: x[mask], and whatever we know nothing about.
            masked = op is structure.gather and any(x.dtype == bool for x in inputs[1:])
            if masked or not (op.elementwise or TABLE.get(op.name) is op):
                self.tape.checks.append(has_shape(result, shape=result.shape).expr)
        return result

    def _call_of_users(self, op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
        """A user's function as one call, or None if it has to be traced through.

        The compiled code makes that call before it stores anything, so the function must find
        the same state there as it does here, and leave no mark.
        """
        tape, before = self.tape, self.tape.state()
        settled = len(before) == len(tape.start) and all(
            now is old or isinstance(now, Tracer | Expr)
            for now, old in zip(before, tape.start, strict=True)
        )
        if not settled or not tape.is_surveyed(op.forward):
            return None
        checks = len(tape.checks)
        result = super()._record(op, inputs, params)
        if [*map(id, tape.state())] != [*map(id, before)]:
            raise Untraceable(f"{op.name} changes Python state; compute all from its inputs")
        return result if len(tape.checks) == checks else None

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(out := kwargs.get("out"), Tracer):
            options = {key: x for key, x in kwargs.items() if key != "out"}
            return out._take(function(*args, **options))
        if any(callable(x) and not is_trusted(x) for x in (*args, *kwargs.values())):
            raise Untraceable(f"np.{function.__name__} calls back a function; write a loop")
        return super().__array_function__(function, types, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if kwargs.keys() == {"out"} and method == "__call__" and type(kwargs["out"][0]) is Tracer:
            return kwargs["out"][0]._take(ufunc(*inputs))
        if all(map(_is_number, inputs)):  # np.add(1, 2) is a NumPy number, unlike 1 + 2
            inputs = tuple(x.astype(x.dtype) if x is self else x for x in inputs)
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def __bool__(self) -> bool:
        truth = bool(self.expr.value)
        self.tape.checks.append(self.expr if truth else is_false(self).expr)
        return truth

    def _fixed(self) -> Any:
        """The value itself. The compiled code then holds for this value alone."""
        if self.ndim:
            raise Untraceable("a traced array was used as a Python value")
        self.tape.checks.append((self == self.expr.value).expr)
        return self.expr.value

    def __index__(self) -> int:
        return operator.index(self._fixed())

    def __int__(self) -> int:
        return int(self._fixed())

    def __float__(self) -> float:
        return float(self._fixed())

    def __hash__(self) -> int:
        return hash(self._fixed())

    def __format__(self, spec: str) -> str:
        return format(self._fixed(), spec)

    def __repr__(self) -> str:
        return repr(self._fixed())

    def __str__(self) -> str:
        return str(self._fixed())

    def __round__(self, digits: int | None = None) -> Any:
        return opaque(round)(self, digits)

    def __deepcopy__(self, memo: Any) -> Any:
        return self if _is_number(self) else self.copy()

    def item(self) -> Any:
        return item(self)

    __getitem__ = index

    def _take(self, result: Any) -> "Tracer":
        """The end of an update in place."""
        if not isinstance(result, Tracer) or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise Untraceable("an update in place changes the kind of an array")
        self[...] = result
        return self

    def fill(self, value: Any) -> None:
        self[...] = value

    def __setitem__(self, key: Any, values: Any) -> None:
        if self.shared:
            raise Untraceable("it writes into a view, or an array that has one; write a = a - b")
        whole = key is Ellipsis or (type(key) is slice and key == slice(None) and self.ndim)
        if whole and isinstance(values, Tracer):
            self.expr = values.astype(self.dtype).broadcast_to(self.shape).expr
        else:
            self.expr = self._record(opaque(_with_items), (self, key, values), {}).expr

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __imod__, __ifloordiv__ = _in_place(operator.mod), _in_place(operator.floordiv)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, reflected=True)
    __xor__ = __rxor__ = _operator(np.bitwise_xor)
    __floordiv__ = _operator(np.floor_divide)
    __rfloordiv__ = _operator(np.floor_divide, reflected=True)


def _is_number(x: Any) -> bool:
    return x.__class__ in PYTHON_NUMBERS
