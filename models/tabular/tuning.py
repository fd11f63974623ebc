"""Train a network with no settings from the user: split the rows, and choose the L2 penalty."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from models.metrics import Array, improves, log_prior, row_losses
from models.network import Network
from models.training import train
from tinygrad_edu import Tensor, optim

# A penalty multiplies ½‖w‖² beside the summed loss: it is scikit-learn's 1 / C.
PENALTIES = (1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)
BATCH_ROWS = 1024
MIN_EPOCHS = 5
STAGES = 20  # the learning rate falls from one stage to the next
MAX_WHITENED = 500  # inputs; the cost of whitening grows with their cube
VALIDATION_ROWS = 300  # enough to compare two penalties


def stratified_folds(y: Array, folds: int, seed: int) -> Iterator[tuple[Array, Array]]:
    """Yield training and held-out rows, both shuffled. Each class is dealt out like cards."""
    shuffled = np.random.default_rng(seed).permutation(len(y))
    fold = np.empty(len(y), int)
    fold[np.argsort(y[shuffled], kind="stable")] = np.arange(len(y)) % folds
    for k in range(min(folds, len(y))):
        yield shuffled[fold != k], shuffled[fold == k]


def principal_axes(x: Array, parts: list[Array]) -> tuple[Array, Array]:
    """The directions in which these rows of `x` are uncorrelated, and the variance along each."""
    rows = sum(map(len, parts))
    if x.shape[1] > MAX_WHITENED:  # keep the columns as they are: a dot product with 1
        return np.array(1.0), np.sum([np.square(x[p]).sum(axis=0) for p in parts], axis=0) / rows
    variances, axes = np.linalg.eigh(sum(x[part].T @ x[part] for part in parts) / rows)
    return axes, variances.clip(min=0)


@dataclass
class Problem:
    """Encoded rows with their class numbers, and the kind of network to fit to them."""

    x: Array
    y: Array
    classes: int
    hidden: int
    seed: int

    def stages(self, rows: Array, penalty: float) -> Iterator[tuple[int, Network]]:
        """Train a new network on `rows`, yielding it with the step count after each stage."""
        parts = np.array_split(rows, math.ceil(len(rows) / BATCH_ROWS))
        shrinkage = penalty / len(rows)
        # Adam crawls where columns are nearly alike. So it trains a twin of the network on
        # whitened inputs, whose first weights u stand for the real ones, axes @ (stretch * u).
        axes, variances = principal_axes(self.x, parts)
        stretch = (variances[:, None] + 4 * shrinkage) ** -0.5  # the loss curves by variance / 4
        network, twin = (Network(len(stretch), self.hidden, self.classes, self.seed) for _ in "12")
        first = "hidden.weight" if self.hidden else "output.weight"
        u = dict(twin.named_parameters())[first]
        batches = [twin.batch(self.x[part].dot(axes) * stretch.T, self.y[part]) for part in parts]
        # Start near the baseline: a rare class's bias would otherwise have far to travel.
        prior = log_prior(self.y[rows], self.classes)
        bias = np.diff(prior) if self.classes == 2 else prior
        twin.load_state_dict(twin.state_dict() | {"output.bias": bias})

        def loss_of(x: Tensor, y: Tensor) -> Tensor:
            squares: Tensor = (u * stretch).square().sum()  # turning by `axes` keeps lengths
            if self.hidden:
                squares += twin.output.weight.square().sum()
            return twin.loss(x, y) + shrinkage / 2 * squares

        # Under a weak penalty, a logistic model's weights may have to grow large.
        rate = 0.1 if self.hidden else 0.2 / math.sqrt(min(penalty, 1))
        optimizer = optim.Adam(twin.parameters(), lr=rate, betas=(0.9, 0.99))
        steps = max(300 if self.hidden else 200, MIN_EPOCHS * len(batches))
        pauses = [steps * stage // STAGES for stage in range(1, STAGES + 1)]
        for done in train(loss_of, optimizer, batches, pauses):
            optimizer.lr = rate * (1 + math.cos(math.pi * done / steps)) / 2
            network.load_state_dict(twin.state_dict() | {first: np.dot(axes, stretch * u.numpy())})
            yield done, network

    def losses(self, network: Network, rows: Array) -> Array:
        return row_losses(network.log_probabilities(self.x[rows]), self.y[rows])

    def choose_penalty(self, rows: Array) -> float:
        """Move each way from the usual best, while the loss on unseen rows clearly falls."""
        splits = list(stratified_folds(self.y[rows], 3, self.seed))
        splits = splits[: math.ceil(VALIDATION_ROWS / len(splits[0][1]))]

        def validation_losses(penalty: float) -> Array:
            losses = []
            for inner, unseen in splits:
                *_, (_, network) = self.stages(rows[inner], penalty)
                losses.append(self.losses(network, rows[unseen]))
            return np.concatenate(losses)

        best = 10.0 if self.hidden else 1.0
        lowest = validation_losses(best)
        stronger = [penalty for penalty in PENALTIES if penalty > best]
        weaker = [penalty for penalty in reversed(PENALTIES) if penalty < best]
        # A weaker penalty needs more evidence, since overfitting does the greater harm.
        for direction, standard_errors in (stronger, 0.5), (weaker, 1.0):
            for penalty in direction:
                losses = validation_losses(penalty)
                if improves(lowest, losses, standard_errors):
                    best, lowest = penalty, losses
                elif penalty != 1:  # on few rows, even 1 may flatten a network: look beyond it
                    break
        return best
