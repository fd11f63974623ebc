"""Compile a training step, read the NumPy that it becomes, and time it against the plain one."""

import time

import numpy as np

from tinygrad_edu import Tensor, nn, optim
from tinygrad_edu.jit import jit

rng = np.random.default_rng(0)
x = Tensor(rng.normal(size=(100, 2)))
y = Tensor(x.numpy() @ [[2.0], [-1.0]] + rng.normal(size=(100, 1)) > 0, dtype=float)


def make_step():
    model = nn.Linear(2, 1, rng=0)
    opt = optim.SGD(model.parameters(), lr=0.1)

    def step(x, y):
        opt.zero_grad()
        loss = nn.binary_cross_entropy_with_logits(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return step


plain, compiled = make_step(), jit(make_step())

start = time.perf_counter()
for _ in range(5000):
    loss = plain(x, y)
print(f"plain:    loss {loss:.8f} in {time.perf_counter() - start:.2f} s")

start = time.perf_counter()
losses = compiled.repeat(5000, x, y)
print(f"compiled: loss {losses[-1]:.8f} in {time.perf_counter() - start:.2f} s\n")
print(compiled.source)
