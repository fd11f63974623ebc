"""Weighted means, covariances, and the reductions that skip NaN."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import functions
from ..core.functions import as_array, as_floats, axes_of
from ..ops import reductions
from ..ops.elementwise import where
from ..ops.op import Array
from ..ops.structure import concatenate, reshape, transpose
from .rearranging import diagonal, in_float64
from .registry import implements
from .sequences import cumprod, cumsum


@implements(np.ptp)
def ptp(x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return functions.max(x, axis, keepdims=keepdims) - functions.min(x, axis, keepdims=keepdims)


@implements(np.average)
def average(
    x: Array, axis: Any = None, weights: Array = None, returned: bool = False, *,
    keepdims: bool = False,
) -> Array:  # fmt: skip
    x = as_floats(x)
    if weights is None:
        mean = functions.mean(x, axis, keepdims=keepdims)
        total = np.asarray(x.size / mean.size, mean.dtype)
    else:
        weights = as_array(weights)
        if weights.shape != x.shape:
            if axis is None:
                raise TypeError("Axis must be specified when shapes of a and weights differ.")
            axes = axes_of(x, axis)
            if weights.shape != tuple(x.shape[i] for i in axes):
                raise ValueError("Shape of weights must be that of a along the specified axis.")
            shape = tuple(n if i in axes else 1 for i, n in enumerate(x.shape))
            weights = reshape(
                transpose(weights, axes=tuple(np.argsort(axes).tolist())), shape=shape
            )
        if weights.dtype != (dtype := np.result_type(x.dtype, weights.dtype)):
            weights = weights.astype(dtype)
        total = functions.sum(weights, axis, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        mean = functions.sum(x * weights, axis, keepdims=keepdims) / total
    return (mean, functions.broadcast_to(total, mean.shape)) if returned else mean


def _variables(x: Array, rowvar: bool) -> Array:
    """One row for each variable."""
    x = in_float64(x)
    if x.ndim > 2:
        raise ValueError("the data has more than 2 dimensions")
    return reshape(x, shape=(1, x.size)) if x.ndim < 2 else x if rowvar else x.T


@implements(np.cov)
def cov(
    m: Array, y: Array = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None,
    fweights: Array = None, aweights: Array = None,
) -> Array:  # fmt: skip
    x = _variables(m, rowvar)
    if y is not None:
        x = concatenate(x, _variables(y, rowvar), axis=0)
    if ddof is None:
        ddof = 0 if bias else 1
    elif ddof != int(ddof):
        raise ValueError("ddof must be integer")
    given = [as_floats(w) for w in (fweights, aweights) if w is not None]
    if any(w.shape != x.shape[1:] for w in given):
        raise RuntimeError("fweights and aweights need one number for each observation")
    if any(np.any(w < 0) for w in given):
        raise ValueError("fweights and aweights cannot be negative")
    if fweights is not None and np.any(given[0] != np.round(given[0])):
        raise TypeError("fweights must be integer")
    if not given:
        weighted = x = x - functions.mean(x, 1, keepdims=True)
        count = max(x.shape[1] - ddof, 0)
    else:
        weights = given[0] * given[1] if len(given) == 2 else given[0]
        x = x - average(x, 1, weights, keepdims=True)
        weighted, count = x * weights, weights.sum()
        lost = ddof if aweights is None else ddof * (weights * given[-1]).sum() / count
        count = np.maximum(count - lost, 0)
    covariance = x @ weighted.T / count
    return covariance if len(x) != 1 else reshape(covariance, shape=())


@implements(np.corrcoef)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True) -> Array:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(diagonal(covariance))
    return np.clip(covariance / deviations[:, None] / deviations, -1, 1)


# A NaN is dropped with `where`, so it gets no gradient.


def _filled(x: Array, value: float) -> Array:
    return where(np.isnan(x), value, x) if x.dtype.kind == "f" else x


def _count(x: Array, axis: Any, keepdims: bool, ddof: int = 0) -> Array:
    """How many numbers there are, less `ddof`; NaN if that leaves none."""
    count = np.sum(~np.isnan(x), axis, keepdims=keepdims) - ddof
    return np.where(count > 0, count, np.nan).astype(x.dtype)


@implements(np.nansum)
def nansum(x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return functions.sum(_filled(x, 0), axis, keepdims=keepdims)


@implements(np.nanprod)
def nanprod(x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return functions.prod(_filled(x, 1), axis, keepdims=keepdims)


implements(np.nancumsum)(lambda x, axis=None: cumsum(_filled(x, 0), axis))
implements(np.nancumprod)(lambda x, axis=None: cumprod(_filled(x, 1), axis))


@implements(np.nanmean)
def nanmean(x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    x = as_floats(x)
    return nansum(x, axis, keepdims=keepdims) / _count(x, axis, keepdims)


def _deviations(x: Array, axis: Any) -> Array:
    return where(np.isnan(x), 0, x - nanmean(x, axis, keepdims=True))


@implements(np.nanvar)
def nanvar(x: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    x = as_floats(x)
    squares = functions.sum(np.square(_deviations(x, axis)), axis, keepdims=keepdims)
    return squares / _count(x, axis, keepdims, ddof)


@implements(np.nanstd)
def nanstd(x: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    x = as_floats(x)
    length = reductions.norm(_deviations(x, axis), axis=axis, keepdims=keepdims)
    return length / np.sqrt(_count(x, axis, keepdims, ddof))


def _nan_extreme(
    extreme: Callable[..., Array], loser: float, x: Array, axis: Any = None, *,
    keepdims: bool = False,
) -> Array:  # fmt: skip
    if x.dtype.kind == "f":  # where all are NaN, so is the result
        x = where(np.isnan(x) & ~np.all(np.isnan(x), axis, keepdims=True), loser, x)
    return extreme(x, axis, keepdims=keepdims)


implements(np.nanmax)(functools.partial(_nan_extreme, functions.max, -np.inf))
implements(np.nanmin)(functools.partial(_nan_extreme, functions.min, np.inf))
