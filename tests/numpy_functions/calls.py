"""The table of calls. Every function that `numpy_functions` registers must appear in it.

A call's parameters say what it is given: see SHAPES. Each is drawn from 0.2 to 0.9, with all its
elements different, so that it lies in every domain and off every kink.
"""

import math
import re

import numpy as np
from numpy import linalg as la
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from tinygrad_edu import nested

SHAPES = {
    "s": (), "t": (), "u": (3,), "v": (3,), "w": (6,), "a": (2, 3), "b": (2, 3), "c": (3, 2),
    "m": (3, 3), "n": (3, 3), "x": (2, 3, 4), "stack": (2, 3, 3),
}  # fmt: skip
HOLES = np.array([[0, np.nan, 0], [0, 0, 0]], np.float32)  # adding it leaves float32 as it is
EYE = np.eye(3, dtype=np.float32)
SPREAD = np.diag(np.float32([3, 6, 10]))  # adding it keeps a matrix far from singular or tied

UNARY = [
    *(np.tan, np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.arcsinh, np.arctanh, np.exp2),
    *(np.expm1, np.log2, np.log10, np.reciprocal, np.cbrt, np.sinc, np.deg2rad, np.radians),
    *(np.rad2deg, np.degrees, np.fabs, np.conjugate, np.copy, np.real, np.real_if_close, np.modf),
    *(special.expit, special.log_expit, special.logit, special.erf, special.erfc, special.ndtr),
    *(special.gammaln, special.psi),
    *(np.flip, np.flipud, np.fliplr, np.rot90, np.matrix_transpose, la.matrix_transpose, np.tril),
    *(np.triu, np.diag, np.diagflat, np.diagonal, la.diagonal, np.trace, la.trace, np.atleast_3d),
    *(np.cumsum, np.cumprod, np.diff, np.gradient, np.trapezoid, np.sort, np.median, np.ptp),
    *(np.average, np.cov, np.corrcoef, la.vector_norm, la.matrix_norm, la.svdvals),
    *(np.add.reduce, np.multiply.reduce, np.maximum.reduce, np.minimum.reduce),
    *(np.logaddexp.reduce, np.add.accumulate, np.multiply.accumulate),
    *([np.unstack] if hasattr(np, "unstack") else []),
]
BINARY = [
    *(np.hypot, np.arctan2, np.logaddexp, np.logaddexp2, np.fmax, np.fmin, np.float_power),
    *(np.copysign, np.remainder, np.fmod, np.divmod, special.xlogy, np.subtract.outer),
    *(np.append, np.broadcast_arrays, np.meshgrid, np.full_like, np.linspace),
    *(np.inner, np.vecdot, la.vecdot, np.kron, np.cross, la.cross),
]
SKIPPING_NAN = [
    *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin),
    *(np.nanmedian, np.nancumsum, np.nancumprod),
]

WRITTEN = """
np.arccosh(a + 1)
(a * 7) % v + 2 % a
np.sinc((u - 0.55) / 4)
np.copysign(a - 0.55, -1)
np.heaviside(np.float32([-1, 0, 1]), u)
np.ldexp(u, [1, -2, 3])
np.frexp(a)
np.nextafter(a, 1)
divmod(a * 7, v)
np.nan_to_num(a + HOLES, nan=2)
np.select([a > 0.55, a > 0.35], [a, b], v)
np.where(a > 0.55, a, v)
np.add.reduce(x, axis=(0, 2), keepdims=True)
np.sum(a=a, axis=1, dtype=None, out=None)
np.mean(a, 1, None, None, True)
np.var(a, 1, None, None, 1, True)
np.reshape(x, (4, -1), order="F")
np.ravel(a, "F")
np.block([[a, b], [u, v]])
np.resize(a, (3, 3))
np.insert(a, [0, 2], u[:2, None], axis=1)
np.insert(u, 1, 7)
np.choose([0, 1, 1], [u, v])
np.take(a, [[0, 5], [5, -1]])
np.take(x, 7, 1, mode="wrap")
np.delete(x, [0, -1], 2)
np.compress([True, False, True], a, axis=1)
np.extract(EYE > 0, m)
np.take_along_axis(a, np.array([[2, 2], [0, 1]]), 1)
np.repeat(a, 2)
np.repeat(x, 3, 1)
np.repeat(a, [2, 0, 1], axis=1)
np.tile(a, 2)
np.tile(u, (2, 1, 2))
np.flip(x, (0, -1))
np.rot90(x, 2, (2, 0))
np.rot90(x, -1, (1, 2))
np.roll(a, -2)
np.roll(x, (1, 6), (0, -1))
np.fft.fftshift(x, (0, 1))
np.fft.ifftshift(x, 1)
np.split(w, 3)
np.split(x, [3, 1], axis=-1)
np.array_split(w, 4)
np.hsplit(a, [1])
np.vsplit(a, 2)
np.dsplit(x, 2)
np.moveaxis(x, (0, 1), (-1, 0))
np.rollaxis(x, 2, 1)
np.atleast_1d(s)
np.atleast_2d(s, u, a)
np.meshgrid(u, w, sparse=True, indexing="ij")
np.append(a, b, axis=0)
np.dstack([a, b])
np.column_stack([u, c, [1, 2, 3]])
np.pad(a, 1)
np.pad(a, ((0, 2), (1, 0)), constant_values=(5, 7))
np.pad(a, (1, 4), "reflect")
np.pad(a, [[1], [2]], mode="edge")
np.pad(u, 4, "wrap") + np.pad(u, 4, "symmetric")
np.diagonal(x, -1, 2, 0)
np.diag(u, -2)
np.diag(a, 1)
np.append(np.diagonal(c, 4), np.diagonal(c, -2))
np.tril(x, 1) + np.triu(x, -1)
np.triu(u)
sliding_window_view(w, 3)
sliding_window_view(x, (2, 2, 2), axis=(-1, 1, 2))
np.cumsum(x, -2) + x.cumsum(0)
np.cumprod(x, 2) + x.cumprod(0)
np.cumprod(w * np.float32([1, 1, 0, 1, 0, 1]))
a.repeat(2, 0).take([0, 3], 0).diagonal(1) + a.trace()
np.diff(x, 2, 1, prepend=s, append=x)
np.gradient(x, 0.5, axis=(1, 2), edge_order=2)
np.gradient(a, np.cumsum(u), axis=1, edge_order=2)
np.gradient(w, [0, 1, 3, 4, 7, 9])
np.gradient(a, s, t)
np.trapezoid(c, u, axis=0)
np.trapezoid(a, b)
np.trapezoid(a, dx=s)
np.convolve(w, u)
np.convolve(u, w, "valid") + np.convolve(w, v, "valid")
np.convolve(u[:2], w, "same") + np.convolve(w, u, mode="same")
np.correlate(w, u)
np.correlate(u[:2], w, "same")
np.correlate(u, w, "full")
np.interp(a * 5 - 1, np.cumsum(u), v)
np.interp(w * 5 - 1, [0, 1, 2], v, left=s, right=2)
np.polyval(u, a)
np.polyval([1, s, 2], a)
np.vander(u, 4, increasing=True)
np.linspace(s, 2, 4, endpoint=False)
np.linspace(u, v, 2, axis=-1)
np.bincount([2, 0, 2], u, minlength=4)
np.sort(x, 0) + np.sort(x, axis=None).reshape(x.shape)
np.partition(w, 2)[2]
np.median(x, (0, 2), keepdims=True)
np.median(a, 1)
np.quantile(x, [0, 0.3, 1], axis=1)
np.quantile(w, 0.25)
np.percentile(a, [[10], [60]], 1, keepdims=True)
np.nanquantile(a + HOLES, 0.3, 1)
np.nanpercentile(a + HOLES, [20, 90])
np.nanvar(a + HOLES, 1, ddof=1, keepdims=True)
np.average(a, 1, v, returned=True)
np.average(x, (2, 0), x[:, 0].T, keepdims=True)
np.average(a, weights=b)
np.cov(u, v, ddof=0)
np.cov(w)
np.cov(c, rowvar=False, fweights=[1, 2, 3], aweights=v)
np.corrcoef(u, v)
np.einsum("ij,kj", a, b)
np.einsum("ii->i", m) + np.einsum("ii", m) + np.einsum("ij->j", m)
np.einsum("...ij,j...->i...", x, x.T[:, :1, 0])
np.einsum("bij,jk,k,bi->b", stack, m, u, a, optimize=True)
np.einsum("iij,kl->jik", stack.T, a)
np.einsum("ij,ij,j", a[:1], b, u[:1])
np.einsum(",i", s, u)
np.einsum(a, [1, 0], x, [1, 0, ...], [..., 1])
np.tensordot(x, c, ([1, 0], [0, 1]))
np.tensordot(a, u, 0)
la.tensordot(a, x, axes=2)
np.dot(a, x)
np.dot(x.mT, stack)
np.inner(s, a)
np.vdot(a, c)
np.vecdot(a, b, axis=0)
la.matmul(a, c)
la.outer(u, w)
la.multi_dot([u, m, c, a])
np.kron(a, c)
np.cross(c, m[:, :2], axis=0)
np.cross(c, c[::-1])
np.trace(x, 1, 2, 1)
la.inv(stack + SPREAD)
la.solve(m + SPREAD, u)
la.solve(stack + SPREAD, u)
la.solve(m + SPREAD, x)
la.det(stack)
la.slogdet(stack - SPREAD)
la.cholesky(stack + SPREAD)
la.cholesky(m + SPREAD, upper=True)
la.matrix_power(m + EYE, 5) + la.matrix_power(m + SPREAD, -2) + la.matrix_power(m, 0)
la.pinv(a + SPREAD[:2])
la.pinv(x.mT + SPREAD[[0, 1, 2, 0]])
la.pinv((c + SPREAD[:, :2]) @ (a + SPREAD[:2]), 1e-5)
la.pinv(m + SPREAD, rcond=0.5)
la.lstsq(c + SPREAD[:, :2], u)[:2]
la.lstsq(a + SPREAD[:2], b)[0]
la.eigvalsh(stack + SPREAD)
la.eigh(stack + SPREAD)
la.eigh(m + SPREAD, "U")
la.svd(m + SPREAD)
la.svd(c + SPREAD[:, :2], full_matrices=False)
la.svd(x + SPREAD[:, [0, 1, 2, 0]], False)
la.svd(a + SPREAD[:2])[2][:2]
la.svd(a, compute_uv=False)
[la.norm(a - 0.55, p, 1) for p in (0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)]
[la.norm(a + SPREAD[:2], p) for p in (1, 2, -1, -2, np.inf, -np.inf, "fro", "nuc")]
la.norm(x, 1, (2, 0), keepdims=True)
la.vector_norm(x, axis=(0, 2), ord=3, keepdims=True)
"""


def _spelling(function):
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"np.{owner.__name__}.{function.__name__}"
    homes = {"np": np, "la": la, "special": special}
    name = function.__name__
    return next(f"{k}.{name}" for k, home in homes.items() if getattr(home, name, 0) is function)


CALLS = [
    *(f"{_spelling(f)}(a)" for f in UNARY),
    *(f"{_spelling(f)}(a, v)" for f in BINARY),
    *(f"{_spelling(f)}(a + HOLES, 1)" for f in SKIPPING_NAN),
    *(["np.matvec(stack, u)", "np.vecmat(a, m)"] if hasattr(np, "matvec") else []),
    *WRITTEN.strip().splitlines(),
]
# Newer NumPy refuses vectors of two elements, and warns of a `dot` with a stack on its right.
if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
    _RETIRED = ("np.cross(c, c[::-1])", "np.dot(a, x)", "np.dot(x.mT, stack)")
    CALLS = [call for call in CALLS if call not in _RETIRED]
_NAMES = {"np": np, "la": la, "special": special, "sliding_window_view": sliding_window_view}
_NAMES |= {"HOLES": HOLES, "EYE": EYE, "SPREAD": SPREAD}


def function_of(call):
    """The call as a function, and the names of its parameters."""
    used = re.findall(r"(?<![\w.\"])\w+\b(?![=\"])", call)
    names = [name for name in SHAPES if name in used]
    return eval(f"lambda {', '.join(names)}: {call}", dict(_NAMES)), names


def draw(names, seed, dtype=np.float64):
    """Arrays for these parameters. No two elements are closer than 0.005."""
    rng = np.random.default_rng(seed)
    sizes = [math.prod(SHAPES[name]) for name in names]
    values = rng.permutation(np.linspace(0.2, 0.9, 64))[: sum(sizes)]
    values += rng.uniform(0, 0.004, len(values))
    parts = np.split(values.astype(dtype), np.cumsum(sizes)[:-1])
    return [part.reshape(SHAPES[name]) for part, name in zip(parts, names, strict=True)]


def results(f, arrays):
    """What the call gives, as a list."""
    return list(nested.flatten(f(*arrays))[0].values())


def scalar_function(f):
    """All the results, weighted and squared, so that a linear f has a second derivative too."""

    def loss(arrays):
        flat = np.concatenate(results(f, arrays), axis=None)
        return np.sum(np.cos(np.arange(flat.size)) * flat * (1 + flat / 4))

    return loss
