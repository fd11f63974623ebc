"""Modules, which hold parameters; the layers; and the losses."""

from typing import TYPE_CHECKING

from ..core.hints import NN_NAMES
from ..losses import binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .layers import Linear, ReLU, Sequential, Sigmoid, Tanh
from .module import Module

__all__ = [
    "Linear",
    "Module",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Tanh",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "mse_loss",
]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        hint = f"; write {NN_NAMES[name]}" if name in NN_NAMES else ""
        raise AttributeError(f"tinygrad_edu.nn has no {name}{hint}")
