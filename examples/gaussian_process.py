"""Fit a Gaussian process by maximizing its marginal likelihood, written in plain NumPy."""

import numpy as np
from scipy.optimize import minimize

import tinygrad_edu as tg

rng = np.random.default_rng(0)
x = rng.uniform(-5, 5, 60)
y = np.sin(x) + rng.normal(scale=0.2, size=len(x))


def kernel(a, b, size, length):
    return size**2 * np.exp(-0.5 * (np.subtract.outer(a, b) / length) ** 2)


def negative_log_likelihood(logs):
    size, length, noise = np.exp(logs)  # fitting the logarithms keeps these positive
    factor = np.linalg.cholesky(kernel(x, x, size, length) + noise**2 * np.eye(len(x)))
    whitened = np.linalg.solve(factor, y)
    return whitened @ whitened / 2 + np.log(np.diag(factor)).sum() + len(x) * np.log(2 * np.pi) / 2


fit = minimize(tg.value_and_grad(negative_log_likelihood), np.zeros(3), jac=True)
size, length, noise = np.exp(fit.x)

# The curvature at the maximum gives a standard error for each logarithm.
errors = np.sqrt(np.diag(np.linalg.inv(tg.hessian(negative_log_likelihood)(fit.x))))
print(f"log marginal likelihood {-fit.fun:.2f}")
for name, log, error in zip(["size", "length", "noise"], fit.x, errors, strict=True):
    low, high = np.exp(log - 1.96 * error), np.exp(log + 1.96 * error)
    print(f"{name:6}  {np.exp(log):.2f}  (95% interval {low:.2f} to {high:.2f})")

new = np.linspace(-4, 4, 5)
cross = kernel(new, x, size, length)
weights = np.linalg.solve(kernel(x, x, size, length) + noise**2 * np.eye(len(x)), cross.T).T
mean, deviation = weights @ y, np.sqrt(size**2 - np.sum(weights * cross, axis=1))
for point, m, d in zip(new, mean, deviation, strict=True):
    print(f"f({point:2.0f}) = {m:5.2f} +/- {d:.2f}   true {np.sin(point):5.2f}")
