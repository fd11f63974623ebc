"""Logistic regression from its formula: is a patient infected, given two test readings?

The data and the model are from chapter 2 of Etsuji Nakai's TensorFlow book.
Try a larger learning rate: the lowest possible loss is 3.452982.
"""

import numpy as np

from tinygrad_edu import Tensor, optim

rng = np.random.RandomState(20160512)
healthy = rng.standard_normal((20, 2)) * np.sqrt(20) + (10, 11)
infected = rng.standard_normal((15, 2)) * np.sqrt(22) + (18, 20)
x = Tensor(np.vstack([healthy, infected]))
t = Tensor([0.0] * 20 + [1.0] * 15)

w = Tensor([0.0, 0.0], requires_grad=True)
w0 = Tensor(0.0, requires_grad=True)
optimizer = optim.Adam([w, w0], lr=0.001)

for step in range(20_001):
    p = (x @ w + w0).sigmoid()
    loss = -(t * p.log() + (1 - t) * (1 - p).log()).sum()
    if step % 2_000 == 0:
        accuracy = np.mean((p.numpy() > 0.5) == t.numpy())
        print(f"step {step:5}  loss {loss:9.6f}  accuracy {accuracy:.6f}")

    optimizer.zero_grad()  # gradients add up until they are cleared
    loss.backward()  # fills w.grad and w0.grad
    optimizer.step()

new_patient = Tensor([15.0, 16.0])
print(f"readings (15, 16): infected with probability {(new_patient @ w + w0).sigmoid():.3f}")
