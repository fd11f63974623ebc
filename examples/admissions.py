"""Where the "error term" of Udacity's admissions exercise comes from: it is -d(loss)/dh.

Run it on simulated applicants, or on the real ones: python admissions.py student_data.csv
Try the squared error, (y - p)**2 / 2. Its error term is (y - p) * p * (1 - p).
"""

import sys

import numpy as np

from tinygrad_edu import Tensor, optim
from tinygrad_edu.models.tutorials import applicants

data = applicants.read(sys.argv[1]) if len(sys.argv) > 1 else applicants.simulate()
inputs = np.column_stack([data.gre / 800, data.gpa / 4, data.rank[:, None] == [1, 2, 3, 4]])
training, test = np.split(np.random.RandomState(42).permutation(len(inputs)), [-len(inputs) // 10])
x, y = Tensor(inputs[training]), Tensor(data.admit[training])

w = Tensor(np.random.RandomState(42).normal(scale=6**-0.5, size=6), requires_grad=True)
optimizer = optim.SGD([w], lr=0.5)

for epoch in range(1_000):
    h = x @ w
    h.retain_grad()  # only leaves keep their gradient unless asked
    p = h.sigmoid()
    loss = -(y * p.log() + (1 - y) * (1 - p).log()).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if epoch % 100 == 0:
        print(f"epoch {epoch:3}  loss {loss:.6f}")

print("error term by autograd:", -h.grad[:4] * len(y))  # the mean divided it by the row count
print("y - p:                 ", (y - p).numpy()[:4])
print("weights:", w.numpy().round(6))
print(f"test accuracy: {np.mean((inputs[test] @ w.numpy() > 0) == data.admit[test]):.3f}")
