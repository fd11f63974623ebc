"""Models of the sizes that people really study."""

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn


class Attention(nn.Module):
    def __init__(self, n):
        self.q, self.k, self.v = (nn.Linear(n, n, bias=False, rng=seed) for seed in range(3))

    def forward(self, x):
        scores = tg.where(np.tri(len(x), dtype=bool), self.q(x) @ self.k(x).T / 4, -np.inf)
        return scores.softmax(-1) @ self.v(x)


class Block(nn.Module):
    def __init__(self, n):
        self.attn = Attention(n)
        self.mlp = nn.Sequential(nn.Linear(n, 32, rng=3), nn.ReLU(), nn.Linear(32, n, rng=4))

    def forward(self, x):
        x = x + self.attn((x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self):
        self.table = Tensor(np.random.default_rng(0).normal(size=(20, 16)), True)
        self.blocks = [Block(16) for _ in range(4)]
        self.head = nn.Linear(16, 20, rng=5)

    def forward(self, tokens):
        x = self.table[tokens]
        for block in self.blocks:
            x = block(x)
        return self.head(x)


@pytest.fixture
def gpt_loss():
    return nn.cross_entropy(GPT()(np.arange(8)), np.arange(1, 9))


@pytest.fixture
def rnn_loss():
    rng = np.random.default_rng(0)
    W, U, V = (
        Tensor(rng.normal(size=shape) / 4, True, name=name)
        for name, shape in {"W": (3, 16), "U": (16, 16), "V": (16, 4)}.items()
    )
    h = np.zeros((8, 16))
    for x in rng.normal(size=(30, 8, 3)):
        h = tg.tanh(x @ W + h @ U)
    return nn.cross_entropy(h @ V, rng.integers(0, 4, 8))
