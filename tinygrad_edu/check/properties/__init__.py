"""Hypothesis strategies for tensors and programs, and a test of an op in one call."""

try:
    import hypothesis as _  # noqa: F401
except ImportError as error:
    raise ImportError("check.properties needs Hypothesis: pip install hypothesis") from error

from .calls import Call, calls
from .op_check import check_op
from .random_programs import Program, programs
from .strategies import (
    arrays,
    axes,
    broadcastable,
    elements,
    indices,
    matmul_pairs,
    shapes,
    tensors,
)

__all__ = [
    "Call",
    "Program",
    "arrays",
    "axes",
    "broadcastable",
    "calls",
    "check_op",
    "elements",
    "indices",
    "matmul_pairs",
    "programs",
    "shapes",
    "tensors",
]
