"""Exercise 1: one link of a chain. Guide, chapter 1.

The slope of x³ is 3x², and this rule gives the right gradient when `cube` is the last op.
Put anything after it, and it does not. Mend the rule.
"""

import tinygrad_edu as tg
from tinygrad_edu.check import gradcheck


def rule(grad, out, x):
    return 3 * x**2


cube = tg.Op("cube", lambda x: x**3, vjps=[rule])

report = gradcheck(lambda x: cube(x).sin(), [0.5, 1.2, -0.8], raise_on_failure=False)
print(report)
