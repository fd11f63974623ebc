import sys

import numpy as np
import pytest

from tinygrad_edu import optim
from tinygrad_edu.models import training
from tinygrad_edu.models.network import Network
from tinygrad_edu.models.training import choose_backend, train


def prepare(rows, hidden=3, batches=1):
    rng = np.random.default_rng(0)
    network = Network(2, hidden, classes=3)
    data = [network.batch(rng.normal(size=(rows, 2)), np.arange(rows) % 3) for _ in range(batches)]
    return network, optim.Adam(network.parameters(), lr=0.1), data


@pytest.mark.parametrize(("backend", "count"), [("numpy", 1), ("numpy", 3), ("numba", 3)])
def test_the_compiled_loop_equals_a_plain_one(monkeypatch, tmp_path, backend, count):
    monkeypatch.setenv("TINYGRAD_EDU_CACHE", str(tmp_path))
    if backend == "numba":
        pytest.importorskip("llvmlite")
    monkeypatch.setattr(training, "choose_backend", lambda *arguments: backend)
    network, optimizer, batches = prepare(6, batches=count)
    for done in train(network.loss, optimizer, batches, [1, 5, 12]):
        optimizer.lr = 0.1 / done

    plain, optimizer, batches = prepare(6, batches=count)
    for done in range(12):
        optimizer.lr = 0.1 if done < 5 else 0.02
        optimizer.zero_grad()
        plain.loss(*batches[done % count]).backward()
        optimizer.step()
    for path, weights in plain.state_dict().items():
        np.testing.assert_allclose(network.state_dict()[path], weights, rtol=1e-9)


def test_numba_is_chosen_only_for_a_long_job(monkeypatch):
    _, optimizer, batches = prepare(1_000, hidden=512)
    monkeypatch.setattr(training, "find_spec", lambda name: name == "llvmlite")
    assert choose_backend(optimizer, batches, steps=50) == "numpy"
    assert choose_backend(optimizer, batches, steps=300) == "numba"
    monkeypatch.setattr(training, "find_spec", lambda name: None)
    assert choose_backend(optimizer, batches, steps=300) == "numpy"


def test_a_numba_that_cannot_be_imported_does_not_stop_training(monkeypatch, tmp_path):
    monkeypatch.setenv("TINYGRAD_EDU_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setattr(training, "COMPILE_SECONDS", 0)
    network, optimizer, batches = prepare(6)
    before = network.loss(*batches[0]).item()
    list(train(network.loss, optimizer, batches, [20]))
    assert network.loss(*batches[0]).item() < before


def test_runs_of_one_shape_share_the_cost_of_compiling(monkeypatch):
    planned = []
    monkeypatch.setattr(training, "choose_backend", lambda *a: planned.append(a[-1]) or "numpy")
    network, optimizer, batches = prepare(6)
    assert list(train(network.loss, optimizer, batches, [4], runs=3)) == [4]
    assert planned == [12]
