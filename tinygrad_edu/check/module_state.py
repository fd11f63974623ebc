"""Make every call of a module the same call, and leave the module as it was.

A check calls its function hundreds of times. Batch normalisation would update its running
statistics at each, and dropout would draw a new mask.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from threading import RLock, get_ident
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import nn
from ..core.buffer import assign, values_of
from ..core.tensor import Tensor
from ..nested import walk

_REPLACING = RLock()  # or checks in two threads could put back each other's replacement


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
        first, self._searched = not self._searched, True
        try:
            with self._saving_called_modules() if first else nullcontext():
                yield
        finally:
            # Modules may share a generator, and then the first to be saved knows its true state.
            for steps in reversed(self._undo.values()):
                for step in steps:
                    step()

    @contextmanager
    def _saving_called_modules(self) -> Iterator[None]:
        """A function may reach a module through a closure, so only a call reveals it."""

        def watched(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if get_ident() == thread:
                self._save(module)
            return plain(module, *args, **kwargs)

        with _REPLACING, warnings.catch_warnings():
            # jit sees the replacement and runs this one call uncompiled, which is what we need.
            warnings.filterwarnings("ignore", "jit runs.*Module.__call__")
            plain, thread = nn.Module.__call__, get_ident()
            with replaced(nn.Module, "__call__", watched):
                yield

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
def replaced(cls: type, name: str, value: object) -> Iterator[None]:
    """Give a class another attribute for the length of the block."""
    with _REPLACING:
        own = vars(cls).get(name)
        setattr(cls, name, value)
        try:
            yield
        finally:
            if own is None:
                delattr(cls, name)
            else:
                setattr(cls, name, own)
