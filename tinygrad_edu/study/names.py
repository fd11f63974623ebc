"""What the study tools call the values in a graph."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.buffer import values_of
from ..core.engine import Node, topological_order
from ..core.tensor import Tensor
from ..ops import is_built_in
from ..ops.structure import gather, scatter_add
from .relations import Relation, relate, same, varies
from .text import term

MOST_COMPARED = 1000  # of a graph's constants, the first so many are compared by value


def _is_array(x: Any) -> bool:
    return isinstance(x, Tensor) or type(x) is np.ndarray


def callers_variables(is_wanted: Callable[[Any], bool] = _is_array) -> dict[str, Any]:
    """What the caller of a study tool has in variables, locals first."""
    frame = sys._getframe(2)
    return {
        name: x
        for name, x in {**frame.f_locals, **frame.f_globals, **frame.f_locals}.items()
        if is_wanted(x) and str(name)[:1].isalpha()
    }


class Names(dict[int, str]):
    """A unique name for `root` and for each tensor or array behind it, keyed by `id`.

    Each goes by its label, or else by a variable that holds it, with _2, _3, ... added if others
    share the name. The rest are w1, w2, ... for leaves, c1, c2, ... for constants, mask1, mask2,
    ... for conditions, v1, v2, ... for results, and `loss` for a scalar root.

    >>> w = Tensor([1.0, 2.0], requires_grad=True)
    >>> list(Names((w * np.ones(2) + 1).sum(), {"w": w}).values())
    ['w', 'c1', 'v1', 'v2', 'loss']
    """

    def __init__(
        self, root: Node, variables: Mapping[str, Any], order: Sequence[Node] = ()
    ) -> None:
        order = order or topological_order(root)
        nodes = set(map(id, order))
        self.objects: dict[int, Any] = {}
        self.constants: dict[int, Any] = {}  # the values of those that need no gradient
        typed = set()  # an index, or an input to a user's op: equal values are not enough
        for node in order:
            for x, operand in zip(node.inputs, node.operands, strict=True):
                if isinstance(x, (Node, np.ndarray)) or (type(x) is not float and np.ndim(operand)):
                    self.objects.setdefault(id(x), x)
                    if id(x) not in nodes and node.op:
                        self.constants.setdefault(id(x), operand)
                        if node.op in (gather, scatter_add) or not is_built_in(node.op):
                            typed.add(id(x))
            if node.op is not None or node is root:
                self.objects[id(node)] = node

        self.chosen = {key: str(x.label) for key, x in self.objects.items() if _is_labelled(x)}
        spare = self._name_by_variables(variables)
        loose = [key for key in self.constants if key not in self.chosen][:MOST_COMPARED]
        for key in reversed(loose):  # the losses make a copy of their target
            copied = (name for name, values in spare.items() if same(values, self.constants[key]))
            if name := next(copied, None):
                self.chosen[key] = name
                del spare[name]
        self._make_unique(root, spare)

        # With -y * log(p) - (1 - y) * log(1 - p), y itself is not in the graph.
        bases = {self[key]: x for key, x in self.constants.items() if key in self.chosen} | spare
        loose = [key for key in loose if key not in self.chosen and key not in typed]
        found = relate({self[key]: self.constants[key] for key in loose}, bases)
        self.relations: dict[int, Relation] = {k: found[self[k]] for k in loose if self[k] in found}
        self._named_bases = set(bases)

    def shown(self, x: Any) -> str:
        """Its name, or for an unnamed constant the likes of `(1 - y)`, if it equals that."""
        relation = self.relations.get(id(x))
        if relation is None or relation.is_copy or relation.base not in self._named_bases:
            return self[id(x)]
        return relation.form.format(term(relation.base) + ".T" * relation.transposed)

    def _name_by_variables(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the values of the other variables that a constant may have been made from."""
        labels = set(self.chosen.values())
        sizes = {np.size(values) for values in self.constants.values()}
        spare = {}
        for variable, x in variables.items():
            name = str(x.label) if _is_labelled(x) else variable
            if name in labels:
                continue
            if id(x) in self.objects:
                self.chosen.setdefault(id(x), name)
            elif x.size in sizes and _is_data(x):
                spare[name] = values_of(x)
        return {name: x for name, x in spare.items() if name not in self.chosen.values()}

    def _make_unique(self, root: Node, spare: Mapping[str, Any]) -> None:
        reserved, used = {*self.chosen.values(), *spare}, set()
        counts: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        for key, x in self.objects.items():
            name = self.chosen.get(key)
            if name is None and x is root and x.out.size == 1 and "loss" not in reserved:
                name = "loss"
            elif name is None or name in used:
                stem, skip = (self.letter(key), 0) if name is None else (f"{name}_", 1)
                numbered = (f"{stem}{count + skip}" for count in counts[stem])
                name = next(n for n in numbered if n not in reserved and n not in used)
            used.add(name)
            self[key] = name

    def letter(self, key: int) -> str:
        """What the name of an unnamed value starts with."""
        if key in self.constants:
            return "mask" if self.constants[key].dtype == bool else "c"
        return "v" if self.objects[key].op else "w"


def _is_labelled(x: Any) -> bool:
    return isinstance(x, Tensor) and bool(x.label)


def _is_data(x: Any) -> bool:
    """An array of ones or zeros would match too much by chance."""
    needs_gradient = isinstance(x, Tensor) and x.requires_grad
    return not needs_gradient and x.dtype.kind in "fiub" and varies(values_of(x))
