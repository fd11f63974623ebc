"""Exercise 6: the admissions tutorial's error term. Guide, chapter 5.

Training adds `update` to the weights, so it must be minus the gradient of the loss.
Mend `error_term`. Then change the loss to cross-entropy, and mend it again.
"""

import numpy as np

from tinygrad_edu import sigmoid
from tinygrad_edu.check import check_formula


def loss(w, x, y):
    output = sigmoid(x @ w)
    return (y - output) ** 2 / 2


def error_term(x, y, output):
    return (y - output) * sigmoid(x) * (1 - sigmoid(x)) * x


def update(w, x, y):
    return error_term(x, y, sigmoid(x @ w)) * x


weights, scores, admitted = np.array([0.4, -1.5]), np.array([0.8, 0.6]), 1
gradient = -update(weights, scores, admitted)
report = check_formula(loss, gradient, weights, scores, admitted, raise_on_failure=False)
print(report)
