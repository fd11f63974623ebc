"""Loss functions. Each takes reduction="mean", "sum" or "none"."""

import numpy as np

from .core.buffer import values_of
from .core.functions import named
from .core.methods import Operand
from .core.tensor import Tensor
from .ops import reductions
from .ops.elementwise import logistic_loss, where
from .ops.predicates import all_between

_REDUCTIONS = {"mean": reductions.mean, "sum": reductions.sum}


@named
def mse_loss(input: Operand, target: Operand, reduction: str = "mean") -> Tensor:
    """(input - target)**2."""
    input, target = _matched(input, target)
    return _reduce((input - target).square(), reduction)


@named
def binary_cross_entropy(input: Operand, target: Operand, reduction: str = "mean") -> Tensor:
    """-t*log(p) - (1 - t)*log(1 - p), for probabilities p. The form with logits is safer."""
    p, t = _matched(input, target)
    _check_probabilities(p, "predictions", "apply sigmoid, or use binary_cross_entropy_with_logits")
    _check_probabilities(t, "targets", "code the classes as 0 and 1")
    yes, no = p, 1 - p
    if np.any((p == 0) | (p == 1)):  # a sure and right prediction costs 0, not 0 * log(0)
        yes, no = where((p == 0) & (t == 0), 1, yes), where((p == 1) & (t == 1), 1, no)
    return _reduce(-(t * yes.log() + (1 - t) * no.log()), reduction)


@named
def binary_cross_entropy_with_logits(
    input: Operand, target: Operand, reduction: str = "mean"
) -> Tensor:
    """binary_cross_entropy(sigmoid(input), target), but accurate however large the logits are."""
    logits, t = _matched(input, target)
    _check_probabilities(t, "targets", "code the classes as 0 and 1")
    return _reduce(logistic_loss(logits, t), reduction)


@named
def cross_entropy(
    input: Operand,
    target: Operand,
    reduction: str = "mean",
    *,
    ignore_index: int = -100,
    **lacking: object,
) -> Tensor:
    """-log softmax(input) at the right class.

    `input` has a row of logits for each example. `target` has a whole-number label for each, or a
    row of probabilities. A row whose label is `ignore_index` costs 0, and does not count in a mean.
    """
    if lacking:
        raise TypeError(
            f"cross_entropy lacks {', '.join(lacking)}=; of PyTorch's options it has ignore_index="
        )
    logits, target = _tensor(input), _tensor(target)
    if logits.ndim not in (1, 2):
        raise ValueError(f"logits must have shape (N, C), not {logits.shape}; use reshape(-1, C)")
    if logits.shape[-1] < 2:
        raise ValueError("softmax over one logit is always 1; use binary_cross_entropy_with_logits")
    log_p = logits.log_softmax(-1)
    if target.shape == logits.shape:
        if logits.ndim == 1 or not all_between(target.detach().sum(-1), 0.99, 1.01):
            raise ValueError(
                f"targets of shape {target.shape}, like the logits, must be rows that add up to 1. "
                "For a yes or no on each logit, use binary_cross_entropy_with_logits."
            )
        _, target = _matched(logits, target)
        _check_probabilities(target, "targets", "give probabilities, or labels of shape (N,)")
        if np.any(log_p == -np.inf):  # a class that is masked out costs 0, not 0 * inf
            log_p = where((target == 0) & (log_p == -np.inf), 0, log_p)
        return _reduce(-(target * log_p).sum(-1), reduction)
    if target.shape != logits.shape[:-1]:
        raise ValueError(
            f"logits of shape {logits.shape} need labels of shape {logits.shape[:-1]} or "
            f"probabilities of shape {logits.shape}, not {target.shape}"
        )
    if target.dtype.kind not in "iu":
        raise TypeError(f"class labels must be integers, not {target.dtype}; use .astype(int)")
    last, rows = logits.shape[-1] - 1, [np.arange(length) for length in target.shape]
    if not 0 <= ignore_index <= last and all_between(values_of(target), 0, last):
        return _reduce(-log_p[(*rows, target)], reduction)
    counts = target != ignore_index
    target = where(counts, target, 0)
    if not all_between(values_of(target), 0, last):
        raise ValueError(f"class labels must lie in 0..{last}, but {_span(target)}; renumber them")
    losses = where(counts, -log_p[(*rows, target)], 0)
    if reduction == "mean":
        # A 0-d array, since `derive` would write a NumPy number into its source as a constant.
        count: Operand = np.sum(counts, keepdims=True).astype(losses.dtype).reshape(())
        return losses.sum() / count
    return _reduce(losses, reduction)


def _tensor(x: Operand) -> Tensor:
    return x if isinstance(x, Tensor) else Tensor(x)


def _matched(input: Operand, target: Operand) -> tuple[Tensor, Tensor]:
    input, target = _tensor(input), _tensor(target)
    if input.shape != target.shape:
        raise ValueError(
            f"the predictions have shape {input.shape} and the targets {target.shape}. "
            f"Broadcasting would compare the wrong pairs; reshape one to match the other."
        )
    if input.dtype.kind != "f":
        input = input.astype(np.float64)
    if target.dtype.kind != "f":  # labels must not widen a float32 model
        target, name = target.astype(input.dtype), target.name
        target.name = name
    return input, target


def _check_probabilities(x: Tensor, what: str, cure: str) -> None:
    if not all_between(values_of(x), 0, 1):
        raise ValueError(f"the {what} must lie in 0..1, but {_span(x)}; {cure}")


def _span(x: Tensor) -> str:
    values = x.numpy()
    if np.isnan(values).any():
        return "some are NaN"
    return f"they run from {values.min():g} to {values.max():g}"


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    if reduction not in _REDUCTIONS:
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    total: Tensor = _REDUCTIONS[reduction](losses, axis=None, keepdims=False)
    return total
