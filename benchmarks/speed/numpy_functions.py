"""The gradients of a sample of NumPy's functions, small and large, and two Jacobians.

python benchmarks/speed/numpy_functions.py [NAME ...]
"""

import sys
from types import SimpleNamespace

import autograd
import autograd.numpy as anp
import autograd.scipy.special
import numpy as np
import scipy.optimize
import scipy.special
import timing
import torch

import tinygrad_edu as tg

SIZES = {"small": 8, "large": 300}  # x is an n by n matrix, positive definite
timing.ROUNDS, timing.SETTLE = 3, 0.01

# `lib` is NumPy, or what stands for it. `c` is a constant like x.
FUNCTIONS = {
    "arctan": lambda lib, x, c: lib.arctan(x),
    "logaddexp": lambda lib, x, c: lib.logaddexp(x, c),
    "erf": lambda lib, x, c: SPECIAL[lib].erf(x),
    "pad": lambda lib, x, c: lib.pad(x, 2, "constant"),
    "roll": lambda lib, x, c: lib.roll(x, 3, 1),
    "tile": lambda lib, x, c: lib.tile(x, (2, 2)),
    "repeat": lambda lib, x, c: lib.repeat(x, 3, 0),
    "tril": lambda lib, x, c: lib.tril(x),
    "diag": lambda lib, x, c: lib.diag(x),
    "sort": lambda lib, x, c: lib.sort((x + c).reshape(-1)),
    "cumsum": lambda lib, x, c: lib.cumsum(x, 1),
    "diff": lambda lib, x, c: lib.diff(x),
    "gradient": lambda lib, x, c: lib.gradient(x, axis=0),
    "trace": lambda lib, x, c: lib.trace(x),
    "einsum": lambda lib, x, c: lib.einsum("ij,jk->ik", x, c),
    "tensordot": lambda lib, x, c: lib.tensordot(x, c, 1),
    "kron": lambda lib, x, c: lib.kron(x, c[:2, :2]),
    "solve": lambda lib, x, c: lib.linalg.solve(x, c[0]),
    "inv": lambda lib, x, c: lib.linalg.inv(x),
    "det": lambda lib, x, c: lib.linalg.det(x),
    "slogdet": lambda lib, x, c: lib.linalg.slogdet(x)[1],
    "cholesky": lambda lib, x, c: lib.linalg.cholesky((x + x.T) / 2),
    "eigh": lambda lib, x, c: lib.linalg.eigh((x + x.T) / 2)[0],
    "svd": lambda lib, x, c: lib.linalg.svd(x, full_matrices=False)[1],
    "pinv": lambda lib, x, c: lib.linalg.pinv(x),
}


class Torch(SimpleNamespace):
    """PyTorch under NumPy's names."""

    __hash__ = object.__hash__

    def __getattr__(self, name):
        return getattr(torch, name)


TORCH = Torch(
    pad=lambda x, width, mode: torch.nn.functional.pad(x, (width,) * 4),
    repeat=torch.repeat_interleave,
    sort=lambda x: torch.sort(x).values,
    gradient=lambda x, axis: torch.gradient(x, dim=axis)[0],
    kron=lambda a, b: torch.kron(a, b.contiguous()),
)
SPECIAL = {np: scipy.special, anp: autograd.scipy.special, TORCH: torch.special}


def gradients(f, n):
    rng = np.random.default_rng(0)
    c = rng.normal(size=(n, n))
    x = np.eye(n) + c @ c.T / n / 10
    weights = rng.normal(size=np.shape(f(np, x, c)))
    ours = tg.grad(lambda x: np.sum(f(np, x, c) * weights))
    theirs = autograd.grad(lambda x: anp.sum(f(anp, x, c) * weights))
    x_ours, c_ours, weights_ours = map(tg.Tensor, (x, c, weights))  # so that no call copies them
    uncopied = tg.grad(lambda x: np.sum(f(np, x, c_ours) * weights_ours))
    leaf = torch.tensor(x, requires_grad=True)
    c_torch, weights_torch = torch.tensor(c), torch.tensor(weights)

    def with_torch():
        return torch.autograd.grad((f(TORCH, leaf, c_torch) * weights_torch).sum(), leaf)[0].numpy()

    return {
        "ours": lambda: ours(x),
        "ours, on Tensors": lambda: uncopied(x_ours),
        "autograd": lambda: theirs(x),
        "PyTorch": with_torch,
    }


def jacobians():
    t, p, x = np.linspace(0, 5, 250), np.linspace(0.5, 2, 8), np.linspace(1, 2, 1000)

    def peaks(p, lib=np, t=t):
        bumps = [p[i] * lib.exp(-((t - p[i + 1]) ** 2) / p[i + 2] ** 2) for i in (2, 5)]
        return p[0] * lib.exp(-p[1] * t) + bumps[0] + bumps[1]

    def squares(x, lib=np):
        return lib.stack([x[i] ** 2 for i in range(len(x))])

    t_torch, p_torch, x_torch = map(torch.tensor, (t, p, x))
    tall = timing.calls(
        {
            "ours": lambda: tg.jacobian(peaks)(p),
            "autograd": lambda: autograd.jacobian(peaks)(p, anp),
            "PyTorch": lambda: torch.func.jacfwd(peaks)(p_torch, torch, t_torch).numpy(),
        }
    )
    differences = {"differences": lambda: scipy.optimize.approx_fprime(p, peaks)}
    timing.SAMPLES = 1
    stacked = timing.calls(
        {
            "ours": lambda: tg.jacobian(squares)(x),
            "PyTorch": lambda: torch.func.jacfwd(squares)(x_torch, torch).numpy(),
        }
    )
    rows = {"250 by 8": tall | timing.calls(differences), "stack of 1,000": stacked}
    show("Jacobian, ms", rows, 1e3)


def show(title, rows, scale):
    names = dict.fromkeys(name for row in rows.values() for name in row)
    columns = {k: {row: x[k] * scale for row, x in rows.items() if k in x} for k in names}
    for peer in "autograd", "PyTorch":
        ratios = {row: x[peer] / x["ours"] for row, x in rows.items() if peer in x}
        columns[f"{peer} / ours"] = ratios
    timing.table(title, columns)


def main(names):
    """Each name is a function, a size or "jacobian". With none, everything is timed."""
    functions = [name for name in FUNCTIONS if name in names] or list(FUNCTIONS)
    sizes = [size for size in SIZES if size in names] or ([] if names == ["jacobian"] else SIZES)
    for size in sizes:
        rows = {name: timing.calls(gradients(FUNCTIONS[name], SIZES[size])) for name in functions}
        show(f"Gradient at n = {SIZES[size]}, µs", rows, 1e6)
    if not names or "jacobian" in names:
        jacobians()


if __name__ == "__main__":
    main(sys.argv[1:])
