"""Numbers and vectors in registers. Computing with them writes LLVM instructions.

No instruction here lets LLVM reorder arithmetic or assume that numbers are finite, so each lane
rounds as NumPy does. Only `add` of a `product`, and `multiply_add`, may round once and not twice.
"""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

BUILDER: contextvars.ContextVar[Any] = contextvars.ContextVar("where instructions are written")
I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
BYTES = ir.IntType(8).as_pointer()


def _arithmetic(on_floats: str, on_integers: str, **options: Any) -> Callable[..., "Value"]:
    def method(a: Any, b: Any) -> "Value":
        a, b = alike(a, b)
        if a.is_float:
            return emit(on_floats, a.llvm, b.llvm, **options)
        return emit(on_integers, a.llvm, b.llvm)  # which wraps around, as NumPy's integers do

    return method


def _comparison(sign: str) -> Callable[..., Any]:
    def method(a: Any, b: Any) -> "Value":
        a, b = alike(a, b)
        on_floats = "fcmp_unordered" if sign == "!=" else "fcmp_ordered"  # only != holds for NaN
        return emit(on_floats if a.is_float else "icmp_signed", sign, a.llvm, b.llvm)

    return method


class Value:
    """A bool, int64, float32 or float64, or a vector of `lanes` of them."""

    def __init__(self, llvm: Any) -> None:
        self.llvm = llvm
        self.lanes: int = getattr(llvm.type, "count", 0)
        self.element = llvm.type.element if self.lanes else llvm.type
        self.is_float = self.element in FLOATS.values()
        self.is_double = self.element == FLOATS["float64"]

    def like(self, element: Any) -> Any:
        """The type that has as many lanes, of another element."""
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def number(self, x: float) -> "Value":
        """A constant of the same type as one lane."""
        return Value(self.element(float(x) if self.is_float else x))

    def lane(self, i: int) -> "Value":
        return emit("extract_element", self.llvm, I32(i)) if self.lanes else self

    def shuffled(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """A vector of some of the lanes. The numbers of `other`'s follow its own."""
        mask = ir.VectorType(I32, len(lanes))(list(lanes) if any(lanes) else None)
        return emit("shuffle_vector", self.llvm, (other or self).llvm, mask)

    def padded(self, filler: "Value | None" = None) -> "Value":
        """With more lanes, up to a power of two. By default their contents do not matter."""
        if not self.lanes & (self.lanes - 1):
            return self
        filler = filler or Value(self.llvm.type(ir.Undefined))
        return self.shuffled(range(2 ** self.lanes.bit_length()), filler)

    def first(self, lanes: int) -> "Value":
        return self if self.lanes == lanes else self.shuffled(range(lanes))

    def spread(self, lanes: int) -> "Value":
        """A number in every lane of a vector."""
        return self if self.lanes == lanes else vector([self]).shuffled([0] * lanes)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __truediv__ = _arithmetic("fsub", "sub"), _arithmetic("fdiv", "")
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __neg__(self) -> "Value":
        return emit("fneg", self.llvm) if self.is_float else self * -1

    def __abs__(self) -> "Value":
        return intrinsic("fabs")(self) if self.is_float else where(self < 0, -self, self)

    def __invert__(self) -> "Value":
        return emit("not_", self.llvm)


def emit(instruction: str, *operands: Any, **options: Any) -> Value:
    return Value(getattr(BUILDER.get(), instruction)(*operands, **options))


def alike(*operands: Any) -> list[Value]:
    """With equal lanes. As in NumPy, a Python number takes the type of the others."""
    given = [x for x in operands if isinstance(x, Value)]
    values = [x if isinstance(x, Value) else given[0].number(x) for x in operands]
    return [x.spread(max(x.lanes for x in given)) for x in values]


def vector(numbers: Sequence[Value]) -> Value:
    result = Value(ir.VectorType(numbers[0].element, len(numbers))(ir.Undefined))
    for i, number in enumerate(numbers):
        result = emit("insert_element", result.llvm, number.llvm, I32(i))
    return result


def cast(x: Value, dtype: str) -> Value:
    """In registers every integer is an int64."""
    element = FLOATS.get(dtype, I64)
    if x.element == element:
        return x
    if x.element == I1:
        instruction = "uitofp" if dtype in FLOATS else "zext"
    else:
        instruction = "fptrunc" if x.is_double else "fpext" if x.is_float else "sitofp"
    return emit(instruction, x.llvm, x.like(element))


def _call(name: str, values: Sequence[Value]) -> Value:
    module, types = BUILDER.get().module, [x.llvm.type for x in values]
    function = module.globals.get(name)
    function = function or ir.Function(module, ir.FunctionType(types[0], types), name)
    return emit("call", function, [x.llvm for x in values])


def intrinsic(name: str) -> Callable[..., Value]:
    """One of LLVM's own functions of floats, which is an instruction on most processors."""

    def function(*operands: Any) -> Value:
        x, *_ = values = alike(*operands)
        lanes = f"v{x.lanes}" if x.lanes else ""
        return _call(f"llvm.{name}.{lanes}{x.element.intrinsic_name}", values)

    return function


def from_c_library(name: str) -> Callable[..., Value]:
    """A function of <math.h>, which takes one lane at a time."""

    def function(*operands: Any) -> Value:
        x, *_ = values = alike(*operands)
        symbol = name if x.is_double else f"{name}f"
        results = [_call(symbol, [y.lane(i) for y in values]) for i in range(x.lanes or 1)]
        return vector(results) if x.lanes else results[0]

    return function


def where(condition: Value, a: Any, b: Any) -> Value:
    """It has no branch, so each lane of a vector can go its own way."""
    a, b = alike(a, b)
    return emit("select", *(x.llvm for x in alike(condition, a, b)))


add = _arithmetic("fadd", "add", flags=["contract"])  # a total and one more term
product = _arithmetic("fmul", "mul", flags=["contract"])  # a term of a matrix product


def _float_format(x: Value) -> tuple[Any, int, int]:
    """The integer type of the same size, the bits of the fraction, and the exponent's bias."""
    info = np.finfo(np.float64 if x.is_double else np.float32)
    return x.like(ir.IntType(info.bits)), info.nmant, info.maxexp - 1


def power_of_two(k: Value) -> Value:
    """2**k for a whole k, where that is a normal number."""
    integer, fraction, bias = _float_format(k)
    # Adding 2**fraction leaves k + bias in the lowest bits, from where it moves to the exponent.
    bits = emit("bitcast", (k + (2.0**fraction + bias)).llvm, integer)
    return emit("bitcast", (bits * 2**fraction).llvm, k.llvm.type)


def exponent(x: Value) -> Value:
    """floor(log2(x)) for a positive normal number."""
    integer, fraction, bias = _float_format(x)
    bits, shift = alike(emit("bitcast", x.llvm, integer), fraction)
    field = emit("trunc", emit("lshr", bits.llvm, shift.llvm).llvm, x.like(I32))
    return emit("sitofp", (field - bias).llvm, x.llvm.type)
