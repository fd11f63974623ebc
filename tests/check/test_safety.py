"""Costly and fragile functions: where a check steps, how often, and the options that limit it."""

import io
import sys

import numpy as np
import pytest
from numpy import cos, sin
from scipy.integrate import solve_ivp
from scipy.optimize import Bounds, brentq

from benchmarks.hard_cases import CASES, X, relu
from tinygrad_edu import Op, nn
from tinygrad_edu.check import budget, check_backward, check_formula, gradcheck

S = np.array([[2.0, 1.0], [1.0, 3.0]])


def watched(f, formula, x, **options):
    """The report, and every point at which f was called."""
    points = []

    def logged(x):
        points.append(np.array(x, dtype=float))
        return np.sum(f(x))

    report = check_formula(logged, formula, x, raise_on_failure=False, **options)
    assert report.calls == len(points)
    return report, np.array(points)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_no_hard_case_takes_a_far_step(case):
    _, points = watched(case.f, case.formula, case.point)
    assert (abs(points - case.point) <= 0.5 * np.maximum(abs(case.point), 1)).all()


def test_no_step_overflows():
    report, points = watched(np.log, lambda x: 2 / x, [1.79e308])
    assert report.verdict == "wrong"
    assert np.isfinite(points).all()


@pytest.mark.parametrize(("factor", "verdict"), [(1, "right"), (1.01, "wrong")])
def test_an_ode_solver(factor, verdict):
    def f(k):
        assert abs(k - 0.7) < 0.1
        return solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], rtol=1e-10, atol=1e-12).y[0, -1]

    report, points = watched(f, lambda k: -factor * np.exp(-k), 0.7)
    assert report.verdict == verdict
    assert abs(points - 0.7).max() < 0.1


@pytest.mark.parametrize("x", [2.0, 0.3, 1e-3, 1e-9])
@pytest.mark.parametrize(("factor", "verdict"), [(0.5, "right"), (1, "wrong"), (0, "wrong")])
def test_newtons_square_root_never_gets_a_negative_number(x, factor, verdict):
    def root(x):
        y = 1.0
        while x > 0 and abs(y * y - x) > 1e-14 * x:
            y = (y + x / y) / 2
        return y

    report, points = watched(root, lambda x: factor / np.sqrt(x), x)
    assert report.verdict == verdict
    assert points.min() > 0


@pytest.mark.parametrize(
    "bounds",
    [(0, 1), [(0, 1)] * 3, ([0, 0, 0], np.ones(3)), Bounds(0, 1), {"x": (0, 1)}],
    ids=["pair", "pairs", "arrays", "scipy", "dict"],
)
@pytest.mark.parametrize(("factor", "verdict"), [(1, "right"), (1.001, "wrong")])
def test_bounds_are_never_crossed(bounds, factor, verdict):
    report, points = watched(np.exp, lambda x: factor * np.exp(x), [0, 0.5, 1], bounds=bounds)
    assert report.verdict == verdict
    assert (points.min(), points.max()) == (0, 1)


def test_many_elements_on_their_bounds_take_few_calls():
    x = np.random.default_rng(0).normal(size=2000).clip(0, 1)
    report, points = watched(sin, cos, x, bounds=(0, 1))
    assert (report.verdict, points.min(), points.max()) == ("right", 0, 1)
    assert report.calls <= 300


def test_two_pairs_for_two_elements_are_read_as_scipy_reads_them():
    _, points = watched(sin, np.sin, [0.0, 5.0], bounds=((0, None), (5, 7)))
    assert points.min(axis=0).tolist() == [0, 5]


def test_bounds_by_key_and_a_pinned_element():
    def f(p):
        assert p["rate"] >= 0
        return np.exp(p["rate"]) * p["w"].sum()

    def formula(p):
        return {"rate": f(p), "w": np.array([1.0, 99.0])}

    bounds = {"rate": (0, None), "w": [(None, None), (2, 2)]}
    report = check_formula(f, formula, {"rate": 0.0, "w": [1.0, 2.0]}, bounds=bounds)
    assert "in 2 elements" in report.summary
    assert "Not checked: 1" in str(report)


def test_bounds_hold_while_the_rule_at_fault_is_looked_for():
    seen = []
    op = Op("op", lambda x: seen.append(np.min(x)) or np.exp(x), [lambda g, out, x: 2 * g * out])
    report = gradcheck(lambda a: op(a), [0.0, 1.0], bounds=(0, None), raise_on_failure=False)
    assert (report.op, min(seen)) == ("op", 0)


def log_determinant(s):
    return 2 * np.log(np.diag(np.linalg.cholesky(s))).sum()


def test_a_gradient_that_is_right_for_symmetric_changes_only():
    report = check_formula(log_determinant, np.linalg.inv, S, raise_on_failure=False)
    assert report.verdict == "wrong"
    assert "right for symmetric changes" in str(report)
    assert "symmetric=True" in str(report)
    report, points = watched(log_determinant, np.linalg.inv, S, symmetric=True)
    assert report
    assert np.array_equal(points, points.mT)


@pytest.mark.parametrize("symmetric", [False, True])
def test_symmetry_does_not_excuse_a_wrong_gradient(symmetric):
    claim = np.linalg.inv(S) * [[1, 3], [3, 1]]
    report, _ = watched(log_determinant, claim, S, symmetric=symmetric)
    assert report.verdict == "wrong"
    assert "symmetric changes" not in str(report)
    assert not symmetric or "factor of 3 off the diagonal" in str(report)


def test_a_small_real_gap_is_wrong_until_rtol_accepts_it():
    report, _ = watched(sin, 1.0000003 * cos(X), X)
    assert report.verdict == "wrong"
    assert report.diagnosis == (
        "It agrees to 6 digits. If the function is no more exact than that, as a solver may be, "
        "pass rtol=1e-08 to accept it.",
    )
    assert "rtol" in watched(sin, 1.0000003 * cos(X), X, rtol=1e-8)[0].summary
    assert watched(sin, 1.0000003 * cos(X), X, rtol=1e-8)[0]
    assert watched(sin, 1.0001 * cos(X), X, rtol=1e-8)[0].verdict == "wrong"
    assert "rtol" not in str(watched(sin, 1.01 * cos(X), X)[0])


@pytest.mark.parametrize(("factor", "verdict"), [(1, "right"), (1.01, "wrong")])
def test_rtol_with_a_loose_solver_and_a_noisy_one(factor, verdict):
    rng = np.random.default_rng(0)

    def loose(x):
        return brentq(lambda y: y**3 - x, 0, 5, xtol=1e-6)

    def noisy(x):
        return np.cbrt(x) * (1 + 1e-9 * rng.uniform(-0.4, 0.4))

    for f, rtol in ((loose, 1e-6), (noisy, 1e-9)):
        assert watched(f, factor * 2 ** (-2 / 3) / 3, 2.0, rtol=rtol)[0].verdict == verdict


@pytest.mark.parametrize("size", [1, 24, 25, 256, 5000, 200_000])
def test_a_right_smooth_gradient_takes_at_most_300_calls(size):
    rng = np.random.default_rng(size)
    a, x = rng.normal(size=(4, size)) / size**0.5, rng.normal(size=size)
    report = check_formula(
        lambda x: np.logaddexp(0, a @ x).sum() + np.cos(x).mean(),
        lambda x: a.T @ (1 / (1 + np.exp(-a @ x))) - sin(x) / size,
        x,
    )
    assert report.calls <= 300


def test_a_large_function_in_float32_is_given_up_quickly_or_passes_with_rtol():
    rng = np.random.default_rng(0)
    a, x = np.float32(rng.normal(size=(30, 800)) / 30), rng.normal(size=800)

    def f(x):
        z = a @ x.astype(np.float32)
        return float(100 + relu(z).sum()), (z > 0) @ a

    report = check_formula(f, True, x, raise_on_failure=False)
    assert (report.verdict, report.calls < 3000) == ("inconclusive", True)
    assert check_formula(f, True, x, rtol=1e-2).calls < 3000


def test_many_small_inputs_take_few_calls_too():
    parts = list(np.random.default_rng(0).normal(size=(400, 2)))
    assert check_formula(lambda p: sin(p).sum(), cos, parts).calls <= 300


def test_a_deep_relu_network_takes_few_calls():
    layers = [part for i in range(11) for part in (nn.Linear(40, 40, rng=i), nn.ReLU())]
    x = np.random.default_rng(0).normal(size=(8, 40))
    assert gradcheck(lambda m: (m(x) ** 2).mean(), nn.Sequential(*layers[:-1])).calls < 1000


@pytest.mark.parametrize("limit", [1, 4, 10, 25])
def test_max_calls_ends_a_check_as_inconclusive(limit):
    for report in (
        watched(sin, cos, X, max_calls=limit)[0],
        check_backward(sin, lambda up, x: up * cos(x), X, max_calls=limit, raise_on_failure=False),
        gradcheck(np.sin, X, max_calls=limit, raise_on_failure=False),
    ):
        assert (report.verdict, report.calls) == ("inconclusive", limit)
        assert f"max_calls={limit}" in report.summary


def test_what_was_found_within_max_calls_stands():
    point = {"a": np.ones(1), "b": np.ones(1), "c": np.arange(1.0, 20)}
    claim = {"a": cos(point["a"]), "b": np.ones(1), "c": cos(point["c"])}

    def f(p):
        return sum(sin(x).sum() for x in p.values())

    report = check_formula(f, claim, point, max_calls=250, raise_on_failure=False)
    assert list(report.verdicts.values()) == ["right", "wrong", "inconclusive"]


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_check_shows_progress_on_a_terminal_only(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(budget, "PATIENCE", 0.0)
    watched(sin, cos, X)
    assert ("checking the gradient" in stream.getvalue()) == terminal
    assert stream.getvalue().endswith(" \r") == terminal


def test_a_search_that_uses_up_its_tries_says_so():
    x = np.round(np.random.default_rng(0).normal(size=1000))
    for formula in (lambda x: 1.0 * (x > 0), 1.0 * (x > 0)):
        assert "used up its 100 tries" in str(watched(relu, formula, x)[0])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bounds": (0, 1)}, "must lie within"),
        ({"bounds": [(0, 1)] * 4}, "one such pair for each element"),
        ({"bounds": {"y": (0, 1)}}, "names 'y'"),
        ({"symmetric": True}, "needs a symmetric matrix"),
        ({"rtol": -1}, "rtol must be"),
        ({"max_calls": 0}, "max_calls must be"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        watched(sin, cos, X, **options)
