"""Find the constants that are simple forms of others, such as 1 - y.

Ops on values that need no gradient are not recorded, so `1 - y` reaches the graph as bare numbers.
All that is left to go by is that they equal 1 - y.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..ops.elementwise import add, negative, positive, subtract

COPY, COMPLEMENT = "{}", "(1 - {})"
FORMS: dict[str, tuple[Any, ...]] = {  # an op and its inputs, with ... for the other constant
    COPY: (positive, ...),
    COMPLEMENT: (subtract, 1, ...),
    "(-{})": (negative, ...),
    "({} - 1)": (subtract, ..., 1),
    "(1 + {})": (add, 1, ...),
}


class Relation(NamedTuple):
    base: str  # the name of the other constant,
    values: Any  # and its values
    form: str
    transposed: bool

    @property
    def is_copy(self) -> bool:
        return self.form == COPY and not self.transposed

    @property
    def is_telling(self) -> bool:
        """Whether so many elements match that chance is no explanation. Copies are too common."""
        return not self.is_copy and self.values.size >= 10 and varies(self.values)

    def evaluate(self, part: Any = None) -> Any:
        """Its value, or what `part` takes of it."""
        values = self.values.T if self.transposed else self.values
        values = part(values) if part else values
        values = values if values.dtype.kind == "f" else values.astype(float)
        op, *inputs = FORMS[self.form]
        return op(*(values if x is ... else x for x in inputs))


def relate(constants: Mapping[str, Any], bases: Mapping[str, Any]) -> dict[str, Relation]:
    """Each constant that is a form of one of the bases, or of an earlier constant."""
    candidates: dict[Any, list[Relation]] = defaultdict(list)

    def offer(name: str, values: Any) -> None:
        for transposed in (False, True) if values.ndim == 2 else (False,):
            shape = values.T.shape if transposed else values.shape
            # Where y is 1 throughout, 1 - y and y - 1 cannot be told apart. Take the usual one.
            for form in FORMS if varies(values) else [COMPLEMENT]:
                relation = Relation(name, values, form, transposed)
                candidates[shape, _key(relation.evaluate(_sample))].append(relation)

    for name, values in bases.items() if constants else ():
        offer(name, np.asarray(values))
    found = {}
    for name, values in constants.items():
        likely = candidates[values.shape, _key(_sample(values))]
        if relation := next((x for x in likely if same(x.evaluate(), values)), None):
            found[name] = relation
        else:
            offer(name, np.asarray(values))
    return found


def varies(values: Any) -> bool:
    return bool(values.size and values.min() < values.max())


def same(a: Any, b: Any) -> bool:
    return a is b or np.array_equal(a, b, equal_nan=True)


def _sample(values: Any) -> Any:
    """A few elements, so that most comparisons are cheap however large the arrays are."""
    return np.asarray(values).flat[:: max(1, values.size // 32)]


def _key(sample: Any) -> bytes:
    return bytes((sample.astype(float) + 0.0).tobytes())  # adding 0 turns -0 into 0
