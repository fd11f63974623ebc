"""Remember what a mask compared, so that `derive` can write `x > 0` where the graph has an array.

A comparison has no slope, so its result is a plain array, outside the graph. The note that is kept
beside it holds only weak references: a list of masks must not keep their graphs alive.
"""

import itertools
import weakref
from typing import Any

import numpy as np

from ..ops.op import Array, Op, Recorder
from .engine import Node
from .origin import Origin, find_origin

# How a value was computed: (the value, its op or None, the recipes of its inputs, its keywords).
# The value is a number, a weak reference or None. These are made often, so they are plain tuples.
Recipe = tuple[Any, Op | None, list["Recipe"], dict[str, Any]]

DEPTH = 2  # in `abs(y - p) < 1`, two values are freed as soon as they have been compared

_recipes: dict[int, tuple[Recipe, Origin]] = {}  # by the id of each mask that is alive


def compare(op: Op, a: Recorder, b: object) -> Array:
    """op(a, b), with a note of it if a gradient flows to `a`."""
    mask = a._apply(op, (a, b), {})
    if type(mask) is np.ndarray and isinstance(a, Node) and a._requires_grad:
        key, forget = id(mask), _recipes.pop
        reference = weakref.ref(mask, lambda _: forget(key, None))
        recipe: Recipe = reference, op, [_recipe(a, DEPTH), _recipe(b, DEPTH)], {}
        _recipes[key] = recipe, find_origin()
    return mask


def recipe_of(mask: object, user: Node) -> Recipe | None:
    """The comparison that made an input of `user`, if it is written right there: `x * (x > 0)`.

    A mask that was kept in a variable may have been edited since, as by `mask &= x < 9`. Its
    values do not tell, because the edit may change nothing until the inputs change.
    """
    recipe, origin = _recipes.get(id(mask), (None, None))
    return recipe if origin and user.origin and _is_inside(origin, user.origin) else None


def _is_inside(inner: Origin, outer: Origin) -> bool:
    """Whether one expression of the user's code is part of the other."""
    spans: list[Any] = [
        next(itertools.islice(code.co_positions(), offset // 2, None))  # two bytes an instruction
        for code, offset, _ in (inner, outer)
    ]
    if inner[0] is not outer[0] or None in (*spans[0], *spans[1]):
        return False
    starts, ends = [span[0::2] for span in spans], [span[1::2] for span in spans]  # (line, column)
    return bool(starts[1] <= starts[0] and ends[0] <= ends[1])


def _recipe(x: object, depth: int) -> Recipe:
    if isinstance(x, Node) and depth and x.op and len(x.inputs) <= 2:
        return weakref.ref(x), x.op, [_recipe(part, depth - 1) for part in x.inputs], x.params
    if isinstance(x, (Node, np.ndarray)):
        return weakref.ref(x), None, [], {}
    return x if isinstance(x, (int, float, np.number)) else None, None, [], {}
