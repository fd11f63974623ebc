"""Interleaved timing, whole-process timing, and Markdown tables."""

import gc
import os
import statistics
import subprocess
import sys
import time

import numpy as np

ROUNDS, SAMPLES, SECONDS = 5, 5, 0.02
SETTLE = 0.1  # seconds for the last library's threads to stop spinning


def clock(run, n):
    start = time.perf_counter()
    run(n)
    return (time.perf_counter() - start) / n


def side_by_side(runs):
    """The median seconds per step of each `run(n)`, over rounds in which all take turns."""
    counts = dict.fromkeys(runs, 1)
    for name, run in runs.items():
        for _ in range(3):
            run(counts[name])  # a new length may mean a new compilation
            counts[name] = max(1, int(SECONDS / clock(run, counts[name])))
    gc.collect()
    gc.freeze()  # or each library would pay for the collector's walks over the others' imports
    samples = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(SETTLE)
            run(counts[name])
            samples[name] += [clock(run, counts[name]) for _ in range(SAMPLES)]
    return {name: statistics.median(times) for name, times in samples.items()}


def calls(functions):
    """`side_by_side` for plain functions, once their results are known to agree."""
    check_equal({name: f() for name, f in functions.items()})
    return side_by_side(
        {name: lambda n, f=f: [f() for _ in range(n)] for name, f in functions.items()}
    )


def check_equal(results, tolerance=1e-9):
    expected = np.asarray(next(iter(results.values())))
    for name, result in results.items():
        np.testing.assert_allclose(
            result, expected, 0, tolerance * abs(expected).max(), err_msg=name
        )


def process(*arguments, input=None, **environment):
    """Seconds and output of a fresh Python."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        input=input,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        env=os.environ | environment,
    )
    return time.perf_counter() - start, done.stdout


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def table(title, columns, scale=1.0):
    """Print {column: {row: number}}."""
    print(f"\n| {title} | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        cells = [
            figure(column[row] * scale) if row in column else "" for column in columns.values()
        ]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)
