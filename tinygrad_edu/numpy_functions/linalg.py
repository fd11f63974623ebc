"""Inverses, linear systems and determinants. Each works on a stack of matrices too.

Where a gradient does not exist, a rule returns NaN. The backward pass turns that into an error
that names the op and gives its `cure`.
"""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from ..core import functions
from ..core.buffer import values_of
from ..core.engine import Node
from ..core.functions import as_floats
from ..core.tensor import Tensor
from ..ops.elementwise import where
from ..ops.op import Array, Op
from .decompositions import nan_where, svd, svdvals
from .registry import implements, primitive

SINGULAR = (
    "The matrix is singular, to working precision, so this has no gradient. Add a small multiple "
    "of the identity to it, or drop the variables that depend on the others."
)
LARGEST_BY_MINORS = 16  # the minors of an n by n matrix hold n**4 numbers


def _inverse_condition(a: Array, *others: Array, **params: Any) -> Array:
    """For `kink`: zero at a matrix that is too near a singular one for finite differences."""
    sizes = np.linalg.svdvals(a)
    return np.round(sizes[..., -1] / np.maximum(sizes[..., 0], 1), 1)


def _rounding_in_det(a: Array, inverse: Array) -> Array:
    """The relative change in det(a) from rounding the elements. Scaling a row does not alter it."""
    eps = np.finfo(inverse.dtype).eps
    if np.vdot(a, a) * np.vdot(inverse, inverse) < (1e-5 / eps) ** 2:  # too little to matter
        return np.zeros((*a.shape[:-2], 1, 1))
    shares = (a * inverse.mT).reshape(*a.shape[:-2], 1, a.shape[-1] ** 2)
    return np.sqrt(shares @ shares.mT) * eps


def _is_unsolvable(a: Array, b: Array, x: Array, grad: Array, y: Array) -> Array:
    """Given a @ x = b and a.T @ y = grad. Only if x or y is huge is it worth inverting a."""
    limit = 1 / (np.vdot(a, a) * np.finfo(x.dtype).eps)
    if np.vdot(x, x) < limit * np.vdot(b, b) and np.vdot(y, y) < limit * np.vdot(grad, grad):
        return np.False_
    return is_singular(a, inverse_or_nan(a)).any()


# LAPACK refuses a matrix only if it meets an exact zero. These find the ones that rounding hides.
is_singular = Op("is_singular", lambda *xs: _rounding_in_det(*xs) > 0.1, vjps=None)
is_unsolvable = Op("is_unsolvable", _is_unsolvable, vjps=None)
is_well_conditioned = Op("is_well_conditioned", lambda *xs: _rounding_in_det(*xs) < 1e-4, vjps=None)
sign_of_det = Op("sign_of_det", lambda a: np.linalg.slogdet(a)[0], vjps=None)


def inverse_or_nan(a: Array) -> Array:
    """The inverse, for use in a rule, which must not raise."""
    try:
        return inv(a)
    except LinAlgError:
        singular = (sign_of_det(a) == 0)[..., None, None]
        return nan_where(singular, inv(where(singular, np.eye(a.shape[-1], dtype=a.dtype), a)))


def _for_each_matrix(x: Array) -> Array:
    return x[..., None, None] if x.ndim else x


def _inv_rule(grad: Array, out: Array, a: Array) -> Array:
    return nan_where(is_singular(a, out), -(out.mT @ grad @ out.mT))


def _solve_backward(grad: Array, out: Array, a: Array, b: Array) -> list[Array]:
    try:
        for_b = _solve(a.mT, grad)
    except LinAlgError:
        for_b = grad * np.nan
    for_b = nan_where(is_unsolvable(a, b, out, grad, for_b), for_b)
    return [-for_b[:, None] * out if b.ndim == 1 else -for_b @ out.mT, for_b]


def _slogdet_rule(grad: Array, out: Array, a: Array) -> Array:
    inverse = inverse_or_nan(a)
    return _for_each_matrix(grad[1]) * nan_where(is_singular(a, inverse), inverse).mT


def _exponents(a: Array, axis: int) -> Array:
    """The power of two that is nearest to the length of each row or column."""
    lengths = functions.norm(a, None, axis, keepdims=True)
    return np.rint(np.log2(np.where(lengths > 0, lengths, 1))).astype(np.intc)


def _cofactors(a: Array, determinant: Array) -> Array:
    """The derivative of the determinant, which exists for a singular matrix too."""
    n, inverse = a.shape[-1], inverse_or_nan(a)
    has_digits = np.abs(determinant) >= np.finfo(inverse.dtype).tiny
    is_regular = has_digits.all() and is_well_conditioned(a, inverse).all()
    if is_regular or not np.all(np.isfinite(a)):
        return _for_each_matrix(determinant) * inverse.mT
    others = ~np.eye(n, dtype=bool)
    is_recorded = isinstance(a, Node)
    if is_recorded and n <= LARGEST_BY_MINORS:  # the definition, which has every derivative
        rest = np.nonzero(others)[1].reshape(n, n - 1)
        signs = (-1) ** np.add.outer(np.arange(n), np.arange(n))
        return det(a[..., rest[:, None, :, None], rest[None, :, None, :]]) * signs.astype(a.dtype)
    # The SVD would lose a small row or column beside a large one, so scale them all alike.
    rows = _exponents(values_of(a), -1)
    columns = _exponents(np.ldexp(values_of(a), -rows), -2)
    u, s, vh = svd(np.ldexp(a, -rows - columns), full_matrices=False)
    products = functions.prod(where(others, s[..., None, :], 1), -1)
    scaled = _for_each_matrix(sign_of_det(u @ vh)) * (u * products[..., None, :]) @ vh
    total = np.sum(rows + columns.mT, -2, keepdims=True)
    return np.ldexp(scaled, total - rows - columns)


INVERTIBLE = {
    "fresh": True,
    "cure": SINGULAR,
    "kink": _inverse_condition,
    "note": "At a singular matrix it has no gradient, which is an error.",
}
inv: Op = primitive(
    "inv",
    np.linalg.inv,
    _inv_rule,
    doc="The inverse of a matrix. Its derivative sends -inv(a).T @ grad @ inv(a).T.",
    shapes="(n,n)",
    **INVERTIBLE,
)
_solve: Op = primitive(
    "solve",
    np.linalg.solve,
    backward=_solve_backward,
    doc="The x for which a @ x = b. Its derivative sends y = solve(a.T, grad) to b, and -y @ x.T.",
    shapes="(n,n),(n,k)",
    **INVERTIBLE,
)
_slogdet = primitive(
    "slogdet",
    lambda a: np.array(np.linalg.slogdet(a)),
    _slogdet_rule,
    doc="The sign of det(a), on top of log(abs(det(a))). The derivative of that is inv(a).T.",
    shapes="(n,n)",
    **INVERTIBLE,
)
det: Op = primitive(
    "det",
    np.linalg.det,
    lambda grad, out, a: _for_each_matrix(grad) * _cofactors(a, out),
    doc="The determinant. Its derivative is the matrix of cofactors: det(a) * inv(a).T.",
    shapes="(n,n)",
    fresh=True,
    cure="For a large matrix, use np.linalg.slogdet, which does not overflow.",
)
implements(np.linalg.inv)(lambda a: inv(a))
implements(np.linalg.det)(lambda a: det(a))


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> SlogdetResult:
    stacked = _slogdet(a)
    return SlogdetResult(values_of(stacked)[0].copy(), stacked[1])


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    a, b = as_floats(a), as_floats(b)
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 and a.ndim > 2 else _solve(a, b)


def _cholesky_rule(grad: Array, out: Array, a: Array) -> Array:
    """From a = L @ L.T, the change in L is L @ half(inv(L) @ change @ inv(L).T)."""
    half = (np.tri(a.shape[-1]) - np.eye(a.shape[-1]) / 2).astype(out.dtype)
    inverse = inverse_or_nan(out)
    both = inverse.mT @ (out.mT @ grad * half) @ inverse
    symmetric = where(half > 0, a, a.mT)  # the other triangle may hold anything
    return nan_where(is_singular(symmetric, inverse.mT @ inverse), (both + both.mT) * half)


_cholesky = primitive(
    "cholesky",
    np.linalg.cholesky,
    _cholesky_rule,
    doc="The lower triangular L for which L @ L.T = a. Its derivative follows from that equation.",
    shapes=[(2, 2)],
    fresh=True,
    cure=SINGULAR,
    kink=lambda a: np.round(np.maximum(np.linalg.eigvalsh(a)[..., 0], 0), 1),
    note="NumPy reads only the lower triangle of a, so only that has a gradient.",
)


@implements(np.linalg.cholesky)
def cholesky(a: Array, *, upper: bool = False) -> Array:
    return _cholesky(a.mT).mT if upper and a.ndim > 1 else _cholesky(a)


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    if (n := operator.index(n)) == 0:
        return where(False, a, np.eye(a.shape[-1], dtype=a.dtype))
    squares = [inv(a) if n < 0 else a]
    while len(squares) < abs(n).bit_length():
        squares.append(squares[-1] @ squares[-1])
    return functools.reduce(operator.matmul, [x for i, x in enumerate(squares) if abs(n) >> i & 1])


def _pinv_rule(grad: Array, out: Array, a: Array, rcond: float | None) -> Array:
    """Golub and Pereyra's formula for a constant rank, with no product as large as a @ out."""
    if a.shape[-2] < a.shape[-1]:
        return _pinv_rule(grad.mT, out.mT, a.mT, rcond).mT
    outside = grad.mT - a @ (out @ grad.mT)  # of the columns of a
    null = grad.mT - grad.mT @ (out @ a)
    slope = outside @ (out @ out.mT) + out.mT @ (out @ null - grad @ out.mT)
    if rcond is not None:
        return slope
    return nan_where(_for_each_matrix(np.linalg.matrix_rank(a) < a.shape[-1]), slope)


_pinv = primitive(
    "pinv",
    lambda a, rcond: np.linalg.pinv(a) if rcond is None else np.linalg.pinv(a, rcond),
    _pinv_rule,
    doc="The pseudo-inverse. Its derivative is that of a least-squares solution.",
    shapes="(m,n)",
    params={"rcond": None},
    fresh=True,
    kink=_inverse_condition,
    note="Below full rank its gradient is an error, unless rcond holds the rank fixed.",
    cure="The matrix is singular, and its pseudo-inverse jumps if the rank changes. If the rank "
    "cannot change, as for X.T @ X, pass rcond=1e-10. Otherwise add a small ridge penalty.",
)


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: float | None = None, *, rtol: float | None = None) -> Array:
    if rcond is not None and rtol is not None:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if (cutoff := rtol if rcond is None else rcond) is None:
        return _pinv(a, rcond=None)
    sizes = svdvals(a)
    dropped = sizes <= cutoff * sizes[..., :1]
    if not np.any(dropped & (sizes > 1000 * np.finfo(sizes.dtype).eps * sizes[..., :1])):
        return _pinv(a, rcond=float(cutoff))
    # The cutoff removes more than rounding errors, which the rule above does not allow for.
    u, s, vh = svd(a, full_matrices=False)
    u, v = (where(dropped[..., None, :], 0, x) for x in (u, vh.mT))
    return (v / where(dropped, 1, s)[..., None, :]) @ u.mT


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Array, ...]:
    a, b = as_floats(a), as_floats(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"Incompatible dimensions: {a.shape} and {b.shape}")
    sizes, eps = svdvals(a), np.finfo(float).eps
    cutoff = eps * max(a.shape) if rcond is None else eps if rcond < 0 else rcond
    rank = np.sum(sizes > cutoff * sizes[0])
    is_full_rank = rank == min(a.shape)
    # Below full rank, pinv refuses a gradient for `a` unless the caller has chosen the cutoff.
    is_varied = isinstance(a, Tensor) and a._in_graph()
    x = pinv(a, None if rcond is None and (is_full_rank or is_varied) else cutoff) @ b
    residuals = functions.sum(np.square(b - a @ x), 0).reshape(-1)
    return x, residuals if is_full_rank and len(a) > len(x) else residuals[:0], rank, sizes
