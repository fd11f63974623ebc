import sys
from types import SimpleNamespace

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
    pytest.importorskip(backend)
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
    numba = SimpleNamespace(version_info=SimpleNamespace(short=(0, 61)))
    monkeypatch.setitem(sys.modules, "numba", numba)
    assert choose_backend(optimizer, batches, steps=50) == "numpy"
    assert choose_backend(optimizer, batches, steps=300) == "numba"
    numba.version_info.short = (0, 60)
    assert choose_backend(optimizer, batches, steps=300) == "numpy"


@pytest.mark.parametrize("error", ["ImportError('needs NumPy 2.0 or less')", "SystemError"])
def test_a_numba_that_cannot_be_imported_is_not_chosen(monkeypatch, tmp_path, error):
    (tmp_path / "numba.py").write_text(f"raise {error}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "numba", raising=False)
    assert choose_backend(*prepare(1_000, hidden=512)[1:], steps=4_000) == "numpy"


def test_runs_of_one_shape_share_the_cost_of_compiling(monkeypatch):
    planned = []
    monkeypatch.setattr(training, "choose_backend", lambda *a: planned.append(a[-1]) or "numpy")
    network, optimizer, batches = prepare(6)
    assert list(train(network.loss, optimizer, batches, [4], runs=3)) == [4]
    assert planned == [12]
