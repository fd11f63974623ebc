"""A compiled training step leaves the same result and state as the plain one."""

import _thread
import itertools
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tinygrad_edu import GradientError, Tensor, nn, optim
from tinygrad_edu.jit import JitError

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 3)), RNG.integers(2, size=(12, 1)).astype(float)


class Run:
    """A model, its optimizer and a plain step. Two of them start alike."""

    def __init__(
        self,
        optimizer=optim.Adam,
        loss=nn.binary_cross_entropy_with_logits,
        sizes=(3, 1),
        dtype=float,
    ):
        layers = [nn.Linear(a, b, rng=a, dtype=dtype) for a, b in itertools.pairwise(sizes)]
        self.model = nn.Sequential(*[x for layer in layers for x in (layer, nn.Tanh())][:-1])
        self.opt, self.loss = optimizer(self.model.parameters(), lr=0.05), loss

    def step(self, x, y):
        self.opt.zero_grad()
        loss = self.loss(self.model(x), y)
        loss.backward()
        self.opt.step()
        return loss

    def state(self):
        moments = [value for state in self.opt.state_dict()["state"] for value in state.values()]
        grads = [np.copy(p.grad) for p in self.opt.params]
        return [*self.model.state_dict().values(), *grads, *moments]


def assert_same_state(a, b, tolerance=1e-10):
    for mine, theirs in zip(a.state(), b.state(), strict=True):
        assert type(mine) is type(theirs) and np.result_type(mine) == np.result_type(theirs)
        assert_allclose(mine, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("settings", "x", "y", "tolerance"),
    [
        ({}, X, Y, 1e-10),
        (
            {"optimizer": optim.AdamW, "loss": nn.cross_entropy, "sizes": (3, 4, 2)},
            Tensor(X),
            Y[:, 0].astype(int),
            1e-10,
        ),
        (
            {
                "optimizer": lambda p, lr: optim.SGD(p, lr, 0.9),
                "loss": nn.mse_loss,
                "dtype": np.float32,
            },
            X.astype(np.float32),
            Y.astype(np.float32),
            1e-4,
        ),
        ({"sizes": (3, 9, 1)}, np.tile(X, (400, 1)), np.tile(Y, (400, 1)), 1e-10),
    ],
)
def test_calls_and_repeat_follow_the_plain_function(jit, settings, x, y, tolerance):
    plain, run = Run(**settings), Run(**settings)
    step = jit(run.step)
    expected = [plain.step(x, y).item() for _ in range(14)]
    kept = [step(x, y) for _ in range(4)]
    losses = step.repeat(10, x, y)
    assert_allclose([loss.item() for loss in kept] + losses.tolist(), expected, rtol=tolerance)
    assert losses.dtype == kept[0].dtype == run.opt.params[0].dtype
    assert_same_state(run, plain, tolerance)
    assert step.plain_calls == 0 and step.traces == 1


def test_state_changed_between_calls(jit):
    plain, run = Run(), Run()
    step = jit(run.step)
    for this, call in (plain, plain.step), (run, step):
        call(X, Y)
        saved = this.model.state_dict(), this.opt.state_dict()
        for lr in 0.1, 0.2:
            this.opt.lr = lr
            call(X, Y)
        this.step(X, Y)
        this.model[0].weight.data[0] += 1
        call(X, Y)
        moved = this.model[0].weight.numpy()
        this.model.load_state_dict(saved[0] | {"0.weight": moved})
        this.opt.load_state_dict(saved[1])
        call(X, Y)
    assert_same_state(run, plain)
    assert step.plain_calls == 0 and step.traces == 1


def test_earlier_results_and_gradients_stay_as_they_were(jit):
    run = Run()
    step, weight = jit(run.step), run.model[0].weight
    step(X, Y)
    held = [weight.grad, weight.detach(), run.opt.state[0]["m"], step(X, Y)]
    copies = [np.array(x.numpy() if isinstance(x, Tensor) else x) for x in held]
    step.repeat(5, X, Y)
    assert_equal([x.numpy() if isinstance(x, Tensor) else x for x in held], copies)
    weight.grad *= 2  # it is writable, and nobody else's


def test_another_batch_size_dtype_or_frozen_parameter(jit):
    plain, run = Run(), Run()
    step = jit(run.step)
    for this, call in (plain, plain.step), (run, step):
        for x, y in (X, Y), (X[:5], Y[:5]), (np.asfortranarray(X), Y), (X.astype(np.float32), Y):
            call(x, y)
        this.model[0].bias.requires_grad = False
        call(X, Y)
        this.model[0].bias.grad = 0
    assert_same_state(run, plain)
    assert step.plain_calls == 0


@pytest.mark.parametrize(
    ("x", "y", "error", "message"),
    [
        (X * [1, np.nan, 1], Y, GradientError, "not finite"),
        (X * 1e200, Y, GradientError, "overflows"),
        (X, Y * 2, ValueError, r"targets must lie in 0\.\.1"),
        (X, Y[:, 0], ValueError, "shape"),
    ],
)
def test_a_bad_step_raises_the_plain_error_and_loses_nothing(jit, x, y, error, message):
    plain, run = Run(), Run()
    step = jit(run.step)
    for this, call in (plain, plain.step), (run, step):
        for _ in range(2):
            call(X, Y)
        with pytest.raises(error, match=message):
            call(x, y)
        call(X, Y)
        assert this.opt.state[0]["step"] == 3
    assert_same_state(run, plain)
    assert step.plain_calls == 1


def test_repeat_stops_where_the_plain_loop_would(jit):
    def diverge(call):
        w = Tensor([1.0], requires_grad=True)
        opt = optim.SGD([w], lr=1e6)

        def step():
            opt.zero_grad()
            (w * w).sum().backward()
            opt.step()

        with pytest.raises(GradientError, match="not finite"):
            call(step)
        return w.item()

    expected = diverge(lambda step: [step() for _ in range(99)])
    assert_allclose(diverge(lambda step: jit(step).repeat(99)), expected, rtol=1e-12)


def test_ctrl_c_during_repeat_leaves_a_whole_step(jit):
    w, count = Tensor([0.0], requires_grad=True), Tensor([0.0], requires_grad=True)
    opt = optim.SGD([w, count], lr=1)

    @jit
    def step():
        opt.zero_grad()
        (-2 * w - count).sum().backward()
        opt.step()

    step.repeat(9)
    timer = threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        step.repeat(10**12)
    assert w.item() == 2 * count.item() >= 18


def test_gradients_accumulate_and_hand_written_updates_work(jit):
    def train(wrap):
        w = Tensor([1.0, 2.0], requires_grad=True)

        @wrap
        def step():
            (w * w).sum().backward()
            w.data -= 0.1 * w.grad
            w.data[0] += 1
            return w

        assert all(step() is w for _ in range(4))
        return step, np.stack([w.data, w.grad])

    step, got = train(jit)
    assert_allclose(got, train(lambda f: f)[1])
    assert step.plain_calls == 0


def test_the_result_of_a_step_has_no_graph_and_says_so(jit):
    loss = jit(Run().step)(X, Y)
    with pytest.raises(GradientError, match="compiled step"):
        (loss * Tensor(1.0, requires_grad=True)).backward()


def test_source(jit):
    step = jit(Run().step)
    with pytest.raises(JitError, match="first call"):
        print(step.source)
    step(X, Y)
    assert "def " in step.source and "weight" in step.source
    with pytest.raises(ValueError, match="at least one"):
        step.repeat(0, X, Y)
