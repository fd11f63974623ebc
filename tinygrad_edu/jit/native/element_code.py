"""How each elementwise op and each reduction is written for one element, and in which types."""

import operator
import re
import sys
from typing import Any, NamedTuple

import numpy as np

from ...core.coerce import PYTHON_NUMBERS
from ...ops import structure
from ...symbolic import Expr
from ..tracer import PYTHON_OPS, item
from .statements import BOOL, COMPUTED, FLOAT64, INT, STORED, DType, Formula, Reducer
from .vector_math import C_LIBRARY, FUNCTIONS

EXACT = 2**53  # up to here a Python int fits an int64 and a float64 alike
C_LIMIT = 1000  # elements; on more, NumPy's own vectors beat a call to the C library for each

# The code for each ufunc that is not a call by its own name. ONE and INF take the operands' type.
COMPARISONS = {
    **{"equal": "{} == {}", "less": "{} < {}", "less_equal": "{} <= {}"},
    **{"not_equal": "{} != {}", "greater": "{} > {}", "greater_equal": "{} >= {}"},
}
LOGIC = {"logical_and": "{} & {}", "logical_or": "{} | {}", "logical_not": "not {}"}
BOOLEANS = {"bitwise_and": "{} & {}", "bitwise_or": "{} | {}", "invert": "not {}"}
INTEGERS = {
    **{"positive": "{}", "negative": "-{}", "absolute": "abs({})"},
    **{"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}"},
    **{"maximum": "maximum({}, {})", "minimum": "minimum({}, {})"},
}
FLOATS = {
    **INTEGERS,
    **{"divide": "{} / {}", "fabs": "abs({})", "square": "whole_power({}, 2)"},
    **{"expit": "reciprocal(exp(-{}) + ONE)"},
    **{"isfinite": "abs({}) < INF", "isinf": "abs({}) == INF", "isnan": "not abs({}) <= INF"},
}


class Recipe(NamedTuple):
    code: str
    dtypes: list[DType]  # what to cast each operand to; any further operand is part of the code


def dtype_of(expr: Expr) -> DType:
    return np.asarray(expr.value).dtype


def kind_of(value: Any) -> Any:
    """All that the compiled code assumes about a value."""
    return type(value), getattr(value, "shape", None), getattr(value, "dtype", None)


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
        if dtype == INT:  # other arithmetic could overflow unseen
            safe = function in (operator.add, operator.sub)
            return Recipe(INTEGERS[expr.op.name], [INT, INT]) if safe else None
        function = getattr(np, expr.op.name)
    if not isinstance(function, np.ufunc) or function.nin != len(expr.inputs):
        return None
    return _ufunc(function, expr)


def _ufunc(function: np.ufunc, expr: Expr) -> Recipe | None:
    name, homes = function.__name__, (np, sys.modules.get("scipy.special"))
    if not any(getattr(home, name, None) is function for home in homes) or function.signature:
        return None  # a user's ufunc may have any name
    if name in LOGIC:
        return Recipe(LOGIC[name], [BOOL] * function.nin)
    # Python's numbers are weak: they take the type of the array that they meet.
    given = [type(x.value) if type(x.value) in (int, float) else dtype_of(x) for x in expr.inputs]
    dtype = function.resolve_dtypes((*given, None))[0]
    if name in COMPARISONS and all(dtype_of(x).kind != "f" for x in expr.inputs):
        dtype = INT
    if dtype not in COMPUTED:
        return None
    if name == "power" and dtype.kind == "f" and (code := _constant_power(expr)):
        return Recipe(code, [dtype])
    code = (COMPARISONS | {"b": BOOLEANS, "i": INTEGERS, "f": FLOATS}[dtype.kind]).get(name)
    has_function = name in FUNCTIONS or (name in C_LIBRARY and np.size(expr.value) <= C_LIMIT)
    if not code and dtype.kind == "f" and has_function:
        code = f"{name}({', '.join(['{}'] * function.nin)})"
    if not code:
        return None
    code = code.replace("INF", f"{dtype}(inf)").replace("ONE", f"{dtype}(1)")
    return Recipe(code, [dtype] * function.nin)


def _constant_power(expr: Expr) -> str | None:
    n = expr.inputs[1].value
    if not expr.inputs[1].is_constant or np.ndim(n):
        return None
    if n in range(-2, 9):
        return f"whole_power({{}}, {int(n)})"
    if n == 0.5:  # NumPy takes an array's square root, and leaves a number to C
        return "sqrt({})" if type(expr.value) is np.ndarray else "half_power({})"
    return "reciprocal(half_power({}))" if n == -0.5 else None


def math_calls(code: str) -> tuple[int, int]:
    """How many slow functions some code calls: of those in vector_math.py, and of C's."""
    names = re.findall(r"(\w+)\(", code)
    slow = ("exp", "expm1", "log", "log1p", "tanh", "erf", "logaddexp")
    return sum(name in slow for name in names), sum(name in C_LIBRARY for name in names)


def python_agrees(expr: Expr) -> str | None:
    """For a Python number, a test that Python would have come to the same one, and not raised."""
    if type(expr.value) is int:
        return f"abs(float64({{}})) < {float(EXACT)}"
    if expr.op in (PYTHON_OPS["divide"], PYTHON_OPS["power"]):
        return "abs(float64({})) < inf"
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
        "max": Reducer("maximum({}, {})", f"{dtype.name}({low})", np.maximum),
        "min": Reducer("minimum({}, {})", f"{dtype.name}({high})", np.minimum),
    }.get(name)
