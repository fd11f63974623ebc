"""Modules, which hold parameters; the layers; and the losses."""

from typing import TYPE_CHECKING

from ..core.hints import NN_NAMES
from ..losses import binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .activations import GELU, LeakyReLU, ReLU, Sigmoid, Tanh
from .attention import scaled_dot_product_attention
from .convolution import AvgPool2d, Conv2d, MaxPool2d, conv2d, max_pool2d
from .layers import Dropout, Embedding, Flatten, Linear, Sequential
from .module import Module
from .normalization import BatchNorm1d, BatchNorm2d, LayerNorm, layer_norm
from .recurrent import LSTMCell, RNNCell

__all__ = [
    "GELU", "AvgPool2d", "BatchNorm1d", "BatchNorm2d", "Conv2d", "Dropout", "Embedding", "Flatten",
    "LSTMCell", "LayerNorm", "LeakyReLU", "Linear", "MaxPool2d", "Module", "RNNCell", "ReLU",
    "Sequential", "Sigmoid", "Tanh", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    "conv2d", "cross_entropy", "layer_norm", "max_pool2d", "mse_loss",
    "scaled_dot_product_attention",
]  # fmt: skip

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        hint = f"; write {NN_NAMES[name]}" if name in NN_NAMES else ""
        raise AttributeError(f"tinygrad_edu.nn has no {name}{hint}")
