"""Whole training steps: fusion, blocks of rows and the native loop, against the plain engine."""

import gc
import tracemalloc
import weakref
from itertools import pairwise

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import nn, optim
from tinygrad_edu.jit import jit
from tinygrad_edu.jit.native import kernel
from tinygrad_edu.jit.tracer import PYTHON_OPS
from tinygrad_edu.ops.predicates import all_finite


def network(sizes, activation, dtype=np.float64):
    layers = [nn.Linear(a, b, rng=a + b, dtype=dtype) for a, b in pairwise(sizes)]
    return nn.Sequential(*[part for layer in layers for part in (activation, layer)][1:])


class Embedded(nn.Module):
    def __init__(self):
        self.table = tg.Tensor(np.random.default_rng(0).normal(size=(7, 4)), requires_grad=True)
        self.head = network([12, 5, 7], tg.softplus)

    def forward(self, x):
        return self.head(self.table[x].reshape(len(x), -1))


def problem(name):
    rng = np.random.default_rng(1)
    normal, labels = rng.normal, rng.integers
    return {
        "rows left over": (
            network([6, 8, 1], tg.tanh), nn.binary_cross_entropy_with_logits, optim.Adam,
            normal(size=(1001, 6)), labels(0, 2, (1001, 1)),
        ),
        "wide table": (
            network([21, 1], None), nn.mse_loss, lambda p: optim.SGD(p, 0.1, 0.9, nesterov=True),
            normal(size=(777, 21)), normal(size=(777, 1)),
        ),
        "float32": (
            network([70, 66, 3], tg.relu, np.float32), nn.cross_entropy, optim.AdamW,
            normal(size=(66, 70)).astype(np.float32), labels(0, 3, 66),
        ),
        "embedding": (
            Embedded(), nn.cross_entropy, lambda p: optim.SGD(p, 0.1),
            labels(0, 7, (640, 3)), labels(0, 7, 640),
        ),
    }[name]  # fmt: skip


def trainer(name):
    model, loss_of, optimizer, x, y = problem(name)
    opt = optimizer(model.parameters())

    def step(x, y):
        opt.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return model, step, x, y


@pytest.mark.parametrize("name", ["rows left over", "wide table", "float32", "embedding"])
def test_training_follows_the_plain_engine(numpy_results, name):
    (model, step, x, y), (twin, plain, _, _) = trainer(name), trainer(name)
    step = jit(step, backend="numba")
    losses = step.repeat(12, x, y).numpy()
    tolerance = 1e-4 if losses.dtype == np.float32 else 1e-10
    np.testing.assert_allclose(losses, [plain(x, y).item() for _ in range(12)], tolerance)
    for p, q in zip(model.parameters(), twin.parameters(), strict=True):
        for got, want in (p.numpy(), q.numpy()), (p.grad, q.grad):
            np.testing.assert_allclose(got, want, 0, tolerance * abs(want).max(), strict=True)
    assert step.plain_calls == 0
    assert not numpy_results


def test_a_step_makes_no_array_as_long_as_its_data():
    _, step, x, y = trainer("rows left over")
    x, y = tg.Tensor(np.tile(x, (20, 1))), tg.Tensor(np.tile(y, (20, 1)))
    step = jit(step, backend="numba")
    step.repeat(3, x, y)
    tracemalloc.start()
    try:
        step(x, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < y.numpy().nbytes


@pytest.mark.parametrize("own_op", [False, True])
@pytest.mark.parametrize(("n", "done"), [(0, 0), (1, 1), (2, 2), (50, 3)])
def test_a_loop_stops_before_the_step_that_fails(compiled, own_op, n, done):
    grow = tg.Op("grow", lambda x: x * 1e100, vjps=None) if own_op else lambda x: x * 1e100
    a, b = np.array([1.0, 2.0]), np.array([3.0, 4.0])

    def f(a, b, count):  # the state changes places, which would go wrong in place
        return [a.sum(), grow(b), grow(a), PYTHON_OPS["add"](count, 1)]

    checks = lambda a, b, count: [all_finite(grow(a))]  # noqa: E731
    program = compiled(f, a, b, 0, checks=checks, feedback=[(0, 1), (1, 2), (2, 3)])
    steps, outputs, histories = program.loop(n, a, b, 10)
    assert (steps, a.tolist(), b.tolist()) == (done, [1, 2], [3, 4])
    if not done:
        assert outputs is None
        return
    np.testing.assert_allclose(histories[0], [3, 7e100, 3e200][:done])
    np.testing.assert_allclose(outputs[1], (b if done % 2 else a) * 1e100**done)
    assert (type(outputs[0]), repr(outputs[3])) == (np.float64, repr(10 + done))


@pytest.mark.parametrize("function", [np.tanh, np.cumsum])  # in loops, and left to NumPy
def test_the_first_calls_arrays_are_not_kept_alive(function):
    f, x = jit(lambda x: function(x) * 2, backend="numba"), np.ones(5)
    f.repeat(5, x)
    array = weakref.ref(x)
    del x
    gc.collect()
    assert array() is None and f.plain_calls == 0


def test_a_loop_reads_constants_and_inputs_as_they_are_now():
    x, total = np.asfortranarray(np.arange(6.0).reshape(2, 3)), [np.zeros(3)]

    @jit(backend="numba")
    def step(x):
        total[0] = total[0] + (x * np.arange(6.0)[::-2]).sum(0)
        return total[0].max() > 100, total[0].sum().item()

    step.repeat(5, x)
    x *= 2
    above, sums = step.repeat(5, x)
    assert total[0].tolist() == [225, 225, 105]
    assert sums.tolist() == [259, 333, 407, 481, 555] and above.all()
    assert step.plain_calls == 0


@pytest.mark.parametrize("limit", ["MAX_OPS", "MAX_CHARACTERS"])
def test_a_huge_program_is_left_to_numpy(compiled, monkeypatch, limit):
    monkeypatch.setattr(kernel, limit, 2)
    monkeypatch.setattr(kernel, "translate", None)
    huge = compiled(lambda x: [np.tanh(x) * 2 + 1], np.float64(1))
    assert huge.run(np.float64(2)) == (np.tanh(2) * 2 + 1,)
    assert huge.source.startswith("# Too long")


def test_names_that_the_loops_use_themselves():
    def exp(exp, r, start, ok, float64, loops, σ, empty, range, memory, vectors):
        return np.exp(exp + r + start + ok + float64 + loops + σ + empty + range + memory + vectors)

    arrays = [np.full(600, i / 9) for i in range(11)]
    compiled = jit(exp, backend="numba")
    np.testing.assert_allclose(compiled(*arrays), exp(*arrays))
    assert compiled.plain_calls == 0
