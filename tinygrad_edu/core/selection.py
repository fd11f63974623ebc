"""What was not selected contributes nothing.

`where(x > 0, sqrt(x), 0)` sends a zero to the elements that it dropped, and sqrt's rule multiplies
that zero by a slope that may be infinite or NaN. The right result is 0. But a zero that arithmetic
made is an ordinary number, and its product with infinity must stay NaN.

To tell the two apart, push NaN through the same rules: arithmetic passes it on, and selection
replaces it. This is done only after the ordinary pass has given NaN, so it is usually free.
"""

from collections.abc import Collection, Container, Sequence
from typing import Any

import numpy as np

from ..ops.elementwise import where
from ..ops.op import Array
from ..ops.predicates import is_finite
from .buffer import read_only
from .engine import Node, apply_rules, backpropagate
from .graph import Flow, Pull, log_flows


@np.errstate(all="ignore")
def reached(node: Any, marked: Array, positions: Collection[int]) -> dict[int, Array]:
    """For the inputs at these positions, which elements feed the marked elements of the output."""
    op, values = node.op, [node.out, *node.operands]
    if not op.elementwise:
        # NaN is the marker. This op mixes elements, so a NaN from 0 * inf would spread and be taken
        # for a mark.
        values = [np.nan_to_num(value) for value in values]
    arguments = np.where(marked, np.nan, 0.0), *values
    together = None if op.vjps else op.backward(*arguments, **node.params)
    hits = {}
    for i in positions:
        hit = np.isnan(together[i] if together else op.vjps[i](*arguments, **node.params))
        hits[i] = hit & marked if op.elementwise and hit.shape == marked.shape else hit
    return hits


def masked(order: Sequence[Node], pull: Pull) -> Pull:
    """`pull`, with zero for every element that the last node of `order` did not select."""
    selected: dict[Node, dict[int, Array]] = {}

    def push_nan(node: Node, probe: Array, needed: Container[Node]) -> dict[int, Array]:
        positions = [position for position, parent in node.parents if parent in needed]
        selected[node] = reached(node, np.isnan(probe), positions)
        return {i: np.where(hit, np.nan, 0.0) for i, hit in selected[node].items()}

    def masked_pull(node: Node, upstream: Array, needed: Container[Node]) -> dict[int, Array]:
        by_position, grads = pull(node, upstream, needed), {}
        for position, hit in selected[node].items():
            local = read_only(by_position[position])
            # Keep a nonzero gradient even if unmarked: a user's rule may have lost the NaN marker.
            grads[position] = where(hit | (local < 0) | (local > 0), local, 0)
        return grads

    backpropagate(order, np.full(order[-1].out.shape, np.nan), (), push_nan)
    return masked_pull


def has_nan(value: Array) -> bool:
    """Whether any element is NaN."""
    return not is_finite(value) and bool(np.isnan(value).any())


def selected_gradients(
    order: Sequence[Node],
    seed: Array,
    wanted: Collection[Node],
    pull: Pull = apply_rules,
    flows: list[Flow] | None = None,
) -> tuple[dict[Node, Any], bool]:
    """The gradients of `wanted`, and whether they are free of NaN. `flows` logs the final pass."""
    watch = None if flows is None else log_flows(flows)
    grads = backpropagate(order, seed, wanted, pull, watch)
    if not any(map(has_nan, grads.values())):
        return grads, True
    if flows:
        flows.clear()
    grads = backpropagate(order, seed, wanted, masked(order, pull), watch)
    return grads, not any(map(has_nan, grads.values()))
