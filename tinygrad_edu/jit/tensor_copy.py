"""The copy of a tensor that the function is given or reaches."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from ..core import buffer
from ..core.engine import Node
from ..core.tensor import Tensor
from .guards import Source
from .namespaces import Holder
from .tracer import index

if TYPE_CHECKING:
    from .capture import Capture


class TensorCopy(Tensor):
    """The copy of a leaf. It holds a tracer, and takes a traced index."""

    LAZY = ("_requires_grad", "_keeps_grad", "_grad", "_name", "_path")

    def __init__(self, capture: Capture, real: Tensor, local: str, source: Source) -> None:
        label, now = real.name or source.label, source.now or (lambda: self)
        code = f"{capture.refer(buffer.values_of, 'values_of')}({local})"
        values = buffer.values_of(real)
        place = Source(code, label, lambda: buffer.values_of(now()))
        self._first = capture.input(values, place, typed=True)
        self._first.read_only = True
        Node.__init__(self, self._first)
        self.serial = real.serial  # it is copied on first use, but `grad` must see its true age
        for slot in self._slots():
            delattr(self, slot)
        self._parts = capture, real, local, label, now
        self._before: dict[str, Any] = {}
        self._replaced: list[Any] = []  # the values that it had at each `x.data = ...`
        holder = Holder(label, self._before, self._slots, lambda slot, x: f"{local}.{slot} = {x}")
        capture.holders.append(holder)

    def __getattr__(self, slot: str) -> Any:
        if slot not in self.LAZY:
            raise AttributeError(f"a Tensor has no attribute {slot}")
        capture, real, local, label, now = self._parts
        code = f"{local}.{slot}" if hasattr(Node, slot) else f"getattr({local}, {slot!r}, None)"
        source = Source(code, label + slot, lambda: getattr(now(), slot, None))
        self._before[slot] = capture.copy(getattr(real, slot, None), source)
        setattr(self, slot, self._before[slot])
        return self._before[slot]

    def _slots(self) -> dict[str, Any]:
        """Those of the lazy slots that have been read or set."""
        found = {}
        for slot in self.LAZY:
            with contextlib.suppress(AttributeError):
                found[slot] = object.__getattribute__(self, slot)
        return found

    def __getitem__(self, key: Any) -> Any:
        result, is_view = index(self, key)
        if is_view:
            self._parts[0].unlinked_views.append((result, result.out))
        return result

    def _set_data(self, values: Any) -> None:
        if values is not buffer.lent_array(self):
            self._replaced.append(buffer.values_of(self))
        vars(Tensor)["data"].fset(self, values)

    data = vars(Tensor)["data"].setter(_set_data)
