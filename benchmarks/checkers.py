"""Verdicts on the hard cases: ours beside those of PyTorch, JAX and HIPS autograd.

    python benchmarks/checkers.py            # needs the `bench` extra
    python benchmarks/checkers.py --cost     # the time to check a network of 100,000 parameters
    python benchmarks/checkers.py --picture  # redraws docs/img/check_steps.png

Each peer gets the same NumPy function and formula, wrapped as a custom op, and runs its checker at
its default step and tolerances, for first-order reverse mode. JAX has float64 switched on.
"""

import argparse
import time
import warnings
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import numpy as np
from hard_cases import CASES

from tinygrad_edu import nn
from tinygrad_edu.check import check_formula, gradcheck


def ours(case):
    return check_formula(case.total, case.formula, case.point, raise_on_failure=False).verdict


def pytorch(case):
    import torch

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach().numpy().copy()
            return torch.tensor(case.total(ctx.x))

        @staticmethod
        def backward(ctx, upstream):
            return upstream * torch.tensor(case.formula(ctx.x))

    torch.autograd.gradcheck(Custom.apply, torch.tensor(case.point, requires_grad=True))


def jax(case):
    import jax
    from jax.test_util import check_grads

    jax.config.update("jax_enable_x64", True)
    f = jax.custom_vjp(lambda x: case.total(np.asarray(x)))
    f.defvjp(lambda x: (f(x), x), lambda x, upstream: (upstream * case.formula(np.asarray(x)),))
    check_grads(f, (case.point,), order=1, modes=["rev"])


def autograd(case):
    from autograd.extend import defvjp, primitive
    from autograd.test_util import check_grads

    np.random.seed(0)  # it draws its direction from the global generator
    f = primitive(case.total)
    defvjp(f, lambda out, x: lambda upstream: upstream * case.formula(x))
    check_grads(f, modes=["rev"], order=1)(case.point)


def verdict_of(peer, case):
    """The peers only pass or raise."""
    try:
        with warnings.catch_warnings(action="ignore"):
            peer(case)
    except (AssertionError, RuntimeError, ValueError):
        return "wrong"
    return "right"


def table():
    peers = {"torch": pytorch, "jax": jax, "autograd": autograd}
    print("| Case | Truth | tinygrad_edu |", " | ".join(f"{n} {version(n)}" for n in peers), "|")
    print("| --- " * (3 + len(peers)) + "|")
    mistakes = Counter()
    for case in CASES:
        verdicts = {"ours": ours(case), **{n: verdict_of(peer, case) for n, peer in peers.items()}}
        cells = []
        for name, verdict in verdicts.items():
            if verdict == case.verdict:
                cells.append("✓")
            elif case.verdict == "inconclusive" and name in peers:  # it has no such verdict
                cells.append("passes" if verdict == "right" else "fails")
            else:
                cells.append(f"**{verdict}**")
                mistakes[name] += 1
        print("|", " | ".join([case.name, case.verdict, *cells]), "|")
    scored = sum(case.verdict != "inconclusive" for case in CASES)
    totals = " | ".join(str(mistakes[name]) for name in ("ours", *peers))
    print(f"| **Wrong verdicts of {scored}** | | {totals} |")


def cost():
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(32, 300)), rng.integers(10, size=32)
    for activation in (nn.ReLU, nn.Tanh):
        hidden = nn.Linear(300, 322, rng=rng)
        model = nn.Sequential(hidden, activation(), nn.Linear(322, 10, rng=rng))
        start = time.perf_counter()
        report = gradcheck(lambda model: nn.cross_entropy(model(x), labels), model)
        print(f"{activation.__name__}: {time.perf_counter() - start:.1f} s, {report}")


def picture():
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for ax, factor in zip(figure.subplots(1, 2, sharey=True), (1, 1.0001), strict=True):
        check_formula(np.sin, factor * np.cos(1.0), 1.0, raise_on_failure=False).plot(ax)
    figure.savefig(Path(__file__).parents[1] / "docs" / "img" / "check_steps.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cost", dest="job", action="store_const", const=cost, default=table)
    parser.add_argument("--picture", dest="job", action="store_const", const=picture)
    parser.parse_args().job()
