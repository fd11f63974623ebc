"""What the study tools call the values in a graph."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.graph import Node, topological_order
from ..core.tensor import Tensor


def display_names(root: Node) -> dict[int, str]:
    """A unique name for `root` and for each tensor or array behind it, keyed by `id`.

    Look up `id(root)`, or `id(x)` for an `x` in some node's `inputs`. Bare numbers have no name.
    A tensor keeps its label, with _2, _3, ... added if others share it. The rest are w1, w2, ...
    for leaves, c1, c2, ... for constants, v1, v2, ... for results, and `loss` for a scalar root.

    >>> w = Tensor([1.0, 2.0], requires_grad=True, name="w")
    >>> list(display_names((w * np.ones(2) + 1).sum()).values())
    ['w', 'c1', 'v1', 'v2', 'loss']
    """
    values: dict[int, Any] = {}
    order = topological_order(root)
    for node in order:
        for x, operand in zip(node.inputs, node.operands, strict=True):
            if isinstance(x, Node) or np.ndim(operand):
                values.setdefault(id(x), x)
        if node.op is not None or node is root:
            values[id(node)] = node

    labels = {key: str(x.label) for key, x in values.items() if isinstance(x, Tensor) and x.label}
    reserved, used = set(labels.values()), set()
    counts: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    needs_gradient = set(map(id, order))
    names = {}
    for key, x in values.items():
        name = labels.get(key)
        if name is None and x is root and x.out.size == 1 and "loss" not in reserved:
            name = "loss"
        elif name is None or name in used:
            if name is None:
                stem, skip = ("c" if key not in needs_gradient else "v" if x.op else "w"), 0
            else:
                stem, skip = f"{name}_", 1
            numbered = (f"{stem}{count + skip}" for count in counts[stem])
            name = next(n for n in numbered if n not in reserved and n not in used)
        used.add(name)
        names[key] = name
    return names
