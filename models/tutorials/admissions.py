"""Student admissions, after Udacity's exercise: one sigmoid unit, and its error term."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from textwrap import indent

import numpy as np

from tinygrad_edu import Tensor, no_grad, optim
from tinygrad_edu.study import derive

from ..console import print_table
from ..metrics import Array, log_prior, print_scores, score
from ..network import Network, log_probabilities
from ..plots import save_graph
from ..training import train
from . import applicants

EPOCHS = 1_000
REPORTED_EPOCHS = range(0, EPOCHS, 100)
HIDDEN = 8

RowLoss = Callable[[Tensor, Tensor], Tensor]


def squared_error(p: Tensor, y: Tensor) -> Tensor:
    return (y - p) ** 2 / 2


def cross_entropy(p: Tensor, y: Tensor) -> Tensor:
    return -(y * p.log() + (1 - y) * (1 - p).log())


LOSSES = {"squared error": squared_error, "cross-entropy": cross_entropy}


def unit(w: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The tutorial's network, which has no bias: h = x @ w and p = sigmoid(h)."""
    h = x @ w
    p = h.sigmoid()
    h.name, p.name = "h", "p"
    return h, p


def mean_loss(row_loss: RowLoss, w: Tensor, x: Tensor, y: Tensor) -> Tensor:
    loss: Tensor = row_loss(unit(w, x)[1], y).mean()
    return loss


def train_unit(row_loss: RowLoss, x: Tensor, y: Tensor) -> tuple[Tensor, list[float]]:
    """Gradient descent as in the tutorial. Give the weights, and each reported epoch's MSE."""
    start = np.random.RandomState(42).normal(scale=6**-0.5, size=6)
    w = Tensor(start, requires_grad=True, name="w")
    pauses = [*(epoch + 1 for epoch in REPORTED_EPOCHS), EPOCHS]  # epochs count from 0
    errors = []
    for _ in train(partial(mean_loss, row_loss, w), optim.SGD([w], lr=0.5), [(x, y)], pauses):
        with no_grad():
            errors.append(2 * mean_loss(squared_error, w, x, y).item())
    return w, errors[:-1]


def train_network(x: Array, y: Array) -> Network:
    network = Network(x.shape[1], HIDDEN, classes=2)
    optimizer = optim.Adam(network.parameters(), lr=0.02, weight_decay=0.01)
    list(train(network.loss, optimizer, [network.batch(x, y)], range(100, EPOCHS + 1, 100)))
    return network


def run(out: Path, real: applicants.Applicants | None = None) -> None:
    data = real or applicants.simulate()
    x, y = data.inputs(), data.admit.astype(int)
    training, test = np.split(np.random.RandomState(42).permutation(len(y)), [len(y) * 9 // 10])
    print(f"Student admissions: {len(training):,} applicants to train on, {len(test):,} to test.")
    if real is None:
        print("They are simulated. For the real ones, pass --data student_data.csv.")
    if data.skipped:
        print(f"Rows skipped because a value is missing: {data.skipped:,}")

    batch = Tensor(x[training], name="x"), Tensor(data.admit[training], name="y")
    units = {name: train_unit(row_loss, *batch) for name, row_loss in LOSSES.items()}
    print_error_terms(units["cross-entropy"][0], *batch)
    print_training(units)

    # Weight decay treats all weights alike, so the scores first get the spread of the other inputs.
    spread = np.append(x[training, :2].std(axis=0), np.ones(4))
    standard = (x - x[training].mean(axis=0)) / np.where(spread > 1e-9, spread, 1)
    network = train_network(standard[training], y[training])

    prior = log_prior(y[training], 2)
    answers = {f"{['reject', 'admit'][prior.argmax()]} everybody": np.tile(prior, (len(test), 1))}
    for name, (w, _) in units.items():
        answers[f"one unit, {name}"] = log_probabilities(x[test] @ w.numpy())
    answers[f"{HIDDEN} hidden units, weight decay"] = network.log_probabilities(standard[test])
    print_scores("on the test rows", {name: score(p, y[test]) for name, p in answers.items()})
    print("So few test rows say little. `tinygrad-edu fit --folds 10` tests on every row.")
    applicants.plot(data, out)
    save_graph(mean_loss(cross_entropy, units["cross-entropy"][0], *batch), out, "admissions")
    network_loss = network.loss(*network.batch(standard[training], y[training]))
    save_graph(network_loss, out, "admissions_network")


def print_error_terms(w: Tensor, x: Tensor, y: Tensor) -> None:
    for name, row_loss in LOSSES.items():
        h, p = unit(w, x)
        loss = row_loss(p, y).sum()
        print(f"\nThe error term is -dloss/dh. For {name}:\n")
        print(indent(str(derive(loss, h)), "   "))


def print_training(units: dict[str, tuple[Tensor, list[float]]]) -> None:
    weights, errors = zip(*units.values(), strict=True)
    rows = [
        [str(epoch), *(f"{mse[n]:.6f}{' (rose!)' * (n and mse[n] > mse[n - 1])}" for mse in errors)]
        for n, epoch in enumerate(REPORTED_EPOCHS)
    ]
    print_table(["MSE after epoch", *units], rows)
    inputs = ["gre", "gpa", *(f"rank {rank}" for rank in applicants.RANKS)]
    rows = [[name, *(f"{w.numpy()[n]:.6f}" for w in weights)] for n, name in enumerate(inputs)]
    print_table(["final weight of", *units], rows)
