"""The matrix product.

out[i, k] is the sum over j of a[i, j] * b[j, k]. So a[i, j] collects grad[i, k] * b[j, k] over k,
which is grad @ b.T, and b[j, k] collects a[i, j] * grad[i, k] over i, which is a.T @ grad. The
other cases are the same two formulas with the axis that a vector lacks left out.
"""

import math

from . import shortcuts
from .op import Array, Op


def _matmul_left(grad: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return grad * b if a.ndim == 1 else grad[..., None] * b
    if a.ndim == 1:
        return b @ grad if b.ndim == 2 else (b @ grad[..., None])[..., 0]
    return matmul(grad, b.mT)


def _matmul_right(grad: Array, out: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return grad * a if b.ndim == 1 else a[:, None] * grad[..., None, :]
    if b.ndim == 1:
        return a.mT @ grad if a.ndim == 2 else (a.mT @ grad[..., None])[..., 0]
    if b.ndim == 2 and a.ndim > 2:  # one b serves the whole batch, whose rows make one matrix
        rows = math.prod(a.shape[:-1])
        a, grad = a.reshape(rows, a.shape[-1]), grad.reshape(rows, grad.shape[-1])
    return matmul(a.mT, grad)


matmul: Op = Op(
    "matmul",
    shortcuts.matmul,
    vjps=[_matmul_left, _matmul_right],
    doc="The matrix product a @ b. Its derivative sends grad @ b.T to a, and a.T @ grad to b.",
    symbol="@",
    fresh=True,
    linear=True,
    shapes="matmul",
)
