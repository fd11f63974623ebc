"""Exercise: right once, but not twice. Guide, chapter 9.

To save time, `forward` keeps the slope for the rule. First derivatives are right: try order=1.
Second derivatives are not. Mend the rule.
"""

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu.check import gradcheck

saved = {}


def forward(x):
    saved["slope"] = -2 * x * np.exp(-(x**2))
    return np.exp(-(x**2))


def rule(grad, out, x):
    return grad * saved["slope"]


bell = tg.Op("bell", forward, vjps=[rule], elementwise=True)

report = gradcheck(lambda x: bell(x), [-1.0, 0.3, 2.0], order=2, raise_on_failure=False)
print(report)
