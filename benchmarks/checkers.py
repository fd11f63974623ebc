"""Verdicts on the hard cases: ours beside those of PyTorch, JAX and HIPS autograd.

    python benchmarks/checkers.py              # needs the `bench` extra
    python benchmarks/checkers.py --libraries  # on libraries' own derivatives, with calls and time
    python benchmarks/checkers.py --cost       # calls and time to check a network
    python benchmarks/checkers.py --picture    # redraws docs/img/check_steps.png

Each peer gets the same NumPy function and formula, wrapped as a custom op, and runs its checker at
its default step and tolerances, for first-order reverse mode. JAX has float64 switched on.
"""

import argparse
import itertools
import statistics
import sys
import time
import warnings
from collections import Counter, defaultdict
from importlib.metadata import version
from pathlib import Path

import library_cases
import numpy as np
from hard_cases import CASES, Case

from tinygrad_edu import nn
from tinygrad_edu.check import check_formula, gradcheck


def ours(case):
    return check_formula(case.total, case.formula, case.point, raise_on_failure=False).verdict


def pytorch(case, f=None):
    import torch

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach().numpy().copy()
            return torch.tensor(np.asarray((f or case.total)(ctx.x)))

        @staticmethod
        def backward(ctx, upstream):
            return torch.tensordot(upstream, torch.tensor(case.formula(ctx.x)), upstream.ndim)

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


def with_pytorch(f, derivative, x):
    from torch.autograd.gradcheck import GradcheckError

    try:
        pytorch(Case("", "", f, derivative, x), f)
    except GradcheckError:
        return "wrong"
    return "right"


def with_scipy(f, derivative, x):
    """`check_grad` gives a distance and no verdict. This allows 1e-5 of the derivative's norm."""
    from scipy.optimize import check_grad

    return (
        "right" if check_grad(f, derivative, x) <= 1e-5 * np.linalg.norm(derivative(x)) else "wrong"
    )


def with_ours(f, derivative, x):
    return check_formula(f, derivative, x, raise_on_failure=False)


def measured(checker, f, derivative, x):
    """What a checker says, how many calls of f and its derivative it makes, and its seconds."""
    calls = []

    def counted(function):
        return lambda x: calls.append(None) or function(x)

    start = time.perf_counter()
    result = checker(counted(f), counted(derivative), x)
    return result, len(calls), time.perf_counter() - start


def libraries():
    checkers = {"tinygrad_edu": with_ours, "torch": with_pytorch, "scipy": with_scipy}
    rows = defaultdict(lambda: defaultdict(list))
    with_pytorch(np.sum, np.ones_like, np.ones(1))  # so that its imports are not timed
    for case in library_cases.cases():
        claims = {f"Right, from {case.library}": (case.derivative, "")}
        right = np.array(case.derivative(case.x))
        for bug, (plant, words) in library_cases.BUGS.items():
            # Every bug is planted in every gradient. Hessians get the one that is hardest to see.
            if right.ndim == 1 or bug == "one element off by 0.1%":
                claims[f"Wrong: {bug}"] = (
                    lambda x, case=case, plant=plant: plant(np.array(case.derivative(x)), x),
                    words,
                )
        for row, (derivative, words) in claims.items():
            truth = "wrong" if words else "right"
            for name, checker in checkers.items():
                result, calls, seconds = measured(checker, case.f, derivative, case.x)
                correct = getattr(result, "verdict", result) == truth
                rows[row][name].append((correct, calls, seconds, words in str(result)))
                if name == "tinygrad_edu" and not (correct and words in str(result)):
                    print(f"{case.name}, {row}: {result}", file=sys.stderr)

    print("| Derivatives | Cases |", " | ".join(checkers), "| Cause named |")
    print("| --- |" + " ---: |" * (2 + len(checkers)))
    for row in sorted(rows):
        cells = []
        for results in rows[row].values():
            correct, calls, seconds, _ = zip(*results, strict=True)
            median = statistics.median
            cells.append(f"{sum(correct)} / {median(calls):.0f} / {1e3 * median(seconds):.1f}")
        named = sum(named for *_, named in rows[row]["tinygrad_edu"]) if "Wrong" in row else ""
        print("|", " | ".join([row, str(len(correct)), *cells, str(named)]), "|")


def cost():
    import torch

    def network(activation, widths):
        pairs = enumerate(itertools.pairwise(widths))
        layers = [part for i, pair in pairs for part in (nn.Linear(*pair, rng=i), activation())]
        x, labels = rng.normal(size=(32, widths[0])), rng.integers(widths[-1], size=32)
        return lambda model: nn.cross_entropy(model(x), labels), nn.Sequential(*layers[:-1])

    def torch_network(widths):
        first, second = torch.nn.Linear(*widths[:2]), torch.nn.Linear(*widths[1:])
        model = torch.nn.Sequential(first, torch.nn.ReLU(), second)
        x, labels = torch.randn(32, widths[0]), torch.randint(widths[-1], (32,))
        return lambda m, x: torch.nn.functional.cross_entropy(m(x), labels), model, x

    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    checks = {
        f"{activation.__name__}, {len(widths) - 1} layers": network(activation, widths)
        for widths in ((300, 322, 10), (100,) * 12)
        for activation in (nn.Tanh, nn.ReLU, nn.Sigmoid)
    }
    for widths in ((20, 32, 3), (300, 322, 10)):
        checks[f"PyTorch in float32, ReLU, {widths}"] = torch_network(widths)
    for name, arguments in checks.items():
        times = []
        for _ in range(3):
            start = time.perf_counter()
            report = gradcheck(*arguments)
            times.append(time.perf_counter() - start)
        print(f"{name}: {report.calls} calls, {statistics.median(times):.2f} s; {report.summary}")


def picture():
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for ax, factor in zip(figure.subplots(1, 2, sharey=True), (1, 1.0001), strict=True):
        check_formula(np.sin, factor * np.cos(1.0), 1.0, raise_on_failure=False).plot(ax)
    figure.savefig(Path(__file__).parents[1] / "docs" / "img" / "check_steps.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cost", dest="job", action="store_const", const=cost, default=table)
    parser.add_argument("--libraries", dest="job", action="store_const", const=libraries)
    parser.add_argument("--picture", dest="job", action="store_const", const=picture)
    parser.parse_args().job()
