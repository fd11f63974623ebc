"""How each elementwise op and each reduction is written for one element, and in which types."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ...core.coerce import PYTHON_NUMBERS
from ...ops import structure
from ...symbolic import Expr
from ..tracer import PYTHON_OPS, item
from .statements import BOOL, FLOAT32, FLOAT64, INT, DType, Formula, Reducer

COMPUTED = (BOOL, INT, FLOAT32, FLOAT64)
STORED = (*COMPUTED, *map(np.dtype, ("i1", "i2", "i4", "u1", "u2", "u4")))  # read, then widened
EXACT = 2**53  # up to here a Python int fits an int64 and a float64 alike
LIBM_LIMIT = 1000  # libm takes one element at a time, so NumPy is faster on more than this

ELEMENTARY = ("exp", "log", "log1p", "tanh")  # written out in elementary.py
BUILT_IN = ("sqrt", "sin", "cos", "floor", "ceil", "rint")  # to LLVM

Codes = dict[Any, str]
COMPARISONS: Codes = {
    **{np.equal: "{} == {}", np.less: "{} < {}", np.less_equal: "{} <= {}"},
    **{np.not_equal: "{} != {}", np.greater: "{} > {}", np.greater_equal: "{} >= {}"},
}
NUMBERS: Codes = {
    **{np.positive: "+{}", np.negative: "-{}", np.absolute: "abs({})", np.sign: "sign({})"},
    **{np.add: "{} + {}", np.subtract: "{} - {}", np.multiply: "{} * {}"},
    **{np.maximum: "maximum({}, {})", np.minimum: "minimum({}, {})"},
}
FLOATS: Codes = {
    **NUMBERS,
    np.divide: "{} / {}",
    np.power: "power({}, {})",
    np.square: "whole_power({}, 2)",
    np.isfinite: "abs({}) < inf",
    np.isinf: "abs({}) == inf",
    np.isnan: "not abs({}) <= inf",
}
FLOATS.update({getattr(np, name): name + "({})" for name in (*ELEMENTARY, *BUILT_IN)})
INTEGERS: Codes = {
    **{f: NUMBERS[f] for f in (np.positive, np.maximum, np.minimum)},
    # NumPy's integers wrap around. To LLVM only unsigned ones do.
    **{
        f: f"int64({NUMBERS[f].replace('{}', 'uint64({})')})"
        for f in (np.add, np.subtract, np.multiply)
    },
}
LOGIC = {np.logical_and: "{} & {}", np.logical_or: "{} | {}", np.logical_not: "not {}"}
BOOLEANS = {np.bitwise_and: "{} & {}", np.bitwise_or: "{} | {}", np.invert: "not {}"}
BY_DTYPE: dict[DType, Codes] = {
    FLOAT64: FLOATS,
    FLOAT32: FLOATS,
    INT: INTEGERS,
    BOOL: BOOLEANS,
}


class Recipe(NamedTuple):
    code: str
    dtypes: list[DType]  # what to cast each operand to; any further operand is part of the code


def dtype_of(expr: Expr) -> DType:
    return np.asarray(expr.value).dtype


def is_storable(expr: Expr) -> bool:
    """Whether native code can read the value."""
    value = expr.value
    if type(value) is int:
        return abs(value) < EXACT
    plain = type(value) in (np.ndarray, *PYTHON_NUMBERS) or isinstance(value, np.generic)
    return plain and np.size(value) > 0 and dtype_of(expr) in STORED


def literal(value: Any) -> Formula | None:
    """A constant array as one number, if all its elements are that number."""
    array = np.asarray(value)
    first = array.flat[0]
    bits = array.view(f"u{array.itemsize}")  # which tell 0.0 from -0.0
    if (bits != bits.flat[0]).any():
        return None
    plain = array.dtype in (BOOL, INT, FLOAT64)
    code = repr(first.item()) if plain else f"{array.dtype.name}({first.item()!r})"
    return Formula(code, (), array.shape, array.dtype)


def recipe(expr: Expr) -> Recipe | None:
    """The code for an elementwise op, or None if there is none that does what NumPy does."""
    assert expr.op is not None
    function, dtype = expr.op.forward, dtype_of(expr)
    if expr.op in (structure.astype, item):
        # What NaN or 300 becomes in a narrower integer is NumPy's to say.
        safe = dtype.kind in "fb" or np.can_cast(dtype_of(expr.inputs[0]), dtype)
        return Recipe("{}", [dtype]) if safe else None
    if dtype not in COMPUTED or expr.params:
        return None
    if function is np.where and len(expr.inputs) == 3:
        return Recipe("where({}, {}, {})", [BOOL, dtype, dtype])
    if function is operator.not_:
        return Recipe("not {}", [BOOL])
    if PYTHON_OPS.get(expr.op.name) is expr.op:
        if dtype == INT and function not in (operator.add, operator.sub):
            return None  # it could overflow unseen
        function = getattr(np, expr.op.name)
        if dtype == INT:
            return Recipe(NUMBERS[function], [INT, INT])
    if not isinstance(function, np.ufunc) or function.nin != len(expr.inputs):
        return None
    return _ufunc(function, expr)


def _ufunc(function: np.ufunc, expr: Expr) -> Recipe | None:
    if function in LOGIC:
        return Recipe(LOGIC[function], [BOOL] * function.nin)
    if function not in (*COMPARISONS, *FLOATS, *BOOLEANS):
        return None
    # Python's numbers are weak: they take the type of the array that they meet.
    given = [type(x.value) if type(x.value) in (int, float) else dtype_of(x) for x in expr.inputs]
    dtype = function.resolve_dtypes((*given, None))[0]
    if function in COMPARISONS:
        if all(dtype_of(x).kind != "f" for x in expr.inputs):
            dtype = INT
        return Recipe(COMPARISONS[function], [dtype] * 2) if dtype in COMPUTED else None
    if function not in BY_DTYPE.get(dtype, ()):
        return None
    last = expr.inputs[-1]
    if function is np.power and last.is_constant and np.ndim(last.value) == 0:
        if last.value in range(-1, 9):
            return Recipe(f"whole_power({{}}, {int(last.value)})", [dtype])
        if last.value == -2:  # in the other order, the square could overflow
            return Recipe("whole_power(whole_power({}, -1), 2)", [dtype])
        if last.value == 0.5 and type(expr.value) is np.ndarray:  # as in NumPy: NaN at -inf
            return Recipe("sqrt({})", [dtype])
        if last.value in (0.5, -0.5):  # LLVM makes the inner power a square root
            root = f"power({{}}, {dtype.name}(0.5))"
            return Recipe(root if last.value > 0 else f"whole_power({root}, -1)", [dtype])
    if function in (np.power, np.sin, np.cos) and np.size(expr.value) > LIBM_LIMIT:
        return None
    return Recipe(BY_DTYPE[dtype][function], [dtype] * function.nin)


def python_agrees(expr: Expr) -> str | None:
    """For a Python number, a test that Python would have come to the same one, and not raised."""
    if type(expr.value) is int:
        return f"abs(float64({{}})) < {float(EXACT)}"
    if expr.op in (PYTHON_OPS["divide"], PYTHON_OPS["power"]):
        return "abs({}) < inf"
    return None


def reducer(name: str, dtype: DType) -> Reducer | None:
    if dtype == BOOL:
        return {
            "all": Reducer("{} & {}", "True", np.logical_and),
            "any": Reducer("{} | {}", "False", np.logical_or),
        }.get(name)
    if dtype not in COMPUTED:
        return None
    low, high = (-(2**63), 2**63 - 1) if dtype == INT else (-np.inf, np.inf)
    return {
        "sum": Reducer("add({}, {})", "0.0" if dtype == FLOAT64 else f"{dtype.name}(0)", np.add),
        "max": Reducer("largest({}, {})", f"{dtype.name}({low})", np.maximum),
        "min": Reducer("smallest({}, {})", f"{dtype.name}({high})", np.minimum),
    }.get(name)
