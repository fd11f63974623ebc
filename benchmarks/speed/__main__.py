"""Time this library beside its peers, as Markdown tables. Needs the extra "bench", and Linux.

python benchmarks/speed [steps] [others] [networks] [start] [book] [derivatives] [tools]
"""

import importlib
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen

import networks
import numpy as np
from contenders import CONTENDERS
from timing import check_equal, process, side_by_side, table
from workloads import BOOK, MAIN, OTHERS

ONE = Path(__file__).with_name("one.py")
TOLERANCE = {"float64": 1e-9, "float32": 1e-4}
# How far apart the weights may end, as a share of their length. Adam scales even a gradient that
# is pure rounding up to a full step, so float32 runs drift apart.
DRIFT = {"float64": 1e-9, "float32": 2e-3}
EAGER = ["PyTorch", "PyTorch, fused", "autograd", "MyGrad", "MyGrad, unguarded"]
JAX = ["JAX, jit", "JAX, jit, synchronous", "JAX, jit, unrolled"]
# Each is one of ours against the fastest of these peers that ran.
RATIOS = {
    "plain, against PyTorch": ("plain", ["PyTorch"]),
    "plain, against MyGrad": ("plain", ["MyGrad, unguarded"]),
    "plain, against the fastest eager peer": ("plain", [*EAGER, "PyTorch, tuned"]),
    "jit, against the fastest eager peer": ("jit", [*EAGER, "PyTorch, tuned"]),
    "jit, against NumPy by hand": ("jit", ["NumPy by hand"]),
    "Numba, against the fastest peer": ("jit, Numba", [*EAGER, "PyTorch, tuned", *JAX]),
    "the same, with x transposed": ("jit, Numba, x transposed", ["JAX, jit, x transposed"]),
    "Numba's repeat, against JAX's scan": ("jit, Numba, repeat", ["JAX, scan"]),
    "the loops, with x transposed": (
        "jit, Numba, repeat, x transposed",
        ["JAX, scan, x transposed"],
    ),
}


def worker(name, work, workers):
    """`run(n)` in a process of its own. In a shared one, JAX's steps can take twice as long."""
    command = [sys.executable, ONE, name, work.name]
    child = workers.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True))

    def run(n, weights_file=""):
        print(n, weights_file, file=child.stdin, flush=True)
        return float(child.stdout.readline().split()[0])

    return run


def check_training_agrees(runs, work):
    """After 20 steps, every contender has the same loss and the same weights."""
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{i}.npy") for i, name in enumerate(runs)}
        losses = {name: run(20, files[name]) for name, run in runs.items()}
        weights = {name: np.load(file) for name, file in files.items() if file.exists()}
    check_equal({name: losses[name] for name in weights}, TOLERANCE[work.dtype])
    for name, theirs in weights.items():
        gap = np.linalg.norm(theirs - weights["plain"]) / np.linalg.norm(theirs)
        assert gap <= DRIFT[work.dtype], f"{work.name}: the weights of {name} differ by {gap:.1e}"


def steps(workloads, contenders=lambda work: CONTENDERS):
    times = {}
    for work in workloads:
        with ExitStack() as workers:
            runs = {name: worker(name, work, workers) for name in contenders(work)}
            check_training_agrees(runs, work)
            times[work.name] = side_by_side(runs)
    table("µs per step", times, 1e6)
    ratios = {
        name: {
            title: min(column[peer] for peer in peers if peer in column) / column[ours]
            for title, (ours, peers) in RATIOS.items()
            if ours in column and column.keys() & peers
        }
        for name, column in times.items()
    }
    table("times as fast", ratios)


def deep_networks():
    steps(networks.NETWORKS, networks.contenders)
    seconds = {}
    for work in networks.NETWORKS:
        with tempfile.TemporaryDirectory() as cache:
            seconds[work.name] = {"jit, Numba": alone("jit, Numba", work, 3, cache)[0]}
    table("seconds to first results", seconds)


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
    "steps": lambda: steps(MAIN),
    "others": lambda: steps(OTHERS),
    "networks": deep_networks,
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
