"""Where a gradient does not exist the error says why, and where it does it is right."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import tinygrad_edu as tg
from tinygrad_edu import GradientError, Tensor, grad
from tinygrad_edu.core.origin import calls_of
from tinygrad_edu.jit import jit
from tinygrad_edu.ops import TABLE

RNG = np.random.default_rng(0)
TURN = la.qr(RNG.normal(size=(4, 4)))[0]
TIED = TURN @ np.diag([1.0, 1.0, 2.0, 5.0]) @ TURN.T  # equal only to within rounding
THIN = RNG.normal(size=(4, 2))
RANK_TWO = THIN @ THIN.T
COUNTING = np.arange(1.0, 10).reshape(3, 3)  # singular, though LAPACK may meet no exact zero
WEIGHTS = RNG.normal(size=(4, 4))


def numerical(f, x, step=1e-6):
    units = np.eye(x.size).reshape(-1, *x.shape)
    slopes = np.array([(f(x + step * unit) - f(x - step * unit)) / (2 * step) for unit in units])
    return slopes.reshape(x.shape + slopes.shape[1:])


def rebuilt(a):
    w, v = la.eigh(a)
    return np.sum((v * w) @ v.T * WEIGHTS)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda a: la.eigvalsh(a).sum(), np.eye(3)),
        (lambda a: np.log(la.eigh(a).eigenvalues).sum(), TIED),
        (lambda a: la.eigvalsh(a)[:2].sum() + la.eigvalsh(a)[-1] ** 2, TIED),
        (lambda a: (la.eigh(a)[1][:, -1] @ WEIGHTS[0]) ** 2, TIED),
        (lambda a: (la.eigh(a)[1][:, -1] @ WEIGHTS[0]) ** 2, RANK_TWO),
        (lambda a: (la.svd(a)[0][:, 0] @ WEIGHTS[0]) ** 2, RANK_TWO),
        (lambda a: (la.svd(a)[0][:, 0] @ WEIGHTS[0]) ** 2, THIN),
        (lambda a: np.sum(la.svdvals(a) ** 2), RANK_TWO),
        (lambda a: np.sum((la.svdvals(a) - 1) ** 2), TURN),
        (lambda a: la.norm(a, "nuc"), TURN),
        (lambda a: la.norm(a, 2), RANK_TWO),
        *[(la.det, x) for x in (COUNTING, np.ones((2, 2)), np.zeros((1, 1)), RANK_TWO)],
        (lambda a: la.det(a).sum(), np.stack([COUNTING, np.eye(3)])),
        (la.det, np.diag(np.arange(20.0) / 8)),
        (lambda x: np.cumprod(x).sum(), np.array([2.0, 0.0, 3.0, 0.0, 5.0])),
        (lambda x: np.sinc(x).sum(), np.array([0.0, 1e-9, 0.099, 0.101])),
        (lambda x: np.fmax(x, [np.nan, 0]).sum(), np.array([1.0, 2.0])),
        (lambda x: np.trace(np.sqrt(abs(x))), np.eye(2)),
        (lambda x: np.nanmedian(x * [1, np.nan, 2]), np.array([2.0])),
        (lambda a: la.cholesky(a).sum(), np.array([[2, 1e20], [1, 2]])),
        (lambda x: np.cumsum(np.sqrt(abs(x)))[1], np.array([1.0, 4.0, 0.0])),
    ],
)
def test_a_gradient_that_exists(f, x):
    assert_allclose(grad(f)(x), numerical(f, x), 1e-6, 1e-7)


@pytest.mark.parametrize("x", [COUNTING, RANK_TWO, np.zeros((2, 2))])
def test_the_hessian_of_det_at_a_singular_matrix(x):
    assert_allclose(tg.hessian(la.det)(x), numerical(grad(la.det), x, 1e-3), 1e-6, 1e-7)


@pytest.mark.parametrize(
    ("f", "x", "reason"),
    [
        (lambda a: la.eigh(a)[1][0, 0], TIED, "eigenvalue is repeated"),
        (lambda a: la.eigh(a)[1].sum(), np.eye(2), "eigenvalue is repeated"),
        (rebuilt, np.diag([0.0, 0, 1, 2]), "eigenvalue is repeated"),  # a gradient of exactly 0
        (lambda a: la.eigvalsh(a)[0], TIED, "eigenvalue is repeated"),
        (
            lambda a: grad(lambda b: np.sum(la.eigvalsh(b) ** 2))(a)[1, 0],
            np.zeros((2, 2)),
            "second",
        ),
        (lambda a: la.svd(a)[0][0, 0], TURN, "repeated or zero"),
        (lambda a: la.svdvals(a).sum(), RANK_TWO, "repeated or zero"),
        (lambda a: la.svd(a)[0].sum(), THIN, "full_matrices=False"),
        (lambda a: la.slogdet(a)[1], np.ones((2, 2)), "singular"),
        (lambda a: la.slogdet(a)[1], COUNTING / 10, "singular"),
        (lambda a: la.inv(a).sum(), COUNTING / 10, "singular"),
        (lambda a: la.solve(a, [1.0, 0, 0])[0], COUNTING / 10, "singular"),
        (lambda a: la.solve(a, [0.6, 1.5, 2.4])[0], COUNTING / 10, "singular"),
        (lambda a: la.pinv(a).sum(), RANK_TWO, "singular.*rcond"),
        (lambda a: la.lstsq(a, np.ones(4))[0].sum(), RANK_TWO, "singular.*rcond"),
        (lambda x: np.arctan2(x, 0), 0.0, "no angle"),
        (np.arcsin, 2.0, "between -1 and 1"),
        (np.median, [1, np.nan, 2], "NaN|nan"),
        (np.nanmean, [np.nan], "NaN|nan"),
    ],
)
def test_a_gradient_that_does_not_exist(f, x, reason):
    with pytest.raises(GradientError, match=reason):
        grad(f)(x)


def test_a_tall_jacobian_of_tied_eigenvalues_is_an_error_too():
    with pytest.raises(GradientError, match="repeated"):
        tg.jacobian(lambda t: la.eigvalsh(np.eye(6) + t * np.ones((6, 6))))(0.0)


def test_compiled_code_refuses_a_singular_matrix_as_plain_code_does():
    slope = jit(grad(lambda a: la.inv(a).sum()))
    slope(np.eye(3)), slope(np.eye(3))
    with pytest.raises(GradientError, match="singular"):
        slope(COUNTING / 10)


def test_frexp_beside_a_power_of_two():
    x = np.array([0, -8, np.nextafter(2.0**60, 0), 5e-324, np.finfo(float).max, np.inf])
    mantissa, exponent = np.frexp(Tensor(x))
    assert_array_equal([mantissa.numpy(), exponent], np.frexp(x))


def test_solve_finds_a_large_singular_matrix():
    for x in np.random.default_rng(0).normal(size=(20, 30, 29)):
        with pytest.raises((GradientError, la.LinAlgError), match="ingular"):
            grad(lambda a: la.solve(a, np.ones(30))[0])(x @ x.T)


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_det_of_a_badly_scaled_singular_matrix(turn):
    scales = np.array([[1e-10], [1], [1e10]])
    cofactors = -3 * np.outer([1, -2, 1], [1, -2, 1]) / scales
    assert_allclose(grad(la.det)(turn(COUNTING * scales)), turn(cofactors), 1e-10)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda a: la.norm(a, -2), np.diag(np.float32([1, 1e6]))),
        (lambda x: np.quantile(x, 0.3), np.array([0.1, 0.1])),
        (lambda x: np.interp(x, [0, 1, 2], [-np.inf, 1, np.inf]), np.arange(-1, 3, 0.5)),
        (lambda x: np.copysign(2, x), np.array([-1.0, 1.0])),
        (lambda a: la.norm(a, 3, 0), np.ones((0, 3))),
        (lambda a: la.eigh(a)[0], np.ones((0, 0))),
    ],
)
def test_a_value_is_exactly_that_of_numpy(f, x):
    assert_array_equal(np.asarray(f(Tensor(x))), f(x), strict=True)


def test_a_badly_scaled_matrix_is_not_singular():
    a = np.diag([1e-20, 1e20]) @ [[2.0, 1.0], [1.0, 3.0]]
    assert_allclose(grad(lambda a: la.slogdet(a)[1])(a), la.inv(a).T)
    assert_allclose(grad(lambda b: la.solve(a, b)[0])(a[:, 0]), la.inv(a)[0])


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (np.expm1, -50.0, np.exp(-50)),
        (np.arcsinh, 1e200, 1e-200),
        (lambda x: np.hypot(x, 4e200), 3e200, 0.6),
        (lambda x: np.arctan2(x, 1e-200), 1e-200, 5e199),
        (lambda x: np.logaddexp(x, 1e17), 1e17, 0.5),
        (lambda x: np.logaddexp(x, -np.inf), 0.0, 1),
        (lambda x: special.xlogy(0, x), 0.0, 0),
        (lambda x: la.norm(x, 3), [0.0, 0.0], [0, 0]),
        (lambda x: la.norm(x, 3), [1e200, 0.0], [1, 0]),
        (lambda x: la.norm(x, "nuc"), np.zeros((2, 2)), np.zeros((2, 2))),
        (np.nanstd, [1, 1, np.nan], [0, 0, 0]),
        (np.nanmedian, [3, np.nan, 1, 2, 9], [0.5, 0, 0, 0.5, 0]),
        (np.median, [1, np.inf, 2], [0, 0, 1]),
        (lambda x: np.nanmax(x, 1)[0], [[1, np.nan], [np.nan, np.nan]], [[1, 0], [0, 0]]),
        (lambda x: np.nanmean(x, 1)[0], [[1, np.nan], [np.nan, np.nan]], [[1, 0], [0, 0]]),
        (lambda x: np.cumprod(x)[-1], [1e-200, 1e-200, 1e200], [1, 1, 0]),
        (lambda x: np.logaddexp(np.logaddexp(x[0], x[1]), x[2]), [-np.inf, -np.inf, 0], [0, 0, 1]),
        (la.det, np.eye(2) * 1e-160, np.eye(2) * 1e-160),
        (grad(np.sinc), 0.0, -(np.pi**2) / 3),
    ],
)
def test_extreme_values(f, x, slope):
    assert_allclose(grad(f)(np.array(x, float)), slope, 1e-12)


@pytest.mark.parametrize("subscripts", ["bij,bjk->kbi", "ijk,kjl", "ijk,ijk->i", "ijk,lmk->jmil"])
def test_large_products_go_through_matmul(subscripts):
    a, b = RNG.normal(size=(2, 17, 17, 17))
    value, pullback = tg.vjp(lambda a: np.einsum(subscripts, a, b), a)
    assert_allclose(value, np.einsum(subscripts, a, b), atol=1e-11)
    assert_allclose(np.vdot(pullback(value), a), np.vdot(value, value))  # as it is linear in a


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: np.cumsum(x, dtype=np.float32), r"np.cumsum on a Tensor takes no dtype="),
        (lambda x: np.sum(x, 0, float), "takes no dtype="),
        (lambda x: np.sum(x, where=x > 0), "takes no where="),
        (lambda x: np.tan(x, out=np.ones(3)), "takes no out="),
        (lambda x: np.add.reduce(x, initial=1), "takes no initial="),
        (lambda x: np.quantile(x, 0.5, method="lower"), "takes no method="),
        (lambda x: np.interp(x, x, x, period=1), "takes no period="),
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), "takes no reflect_type="),
        (lambda x: np.einsum("i", x, dtype=float), "takes no dtype="),
        (lambda x: np.nan_to_num(x, copy=False), "takes no copy="),
        (lambda x: np.quantile([1, 2], x / 9), "would cut its graph"),
        (lambda x: np.pad(x, 1, constant_values=x[0]), "would cut its graph"),
        (lambda x: np.nan_to_num(x * np.nan, nan=x[0]), "has no rule"),
        (lambda x: x.cumsum(dim=0), "write axis="),
        (np.fft.rfft, "np.fft.rfft works with complex numbers"),
        (lambda x: la.eig(np.diag(x)), "complex numbers.*eigh"),
        (lambda x: np.convolve(x, [1j]), "real numbers"),
        (lambda x: np.interp(x, [0, 1], [0, 1j]), "real numbers"),
        (special.j0, "^j0 has no rule"),
    ],
)
def test_what_is_not_honoured_is_an_error(f, message):
    with pytest.raises(TypeError, match=message):
        f(Tensor([1.0, 2.0, 3.0], requires_grad=True))


def test_a_change_of_shape_has_the_name_that_was_called():
    x = Tensor([[1.0, 2.0]], requires_grad=True)
    results = np.squeeze(x), np.expand_dims(x, 0), np.swapaxes(x, 0, 1)
    assert [calls_of(y.origin)[0].name for y in results] == ["squeeze", "expand_dims", "swapaxes"]


def test_what_has_no_slope_is_a_plain_array():
    x = Tensor([2.5, 0.0, 1.5], requires_grad=True)
    for got, expected in [(np.argmax(a=x), 0), (np.where(x)[0], [0, 2]), (x // 2, [1.0, 0, 0])]:
        assert isinstance(got, np.ndarray | np.generic)
        assert_array_equal(got, expected)


@pytest.mark.parametrize(
    "f",
    [np.copy, np.sort, lambda x: np.roll(x, 0), lambda x: np.tile(x, 1), lambda x: np.pad(x, 0)],
)
def test_a_write_to_a_copy_does_not_reach_its_source(f):
    x = Tensor([1.0, 2.0])
    f(x)[0] = 5
    np.flip(x)[0] = 7  # a view, as in NumPy
    assert x.tolist() == [1, 7]


def test_loading_waits_for_first_use_and_a_pickle_brings_it_about():
    script = (
        "import pickle, sys, numpy as np, tinygrad_edu as tg\n"
        "np.exp(tg.Tensor(1.0)).sum()\n"
        "assert 'tinygrad_edu.numpy_functions' not in sys.modules\n"
        "np.tan(tg.Tensor(1.0))\n"
        "assert 'scipy' not in sys.modules\n"
        "print(tg.grad(pickle.load(sys.stdin.buffer))(0.5))"
    )
    stored = pickle.dumps(TABLE["logit"])
    done = subprocess.run([sys.executable, "-c", script], input=stored, capture_output=True)
    assert done.stdout.strip() == b"4.0", done.stderr
