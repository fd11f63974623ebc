"""Derive a gradient: trace the backward pass, simplify it, and keep what checks out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.blame import blame_gradient, blame_value
from ...core.engine import Node, topological_order
from ...core.graph import Flow, subgraph
from ...core.hints import GradientError, describe
from ...core.selection import has_nan, selected_gradients
from ...core.tensor import Tensor, seed_for
from ...ops.elementwise import multiply, positive
from ...ops.op import Array
from ...symbolic import Expr, constant, ordered
from ..names import Names
from ..relations import Relation, relate
from .chain import Solution, Step, trace
from .expressions import WHOLE, size
from .forward import Forward
from .identities import ArrayAlgebra
from .landmarks import SHORT, is_normalised, landmarks
from .masking import unguarded
from .shorten import Shortener, cost
from .source import Source, source

MOST_OPS = 1000
ALLOWANCE = 3000  # for SymPy, in all
MOST_TRIALS = 6  # of relations between constants
LONGEST = 24  # a longer gradient is not written out again; later lines refer to it


def solve(
    loss: Tensor,
    wanted: Sequence[Tensor],
    several: bool,
    upstream: Array,
    variables: Mapping[str, Any],
) -> tuple[Solution, Source]:
    """The shortest derivation found, once it has agreed with the backward pass."""
    order, path = _between(loss, wanted, as_layer=upstream is not None)
    seed = seed_for(loss, upstream)
    expected = Expected(order, path, wanted, seed)
    names, shortener = Names(loss, variables), Shortener(ALLOWANCE)
    held_in = next((name for name, x in variables.items() if x is upstream), "g")

    def attempt(relations: Mapping[int, Relation], simplify: bool = True) -> Solution:
        forward = Forward(order, wanted, names, variables, relations)
        start = constant(seed) if upstream is None else forward.add_upstream(held_in, seed)
        gradients = trace(path, set(wanted), start, forward, masked=not simplify)
        return _solution(forward, gradients, shortener if simplify else None)

    relations, doubted = _relations(names, variables)
    best, trials = attempt(relations), min(MOST_TRIALS, MOST_OPS // len(order) + 1)
    for base in list(dict.fromkeys(x.base for x in doubted.values()))[:trials]:
        more = relations | {key: x for key, x in doubted.items() if x.base == base}
        if (tried := attempt(more)).length < best.length:
            best, relations = tried, more
    if checked := expected.checked(best, several):
        return checked
    if checked := expected.checked(attempt({}, simplify=False), several):
        return checked
    raise GradientError(
        f"no formula for the gradient of {describe(wanted[0])} agrees with the backward pass. An "
        "op of your own must give the same result each time that it is called with the same inputs."
    )


def _between(
    loss: Tensor, wanted: Sequence[Tensor], as_layer: bool
) -> tuple[list[Node], list[Node]]:
    """The graph, and the part of it through which `wanted` reach the loss."""
    order = topological_order(loss)
    path = subgraph(order, set(wanted))
    for x in wanted:
        if x not in set(path) or not (loss.op or loss.requires_grad):
            raise GradientError(
                f"no recorded path leads from {describe(x)} to {describe(loss)}. Give it "
                "requires_grad=True before the forward pass, and compute the loss from it outside "
                "no_grad(), without .data, .numpy(), .item() or .detach()."
            )
    if as_layer:  # its inputs are given, so leave out how they were computed
        on_path, needed = set(path), set[Node]([loss])
        inputs = {x for x in wanted if not any(parent in on_path for _, parent in x.parents)}
        for node in reversed(order):
            if node in needed and node not in inputs:
                needed.update(parent for _, parent in node.parents)
        order = [node for node in order if node in needed and node not in inputs] or [loss]
    if (ops := sum(node.op is not None for node in order)) > MOST_OPS:
        raise ValueError(
            f"the graph has {ops:,} ops, and derive takes at most {MOST_OPS:,}. Derive one layer "
            "or one time step, or write the loop as an operation on arrays."
        )
    return order, path


def _relations(
    names: Names, variables: Mapping[str, Any]
) -> tuple[dict[int, Relation], dict[int, Relation]]:
    """The constants that equal the likes of 1 - y: those to believe, and those that may be chance.

    A doubted one is believed if terms then cancel.
    """
    used = [*names.values(), *(x.base for x in names.relations.values())]
    # A match such as c = -y may be chance, but is harmless if y is used nowhere else.
    sure = {k: x for k, x in names.relations.items() if x.is_telling or used.count(x.base) == 1}
    age = {name: i for i, name in enumerate(variables)}  # y is defined before not_y = 1 - y
    keys = {names[key]: key for key in names.constants if key in names.chosen}
    named = {x: names.constants[keys[x]] for x in sorted(keys, key=lambda x: age.get(x, len(age)))}
    unused = {x.base: x.values for x in names.relations.values() if x.base not in names.values()}
    found = {keys[name]: x for name, x in relate(named, unused).items() if not x.is_copy}
    return sure, {key: x for key, x in (names.relations | found).items() if key not in sure}


def _solution(
    forward: Forward, gradients: dict[Expr, Expr], shortener: Shortener | None
) -> Solution:
    """Each named value's gradient twice: from the gradients just after it, and in full."""
    normalised = [x for x in forward.values if x in gradients and is_normalised(x, gradients)]
    named = landmarks(forward, gradients, normalised)
    stops = {gradient: x for x, gradient in gradients.items() if x in named}
    if forward.upstream is None and forward.root not in forward.wanted:
        del stops[gradients[forward.root]]  # dloss/dloss is 1, and needs no line
    if shortener is None:
        steps = [Step(value, x, x.inputs[0], x.inputs[0]) for x, value in stops.items()]
        return Solution(forward, named, steps, {}, simplified=False)
    # gamma * xhat is written out even if it has a name, so that gamma can leave a sum.
    products = [x for x in named if x.op is multiply]
    gains = {x for x in products if any(is_normalised(part, gradients) for part in x.inputs)}
    by_links = ArrayAlgebra(forward, named, Shortener(0))
    in_full = ArrayAlgebra(forward, named - gains, shortener)
    done: dict[Expr, Step] = {}
    names = set(named)
    for expr in ordered(stops):
        by_links.read(expr)
        in_full.read(expr)
        if (value := stops.get(expr)) is None:
            continue
        guarded = in_full.formula(expr)
        name = Expr(guarded.value, positive, (guarded,))
        link = unguarded(by_links.formula(expr), forward.build, names)
        formula = unguarded(guarded, forward.build, names)
        done[expr] = Step(value, name, link, formula)
        in_full.terms.symbol(formula, leading=formula.op is None)
        names.add(name)
        by_links.rename(expr, name)
        length = size(formula, names, LONGEST)
        if length > SHORT and value in normalised:
            # It would be written out several times, unless it cancels as -y / p does against p.
            if cost(in_full.tidy(in_full.of[expr] * in_full.of[value])) > cost(in_full.of[expr]):
                names.add(short := Expr(name.value, WHOLE, (name,)))
                in_full.rename(expr, short)
        elif length >= LONGEST:
            in_full.rename(expr, name)
    sums_to_one = by_links.sums.taken_as_one | in_full.sums.taken_as_one
    return Solution(forward, named, [done[x] for x in stops], sums_to_one, simplified=True)


class Expected:
    """No formula is shown until it has given the same numbers as the backward pass."""

    def __init__(
        self, order: Sequence[Node], path: Sequence[Node], wanted: Sequence[Node], seed: Array
    ) -> None:
        if not np.isfinite(order[-1].out).all():
            raise GradientError(f"the result is not finite: {blame_value(order[-1]).message}")
        flows: list[Flow] = []
        self.gradients, _ = selected_gradients(path, seed, set(path), flows=flows)
        if any(has_nan(self.gradients[x]) for x in wanted):
            culprit = blame_gradient(path, seed, set(wanted))
            raise GradientError(f"a gradient is NaN: {culprit.message}")
        values = [np.asarray(x) for node in order for x in (node.out, *node.operands)]
        self.eps = max(float(np.finfo(x.dtype).eps) for x in values if x.dtype.kind == "f")
        # Where terms cancel, the backward pass itself leaves a rounding error of their size.
        self.noise = 16 * self.eps * max((_largest(flow.local) for flow in flows), default=0)
        self.terms: dict[Node, int] = defaultdict(int)  # how many are added up for each element
        for flow in flows:
            summed = np.size(flow.local) // max(np.size(flow.contribution), 1)
            self.terms[flow.node.inputs[flow.position]] += summed

    @np.errstate(all="ignore")
    def checked(self, solution: Solution, several: bool) -> tuple[Solution, Source] | None:
        """The solution and its source, if that and each line agree with the backward pass."""
        expected: dict[Expr, Array] = defaultdict(int)
        noise: dict[Expr, float] = defaultdict(float)
        for node, gradient in self.gradients.items():  # a value may have been computed twice
            expected[solution.forward.exprs[node]] += gradient
            noise[solution.forward.exprs[node]] += self.noise * max(self.terms[node], 1)

        def agrees(result: Array, value: Expr) -> bool:
            right = expected[value]
            tolerance = self.eps**0.5 * _largest(right) + noise[value]
            if np.shape(result) != np.shape(right):
                return False
            return bool(np.all(np.isclose(result, right, 0, tolerance) | np.isnan(right)))

        for value, _, link, formula in solution.steps if solution.simplified else ():
            if not (agrees(link.value, value) and agrees(formula.value, value)):
                return None
        solution.forward.spell_calls()

        def works(code: Source) -> bool:
            results = code.function(**code.arguments)
            return all(map(agrees, results if several else [results], solution.forward.wanted))

        # The source repeats the forward pass, and rounding may put an element across a kink.
        code = source(solution, several)
        if works(code) or works(source(solution, several, recorded_masks=True)):
            return solution, code
        return None


def _largest(values: Array) -> float:
    return float(np.max(np.abs(values), initial=0, where=np.isfinite(values)))
