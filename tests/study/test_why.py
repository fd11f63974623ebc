import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn
from tinygrad_edu.study import explain


def ask(function, values):
    w = Tensor(values, requires_grad=True, name="w")
    return explain(function(w)).why(w)


def sigmoids(w):
    for _ in range(12):
        w = w.sigmoid()
    return w


def half_dead_then_zero(w):
    for _ in range(6):
        w = w.relu()
    return (w * 0).sum()


SIGNS = np.array([1.0, -1.0])


@pytest.mark.parametrize(
    ("function", "values", "verdict", "cause"),
    [
        (lambda w: (w * 2).relu().sum(), [-1, -2], "zero:", "Dead ReLU"),
        (lambda w: w.relu().sum(), [-1, 2], "in 1 of its 2", "Dead ReLU"),
        (lambda w: (w * 2).sigmoid().sum(), [10, 400], "tiny:", "Saturated sigmoid"),
        (lambda w: w.sigmoid().sum(), [0, 10], "in 1 of its 2", "Saturated sigmoid"),
        (lambda w: w.tanh(), -8, "tiny:", "Saturated tanh"),
        (lambda w: w.softmax()[0], [-100, 4], "tiny:", "Saturated softmax"),
        (lambda w: w.softmax().sum(), [-1, 4], "", "Terms cancel"),
        (lambda w: w * 3 - w * 3, 1, "zero:", "Paths cancel: w gets -3 from v2 and 3 from v1"),
        (lambda w: (w + w * SIGNS).sum(), [1, 1], "in 1 of its 2", "Paths cancel"),
        (lambda w: (w + SIGNS).square().sum(), 0, "zero:", "Terms cancel: w was broadcast"),
        (lambda w: (np.ones((2, 1)) @ w - SIGNS).square().sum(), [0], "zero:", "Terms cancel"),
        (lambda w: w.tanh() @ np.zeros(2), [1, 2], "zero:", "Zero or small factor"),
        (half_dead_then_zero, [-1, 2], "zero:", "Zero or small factor"),
        (lambda w: w.max(), [1, 2, 3], "in 2 of its 3", "Not selected"),
        (lambda w: w.clip(0, 1), 5, "zero:", "Not selected"),
        (lambda w: (w - 1) ** 2, 1, "zero:", "Zero or small slope"),
        (lambda w: w.reshape(2, 2).relu().sum(), [1, -1, 2, 3], "in 1 of its 4", "Dead ReLU"),
        (lambda w: w.T[0].sum(), np.ones((2, 3)), "in 4 of its 6", "Not selected"),
        (lambda w: w.sum(1) @ [0, 1], np.ones((2, 3)), "in 3 of its 6", "Zero or small factor"),
        (lambda w: ([[1, 1e-6], [2, 1e-6]] @ w).sum(), [1, 1], "in 1 of its 2", "small factor"),
        (lambda w: w.exp().sum(), [-20, 1], "in 1 of its 2", "Zero or small slope"),
        (lambda w: w.mean(), np.ones(5000), "tiny:", "Spread thin"),
        (sigmoids, 1, "tiny:", "sigmoid multiplies it by about 0.22 (12 times)"),
        (lambda w: w.sqrt().sum(), [0, 1], "not finite", "sent back inf"),
    ],
)
def test_each_cause_is_named_and_no_other(function, values, verdict, cause):
    why = ask(function, values)
    assert verdict in why.summary
    (reason,) = why.reasons
    assert cause in reason


def test_a_healthy_network_has_no_reasons_and_one_dead_unit_has_one():
    model = nn.Sequential(nn.Linear(3, 4, rng=0), nn.ReLU(), nn.Linear(4, 1, rng=0))
    x = np.random.default_rng(0).normal(size=(50, 3))
    assert explain(model(x).square().mean()).why("0.weight").reasons == []
    model[0].bias.data[2] = -100
    steps = explain(model(x).square().mean())
    for name in ("0.weight", "0.bias"):
        (reason,) = steps.why(name).reasons
        assert "Dead ReLU" in reason
        assert "at 1 of its 4 columns" in reason
    assert "ReLU is dead" in steps.why("2.weight").reasons[0]


def test_what_is_tiny_by_chance_is_not_blamed_on_weight_decay():
    data = np.random.default_rng(0).normal(size=(2, 100_000))
    assert ask(lambda w: w @ data[0] + w @ w, data[1]).reasons == []


def test_zeros_in_the_given_gradient():
    w = Tensor([1.0, 2.0], True)
    assert "given to explain" in explain(w * 2, [0, 1]).why(w).reasons[0]


def test_saturation_that_cross_entropy_undoes_is_not_blamed():
    why = ask(lambda w: nn.binary_cross_entropy(w.sigmoid(), [1.0]), [-20])
    assert (why.summary, why.reasons) == ("The gradient of w is [-1].", [])


def test_the_largest_paths_come_first():
    why = ask(lambda w: sum(w * k for k in (1, -7, 3, 2, 9, 4)), 1)
    assert (why.path_count, [path.gradient for path in why.paths]) == (6, [9, -7, 4, 3])
    assert why.paths[0].names == ("loss", "v10", "v9", "w")


def test_paths_drop_what_was_not_selected():
    def twice(w):
        root = w.sqrt()
        return tg.where(w > 0, root + 2 * root, 0).sum()

    assert [path.gradient.tolist() for path in ask(twice, [-1, 4]).paths] == [[0, 0.5], [0, 0.25]]


def test_countless_paths_are_not_enumerated():
    def doubling(w):
        for _ in range(200):
            w = w * 0.75 + w * 0.25
        return w

    why = ask(doubling, 1)
    assert why.paths[0].gradient == pytest.approx(0.75**200, abs=0)
    assert "over 1,000,000,000,000 paths" in str(why)


def test_a_missing_gradient():
    w, other, x = Tensor(1.0, True), Tensor(2.0, True), Tensor(3.0)
    frozen = Tensor(4.0, True)
    frozen.requires_grad = False
    steps = explain(w.detach() * other * x * frozen)
    for tensor, cause in [(w, ".detach()"), (x, "requires_grad=True"), (frozen, "frozen")]:
        why = steps.why(tensor)
        assert why.gradient is None
        assert "no recorded path" in why.summary
        assert cause in " ".join(why.reasons)
    assert "made after" in str(steps.why(other - 0.1))
    with tg.no_grad():
        assert "no_grad()" in str(explain(w * 2).why(w))
    with pytest.raises(ValueError, match="nothing in this graph is called 'q'"):
        steps.why("q")
    with pytest.raises(TypeError, match="not ndarray"):
        steps.why(w.numpy())
