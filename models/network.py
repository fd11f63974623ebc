"""The classifier behind the models: logistic regression, or a network with one hidden layer."""

from typing import Protocol

import numpy as np

from tinygrad_edu import Tensor, nn, no_grad

from .metrics import Array

ROWS_AT_ONCE = 10_000  # bounds the memory that predicting takes


class Rows(Protocol):
    """An array of inputs, or what stands for one."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> "Rows": ...
    def __matmul__(self, weights: Array, /) -> Array: ...


class Network(nn.Module):
    """Maps inputs to logits: one per class, or a single one if there are two classes."""

    def __init__(self, inputs: int, hidden: int, classes: int, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.classes = classes
        self.hidden = nn.Linear(inputs, hidden, rng=rng) if hidden else None
        self.output = nn.Linear(hidden or inputs, 1 if classes == 2 else classes, rng=rng)

    @property
    def first(self) -> nn.Linear:
        """The layer that takes the inputs."""
        return self.output if self.hidden is None else self.hidden

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.first(x))

    def finish(self, sums: Tensor) -> Tensor:
        """The logits, given the first layer's weighted sums."""
        logits: Tensor = sums if self.hidden is None else self.output(sums.tanh())
        logits.name = "logits"
        return logits

    def batch(self, x: Array, y: Array) -> tuple[Tensor, Tensor]:
        """Wrap inputs and class numbers as `loss` takes them."""
        targets = y[:, None].astype(float) if self.classes == 2 else y
        return Tensor(x, name="x"), Tensor(targets, name="y")

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """The mean cross-entropy, through a sigmoid for two classes and a softmax for more."""
        return self.cross_entropy(self(x), y)

    def cross_entropy(self, logits: Tensor, y: Tensor) -> Tensor:
        if self.classes == 2:
            return nn.binary_cross_entropy_with_logits(logits, y)
        return nn.cross_entropy(logits, y)

    def log_probabilities(self, x: Rows) -> Array:
        weight, bias = (parameter.numpy() for parameter in self.first.parameters())
        parts = (x[start : start + ROWS_AT_ONCE] for start in range(0, len(x), ROWS_AT_ONCE))
        with no_grad():
            logits = [self.finish(Tensor(part @ weight + bias)).numpy() for part in parts]
            return log_probabilities(np.vstack(logits))


def log_probabilities(logits: Array) -> Array:
    """(rows, classes) log-probabilities. A lone logit z stands for the pair (0, z)."""
    logits = logits.reshape(len(logits), -1)
    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    return np.asarray(Tensor(logits).log_softmax(axis=1))
