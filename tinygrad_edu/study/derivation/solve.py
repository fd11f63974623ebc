"""Derive a gradient, and check it against the backward pass."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.blame import GradientError, blame_gradient, blame_value, describe
from ...core.graph import Flow, Node, topological_order
from ...core.selection import has_nan, selected_gradients
from ...core.tensor import Tensor, seed_for
from ...ops.elementwise import positive
from ...symbolic import Expr, ordered
from .arrays import ArrayAlgebra
from .builder import size
from .chain import landmarks, trace
from .constants import Inputs, Relation
from .forward import Forward
from .result import Derivation
from .shorten import Shortener
from .solution import Solution, Step

MOST_OPS = 1000
ALLOWANCE = 3000  # for SymPy, in all
MOST_TRIALS = 6  # of relations between constants
LONGEST = 24  # a longer gradient is not written out again; later lines refer to it


def solve(loss: Tensor, wrt: Tensor, scope: Mapping[str, Any]) -> Derivation:
    order, path = _between(loss, wrt)
    seed = seed_for(loss, None)
    expected = _Expected(order, path, seed)
    inputs, shortener = Inputs(order, scope), Shortener(ALLOWANCE)

    def attempt(relations: Mapping[Expr, Relation], simplify: bool = True) -> Solution:
        forward = Forward(order, wrt, inputs, relations)
        gradients = trace(path, seed, forward, masked=not simplify)
        named = landmarks(forward, gradients, wrt)
        # A value that was computed twice has its gradient in two parts, and neither gets a line.
        single = {x for x, count in Counter(forward.exprs.values()).items() if count == 1} & named
        stops = [node for node in path[-2:0:-1] if forward.exprs[node] in single]
        return _solution(forward, named, gradients, [*stops, wrt], shortener if simplify else None)

    relations: dict[Expr, Relation] = {}
    best, trials = attempt(relations), min(MOST_TRIALS, MOST_OPS // len(order))
    for proposal in inputs.proposals():
        bases = {base for base, _ in (relations | proposal).values()}
        if trials and not (proposal.keys() & relations or bases & (relations | proposal).keys()):
            trials -= 1
            if (tried := attempt(relations | proposal)).length < best.length:
                best, relations = tried, relations | proposal
    if derivation := expected.checked(best) or expected.checked(attempt({}, simplify=False)):
        return derivation
    raise GradientError(
        f"no formula for the gradient of {describe(wrt)} agrees with the backward pass. An op of "
        "your own must give the same result each time that it is called with the same inputs."
    )


def _between(loss: Tensor, wrt: Tensor) -> tuple[list[Node], list[Node]]:
    """The whole graph, and the part of it through which `wrt` reaches the loss."""
    for role, x in (("loss", loss), ("wrt", wrt)):
        if not isinstance(x, Tensor):
            raise TypeError(f"derive needs one Tensor as {role}, not a {type(x).__name__}")
    order = topological_order(loss)
    if (ops := sum(node.op is not None for node in order)) > MOST_OPS:
        raise ValueError(
            f"the graph has {ops:,} ops, and derive takes at most {MOST_OPS:,}. Derive one layer "
            "or one time step, or write the loop as an operation on arrays."
        )
    path: dict[Node, None] = {}
    for node in order:
        if node is wrt or any(parent in path for _, parent in node.parents):
            path[node] = None
    if not path or not (loss.op or loss.requires_grad):
        raise GradientError(
            f"no recorded path leads from {describe(wrt)} to {describe(loss)}. Give it "
            "requires_grad=True before the forward pass, and compute the loss from it outside "
            "no_grad(), without .data, .numpy(), .item() or .detach()."
        )
    return order, list(path)


def _solution(
    forward: Forward,
    named: set[Expr],
    gradients: dict[Node, Expr],
    stops: Sequence[Node],
    shortener: Shortener | None,
) -> Solution:
    """Each stop's gradient twice: from the gradients just after it, and from the forward values."""
    wanted = {gradients[node]: node for node in stops}
    if shortener is None:
        steps = [Step(node, x, x.inputs[0], x.inputs[0]) for x, node in wanted.items()]
        return Solution(forward, named, steps, [], simplified=False)
    by_links = ArrayAlgebra(forward, named, Shortener(0))
    in_full = ArrayAlgebra(forward, named, shortener)
    done: dict[Node, Step] = {}
    names = set(named)
    for expr in ordered(wanted):
        by_links.read(expr)
        in_full.read(expr)
        if (node := wanted.get(expr)) is not None:
            formula = in_full.formula(expr)
            name = Expr(formula.value, positive, (formula,))
            done[node] = Step(node, name, by_links.formula(expr), formula)
            names.add(name)
            by_links.rename(expr, name)
            if size(formula, names, LONGEST) >= LONGEST:
                in_full.rename(expr, name)
    sums = [x for x in forward.values if x in by_links.sums_to_one or x in in_full.sums_to_one]
    return Solution(forward, named, [done[node] for node in stops], sums, simplified=True)


class _Expected:
    """What the backward pass gives, and how near to it a formula must come."""

    def __init__(self, order: Sequence[Node], path: Sequence[Node], seed: Any) -> None:
        if not np.isfinite(order[-1].out).all():
            raise GradientError(f"the result is not finite: {blame_value(order[-1]).message}")
        flows: list[Flow] = []
        self.gradients, _ = selected_gradients(path, seed, set(path), flows=flows)
        if has_nan(self.gradients[path[0]]):
            raise GradientError(
                f"a gradient is NaN: {blame_gradient(path, seed, path[:1]).message}"
            )
        values = [np.asarray(x) for node in order for x in (node.out, *node.operands)]
        self.eps = max(float(np.finfo(x.dtype).eps) for x in values if x.dtype.kind == "f")
        # Where terms cancel, the backward pass itself leaves a rounding error of their size.
        self.noise = 16 * self.eps * max((_largest(flow.local) for flow in flows), default=0)

    def checked(self, solution: Solution) -> Derivation | None:
        """The derivation, if every line of it and its source agree with the backward pass."""
        steps = solution.steps
        if solution.simplified and not all(
            self._agrees(step.node, x.value) for step in steps for x in (step.link, step.formula)
        ):
            return None
        derivation = Derivation(solution)
        with np.errstate(all="ignore"):
            result = derivation.function(**derivation.arguments)
        return derivation if self._agrees(steps[-1].node, result) else None

    def _agrees(self, node: Node, value: Any) -> bool:
        expected = self.gradients[node]
        if np.shape(value) != np.shape(expected):
            return False
        tolerance = self.eps**0.5 * _largest(expected) + self.noise
        return bool(np.all(np.isclose(value, expected, 0, tolerance) | np.isnan(expected)))


def _largest(values: Any) -> float:
    return float(np.max(abs(values), initial=0, where=np.isfinite(values)))
