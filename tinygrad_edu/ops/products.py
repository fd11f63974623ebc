"""The matrix product.

out[i, k] is the sum over j of a[i, j] * b[j, k]. So a[i, j] collects grad[i, k] * b[j, k] over k,
which is grad @ b.T, and b[j, k] collects a[i, j] * grad[i, k] over i, which is a.T @ grad. The
other cases are the same two formulas with the axis that a vector lacks left out.
"""

from typing import Any

from . import shortcuts
from .op import Op


def _matmul_left(grad: Any, out: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        return grad * b if a.ndim == 1 else grad[..., None] * b
    if a.ndim == 1:
        return b @ grad if b.ndim == 2 else (b @ grad[..., None])[..., 0]
    return matmul(grad, b.mT)


def _matmul_right(grad: Any, out: Any, a: Any, b: Any) -> Any:
    if a.ndim == 1:
        return grad * a if b.ndim == 1 else a[:, None] * grad[..., None, :]
    if b.ndim == 1:
        return a.mT @ grad if a.ndim == 2 else (a.mT @ grad[..., None])[..., 0]
    return matmul(a.mT, grad)


matmul: Op = Op("matmul", shortcuts.matmul, vjps=[_matmul_left, _matmul_right], shapes="matmul")
