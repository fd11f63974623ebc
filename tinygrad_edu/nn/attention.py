"""Attention: each query takes a mean of the values, weighted by how well their keys match it."""

from itertools import zip_longest

import numpy as np

from ..core.functions import named
from ..core.methods import Operand
from ..core.tensor import Tensor
from ..ops.elementwise import where
from .validation import as_tensor, refuse_lacking, wrong_shape


@named
def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: "Operand | None" = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    **lacking: object,
) -> Tensor:
    """softmax(query @ key.mT / sqrt(E)) @ value, for shapes (..., L, E), (..., S, E), (..., S, V).

    `attn_mask` is True where a query may see a key, or else numbers to add to the scores. With
    `is_causal`, query i sees keys 0 to i. A query that may see no key gets zeros.
    """
    refuse_lacking("scaled_dot_product_attention", dropout_p=dropout_p, **lacking)
    q, k, v = as_tensor(query), as_tensor(key), as_tensor(value)
    if q.ndim < 2:
        raise wrong_shape("a query of shape (..., L, E)", q.shape)
    if k.ndim < 2 or k.shape[-1] != q.shape[-1]:
        raise wrong_shape(f"a key of shape (..., S, {q.shape[-1]})", k.shape)
    if v.shape[-2:-1] != k.shape[-2:-1]:
        raise wrong_shape(f"a value of shape (..., {k.shape[-2]}, V)", v.shape)
    for lengths in zip_longest(q.shape[-3::-1], k.shape[-3::-1], v.shape[-3::-1], fillvalue=1):
        if len({1, *lengths}) > 2:
            raise wrong_shape("batch axes that broadcast together", q.shape, k.shape, v.shape)
    if is_causal and attn_mask is not None:
        raise ValueError("give attn_mask or is_causal=True, and not both; combine them in the mask")

    scores = (q * (q.shape[-1] ** -0.5 if scale is None else float(scale))) @ k.mT
    if is_causal:  # exp(-inf) is 0, so a later key gets no weight
        scores = scores + np.triu(np.full(scores.shape[-2:], -np.inf, scores.dtype), 1)
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        bias = _bias(as_tensor(attn_mask), scores)
        sees_a_key = np.any(bias != -np.inf, axis=-1, keepdims=True)  # or softmax would give NaN
        weights = (scores + where(sees_a_key, bias, 0)).softmax(-1) * sees_a_key
    return weights @ v


def _bias(mask: Tensor, scores: Tensor) -> Tensor:
    """The mask, as numbers to add to the scores."""
    lengths = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
    if not 1 <= mask.ndim <= scores.ndim or any(m not in (1, n) for m, n in lengths):
        raise wrong_shape(f"an attn_mask that broadcasts to {scores.shape}", mask.shape)
    if mask.dtype.kind not in "bf":
        raise TypeError("attn_mask holds booleans or floats; for 0 and 1, use .astype(bool)")
    return (where(mask, 0.0, -np.inf) if mask.dtype.kind == "b" else mask).astype(scores.dtype)
