"""The tracer: a Symbol that also stands for Python numbers, and remembers the branches it took."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.coerce import PYTHON_NUMBERS
from ..ops import TABLE, structure
from ..ops.op import Op
from ..symbolic import Expr, Symbol
from ..symbolic.expr import Untraceable, opaque

# Arithmetic on Python numbers stays Python's: NumPy's would widen the float32 that it meets next.
PYTHON_OPS = {
    name: Op(name, getattr(operator, function), vjps=None, elementwise=True)
    for name, function in {
        **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv"},
        **{"power": "pow", "negative": "neg", "positive": "pos", "absolute": "abs"},
        **{"floor_divide": "floordiv", "remainder": "mod", "equal": "eq", "not_equal": "ne"},
        **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    }.items()
}

is_false = Op("is_false", operator.not_, vjps=None)
has_shape = Op("has_shape", lambda x, shape: np.shape(x) == shape, vjps=None)
item = Op("item", lambda x: x.item(), vjps=None)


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
        if not isinstance(result, Tracer) or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise Untraceable("an update in place changes the kind of an array")
        self[...] = result
        return self

    return method


class Tracer(Symbol):
    """Whenever Python asks for a tracer's value, the answer becomes a check in `checks`.

    That is all it takes to compile an `if`, and with it every safety check of the engine: the
    compiled code tests that the branch still goes the same way.
    """

    __slots__ = ("checks", "shared")

    def __init__(self, expr: Expr, checks: list[Expr]) -> None:
        super().__init__(expr)
        self.checks = checks
        self.shared = expr.op is None  # something else can see this array's memory

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that isinstance(x, np.ndarray) answers as it does in the plain function."""
        return type(self.expr.value)

    def _wrap(self, expr: Expr) -> "Tracer":
        return Tracer(expr, self.checks)

    def _record(self, op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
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
        result = super()._record(op, inputs, params)
        if type(result.expr.value) is np.ndarray:
            for x in inputs:
                if isinstance(x, Tracer) and np.may_share_memory(x.out, result.out):
                    x.shared = result.shared = True
            # Some shapes depend on values: x[mask], and whatever we know nothing about.
            masked = op is structure.gather and any(x.dtype == bool for x in inputs[1:])
            if masked or not (op.elementwise or TABLE.get(op.name) is op):
                self.checks.append(has_shape(result, shape=result.shape).expr)
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if all(map(_is_number, inputs)):  # np.add(1, 2) is a NumPy number, unlike 1 + 2
            inputs = tuple(x.astype(x.dtype) if x is self else x for x in inputs)
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def __bool__(self) -> bool:
        truth = bool(self.expr.value)
        self.checks.append(self.expr if truth else is_false(self).expr)
        return truth

    def _fixed(self) -> Any:
        """The value itself. The compiled code then holds for this value alone."""
        if self.ndim:
            raise Untraceable("a traced array was used as a Python value")
        self.checks.append((self == self.expr.value).expr)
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

    def __deepcopy__(self, memo: Any) -> Any:
        return self if _is_number(self) else self.copy()

    def item(self) -> Any:
        return item(self)

    def __setitem__(self, key: Any, values: Any) -> None:
        if self.shared:
            raise Untraceable("it writes into an array that it did not make; write a = a - b")
        if key is Ellipsis and isinstance(values, Tracer):
            self.expr = values.astype(self.dtype).broadcast_to(self.shape).expr
        else:
            self.expr = self._record(opaque(_with_items), (self, key, values), {}).expr

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __imod__, __ifloordiv__ = _in_place(operator.mod), _in_place(operator.floordiv)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, reflected=True)
    __floordiv__ = _operator(np.floor_divide)
    __rfloordiv__ = _operator(np.floor_divide, reflected=True)


def _is_number(x: Any) -> bool:
    return x.__class__ in PYTHON_NUMBERS
