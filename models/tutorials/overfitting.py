"""Training against test accuracy: the book's model, beside a network that really overfits."""

from pathlib import Path

import numpy as np

from tinygrad_edu import Tensor, optim

from ..console import print_table
from ..metrics import Array
from ..network import Network
from ..plots import figure, save_graph
from ..training import train
from .infection import Screening, patients

STEPS = 2_500
TRAINING_ROWS = 1_120
FEW_ROWS = 100
WIDTH = 64


def run(out: Path) -> None:
    x, t = patients(20160531, healthy=800, infected=600)
    training = x[:TRAINING_ROWS], t[:TRAINING_ROWS]
    test = x[TRAINING_ROWS:], t[TRAINING_ROWS:]
    titles = [
        f"3 weights on {TRAINING_ROWS:,} rows",
        f"{WIDTH} hidden units on {FEW_ROWS} rows",
    ]
    print(f"Overfitting: {titles[0]} (logistic), against {titles[1]} (network).")

    model = Screening()
    batch = Tensor(training[0], name="x"), Tensor(training[1], name="t")
    optimizer = optim.Adam(model.parameters(), lr=0.001)
    logistic = {
        step: (model.accuracy(*training), model.accuracy(*test))
        for step in train(model.loss, optimizer, [batch], range(1, STEPS + 1))
    }
    wide = overfit((x[:FEW_ROWS], t[:FEW_ROWS]), test, out)

    rows = [
        [f"{step:,}", *(f"{accuracy:.6f}" for accuracy in logistic[step] + wide[step])]
        for step in (1, 500, 1_000, 2_000, 2_500)
    ]
    print_table(["accuracy at step", "logistic: train", "test", "network: train", "test"], rows)
    print(model.describe())
    print("Three weights hardly overfit: their gap is mostly the luck of a small test set.")
    print("The network learns its few rows by heart, and gets worse on new ones as it does.")

    with figure(out / "overfitting.png", columns=2, size=(10, 4.2)) as panels:
        for axes, title, history in zip(panels, titles, [logistic, wide], strict=True):
            on_training, on_test = zip(*history.values(), strict=True)
            axes.plot(list(history), on_training, label="training rows")
            axes.plot(list(history), on_test, "--", label="test rows")
            axes.set(title=title, xlabel="step", ylabel="accuracy")
            axes.legend(loc="lower right")


def overfit(
    training: tuple[Array, Array], test: tuple[Array, Array], out: Path
) -> dict[int, tuple[float, float]]:
    """Train a wide network with nothing to restrain it. Give both accuracies by step."""
    mean, scale = training[0].mean(axis=0), training[0].std(axis=0)
    network = Network(inputs=2, hidden=WIDTH, classes=2)

    def accuracy(x: Array, t: Array) -> float:
        return float(np.mean(network.log_probabilities((x - mean) / scale).argmax(axis=1) == t))

    batch = network.batch((training[0] - mean) / scale, training[1])
    optimizer = optim.Adam(network.parameters(), lr=0.01)
    history = {
        step: (accuracy(*training), accuracy(*test))
        for step in train(network.loss, optimizer, [batch], [1, *range(10, STEPS + 1, 10)])
    }
    save_graph(network.loss(*batch), out, "overfitting")
    return history
