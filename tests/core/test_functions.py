"""NumPy's own names on Tensors: NumPy's values, and gradients that match finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_edu as tg
from tinygrad_edu import Tensor

MASK = np.arange(24).reshape(2, 3, 4) % 3 == 0
KEYS = [
    *(1, -1, (), ..., None, True, np.int64(1), np.array(1), [], [1, 1, 0], MASK, MASK[:, :, 0]),
    *np.s_[::-1, (1, 2), (1, 2, 3), (..., [0, 0])],
    np.s_[:, None, 1:, ::2],
    np.s_[[0, 1, 1], :, [3, 0, 0]],
    np.s_[0, :, [1, 1]],
    np.s_[[[0], [1]], [0, 2, 2]],
    np.s_[:, [True, False, True], 1:],
    np.s_[:, (0, 0)],
    np.s_[:, range(2)],
]
AXES = [None, 0, -1, (0, 2), (-1, 1), ()]
CASES = [
    *[lambda x, key=key: x[key] for key in KEYS],
    *[
        lambda x, f=f, axis=axis, keep=keep: f(x, axis=axis, keepdims=keep)
        for f in (np.sum, np.mean, np.max, np.min, np.prod, np.var)
        for axis in AXES
        for keep in (False, True)
    ],
    lambda x: np.std(x, 1, ddof=1),
    lambda x: x.std() + x.var(0),
    lambda x: np.prod(x[:, :0], axis=1) + x[:, 0],
    lambda x: np.transpose(x, (-1, 0, -2)),
    lambda x: x.transpose(1, 2, 0).T.mT,
    lambda x: np.swapaxes(x, 0, -1).flatten(),
    lambda x: np.reshape(x, (4, -1)).reshape(2, 12).ravel(),
    lambda x: np.squeeze(np.expand_dims(x, (0, -1)), 0).squeeze(),
    lambda x: np.broadcast_to(x[:, :1], (5, 2, 3, 4)),
    lambda x: np.concatenate([x, x[:, :1], np.ones((2, 2, 4)), x, x], axis=-2),
    lambda x: np.concatenate([x, x[0]], axis=None),
    lambda x: np.stack([x, 2 * x, x], axis=-1),
    lambda x: np.stack([x]),
    lambda x: np.vstack([x[0], x[1, 0]]) + np.hstack([x[0, 0, 0], x[1, :, 0]]),
    lambda x: np.hstack([x, x]).sum() + np.linalg.norm(x) + np.linalg.norm(x, axis=1),
    lambda x: np.stack(list(x[0, 0])),
    lambda x: np.outer(x[0], x[1, 0]),
    lambda x: np.dot(x, x[0].T) + np.dot(x[0, 0], x[1, 1]) + np.dot(2, x[0, 0, 0]),
    lambda x: x[0, 0] @ x[1].T + x[0] @ x[1, 0],
    lambda x: x[0, 0] @ x.mT + x @ x[1, 0],
    lambda x: x[:, None] @ np.broadcast_to(x[0, :2].T, (5, 4, 2)),
    lambda x: np.where(MASK, x[0, 0], x[:, :1]),
    lambda x: np.clip(x, 0.8, None) + np.clip(x, None, x[0, 0] + 0.01) + x.clip(0.7, 1.2),
    lambda x: 1 / (1 + np.exp(-x)) + 2**x - abs(+x) + np.log1p(np.square(x)),
    lambda x: x.copy().astype(np.longdouble).astype(float),
]


@pytest.mark.parametrize("f", CASES)
def test_against_numpy_and_finite_differences(f):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 1.5, (2, 3, 4))
    value, pullback = tg.vjp(f, x)
    assert np.shape(value) == np.shape(f(x))
    assert_allclose(value, f(x), rtol=1e-13)
    upstream, direction = rng.normal(size=np.shape(value)), rng.normal(size=x.shape)
    change = np.sum(upstream * (f(x + 1e-6 * direction) - f(x - 1e-6 * direction))) / 2e-6
    assert_allclose(np.sum(pullback(upstream) * direction), change, rtol=1e-6, atol=1e-8)


def test_the_softmax_family_and_the_activations():
    x = np.random.default_rng(0).normal(size=(2, 3))
    total = np.exp(x).sum(axis=0)
    assert_allclose(Tensor(x).logsumexp(0).data, np.log(total))
    assert_allclose(Tensor(x).softmax(0).data, np.exp(x) / total)
    assert_allclose(Tensor(x).log_softmax(0).data, x - np.log(total))
    assert_allclose(tg.sigmoid(x), 1 / (1 + np.exp(-x)))
    assert_allclose(tg.softplus(x), np.log(1 + np.exp(x)))


def test_a_tensor_can_be_an_index():
    x = Tensor([1, 2, 3], requires_grad=True)
    (x[Tensor([0, 0])].sum() + x[Tensor(1) :].sum() + x[x > 2].sum()).backward()
    assert x.grad.tolist() == [2, 1, 2]


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x.transpose(0, 1), "swapaxes"),
        (lambda x: x[0].transpose(-2, -1), "swapaxes"),
        (lambda x: x.broadcast_to((2, 2)), "dimension"),
        (lambda x: x.squeeze(0), "size not equal to one"),
        (lambda x: tg.concatenate([]), "at least one"),
    ],
)
def test_bad_shapes(f, message):
    with pytest.raises(ValueError, match=message):
        f(Tensor(np.ones((2, 2, 2))))


@pytest.mark.parametrize("f", [np.sum, np.mean, np.max, np.min])
@pytest.mark.parametrize("axis", [0, 1, -1, -2, (0,), (1,), (0, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_the_shortcuts_for_tall_matrices(f, axis, keepdims):
    x = np.random.default_rng(0).normal(size=(70, 3))
    x[5, 0], x[6, 1] = np.nan, np.inf
    got, expected = f(Tensor(x), axis, keepdims=keepdims), f(x, axis, keepdims=keepdims)
    assert_allclose(got.data, expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize("rows", [1, 2, 50])
@pytest.mark.parametrize("inner", [1, 2])
@pytest.mark.parametrize("columns", [1, 2, 50])
def test_matmul_never_drops_zero_times_infinity(rows, inner, columns):
    with np.errstate(all="ignore"):
        for a, b in (0, np.inf), (np.inf, 0):
            product = Tensor(np.full((rows, inner), a * 1.0)) @ np.full((inner, columns), b * 1.0)
            assert np.isnan(product).all()


def test_a_large_broadcast_gradient_reaches_products_and_leaves():
    x, w = Tensor(np.ones((300, 100)), True), Tensor(np.ones((100, 100)), True)
    ((x @ w).sum() + x.reshape(-1).mean()).backward()
    x.grad += 1
    assert_allclose(x.grad, np.full((300, 100), 101 + 1 / 30_000))
    assert_allclose(w.grad, np.full((100, 100), 300))
