"""Make every call of a module the same call, and leave the module as it was.

A check calls its function hundreds of times. Batch normalisation would update its running
statistics at each, and dropout would draw a new mask.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import get_ident
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import nn
from ..core.buffer import assign, values_of
from ..core.tensor import Tensor
from ..nested import walk


class ModuleState:
    """The state of the modules that a function uses, from before its first call."""

    def __init__(self, *given: object) -> None:
        self._undo: dict[int, list[Callable[[], object]]] = {}
        self._searched = False
        for _, value in walk(given):
            if isinstance(value, nn.Module):
                self._save(value)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Undo what the block does to their arrays, counters and dropout generators."""
        try:
            with ExitStack() as stack:
                if not self._searched:
                    self._searched = True
                    stack.enter_context(_before_each_module_call(self._save))
                yield
        finally:
            # Modules may share a generator, and then the first to be saved knows its true state.
            for steps in reversed(self._undo.values()):
                for step in steps:
                    step()

    def _save(self, module: nn.Module) -> None:
        if id(module) in self._undo:
            return
        attributes = vars(module)
        state = {
            name: value
            for name, value in attributes.items()
            if isinstance(value, np.ndarray | np.number | Tensor) or type(value) in (int, float)
        }
        steps: list[Callable[[], object]] = [partial(attributes.update, state)]
        for _, held in walk(attributes):
            if isinstance(held, np.ndarray) and held.flags.writeable:
                steps.append(partial(np.copyto, held, held.copy()))
            elif isinstance(held, Tensor) and held.is_leaf and not held.requires_grad:
                steps.append(partial(_put_back, held, held.numpy()))
        if isinstance(module, nn.Dropout):
            bits = module.rng.bit_generator
            steps.append(partial(setattr, bits, "state", bits.state))
        self._undo[id(module)] = steps


def _put_back(tensor: Tensor, values: NDArray[Any]) -> None:
    if not np.array_equal(values_of(tensor), values, equal_nan=True):
        assign(tensor, values.copy())


@contextmanager
def _before_each_module_call(visit: Callable[[nn.Module], None]) -> Iterator[None]:
    """A function may reach a module through a closure or a global, so only a call reveals it."""
    plain, thread = nn.Module.__call__, get_ident()

    def watched(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if get_ident() == thread:
            visit(module)
        return plain(module, *args, **kwargs)

    with replaced(nn.Module, "__call__", watched):
        yield


@contextmanager
def replaced(cls: type, name: str, value: object) -> Iterator[None]:
    """Give a class another attribute for the length of the block."""
    own = vars(cls).get(name)
    setattr(cls, name, value)
    try:
        yield
    finally:
        if own is None:
            delattr(cls, name)
        else:
            setattr(cls, name, own)
