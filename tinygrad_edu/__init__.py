"""A small reverse-mode autograd on NumPy."""

from . import nn, optim
from .core.functions import (
    astype, broadcast_to, clip, concatenate, dot, expand_dims, flatten, hstack, log_softmax,
    logsumexp, max, mean, min, norm, outer, prod, reshape, softmax, squeeze, stack, std, sum,
    swapaxes, transpose, var, vstack,
)  # fmt: skip
from .core.hints import GradientError
from .core.modes import no_grad
from .core.tensor import Tensor
from .ops import NONZERO, POSITIVE, PROBABILITY, REAL, Domain, Op
from .ops.elementwise import absolute as abs
from .ops.elementwise import (
    add, cos, divide, exp, log, log1p, maximum, minimum, multiply, negative, power, relu, sigmoid,
    sin, softplus, sqrt, square, subtract, tanh, where,
)  # fmt: skip
from .ops.products import matmul
from .transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp

__all__ = [
    "Tensor", "no_grad", "GradientError", "nn", "optim",
    "grad", "value_and_grad", "vjp", "jvp", "jacobian", "hessian",
    "Op", "Domain", "REAL", "POSITIVE", "NONZERO", "PROBABILITY",
    "add", "subtract", "multiply", "divide", "power", "negative", "matmul", "dot", "outer",
    "exp", "log", "log1p", "sqrt", "square", "sin", "cos", "tanh", "sigmoid", "softplus",
    "abs", "relu", "maximum", "minimum", "clip", "where",
    "sum", "mean", "max", "min", "prod", "var", "std", "logsumexp", "softmax", "log_softmax",
    "reshape", "flatten", "squeeze", "expand_dims", "transpose", "swapaxes", "broadcast_to",
    "concatenate", "stack", "hstack", "vstack", "astype", "norm",
]  # fmt: skip
