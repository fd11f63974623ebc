"""The tracer: a Symbol that also stands for Python numbers, and remembers the branches it took."""

import contextlib
import copy
import functools
import inspect
import operator
import sys
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core import functions
from ..core.coerce import PYTHON_NUMBERS, freeze
from ..core.tensor import Tensor
from ..nested import flatten, map_leaves
from ..ops import structure
from ..ops.op import Op, Recorder
from ..ops.predicates import is_finite
from ..ops.shortcuts import QUIET
from ..symbolic import Expr, Symbol
from ..symbolic.expr import Untraceable, opaque
from .allowed import home, is_atom, is_pure, same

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
has_shape = Op("has_shape", lambda x, **old: shape_and_dtype(x) == old, vjps=None)
overlaps = Op("overlaps", lambda a, b: np.may_share_memory(a, b), vjps=None)
item = Op("item", lambda x: x.item(), vjps=None)


@dataclass
class Tape:
    """What the tracers of one trace share."""

    steps: list[Expr] = field(default_factory=list)  # every op that was applied
    checks: list[Expr] = field(default_factory=list)
    truths: list[weakref.ref["Tracer"]] = field(default_factory=list)  # tracers of a np.bool_
    compares_identity: bool = False  # whether the function has an `a is b`

    def compare_identities(self) -> None:
        """NumPy's two truth values are single objects too, so from now on they must be real."""
        self.compares_identity = True
        if any(truth() is not None for truth in self.truths):
            raise Untraceable(
                "it could apply `is` to a NumPy truth value; convert that with bool()"
            )

    def require(self, condition: Expr) -> bool:
        """The truth of a condition, which the compiled code will check is still the same."""
        truth = bool(condition.value)
        self.checks.append(condition if truth else Expr(True, is_false, (condition,)))
        return truth


class Tracer(Symbol):
    """Whenever Python asks for a tracer's value, the answer becomes a check on the tape.

    That is all it takes to compile an `if`, and with it every safety check of the engine: the
    compiled code tests that the branch still goes the same way.
    """

    __slots__ = ("__weakref__", "read_only", "tape", "view_of", "views")

    def __init__(self, expr: Expr, tape: Tape) -> None:
        super().__init__(expr)
        self.tape = tape
        self.read_only = False
        self.view_of: functools.partial[Any] | None = None  # the call that made it, if it is a view
        self.views: list[weakref.ref[Tracer]] = []

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that isinstance(x, np.ndarray) answers as it does in the plain function."""
        return type(self.expr.value)

    def __getattribute__(self, name: str) -> Any:
        """To the user's code, whose globals are a copy, show the real value's attributes."""
        if type(sys._getframe(1).f_globals) is dict or name.startswith("__"):
            return object.__getattribute__(self, name)
        value = self.expr.value
        is_method = callable(getattr(value, name))
        if type(value) in PYTHON_NUMBERS:
            return getattr(self.fixed(), name)
        ours: Any = getattr(self, name, None)
        if ours is None and not (is_method and is_pure(getattr(np, name, None))):
            raise Untraceable(f"it asks a traced array for its .{name}")
        if not is_method or name in ("item", "fill"):
            return ours
        return lambda *args, **kwargs: self._like_numpy(
            _method(name), lambda: ours(*args, **kwargs), (self, *args), kwargs
        )

    def _wrap(self, expr: Expr) -> Any:
        self.tape.steps.append(expr)
        kind = type(expr.value)
        if kind is bool or (kind is np.bool_ and self.tape.compares_identity):
            return kind(self.tape.require(expr))  # nothing can stand in for True in `x is True`
        tracer = Tracer(expr, self.tape)
        if kind is np.bool_:
            self.tape.truths.append(weakref.ref(tracer))
        return tracer

    def _record(self, op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
        if errors_have_effects():
            raise Untraceable("NumPy is set to raise on a floating-point error")
        ours = home(op.forward).partition(".")[0] == __name__.partition(".")[0]
        if not (ours or isinstance(op.forward, types.BuiltinFunctionType) or is_pure(op.forward)):
            return with_read_only_inputs(op.forward)(*inputs, **params)  # a user's op
        is_numpy = isinstance(op.forward, np.ufunc) or op.vjps is not None
        if is_numpy and op is not structure.astype and all(map(_is_number, inputs)):
            # np.add(1, 2) is a NumPy number, unlike the 1 + 2 that would be printed for it.
            inputs = tuple(x.copy() if type(x) is Tracer else x for x in inputs)
        _require_data(op.name, inputs)
        params = map_leaves(lambda x: real(x) if _is_number(x) else _snapshot(x), params)
        try:
            result = super()._record(op, inputs, params)
        except IndexError:  # a `for` loop would take it for the end, and leave no check
            raise Untraceable("it indexes past the end of an array") from None
        if type(result) is Tracer and type(result.expr.value) is np.ndarray:
            # Whether reshape copies depends on the strides, which may differ on the next call.
            if op is structure.reshape or _shares_memory(result.out, inputs):
                result.mark_as_view(functools.partial(op, *inputs, **params))
            if not op.elementwise and _shape_may_vary(result.expr):
                _check_form(result, op, inputs)
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        ours = functools.partial(super().__array_function__, function, types, args, kwargs)
        if any(isinstance(x, Tensor) for x in flatten((args, kwargs))[0].values()):
            return ours()
        if type(out := kwargs.get("out")) is Tracer:
            return out._update(function(*args, **{k: x for k, x in kwargs.items() if k != "out"}))
        return self._like_numpy(function, ours, args, kwargs)

    def _like_numpy(self, function: Any, ours: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        """The engine's version of a NumPy call, or NumPy's own if their results are not alike."""
        if _has_out(function, args, kwargs):  # NumPy 2.0 would write even to a read-only one
            raise Untraceable(f"it gives {function.__name__} an `out` array; use the result")
        arguments = flatten((args, kwargs))[0].values()
        _require_data(function.__name__, (args, kwargs))
        by_strides = any(type(x) is str and x.upper() in ("A", "K") for x in arguments)
        if by_strides or kwargs.keys() >= {"order", "copy"}:
            raise Untraceable(f"what {function.__name__} gives depends on the order in memory")
        real_args, real_kwargs = map_leaves(_example, (args, kwargs))
        expected = QUIET.copy().run(function, *real_args, **real_kwargs)
        for x in arguments:
            if type(x) is Tracer and type(expected) is np.ndarray and expected is x.expr.value:
                for number in filter(_is_integer, arguments):  # as in matrix_power(x, n), at n = 1
                    real(number)
                return x
        try:
            result = ours()
        except (TypeError, ValueError):  # such as a keyword that only NumPy takes
            result = None
        alike = map_leaves(signature, result) == map_leaves(signature, expected)
        if alike and function.__name__ in ("norm", "std"):  # NumPy's squares overflow; ours do not
            alike = is_finite(result * result * max(map(np.size, arguments)))
        if not alike:
            return self._record(opaque(function), args, kwargs)
        reshapes = function.__name__ in ("ravel", "reshape")  # a view, if the strides allow it
        if type(result) is Tracer and (reshapes or _shares_memory(expected, arguments)):
            result = Tracer(result.expr, self.tape)
            result.mark_as_view(functools.partial(function, *args, **kwargs))
        elif type(result) is Tracer and (result.view_of or any(result is x for x in arguments)):
            result = result.copy()
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        for x in inputs:
            if isinstance(x, Tensor):  # which finds the op that has a gradient
                return x.__array_ufunc__(ufunc, method, *inputs, **kwargs)
        if kwargs.keys() == {"out"} and method == "__call__" and type(kwargs["out"][0]) is Tracer:
            return kwargs["out"][0]._update(ufunc(*inputs))
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    # Python asks for a real value.

    def __bool__(self) -> bool:
        return self.tape.require(self.expr)

    def fixed(self) -> Any:
        """The value itself. The compiled code then holds for this value alone."""
        value = self.expr.value
        if self.ndim:
            raise Untraceable("it uses a traced array as a Python value")
        bool(self == value if self.dtype.kind != "f" else opaque(same)(self, value))
        return value

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __int__(self) -> int:
        return int(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __format__(self, spec: str) -> str:
        return format(self.fixed(), spec)

    def __repr__(self) -> str:
        return repr(self.fixed())

    def __str__(self) -> str:
        return str(self.fixed())

    def __round__(self, digits: int | None = None) -> Any:
        return opaque(round)(self, digits)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy() if type(self.expr.value) is np.ndarray else self

    def item(self) -> Any:
        return item(self)

    # Views and writes. A write gives an array a new expression, and takes its slices again.

    def __getitem__(self, key: Any) -> Any:
        result, is_view = index(self, key)
        if type(result) is Tracer and (is_view or result.view_of):
            key = _map_key(copy.deepcopy, key)  # a bound may be an array that changes later
            result.mark_as_view(functools.partial(operator.getitem, self, key))
        return result

    def mark_as_view(self, call: "functools.partial[Any]") -> None:
        args, keywords = map_leaves(_snapshot, (call.args, call.keywords))
        self.view_of = functools.partial(call.func, *args, **keywords)
        for x in flatten(call.args)[0].values():
            if type(x) is Tracer and type(x.expr.value) is np.ndarray:
                x.views.append(weakref.ref(self))

    def __setitem__(self, key: Any, values: Any) -> None:
        if self.read_only or type(self.expr.value) is not np.ndarray:
            raise Untraceable("it writes into an array that is read-only")
        whole = key is Ellipsis or (type(key) is slice and key == slice(None) and self.ndim)
        if whole and type(values) is Tracer:
            expr = values.astype(self.dtype).broadcast_to(self.shape).expr
        else:
            expr = self._record(opaque(_with_items), (self, _map_key(real, key), values), {}).expr
        if self.view_of:
            source, place = self._slice_of()
            source[place] = Tracer(expr, self.tape)
        else:
            self._become(expr)

    def _become(self, expr: Expr) -> None:
        self.expr = expr
        views = {id(view): view for ref in self.views if (view := ref()) is not None}
        self.views = [*map(weakref.ref, views.values())]
        for view in views.values():
            source, key = view._slice_of()
            view._become(source[key].expr)

    def _slice_of(self) -> tuple[Any, ...]:
        """The array that this is a slice of, and the key."""
        if self.view_of is None or self.view_of.func is not operator.getitem:
            raise Untraceable("it writes into an array that has a view; write a = a - b")
        return self.view_of.args

    def fill(self, value: Any) -> None:
        self[...] = value

    def _update(self, result: Any) -> "Tracer":
        """The end of an update in place."""
        if type(result) is not Tracer or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise Untraceable("an update in place changes the kind of an array")
        self[...] = result
        return self


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    """One of Python's operators, which acts on arrays as NumPy's and on numbers as Python's."""
    python = PYTHON_OPS[name]

    def method(self: Tracer, *other: Any) -> Any:
        operands = (*other, self) if reflected else (self, *other)
        if all(map(_is_number, operands)):
            if name == "power":  # the type of (-1) ** 0.5, and of 2 ** -1, depends on a sign
                base, power = operands
                bool(
                    base >= 0 if isinstance(power, float) else isinstance(base, float) or power >= 0
                )
            return self._record(python, operands, {})
        numeric = (Recorder, np.ndarray, np.generic, *PYTHON_NUMBERS)
        if type(self.expr.value) is not np.ndarray and not all(
            isinstance(x, numeric) for x in other
        ):
            return python.forward(*map(real, operands))  # as in `n * [0]` or `n == "auto"`
        ufunc = getattr(np, name)
        return self.__array_ufunc__(ufunc, "__call__", *operands)

    return method


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Tracer, Any], Any]:
    def method(self: Tracer, other: Any) -> Any:
        result = operation(self, other)
        return self._update(result) if type(self.expr.value) is np.ndarray else result

    return method


for _name, _op in PYTHON_OPS.items():
    _stem = _op.forward.__name__.rstrip("_")
    setattr(Tracer, f"__{_stem}__", _operator(_name))
    if hasattr(operator, f"i{_stem}"):
        setattr(Tracer, f"__r{_stem}__", _operator(_name, reflected=True))
        setattr(Tracer, f"__i{_stem}__", _in_place(_op.forward))
Tracer.__imatmul__ = _in_place(operator.matmul)  # type: ignore[attr-defined]


def index(x: Any, key: Any) -> tuple[Any, bool]:
    """x[key], so that a row x[i] or a minibatch x[i : i + n] needs no trace for each i.

    Such an index becomes an index array. The flag says that NumPy would have given a view.
    """
    given = key if type(key) is tuple else (key,)
    parts = [i.copy() if type(i) is Tracer and _is_integer(i) else i for i in given]
    rows = parts[0] if parts else None
    if type(rows) is slice and type(rows.start) is Tracer and rows.step is None:
        result = functions.index(x, opaque(_positions)(rows.start, rows.stop, len(x)))
        result = functions.index(result, (slice(None), *parts[1:])) if parts[1:] else result
    else:
        result = functions.index(x, tuple(parts))
        if all(map(operator.is_, parts, given)):
            return result, False
    basic = all(_is_integer(i) or type(i) is slice or i is None or i is Ellipsis for i in given)
    # One element of an array is a copy, unless the key has `...`. One of a tensor is a view.
    return result, basic and isinstance(result, Tensor | np.ndarray)


@functools.cache
def _method(name: str) -> Callable[..., Any]:
    def call(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, name)(*args, **kwargs)

    call.__name__ = name
    return call


def _positions(start: Any, stop: Any, length: int) -> Any:
    return np.arange(*slice(start, stop).indices(length))


def _map_key(f: Callable[[Any], Any], key: Any) -> Any:
    """The key, with f applied inside its slices and tuples."""
    if type(key) is slice:
        return slice(f(key.start), f(key.stop), f(key.step))
    return tuple(_map_key(f, f(part)) for part in key) if type(key) is tuple else key


def _with_items(x: Any, key: Any, values: Any) -> Any:
    x = x.copy()
    x[key] = values
    return x


def with_read_only_inputs(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's forward function or rule, which the engine gives arrays that it cannot write to."""

    def protected(*inputs: Any, **params: Any) -> Any:
        tracers = [x for x in inputs if type(x) is Tracer and not x.read_only]
        for x in tracers:
            x.read_only = True
        result = function(*inputs, **params)
        for x in tracers:
            x.read_only = False
        return result

    return protected


def _shape_may_vary(expr: Expr) -> bool:
    """Whether the shape could depend on values, as that of x[mask] does."""
    op = expr.op
    assert op is not None
    if op in (structure.gather, structure.scatter_add):
        return any(np.result_type(x.value).kind == "b" for x in expr.inputs[1:])
    # An op with a slope for an input cannot change its shape as that input moves.
    traced = [i for i, x in enumerate(expr.inputs) if not x.is_constant]
    return not all(op.rule(i) for i in traced)


def _check_form(result: Tracer, op: Op, inputs: tuple[Any, ...]) -> None:
    """Check that a result keeps its shape and dtype, and does not become one of the inputs."""
    has_shape(result, **shape_and_dtype(result.expr.value))
    traced = [x for x in inputs if type(x) is Tracer]
    if op.vjps is None and any(map(_is_integer, traced)):  # np.diff(x, n) is x itself at n = 0
        for x in traced:
            if x.ndim:
                overlaps(result, x)


def _shares_memory(array: Any, inputs: Any) -> bool:
    arrays = (x.expr.value for x in inputs if type(x) is Tracer)
    return type(array) is np.ndarray and any(np.may_share_memory(array, x) for x in arrays)


def real(x: Any) -> Any:
    """A real Python value for x, even if it is traced."""
    return x.fixed() if type(x) is Tracer else x


def errors_have_effects() -> bool:
    """Whether NumPy is set to do more about a floating-point error than warn."""
    return not {*np.geterr().values()} <= {"ignore", "warn"}


def _require_data(name: str, arguments: Any) -> None:
    """NumPy would call into a function or an object, whose copy lasts only for the trace."""
    for x in flatten(arguments)[0].values():
        is_array = type(x) is Tracer or (type(x) is np.ndarray and not x.dtype.hasobject)
        if not (is_array or is_atom(x) or isinstance(x, type)):
            raise Untraceable(f"it gives {name} an object of type {type(x).__name__}")


def _snapshot(x: Any) -> Any:
    """The function may change a real array after it has given it to an op."""
    return x.copy() if type(x) is np.ndarray else x


def _has_out(function: Any, args: Any, kwargs: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError):  # it has no signature, or another
        parameters = inspect.signature(getattr(np, function.__name__, function))
        kwargs = parameters.bind(*args, **kwargs).arguments | kwargs
    return kwargs.get("out") is not None


def _example(x: Any) -> Any:
    """The value at hand, read-only so that a call that writes to it fails."""
    if type(x) is np.ndarray:
        return freeze(x.view())
    return x.expr.value if type(x) is Tracer else x


def shape_and_dtype(x: Any) -> dict[str, Any]:
    """The keywords with which `has_shape` holds for x."""
    x = np.asarray(x)
    return {"shape": x.shape, "dtype": x.dtype.str}


def signature(x: Any) -> tuple[Any, ...]:
    """What a program assumes of a value: its type, shape and dtype."""
    x = _example(x)
    return type(x), getattr(x, "shape", None), getattr(x, "dtype", None)


def _is_number(x: Any) -> bool:
    return x.__class__ in PYTHON_NUMBERS


def _is_integer(x: Any) -> bool:
    return x.__class__ is int or isinstance(x, np.integer)
