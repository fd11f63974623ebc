"""Remember what a mask compared, so that `derive` can write `x > 0` where the graph has an array.

A comparison has no slope, so its result is a plain array, outside the graph. The note that is kept
beside it holds only weak references: a list of masks must not keep their graphs alive.
"""

import weakref
from typing import Any

import numpy as np

from ..ops.op import Array, Op, Recorder
from .engine import Node

# How a value was computed: (the value, its op or None, the recipes of its inputs, its keywords).
# The value is a number, a weak reference or None. These are made often, so they are plain tuples.
Recipe = tuple[Any, Op | None, list["Recipe"], dict[str, Any]]

DEPTH = 2  # in `abs(y - p) < 1`, two values are freed as soon as they have been compared

_recipes: dict[int, Recipe] = {}  # by the id of each mask that is alive


def compare(op: Op, a: Recorder, b: object) -> Array:
    """op(a, b), with a note of it if a gradient flows to `a`."""
    mask = a._apply(op, (a, b), {})
    if type(mask) is np.ndarray and isinstance(a, Node) and a._requires_grad:
        key, forget = id(mask), _recipes.pop
        reference = weakref.ref(mask, lambda _: forget(key, None))
        _recipes[key] = reference, op, [_recipe(a, DEPTH), _recipe(b, DEPTH)], {}
    return mask


def recipe_of(mask: object) -> Recipe | None:
    """The comparison that made an array, if one did."""
    return _recipes.get(id(mask))


def _recipe(x: object, depth: int) -> Recipe:
    if isinstance(x, Node) and depth and x.op and len(x.inputs) <= 2:
        return weakref.ref(x), x.op, [_recipe(part, depth - 1) for part in x.inputs], x.params
    if isinstance(x, (Node, np.ndarray)):
        return weakref.ref(x), None, [], {}
    return x if isinstance(x, (int, float, np.number)) else None, None, [], {}
