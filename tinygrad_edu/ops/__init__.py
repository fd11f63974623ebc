"""The op table: every derivative that the library knows is in this package, once."""

import copyreg
from typing import Any

from . import elementwise, products, reductions, structure, windows
from .op import NONZERO, POSITIVE, PROBABILITY, REAL, Domain, Op

TABLE: dict[str, Op] = {
    op.name: op
    for module in (elementwise, products, reductions, structure, windows)
    for op in vars(module).values()
    if isinstance(op, Op) and op.vjps is not None
}


def built_in(name: str) -> Op:
    return TABLE[name]


def _pickle(op: Op) -> Any:
    """By name, so that a model can hold `tg.tanh`: rules are lambdas, which do not pickle."""
    return (built_in, (op.name,)) if TABLE.get(op.name) is op else op.__reduce_ex__(2)


copyreg.pickle(Op, _pickle)

__all__ = ["NONZERO", "POSITIVE", "PROBABILITY", "REAL", "TABLE", "Domain", "Op"]
