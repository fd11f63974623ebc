"""Sorting, and the medians and quantiles that are read off sorted values."""

import functools
import math
from typing import Any

import numpy as np

from ..core import functions
from ..core.functions import as_array, as_floats, axes_of
from ..ops.elementwise import where
from ..ops.op import Array
from ..ops.structure import reshape
from .rearranging import moveaxis, take_along_axis, with_axis, with_last_axes
from .registry import implements


@implements(np.sort)
def sort(x: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    if kind is not None:
        np.sort([], kind=kind, stable=stable)  # for its errors: every kind gives the same values
    x, axis = with_axis(x, axis)
    return take_along_axis(x, np.argsort(x, axis), axis)


@implements(np.partition)
def partition(x: Array, kth: Any, axis: int | None = -1) -> Array:
    """NumPy leaves the order on either side of `kth` open, and sorted is one such order."""
    x, axis = with_axis(x, axis)
    np.partition(np.zeros(x.shape[axis]), kth)  # for its errors
    return sort(x, axis)


@np.errstate(invalid="ignore")
def _order_statistic(x: Array, q: Array, axis: Any, keepdims: bool, skip_nan: bool) -> Array:
    """The quantiles q, by linear interpolation between the two nearest of the sorted values."""
    x, axes = as_floats(x), axes_of(as_array(x), axis)
    kept = tuple(n for i, n in enumerate(x.shape) if i not in axes)
    n = math.prod(x.shape[i] for i in axes)
    if not n:
        raise ValueError("an empty array has no median or quantiles")
    rows = sort(reshape(with_last_axes(x, *axes), shape=(*kept, n)))
    if skip_nan:  # NaN sorts last
        last = np.maximum(np.sum(~np.isnan(rows), -1, keepdims=True) - 1, 0)
        position = last * q.reshape(-1)
    else:
        position = where(np.isnan(rows[..., -1:]), n - 1.0, (n - 1) * q.reshape(-1))
    low, high = (
        take_along_axis(rows, rounded(position).astype(np.intp)) for rounded in (np.floor, np.ceil)
    )
    share = (position - np.floor(position)).astype(x.dtype)
    result = low * (1 - share) + where(share == 0, 0, high) * share  # this form allows infinities
    # Between equal values it must not round, or `x >= quantile` would drop them.
    result = where((low == high) & np.isfinite(low), low + (high - low) * share, result)
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape)) if keepdims else kept
    return reshape(moveaxis(result, -1, 0), shape=q.shape + shape)


def _median(skip_nan: bool, x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _order_statistic(x, np.array(0.5), axis, keepdims, skip_nan)


def _quantile(
    whole: int, skip_nan: bool, x: Array, q: Array, axis: Any = None, *, keepdims: bool = False
) -> Array:
    x, share = as_floats(x), np.asarray(q) / whole
    if not np.all((share >= 0) & (share <= 1)):
        raise ValueError(f"q must be in the range [0, {whole}]")
    if not isinstance(q, int | float):
        x = functions.astype(x, np.result_type(x.dtype, share.dtype))
    return _order_statistic(x, share, axis, keepdims, skip_nan)


implements(np.median)(functools.partial(_median, False))
implements(np.nanmedian)(functools.partial(_median, True))
implements(np.quantile)(functools.partial(_quantile, 1, False))
implements(np.nanquantile)(functools.partial(_quantile, 1, True))
implements(np.percentile)(functools.partial(_quantile, 100, False))
implements(np.nanpercentile)(functools.partial(_quantile, 100, True))
