"""Build expressions so that the same computation is always the same object."""

import itertools
import math
import sys
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ...ops import elementwise as ew
from ...ops import is_built_in
from ...ops.op import Op, Shape
from ...ops.shortcuts import QUIET
from ...ops.structure import Slot, astype, broadcast_to, gather, reshape, scatter_add, transpose
from ...symbolic import Expr, constant, ordered

ARITHMETIC = (ew.add, ew.subtract, ew.multiply, ew.divide, ew.negative, ew.positive, ew.square)
ARANGE = Op("arange", np.arange, vjps=None)
EYE = Op("eye", np.eye, vjps=None, tame=True)
# A call of a composite function, for the writers alone. Its inputs go between its `pieces` of text.
CALL = Op("call", lambda *inputs, pieces: None, vjps=None)
# A norm as a divisor. It is shown as the norm; where that is 0, so is what it divides.
NONZERO = Op("nonzero", lambda norm: np.where(norm == 0, 1, norm), vjps=None, tame=True)
# A gradient under a short name, as one array: its dropped elements do not hinder factoring.
WHOLE = Op("whole", lambda gradient: gradient, vjps=None, tame=True)


class Builder:
    def __init__(self) -> None:
        self._built: dict[Any, Expr] = {}
        self.guards: set[Expr] = set()  # each `where` that masking.py added

    def number(self, value: Any) -> Expr:
        return self._built.setdefault((type(value), repr(value)), constant(value))

    def apply(self, op: Op, *inputs: Any, **params: Any) -> Expr:
        """The op on expressions and numbers."""
        exprs = tuple(x if isinstance(x, Expr) else self.number(x) for x in inputs)
        if known := self._built.get(_key(op, exprs, params)):
            return known
        values = [x.value for x in exprs]
        if op.linear and not op.elementwise:  # which need arrays, and may get a bare number
            values = list(map(np.asarray, values))
        return self.share(Expr(QUIET.copy().run(op.forward, *values, **params), op, exprs, params))

    def share(self, expr: Expr) -> Expr:
        """`expr`, or an earlier one that computes the same."""
        key = _key(expr.op, expr.inputs, expr.params)
        return self._built.setdefault(key, expr) if key else expr

    def arithmetic(self, op: Op, *inputs: Any) -> Expr:
        """As on paper: True + True is 2, and small integers do not wrap around."""
        dtypes = [dtype_of(x) if isinstance(x, Expr) else np.dtype(type(x)) for x in inputs]
        if all(dtype.kind != "f" for dtype in dtypes):
            pairs = zip(inputs, dtypes, strict=True)
            inputs = tuple(x if dtype == np.int64 else self.real(x) for x, dtype in pairs)
        return self.apply(op, *inputs)

    def real(self, expr: Expr) -> Expr:
        if dtype_of(expr).kind == "f":
            return expr
        if is_number(expr):
            return self.number(float(expr.value))
        return self.apply(astype, expr, dtype=np.dtype(float))

    def spread(self, expr: Expr, shape: Shape) -> Expr:
        """`expr`, broadcast to this shape."""
        if np.shape(expr.value) == shape:
            return expr
        return self.share(Expr(np.full(shape, expr.value), broadcast_to, (expr,), {"shape": shape}))


def _key(op: Op | None, inputs: tuple[Expr, ...], params: dict[str, Any]) -> Any:
    # A user's op may be random, or have keywords that print alike, so it is never shared.
    pure = is_built_in(op) or (op is not None and op.vjps is None and not params)
    return (op, inputs, repr(params)) if pure else None


def homes(name: str) -> dict[str, Any]:
    """What NumPy and SciPy have under this name: {"np.linalg.inv": the function}."""
    modules = {"np": np, "np.linalg": np.linalg, "np.lib.stride_tricks": np.lib.stride_tricks}
    if "scipy.special" in sys.modules:  # if it is not loaded, the user did not call it
        modules["scipy.special"] = sys.modules["scipy.special"]
    return {f"{home}.{name}": getattr(x, name) for home, x in modules.items() if hasattr(x, name)}


def library_name(expr: Expr) -> str | None:
    """The likes of "np.linalg.inv", if its op is just that function."""
    found = homes(getattr(expr.op.forward, "__name__", "")) if expr.op else {}
    return next((name for name, f in found.items() if expr.op and f is expr.op.forward), None)


def dtype_of(expr: Expr) -> np.dtype[Any]:
    return np.asarray(expr.value).dtype


def shape_of(expr: Expr) -> Shape:
    return tuple(np.shape(expr.value))


def trimmed(shape: Shape) -> Shape:
    """Without its leading axes of length 1, which make no difference to broadcasting."""
    return tuple(itertools.dropwhile(lambda length: length == 1, shape))


def fits(expr: Expr, shape: Shape) -> bool:
    """Whether its value broadcasts to this shape."""
    own = trimmed(shape_of(expr))
    pairs = zip(own[::-1], shape[::-1], strict=False)
    return len(own) <= len(shape) and all(n in (1, m) for n, m in pairs)


def is_number(expr: Expr) -> bool:
    return expr.is_constant and isinstance(expr.value, int | float | np.number)


def radicand(number: object) -> int | None:
    """5, if the number is np.sqrt(5) to the last bit."""
    if not isinstance(number, float) or not 1 < number < 1e6 or number.is_integer():
        return None
    return round(number**2) if math.sqrt(round(number**2)) == number else None


def is_zero(expr: Expr) -> bool:
    return is_number(expr) and bool(expr.value == 0)


def is_arithmetic(expr: Expr) -> bool:
    """Whether it is a rational function of its inputs."""
    if expr.op is ew.power:
        exponent = expr.inputs[1]
        return is_number(exponent) and abs(exponent.value) <= 64 and exponent.value % 1 == 0
    return expr.op in ARITHMETIC


def is_reshape(expr: Expr) -> bool:
    """Whether it keeps all the elements in their order, as x.reshape(-1) and column[:, 0] do."""
    if expr.op in (gather, scatter_add) and len(expr.inputs) == 1:
        steps = [part.step or 1 for part in expr.params["key"] if isinstance(part, slice)]
        return np.size(expr.value) == np.size(expr.inputs[0].value) and min(steps, default=1) > 0
    if expr.op is transpose:  # of a vector
        return list(expr.params["axes"]) == sorted(expr.params["axes"])
    return expr.op is reshape


def is_column(expr: Expr) -> bool:
    """Whether it is v[:, None] for a vector v."""
    shape = shape_of(expr)
    return shape[1:] == (1,) and is_reshape(expr) and shape_of(expr.inputs[0]) == shape[:1]


def is_outer(expr: Expr) -> bool:
    """Whether it is u[:, None] * v for two vectors."""
    if expr.op is not ew.multiply or not is_column(expr.inputs[0]):
        return False
    return np.ndim(expr.value) == 2 and np.ndim(expr.inputs[1].value) == 1


def is_identity(expr: Expr) -> bool:
    """Whether it is the identity matrix, whatever the inputs are."""
    shape = shape_of(expr)
    if len(shape) != 2 or not shape[0] == shape[1] > 1 or expr.value[0, 0] != 1:
        return False
    constant = all(x.name is None for x in ordered([expr]))
    return constant and np.array_equal(expr.value, np.eye(shape[0]))


def is_pick(expr: Expr) -> bool:
    """Whether it takes one element from each row: matrix[np.arange(n), labels], or vector[i]."""
    if expr.op not in (gather, scatter_add):
        return False
    matrix = shape_of(expr if expr.op is scatter_add else expr.inputs[0])
    if len(matrix) == 1:
        picked = expr.inputs[0] if expr.op is scatter_add else expr
        return len(expr.params["key"]) == 1 and not shape_of(picked)
    if expr.params["key"] != (Slot.ARRAY, Slot.ARRAY):
        return False
    rows, labels = expr.inputs[1:]
    counts = rows.op is ARANGE and np.shape(rows.value) == np.shape(labels.value) == matrix[:1]
    return counts and len(matrix) == 2 and dtype_of(labels).kind != "b"


def is_onehot(expr: Expr) -> bool:
    if expr.op is not scatter_add or not is_pick(expr):
        return False
    fill = expr.inputs[0].inputs[0] if expr.inputs[0].op is broadcast_to else expr.inputs[0]
    return is_number(fill) and bool(fill.value == 1)


def size(expr: Expr, named: Container[Expr], limit: int) -> int:
    """How many names, numbers and ops it takes to write `expr` out, counted up to `limit`."""
    count, stack = 1, list(expr.inputs)
    while stack and count < limit:
        count += 1
        if (part := stack.pop()) not in named and not is_onehot(part):
            stack += part.inputs
    return count


def unnamed_parts(roots: Sequence[Expr], named: Container[Expr]) -> list[Expr]:
    """The roots and what is written out in them, each after its inputs."""
    return ordered(reversed(roots), named)
