"""Exercise 2: a value that is used twice. Guide, chapter 3.

This is the backward pass of x·sigmoid(x), written by hand. Each slope in it is right, and yet the
result is wrong. Mend `backward`.
"""

import numpy as np

from tinygrad_edu.check import check_backward


def forward(x):
    gate = 1 / (1 + np.exp(-x))
    return x * gate


def backward(upstream, x):
    gate = 1 / (1 + np.exp(-x))
    gate_grad = upstream * x
    x_grad = upstream * gate
    x_grad = gate_grad * gate * (1 - gate)
    return x_grad


report = check_backward(forward, backward, np.array([-1.0, 0.5, 2.0]), raise_on_failure=False)
print(report)
