"""The recorded forward pass, as expressions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.graph import Node
from ...ops.structure import Slot, gather, transpose
from ...symbolic import Expr, ordered, variable
from .builder import ARANGE, Builder, is_built_in
from .constants import Inputs, Relation


class Forward:
    """Each value is the one that was recorded, even if a leaf has moved on since."""

    def __init__(
        self, order: Sequence[Node], wrt: Node, inputs: Inputs, relations: Mapping[Expr, Relation]
    ) -> None:
        self.build = Builder()
        self.exprs: dict[Node, Expr] = {}
        self.names: dict[Expr, str] = {}
        self.labelled: set[Expr] = set()
        self.assumed = {x: self._related(relation) for x, relation in relations.items()}
        self.constants = {*inputs.constants, *(x.base for x in relations.values())}
        self.unnamed = inputs.unnamed
        self._inputs = inputs
        for node in order:
            if node.op is not None:
                self._add(node, node is wrt or bool(getattr(node, "label", None)))
        if order[-1].op is None:
            self.exprs[order[-1]] = variable(inputs.names[id(order[-1])], order[-1].out)
        self.root = self.exprs[order[-1]]
        used = [x for node in order for x in self.exprs[node].inputs]
        self.values = dict.fromkeys(ordered([*used, self.root]))
        for expr in self.values:
            self.build.share(expr)
        self.names.update({x: x.name for x in self.values if x.name is not None})

    def _add(self, node: Node, labelled: bool) -> None:
        operands = tuple(self._operand(node, i) for i in range(len(node.inputs)))
        for position, parent in node.parents:
            self.exprs.setdefault(parent, operands[position])
        expr = Expr(node.out, node.op, operands, node.params)
        if labelled:
            self.labelled.add(expr)
        else:
            expr = self.build.share(expr)  # sigmoid(h), written twice, is one p
        self.names.setdefault(expr, self._inputs.names[id(node)])
        self.exprs[node] = expr

    def _operand(self, node: Node, position: int) -> Expr:
        given, value = node.inputs[position], node.operands[position]
        if (expr := self._inputs.at.get((node, position))) is not None:
            if expr in self.unnamed and _counts_rows(node, position):
                return self.build.apply(ARANGE, len(value))
            return self.assumed.get(expr, expr)
        if isinstance(given, Node):
            return self.exprs[given]
        if (
            isinstance(given, np.generic)
            and node.op
            and node.op.elementwise
            and is_built_in(node.op)
        ):
            given = given.item()  # prints as 0.5, not as np.float64(0.5)
        return self.build.number(given)

    def _related(self, relation: Relation) -> Expr:
        base, form, transposed = relation
        if transposed:
            base = self.build.apply(transpose, base, axes=(1, 0))
        if form is None:
            return base
        return self.build.arithmetic(form[0], *(base if x is ... else x for x in form[1:]))


def _counts_rows(node: Any, position: int) -> bool:
    """Whether this is the np.arange(n) of matrix[np.arange(n), labels]."""
    if node.op is not gather or position != 1 or node.params["key"] != (Slot.ARRAY, Slot.ARRAY):
        return False
    matrix, rows = node.operands[:2]
    return rows.dtype.kind != "b" and np.array_equal(rows, np.arange(len(matrix)))
