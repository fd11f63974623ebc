"""The small language between ops and loops: statements that read and write strided memory.

Every op becomes `target[i, j, ...] = formula` or `target[i, j, ...] += formula`, over all the
indices of one shape. Transposing, slicing and broadcasting only change strides, and a reduction is
a target whose stride is 0 along the axes that it sums.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ...ops.op import Shape
from ...symbolic import Expr

DType = np.dtype[Any]
BOOL, INT, FLOAT32, FLOAT64 = map(np.dtype, (bool, np.int64, np.float32, np.float64))
COMPUTED = (BOOL, INT, FLOAT32, FLOAT64)
STORED = (*COMPUTED, *map(np.dtype, ("i1", "i2", "i4", "u1", "u2", "u4")))  # read, then widened


@dataclass(eq=False)
class Buffer:
    """A block of memory. `source` is the input, constant or NumPy call that fills it, if any."""

    name: str
    dtype: DType
    shape: Shape
    order: Literal["C", "F"] = "C"
    source: Expr | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def whole(self) -> "View":
        axes = range(len(self.shape))
        strides = dense_strides(self.shape, axes if self.order == "C" else axes[::-1])
        return View(self, self.shape, strides)


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """The strides, in elements, that leave no gaps and run fastest along the last of `order`."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)


@dataclass(frozen=True)
class View:
    """Element (i, j) is buffer[offset + i * strides[0] + j * strides[1] + shift[i, j]]."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    shift: "View | None" = None  # for indexing by arrays

    @property
    def dims(self) -> tuple[tuple[int, int], ...]:
        """The (stride, length) of each axis along which it moves, the fastest first."""
        pairs = zip(self.strides, self.shape, strict=True)
        return tuple(sorted(pair for pair in pairs if pair[0]))

    @property
    def size(self) -> int:
        """How many different elements it reaches."""
        return math.prod(length for _, length in self.dims)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, with the axes in some order."""
        covered = 1
        for stride, length in self.dims:  # overlapping windows can have the right size too
            covered *= length if stride == covered else 0
        return covered == self.buffer.size and not self.offset and not self.shift

    @property
    def is_c_ordered(self) -> bool:
        return self.is_whole and self.strides == dense_strides(self.shape, range(len(self.shape)))

    def moved(self, move: Callable[[Any], Any]) -> "View | None":
        """The view that a NumPy function makes of this one, or None if it would have to copy.

        NumPy works that out, on a stand-in with one byte for each element.
        """
        memory = np.empty(self.buffer.size, np.uint8)
        moved = move(np.ndarray(self.shape, np.uint8, memory, self.offset, self.strides))
        if not np.may_share_memory(moved, memory):
            return None
        strides = tuple(s * (n > 1) for s, n in zip(moved.strides, moved.shape, strict=True))
        return View(self.buffer, moved.shape, strides, moved.ctypes.data - memory.ctypes.data)

    def broadcast(self, shape: Shape) -> "View":
        padding = (0,) * (len(shape) - len(self.shape))
        return replace(self, shape=shape, strides=padding + self.strides)


class Formula(NamedTuple):
    """An array that is not in memory: the code for one element, with a {} for each view."""

    code: str
    views: tuple[View, ...]
    shape: Shape
    dtype: DType
    ops: int = 0  # how much work it takes; 0 for a number or a view as it is

    @staticmethod
    def of(view: View) -> "Formula":
        return Formula("{}", (view,), view.shape, view.buffer.dtype)

    @property
    def view(self) -> View | None:
        return self.views[0] if self.code == "{}" else None

    def cast(self, dtype: DType) -> "Formula":
        if dtype == self.dtype:
            return self
        if dtype == FLOAT64 and self.code.lstrip("-").isdigit():
            return self._replace(code=self.code + ".0", dtype=dtype)
        if dtype == BOOL:
            return compose(f"{{}} != {self.dtype}(0)", [self], dtype)
        return compose(f"{dtype}({{}})", [self], dtype)


def compose(code: str, operands: Sequence[Formula], dtype: DType) -> Formula:
    """Put formulas of one shape into the {} of `code`. This is the simplest kind of fusion."""
    return Formula(
        code.format(*(f"({x.code})" for x in operands)),
        tuple(view for x in operands for view in x.views),
        operands[0].shape,
        dtype,
        1 + sum(x.ops for x in operands),
    )


class Reducer(NamedTuple):
    code: str  # the next total, from the total so far and one more term
    start: str
    merge: np.ufunc  # what makes one total of two


@dataclass(eq=False)
class Statement:
    target: View
    formula: Formula
    reducer: Reducer | None = None
    # A matrix product sums its formula over the last axis, and has its vectors along this one.
    product_axis: int | None = None

    @property
    def reads(self) -> Iterator[View]:
        yield from self.formula.views
        yield from (view.shift for view in (self.target, *self.formula.views) if view.shift)

    @property
    def views(self) -> list[View]:
        return [self.target, *self.reads]


class Call(NamedTuple):
    """An op that is left to NumPy. An operand with no view is a Python object already."""

    expr: Expr
    operands: dict[int, View]  # by position
