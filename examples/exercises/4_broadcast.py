"""Exercise 4: a lost sum. Guide, chapter 4.

This layer scales each row by its own factor, and shifts each column by its own amount. With no
engine to undo the broadcasting, `backward` has to do it. Mend two of its lines.
"""

import numpy as np

from tinygrad_edu.check import check_backward


def forward(x, scale, shift):
    return x * scale + shift


def backward(upstream, x, scale, shift):
    x_grad = upstream * scale
    scale_grad = upstream * x
    shift_grad = upstream
    return x_grad, scale_grad, shift_grad


rng = np.random.default_rng(0)
x, scale, shift = rng.normal(size=(4, 3)), rng.normal(size=(4, 1)), rng.normal(size=3)
report = check_backward(forward, backward, x, scale, shift, raise_on_failure=False)
print(report)
