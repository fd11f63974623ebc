import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from tinygrad_edu import GradientError, Tensor, optim

# Where PyTorch 2.13.0 stands after 40 steps of `train` from [1.5, -2], in float64.
PYTORCH = [
    (optim.SGD, {"lr": 0.05}, [-0.1639080588530996, -0.8752541614792979]),
    (
        optim.SGD,
        {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1},
        [-0.0737270337007871, -0.5771467128663224],
    ),
    (
        optim.SGD,
        {"lr": 0.05, "momentum": 0.9, "nesterov": True},
        [-0.17634223571619154, -0.7527251778074369],
    ),
    (optim.Adam, {"lr": 0.05}, [-0.14632034252793932, -0.6939033768295431]),
    (
        optim.Adam,
        {"lr": 0.05, "betas": (0.8, 0.9), "eps": 0.001, "weight_decay": 0.1},
        [-0.164363498981478, -0.695433157469358],
    ),
    (optim.AdamW, {"lr": 0.05}, [-0.15234478572473298, -0.6858606546117124]),
]


def T(values):
    return Tensor(values, requires_grad=True)


def train(w, opt, steps):
    for _ in range(steps):
        opt.zero_grad()
        ((w * [1, 0.5] - 0.3) ** 2 + w.sin()).sum().backward()
        opt.step()


@pytest.mark.parametrize(("kind", "settings", "expected"), PYTORCH)
def test_follows_pytorch_across_a_save_and_load(kind, settings, expected):
    w = T([1.5, -2])
    opt = kind([w], **settings)
    train(w, opt, 15)
    saved, resumed = opt.state_dict(), T(w.numpy())
    train(w, opt, 25)
    assert_allclose(w.data, expected, rtol=0, atol=1e-12)
    fresh = kind([resumed])
    fresh.load_state_dict(saved)
    train(resumed, fresh, 25)
    assert_array_equal(resumed.data, w.data)


def test_eps_is_added_after_the_bias_correction():
    w = T(0)
    w.grad = 1e-8
    optim.Adam([w], lr=0.1, eps=1e-8).step()
    assert_allclose(w.data, -0.05)


def test_a_parameter_without_a_gradient_waits():
    a, b = T(0), T(0)
    opt = optim.AdamW([a, b], lr=0.1)
    a.grad = 1
    opt.step()
    assert [state["step"] for state in opt.state] == [1, 0]
    b.grad = 1
    opt.step()
    assert_allclose(b.data, -0.1)


def test_a_parameter_given_twice_takes_one_step():
    w = T(0)
    w.grad = 1
    opt = optim.SGD([w, w], lr=1)
    opt.step()
    opt.lr = 0.5
    opt.step()
    assert w.data == -1.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.Adam([]), "no parameters"),
        (lambda: optim.Adam(T([1])), r"\[w\]"),
        (lambda: optim.Adam([np.ones(2)]), "model.parameters"),
        (lambda: optim.SGD([T([1, 1]) * 0.1]), "not a leaf"),
        (lambda: optim.Adam([T(1)], lr=-1), "lr must be"),
        (lambda: optim.Adam([T(1)], betas=(0.9, 1)), r"betas\[1\]"),
        (lambda: setattr(optim.SGD([T(1)]), "lr", np.nan), "lr must be"),
        (lambda: optim.SGD([T(1)]).load_state_dict(optim.Adam([T(1)]).state_dict()), "of SGD"),
        (lambda: optim.SGD([T([1])]).load_state_dict(optim.SGD([T(1)]).state_dict()), "needs"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("kind", "grad", "cause"),
    [
        (optim.SGD, np.inf, "gradient is not finite"),
        (optim.Adam, np.inf, "gradient is not finite"),
        (optim.Adam, 1e200, "overflows"),
    ],
)
def test_a_bad_step_changes_nothing(kind, grad, cause):
    good, bad = T(1), T(2)
    opt = kind([good, bad])
    before = opt.state_dict()
    good.grad, bad.grad = 1, grad
    with pytest.raises(GradientError, match=f"`bad`: .*{cause}"):
        opt.step()
    assert (good.item(), bad.item()) == (1, 2)
    assert_equal(opt.state_dict(), before)


@pytest.mark.parametrize(("kind", "settings", "_"), PYTORCH)
def test_joining_small_parameters_changes_no_bit(kind, settings, _):
    rng = np.random.default_rng(0)
    forms = [((), "f8"), ((2, 3), "f8"), ((3,), "f4"), ((5000,), "f8"), ((4,), "f8"), ((0,), "f8")]
    starts = [rng.normal(size=shape).astype(dtype) for shape, dtype in forms]
    together, apart = [T(x) for x in starts], [T(x) for x in starts]
    opt, singles = kind(together, **settings), [kind([p], **settings) for p in apart]
    lent = together[1].data
    for step in range(12):
        for i, (a, b) in enumerate(zip(together, apart, strict=True)):
            a.grad = b.grad = None if (step, i) in [(5, 4), (8, 0)] else rng.normal(size=a.shape)
        if step == 3:
            together[4].data[0] = apart[4].data[0] = 7
        for each in opt, *singles:
            each.step()
        if step == 10:
            together, opt, lent = copy.deepcopy((together, opt, lent))
            lent = together[1].data
    for a, b in zip(together, apart, strict=True):
        assert_array_equal(a.numpy(), b.numpy(), strict=True)
    assert_array_equal(lent, apart[1].numpy())
    assert_equal(opt.state_dict()["state"], [each.state[0] for each in singles])


def test_your_own_update_sees_one_parameter_at_a_time():
    class Normalised(optim.Adam):
        def update(self, value, grad, state):
            shapes.append(value.shape)
            return super().update(value, grad / np.linalg.norm(grad), state)

    shapes, params = [], [T([1, 2]), T([[3]])]
    for p in params:
        p.grad = 1
    Normalised(params).step()
    assert shapes == [(2,), (1, 1)]
