import collections

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_edu as tg
from tinygrad_edu import GradientError, Tensor, grad, no_grad
from tinygrad_edu.jit import jit

X = np.array([0.3, -1.2, 2.0])


def test_nested_variables_are_not_confused():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1
    assert grad(lambda x: grad(lambda y: x * y)(2.0))(3.0) == 1
    assert grad(lambda x: grad(lambda y: x * y)(x))(3.0) == 1


def test_any_order():
    f = tg.sin
    for expected in np.cos(0.5), -np.sin(0.5), -np.cos(0.5), np.sin(0.5), np.cos(0.5):
        f = grad(f)
        assert_allclose(f(0.5), expected)


def test_a_gradient_inside_a_loss_keeps_the_graph():
    w = Tensor(3.0, requires_grad=True)
    slope = grad(lambda x: w * x**2)(2.0)  # 4w
    assert w.grad is None
    (slope**2).backward()
    assert w.grad == 96


def test_arrays_come_back_unless_the_caller_may_differentiate_them():
    w = Tensor(X, requires_grad=True)
    f = grad(lambda x: (x * x).sum())
    assert isinstance(f(w), Tensor)
    with no_grad():
        results = [f(w), f(X), f(Tensor(X))]
    for result in [*results, f(X)]:
        assert type(result) is np.ndarray and result.flags.writeable
        assert_array_equal(result, 2 * X)


def test_argnums_and_keywords():
    def f(a, b, scale=1):
        return scale * a * b**2

    assert grad(f, (0, 1))(2.0, 3.0, scale=10) == (90, 120)
    assert grad(f, -1)(2, 3) == 12
    assert tg.hessian(f, (0, 1))(2.0, 3.0) == ((0, 6), (6, 4))
    with pytest.raises(TypeError, match="argnums=2"):
        grad(f, 2)(2.0, 3.0)


def test_an_unused_argument_has_gradient_zero():
    assert_array_equal(grad(lambda x, y: y, (0, 1))(X, 1.0)[0], np.zeros(3))
    assert grad(lambda x: 2 * grad(lambda y: 3 * y)(x))(1.0) == 0
    assert_array_equal(tg.hessian(tg.sum)(X), np.zeros((3, 3)))


@pytest.mark.parametrize("f", [lambda x: x.numpy().sum(), lambda x: x.data[0], no_grad(tg.sum)])
def test_a_cut_graph_is_not_a_zero_gradient(f):
    with pytest.raises(GradientError, match="no graph"):
        grad(f)(X)


def test_jacobian_jvp_and_vjp_agree_with_the_formula():
    def f(x):
        return np.exp(x) - np.exp(x).mean()

    expected = np.diag(np.exp(X)) - np.exp(X) / 3
    v = np.array([1.0, 2.0, -1.0])
    assert_allclose(tg.jacobian(f)(X), expected)
    value, tangent = tg.jvp(f, X, v)
    assert_allclose(value, f(X))
    assert_allclose(tangent, expected @ v)
    assert_allclose(tg.vjp(f, X)[1](v), v @ expected)


def test_the_transforms_nest():
    def f(x):
        return (x**4).sum()

    assert_allclose(tg.jvp(grad(f), X, X)[1], 12 * X**3)
    assert_allclose(grad(lambda x: tg.jvp(f, x, x)[1])(X), 16 * X**3)
    assert_allclose(grad(lambda v: tg.jvp(f, X, v)[1])(X), 4 * X**3)
    assert_allclose(grad(lambda v: tg.vjp(tg.sin, X)[1](v).sum())(X), np.cos(X))
    assert_allclose(grad(lambda x: tg.hessian(f)(x).sum())(X), 24 * X)
    assert tg.jacobian(tg.hessian(f))(X).shape == (3, 3, 3)


def test_float32():
    x = X.astype(np.float32)
    results = [grad(tg.sum)(x), tg.hessian(tg.logsumexp)(x), *tg.jvp(tg.tanh, x, X)]
    assert {result.dtype for result in results} == {np.dtype(np.float32)}


def test_scipy_minimises():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    result = scipy.optimize.minimize(tg.value_and_grad(rosenbrock), np.zeros(4), jac=True)
    assert_allclose(result.x, 1, atol=1e-5)
    assert_allclose(tg.hessian(rosenbrock)(X), scipy.optimize.rosen_hess(X))


def test_bad_calls():
    with pytest.raises(GradientError, match="needs a scalar"):
        grad(tg.sin)(X)
    with pytest.raises(TypeError, match="NoneType"):
        grad(lambda x: None)(X)
    with pytest.raises(TypeError, match="tuple"):
        grad(lambda x: (x, x))(1.0)
    with pytest.raises(ValueError, match="shape"):
        tg.jvp(tg.sin, X, np.ones(2))


Layer = collections.namedtuple("Layer", "w b")
PARAMS = {"layers": [Layer(np.array([1.0, 2.0]), 3.0), Layer([4.0], None)], "scale": np.float32(2)}


def nested_loss(p):
    first, second = p["layers"]
    return p["scale"] * ((first.w**2).sum() * first.b + second.w[0])


def test_a_gradient_has_the_structure_of_its_argument():
    expected = {"layers": [Layer([12, 24], 10), Layer([2], None)], "scale": 19}
    for got in (
        tg.grad(nested_loss)(PARAMS),
        tg.jacobian(nested_loss)(PARAMS),
        tg.vjp(nested_loss, PARAMS)[1](1.0),
        tg.grad(lambda k, p: k * nested_loss(p), (0, 1))(1.0, PARAMS)[1],
    ):
        np.testing.assert_equal(got, expected)
        assert type(got["layers"][0]) is Layer and got["scale"].dtype == np.float32


def test_second_derivatives_and_tangents_of_nested_arguments():
    blocks = tg.hessian(nested_loss)(PARAMS)
    np.testing.assert_equal(blocks["layers"][0].w["layers"][0], Layer(12 * np.eye(2), [4, 8]))
    tangent = {"scale": 1.0, "layers": [Layer([1.0, 0.0], 0.0), Layer([10.0], None)]}
    assert tg.jvp(nested_loss, PARAMS, tangent) == (38, 19 + 12 + 20)
    with pytest.raises(ValueError, match="shape of x"):
        tg.jvp(nested_loss, PARAMS, {"scale": 1.0})


def test_a_plain_list_of_numbers_is_one_array():
    assert tg.grad(lambda x: x.sum())([[1, 2], [3, 4]]).shape == (2, 2)
    assert type(tg.grad(lambda p: (p[0] * p[1]).sum())([np.ones(2), np.ones(2)])) is list


def test_the_derivative_of_a_pullback_is_an_array():
    pullback = tg.vjp(tg.sin, X)[1]
    value, transposed = tg.vjp(pullback, np.ones(3))
    assert type(value) is type(transposed(X)) is np.ndarray
    assert_allclose(transposed(X), X * np.cos(X))


def test_jacobian_and_hessian_call_the_function_once():
    calls = []

    def f(p):
        calls.append(p)
        return nested_loss(p)

    tg.hessian(f)(PARAMS)
    tg.jacobian(lambda p: f(p) * np.arange(20))(PARAMS)
    assert len(calls) == 2


@pytest.fixture
def visited(monkeypatch):
    """How many nodes each backward pass of a transform goes through."""
    counts, gradients = [], tg.transforms.gradients

    def counted(order, *rest):
        counts.append(len(order))
        return gradients(order, *rest)

    monkeypatch.setattr(tg.transforms, "gradients", counted)
    return counts


TIMES = np.linspace(0, 2, 24).reshape(4, 6)


def decay(p):
    return p["size"] * np.exp(-p["rates"][0] * TIMES) + p["rates"][1]


def test_a_tall_jacobian_takes_a_pass_for_each_input(visited):
    p = {"size": np.float32(2), "rates": [0.5, 1.0], "unused": np.ones((2, 1))}
    got = tg.jacobian(decay)(p)
    assert len(visited) == 1 + 3
    assert_allclose(got["size"], np.exp(-0.5 * TIMES).astype(np.float32), 1e-6, strict=True)
    assert_allclose(got["rates"], np.stack([-2 * TIMES * np.exp(-0.5 * TIMES), 1 + 0 * TIMES], -1))
    assert_array_equal(got["unused"], np.zeros((4, 6, 2, 1)), strict=True)


def test_a_tall_jacobian_can_be_differentiated():
    def f(rate):
        return np.exp(rate * TIMES)

    assert_allclose(tg.jacobian(tg.jacobian(f))(0.5), TIMES**2 * f(0.5))
    assert_allclose(grad(lambda r: tg.jacobian(f)(r).sum())(0.5), np.sum(TIMES**2 * f(0.5)))
    assert grad(lambda r: tg.jacobian(lambda s: s * TIMES)(r).sum())(0.5) == 0


def test_a_tall_jacobian_at_singular_points():
    t = np.linspace(0, 1, 9)
    got = tg.jacobian(lambda p: np.where(t > 0, np.log(p[0] * t), p[1]))([2.0, 1.0])
    assert_allclose(got, np.where(t[:, None] > 0, [0.5, 0], [0, 1]))
    got = tg.jacobian(lambda p: np.sqrt(p[0] + t) + p[1])([0.0, 1.0])
    assert got[0].tolist() == [np.inf, 1] and got[-1].tolist() == [0.5, 1]
    with pytest.raises(GradientError, match="sqrt"):
        tg.jacobian(lambda p: np.sqrt(p + t) ** 2)(0.0)


@pytest.mark.parametrize(
    ("rule", "passes"),
    [
        (lambda grad, out, x: 2 * grad, 2),
        (lambda grad, out, x: 2 * np.asarray(grad), 25),  # which refuses Tensors
        (lambda grad, out, x: 2 * np.sign(grad), 25),  # which leaves the graph
    ],
)
def test_a_tall_jacobian_through_a_users_op(rule, passes, visited):
    double = tg.Op("double", lambda x: 2 * x, [rule])
    assert_allclose(tg.jacobian(lambda x: double(x * TIMES))(1.0), 2 * TIMES)
    assert len(visited) == passes


def test_a_row_visits_only_the_branch_that_it_uses(visited):
    x = np.linspace(1, 2, 60)

    def f(x):
        return np.sin(tg.stack([x[i] ** 2 for i in range(60)]).reshape(6, 10).T[::-1] - 1)

    got = tg.jacobian(f)(x)
    assert max(visited) <= 12
    expected = np.diag(2 * x * np.cos(x**2 - 1)).reshape(6, 10, 60).transpose(1, 0, 2)[::-1]
    assert_allclose(got, expected)


@pytest.mark.parametrize(
    "mix",
    [
        lambda y: y,
        lambda y: y - y.mean(),
        lambda y: y[1:] * y[:-1],
        lambda y: np.cumsum(y)[[3, 3, 0]],
        lambda y: np.concatenate([y[:2], y[::-1]]),
        lambda y: tg.stack([y[i] * y[i - 3] for i in range(10)]) + y[:, None],
    ],
)
def test_skipping_branches_changes_no_jacobian(mix):
    def f(x):
        state = [x[0], Tensor(1.0), x[1], x[0]]
        for i in range(8):
            state.append(np.sin(state[i]) * x[i])
        return mix(tg.stack(state))

    x = np.linspace(0.5, 2, 12)
    value, pullback = tg.vjp(f, x)
    rows = [pullback(seed.reshape(value.shape)) for seed in np.eye(value.size)]
    assert_allclose(tg.jacobian(f)(x), np.reshape(rows, (*value.shape, 12)), atol=1e-14)
    slope = grad(lambda x: tg.jacobian(f)(x).sum())(x)
    assert_allclose(slope, tg.hessian(lambda x: f(x).sum())(x).sum(0), atol=1e-13)


def test_a_branch_is_not_skipped_because_its_gradient_happens_to_be_zero():
    with pytest.raises(GradientError, match="sqrt"):
        tg.jacobian(lambda x: tg.stack([np.sqrt(a) for a in x]) ** 2)(np.arange(10.0))


@pytest.mark.parametrize(
    "f", [lambda x: np.exp(x[0] * TIMES) * x[1], lambda x: tg.stack([a**2 for a in x])]
)
def test_a_jacobian_compiles(f):
    compiled = jit(tg.jacobian(f))
    for x in np.linspace(0, 1, 27).reshape(3, 9):
        assert_allclose(compiled(x), tg.jacobian(f)(x))
    assert compiled.plain_calls == 0


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: ((a + b) ** 2).sum(),  # one array is the gradient of both
        lambda a, b: ((a.reshape(40, 50) + b.reshape(40, 50)) ** 2).sum(),  # two views of one
        lambda a, b: (a * a).sum() + (b.reshape(40, 50) ** 2).sum(),  # arrays that nothing shares
        lambda a, b: a.sum() + b.sum(),
    ],
)
def test_a_large_gradient_is_the_callers_own(f):
    _, pullback = tg.vjp(f, np.ones(2000), np.ones(2000))
    first, second = pullback(1.0)
    expected = first.copy()
    first[0] = -1
    np.testing.assert_array_equal([second, *pullback(1.0)], [expected] * 3)
    second[0] = -1
