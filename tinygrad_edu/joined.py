"""Lets an optimizer update many small parameters as one vector.

On a small array a NumPy call costs the same whatever the size, so one update of a hundred numbers
is several times as fast as four updates of twenty-five. The results are the same, bit for bit.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .core.buffer import assign, values_of
from .core.coerce import freeze
from .core.tensor import Tensor
from .ops.op import Array

State = dict[str, Any]

SMALL = 4096  # elements; past that, the copying costs more than it saves


class Joined:
    """Some of an optimizer's parameters, and their state with each array joined end to end."""

    def __init__(self, params: Sequence[Tensor], states: list[State], places: list[int]) -> None:
        self.places = frozenset(places)  # in the optimizer's lists
        self.params = [params[i] for i in places]
        self.dtype = self.params[0].dtype
        ends = [0, *itertools.accumulate(p.size for p in self.params)]
        self.parts = [slice(*bounds) for bounds in itertools.pairwise(ends)]
        self.state = {
            key: np.concatenate([states[i][key] for i in places], None) if _is_array(x) else x
            for key, x in states[places[0]].items()
        }

    def vectors(self) -> tuple[Array, Array] | None:
        """The values and the gradients, or None if these parameters no longer go together."""
        values, grads = [], []
        for p in self.params:
            if not isinstance(p._grad, np.ndarray) or p._grad.dtype != self.dtype:
                return None
            values.append(values_of(p).ravel())
            grads.append(p._grad.ravel())
        return np.concatenate(values), np.concatenate(grads)

    def store(self, values: Array, state: State) -> None:
        """Give each parameter its part of the new values."""
        freeze(values)
        for p, part in zip(self.params, self.parts, strict=True):
            assign(p, values[part].reshape(p.out.shape))
        self.state = state

    def separate(self, states: list[State]) -> None:
        """Write each parameter's part of the state back to its place in `states`."""
        for i, p, part in zip(sorted(self.places), self.params, self.parts, strict=True):
            states[i] = {
                key: x[part].reshape(p.shape) if _is_array(x) else x
                for key, x in self.state.items()
            }


def join(params: Sequence[Tensor], states: list[State], moving: list[bool]) -> Joined | None:
    """Of the parameters that take a step, the small ones with the first's dtype and step count."""
    places = [
        i
        for i, p in enumerate(params)
        if moving[i] and type(values_of(p)) is np.ndarray and p.size <= SMALL
    ]

    def kind(i: int) -> object:
        return params[i].dtype, [getattr(x, "dtype", x) for x in states[i].values()]

    places = [i for i in places if kind(i) == kind(places[0])] if len(places) > 1 else []
    return Joined(params, states, places) if len(places) > 1 else None


def _is_array(x: object) -> bool:
    return isinstance(x, np.ndarray | np.generic)
