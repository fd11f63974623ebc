"""The inputs of a graph, and how its constants are related.

Ops on values that need no gradient are not recorded, so `1 - y` reaches the graph as bare numbers.
All that is left to go by is that they equal 1 - y. So a relation is only ever a proposal: solve.py
takes it if terms then cancel or many elements match, and the derivation says that it was assumed.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.graph import Node
from ...core.storage import values_of
from ...core.tensor import Tensor
from ...ops.elementwise import add, negative, subtract
from ...ops.structure import gather, scatter_add
from ...symbolic import Expr, variable
from ..names import display_names
from .builder import is_built_in

Scope = Sequence[tuple[Any, Any]]  # the caller's variables, the nearest first

# Each is an op and its inputs, with ... for the other constant. None is a plain copy.
Form = tuple[Any, ...] | None
COMPLEMENT = (subtract, 1, ...)
FORMS: list[Form] = [None, COMPLEMENT, (negative, ...), (subtract, ..., 1), (add, 1, ...)]


class Relation(NamedTuple):
    base: Expr
    form: Form
    transposed: bool

    @property
    def is_telling(self) -> bool:
        """Whether so many elements match that chance is no explanation. Copies are too common."""
        is_copy = self.form is None and not self.transposed
        return not is_copy and self.base.value.size >= 10 and _varies(self.base.value)


class Inputs:
    """A variable for each leaf, and for each array or tensor that needs no gradient."""

    def __init__(self, order: Sequence[Node], scope: Scope) -> None:
        self.names = display_names(order[-1])
        self.at: dict[tuple[Node, int], Expr] = {}  # by the node and position that use it
        self.constants: list[Expr] = []
        self.unnamed: set[Expr] = set()
        self._loose: set[Expr] = set()  # unnamed, or named only by its values
        self._taken = set(self.names.values())
        self._scope = _arrays_in(scope)
        versions: dict[int, list[Expr]] = defaultdict(list)  # an array may change between uses
        results = {id(node) for node in order if node.op is not None}
        for node in order:
            needs_gradient = dict(node.parents)
            for position, (x, value) in enumerate(zip(node.inputs, node.operands, strict=True)):
                if id(x) in results or _is_literal(x):
                    continue
                expr = next((e for e in versions[id(x)] if _same(e.value, value)), None)
                if expr is None:
                    name = self.names.get(id(x), "c")
                    fresh = versions[id(x)] or id(x) not in self.names
                    expr = variable(self._fresh(name) if fresh else name, value)
                    versions[id(x)].append(expr)
                    if position not in needs_gradient:
                        self._add_constant(expr, x)
                if node.op in (gather, scatter_add) or not is_built_in(node.op):
                    self._loose.discard(expr)  # here its type matters as well as its values
                self.at[node, position] = expr

    def _fresh(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def _add_constant(self, expr: Expr, given: Any) -> None:
        self.constants.append(expr)
        if isinstance(given, Tensor) and given.label:
            return
        holders = [name for name, x in self._scope.items() if x is given]
        if not holders:
            self._loose.add(expr)
        if not holders and _varies(expr.value):  # the losses make a copy of an array
            holders = [name for name, x in self._scope.items() if _same(values_of(x), expr.value)]
        if holders and holders[0] not in self._taken:
            expr.name = self._fresh(holders[0])
        else:
            self.unnamed.add(expr)

    def proposals(self) -> list[dict[Expr, Relation]]:
        """Sets of unnamed constants that look like forms of one value, the likeliest first."""
        lookalikes: dict[Any, list[Expr]] = defaultdict(list)
        for expr in self.constants:
            if expr in self._loose:
                lookalikes[_sample(expr.value, None)].append(expr)
        named = [x for x in self.constants if x not in self.unnamed]
        proposals = []
        for base in [*named, *self._outside(), *(x for x in self.constants if x in self.unnamed)]:
            # Where y is 1 throughout, 1 - y and y - 1 cannot be told apart. Take the usual one.
            forms = FORMS if _varies(base.value) else [COMPLEMENT]
            family: dict[Expr, Relation] = {}
            for transposed in (False, True)[: 1 + (base.value.ndim == 2)]:
                values = base.value.T if transposed else base.value
                for form in forms:
                    for expr in lookalikes.get(_sample(values, form), ()):
                        if expr is not base and _same(expr.value, _evaluate(form, values)):
                            family.setdefault(expr, Relation(base, form, transposed))
            if family:
                proposals.append(family)
        return proposals

    def _outside(self) -> list[Expr]:
        """The caller's other arrays: with -y * log(p) - (1 - y) * log(1 - p), y is not an input."""
        sizes = {np.size(x.value) for x in self._loose}
        return [
            variable(name, np.array(values_of(x)))
            for name, x in self._scope.items()
            if x.size in sizes and name not in self._taken
        ]


def _arrays_in(scope: Scope) -> dict[str, Any]:
    """The arrays, and the tensors that need no gradient, under their labels or variables."""
    arrays: dict[str, Any] = {}
    for name, x in scope:
        is_data = type(x) is np.ndarray or (type(x) is Tensor and not x.requires_grad)
        if is_data and x.dtype.kind in "fiub" and str(name)[:1].isalpha():
            arrays.setdefault(str(getattr(x, "label", None) or name), x)
    return arrays


def _is_literal(x: Any) -> bool:
    """A bare number is written into the formula. The result of a comparison is not."""
    return isinstance(x, int | float | np.number)


def _varies(values: Any) -> bool:
    return bool(values.size and values.min() < values.max())


def _same(a: Any, b: Any) -> bool:
    return a is b or (_sample(a, None) == _sample(b, None) and np.array_equal(a, b, equal_nan=True))


def _evaluate(form: Form, values: Any) -> Any:
    values = values if values.dtype.kind == "f" else values.astype(float)
    return form[0](*(values if x is ... else x for x in form[1:])) if form else values


def _sample(values: Any, form: Form) -> Any:
    """A key that equal arrays share, and that is cheap however large they are."""
    first = _evaluate(form, np.asarray(values).flat[:32]).astype(float) + 0.0  # -0.0 becomes 0.0
    return np.shape(values), first.tobytes()
