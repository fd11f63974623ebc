"""Exercise: a rule from scratch. Guide, chapter 10. It needs Hypothesis.

cumsum([a, b, c]) is [a, a + b, a + b + c]. In which outputs is each input used? Write the rule.
It must run on Tensors too, as slices and the op `cumsum` itself do.
"""

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu.check.properties import check_op


def rule(grad, out, x):
    return np.zeros_like(x)


cumsum = tg.Op("cumsum", np.cumsum, vjps=[rule], shapes="(n)")

report = check_op(cumsum, examples=25, raise_on_failure=False)
print(report)
