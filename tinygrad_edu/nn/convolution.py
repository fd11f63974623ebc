"""Convolution and pooling, on images of shape (N, C, H, W), or (C, H, W) for one."""

import numpy as np

from ..core.functions import named
from ..core.methods import Operand
from ..core.tensor import Tensor
from ..ops.structure import scatter_add
from ..ops.windows import first_max, windows
from .module import Module
from .validation import (
    DType,
    Pair,
    Rng,
    as_floats,
    as_tensor,
    generator,
    pair,
    refuse_lacking,
    uniform,
    whole_number,
    wrong_shape,
)

Two = tuple[int, int]
Margins = tuple[Two, Two]  # above and below, left and right


def _patches(
    x: Tensor, size: Two, stride: Two, margins: Margins, dilation: Two, fill: float
) -> Tensor:
    """The windows of each image, with shape (kh, kw, C, rows, columns, N).

    With the batch last, NumPy's inner loops run over many images and not along one short row.
    """
    if x.ndim not in (3, 4):
        raise wrong_shape("images of shape (N, C, H, W) or (C, H, W)", x.shape)
    padded = [n + sum(margin) for n, margin in zip(x.shape[-2:], margins, strict=True)]
    spans = [d * (k - 1) + 1 for k, d in zip(size, dilation, strict=True)]
    if padded[0] < spans[0] or padded[1] < spans[1]:
        raise wrong_shape(
            f"images of at least {spans[0]} by {spans[1]} with their padding", x.shape
        )
    images = (x if x.ndim == 4 else x[None]).transpose(1, 2, 3, 0)
    channels, height, width, batch = images.shape
    if padded != [height, width]:
        (top, _), (left, _) = margins
        inside = slice(None), slice(top, top + height), slice(left, left + width)
        images = scatter_add(images, key=inside, shape=(channels, *padded, batch))
        if fill:
            border = np.full((1, *padded, 1), fill, images.dtype)
            border[inside] = 0
            images = images + border
    patches = windows(images.transpose(1, 2, 0, 3), size=size, stride=stride, dilation=dilation)
    return patches.transpose(0, 1, 4, 2, 3, 5)


def _images(y: Tensor, like: Tensor) -> Tensor:
    """From (C, rows, columns, N) back to the layout of the input."""
    images = y.transpose(3, 0, 1, 2)
    return images if like.ndim == 4 else images[0]


def _margins(owner: str, padding: Pair | str, size: Two, stride: Two, dilation: Two) -> Margins:
    if not isinstance(padding, str):
        rows, columns = pair(owner, "padding", padding, least=0)
        return (rows, rows), (columns, columns)
    if padding == "valid":
        return (0, 0), (0, 0)
    if padding != "same":
        raise ValueError(f'{owner} takes "same", "valid" or numbers as padding, not {padding!r}')
    if stride != (1, 1):
        raise ValueError(f'{owner} needs a stride of 1 for padding="same", not {stride}')
    rows, columns = (d * (k - 1) for k, d in zip(size, dilation, strict=True))
    return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)


@named
def conv2d(
    input: Operand,
    weight: Operand,
    bias: "Operand | None" = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Slide each filter over the images, and take its dot product with every window.

    `weight` has shape (filters, C, kh, kw), and `bias` (filters,).
    """
    refuse_lacking("conv2d", groups=groups)
    x, weight = as_tensor(input), as_floats(weight)
    if weight.ndim != 4:
        raise wrong_shape("a weight of shape (filters, C, kh, kw)", weight.shape)
    filters, channels, kh, kw = weight.shape
    if x.shape[-3:-2] != (channels,):
        raise wrong_shape(f"images of shape (N, {channels}, H, W) or ({channels}, H, W)", x.shape)
    stride, dilation = pair("conv2d", "stride", stride), pair("conv2d", "dilation", dilation)
    margins = _margins("conv2d", padding, (kh, kw), stride, dilation)
    patches = _patches(x, (kh, kw), stride, margins, dilation, fill=0)
    rows, columns, batch = patches.shape[3:]
    # With each window as a column, all the dot products are one matrix product.
    matrix = patches.reshape(kh * kw * channels, rows * columns * batch)
    y = weight.transpose(0, 2, 3, 1).reshape(filters, len(matrix)) @ matrix
    if bias is not None:
        if (bias := as_tensor(bias)).shape != (filters,):
            raise wrong_shape(f"a bias of shape ({filters},)", bias.shape)
        y = y + bias.reshape(filters, 1)
    return _images(y.reshape(filters, rows, columns, batch), x)


def _pool_window(
    owner: str, size: Pair, stride: Pair | None, padding: Pair, dilation: Pair = 1
) -> tuple[Two, Two, Margins, Two]:
    """A pooling's arguments, checked, in the form that `_patches` takes."""
    size = pair(owner, "kernel_size", size)
    stride = size if stride is None else pair(owner, "stride", stride)
    rows, columns = pair(owner, "padding", padding, least=0)
    if 2 * rows > size[0] or 2 * columns > size[1]:
        raise ValueError(f"{owner} takes a padding of at most half of {size}, not {padding}")
    return size, stride, ((rows, rows), (columns, columns)), pair(owner, "dilation", dilation)


@named
def max_pool2d(
    input: Operand,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """The largest element of each window, which gets the gradient. A tie goes to the first."""
    refuse_lacking("max_pool2d", ceil_mode=ceil_mode, return_indices=return_indices)
    x, window = as_floats(input), _pool_window("max_pool2d", kernel_size, stride, padding, dilation)
    patches = _patches(x, *window, fill=-np.inf)
    kh, kw, *others = patches.shape
    return _images(first_max(patches.reshape(kh * kw, *others)), x)


class Conv2d(Module):
    """`conv2d` with a weight of shape (out_channels, in_channels, kh, kw), and a bias."""

    _shown = ("stride", "padding", "dilation")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        rng: Rng = None,
        dtype: DType = np.float64,
        **lacking: object,
    ) -> None:
        refuse_lacking("Conv2d", groups=groups, padding_mode=padding_mode, **lacking)
        self.in_channels = whole_number("Conv2d", "in_channels", in_channels)
        self.out_channels = whole_number("Conv2d", "out_channels", out_channels)
        self.kernel_size = kh, kw = pair("Conv2d", "kernel_size", kernel_size)
        self.stride = pair("Conv2d", "stride", stride)
        self.dilation = pair("Conv2d", "dilation", dilation)
        self.padding = (
            padding if isinstance(padding, str) else pair("Conv2d", "padding", padding, least=0)
        )
        _margins("Conv2d", padding, self.kernel_size, self.stride, self.dilation)  # to fail early
        rng, fan_in = generator(rng), in_channels * kh * kw
        self.weight = uniform(rng, fan_in, (out_channels, in_channels, kh, kw), dtype)
        self.bias = uniform(rng, fan_in, (out_channels,), dtype) if bias else None

    def forward(self, x: Operand) -> Tensor:
        """From shape (N, in_channels, H, W) to (N, out_channels, rows, columns)."""
        return conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation)


class MaxPool2d(Module):
    """`max_pool2d`, as a layer. By default the windows do not overlap."""

    _shown = ("kernel_size", "stride", "padding", "dilation")

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        refuse_lacking("MaxPool2d", return_indices=return_indices, ceil_mode=ceil_mode)
        _pool_window("MaxPool2d", kernel_size, stride, padding, dilation)  # to fail early
        self.kernel_size, self.padding, self.dilation = kernel_size, padding, dilation
        self.stride = kernel_size if stride is None else stride

    def forward(self, x: Operand) -> Tensor:
        """From shape (N, C, H, W) to (N, C, rows, columns)."""
        return max_pool2d(x, self.kernel_size, self.stride, self.padding, self.dilation)


class AvgPool2d(Module):
    """The mean of each window, with the padding counted as zeros."""

    _shown = ("kernel_size", "stride", "padding")

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: None = None,
    ) -> None:
        refuse_lacking(
            "AvgPool2d",
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            divisor_override=divisor_override,
        )
        _pool_window("AvgPool2d", kernel_size, stride, padding)  # to fail early
        self.kernel_size, self.padding = kernel_size, padding
        self.stride = kernel_size if stride is None else stride

    def forward(self, x: Operand) -> Tensor:
        """From shape (N, C, H, W) to (N, C, rows, columns)."""
        x = as_floats(x)
        window = _pool_window("AvgPool2d", self.kernel_size, self.stride, self.padding)
        return _images(_patches(x, *window, fill=0).mean(axis=(0, 1)), x)
