"""The verdict is the true one, on functions that are hard to differentiate numerically."""

import math

import numpy as np
import pytest
from numpy import cos, exp, log, sin, tanh

from benchmarks.hard_cases import CASES, X, relu, sigmoid
from tinygrad_edu.check import check_backward, check_formula


def verdict(f, formula, x):
    return check_formula(lambda x: np.sum(f(x)), formula, x, raise_on_failure=False).verdict


def softmax(x):
    return exp(x - x.max()) / exp(x - x.max()).sum()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_hard_case(case):
    assert verdict(case.f, case.formula, case.point) == case.verdict


@pytest.mark.parametrize(
    ("f", "formula", "x"),
    [
        *[(lambda x, c=c: c + sin(x).sum(), cos, X) for c in (1e4, 1e8)],
        *[(log, lambda x: 1 / x, [x]) for x in (1e-100, 1e-20, 1e20, 1e300)],
        *[(lambda x: log(1 + x), lambda x: 1 / (1 + x), [x]) for x in (1e-20, 1e-15)],
        *[(lambda x: relu(x - 1) + x, lambda x: 1.0 + (x > 1), [1 + d]) for d in (1e-10, -1e-6)],
        (lambda x: log(1 - x), lambda x: 1 / (x - 1), [1 - 1e-11]),
        (lambda x: math.log(x[0]), lambda x: 1 / x, [1e-9]),  # raises outside its domain
        (lambda x: sin(1e9 * x), lambda x: 1e9 * cos(1e9 * x), X),
        (lambda x: x + ((1e8 + sin(x)) - 1e8), lambda x: 1 + cos(x), X),
        (lambda x: sin(x.astype(np.float32)).astype(float), cos, X),
        (lambda x: log(1 + exp(x - 13)), lambda x: sigmoid(x - 13), X),
        (exp, exp, [700.0]),
        (lambda x: exp(500 * x), lambda x: 500 * exp(500 * x), [0.0]),
        (lambda x: sin(0.4999996 * x), lambda x: 0.4999996 * cos(0.4999996 * x), [600500.0]),
        (lambda x: 7.7e8 + log(1 + exp(x)) + 2 * x, lambda x: sigmoid(x) + 2, [12.15]),
    ],
)
def test_passes_the_gradient_and_refuses_it_off_by_a_hundredth_of_a_percent(f, formula, x):
    assert verdict(f, formula, x) == "right"
    assert verdict(f, lambda x: 1.0001 * formula(x), x) == "wrong"


@pytest.mark.parametrize("x", [20, 25, 30, 33, 35, 36.5, 40, 100, 800])
def test_saturation_is_no_alarm(x):
    assert verdict(sigmoid, lambda x: sigmoid(x) * (1 - sigmoid(x)), x) == "right"
    assert verdict(lambda x: -log(sigmoid(x)), lambda x: -sigmoid(-x), x) == "right"
    slope = 2 * sigmoid(-x) - x / 2 / np.cosh(x / 2) ** 2 if x < 700 else 0.0
    assert verdict(lambda x: x * (1 + tanh(x)), slope, -x / 2) == "right"
    assert verdict(sigmoid, 1e-6, x) == "wrong"


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (softmax, X),
        (lambda x: 0 * x, X),
        (relu, [-1.0, -50.0]),
        (lambda x: max(x[0], 0), [-50.0]),
        (np.floor, X),
        (lambda x: x**3, [0.0]),
        (lambda x: x**1.5, [0.0]),
        (lambda x: 1e8 + x**2, [0.0]),
    ],
)
def test_zero_gradient(f, x):
    assert verdict(f, np.zeros_like, x) == "right"
    assert verdict(f, np.ones_like, x) == "wrong"


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_gradient_that_is_all_rounding_at_a_least_squares_optimum(dtype):
    rng = np.random.default_rng(0)
    a, y = rng.normal(size=(50, 4)).astype(dtype), rng.normal(size=50).astype(dtype)
    w = np.linalg.lstsq(a, y)[0]
    assert verdict(lambda w: (a @ w - y) ** 2, 2 * a.T @ (a @ w - y), w) == "right"


@pytest.mark.parametrize("constant", [1e13, 1e15, 1e16, 1e20, 1e30])
@pytest.mark.parametrize("factor", [1, 1.0001])
def test_rounding_is_inconclusive(constant, factor):
    for x in (X, 1000 * X):
        assert verdict(lambda x: constant + sin(x), lambda x: factor * cos(x), x) == "inconclusive"


def test_steep_growth_far_away_does_not_excuse_rounding():
    assert verdict(lambda x: 1e16 + exp(x), lambda x: 1.001 * exp(x), 5.0) == "inconclusive"


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (np.sign, "too rough"),
        (lambda x: 1e16 + sin(x), "rounding"),
        (log, "not finite"),
        (lambda x: 3.0, "ignores x"),
        (lambda x: x + np.random.default_rng().random(), "changes between identical calls"),
    ],
)
def test_inconclusive_names_its_cause(f, cause):
    report = check_formula(f, 0.0, 0.0, raise_on_failure=False)
    assert report.verdict == "inconclusive"
    assert cause in report.summary


@pytest.mark.parametrize("x", [[2.5, 1.0], [1.0, 1.3, 1.3], [0.9, -1.9]])
def test_a_function_that_is_nothing_but_rounding(x):
    assert verdict(lambda x: softmax(x).sum() - 1, np.full(len(x), 1.5e-16), x) == "right"
    assert verdict(lambda x: softmax(x).sum() - 1, np.ones_like, x) != "right"


@pytest.mark.parametrize("scale", [1e-10, 1e-14, 1e-20, 1e-100, 1e100])
def test_the_scale_of_the_function_does_not_matter(scale):
    assert verdict(lambda x: scale * sin(x), lambda x: scale * cos(x), X) == "right"
    assert verdict(lambda x: scale * sin(x), lambda x: 1.0001 * scale * cos(x), X) == "wrong"


def test_steps_cannot_all_land_on_a_period():
    assert verdict(lambda x: sin(2 * np.pi * 1024 * x), np.zeros_like, [0.0, 1.0]) == "wrong"


def test_each_output_may_take_its_own_side_of_a_kink():
    def forward(x):
        return np.stack([relu(x), relu(-x), relu(x), relu(-x)])

    assert check_backward(forward, lambda up, x: np.zeros(5), np.zeros(5))
    assert check_backward(forward, lambda up, x: up[0] - up[3], np.zeros(5))
    assert not check_backward(forward, lambda up, x: x + 9, np.zeros(5), raise_on_failure=False)


def test_a_large_output_does_not_hide_a_small_one():
    report = check_backward(
        np.square, lambda up, x: up * x * [2, 3], [1e16, 1.0], raise_on_failure=False
    )
    assert (report.verdict, report.worst.index) == ("wrong", (1,))


def test_a_large_input_takes_few_calls_and_is_narrowed_down_to_the_element():
    x, calls = np.random.default_rng(0).uniform(-1, 1, (100, 200)), []

    def f(x):
        calls.append(None)
        return np.sum(x**2 + 3 * x)

    assert check_formula(f, 2 * x + 3, x)
    assert len(calls) < 200
    gradient = 2 * x + 3
    gradient[41, 7] *= 1.0001
    assert check_formula(f, gradient, x, raise_on_failure=False).worst.index == (41, 7)


@pytest.mark.parametrize("element", [0, 100, 199])
def test_one_wrong_element_among_faint_ones_in_a_large_check(element):
    rng = np.random.default_rng(0)
    point = {"loud": rng.normal(size=20_000), "faint": rng.uniform(-1, 1, 200)}
    claim = {"loud": 1e-3 * cos(point["loud"]), "faint": 1e-11 * cos(point["faint"])}
    claim["faint"][element] *= 1.01

    def f(point):
        return 1e-3 * sin(point["loud"]).sum() + 1e-11 * sin(point["faint"]).sum()

    report = check_formula(f, lambda point: claim, point, raise_on_failure=False)
    assert (report.verdict, report.worst.index) == ("wrong", (element,))


def test_a_large_input_with_many_kinks():
    x = np.round(np.random.default_rng(0).normal(size=1000))
    assert verdict(relu, lambda x: 1.0 * (x > 0), x) == "right"
    assert verdict(relu, lambda x: (x > 0) + 0.01 * (np.arange(1000) == 500), x) == "wrong"
    assert verdict(relu, 1.0 * (x > 0), x) == "inconclusive"  # an array cannot be moved off them


@pytest.mark.skipif(np.finfo(np.longdouble).eps == np.finfo(float).eps, reason="no long double")
def test_a_term_that_rounds_away_is_not_held_against_the_gradient():
    def lost(x):
        return (1e18 + sin(x)) - 1e18

    for x in (X, [0.0]):
        assert verdict(lost, cos, x) == "inconclusive"
        assert verdict(lambda x: x + lost(x), lambda x: 1 + cos(x), x) == "inconclusive"


@pytest.mark.parametrize(
    ("f", "formula", "x"),
    [
        (np.floor, np.zeros_like, 1e6 + 0.3),
        (lambda x: np.round(x, 5), np.zeros_like, 0.123456789),
        (lambda x: np.floor(x) + sin(x), cos, 1e6 + 1.3),
    ],
)
def test_a_fine_staircase_may_be_meant(f, formula, x):
    report = check_formula(f, formula, x, raise_on_failure=False)
    assert (report.verdict, "staircase" in report.summary) == ("inconclusive", True)
    assert verdict(f, 7.0, x) == "wrong"


def test_treads_that_are_as_steep_as_their_staircase():
    def f(x):
        return np.floor(x) + sin(x)

    x = 1e6 + 0.3  # where cos(x) is 0.998, and the stairs rise by 1
    assert verdict(f, cos, x) == "right"
    assert verdict(f, 7.0, x) == "wrong"
    assert verdict(f, 1.0002 * cos(x), x) == "wrong"


def test_a_gradient_in_half_precision_is_no_pass():
    assert verdict(sin, lambda x: (1.05 * cos(x)).astype(np.float16), X) == "inconclusive"
    assert verdict(sin, lambda x: (-cos(x)).astype(np.float16), X) == "wrong"


def test_a_wave_too_fine_to_measure_is_inconclusive():
    def f(x):
        return sin(x**2) + x

    assert verdict(f, lambda x: 2 * x * cos(x**2) + 1, 1.388e7) == "inconclusive"
    assert verdict(f, lambda x: -2 * x * cos(x**2) + 1, 1.388e7) != "right"


def test_a_cusp_close_by_is_not_taken_for_rounding():
    def f(x):
        return abs(sin(x - 88490)) ** 0.5 / (-878900 * x) - log(x + 878900)

    assert verdict(f, -1.78666988e-06, -319200.0) == "right"


@pytest.mark.parametrize("factor", [1.0001, 2, -1])
def test_a_faint_function_does_not_pass_every_faint_gradient(factor):
    assert verdict(lambda x: 0.5 + 2e-14 * sin(x), factor * 2e-14 * cos(1), 1.0) != "right"


def test_a_gap_that_shows_in_saturation_is_no_pass():
    assert verdict(tanh, lambda x: 1 - tanh(x) ** 2, 12.5) == "right"
    assert verdict(tanh, lambda x: 1.0001 / np.cosh(x) ** 2, 12.5) != "right"


@pytest.mark.parametrize(
    ("shares", "expected"),
    [([1, 0, 0], "right"), ([0.2, 0.3, 0.5], "right"), *[([s] * 3, "wrong") for s in (0, 0.5, 1)]],
)
def test_the_shares_of_a_tie_must_add_up(shares, expected):
    assert verdict(np.max, [*shares, 0], [2.0, 2.0, 2.0, 1.0]) == expected


def test_a_tie_between_two_inputs():
    with pytest.raises(AssertionError, match="do not add up"):
        check_backward(np.maximum, lambda up, a, b: (up * (a >= b), up * (b >= a)), [2, 1], [2, 3])


def test_equal_elements_on_separate_kinks_are_no_tie():
    assert verdict(lambda x: relu(x[0]) - relu(-x[1]), np.zeros_like, np.zeros(2)) == "right"
    assert verdict(lambda x: relu(x.max()), np.zeros_like, np.zeros(20)) == "right"


@pytest.mark.parametrize("x", [[-0.2, -38.0, 6.5], [-14.4, -29.3, 15.9], [-56.3, -3.5, 0.8]])
def test_a_saturated_output_still_has_its_share_of_the_slope(x):
    def softmax(x):
        return np.exp(x - x.max()) / np.exp(x - x.max()).sum()

    def jacobian(x):
        p = softmax(x)
        others = np.outer(p, p) * (1 - np.eye(3))
        return np.diag(others.sum(1)) - others

    assert check_formula(softmax, jacobian, x)
