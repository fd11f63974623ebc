"""check_formula and check_backward: what they accept, and what their reports say."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from tinygrad_edu import Tensor
from tinygrad_edu.check import check_backward, check_formula

RNG = np.random.default_rng(0)
X, W, B = RNG.normal(size=(5, 3)), RNG.normal(size=(3, 3)), RNG.normal(size=3)


def waves(w):
    return np.sin(w).sum()


def linear(x, w, b):
    return x @ w + b


def test_a_failure_raises_an_assertion_error_that_carries_the_report():
    with pytest.raises(AssertionError, match=r"Worst at w\[1\] = 2") as failure:
        check_formula(waves, [np.cos(1), 7.0], [1.0, 2.0])
    report = failure.value.report
    assert not report
    assert (report.worst.claimed, report.worst.numerical) == (7, pytest.approx(np.cos(2)))
    assert str(pickle.loads(pickle.dumps(failure.value))) == str(report)


def test_inconclusive_is_not_a_pass():
    with pytest.raises(AssertionError, match="inconclusive"):
        check_formula(lambda w: 1e16 + waves(w), np.cos, B)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda w: -np.cos(w), "sign is flipped"),
        (lambda w: 2 * np.cos(w), "too large by a factor of 2."),
        (lambda w: -np.cos(w) / 2, "too small by a factor of 2, and its sign is flipped"),
        (lambda w: np.cos(w) / 9, "the size of w"),
        (lambda w: np.cos(w).T, "transposed"),
        (lambda w: np.cos(w) * w, "extra factor of w"),
        (lambda w: np.cos(w) / w, "factor of w is missing"),
        (lambda w: np.cos(w) - 0.02 * w, "add 0.02*w"),
        (lambda w: np.cos(w) - 1, "add 1."),
        (lambda w: np.cos(w) + np.eye(3), "add -1 on the diagonal"),
        (lambda w: np.cos(w) + np.diag([1, 2, 3]), "wrong in 3 of 9 elements, on the diagonal"),
        (lambda w: np.cos(w).ravel(), "reshape it to (3, 3)"),
        (lambda w: np.cos(w) / np.eye(3), "infinite in 6 of 9"),
        (np.zeros_like, "zero everywhere"),
    ],
)
def test_diagnosis_of_a_formula(formula, words):
    assert words in check_formula(waves, formula, W, raise_on_failure=False).diagnosis[0]


@pytest.mark.parametrize(
    ("backward", "words"),
    [
        (lambda up, x, w, b: (None, None, up), "sum over axis 0 is missing"),
        (lambda up, x, w, b: (None, None, up.mean(0)), "sum and a mean"),
        (lambda up, x, w, b: (w @ up.T, None, None), "transposed"),
        (lambda up, x, w, b: (up @ w.T * b, None, None), "extra factor of b"),
    ],
)
def test_diagnosis_of_a_layer(backward, words):
    assert words in check_backward(linear, backward, X, W, B, raise_on_failure=False).diagnosis[0]


def test_a_backward_that_forgets_the_upstream_gradient():
    with pytest.raises(AssertionError, match="factor of the upstream gradient is missing"):
        check_backward(np.sin, lambda up, x: np.cos(x), X)
    assert not check_backward(np.sin, lambda up, x: np.cos(x), 1.0, raise_on_failure=False)


def test_a_dict_of_arrays_with_further_arguments():
    def loss(p, x):
        return np.sum(linear(x, p["w"], p["b"]) ** 2)

    def formula(p, x, factor=2):
        out = linear(x, p["w"], p["b"])
        return {"b": factor * out.sum(0), "w": 2 * x.T @ out}

    assert check_formula(loss, formula, {"w": W, "b": B}, X)
    with pytest.raises(AssertionError, match=r"gradient for p\['b'\]"):
        check_formula(loss, lambda p, x: formula(p, x, 1), {"w": W, "b": B}, X)
    with pytest.raises(AssertionError, match=r"ignores p\['b'\]"):
        check_formula(lambda p, x: loss({**p, "b": B}, x), formula, {"w": W, "b": B}, X)


def test_a_layer_may_cache_its_forward_pass_and_take_labels():
    class Pick:
        def forward(self, x, labels):
            self.out = np.exp(x[labels])
            return self.out

        def backward(self, up, x, labels):
            return np.bincount(labels, up * self.out, len(x)), None

    layer = Pick()
    assert check_backward(layer.forward, layer.backward, B, np.array([2, 0, 2]))


def test_inputs_are_left_alone_even_by_code_that_writes_to_them():
    def f(w, x):
        w *= 2
        x += 1
        return w @ x

    w, x = B.copy(), B.copy()
    assert check_formula(f, lambda w, x: 2 * (x + 1), w, x)
    assert np.array_equal(w, B)
    assert np.array_equal(x, B)


def test_integers_are_checked_as_floats():
    assert check_formula(waves, np.cos, [1, 2])
    assert check_backward(np.sin, lambda up, x: up * np.cos(x), np.array([1, 2]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: check_formula(waves, np.cos, "abc"), "w must be real numbers"),
        (lambda: check_formula(waves, np.cos, [1j]), "not complex"),
        (lambda: check_formula(waves, lambda w: [[1], [1, 2]], B), "one array"),
        (lambda: check_formula(waves, np.cos, []), "nothing to check"),
        (lambda: check_formula(waves, lambda w: None, B), "not NoneType"),
        (lambda: check_formula(lambda p: p["a"], {"b": 1}, {"a": 1}), "with the keys"),
        (lambda: check_backward(linear, lambda *_: B, X, W, B), "each of the 3 inputs"),
        (lambda: check_backward(np.sin, lambda *_: None, B), "nothing to check"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_the_plot_of_a_wrong_gradient_has_a_floor():
    report = check_formula(np.sin, np.cos(1) + 1e-4, 1.0, raise_on_failure=False)
    claimed, numerical = report.plot(Figure().subplots()).lines
    assert np.median(claimed.get_ydata()) == pytest.approx(1e-4, rel=0.01)
    assert numerical.get_ydata().min() < 1e-10


def test_the_plot_of_an_exact_gradient_can_be_drawn():
    check_formula(lambda x: x, 1.0, 0.0).plot(Figure().subplots()).figure.savefig(
        png := io.BytesIO()
    )
    assert png.getvalue().startswith(b"\x89PNG")


def test_the_checker_needs_numpy_alone():
    code = "import sys, tinygrad_edu.check; print({'hypothesis', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_tensor_may_stand_for_its_values():
    assert check_formula(waves, lambda w: Tensor(np.cos(w), True), Tensor(B, requires_grad=True))


@pytest.mark.parametrize("axis", [0, 1], ids=["batch norm", "layer norm"])
def test_a_normalising_layer(axis):
    def mean(x):
        return x.mean(axis, keepdims=True)

    def forward(x, gain):
        return gain * (x - mean(x)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)

    def backward(up, x, gain, eps=1e-5):
        std = np.sqrt(x.var(axis, keepdims=True) + eps)
        unit, grad = (x - mean(x)) / std, up * gain
        return (grad - mean(grad) - unit * mean(grad * unit)) / std, (up * unit).sum(0)

    assert check_backward(forward, backward, (X + 1e4).astype(np.float32), B)
    with pytest.raises(AssertionError, match="wrong: the gradient for x"):
        check_backward(forward, lambda *args: backward(*args, eps=0), X, B)
