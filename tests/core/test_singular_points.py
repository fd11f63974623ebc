"""Kinks, poles and overflow: the right value, or an error that names the cause.

Warnings are errors in this suite, so each test also shows that NumPy stays quiet.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_edu as tg
from tinygrad_edu import GradientError, Tensor, nn

inf, nan = np.inf, np.nan


def slope(f, values, dtype=np.float64):
    x = Tensor(values, requires_grad=True, dtype=dtype)
    f(x).sum().backward()
    return x.grad


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: tg.where(x > 0, x.sqrt(), 0), [-1, 4], [0, 0.25]),
        (lambda x: tg.where(x > 0, x * x.log(), 0), [0, 1], [0, 1]),
        (lambda x: tg.where(x < 9, x.exp().log1p(), x), [0, 800], [0.5, 1]),
        (lambda x: x.sqrt()[1], [0, 4], [0, 0.25]),
        (lambda x: x.sqrt().reshape(1, 2).T[[1, 1]], [0, 4], [0, 0.5]),
        (lambda x: x.sqrt().max(), [0, 4], [0, 0.25]),
        (lambda x: (-x.sqrt()).min(), [0, 4], [0, -0.25]),
        (lambda x: x.log().clip(-1, 5), [0, 4], [0, 0.25]),
        (lambda x: x.log().relu(), [0, 4], [0, 0.25]),
        (lambda x: tg.maximum(x.log(), 0), [0, 4], [0, 0.25]),
        (lambda x: x.relu().sqrt(), [-1, 0, 4], [0, 0, 0.25]),
        (lambda x: x.sqrt().sum(axis=1)[1], [[0, 0], [4, 4]], [[0, 0], [0.25, 0.25]]),
        (lambda x: (np.ones((3, 1)) / x)[:, 1], [0, 2], [0, -0.75]),
        (lambda x: x ** np.array([0.0, 1.0, 2.0]), [0], [1]),
        (lambda x: x**0, [0], [0]),
        (lambda x: 0.0**x, [2], [0]),
        (lambda x: x**3, [-2], [12]),
        (lambda x: tg.maximum(x, x), [3], [1]),
        (lambda x: x.max(), [5, 5, 1], [0.5, 0.5, 0]),
        (lambda x: x.relu() + x.abs(), [0], [0]),
        (lambda x: x.clip(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: x.prod(), [4, 0, 5], [0, 20, 0]),
        (lambda x: x.prod(), [0, 0, 5], [0, 0, 0]),
        (lambda x: x.sigmoid(), [-800, 800], [0, 0]),
        (lambda x: x.softplus(), [-800, 800], [0, 1]),
        (lambda x: x.tanh(), [-800, 800], [0, 0]),
        (lambda x: x.softmax()[0], [-800, 800], [0, 0]),
        (lambda x: x.log_softmax()[0], [-800, 800], [1, -1]),
        (lambda x: nn.binary_cross_entropy_with_logits(x, [1.0]), [0], [-0.5]),
        (lambda x: nn.binary_cross_entropy(x, [1, 0], "sum"), [1, 0], [-1, 1]),
        (lambda x: nn.cross_entropy(x, [[1.0, 0, 0]]), [[0, 0, -inf]], [[-0.5, 0.5, 0]]),
        (lambda x: x.logsumexp(axis=1)[0], [[0, -inf], [-inf, -inf]], [[1, 0], [0, 0]]),
    ],
)
def test_the_slope(f, x, expected):
    assert_allclose(slope(f, x), expected, rtol=1e-14)


def test_saturated_values_are_quiet_without_a_graph():
    x = Tensor([-800.0, 800.0])
    assert_array_equal(x.sigmoid().data, [0, 1])
    assert_array_equal(x.softplus().data, [0, 800])
    assert_array_equal(x.tanh().data, [-1, 1])
    assert_array_equal(x.softmax().data, [0, 1])


def test_unrecorded_ops_warn_as_numpy_does():
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        Tensor([0.0]).log()


def test_logsumexp_of_large_float32():
    assert_array_equal(slope(tg.logsumexp, [1e8, 1e8], np.float32), [0.5, 0.5])


def test_relu_keeps_nan():
    assert_array_equal(Tensor([nan, -inf]).relu().data, [nan, 0])


def test_a_zero_from_arithmetic_is_an_ordinary_number():
    assert tg.hessian(lambda w: (2 * w - 6) ** 2)(3.0) == 8
    assert tg.grad(tg.grad(tg.grad(lambda x: x**2.0)))(0.0) == 0
    assert_array_equal(tg.hessian(tg.prod)([4.0, 0, 5]), [[0, 5, 0], [5, 0, 4], [0, 4, 0]])


def test_selection_holds_for_every_transform():
    def f(x):
        return tg.where(x > 0, x.sqrt(), 0)

    x = np.array([-1.0, 0.0, 4.0])
    assert_array_equal(tg.jacobian(f)(x), np.diag([0, 0, 0.25]))
    assert_array_equal(tg.jvp(f, x, np.ones(3))[1], [0, 0, 0.25])
    assert_array_equal(tg.hessian(lambda x: f(x).sum())(x), np.diag([0, 0, -1 / 32]))


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (lambda x: x.sqrt() * x.sqrt(), [0], r"gradient is NaN: sqrt .* input was 0"),
        (lambda x: (x * x).sqrt(), [1, 0], r"sqrt .* inf at element \[1\]"),
        (lambda x: np.exp(709) / x.exp(), [710], r"gradient is NaN: exp .* input was 710"),
        (lambda x: 1 / (1 + np.exp(-x)), [-800], r"exp .* Use sigmoid"),
        (lambda x: x.var().sqrt(), [1, 1], r"sqrt at .*use norm or std"),
        (lambda x: (np.array([[1], [nan]]) @ x)[0], [1], r"matmul .* holds NaN"),
        (lambda x: 1 / x, [1, 0], r"not finite: divide .* inputs were 1 and 0"),
        (lambda x: x.log().relu().max(), [-1, 2], r"log .* gave nan at element \[0\]"),
        (lambda x: tg.where(x > 0, x.log(), 0) + (x + 1).sqrt(), [-2], r"not finite: sqrt"),
        (lambda x: x * 2, [1, nan], r"`x` holds nan at element \[1\]"),
        (lambda x: np.array([[1, nan]]) @ x, [1, 1], r"matmul .* given nan at element \[0, 1\]"),
        (lambda x: (x * 1e308).sum(), [1, 1], r"sum .* gave inf"),
    ],
)
def test_the_cause_is_named(f, x, message):
    with pytest.raises(GradientError, match=message):
        slope(f, x)


@pytest.mark.parametrize("t", [0.0, 1.0])
def test_log_of_a_saturated_sigmoid(t):
    z = Tensor([0, 40], requires_grad=True)
    p = z.sigmoid()
    loss = -(t * p.log() + (1 - t) * (1 - p).log())
    with pytest.raises(GradientError) as error:
        loss.sum().backward()
    for part in ["log at test_singular_points.py:", "loss = -(t", "element [1]", "input was 0"]:
        assert part in str(error.value)
    assert "binary_cross_entropy_with_logits" in str(error.value)
    assert z.grad is None
