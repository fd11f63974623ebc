"""The one walk over nested lists, tuples, named tuples and dicts.

>>> leaves, rebuild = flatten({"w": [1.0, 2.0], "b": 3.0})
>>> leaves
{('w', 0): 1.0, ('w', 1): 2.0, ('b',): 3.0}
>>> rebuild([10, 20, 30])
{'w': [10, 20], 'b': 30}
"""

import copy
import numbers
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

Path = tuple[Hashable, ...]  # the keys, positions and field names that lead to a value
Children = Callable[[Any], Mapping[Any, Any] | None]
Rebuild = Callable[[Iterable[Any]], Any]


def children(value: object) -> Mapping[Any, Any] | None:
    """What a container holds, by key, position or field name. None for any other value."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return None


def array_children(value: object) -> Mapping[Any, Any] | None:
    """As `children`, but a plain list of numbers, or of such lists of one length, is one array."""
    return children(value) if _array_shape(value) is None else None


def _array_shape(value: object) -> tuple[int, ...] | None:
    if isinstance(value, float | int | numbers.Number | np.bool_):
        return ()
    if type(value) is not list and type(value) is not tuple:
        return None
    shapes = {_array_shape(item) for item in value} or {()}
    shape = shapes.pop()
    return None if shapes or shape is None else (len(value), *shape)


def flatten(tree: object, children: Children = children) -> tuple[dict[Path, Any], Rebuild]:
    """The leaves by path, and a function that puts other leaves into the same structure."""
    leaves: dict[Path, Any] = {}
    build = _collect(tree, (), children, leaves)
    return leaves, lambda new: build(iter(new))


def _collect(
    value: Any, path: Path, children: Children, leaves: dict[Path, Any]
) -> Callable[[Iterator[Any]], Any]:
    items = children(value)
    if items is None:
        leaves[path] = value
        return next
    parts = {key: _collect(item, (*path, key), children, leaves) for key, item in items.items()}
    return lambda new: _like(value, {key: part(new) for key, part in parts.items()})


def _like(container: Any, items: dict[Any, Any]) -> Any:
    """A container of the same type, holding `items`."""
    if isinstance(container, dict):
        new = copy.copy(container)  # which keeps a defaultdict's factory
        new.clear()
        new.update(items)
        return new
    return getattr(container, "_make", type(container))(items.values())


def map_leaves(f: Callable[[Any], Any], tree: object, children: Children = children) -> Any:
    """The same structure, with `f` applied to each leaf."""
    leaves, rebuild = flatten(tree, children)
    return rebuild([f(leaf) for leaf in leaves.values()])


def walk(root: object, children: Children = children) -> Iterator[tuple[Path, Any]]:
    """Every object that `root` leads to, with the first path to it. Cycles do no harm."""
    seen: dict[int, object] = {}  # holds each object, so that its id is not used again
    stack: list[tuple[Path, Any]] = [((), root)]
    while stack:
        path, value = stack.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield path, value
            stack += reversed([((*path, key), x) for key, x in (children(value) or {}).items()])


def dotted(path: Path) -> str:
    """A path as modules write it: "blocks.0.weight"."""
    return ".".join(map(str, path))
