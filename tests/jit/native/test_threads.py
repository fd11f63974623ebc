import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tinygrad_edu.jit.native import threads
from tinygrad_edu.jit.native.threads import WORK_PER_THREAD
from tinygrad_edu.ops.predicates import all_finite
from tinygrad_edu.ops.structure import Slot, scatter_add


@pytest.fixture(autouse=True)
def three_eager_cores(monkeypatch):
    monkeypatch.setattr(threads, "CORES", 3)
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1)
    monkeypatch.setattr(threads, "CROSSING", 0)


def test_each_kind_of_total_is_merged(agrees, shared_passes):
    def f(x, w, labels):
        h = np.tanh(x @ w)
        centred = h - h.mean(0)  # which takes a second pass
        counts = scatter_add(h, labels, key=(Slot.ARRAY,), shape=(4, 150))
        totals = [h.max(), h.min(0), np.any(x > 9), np.all(x < 9), labels.sum(), x.T @ centred]
        return [h, h.sum(1), counts, *totals]

    rng = np.random.default_rng(0)
    x = rng.normal(size=(1001, 3))
    x[-1, -1] = 10
    agrees(f, x, rng.normal(size=(3, 150)), rng.integers(0, 4, 1001))
    assert len(shared_passes) >= 4  # two passes, and two more threads in each


def test_a_check_fails_in_any_thread(compiled, shared_passes):
    x = np.ones(1001)
    kernel = compiled(lambda x: [x.sum()], x, checks=lambda x: [all_finite(1 / x)])
    assert kernel.run(x) == (1001,) and len(shared_passes) == 2
    for row in (0, 256, 1000):
        assert kernel.run(np.where(np.arange(1001) == row, 0, x)) is None


@pytest.mark.parametrize(("rows", "shared"), [(20_000, False), (200_000, True)])
def test_reading_a_long_table_is_work_worth_sharing(
    agrees, monkeypatch, shared_passes, rows, shared
):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", WORK_PER_THREAD)
    agrees(lambda x, w: [(x @ w).sum()], np.ones((rows, 11)), np.ones(11))
    assert bool(shared_passes) == shared


def test_several_callers_at_once(compiled):
    kernel = compiled(lambda x: [(x * 2).sum(0)], np.ones((5000, 3)))
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda k: kernel.run(np.full((5000, 3), k))[0][2], range(100)))
    assert totals == [10_000 * k for k in range(100)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.filterwarnings("ignore:.*JAX is multithreaded")  # if another test has loaded it
def test_a_forked_process_gets_threads_of_its_own(compiled):
    x = np.ones(1001)
    kernel = compiled(lambda x: [(x * 2).sum()], x)

    def check():
        assert kernel.run(x) == (2002,)

    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(20)
    assert child.exitcode == 0
