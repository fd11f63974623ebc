"""How the files in version_1/ were made. Run with release 0.1.0 (commit 7a0638f), and no other.

python tests/stored/write_version_1.py tests/stored/version_1
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn, optim

folder = Path(sys.argv[1])
x, y = np.arange(8.0).reshape(4, 2) / 8, np.array([[0.0], [1.0], [1.0], [0.0]])


def train(model, optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        model.loss(model(x), y).backward()
        optimizer.step()


leaf = Tensor([1.0, 2.0], True, np.float32, name="w")
leaf.data[0] = 3
(leaf * leaf).sum().backward()
stored = {"leaf": leaf, "constant": Tensor([1, 2])}
stored["op"] = tg.Op("double", np.add, vjps=[None, None], note="A user's op.")

for name, make in [
    ("sgd", lambda params: optim.SGD(params, 0.1, 0.9)),
    ("adam", lambda params: optim.Adam(params, 0.1)),
    ("adamw", lambda params: optim.AdamW(params, 0.1)),
]:
    first, last = nn.Linear(2, 3, rng=0), nn.Linear(3, 1, rng=1)
    model = nn.Sequential(first, tg.tanh, tg.softmax, nn.ReLU(), last)
    model.loss, model.scale, model.counts = nn.mse_loss, Tensor([2.0]), np.arange(3.0)
    first.bias.requires_grad = False
    optimizer = make(model.parameters())
    train(model, optimizer)
    stored[name] = pickle.loads(pickle.dumps((model, optimizer)))
    stored[f"{name} state"] = optimizer.state_dict()
    np.savez(folder / f"{name}.npz", **model.state_dict())
    train(model, optimizer)
    stored[f"{name} three steps later"] = model.state_dict()

(folder / "objects.pickle").write_bytes(pickle.dumps(stored))
functions = [tg.no_grad, Tensor.numpy, tg.norm, tg.grad, nn.cross_entropy]
(folder / "functions.pickle").write_bytes(pickle.dumps(functions))
