"""gradcheck: what it checks, what it leaves alone, and whom it blames."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import Op, Tensor, nn, no_grad
from tinygrad_edu.check import gradcheck
from tinygrad_edu.jit import jit

bad = Op("bad", np.arctan, vjps=[lambda grad, out, x: 1.01 * grad / (1 + x**2)])


def failure(f, *inputs, **options):
    report = gradcheck(f, *inputs, raise_on_failure=False, **options)
    assert report.verdict == "wrong"
    return report


def network(*widths):
    rng = np.random.default_rng(0)
    first, second = nn.Linear(*widths[:2], rng=rng), nn.Linear(*widths[1:], rng=rng)
    return nn.Sequential(first, nn.ReLU(), second), rng.normal(size=(4, widths[0]))


def test_names_the_op_the_argument_and_the_line():
    scale = Op("scale", np.multiply, [lambda g, out, a, b: g * b, lambda g, out, a, b: -g * a])

    def f(x, w):
        h = x.tanh()
        y = scale(h, w.exp())
        return y.sin().sum()

    report = failure(f, [1.0, 2.0], [0.5, 0.3])
    assert (report.op, report.argument, report.worst.name) == ("scale", 1, "w")
    assert report.site.startswith(f"test_gradcheck.py:{f.__code__.co_firstlineno + 2} ")
    assert "sign is flipped" in str(report)


def test_names_a_rule_that_is_partly_unselected():
    root = Op("root", np.sqrt, [lambda grad, out, x: grad / out])
    assert failure(lambda x: tg.where(x > 0, root(x), 0), [-1.0, 2.0]).op == "root"


def test_names_a_kink_when_every_rule_is_right():
    report = failure(lambda x: x.relu() - (-x).relu(), 0.0)
    assert (report.op, report.argument) == ("relu", None)
    assert "kink" in str(report)


@pytest.mark.parametrize("f", [lambda x: x * x.detach(), lambda x: np.sin(x.data)])
def test_suggests_a_cut_graph(f):
    report = failure(f, [1.0, 2.0])
    assert report.op is None
    assert "graph is probably cut" in str(report)


def test_names_the_op_behind_a_nan():
    assert failure(lambda x: x.sqrt() * x.sqrt(), [0.0, 1.0]).op == "sqrt"


def test_names_a_rule_that_returns_the_wrong_shape():
    total = Op("total", np.sum, [lambda grad, out, x: grad])
    assert failure(lambda x: total(x) * 2, [1.0, 2.0]).op == "total"


def test_the_second_order_finds_a_rule_that_leaves_the_graph():
    wave = Op("wave", np.sin, [lambda grad, out, x: grad * np.cos(x.tolist())])
    assert gradcheck(lambda x: wave(x) * x, [1.0, 2.0])
    report = failure(lambda x: wave(x) * x, [1.0, 2.0], order=2)
    assert report.op == "wave"
    assert "at order 2" in report.summary


def test_the_second_order_names_a_wrong_rule_that_another_rule_uses():
    def forward(x):
        return x * np.arctan(x) - np.log1p(x**2) / 2

    integral = Op("integral", forward, [lambda grad, out, x: grad * bad(x)])
    assert failure(integral, [1.0, 2.0], order=2).op == "bad"


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: x.max(), [5.0, 5.0, 1.0]),
        (lambda x: tg.stack([x.relu(), (-x).relu(), abs(x)]), np.zeros(3)),
        (lambda x: x.softmax(), [0.0, -np.inf, 1.0]),
        (lambda x: x - x, [1.0]),
        (lambda x: x.astype(np.float32).tanh(), [0.3, 2.0, 5.0]),
        (lambda x: x.exp(), np.float32([0.3, 20.0])),
        (lambda x: (x.sin(), x.sum()), [1, 2]),
        (tg.grad(lambda x: (x**3).sum()), [1.0, 2.0]),
    ],
)
def test_no_false_alarm(f, x):
    assert gradcheck(f, x)


def test_third_order():
    assert "order 3" in gradcheck(lambda x: (x * x).sin(), [0.5, 1.0], order=3).summary


@pytest.mark.parametrize(("squash", "words"), [(tg.tanh, "in 26 elements"), (bad, "rule of bad")])
def test_every_way_to_give_a_module(squash, words):
    model, x = network(3, 4, 2)
    for call in (
        (nn.Sequential(model, Squash(squash)), x),
        (nn.Sequential(model, Squash(squash)).forward, x),
        (lambda m: squash(m(x)), model),
        (lambda *_: squash(model(x)), *model.parameters()),
        (lambda _: squash(model(x)), model.parameters()),
        (lambda: squash(model(x)),),
    ):
        assert words in str(gradcheck(*call, raise_on_failure=False))


class Squash(nn.Module):
    def __init__(self, function):
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_a_network_of_100_000_parameters():
    model, x = network(300, 330, 3)
    assert "100,323 elements" in gradcheck(model, x).summary


@pytest.mark.parametrize(("first", "verdict"), [(tg.tanh, "right"), (bad, "wrong")])
def test_vanishing_gradients_take_few_calls_and_are_still_checked(first, verdict):
    rng, calls = np.random.default_rng(0), []
    loud, faint, fainter = (rng.normal(size=size) for size in (20_000, 200, 200))

    def f(loud, faint, fainter):
        calls.append(1)
        return 1e-3 * loud.sin().sum() + 1e-9 * faint.tanh().sum() + 1e-11 * first(fainter).sum()

    assert gradcheck(f, loud, faint, fainter, raise_on_failure=False).verdict == verdict
    assert len(calls) < 10_000  # a sweep for each faint element would take over 100,000


def test_inputs_and_their_grad_are_left_alone():
    x = Tensor(np.float32([1, 2]), requires_grad=True)
    data, earlier = x.data, (x * x).sum()
    earlier.backward()
    grad = x.grad
    with no_grad():
        assert gradcheck(lambda x: x.sin(), x, order=2)
    with pytest.raises(ZeroDivisionError):
        gradcheck(lambda x: 1 / 0, x)
    assert x.data is data
    assert x.grad is grad
    earlier.backward()
    assert (x.dtype, x.tolist(), x.grad.tolist()) == (np.float32, [1, 2], [4, 8])


def test_which_inputs_are_checked():
    x = Tensor([1.0, 2.0], requires_grad=True)
    assert "in 2 elements" in gradcheck(lambda a, b: a * b, x, x).summary
    assert "in 2 elements" in gradcheck(lambda a, b: a * bad(b), x, np.ones(2)).summary
    assert "in 4 elements" in gradcheck(lambda a, b: a * b, x, x * 2).summary
    assert "in 2 elements" in gradcheck(lambda a, i: a[i], [1.0, 2.0], np.array([1, 1])).summary


class Running(nn.Module):
    """Keeps statistics as batch normalisation does, and its result depends on them."""

    def __init__(self):
        self.gain = Tensor(np.ones(3), requires_grad=True)
        self.mean, self.var, self.batches = np.zeros(3), np.ones(3), 0
        self.seen = [Tensor(0.0)]

    def forward(self, x):
        self.mean += 0.1 * x.mean(0)
        self.var = 0.9 * self.var + 0.1 * x.var(0)
        self.batches += 1
        self.seen[0].data += len(x)
        return (self.gain * (x - self.mean) / self.var * self.batches).tanh()


def test_the_state_of_a_module_is_left_as_it_was():
    layer, x = Running(), np.arange(6.0).reshape(2, 3) / 5
    mean, call = layer.mean, nn.Module.__call__
    assert gradcheck(nn.Sequential(layer), x, order=2)
    assert gradcheck(lambda: layer(x))
    assert layer.mean is mean
    assert layer.seen[0].item() == 0
    assert (mean.tolist(), layer.var.tolist(), layer.batches) == ([0] * 3, [1] * 3, 0)
    assert nn.Module.__call__ is call


@pytest.mark.parametrize(("squash", "verdict"), [(tg.tanh, "right"), (bad, "wrong")])
def test_dropout_and_batch_normalisation(squash, verdict):
    def build():
        rng = np.random.default_rng(0)  # one generator, shared by both dropouts
        layers = [nn.Linear(3, 4, rng=0), nn.BatchNorm1d(4), nn.Dropout(0.3, rng=rng)]
        return nn.Sequential(*layers, Squash(squash), nn.Dropout(0.3, rng=rng))

    model, untouched, x = build(), build(), np.random.default_rng(1).normal(size=(6, 3))
    for call in ((model, x), (lambda: model(x),)):
        assert gradcheck(*call, raise_on_failure=False).verdict == verdict
    np.testing.assert_equal(model.state_dict(), untouched.state_dict())
    assert model(x).tolist() == untouched(x).tolist()


def test_randomness_other_than_dropout_is_inconclusive():
    class Noise(nn.Module):
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def forward(self, x):
            return x + self.rng.normal()

    assert gradcheck(Noise(), [1.0], raise_on_failure=False).verdict == "inconclusive"


def test_a_function_that_ignores_its_argument():
    w = Tensor([1.0], requires_grad=True)
    assert gradcheck(lambda x: w * 2, [1.0], raise_on_failure=False).verdict == "inconclusive"


def test_bad_input():
    with pytest.raises(ValueError, match="order"):
        gradcheck(tg.sin, 1.0, order=0)
    with pytest.raises(ValueError, match="nothing to check"):
        gradcheck(lambda: 1.0)
    with pytest.raises(TypeError, match="not NoneType"):
        gradcheck(lambda x: None, 1.0)


def test_a_kink_is_not_blamed_for_a_cut_graph():
    report = failure(lambda x: x.relu() + x.detach() * x, [0.0, 2.0])
    assert report.op is None
    assert "graph is probably cut" in report.diagnosis[-1]


def test_names_an_op_whose_rules_both_claim_a_tie():
    rules = [lambda g, out, a, b: g * (a >= b), lambda g, out, a, b: g * (b >= a)]
    larger = Op("larger", np.maximum, rules, kink=np.subtract)
    report = failure(lambda a, b: larger(a, b).sin(), [1.0, 2.0], [1.0, 3.0])
    assert report.diagnosis[-1] == "The rules of larger do not share a tie."


def test_arrays_in_dicts_and_lists_are_checked():
    p = {"layers": [np.ones(2), np.ones((2, 3))], "bias": 2.0, "index": 1}

    def f(p, squash=tg.tanh):
        return p["layers"][0] @ squash(p["layers"][p["index"]]) + p["bias"]

    assert "in 9 elements" in gradcheck(f, p).summary
    assert failure(lambda p: f(p, bad), p).worst.name == "p['layers'][1]"


def test_a_right_rule_that_cannot_take_tensors_is_not_called_wrong():
    sinh = Op("sinh", np.sinh, [lambda grad, out, x: grad * np.cosh(np.asarray(x))])
    report = gradcheck(sinh, 1.0, order=2, raise_on_failure=False)
    assert (report.verdict, report.op) == ("inconclusive", "sinh")


def test_an_input_that_a_check_of_parameters_leaves_out_is_named():
    layer, x = nn.Linear(2, 2, rng=0), np.array([[0.5, 1.0]])
    assert gradcheck(layer, x, order=2).summary.endswith("to order 2; x was not checked")
    assert "not checked" not in gradcheck(layer, Tensor(x, requires_grad=True)).summary


@pytest.mark.filterwarnings("error")
def test_a_compiled_function_is_checked_quietly_and_stays_compiled():
    model, x = nn.Sequential(nn.Linear(2, 2, rng=0), nn.BatchNorm1d(2)), np.eye(3, 2)
    step, before = jit(lambda x: model(x).tanh().sum()), model.state_dict()
    assert gradcheck(step, x)
    np.testing.assert_equal(model.state_dict(), before)
    with tg.no_grad():
        step(x)
        plain = step.plain_calls
        step(x)
    assert step.plain_calls == plain


def test_checks_in_two_threads_leave_the_module_class_as_it_was():
    def check(seed):
        layer = nn.Linear(1, 1, rng=seed)
        return gradcheck(lambda: (time.sleep(0.001), layer(np.ones(1)))[1])

    call = nn.Module.__call__
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(check, range(4)))
    assert nn.Module.__call__ is call
