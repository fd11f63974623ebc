"""Exercise: both sides of a kink. Guide, chapter 8.

A leaky ReLU keeps a tenth of a negative input, so that a unit cannot die. This one has the rule
of an ordinary ReLU. Mend it. Which slopes would the checker accept at 0?
"""

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu.check import gradcheck


def rule(grad, out, x):
    return np.where(x > 0, grad, 0)


leaky_relu = tg.Op("leaky_relu", lambda x: np.maximum(x, x / 10), vjps=[rule], elementwise=True)

report = gradcheck(lambda x: leaky_relu(x), [-2.0, 0.0, 3.0], raise_on_failure=False)
print(report)
