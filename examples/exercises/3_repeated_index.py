"""Exercise 3: an embedding table. Guide, chapter 3.

Each word of a sentence looks up its row of a table. `backward` works until a sentence has the same
word twice. Mend it.
"""

import numpy as np

from tinygrad_edu.check import check_backward

words = np.array([2, 0, 3, 2, 1])


def forward(table):
    return table[words]


def backward(upstream, table):
    table_grad = np.zeros_like(table)
    table_grad[words] += upstream
    return table_grad


report = check_backward(forward, backward, np.arange(8.0).reshape(4, 2), raise_on_failure=False)
print(report)
