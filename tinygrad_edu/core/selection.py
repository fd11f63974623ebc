"""What was not selected contributes nothing.

`where(x > 0, sqrt(x), 0)` sends a zero to the elements that it dropped, and sqrt's rule multiplies
that zero by a slope that may be infinite or NaN. The right result is 0. But a zero that arithmetic
made is an ordinary number, and its product with infinity must stay NaN.

To tell the two apart, push NaN through the same rules: arithmetic passes it on, and selection
replaces it. This is done only after the ordinary pass has given NaN, so it is usually free.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..ops.elementwise import where
from ..ops.predicates import all_finite
from .graph import Flow, Node, Pull, apply_rule, backpropagate


@np.errstate(all="ignore")
def reached(node: Any, position: int, marked: Any) -> Any:
    """Which elements of an input feed the marked elements of the node's output."""
    probe = np.where(marked, np.nan, 0.0)
    if node.op.elementwise:
        hit = np.isnan(apply_rule(node, position, probe))
        return hit & marked if hit.shape == marked.shape else hit
    # Here one element cannot be read off another, so keep 0 * inf from posing as the probe.
    values = [np.nan_to_num(value) for value in (node.out, *node.operands)]
    return np.isnan(node.op.vjps[position](probe, *values, **node.params))


def masked(order: Sequence[Node], pull: Pull) -> Pull:
    """`pull`, with zero for every element that the last node of `order` did not select."""
    selected = {}

    def push_nan(node: Node, position: int, probe: Any) -> Any:
        selected[node, position] = reached(node, position, np.isnan(probe))
        return np.where(selected[node, position], np.nan, 0.0)

    def masked_pull(node: Node, position: int, upstream: Any) -> Any:
        local = pull(node, position, upstream)
        # A real number always stands, even from a user's rule that swallows NaN.
        return where(selected[node, position] | (local < 0) | (local > 0), local, 0)

    backpropagate(order, np.full(order[-1].out.shape, np.nan), (), push_nan)
    return masked_pull


def has_nan(value: Any) -> bool:
    return not all_finite(value) and bool(np.isnan(value).any())


def selected_gradients(
    order: Sequence[Node],
    seed: Any,
    wanted: Collection[Node],
    pull: Pull = apply_rule,
    flows: list[Flow] | None = None,
) -> tuple[dict[Node, Any], bool]:
    """The gradients of `wanted`, and whether they are free of NaN. `flows` logs the final pass."""
    watch = None if flows is None else flows.append
    grads = backpropagate(order, seed, wanted, pull, watch)
    if not any(map(has_nan, grads.values())):
        return grads, True
    if flows:
        flows.clear()
    grads = backpropagate(order, seed, wanted, masked(order, pull), watch)
    return grads, not any(map(has_nan, grads.values()))
