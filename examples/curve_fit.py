"""Fit a peak on a decaying background by least squares, with an exact Jacobian."""

import numpy as np
from scipy.optimize import least_squares

import tinygrad_edu as tg

NAMES = ["background", "decay", "height", "centre", "width"]
TRUE = np.array([3.0, 0.4, 2.0, 4.0, 0.6])


def curve(p, t):
    background, decay, height, centre, width = p
    return background * np.exp(-decay * t) + height * np.exp(-0.5 * ((t - centre) / width) ** 2)


t = np.linspace(0, 10, 250)
y = curve(TRUE, t) + np.random.default_rng(0).normal(scale=0.1, size=len(t))


def residuals(p):
    return curve(p, t) - y


# There are 250 residuals and 5 parameters, so tg.jacobian takes 5 passes, in forward mode.
fit = least_squares(residuals, x0=[1, 1, 1, 5, 1], jac=tg.jacobian(residuals))

variance = np.sum(fit.fun**2) / (len(t) - len(fit.x))
errors = np.sqrt(np.diag(variance * np.linalg.inv(fit.jac.T @ fit.jac)))

print(f"{'':10}  estimate  std. error  true")
for name, estimate, error, true in zip(NAMES, fit.x, errors, TRUE, strict=True):
    print(f"{name:10}  {estimate:8.3f}  {error:10.3f}  {true:4}")
