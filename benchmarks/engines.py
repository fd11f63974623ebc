"""Run check_engine on engines that others wrote. They are right, so none may be accused.

    python benchmarks/engines.py

It skips any that is not installed. DeZero is not in the `bench` extra: `pip install dezero`.
"""

import time
from importlib import import_module

import numpy as np

from tinygrad_edu.check import check_engine


def pytorch(precision):
    torch = import_module("torch")

    def tensor(data, requires_grad=False):
        return torch.tensor(data, dtype=getattr(torch, precision), requires_grad=requires_grad)

    return tensor


def dezero():
    np.int = int  # it was written for a NumPy that had this alias
    return import_module("dezero").Variable


ENGINES = {
    "micrograd": lambda: import_module("micrograd.engine").Value,
    "MyGrad": lambda: import_module("mygrad").Tensor,
    "DeZero": dezero,
    "PyTorch, float64": lambda: pytorch("float64"),
    "PyTorch, float32": lambda: pytorch("float32"),
    "tinygrad_edu": lambda: import_module("tinygrad_edu").Tensor,
}

if __name__ == "__main__":
    for name, load in ENGINES.items():
        try:
            engine = load()
        except ImportError:
            print(f"{name:<18} not installed")
            continue
        times = []
        for _ in range(3):
            start = time.perf_counter()
            report = check_engine(engine)
            times.append(time.perf_counter() - start)
        print(f"{name:<18} {np.median(times):.1f} s  {report.verdict}: {report.summary}")
