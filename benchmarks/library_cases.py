"""Derivatives that other people wrote: those of SciPy, scikit-learn and statsmodels."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np


class LibraryCase(NamedTuple):
    library: str
    name: str
    f: Callable
    derivative: Callable  # a gradient, or a Jacobian if f returns an array
    x: np.ndarray


def from_scipy() -> Iterator[tuple]:
    from scipy import interpolate, linalg, optimize, special, stats

    rng = np.random.default_rng(0)
    for n in (5, 100):
        x = rng.normal(size=n)
        yield f"rosen, {n}", optimize.rosen, optimize.rosen_der, x
        yield f"rosen_der, {n}", optimize.rosen_der, optimize.rosen_hess, x
    spline = interpolate.CubicSpline(np.arange(12), rng.normal(size=12))
    pairs = {
        "gammaln": (special.gammaln, special.digamma),
        "digamma": (special.digamma, lambda x: special.polygamma(1, x)),
        "jv": (lambda x: special.jv(2, x), lambda x: special.jvp(2, x)),
        "kv": (lambda x: special.kv(1, x), lambda x: special.kvp(1, x)),
        "airy": (lambda x: special.airy(x)[0], lambda x: special.airy(x)[1]),
        "CubicSpline": (spline, spline.derivative()),
        "t.cdf": (stats.t(3).cdf, stats.t(3).pdf),
        "gamma.cdf": (stats.gamma(2.5).cdf, stats.gamma(2.5).pdf),
    }
    for name, (f, slope) in pairs.items():
        yield name, lambda x, f=f: f(x).sum(), slope, rng.uniform(0.01, 6, 6)
    yield "logsumexp", special.logsumexp, special.softmax, 5 * rng.normal(size=300)
    a, e = rng.normal(size=(3, 3)), rng.normal(size=(3, 3))
    yield (
        "expm",
        lambda t: linalg.expm(a + t[0] * e).ravel(),
        lambda t: linalg.expm_frechet(a + t[0] * e, e)[1].reshape(-1, 1),
        np.array([0.3]),
    )


def from_scikit_learn() -> Iterator[tuple]:
    from scipy.spatial.distance import pdist
    from sklearn import datasets
    from sklearn._loss import loss
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels
    from sklearn.linear_model._huber import _huber_loss_and_gradient
    from sklearn.linear_model._linear_loss import LinearModelLoss
    from sklearn.manifold._t_sne import _kl_divergence

    def both(function):
        return lambda w: function(w)[0], lambda w: function(w)[1]

    rng = np.random.default_rng(0)
    wine, grapes = datasets.load_wine(return_X_y=True)  # its features run from 0.1 to 1,680
    amounts = rng.gamma(2.0, size=len(wine))
    for base, y in (
        (loss.HalfSquaredError(), amounts),
        (loss.HalfPoissonLoss(), amounts),
        (loss.HalfGammaLoss(), amounts),
        (loss.HalfTweedieLoss(power=1.5), amounts),
        (loss.HalfBinomialLoss(), 1.0 * (grapes == 0)),
        (loss.HalfMultinomialLoss(n_classes=3), 1.0 * grapes),
    ):
        model, name = LinearModelLoss(base, fit_intercept=True), type(base).__name__
        w = 1e-3 * rng.normal(size=model.init_zero_coef(wine).size)
        f, gradient = both(lambda w, m=model, y=y: m.loss_gradient(w, wine, y, None, 0.1))
        yield name, f, gradient, w
        if not base.is_multiclass:

            def hessian(w, m=model, y=y):
                return m.gradient_hessian(w, wine, y, None, 0.1)[1]

            yield f"{name}, Hessian", gradient, hessian, w

    x, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    huber = both(lambda w: _huber_loss_and_gradient(w, x, y, 1.35, 0.1, np.ones(30)))
    yield "Huber", *huber, rng.uniform(0.5, 1, 5)
    for kernel in (kernels.RBF([1.0] * 3), kernels.Matern(nu=1.5), kernels.RationalQuadratic()):
        process = GaussianProcessRegressor(2.0 * kernel + kernels.WhiteKernel(), optimizer=None)
        likelihood = process.fit(x, y).log_marginal_likelihood
        theta = rng.normal(size=process.kernel_.n_dims)
        yield type(kernel).__name__, *both(lambda t, f=likelihood: f(t, True)), theta
    p = np.exp(-pdist(x))
    yield (
        "t-SNE",
        *both(lambda z: _kl_divergence(z, p / p.sum() / 2, 1, 30, 2)),
        rng.normal(size=60),
    )


def from_statsmodels() -> Iterator[tuple]:
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(200, 3)) * [1, 10, 0.1])
    counts, times = rng.poisson(2.0, 200), rng.gamma(2.0, size=200)
    models = {
        "Logit": (sm.Logit(1 * (counts > 1), x), 4),
        "Probit": (sm.Probit(1 * (counts > 1), x), 4),
        "Poisson": (sm.Poisson(counts, x), 4),
        "NegativeBinomial": (sm.NegativeBinomial(counts, x), 5),
        "GeneralizedPoisson": (sm.GeneralizedPoisson(counts, x), 5),
        "GLM, binomial": (sm.GLM(1 * (counts > 1), x, sm.families.Binomial()), 4),
        "PHReg": (sm.PHReg(times[:40], x[:40, 1:]), 3),
    }
    # As it is after a fit. Before one, the score is for log(alpha) and the Hessian is for alpha.
    models["NegativeBinomial"][0]._transparams = False
    for name, (model, size) in models.items():
        w = rng.uniform(0.02, 0.1, size)
        yield name, model.loglike, model.score, w
        yield f"{name}, Hessian", model.score, model.hessian, w


def cases() -> list[LibraryCase]:
    sources = {
        "SciPy": from_scipy,
        "scikit-learn": from_scikit_learn,
        "statsmodels": from_statsmodels,
    }
    return [LibraryCase(name, *case) for name, source in sources.items() for case in source()]


def _one_element(gradient, x):
    gradient.flat[np.argmax(abs(gradient))] *= 1.001
    return gradient


def _first_half(gradient, x):
    gradient[..., : max(x.size // 2, 1)] *= 2
    return gradient


def _swap(gradient, x):
    gradient.flat[[0, 1]] = gradient.flat[[1, 0]]
    return gradient


def _log_scale(gradient, x):
    gradient[..., -1] /= np.exp(x[-1])
    return gradient


# Each takes a right derivative and the point. Beside it are the words that name it, if any can.
BUGS = {
    "flipped sign": (lambda gradient, x: -gradient, "sign is flipped"),
    "half of it doubled": (_first_half, "too large by a factor of 2"),
    "no L1 term": (lambda gradient, x: gradient - 0.1 * np.sign(x), "L1"),
    "no L2 term, but for the last": (lambda gradient, x: gradient - np.r_[x[:-1], 0], "L2"),
    "two swapped": (_swap, "swapped"),
    "no chain factor for the last": (_log_scale, "log scale"),
    "one element off by 0.1%": (_one_element, "It is wrong in 1 of"),
}
