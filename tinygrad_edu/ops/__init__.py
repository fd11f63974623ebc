"""The op table: every derivative that the library knows is listed here, once.

The ops of a neural network are in this package. Those for the rest of NumPy are in
`numpy_functions`, which is loaded when it is first needed.
"""

import copyreg
import importlib
from collections.abc import Iterator
from typing import Any

from . import elementwise, products, reductions, structure, windows
from .op import NONZERO, POSITIVE, PROBABILITY, REAL, Domain, Op


class _Table(dict[str, Op]):
    """Listing it, or indexing it by a name that it lacks, first loads all the other ops.

    That imports SciPy. To ask about an op that is at hand, use `is_built_in`.
    """

    def complete(self) -> None:
        importlib.import_module("..numpy_functions.special", __name__)

    def __missing__(self, name: str) -> Op:
        self.complete()
        if name not in self:
            raise KeyError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        self.complete()
        return super().__iter__()

    def __len__(self) -> int:
        return len(self.keys())

    def keys(self) -> Any:
        self.complete()
        return super().keys()

    def values(self) -> Any:
        self.complete()
        return super().values()

    def items(self) -> Any:
        self.complete()
        return super().items()


CORE_OPS = [
    op
    for module in (elementwise, products, reductions, structure, windows)
    for op in vars(module).values()
    if isinstance(op, Op) and op.vjps is not None
]
TABLE: dict[str, Op] = _Table({op.name: op for op in CORE_OPS})


def is_built_in(op: Op | None) -> bool:
    """Whether this is an op of the table, and not a user's that may have the same name."""
    return op is not None and TABLE.get(op.name) is op


def built_in(name: str) -> Op:
    """The op of this name. Stored pickles call this function."""
    return TABLE[name]


def _pickle(op: Op) -> Any:
    """By name, so that a model can hold `tg.tanh`: rules are lambdas, which do not pickle."""
    return (built_in, (op.name,)) if is_built_in(op) else op.__reduce_ex__(2)


copyreg.pickle(Op, _pickle)

__all__ = [
    "CORE_OPS", "NONZERO", "POSITIVE", "PROBABILITY", "REAL", "TABLE", "Domain", "Op",
    "is_built_in",
]  # fmt: skip
