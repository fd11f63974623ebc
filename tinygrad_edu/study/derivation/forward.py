"""The recorded forward pass, as expressions."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.buffer import values_of
from ...core.comparisons import Recipe, recipe_of
from ...core.engine import Node
from ...ops import is_built_in, reductions
from ...ops.elementwise import divide, multiply
from ...ops.op import Array
from ...ops.predicates import PREDICATES
from ...ops.structure import Slot, gather, transpose
from ...symbolic import Expr, ordered, variable
from ..names import Names
from ..relations import COPY, FORMS, Relation, same
from .expressions import ARANGE, Builder, is_number
from .numpy_calls import TracedCall, numpy_call

EXTREMES = (reductions.max, reductions.min)


class Forward:
    """Each value is the one that was recorded, even if a leaf has moved on since.

    The constants in `relations` are written as forms of others, such as 1 - y.
    """

    def __init__(
        self,
        order: Sequence[Node],
        wanted: Sequence[Node],
        names: Names,
        scope: Mapping[str, object],
        relations: Mapping[int, Relation],
    ) -> None:
        self.build = Builder()
        self.exprs: dict[Node, Expr] = {}
        self.names: dict[Expr, str] = {}
        self.labelled: set[Expr] = set()
        self.constants: set[Expr] = set()
        self.unnamed: set[Expr] = set()
        self.assumed: dict[Expr, None] = {}
        self._names, self._scope, self._relations = names, scope, relations
        self._calls: dict[int, TracedCall] = {}
        self._spelt: dict[Expr, Expr] = {}
        self._outside: dict[int, Expr] = {}
        self._uses: dict[int, list[tuple[Node, int]]] = defaultdict(list)
        for node in order:
            for position, x in enumerate(node.inputs):
                self._uses[id(x)].append((node, position))
        self._variables: dict[str, list[Expr]] = {}
        self._taken = {*names.values(), *(x.base for x in relations.values())}
        self._generated = {name for key, name in names.items() if key not in names.chosen}
        for node in order:
            if node.op is not None:
                self._add(node, is_wanted=node in set(wanted))
        if order[-1].op is None:
            self.exprs[order[-1]] = variable(names[id(order[-1])], order[-1].out)
        self.root = self.exprs[order[-1]]
        self.wanted = [self.exprs[node] for node in wanted]
        self.upstream: Expr | None = None
        computed = [*(self.exprs[x] for x in order if x.op), self.root]
        given = [x for call in self._spelt.values() for x in call.inputs]
        self.values = dict.fromkeys(ordered([*computed, *given]))
        for expr in self.values:
            self.build.share(expr)
        self.names.update({x: x.name for x in self.values if x.name is not None})
        # A reduction that is only ever scaled, as the sum in sum / n is: {reduction: scaled}.
        uses = Counter(x for expr in self.values for x in expr.inputs)
        self.scaled = {x: e for e in self.values for x in _scaled_reduction(e) if uses[x] == 1}

    def add_upstream(self, name: str, value: Array) -> Expr:
        """Make the root a layer's output, whose gradient is a variable."""
        if self.root not in self.labelled and self.root.op is not None:
            self.names[self.root] = self._fresh("out")
        self.upstream = variable(self._fresh(name), value)
        self.values[self.upstream], self.names[self.upstream] = None, str(self.upstream.name)
        return self.upstream

    def regroup(self, expr: Expr, factor: Expr, other: Expr) -> Expr:
        """From now on, factor * other / c is factor * (other / c). Returns the part in brackets."""
        assert expr.op is not None
        part = self.build.apply(expr.op, other, expr.inputs[1])
        expr.op, expr.inputs = multiply, (factor, part)
        self.values = dict.fromkeys(ordered(self.values))
        return part

    def suggest(self, expr: Expr, name: str) -> None:
        """A better name than v1, for a value that the user did not name."""
        if expr not in (self.root, *self.labelled):
            self.names[expr] = self._fresh(name)

    def spell_calls(self) -> None:
        """From now on, np.var(x) is one call, and not the ops that it is made of."""
        for expr, call in self._spelt.items():
            expr.op, expr.inputs, expr.params = call.op, call.inputs, call.params

    def _add(self, node: Node, is_wanted: bool) -> None:
        traced = None
        if call := numpy_call(node):
            if call.key not in self._calls:
                self._calls[call.key] = TracedCall(call, self.build, lambda x: self._given(x, node))
            traced = self._calls[call.key].match(node)
        parents = dict(node.parents)
        operands = tuple(
            traced.inputs[i] if traced and i not in parents else self._operand(node, i)
            for i in range(len(node.inputs))
        )
        for position, parent in node.parents:
            self.exprs.setdefault(parent, operands[position])
        own = Expr(node.out, node.op, operands, node.params)
        if node.op is reductions.mean and not np.ndim(
            node.operands[0]
        ):  # NumPy gives a scalar no axis
            own.params = node.params | {"axis": None}
        expr = own if is_wanted else self.build.share(own)  # sigmoid(h), written twice, is one p
        if id(node) in self._names.chosen:
            expr = own if expr in self.labelled else expr
            self.labelled.add(expr)
            self.names[expr] = self._names[id(node)]
        self.names.setdefault(expr, self._names[id(node)])
        self.exprs[node] = expr
        # The rule of max looks for its result among its inputs, and NumPy may round another way.
        if call and traced in self._calls[call.key].spelt and node.op not in EXTREMES:
            self._spelt[expr] = self._calls[call.key].spelt[traced]

    def _given(self, x: Any, user: Node) -> Expr:
        """A tensor or an array that led to `user`, though it may be no input of any node."""
        if uses := self._uses.get(id(x)):  # the nearest, in case it changed between its uses
            return self._operand(*min(uses, key=lambda use: abs(use[0].serial - user.serial)))
        if id(x) not in self._outside:
            held = [name for name, value in self._scope.items() if value is x]
            chosen = getattr(x, "label", None) or next(iter(held), None)
            # `Names` matches constants by value, so a copy of x may already have its name.
            copies = {self._names[key] for key in self._names.constants}
            name = chosen if chosen and chosen in copies else self._fresh(chosen or "c1")
            values = np.array(values_of(x))
            self._outside[id(x)] = self._constant(name, values, unnamed=not chosen)
        return self._outside[id(x)]

    def _compared(self, recipe: Recipe, user: Node) -> Expr | None:
        """The expression of a comparison, or of a part of it. None if a part is lost."""
        x, op, parts, params = recipe
        if np.isscalar(x):
            return self.build.number(x.item() if isinstance(x, np.generic) else x)
        x = x and x()
        if op is None or (isinstance(x, Node) and id(x) in self._uses):
            return None if x is None else self._given(x, user)
        inputs = [self._compared(part, user) for part in parts]
        if None in inputs or not (is_built_in(op) or op in PREDICATES.values()):
            return None
        return self.build.apply(op, *inputs, **params)

    def _operand(self, node: Any, position: int) -> Expr:
        given, value = node.inputs[position], node.operands[position]
        name = self._names.get(id(given))
        if isinstance(given, np.bool_):  # a comparison of scalars; all true ones are one object
            return self._constant(self._fresh("mask"), value, unnamed=True)
        if name is None:
            plain = isinstance(given, np.generic) and node.op.elementwise and is_built_in(node.op)
            return self.build.number(given.item() if plain else given)  # not np.float64(0.5)
        if id(given) not in self._names.constants:
            computed = given.op and given in self.exprs
            return self.exprs[given] if computed else self._variable(name, value)
        # An index that is a mask sets shapes, so it has to stay as it was recorded.
        recipe = None if node.op is gather else recipe_of(given, node)
        if recipe and (mask := self._compared(recipe, node)) and same(mask.value, value):
            return mask
        if name in self._generated and _counts_rows(node, position):
            return self.build.apply(ARANGE, len(value))
        if id(given) in self._relations and same(value, self._names.constants[id(given)]):
            return self._related(self._relations[id(given)])
        return self._constant(name, value, name in self._generated)

    def _variable(self, name: str, value: Any) -> Expr:
        """An array that changed between its uses is a new variable: x, then x_2, and so on."""
        versions = self._variables.setdefault(name, [])
        expr = next((x for x in versions if same(x.value, value)), None)
        if expr is None:
            expr = variable(self._fresh(name) if versions else name, value)
            versions.append(expr)
        return expr

    def _constant(self, name: str, value: Any, unnamed: bool) -> Expr:
        expr = self._variable(name, value)
        self.constants.add(expr)
        if unnamed:
            self.unnamed.add(expr)
        return expr

    def _fresh(self, stem: str) -> str:
        numbered = (f"{stem}_{count}" for count in itertools.count(2))
        name = next(x for x in itertools.chain([stem], numbered) if x not in self._taken)
        self._taken.add(name)
        return name

    def _related(self, relation: Relation) -> Expr:
        name, values, form, transposed = relation
        expr = self._constant(name, np.array(values), name in self._generated)
        if transposed:
            expr = self.build.apply(transpose, expr, axes=(1, 0))
        if form != COPY:
            op, *inputs = FORMS[form]
            expr = self.build.arithmetic(op, *(expr if x is ... else x for x in inputs))
        self.assumed[expr] = None
        return expr


def _scaled_reduction(expr: Expr) -> list[Expr]:
    """The reduction that `expr` multiplies or divides by a number, if there is one."""
    if expr.op not in (multiply, divide) or not any(is_number(x) and x.value for x in expr.inputs):
        return []
    inputs = expr.inputs if expr.op is multiply else expr.inputs[:1]
    return [x for x in inputs if x.op and x.op.shapes == "reduce"]


def _counts_rows(node: Any, position: int) -> bool:
    """Whether this is the np.arange(n) of matrix[np.arange(n), labels]."""
    if node.op is not gather or position != 1 or node.params["key"] != (Slot.ARRAY, Slot.ARRAY):
        return False
    matrix, rows = node.operands[:2]
    return rows.dtype.kind != "b" and np.array_equal(rows, np.arange(len(matrix)))
