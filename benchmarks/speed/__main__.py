"""Time this library beside its peers, as Markdown tables. Needs the extra "bench", and Linux.

python benchmarks/speed [steps] [others] [start] [book] [derivatives] [tools]
"""

import importlib
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen

from contenders import CONTENDERS
from timing import check_equal, process, side_by_side, table
from workloads import BOOK, MAIN, OTHERS

ONE = Path(__file__).with_name("one.py")
# Left alone, glibc may return freed arrays to the system at every step. That doubles the time of
# whichever contender it happens to hit.
KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
TOLERANCE = {"float64": 1e-9, "float32": 1e-4}
EAGER = ["PyTorch", "PyTorch, fused", "autograd", "MyGrad", "MyGrad, unguarded"]
RATIOS = {
    "plain, against PyTorch": ("plain", ["PyTorch"]),
    "plain, against the fastest eager peer at its defaults": (
        "plain",
        ["PyTorch", "autograd", "MyGrad"],
    ),
    "plain, against the fastest eager peer, tuned": ("plain", EAGER),
    "jit, against PyTorch": ("jit", ["PyTorch"]),
    "jit, against NumPy by hand": ("jit", ["NumPy by hand"]),
    "Numba, against PyTorch": ("jit, Numba", ["PyTorch"]),
    "Numba, against JAX's jit": ("jit, Numba", ["JAX, jit", "JAX, jit, synchronous"]),
    "the steps, both with x transposed": ("jit, Numba, x transposed", ["JAX, jit, x transposed"]),
    "Numba's repeat, against JAX's scan": ("jit, Numba, repeat", ["JAX, scan"]),
    "the loops, both with x transposed": (
        "jit, Numba, repeat, x transposed",
        ["JAX, scan, x transposed"],
    ),
}


def worker(name, work, workers):
    """`run(n)` in a process of its own. In a shared one, JAX's steps can take twice as long."""
    command, env = [sys.executable, ONE, name, work.name], os.environ | KEEP_HEAP
    child = workers.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=env))

    def run(n):
        print(n, file=child.stdin, flush=True)
        return float(child.stdout.readline().split()[0])

    return run


def steps(workloads=MAIN):
    times = {}
    for work in workloads:
        with ExitStack() as workers:
            runs = {name: worker(name, work, workers) for name in CONTENDERS}
            check_equal({name: run(20) for name, run in runs.items()}, TOLERANCE[work.dtype])
            times[work.name] = side_by_side(runs)
    table("µs per step", times, 1e6)
    ratios = {
        name: {
            title: min(column[peer] for peer in peers) / column[ours]
            for title, (ours, peers) in RATIOS.items()
        }
        for name, column in times.items()
    }
    table("times as fast", ratios)


def alone(name, work, count, cache):
    seconds, output = process(ONE, name, work.name, input=str(count), TINYGRAD_EDU_CACHE=cache)
    return seconds, *map(float, output.split())


def start():
    """A fresh process that takes three steps: imports, data and compilation included."""
    seconds, memory = {}, {}
    names = [
        "plain",
        "jit",
        "jit, Numba",
        "PyTorch",
        "autograd",
        "MyGrad",
        "NumPy by hand",
        "JAX, jit",
    ]
    for work in MAIN:
        with tempfile.TemporaryDirectory() as cache:
            results = {name: alone(name, work, 3, cache) for name in names}
            results["jit, Numba, cached"] = alone("jit, Numba", work, 3, cache)
        check_equal({name: result[1] for name, result in results.items()}, TOLERANCE[work.dtype])
        seconds[work.name] = {name: result[0] for name, result in results.items()}
        memory[work.name] = {name: result[2] for name, result in results.items()}
    table("seconds to first results", seconds)
    table("peak MB", memory, 1e-6)


def book():
    names = [
        "plain",
        "jit, repeat",
        "jit, Numba, repeat",
        *EAGER,
        "JAX, jit",
        "JAX, scan",
        "NumPy by hand",
    ]
    rounds = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            results = {name: alone(name, BOOK, 20_000, cache) for name in names}
            results["jit, Numba, repeat, cached"] = alone("jit, Numba, repeat", BOOK, 20_000, cache)
        # Over so many steps rounding grows: PyTorch's two Adams end 1e-7 apart.
        check_equal({name: result[1] for name, result in results.items()}, 1e-6)
        rounds.append(results)
    medians = {name: statistics.median(r[name][0] for r in rounds) for name in rounds[0]}
    table("seconds", {"20,000 steps, whole process": medians})


SECTIONS = {
    "steps": steps,
    "others": lambda: steps(OTHERS),
    "start": start,
    "book": book,
    "derivatives": lambda: importlib.import_module("derivatives").main(),
    "tools": lambda: importlib.import_module("tools").main(),
}

if not SECTIONS.keys() >= set(sys.argv[1:]):
    sys.exit(__doc__)
for section in sys.argv[1:] or SECTIONS:
    print(f"\n## {section}")
    SECTIONS[section]()
