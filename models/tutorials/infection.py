"""Infection screening by logistic regression, from chapter 2 of Etsuji Nakai's TensorFlow book."""

from pathlib import Path

import numpy as np

from tinygrad_edu import Tensor, nn, no_grad, optim

from ..console import print_table
from ..metrics import Array
from ..plots import figure, save_graph, scatter_classes
from ..training import train

NEW_PATIENT = (15, 16)


def patients(seed: int, healthy: int, infected: int) -> tuple[Array, Array]:
    """Two test readings per patient, and 1 for the infected, drawn just as the book draws them."""
    rng = np.random.RandomState(seed)
    x0 = rng.standard_normal((healthy, 2)) * np.sqrt(20) + (10, 11)
    x1 = rng.standard_normal((infected, 2)) * np.sqrt(22) + (18, 20)
    order = rng.permutation(healthy + infected)
    return np.vstack([x0, x1])[order], np.repeat([0.0, 1.0], [healthy, infected])[order]


class Screening(nn.Module):
    """The book's model and loss, written out."""

    def __init__(self) -> None:
        self.w0 = Tensor(0.0, requires_grad=True, name="w0")
        self.w = Tensor([0.0, 0.0], requires_grad=True, name="w")

    def forward(self, x: Tensor) -> Tensor:
        p = (x @ self.w + self.w0).sigmoid()
        p.name = "p"
        return p

    def loss(self, x: Tensor, t: Tensor) -> Tensor:
        p = self(x)
        loss: Tensor = -(t * p.log() + (1 - t) * (1 - p).log()).sum()
        return loss

    def probability(self, x: Array) -> Array:
        with no_grad():
            return np.asarray(self(Tensor(x)))

    def accuracy(self, x: Array, t: Array) -> float:
        return float(np.mean((self.probability(x) > 0.5) == t))

    def describe(self) -> str:
        w1, w2 = self.w.numpy()
        return f"w0 = {self.w0.item():.6f}, w1 = {w1:.6f}, w2 = {w2:.6f}"


def run(out: Path) -> None:
    print("Infection screening: logistic regression on two readings from 35 patients, by Adam.")
    x, t = patients(20160512, healthy=20, infected=15)
    batch = Tensor(x, name="x"), Tensor(t, name="t")
    model = Screening()
    optimizer = optim.Adam(model.parameters(), lr=0.001)
    rows = [
        [f"{step:,}", f"{model.loss(*batch).item():.6f}", f"{model.accuracy(x, t):.6f}"]
        for step in train(model.loss, optimizer, [batch], range(2_000, 20_001, 2_000))
    ]
    print_table(["step", "loss", "accuracy"], rows)
    print(model.describe())
    p = model.probability(np.array(NEW_PATIENT))
    print(f"A new patient with readings {NEW_PATIENT} is infected with probability {p:.3f}.")
    plot(model, x, t, out / "infection.png")
    save_graph(model.loss(*batch), out, "infection")


def plot(model: Screening, x: Array, t: Array, path: Path) -> None:
    x1, x2 = np.meshgrid(np.linspace(0, 30, 151), np.linspace(0, 30, 151))
    p = model.probability(np.stack([x1, x2], axis=-1))
    with figure(path, size=(6.4, 5.2)) as axes:
        shading = axes.pcolormesh(x1, x2, p, cmap="Greys", vmin=0, vmax=2.5)
        bar = axes.figure.colorbar(shading, label="probability of infection")
        bar.ax.set_ylim(0, 1)  # the darker greys go unused, so that the points stand out
        scatter_classes(axes, x, t, ("not infected", "infected"))
        axes.contour(x1, x2, p, levels=[0.5], colors="black")
        axes.plot([], [], color="black", label="p = 0.5")
        axes.plot(*NEW_PATIENT, "k*", markersize=11, label="new patient")
        axes.set(xlim=(0, 30), ylim=(0, 30), aspect="equal", title="Infection screening")
        axes.set(xlabel="reading x1", ylabel="reading x2")
        axes.legend(loc="lower right", framealpha=1)
