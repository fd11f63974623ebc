"""Remember what a mask compared, so that `derive` can write `x > 0` where the graph has an array.

A comparison has no slope, so its result is a plain array, outside the graph. The note that is kept
beside it holds only weak references: a list of masks must not keep their graphs alive.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..ops.op import Array, Op, Recorder
from .engine import Node

DEPTH = 2  # in `abs(y - p) < 1`, two values are gone as soon as they have been compared


class Recipe(NamedTuple):
    """How a value was computed."""

    value: Callable[[], Any]  # returns it, or None once it has been freed
    op: Op | None = None  # None if there is no telling
    inputs: tuple["Recipe", ...] = ()
    params: dict[str, Any] | None = None


_recipes: dict[int, Recipe] = {}  # by the id of each mask that is alive


def compare(op: Op, a: Recorder, b: object) -> Array:
    """op(a, b), with a note of it if a gradient flows to `a`."""
    mask = a._apply(op, (a, b), {})
    if type(mask) is np.ndarray and isinstance(a, Node) and a._requires_grad:
        key, forget = id(mask), _recipes.pop
        reference = weakref.ref(mask, lambda _: forget(key, None))
        _recipes[key] = Recipe(reference, op, (_recipe(a, DEPTH), _recipe(b, DEPTH)))
    return mask


def recipe_of(mask: object) -> Recipe | None:
    """The comparison that made an array, if one did."""
    return _recipes.get(id(mask))


def _recipe(x: object, depth: int) -> Recipe:
    if not isinstance(x, Node | np.ndarray):
        return Recipe(lambda: x if np.isscalar(x) else None)
    if depth and isinstance(x, Node) and x.op and len(x.inputs) <= 2:
        inputs = tuple([_recipe(part, depth - 1) for part in x.inputs])
        return Recipe(weakref.ref(x), x.op, inputs, x.params)
    return Recipe(weakref.ref(x))
