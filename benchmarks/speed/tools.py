"""The checker, the study tools and the commands, on a small and a large input each."""

import itertools
import statistics
import tempfile
from pathlib import Path

import numpy as np
from timing import clock, process, table

from tinygrad_edu import nn
from tinygrad_edu.check import gradcheck
from tinygrad_edu.study import derive, draw, explain


def median_of_three(f):
    return statistics.median(clock(lambda _: f(), 1) for _ in range(3))


def study(sizes, folder):
    layers = [nn.Linear(a, b, rng=i) for i, (a, b) in enumerate(itertools.pairwise(sizes))]
    model = nn.Sequential(*[x for layer in layers for x in (layer, nn.Tanh())][:-1])
    x, y = np.random.default_rng(0).normal(size=(32, sizes[0])), np.eye(32, sizes[-1])

    def loss():
        return nn.binary_cross_entropy_with_logits(model(x), y)

    tools = {
        "gradcheck": lambda: gradcheck(lambda model: loss(), model),
        "explain, printed": lambda: str(explain(loss())),
        "explain, as a page": lambda: explain(loss()).save(folder / "page.html"),
        "draw, as SVG": lambda: draw(loss(), folder / "graph.svg"),
        "derive": lambda: str(derive(loss(), layers[0].weight)),
    }
    return {name: median_of_three(f) for name, f in tools.items()}


def command(*arguments):
    return process("-m", "tinygrad_edu.models.cli", *arguments)[0]


def fit_and_predict(rows, folder):
    rng, path = np.random.default_rng(0), folder / "table.csv"
    x = rng.normal(size=(rows, 9))
    y = x @ rng.normal(size=9) > rng.logistic(size=rows)
    np.savetxt(path, np.c_[x, y], "%.5g", ",", header=",".join("abcdefghiy"), comments="")
    fit = "fit", path, "--target", "y", "--out", folder
    return {
        "fit": command(*fit),
        "fit --hidden 8": command(*fit, "--hidden", 8),
        "predict": command("predict", folder / "model.npz", path),
    }


def import_seconds():
    code = "import time, numpy; t = time.time(); import tinygrad_edu; print(time.time() - t)"
    return statistics.median(float(process("-c", code)[1]) for _ in range(5))


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        networks = {"6-8-1": (6, 8, 1), "11 layers, 111,100 weights": (100,) * 12}
        table("ms", {name: study(sizes, folder) for name, sizes in networks.items()}, 1e3)
        table(
            "seconds", {f"{rows:,} rows": fit_and_predict(rows, folder) for rows in (400, 100_000)}
        )
        names = "infection", "overfitting", "admissions"
        runs = {f"run {name}": command("run", name, "--out", folder) for name in names}
        runs["import tinygrad_edu, after NumPy"] = import_seconds()
        table("seconds", {"time": runs})
