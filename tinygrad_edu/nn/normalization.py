"""Batch and layer normalisation. They differ in which axes they take the mean and variance over."""

import math
from collections.abc import Sequence

import numpy as np

from ..core.buffer import values_of
from ..core.functions import named
from ..core.methods import Operand
from ..core.tensor import Tensor
from ..ops.op import Shape
from ..ops.predicates import is_finite
from .module import Module
from .validation import DType, as_tensor, number, refuse_lacking, whole_number, wrong_shape


def _standardize(x: Tensor, axes: Shape, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """x with a mean of 0 and a variance of 1 over `axes`; and the mean and variance that it had."""
    mean = x.mean(axes, keepdims=True)
    centered = x - mean
    var = centered.square().mean(axes, keepdims=True)
    if is_finite(values_of(var)):
        return centered / (var + eps).sqrt(), mean, var
    # The squares may have overflowed, and x / inf would be 0. `std` and `hypot` scale them first.
    std = x.std(axes, keepdims=True)
    return centered / np.hypot(std, math.sqrt(eps)), mean, std.astype(np.float64).square()


def _shape(owner: str, lengths: int | Sequence[int]) -> Shape:
    given = lengths if isinstance(lengths, Sequence) and lengths else [lengths]
    return tuple([whole_number(owner, "normalized_shape", n) for n in given])


@named
def layer_norm(
    input: Operand,
    normalized_shape: int | Sequence[int],
    weight: "Operand | None" = None,
    bias: "Operand | None" = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each example over its last axes, which have that shape; then scale and shift."""
    x, shape = as_tensor(input), _shape("layer_norm", normalized_shape)
    if x.shape[-len(shape) :] != shape:
        raise wrong_shape(f"an input whose shape ends in {shape}", x.shape)
    for name, given in ("weight", weight), ("bias", bias):
        if given is not None and as_tensor(given).shape != shape:
            raise wrong_shape(f"a {name} of shape {shape}", as_tensor(given).shape)
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    y, _, _ = _standardize(x, axes, number("layer_norm", "eps", eps))
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


class LayerNorm(Module):
    """`layer_norm` with a weight that starts at 1 and a bias that starts at 0."""

    _shown = ("normalized_shape", "eps")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DType = np.float64,
        **lacking: object,
    ) -> None:
        refuse_lacking("LayerNorm", **lacking)
        self.normalized_shape = shape = _shape("LayerNorm", normalized_shape)
        self.eps = number("LayerNorm", "eps", eps)
        self.weight = Tensor(np.ones(shape), True, dtype) if elementwise_affine else None
        self.bias = Tensor(np.zeros(shape), True, dtype) if elementwise_affine and bias else None

    def forward(self, x: Operand) -> Tensor:
        """The same shape as x."""
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class _BatchNorm(Module):
    _shown = ("num_features", "eps", "momentum")
    layouts: tuple[tuple[str, ...], ...]  # the axes that may follow the batch and the channels

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        dtype: DType = np.float64,
        **lacking: object,
    ) -> None:
        refuse_lacking(name := type(self).__name__, **lacking)
        self.num_features = n = whole_number(name, "num_features", num_features)
        self.eps = number(name, "eps", eps)
        self.momentum = None if momentum is None else number(name, "momentum", momentum, most=1)
        self.track_running_stats = track_running_stats
        self.weight = Tensor(np.ones(n), True, dtype) if affine else None
        self.bias = Tensor(np.zeros(n), True, dtype) if affine and bias else None
        if track_running_stats:
            self.running_mean, self.running_var = np.zeros(n, dtype), np.ones(n, dtype)
            self.num_batches_tracked = np.zeros((), np.int64)

    def forward(self, x: Operand) -> Tensor:
        """The same shape as x. After `eval()`, the running statistics stand in for the batch's."""
        x, n = as_tensor(x), self.num_features
        if x.shape[1:2] != (n,) or x.ndim - 2 not in [len(axes) for axes in self.layouts]:
            shapes = [f"({', '.join(['N', str(n), *axes])})" for axes in self.layouts]
            raise wrong_shape(f"an input of shape {' or '.join(shapes)}", x.shape)
        per_channel = (n, *[1] * (x.ndim - 2))
        if self.training or not self.track_running_stats:
            if x.size < 2 * n:
                raise wrong_shape("two or more values for each channel, unless in eval()", x.shape)
            y, mean, var = _standardize(x, (0, *range(2, x.ndim)), self.eps)
            # One NaN would stay in the running statistics for good, and spoil every prediction.
            if self.track_running_stats and is_finite(values_of(var)):
                self._track(mean, var, math.prod(x.shape) // n)
        else:
            std = np.sqrt(self.running_var + self.eps)
            y = (x - self.running_mean.reshape(per_channel)) / std.reshape(per_channel)
        y = y if self.weight is None else y * self.weight.reshape(per_channel)
        return y if self.bias is None else y + self.bias.reshape(per_channel)

    def _track(self, mean: Tensor, var: Tensor, count: int) -> None:
        """Move the running statistics toward the batch's; with no momentum, to the mean of all."""
        self.num_batches_tracked += 1
        share = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        unbiased = var.numpy().ravel() * (count / (count - 1))
        self.running_mean += share * (mean.numpy().ravel() - self.running_mean)
        self.running_var += share * (unbiased - self.running_var)


class BatchNorm1d(_BatchNorm):
    """Standardise each channel of (N, C) or (N, C, L) over the batch; then scale and shift."""

    layouts = ((), ("L",))


class BatchNorm2d(_BatchNorm):
    """Standardise each channel of (N, C, H, W) over the batch and the image; scale and shift."""

    layouts = (("H", "W"),)
