import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn
from tinygrad_edu.study import explain, saturation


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
        (sigmoids, 1, "tiny:", "vanishes little by little, by about 0.22 at each of 12 steps"),
        (lambda w: w.log(), 1e-9, "huge:", "Large factor or slope: loss = log(w)"),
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


def test_a_mean_over_many_elements_is_no_fault():
    why = ask(lambda w: w.mean(), np.ones(5000))
    assert why.reasons == []
    assert "Spread thin" in why.notes[0]


def test_an_exploding_gradient():
    h = h0 = Tensor([1.0, 2.0], True)
    for _ in range(50):
        h = h @ (2 * np.eye(2))
    why = explain(h.sum()).why(h0)
    assert "is huge" in why.summary
    (reason,) = why.reasons
    assert reason.startswith("It explodes, by about 2 at each of 50 steps.")


def test_a_use_that_sends_nothing_is_not_the_account_of_a_few_zeros():
    W, h = Tensor([[0.5, 0.1], [0.2, 0.3]], True), np.zeros(2)
    for x in np.eye(2):
        h = tg.tanh(h @ W + x)
    why = explain(h.sum()).why(W)
    (account,) = why.reasons + why.notes
    assert (why.gradient == 0).sum() == 2
    assert "at 2 of its 4 elements" in account


def test_a_forgotten_zero_grad():
    w = Tensor(1.0, True)
    (w * 1.55).backward()
    loss = w * 4e-174
    loss.backward()
    steps = explain(loss)
    for text in map(str, [steps, steps.why(w), steps.why()]):
        assert "w.grad holds 1.55" in " ".join(text.split())
        assert "earlier passes too" in " ".join(text.split())
    w.grad = None
    loss.backward()
    assert "earlier" not in str(explain(loss).why(w))


@pytest.mark.parametrize("spread", [lambda h: (h.var(0) + 1e-5).sqrt(), lambda h: h.std(0)])
def test_a_bias_before_batch_normalisation(spread):
    rng = np.random.default_rng(0)
    W, b = Tensor(rng.normal(size=(3, 8)), True), Tensor(rng.normal(size=8), True)
    h = rng.normal(size=(16, 3)) @ W + b
    out = ((h - h.mean(0)) / spread(h)).relu() @ rng.normal(size=(8, 4))
    steps = explain(nn.cross_entropy(out, rng.integers(0, 4, 16)))
    (reason,) = steps.why(b).reasons
    assert reason.startswith("Terms cancel: b was broadcast")
    assert steps.why(W).reasons == []


def test_the_cause_that_explains_most_comes_first():
    for small, large in [("sigmoid", "factor"), ("factor", "sigmoid")]:
        at, factor = (7, 1e-12) if small == "sigmoid" else (28, 1e-4)
        reasons = ask(lambda w, factor=factor: w.sigmoid() * factor, at).reasons
        assert [large in reasons[0].split(":")[0], small in reasons[1].split(":")[0]] == [True] * 2


def mlp(activation, width=16, depth=3, rows=32, gain=1, seed=0, shift=0):
    rng = np.random.default_rng(seed)
    layers = [nn.Linear(n, width, rng=rng) for n in [4] + [width] * (depth - 1)]
    for layer in layers:
        layer.weight.data *= gain
    layers[0].bias.data += shift
    pairs = [x for layer in layers for x in (layer, activation())]
    model = nn.Sequential(*pairs, nn.Linear(width, 3, rng=rng))
    return nn.cross_entropy(model(rng.normal(size=(rows, 4))), rng.integers(0, 3, rows))


def rnn(gain, activation=tg.tanh):
    rng = np.random.default_rng(0)
    W, U, h = (
        Tensor(rng.normal(size=(3, 16)) / 2, True),
        Tensor(gain * np.eye(16), True),
        np.zeros((4, 16)),
    )
    for x in rng.normal(size=(30, 4, 3)):
        h = activation(x @ W + h @ U)
    return h.mean()


def cnn(bias=False):
    rng = np.random.default_rng(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, bias=bias, rng=rng), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.2, rng=rng), nn.Linear(36, 3, rng=rng)),
    )
    return nn.cross_entropy(model(rng.normal(size=(8, 1, 8, 8))), rng.integers(0, 3, 8))


def lstm():
    rng, state = np.random.default_rng(0), None
    table, cell = nn.Embedding(50, 4, rng=rng), nn.LSTMCell(4, 8, rng=rng)
    cell.bias_hh.data[8:16] += 6  # the gate that keeps the memory starts fully open
    for tokens in rng.integers(0, 20, (10, 4)):
        state = cell(table(tokens), state)
    return nn.cross_entropy(state[0], rng.integers(0, 8, 4))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options", [{}, {"rows": 1}, {"width": 4, "depth": 1, "rows": 4}, {"width": 64, "depth": 5}]
)
def test_a_fresh_relu_network_is_healthy(options, seed):
    steps = explain(mlp(nn.ReLU, seed=seed, **options))
    assert str(steps.why()) == "Nothing is wrong with the gradient of any leaf."
    first = steps.why("0.weight")
    assert first.summary.endswith("Nothing is wrong with it.")
    assert not any(word in str(first) for word in ("Dead", "Try"))


@pytest.mark.parametrize(
    "loss", [lambda: mlp(nn.Tanh), lambda: mlp(nn.Sigmoid, depth=2), lambda: rnn(0.9), cnn, lstm]
)
def test_other_healthy_networks(loss):
    assert explain(loss()).why().reasons == []


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda: mlp(nn.ReLU, shift=-9), "Dead ReLU: 1.out"),
        (lambda: mlp(nn.ReLU, shift=np.arange(16) % 2 * -9), "Dead ReLU: 1.out"),
        (lambda: mlp(nn.Tanh, gain=30, depth=2), "Saturated tanh"),
        (lambda: mlp(nn.Sigmoid, depth=8), "It vanishes little by little"),
        (lambda: mlp(nn.ReLU, gain=10, depth=8), "It explodes"),
        (lambda: mlp(nn.Tanh, gain=0), "Zero or small factor"),
        (lambda: rnn(0.1), "It vanishes over time"),
        (lambda: rnn(1.5, tg.relu), "It explodes, by about 1.5"),
    ],
)
def test_broken_networks(loss, cause):
    why = explain(loss()).why()
    assert why.summary.startswith("Something is wrong")
    assert why.reasons[0].startswith(cause)


def test_a_network_that_has_learnt_its_rows_is_healthy_unless_they_are_wrong():
    model = nn.Sequential(nn.Linear(2, 2, rng=0), nn.Tanh(), nn.Linear(2, 2, rng=0))
    model[0].weight.data, model[2].weight.data = 5 * np.eye(2), 12 * np.eye(2)
    why = explain(nn.cross_entropy(model(2 * np.eye(2) - 1), [0, 1])).why()
    assert why.reasons == []
    assert why.notes[0].startswith("Fitted")
    wrong = nn.cross_entropy(model(2 * np.eye(2) - 1), [1, 0])
    assert "Saturated tanh" in explain(wrong).why().reasons[0]
    no_targets = (model(np.eye(2)) - 50).sigmoid().mean()
    assert "Saturated sigmoid" in explain(no_targets).why().reasons[0]


def test_small_targets_do_not_make_a_stuck_network_fitted():
    rng = np.random.default_rng(0)
    layers = [x for _ in range(9) for x in (nn.Linear(4, 4, rng=rng), nn.Sigmoid())]
    out = nn.Sequential(*layers, nn.Linear(4, 1, rng=rng))(rng.normal(size=(16, 4)))
    why = explain(nn.mse_loss(out, out.numpy() + rng.normal(size=(16, 1)) / 100)).why()
    assert any("vanishes" in reason for reason in why.reasons)


@pytest.mark.parametrize("decay", [0, 5])
def test_a_minimum_is_no_fault(decay):
    x, y = np.random.default_rng(0).normal(size=(2, 30, 4))
    W = Tensor(np.linalg.solve(x.T @ x + decay * np.eye(4), x.T @ y), True)
    why = explain((x @ W - y).square().sum() + decay * W.square().sum()).why()
    assert why.reasons == []
    assert why.summary.endswith("as at a minimum.")


def test_a_first_state_of_zeros_is_not_blamed_for_a_tiny_gradient():
    W, h = Tensor(np.eye(4), True), np.zeros(4)
    for _ in range(2):
        h = tg.tanh(h @ W + 0.5)
    (reason,) = explain(h.sum() * 1e-9).why(W).reasons
    assert "by 1e-9" in reason


def test_large_inputs_are_not_taken_for_an_explosion():
    model = nn.Sequential(*(nn.Linear(4, 4, rng=seed) for seed in range(4)))
    (reason,) = explain(model(np.full((1, 4), 1e6)).sum()).why("0.weight").reasons
    assert reason.startswith("Large factor")
    assert "Scale the inputs" in reason


def test_softmax_before_cross_entropy():
    p = nn.Linear(3, 4, rng=0)(np.eye(3)).softmax()
    assert explain(nn.cross_entropy(p, [0, 1, 2])).why().reasons[0].startswith("Softmax twice")


def test_a_layer_that_is_cut_off_is_named_unless_it_is_frozen():
    model = nn.Sequential(nn.Linear(3, 4, bias=False, rng=0), nn.Linear(4, 4, rng=0))
    model(np.eye(3))
    loss = model[1](model[0](np.eye(3)).detach()).sum()
    assert explain(loss).why().reasons[0].startswith("No recorded path leads to 0.weight.")
    model[0].weight.requires_grad = False
    assert explain(loss).why().reasons == []


def test_neither_an_open_gelu_nor_a_causal_mask_is_saturated():
    assert explain(mlp(nn.GELU, depth=1, shift=5)).why().reasons == []
    scores = Tensor(np.zeros((3, 3)), True) + np.triu(np.full((3, 3), -np.inf), 1)
    assert not saturation.saturated(scores.softmax()).any()


def test_a_needless_bias_does_not_make_a_network_unhealthy():
    why = explain(cnn(bias=True)).why()
    assert why.reasons == []
    assert why.notes[0].startswith("No gradient is left for 0.bias")


def test_a_weak_branch_beside_a_skip_connection_is_no_fault():
    w = Tensor(np.ones(5000), True)
    assert explain((w + 1e-6 * w.tanh()).mean()).why(w).reasons == []


def test_a_network_of_scalars_is_healthy_though_one_weight_is_faint():
    weights = [Tensor(0.5, True) for _ in range(20)]
    steps = explain(sum(w * x for w, x in zip(weights, [1e-5, *range(1, 20)], strict=True)))
    assert steps.why(weights[0]).reasons
    assert not steps.why().reasons


def test_a_loop_that_learns_from_its_last_steps_alone_gets_a_note():
    assert "learns nothing from those steps" in explain(rnn(0.3)).why().notes[0]


def test_zeros_in_the_given_gradient():
    w = Tensor([1.0, 2.0], True)
    for gradient in [0, 1], [0, 0]:
        assert "given to explain" in explain(w * 2, gradient).why(w).reasons[0]


def test_saturation_that_cross_entropy_undoes_is_not_blamed():
    why = ask(lambda w: nn.binary_cross_entropy(w.sigmoid(), [1.0]), [-20])
    assert (why.summary, why.reasons) == (
        "The gradient of w is [-1]. Nothing is wrong with it.",
        [],
    )


def test_the_largest_paths_come_first():
    why = ask(lambda w: sum(w * k for k in (1, -7, 3, 2, 9, 4)), 1)
    assert (why.path_count, [path.gradient for path in why.paths]) == (6, [9, -7, 4, 3])
    assert why.paths[0].names == ("loss", "v2#4", "v1#4", "w")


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
