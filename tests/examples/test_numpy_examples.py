import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import curve_fit

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_curve_fit_agrees_with_scipys_own():
    script = runpy.run_path(str(EXAMPLES / "curve_fit.py"))
    estimates, covariance = curve_fit(
        lambda t, *p: script["curve"](p, t), script["t"], script["y"], script["TRUE"]
    )
    np.testing.assert_allclose(script["fit"].x, estimates, 1e-5)
    np.testing.assert_allclose(script["errors"], np.sqrt(np.diag(covariance)), 1e-4)


def test_the_gaussian_process_agrees_with_scikit_learn():
    gp = pytest.importorskip("sklearn.gaussian_process")
    script = runpy.run_path(str(EXAMPLES / "gaussian_process.py"))
    kernel = gp.kernels.ConstantKernel() * gp.kernels.RBF() + gp.kernels.WhiteKernel()
    theirs = gp.GaussianProcessRegressor(kernel).fit(script["x"][:, None], script["y"])
    assert -script["fit"].fun == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-6)
    np.testing.assert_allclose(script["mean"], theirs.predict(script["new"][:, None]), atol=1e-4)
