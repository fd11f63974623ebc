"""Exercise 5: transposes. Guide, chapter 4.

This layer stores its weights as PyTorch does, with a row for each output, so that
out[i, k] = Σⱼ x[i, j] · w[k, j]. The matrices are square, and the shapes will not tell you what is
wrong. Work out where each element is used, and mend both gradients.
"""

import numpy as np

from tinygrad_edu.check import check_backward


def forward(x, w):
    return x @ w.T


def backward(upstream, x, w):
    x_grad = upstream @ w.T
    w_grad = x.T @ upstream
    return x_grad, w_grad


x, w = np.random.default_rng(0).normal(size=(2, 3, 3))
report = check_backward(forward, backward, x, w, raise_on_failure=False)
print(report)
