"""The names under which pickles of version 1 refer to `no_grad` and to some methods of Tensor."""

from .modes import no_grad
from .tensor import Tensor as Storage

__all__ = ["Storage", "no_grad"]
