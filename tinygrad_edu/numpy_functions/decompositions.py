"""Eigenvalues and singular values, with their vectors.

An op has one result, so each of these stacks the values on top of the vectors, and its function
slices them apart. A vector's gradient divides by the gaps between its value and the others. If a
value is repeated, its vectors are any basis of their subspace, and have no gradient.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.buffer import values_of
from ..core.engine import Node
from ..ops.elementwise import where
from ..ops.op import Array, Op
from ..ops.structure import concatenate
from .registry import implements, primitive

ROUNDING = 16  # values this many roundings of the largest apart count as equal


def nan_where(undefined: Array, grad: Array) -> Array:
    """For a rule: `grad`, with NaN where the gradient does not exist."""
    if not undefined.any():
        return grad
    return grad * np.where(undefined, np.nan, 1).astype(grad.dtype)


def _without_gradient(name: str, cure: str) -> Op:
    """An op that changes no value, but makes it an error to use the marked ones in a gradient."""
    return Op(
        name,
        lambda x, marked: np.where(marked, x, x),
        vjps=[lambda grad, out, x, marked: nan_where(marked, grad), None],
        elementwise=True,
        fresh=True,
        cure=cure,
    )


_eigenvector = _without_gradient(
    "eigenvector",
    "Its eigenvalue is repeated, so the eigenvector has no gradient, and no second derivative is "
    "computed. Use only the eigenvalues, or the eigenvectors of those that are not repeated.",
)
_singular_vector = _without_gradient(
    "singular_vector",
    "Its singular value is repeated or zero, so the vector has no gradient, and no second "
    "derivative is computed. Use only the values, or the vectors of the others.",
)
_extra_vector = _without_gradient(
    "singular_vector",
    "The vectors that full_matrices=True adds are any basis of what is left, and have no gradient. "
    "Pass full_matrices=False.",
)


def _tolerance(values: Array) -> Array:
    largest = np.max(np.abs(values), -1, keepdims=True) if values.size else values
    return ROUNDING * np.finfo(values.dtype).eps * largest


def is_zero(values: Array) -> Array:
    """Which singular values are 0, to within rounding."""
    values = values_of(values)
    return values <= _tolerance(values)


def _gaps(values: Array) -> Array:
    return values[..., None, :] - values[..., None]


def _ties(values: Array) -> Array:
    """For each pair of different positions, whether their values are equal."""
    close = np.abs(_gaps(values)) <= _tolerance(values)[..., None]
    return close & ~np.eye(values.shape[-1], dtype=bool)


def _is_kink(grad: Array, values: Array, zero_too: bool) -> Array:
    """Equal values have a gradient only as a group, so each must be sent the same one."""
    eps = np.finfo(values.dtype).eps
    noise = np.sqrt(eps) * np.abs(grad).max(-1, keepdims=True, initial=0) + 1000 * eps
    unequal = (_ties(values) & (np.abs(_gaps(grad)) > noise[..., None])).any(-1)
    return unequal | (zero_too & is_zero(values) & (np.abs(grad) > noise))


ties = Op("ties", _ties, vjps=None)
is_kink = Op("is_kink", _is_kink, vjps=None)


def _marked(mark: Op, vectors: Array, undefined: Array) -> Array:
    """Only a graph needs the mark, and only if some vector has no gradient."""
    needed = isinstance(vectors, Node) and undefined.any()
    return mark(vectors, undefined[..., None, :]) if needed else vectors


def _only_to_values(grad: Array) -> bool:
    """Then most of a rule can be skipped. A Tensor or a symbol may be 0 only at this point."""
    return type(grad) is np.ndarray and not grad[..., 1:, :].any()


def _eigh_forward(a: Array, UPLO: Any) -> Array:
    values, vectors = np.linalg.eigh(a, UPLO)
    return np.concatenate([values[..., None, :], vectors], -2)


def _eigh_rule(grad: Array, out: Array, a: Array, UPLO: str) -> Array:
    w, v, for_w = out[..., 0, :], out[..., 1:, :], grad[..., 0, :]
    skipped = diagonal = np.eye(a.shape[-1], dtype=bool)
    if (tied := ties(w)).any():
        skipped, v = diagonal | tied, _marked(_eigenvector, v, tied.any(-1))
        for_w = nan_where(is_kink(for_w, w, False), for_w)
    if _only_to_values(grad):
        both = (v * for_w[..., None, :]) @ v.mT
    else:
        turns = v.mT @ grad[..., 1:, :] / where(skipped, np.inf, _gaps(w))
        both = v @ where(diagonal, for_w[..., None, :], turns) @ v.mT
    lower = np.tril(both) + np.tril(both.mT, -1)
    return lower if UPLO.upper() == "L" else lower.mT


def _svd_forward(a: Array) -> Array:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([s[..., None, :], u, vh.mT], -2)


def _svd_parts(stacked: Array, rows: int) -> tuple[Array, Array, Array]:
    return stacked[..., 1 : rows + 1, :], stacked[..., 0, :], stacked[..., rows + 1 :, :]


def _svd_rule(grad: Array, out: Array, a: Array) -> Array:
    m, n = a.shape[-2:]
    (u, s, v), (for_u, for_s, for_v) = _svd_parts(out, m), _svd_parts(grad, m)
    skipped = diagonal = np.eye(min(m, n), dtype=bool)
    divisor, tied, zero = s[..., None, :], ties(s), is_zero(s)
    if (undefined := tied.any(-1) | zero).any():
        u, v = _marked(_singular_vector, u, undefined), _marked(_singular_vector, v, undefined)
        skipped, divisor = diagonal | tied, where(zero, np.inf, s)[..., None, :]
        for_s = nan_where(is_kink(for_s, s, True), for_s)
    if _only_to_values(grad):
        return (u * for_s[..., None, :]) @ v.mT
    left, right = u.mT @ for_u, v.mT @ for_v
    together, apart = left + right, left - right  # u and v may turn the same way, or opposite ways
    turns = (together - together.mT) / where(skipped, np.inf, _gaps(s))
    turns = turns + (apart - apart.mT) / where(skipped, np.inf, s[..., None, :] + s[..., None])
    inner = where(diagonal, for_s[..., None, :], turns / 2)
    if m > n:  # u may also turn out of its own span
        return (u @ inner + (for_u - u @ left) / divisor) @ v.mT
    return u @ (inner @ v.mT + ((for_v - v @ right) / divisor).mT if m < n else inner @ v.mT)


def _is_steady(decompose: Callable[..., Array], a: Array, **params: Any) -> bool:
    """For `kink`: false near a repeated value, and where LAPACK flips the sign of a vector."""
    pattern = np.cos(np.arange(a.size) ** 2).reshape(a.shape) / 50
    nudged = [decompose(a + nudge, **params) for nudge in (pattern, -pattern)]
    return bool(np.abs(nudged - decompose(a, **params)).max() < 0.2)


_eigh = primitive(
    "eigh",
    _eigh_forward,
    _eigh_rule,
    doc="The eigenvalues of a symmetric matrix, on top of its eigenvectors. The derivative of an "
    "eigenvalue is outer(v, v) for its eigenvector v.",
    shapes=[(2, 2)],
    fresh=True,
    kink=functools.partial(_is_steady, _eigh_forward),
    params={"UPLO": "L"},
    note="NumPy reads only one triangle of a, so only that has a gradient. Repeated "
    "eigenvalues have one only as a group, and their eigenvectors have none.",
    cure="An eigenvalue is repeated, and has no gradient apart from its equals. Treat them alike, "
    "as their sum does.",
)
_svd = primitive(
    "svd",
    _svd_forward,
    _svd_rule,
    doc="The singular values, on top of u and v. The derivative of one is outer(u, v) for its own.",
    shapes=[(3, 2)],
    fresh=True,
    kink=functools.partial(_is_steady, _svd_forward),
    note="Repeated singular values have a gradient only as a group. A singular value of 0 has "
    "none, and nor have the vectors of either kind.",
    cure="A singular value is repeated or zero, and has no gradient by itself. Treat equal values "
    "alike, as their sum does, and square or drop those that are zero.",
)


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> EighResult:
    stacked = _eigh(a, UPLO=UPLO)
    w, v = stacked[..., 0, :], stacked[..., 1:, :]
    return EighResult(w, _marked(_eigenvector, v, ties(w).any(-1)))


_rest_of_basis = Op("rest_of_basis", lambda a: np.linalg.svd(a)[0][..., a.shape[-1] :], vjps=None)
_rest_of_rows = Op(
    "rest_of_rows", lambda a: np.linalg.svd(a)[2][..., a.shape[-2] :, :].mT, vjps=None
)

implements(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigh(a, UPLO=UPLO)[..., 0, :])


@implements(np.linalg.svdvals)
def svdvals(a: Array) -> Array:
    return _svd(a)[..., 0, :]


def _completed(vectors: Array, rest: Array) -> Array:
    in_graph = rest + 0 * vectors[..., :1]  # so that a gradient through them cannot pass for 0
    marked = _marked(_extra_vector, in_graph, np.ones(rest.shape[-1], bool))
    return concatenate(vectors, marked, axis=vectors.ndim - 1)


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return svdvals(a)
    u, s, v = _svd_parts(_svd(a), a.shape[-2])
    undefined = ties(s).any(-1) | is_zero(s)
    u, v = _marked(_singular_vector, u, undefined), _marked(_singular_vector, v, undefined)
    if full_matrices and a.shape[-2] > a.shape[-1]:
        u = _completed(u, _rest_of_basis(a))
    elif full_matrices and a.shape[-2] < a.shape[-1]:
        v = _completed(v, _rest_of_rows(a))
    return SVDResult(u, s, v.mT)
