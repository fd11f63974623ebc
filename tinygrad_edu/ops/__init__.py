"""The op table: every derivative that the library knows is in this package, once."""

from . import elementwise, products, reductions, structure
from .op import NONZERO, POSITIVE, PROBABILITY, REAL, Domain, Op

TABLE: dict[str, Op] = {
    op.name: op
    for module in (elementwise, products, reductions, structure)
    for op in vars(module).values()
    if isinstance(op, Op)
}

__all__ = ["NONZERO", "POSITIVE", "PROBABILITY", "REAL", "TABLE", "Domain", "Op"]
