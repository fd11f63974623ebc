"""Translate the loops' source, which is a small part of Python, into LLVM's language.

A `for` over `vectors(start, stop, lanes)` means the same as one over `range(start, stop)`, but each
turn takes `lanes` elements, and every variable in it is a vector.
"""

import ast
import contextvars
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from . import instructions, vector_math
from .instructions import BUILDER, BYTES, FLOATS, I1, I64, Value, cast, emit, vector
from .loader import DATA_OFFSET, ITEMS_OFFSET
from .statements import STORED


def _call_compiled(address: Value, arrays: Value) -> Value:
    """Call another function of loops, given the addresses of it and of its tuple of arrays."""
    function = emit("inttoptr", address.llvm, SIGNATURE.as_pointer())
    return emit("call", function.llvm, [emit("inttoptr", arrays.llvm, BYTES).llvm])


def _copy_bytes(target: Value, source: Value, size: Value) -> Value:
    memcpy = BUILDER.get().module.declare_intrinsic("llvm.memcpy", [BYTES, BYTES, I64])
    pointers = [emit("inttoptr", address.llvm, BYTES).llvm for address in (target, source)]
    return emit("call", memcpy, [*pointers, size.llvm, I1(False)])


SIGNATURE = ir.FunctionType(I64, [BYTES])  # of each function: it takes a Python tuple of arrays
CONSTANTS = {"inf": math.inf, "nan": math.nan}
CALLABLE: dict[Any, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.BitAnd: operator.and_, ast.BitOr: operator.or_},
    **{ast.USub: operator.neg, ast.Not: operator.invert, ast.Eq: operator.eq},
    **{ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{dtype.name: functools.partial(cast, dtype=dtype.name) for dtype in STORED},
    **{name: getattr(instructions, name) for name in ("where", "add", "product")},
    **{name: getattr(vector_math, name) for name in ("whole_power", "half_power")},
    **vector_math.FUNCTIONS,
    **vector_math.C_LIBRARY,
    **{"abs": abs, "call": _call_compiled, "copy_bytes": _copy_bytes},
}
VOCABULARY = [*(name for name in CALLABLE if isinstance(name, str)), *CONSTANTS, "vectors"]


def translate(source: str) -> str:
    module = ir.Module()
    for definition in ast.parse(source).body:
        assert isinstance(definition, ast.FunctionDef)
        contextvars.copy_context().run(_Function, module, definition)  # BUILDER is set only there
    return str(module)


class _Array(NamedTuple):
    bytes: Any  # a pointer
    dtype: np.dtype[Any]

    @property
    def element(self) -> Any:
        return FLOATS.get(self.dtype.name) or ir.IntType(8 * self.dtype.itemsize)

    def pointer(self, index: Value, lanes: int = 0) -> Any:
        builder = BUILDER.get()
        first = builder.gep(builder.bitcast(self.bytes, self.element.as_pointer()), [index.llvm])
        vectors = ir.VectorType(self.element, lanes).as_pointer() if lanes else first.type
        return builder.bitcast(first, vectors)

    def load(self, index: Value, step: int, lanes: int) -> Value:
        """Lane i is the element at index + i * step. The index may be a vector too."""
        if index.lanes or not 0 <= step <= 4:
            return vector([self.load(index.lane(i) + i * step, 0, 0) for i in range(lanes)])
        span = step and (lanes - 1) * step + 1
        x = emit("load", self.pointer(index, span), align=1)  # NumPy's arrays can be unaligned
        x = x.shuffled(range(0, span, step)) if step > 1 else x
        if self.dtype.kind in "iu":
            return emit("sext" if self.dtype.kind == "i" else "zext", x.llvm, x.like(I64))
        return x != 0 if self.dtype.kind == "b" else x

    def store(self, index: Value, step: int, x: Value) -> None:
        if x.lanes and step != 1:
            for i in range(x.lanes):
                self.store(index + i * step, 0, x.lane(i))
            return
        if not x.is_float:
            x = emit("zext" if x.element == I1 else "trunc", x.llvm, x.like(self.element))
        BUILDER.get().store(x.llvm, self.pointer(index, x.lanes), align=1)


class _Function:
    """Each parameter is an array, annotated with its dtype. The result is an integer."""

    def __init__(self, module: Any, definition: ast.FunctionDef) -> None:
        function = ir.Function(module, SIGNATURE, definition.name)
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        BUILDER.set(builder)
        self.variables: dict[str, Value] = {}
        self.counter, self.lanes = "", 0  # of the loop over vectors, while inside one

        def pointer_at(base: Any, offset: int) -> Any:
            field = builder.bitcast(builder.gep(base, [I64(offset)]), BYTES.as_pointer())
            return builder.load(field)

        self.arrays = {}
        for i, parameter in enumerate(definition.args.args):
            array = pointer_at(function.args[0], ITEMS_OFFSET + i * tuple.__itemsize__)
            dtype = np.dtype(ast.unparse(parameter.annotation or parameter))
            self.arrays[parameter.arg] = _Array(pointer_at(array, DATA_OFFSET), dtype)
        self.run(definition.body)

    def run(self, body: list[ast.stmt]) -> None:
        for node in body:
            match node:
                case ast.AnnAssign(ast.Name(name), ast.Name(dtype), ast.Subscript() as part):
                    self.arrays[name] = _Array(self.aligned(part), np.dtype(dtype))
                case ast.Assign([ast.Name(name)], value):
                    self.variables[name] = self.evaluate(value).spread(self.lanes)
                case ast.Assign([ast.Subscript(ast.Name(name), index)], value):
                    x = self.evaluate(value).spread(self.lanes)
                    self.arrays[name].store(self.evaluate(index), self.step(index), x)
                case ast.For(ast.Name(counter), ast.Call(ast.Name(kind), bounds)):
                    loop = self.vector_loop if kind == "vectors" else self.loop
                    loop(counter, [self.evaluate(bound) for bound in bounds], node.body)
                case ast.If(condition, then):
                    with self.builder.if_then(self.evaluate(condition).llvm):
                        self.run(then)
                case ast.Return(ast.expr() as value):
                    self.builder.ret(cast(self.evaluate(value), "int64").llvm)
                case ast.Expr(value):
                    self.evaluate(value)
                case _:
                    raise SyntaxError(f"cannot translate `{ast.unparse(node)}`")

    def aligned(self, part: Any) -> Any:
        """The pointer for `memory[start:]`, counted from the first cache line of `memory`."""
        memory = self.arrays[part.value.id].bytes
        skipped = -emit("ptrtoint", memory, I64) & 63
        return self.builder.gep(memory, [(skipped + self.evaluate(part.slice.lower)).llvm])

    def loop(self, counter: str, bounds: list[Value], body: list[ast.stmt]) -> None:
        """LLVM's values never change, so a variable that does is a phi: its first or its next."""
        start, stop, step = bounds if bounds[1:] else (Value(I64(0)), bounds[0], Value(I64(1)))
        builder, before, outside = (
            self.builder,
            self.builder.block,
            self.variables | {counter: start},
        )
        # LLVM would carry a vector of 20 lanes from turn to turn as 20 separate numbers.
        changing = {x: outside[x].padded() for x in (counter, *_assigned(body)) if x in outside}
        test, turn, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        phis = {name: emit("phi", first.llvm.type) for name, first in changing.items()}
        builder.cbranch((phis[counter] < stop).llvm, turn, end)

        def go_to(block: Any) -> None:
            builder.position_at_end(block)
            self.variables = outside | {x: phi.first(outside[x].lanes) for x, phi in phis.items()}

        go_to(turn)
        self.run(body)
        self.variables[counter] += step
        for name, phi in phis.items():
            phi.llvm.add_incoming(changing[name].llvm, before)
            phi.llvm.add_incoming(self.variables[name].padded().llvm, builder.block)
        builder.branch(test)
        go_to(end)

    def vector_loop(self, counter: str, bounds: list[Value], body: list[ast.stmt]) -> None:
        """A variable from outside that it assigns to is a total, as in `x = add(x, term)`.

        Each lane keeps a total of its own, and these are combined after the loop.
        """
        self.counter, self.lanes = counter, bounds[2].llvm.constant
        totals = {}
        for name, value in _assigned(body).items():
            if name in self.variables:
                combine, so_far = _operation(value)[0], self.variables[name]
                # A maximum, `&` or `|` can count the total so far many times. A sum cannot.
                idle = so_far.number(0) if combine is instructions.add else so_far
                self.variables[name] = idle.spread(self.lanes)
                totals[name] = combine, so_far, idle
        self.loop(counter, bounds, body)
        for name, (combine, so_far, idle) in totals.items():
            x = self.variables[name].padded(idle.spread(self.lanes))
            while half := x.lanes // 2:
                x = combine(x.first(half), x.shuffled(range(half, x.lanes)))
            self.variables[name] = combine(so_far, x.lane(0))
        self.counter, self.lanes = "", 0

    def evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Name(name):
                return Value(FLOATS["float64"](CONSTANTS[name]))
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                number = ast.literal_eval(node)
                return Value({bool: I1, int: I64, float: FLOATS["float64"]}[type(number)](number))
            case ast.Subscript(ast.Name(name), index):
                return self.arrays[name].load(self.evaluate(index), self.step(index), self.lanes)
        function, operands = _operation(node)
        result: Value = function(*map(self.evaluate, operands))
        return result

    def step(self, index: ast.expr) -> int:
        """By how much an index grows from each lane to the next."""
        match index:
            case ast.BinOp(left, ast.Add(), right):
                return self.step(left) + self.step(right)
            case ast.BinOp(left, ast.Mult(), stride) if step := self.step(left):
                return step * int(ast.literal_eval(stride))
        return isinstance(index, ast.Name) and index.id == self.counter


def _assigned(body: list[ast.stmt]) -> dict[str, ast.expr]:
    """The variables that some code assigns to, each with its last value."""
    found = {}
    for node in body:
        match node:
            case ast.Assign([ast.Name(name)], value):
                found[name] = value
            case ast.For():
                found |= _assigned(node.body)
    return found


def _operation(node: ast.expr) -> tuple[Callable[..., Any], list[ast.expr]]:
    """The function that an expression applies last, and its operands."""
    match node:
        case ast.Call(ast.Name(name), operands):
            return CALLABLE[name], operands
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            return CALLABLE[type(sign)], [left, right]
        case ast.UnaryOp(sign, operand):
            return CALLABLE[type(sign)], [operand]
    raise SyntaxError(f"cannot translate `{ast.unparse(node)}`")
