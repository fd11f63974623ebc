"""Derive a gradient: trace the backward pass, simplify it, and keep what checks out."""

from collections.abc import Mapping

from ...core.blame import GradientError, describe
from ...core.graph import Node, topological_order
from ...core.tensor import Tensor, seed_for
from ...ops.elementwise import positive
from ...symbolic import Expr, ordered
from .arrays import ArrayAlgebra
from .builder import size
from .chain import landmarks, trace
from .checking import Expected
from .constants import Inputs, Relation, Scope
from .forward import Forward
from .result import Derivation
from .shorten import Shortener
from .solution import Solution, Step

MOST_OPS = 1000
ALLOWANCE = 3000  # for SymPy, in all
MOST_TRIALS = 6  # of relations between constants
LONGEST = 24  # a longer gradient is not written out again; later lines refer to it


def solve(loss: Tensor, wrt: Tensor, scope: Scope) -> Derivation:
    order, path = _between(loss, wrt)
    seed = seed_for(loss, None)
    expected = Expected(order, path, seed)
    inputs, shortener = Inputs(order, scope), Shortener(ALLOWANCE)

    def attempt(relations: Mapping[Expr, Relation], simplify: bool = True) -> Solution:
        forward = Forward(order, wrt, inputs, relations)
        gradients = trace(path, seed, forward, masked=not simplify)
        named = landmarks(forward, gradients, wrt)
        stops = [x for x in gradients if x in named and x is not forward.root] or [forward.root]
        return _solution(
            forward, named, {gradients[x]: x for x in stops}, shortener if simplify else None
        )

    relations: dict[Expr, Relation] = {}
    best, trials = attempt(relations), min(MOST_TRIALS, MOST_OPS // len(order) + 1)
    for proposal in inputs.proposals():
        both = relations | proposal
        if proposal.keys() & relations or any(x.base in both for x in both.values()):
            continue
        if trials > 0:
            trials -= 1
            tried = attempt(both)
            if tried.length < best.length or all(x.is_telling for x in proposal.values()):
                best, relations = tried, both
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
