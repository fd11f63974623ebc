"""What the generated loops can call: each of these is an LLVM instruction or two."""

from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I32, I64, BYTES = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()


def _instruction(result: Callable[..., Any] = lambda x, *others: x) -> Callable[[Any], Any]:
    """Make build(builder, *values) callable from Numba. `result` gives its type from theirs."""

    def define(build: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return build(builder, *cgutils.unpack_tuple(builder, values[0]))

        def typer(context: Any, *kinds: Any) -> Any:
            plain = [types.unliteral(kind) for kind in kinds]
            return result(*plain)(types.StarArgTuple.from_types(plain)), codegen

        return intrinsic(typer)

    return define


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    """Call one of LLVM's own functions, most of which it can vectorise."""
    kind = values[0].type
    signature = ir.FunctionType(kind, [value.type for value in values])
    name = f"llvm.{name}.{kind.intrinsic_name}" + ".i32" * (name == "powi")
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _named(name: str) -> Any:
    return _instruction()(lambda builder, *values: _llvm(builder, name, *values))


sqrt, sin, cos, power = map(_named, ("sqrt", "sin", "cos", "pow"))
floor, ceil, rint, copysign = map(_named, ("floor", "ceil", "rint", "copysign"))
multiply_add = _named("fmuladd")


@_instruction()
def whole_power(builder: Any, x: Any, n: Any) -> Any:
    return _llvm(builder, "powi", x, builder.trunc(n, I32))


@_instruction(lambda condition, a, b: a)
def where(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    """No branch, so a vector can take a different way in each lane."""
    return builder.select(condition, a, b)


def _extreme(sign: str, name: str | None = None) -> Any:
    """As in NumPy, NaN wins. LLVM's own function is slower, but a reduction by it vectorises."""

    def build(builder: Any, a: Any, b: Any) -> Any:
        if a.type == I64:
            return builder.select(builder.icmp_signed(sign, a, b), a, b)
        if name and llvm.llvm_version_info >= (18,):
            return _llvm(builder, name, a, b)
        wins = builder.or_(builder.fcmp_ordered(sign, a, b), builder.fcmp_unordered("!=", a, a))
        return builder.select(wins, a, b)

    return _instruction()(build)


maximum, minimum = _extreme(">"), _extreme("<")
largest, smallest = _extreme(">", "maximum"), _extreme("<", "minimum")

# Only sums may round differently from NumPy's: a vector adds its lanes in another order. Nothing
# anywhere lets LLVM assume that numbers are finite.


@_instruction()
def add(builder: Any, total: Any, term: Any) -> Any:
    if total.type == I64:
        return builder.add(total, term)
    return builder.fadd(total, term, flags=("reassoc", "contract"))


@_instruction()
def product(builder: Any, a: Any, b: Any) -> Any:
    """A term of a matrix product, which may merge with its `add` into one instruction."""
    return builder.fmul(a, b, flags=("contract",))


# The parts of a float


def _format(x: Any) -> tuple[Any, int, int]:
    """The integer type of the same width, the bits of the fraction, and the exponent's bias."""
    info = np.finfo("f4" if x.type == ir.FloatType() else "f8")
    return ir.IntType(info.bits), int(info.nmant), int(info.maxexp) - 1


@_instruction()
def power_of_two(builder: Any, k: Any) -> Any:
    """2**k for a whole k, where that is a normal number."""
    integer, fraction, bias = _format(k)
    # Adding 2**fraction leaves k + bias in the lowest bits, from where it moves to the exponent.
    bits = builder.bitcast(builder.fadd(k, k.type(2.0**fraction + bias)), integer)
    return builder.bitcast(builder.shl(bits, integer(fraction)), k.type)


@_instruction()
def exponent(builder: Any, x: Any) -> Any:
    """floor(log2(x)) for a positive normal number."""
    integer, fraction, bias = _format(x)
    field = builder.trunc(builder.lshr(builder.bitcast(x, integer), integer(fraction)), I32)
    return builder.sitofp(builder.sub(field, I32(bias)), x.type)


def polynomial(coefficients: Sequence[float]) -> Any:
    """c[0] + c[1] * x + ..., by Estrin's scheme, whose steps don't wait for each other."""

    def build(builder: Any, x: Any) -> Any:
        terms = [x.type(c) for c in coefficients]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            unpaired = terms[len(terms) // 2 * 2 :]
            terms = [_llvm(builder, "fmuladd", high, x, low) for low, high in pairs] + unpaired
            x = builder.fmul(x, x)
        return terms[0]

    return _instruction()(build)


def _interleave(context: Any, count: Any) -> Any:
    """As a loop's last line: work on this many vectors at a time."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.active_code_library.hints.append((builder.block, count.literal_value))
        return values[0]

    return types.int64(count), codegen


interleave = intrinsic(prefer_literal=True)(_interleave)

# Memory


def _scratch(context: Any, dtype: Any, size: Any) -> Any:
    """An array on the stack, which costs nothing to make."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(context.get_data_type(dtype.dtype), size.literal_value)
        memory.align = 64
        return memory

    return types.CPointer(dtype.dtype)(dtype, size), codegen


scratch = intrinsic(prefer_literal=True)(_scratch)


@_instruction()
def fill(builder: Any, memory: Any, size: Any, value: Any) -> Any:
    if value.type != memory.type.pointee:  # a boolean takes a byte in memory
        value = builder.zext(value, memory.type.pointee)
    with cgutils.for_range(builder, size) as loop:
        builder.store(value, builder.gep(memory, [loop.index]))
    return memory


@_instruction()
def copy_bytes(builder: Any, target: Any, source: Any, size: Any) -> Any:
    pointers = [builder.inttoptr(address, BYTES) for address in (target, source)]
    cgutils.raw_memcpy(builder, *pointers, size, 1)
    return target


@_instruction()
def call(builder: Any, address: Any, argument: Any) -> Any:
    """Call compiled code by its address."""
    function = builder.inttoptr(address, ir.FunctionType(I64, [BYTES]).as_pointer())
    return builder.call(function, [builder.inttoptr(argument, BYTES)])
