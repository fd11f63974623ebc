"""Derive a gradient: trace the backward pass, simplify it, and keep what checks out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.blame import blame_gradient, blame_value
from ...core.engine import Node, topological_order
from ...core.graph import Flow
from ...core.hints import GradientError, describe
from ...core.selection import has_nan, selected_gradients
from ...core.tensor import Tensor, seed_for
from ...ops.elementwise import positive
from ...symbolic import Expr, ordered
from ..names import Names
from ..relations import Relation
from .arrays import ArrayAlgebra
from .builder import size
from .chain import Solution, Step, landmarks, trace
from .forward import Forward
from .shorten import Shortener
from .source import Source, source

MOST_OPS = 1000
ALLOWANCE = 3000  # for SymPy, in all
MOST_TRIALS = 6  # of relations between constants
LONGEST = 24  # a longer gradient is not written out again; later lines refer to it


def solve(loss: Tensor, wrt: Tensor, variables: Mapping[str, Any]) -> tuple[Solution, Source]:
    order, path = _between(loss, wrt)
    seed = seed_for(loss, None)
    expected = Expected(order, path, seed)
    names, shortener = Names(loss, variables), Shortener(ALLOWANCE)

    def attempt(relations: Mapping[int, Relation], simplify: bool = True) -> Solution:
        forward = Forward(order, wrt, names, relations)
        gradients = trace(path, seed, forward, masked=not simplify)
        named = landmarks(forward, gradients, wrt)
        stops = [x for x in gradients if x in named and x is not forward.root] or [forward.root]
        return _solution(
            forward, named, {gradients[x]: x for x in stops}, shortener if simplify else None
        )

    # A constant may equal 1 - y by chance. Believe it if terms then cancel or many elements match.
    relations = {key: x for key, x in names.relations.items() if x.is_telling}
    best, trials = attempt(relations), min(MOST_TRIALS, MOST_OPS // len(order) + 1)
    doubted = dict.fromkeys(x.base for key, x in names.relations.items() if key not in relations)
    for base in list(doubted)[:trials]:
        more = relations | {key: x for key, x in names.relations.items() if x.base == base}
        if (tried := attempt(more)).length < best.length:
            best, relations = tried, more
    if checked := expected.checked(best) or expected.checked(attempt({}, simplify=False)):
        return checked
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
    forward: Forward, named: set[Expr], stops: dict[Expr, Expr], shortener: Shortener | None
) -> Solution:
    """Each {gradient: value} twice: from the gradients just after it, and from forward values."""
    if shortener is None:
        steps = [Step(value, x, x.inputs[0], x.inputs[0]) for x, value in stops.items()]
        return Solution(forward, named, steps, [], simplified=False)
    by_links = ArrayAlgebra(forward, named, Shortener(0))
    in_full = ArrayAlgebra(forward, named, shortener)
    done: dict[Expr, Step] = {}
    names = set(named)
    for expr in ordered(stops):
        by_links.read(expr)
        in_full.read(expr)
        if expr in stops:
            formula = in_full.formula(expr)
            name = Expr(formula.value, positive, (formula,))
            done[expr] = Step(stops[expr], name, by_links.formula(expr), formula)
            names.add(name)
            by_links.rename(expr, name)
            if size(formula, names, LONGEST) >= LONGEST:
                in_full.rename(expr, name)
    sums = [x for x in forward.values if x in by_links.sums_to_one or x in in_full.sums_to_one]
    return Solution(forward, named, [done[x] for x in stops], sums, simplified=True)


class Expected:
    """No formula is shown until it has given the same numbers as the backward pass."""

    def __init__(self, order: Sequence[Node], path: Sequence[Node], seed: Any) -> None:
        if not np.isfinite(order[-1].out).all():
            raise GradientError(f"the result is not finite: {blame_value(order[-1]).message}")
        flows: list[Flow] = []
        self.gradients, _ = selected_gradients(path, seed, set(path), flows=flows)
        if has_nan(self.gradients[path[0]]):
            culprit = blame_gradient(path, seed, {path[0]})
            raise GradientError(f"a gradient is NaN: {culprit.message}")
        values = [np.asarray(x) for node in order for x in (node.out, *node.operands)]
        self.eps = max(float(np.finfo(x.dtype).eps) for x in values if x.dtype.kind == "f")
        # Where terms cancel, the backward pass itself leaves a rounding error of their size.
        self.noise = 16 * self.eps * max((_largest(flow.local) for flow in flows), default=0)

    @np.errstate(all="ignore")
    def checked(self, solution: Solution) -> tuple[Solution, Source] | None:
        """The solution and its source, if both agree with the backward pass."""
        expected: dict[Expr, Any] = {}
        for node, gradient in self.gradients.items():  # a value may have been computed twice
            value = solution.forward.exprs[node]
            expected[value] = expected.get(value, 0) + gradient
        for value, _, link, formula in solution.steps if solution.simplified else ():
            if not all(self._agrees(x.value, expected[value]) for x in (link, formula)):
                return None
        code = source(solution)
        agrees = self._agrees(code.function(**code.arguments), expected[solution.steps[-1].value])
        return (solution, code) if agrees else None

    def _agrees(self, value: Any, expected: Any) -> bool:
        if np.shape(value) != np.shape(expected):
            return False
        tolerance = self.eps**0.5 * _largest(expected) + self.noise
        return bool(np.all(np.isclose(value, expected, 0, tolerance) | np.isnan(expected)))


def _largest(values: Any) -> float:
    return float(np.max(np.abs(values), initial=0, where=np.isfinite(values)))
