"""Overfitting: a wide network learns 40 patients by heart, and gets worse on new ones.

Try more training rows, fewer hidden units, or weight_decay=0.01.
"""

import numpy as np

from tinygrad_edu import Tensor, nn, no_grad, optim

rng = np.random.default_rng(0)


def patients(count):
    """Two readings each, in two clouds that overlap: no model can be right about everybody."""
    infected = rng.integers(2, size=(count, 1)).astype(float)
    return Tensor(rng.normal(size=(count, 2)) + 1.5 * (infected - 0.5)), Tensor(infected)


def evaluate(x, t):
    with no_grad():  # measuring needs no graph
        logits = model(x)
        loss = nn.binary_cross_entropy_with_logits(logits, t)
    return f"loss {loss:.3f}, accuracy {np.mean((logits.numpy() > 0) == t.numpy()):.3f}"


x, t = patients(40)
x_test, t_test = patients(1_000)
model = nn.Sequential(nn.Linear(2, 64, rng=rng), nn.Tanh(), nn.Linear(64, 1, rng=rng))
optimizer = optim.Adam(model.parameters(), lr=0.01, weight_decay=0.0)

for step in range(1, 2_001):
    optimizer.zero_grad()
    nn.binary_cross_entropy_with_logits(model(x), t).backward()
    optimizer.step()
    if step in (20, 100, 200, 500, 1_000, 2_000):
        print(f"step {step:4}  training: {evaluate(x, t)}  test: {evaluate(x_test, t_test)}")
