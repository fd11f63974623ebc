"""What a Tensor accepts, which dtype it keeps, and how it mixes with Python, NumPy and pandas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn, optim


def T(values, dtype=None):
    return Tensor(values, requires_grad=True, dtype=dtype)


def test_integers_become_floats_only_for_a_gradient():
    assert T([1, 2]).dtype == np.float64
    assert Tensor([1, 2]).dtype == np.int64
    assert not T([1.5]).astype(int).requires_grad
    with pytest.raises(TypeError, match="float dtype"):
        T([1, 2], int)


@pytest.mark.parametrize(
    "f",
    [
        *(tg.mean, tg.max, tg.var, tg.prod, tg.logsumexp, tg.sigmoid, tg.softplus, tg.relu),
        lambda x: x**2 + 2**x,
        lambda x: x.clip(0.7) + tg.maximum(x, 1),
        lambda x: nn.binary_cross_entropy_with_logits(x, [0, 1]),
        lambda x: nn.cross_entropy(x, 1),
    ],
)
def test_float32_stays_float32(f):
    x = T([1, 2], np.float32)
    y = f(x * 0.5)
    y.sum().backward()
    opt = optim.Adam([x], lr=np.float64(0.1))
    opt.step()
    assert {y.dtype, x.grad.dtype, x.dtype, opt.state[0]["v"].dtype} == {np.dtype(np.float32)}


def test_a_gradient_has_its_leafs_dtype():
    x = T([1, 2], np.float32)
    y = (x * np.array([1.0, 2.0])).sum()
    y.backward()
    assert (y.dtype, x.grad.dtype) == (np.float64, np.float32)


def test_pandas():
    frame = pd.DataFrame({"gpa": [3.5, 2.0], "rank_1": [True, False]})
    for data in frame, frame.values:
        assert Tensor(data).dtype == np.float64
        assert_array_equal(Tensor(data).data, [[3.5, 1], [2, 0]])
    w = T([1, 1])
    (frame["gpa"] * w).sum().backward()
    assert_array_equal(w.grad, [3.5, 2])
    with pytest.raises(TypeError, match="cut its graph"):
        frame @ w
    assert nn.Linear(2, 1)(frame).requires_grad


def test_python_protocols():
    x = T([1, 2])
    loss = x.mean()
    assert f"{loss:.3f}" == "1.500"
    assert loss < 2 and not loss < T(1)
    assert len(x) == 2 and 2 in x
    assert [element.item() for element in x] == [1, 2]
    assert float(loss.detach()) == 1.5
    assert repr(x) == "Tensor([1., 2.], requires_grad=True)"
    assert repr(loss) == "Tensor(1.5, op=mean)"
    with pytest.raises(TypeError, match="0-d"):
        list(loss)


def test_plotting_losses_points_to_item():
    from matplotlib.figure import Figure

    with pytest.raises(TypeError, match=r"\.item\(\)"):
        Figure().subplots().plot([T(1) * 2, T(2) * 2])


@pytest.mark.parametrize(
    "f",
    [
        *(np.argmax, np.sign, np.isnan, np.zeros_like, np.shape),
        lambda x: x.argmax(axis=0),
        lambda x: np.allclose(x, [1, -2]),
        lambda x: x > 0,
        lambda x: np.zeros(2) == x,
    ],
)
def test_piecewise_constant_results_are_plain(f):
    expected, got = f(np.array([1.0, -2.0])), f(T([1, -2]))
    assert type(got) is type(expected)
    assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("f", "ours"),
    [
        (lambda x: x.sum(dim=0), "axis="),
        (lambda x: x.softmax(dim=0), "axis="),
        (lambda x: tg.stack([x], dim=0), "axis="),
        (lambda x: x.argmax(dim=0), "axis="),
        (lambda x: x.mean(0, keepdim=True), "keepdims="),
        (lambda x: x.sum().backward(retain_graph=True), "graph always remains"),
        (lambda x: x.view(-1), "reshape"),
        (lambda x: x.unsqueeze(0), "expand_dims"),
    ],
)
def test_pytorchs_spelling_gets_ours(f, ours):
    with pytest.raises((TypeError, AttributeError), match=f"write .*{ours}"):
        f(T([1, 2]))


@pytest.mark.parametrize("make", [Tensor, lambda data: T(1) * data])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("1.5", "not str"),
        (np.array([1, "2"], dtype=object), "not str"),
        ([1, None], "not NoneType"),
        ([[1, 2], [3]], "equal length"),
        (1j, "not complex"),
        (np.ma.masked_invalid([1, np.nan]), "mask"),
    ],
)
def test_what_is_not_an_array_of_real_numbers(make, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(data)


def test_small_integers_neither_wrap_nor_round():
    pixels = np.uint8([3, 255])
    assert Tensor(pixels).softmax().data[1] == 1
    slope = tg.grad(lambda p: (pixels**p).sum())(0.5)
    assert slope == pytest.approx(3**0.5 * np.log(3) + 255**0.5 * np.log(255), rel=1e-14)


@pytest.mark.parametrize("make", [lambda: Tensor([1], np.float32), lambda: nn.Linear(2, 1, 7)])
def test_a_misplaced_argument_is_not_taken_for_true(make):
    with pytest.raises(TypeError, match="True or False"):
        make()
