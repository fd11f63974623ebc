"""How a tensor's values are read and changed without disturbing a graph that recorded them.

Recorded arrays are never written. The first read of `.data` makes a writable copy, and from then on
the tensor is *lent*: the user may write to that copy at any time, so ops record copies of it.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from .blame import GradientError, describe, describe_site
from .coerce import freeze, snapshot, writable
from .graph import Node
from .methods import ArrayMethods

recording = ContextVar("recording", default=True)  # each thread has its own


@contextmanager
def grad_mode(enabled: bool) -> Iterator[None]:
    token = recording.set(enabled)
    try:
        yield
    finally:
        recording.reset(token)


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Record no graph, in a `with no_grad():` block or a function marked `@no_grad()`."""
    return grad_mode(False) if function is None else grad_mode(False)(function)


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: "Storage", other: Any) -> Any:
        if self.op is not None and (recording.get() or not self._view_of):
            return operation(self, other)  # `total += loss` is `total = total + loss`
        self._check_writable()
        result = operation(self, other)
        if result.shape == self.shape and np.can_cast(result.dtype, self.dtype, "same_kind"):
            if self._view_of:
                self[...] = result.out
            else:
                self._assign(result.out)
        elif result.op is None:
            raise ValueError(
                f"an update in place cannot turn {self.dtype} of shape {self.shape} into "
                f"{result.dtype} of shape {result.shape}; write x = x + y"
            )
        return self if result.op is None else result  # the name goes on with the graph, if any

    return method


class Storage(Node, ArrayMethods):
    """The half of Tensor that holds values."""

    __slots__ = ("_lent", "_requires_grad", "_view_of")
    _lent: Any  # the writable array that .data gave out, or None
    _view_of: Any  # for a slice, reshape or transpose: the tensor, op and keywords; or None
    _requires_grad: bool

    @property
    def data(self) -> Any:
        """The values, as an array that you may write to."""
        if self._lent is None and self._view_of:
            # As in NumPy, a write to w[0] must reach w. If w has moved on, it cannot.
            whole, op, params = self._view_of
            part = op(whole.data, **params)
            if not np.array_equal(part, self.out, equal_nan=True):
                return self.out
            self._lent = part
        elif self._lent is None:
            self._lent = writable(self.out)
        return self._lent

    @data.setter
    def data(self, values: Any) -> None:
        if values is self._lent:
            return  # the end of `w.data -= step`, which has already been written
        if self.op is not None:
            raise GradientError(f"{describe(self)} is not a leaf; compute a new tensor instead")
        values = snapshot(values_of(values), self.dtype if self.dtype.kind == "f" else None)
        if values.shape != self.shape:
            raise ValueError(f".data must keep shape {self.shape}, not {values.shape}")
        self.out, self._lent, self._view_of = values, None, None

    def numpy(self) -> Any:
        """A copy of the values."""
        return writable(values_of(self))

    def item(self) -> Any:
        """The only element, as a Python number."""
        return values_of(self).item()

    def tolist(self) -> Any:
        return values_of(self).tolist()

    def _snapshot(self) -> Any:
        """The values, in an array that will never change."""
        return self.out if self._lent is None else snapshot(self._lent)

    def _assign(self, values: Any) -> None:
        """Take `values`, which nobody else will write to, as this leaf's new values."""
        if self._lent is not None:
            self._lent[...] = values
        else:
            dtype = self.out.dtype
            self.out = freeze(values) if values.dtype is dtype else snapshot(values, dtype)
            self._view_of = None

    def _in_graph(self) -> bool:
        return self._requires_grad and recording.get()

    def _check_writable(self) -> None:
        if self._in_graph():
            raise GradientError(
                f"{describe(self)} requires a gradient, so it cannot change in place while a graph "
                "is recorded. Update weights under `with no_grad():`; to replace elements in a "
                "graph, use tg.where(mask, new, x)."
            )

    def __setitem__(self, key: Any, values: Any) -> None:
        if self.op is not None or (isinstance(values, Storage) and values._in_graph()):
            raise GradientError(
                "assigning elements would cut the graph; build a new tensor with "
                "tg.where(mask, new, x), tg.stack or tg.concatenate, or write to a leaf's .data"
            )
        self._check_writable()
        if self.data is self.out:  # which .data gives only for a view that is out of date
            raise GradientError(
                "this is a part of a tensor that has changed since; index that tensor again, or "
                "take a .copy() to write to"
            )
        self.data[key] = values_of(values)

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)

    # NumPy and `math` convert without asking, which would cut the graph without a word.

    def _leave_graph(self) -> Any:
        if self._in_graph():
            raise TypeError(
                "converting a Tensor that requires a gradient would cut its graph. For its values, "
                "call .item(), .numpy() or .detach(). To keep the graph, use tg.stack in place of "
                "a list or np.array, and np.exp in place of math.exp."
            )
        return values_of(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._leave_graph(), dtype)

    def __float__(self) -> float:
        return float(self._leave_graph().item())

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        return operator.index(values_of(self))

    def __bool__(self) -> bool:
        return bool(values_of(self))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)


def values_of(x: Any) -> Any:
    """A tensor's present values, to be read at once. Anything else is returned as it is."""
    if not isinstance(x, Storage):
        return x
    return x.out if x._lent is None else x._lent


def check_unchanged(order: Sequence[Any]) -> None:
    """Refuse a graph whose tensors have moved on: its gradient belongs to their old values."""
    for node in order:
        for position, parent in node.parents:
            recorded = node.operands[position]
            if parent._lent is None and parent.out is recorded:
                continue
            if not np.array_equal(
                values_of(parent), parent.out if parent.op else recorded, equal_nan=True
            ):
                raise GradientError(
                    f"{describe(parent)} has changed since {describe(order[-1])} was computed "
                    f"from it, by {node.op.name} at {describe_site(node.site)}. Call backward() "
                    "before you change it, or run the forward pass again."
                )
