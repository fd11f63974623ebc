"""The part of a graph that one element of a result uses, so that its pass can skip the rest.

`tg.stack([x[i] ** 2 for i in range(1000)])` has a thousand branches, and each row of its Jacobian
needs one. They part at a `concatenate`. To know which are needed, mark the element, and carry the
marks down through the ops for which shapes alone decide what feeds what.
"""

import heapq
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from .core.buffer import read_only
from .core.engine import Node, unbroadcast
from .core.graph import Pull, apply_rule
from .ops import is_built_in
from .ops.op import Array
from .ops.structure import along, concatenate

FEWEST_BRANCHES = 8  # with fewer, finding the ones in use costs more than it saves
ALL = None  # in place of marks: every element may be used


class Sparsity:
    """Plans the passes over one topological order. A mark is a positive number."""

    def __init__(self, order: Sequence[Node], pull: Pull) -> None:
        self._order, self._pull = order, pull
        # For each wide concatenate: where each of its inputs starts, and then where the last ends.
        self._bounds = {
            node: np.cumsum([0, *(x.shape[node.params["axis"]] for x in node.operands)])
            for node in order
            if node.op is concatenate and len(node.parents) >= FEWEST_BRANCHES
        }
        self._parents = {node: dict(node.parents) for node in self._bounds}
        self._nodes = set(order) if self._bounds else set()

    def used_by(self, index: tuple[int, ...]) -> Sequence[Node]:
        """The nodes, in order, that this element of the last node may depend on."""
        if not self._bounds:
            return self._order
        root, oldest = self._order[-1], next(iter(self._bounds)).serial
        marks: dict[Node, Array] = {root: np.zeros(root.out.shape)}
        marks[root][index] = 1
        waiting, found = [(-root.serial, root)], []
        while waiting:  # the newest node first, since all its uses have then been seen
            found.append(node := heapq.heappop(waiting)[1])
            own = marks[node] if node.serial >= oldest else ALL
            for parent, new in self._feeding(node, own):
                if parent in marks:
                    old = marks[parent]
                    marks[parent] = ALL if old is ALL or new is ALL else np.maximum(old, new)
                elif parent in self._nodes:
                    marks[parent] = new
                    heapq.heappush(waiting, (-parent.serial, parent))
        return found[::-1]

    def _feeding(self, node: Any, marks: Array) -> Iterator[tuple[Node, Array]]:
        """The inputs that feed the marked elements, each with marks of its own."""
        if marks is not ALL and node in self._bounds:
            places = np.nonzero(marks)[node.params["axis"]]
            for i in set((self._bounds[node].searchsorted(places, "right") - 1).tolist()):
                if i in self._parents[node]:
                    yield self._parents[node][i], self._slice(node, i, marks)
            return
        for position, parent in node.parents:
            if marks is ALL or not is_built_in(node.op):
                yield parent, ALL
            elif node.op.elementwise:
                yield parent, np.sign(unbroadcast(marks, parent.out.shape, node))
            elif node.op.moves and (len(node.inputs) == 1 or node.op is concatenate):
                moved = read_only(apply_rule(node, position, marks))
                yield parent, np.sign(unbroadcast(moved, parent.out.shape, node))
            else:
                yield parent, ALL

    def _slice(self, node: Node, position: int, whole: Array) -> Array:
        bounds = self._bounds[node][position : position + 2].tolist()
        return whole[along(node.params["axis"], slice(*bounds))]

    def pull(self, node: Node, upstream: Array, needed: Container[Node]) -> Any:
        """The usual step, except that a wide concatenate slices for the needed inputs alone."""
        if node not in self._bounds:
            return self._pull(node, upstream, needed)
        return {i: self._slice(node, i, upstream) for i, x in node.parents if x in needed}
