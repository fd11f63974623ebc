"""The forms in which people write gradients, and what a report says on which part is wrong."""

from collections import namedtuple

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy import cos, exp, sin
from scipy import optimize, sparse

from tinygrad_edu.check import check_backward, check_formula

RNG = np.random.default_rng(0)
X, W, B, V = (
    RNG.normal(size=(5, 3)),
    RNG.normal(size=(3, 4)),
    RNG.normal(size=4),
    RNG.normal(size=8),
)


def report_on(*arguments, check=check_formula):
    report = check(*arguments, raise_on_failure=False)
    assert str(report).isascii()
    return report


def waves(w):
    return sin(w).sum()


def test_a_layer_that_returns_its_cache():
    def forward(x):
        return np.maximum(0, x), x

    assert check_backward(forward, lambda dout, cache: dout * (cache > 0), B)
    report = report_on(forward, lambda dout, cache: dout * (cache < 0), B, check=check_backward)
    assert report.verdict == "wrong"


def test_a_layer_with_settings_that_it_writes_to():
    def forward(x, w, settings):
        settings["runs"] += 1
        settings["running_mean"] = x.mean()
        return settings["gain"] * x @ w, (x, w, settings["gain"])

    def backward(dout, cache):
        x, w, gain = cache
        return gain * dout @ w.T, gain * x.T @ dout

    settings = {"runs": 0, "gain": 2}
    assert check_backward(forward, backward, X, W, settings).verdicts == {
        "x": "right",
        "w": "right",
    }
    assert settings == {"runs": 0, "gain": 2}
    assert "; settings was not checked" in check_backward(forward, backward, X, W, settings).summary


def test_a_layer_with_two_outputs_and_a_cache():
    def backward(d_sin, d_exp, x):
        return d_sin * cos(x) + d_exp * exp(x)

    assert check_backward(lambda x: (sin(x), exp(x), x), backward, X)


def test_a_layer_that_keeps_its_own_cache():
    class Exp:
        def forward(self, x):
            self.out = exp(x)
            return self.out

        def backward(self, dout):
            return dout * self.out

    layer = Exp()
    assert check_backward(layer.forward, layer.backward, X)


def test_a_layer_with_nested_parameters():
    def backward(up, x, p):
        return up @ p["w"].T, {"w": x.T @ up, "b": up.mean(0)}

    report = report_on(
        lambda x, p: x @ p["w"] + p["b"], backward, X, {"w": W, "b": B}, check=check_backward
    )
    assert report.verdicts == {"x": "right", "p['w']": "right", "p['b']": "wrong"}


def test_a_parameter_that_gets_no_gradient_is_named():
    report = check_backward(
        lambda p: p["w"] * p["k"], lambda up, p: {"w": 2 * up}, {"w": B, "k": 2.0}
    )
    assert "; p['k'] was not checked" in report.summary


def test_a_nan_at_an_element_that_cannot_move():
    assert report_on(lambda x: exp(x).sum(), [exp(1), np.nan], [1, -np.inf]).verdict == "wrong"


def test_the_first_line_names_the_inputs_that_were_not_checked():
    report = check_backward(
        lambda x, w, b: x @ w + b, lambda up, *_: (None, None, up.sum(0)), X, W, B
    )
    assert "; x, w were not checked" in str(report).splitlines()[0]


def test_a_function_that_returns_its_value_and_gradient():
    assert check_formula(lambda w, k: (k * waves(w), k * cos(w)), True, B, 3)
    assert "sign is flipped" in str(report_on(lambda w: (waves(w), -cos(w)), True, B))
    with pytest.raises(TypeError, match=r"must return \(value, gradient\)"):
        check_formula(waves, True, B)
    with pytest.raises(TypeError, match="pass True as the formula"):
        check_formula(lambda w: (waves(w), cos(w)), cos, B)


def test_any_nested_container():
    Layer = namedtuple("Layer", "w b")

    def f(p):
        return waves(p[0].w) + waves(p[0].b) + waves(p[1]["gain"])

    def formula(p):
        return (cos(p[0].w), 2 * cos(p[0].b)), {"gain": cos(p[1]["gain"])}

    point = [Layer(W, B), {"gain": 2.0}]
    verdicts = {"p[0].w": "right", "p[0].b": "wrong", "p[1]['gain']": "right"}
    assert report_on(f, formula, point).verdicts == verdicts
    with pytest.raises(ValueError, match="sequence of 2"):
        check_formula(f, lambda p: formula(p)[:1], point)


def test_a_verdict_for_each_parameter_of_a_network():
    x, y = RNG.normal(size=(6, 2)), RNG.normal(size=(6, 1))
    shapes = {"W1": (2, 4), "b1": 4, "W2": (4, 1), "b2": 1}

    def f(p):
        h = np.tanh(x @ p["W1"] + p["b1"])
        error = h @ p["W2"] + p["b2"] - y
        back = error @ p["W2"].T * (1 - h)
        gradient = {"W1": x.T @ back, "b1": back.sum(0), "W2": h.T @ error, "b2": error.sum(0)}
        return (error**2).sum() / 2, gradient

    report = report_on(f, True, {name: RNG.normal(size=shape) for name, shape in shapes.items()})
    assert str(report).splitlines()[-2:] == [
        "  wrong: p['W1'], p['b1']",
        "  right: p['W2'], p['b2']",
    ]


def test_a_hessian_and_its_wrong_entries():
    def hessian(x):
        h = optimize.rosen_hess(x)
        h[1, 2] += 1
        return h

    assert "Jacobian" in check_formula(optimize.rosen_der, optimize.rosen_hess, B).summary
    report = report_on(optimize.rosen_der, hessian, B)
    assert report.diagnosis == ("It is wrong in 1 of 16 entries: [1, 2].",)
    assert (report.worst.of, report.worst.index) == ("output [1]", (2,))
    assert report.errors[1, 2] == pytest.approx(1, abs=1e-6)
    picture = report.plot(Figure().subplots()).images[0].get_array()
    assert np.argwhere(picture).tolist() == [[1, 2]]


def test_a_wrong_block_of_a_jacobian():
    a = RNG.normal(size=(6, 8))
    claim = a * cos(V)
    claim[:3, 4:] *= 2
    assert "factor of 2 in the block [0:3, 4:8]" in str(report_on(lambda v: a @ sin(v), claim, V))
    claim[:3, 4:] = RNG.normal(size=(3, 4))
    assert "12 of 48 entries, in the block [0:3, 4:8]." in str(
        report_on(lambda v: a @ sin(v), claim, V)
    )


def test_the_shapes_of_jacobians():
    assert check_formula(sin, lambda x: sparse.diags(cos(x)), B)
    assert check_formula(lambda x: sin(x[:1]), [[cos(B[0]), 0, 0, 0]], B)
    assert "transposed" in str(report_on(lambda b: W @ b, W.T, B))
    assert "diagonal of the Jacobian" in str(report_on(sin, cos, B))


def changed(gradient, where, change):
    gradient = gradient.copy()
    gradient[where] = change(gradient[where])
    return gradient


G = cos(V)
LARGE = RNG.normal(size=1000)


@pytest.mark.parametrize(
    ("w", "claim", "words"),
    [
        (V, changed(G, np.s_[2:5], lambda g: 2.5 * g), "too large by a factor of 2.5 in w[2:5]."),
        (W, changed(cos(W), np.s_[:, 1], lambda g: -g), "The sign is flipped in w[:, 1]."),
        (V, changed(G, 7, lambda g: g / 8), "too small by a factor of 8 in w[7]. That is the size"),
        (V, changed(G, 0, lambda g: 0), "It is zero in w[0]."),
        (V, G - 0.3 * np.sign(V), "A term is missing: add 0.3*sign(w). An L1"),
        (V, G - 0.3 * np.sign(V) - 0.1 * V, "add 0.1*w + 0.3*sign(w)."),
        (V, G - 0.1 * V * (np.arange(8) > 0), "add 0.1*w, except at w[0]. An L2"),
        (V, (G - 0.1 * V) * 50, "multiply it by 0.02 and add 0.1*w."),
        (V, G[[0, 5, 2, 3, 4, 1, 6, 7]], "The elements [1] and [5] are swapped."),
        (LARGE, changed(cos(LARGE), [3, 700], np.flip), "The elements [3] and [700] are swapped."),
        (LARGE, cos(LARGE) - np.r_[LARGE[:-1], 0], "add 1*w, except at w[999]."),
        (V, np.roll(G, 1), "one place too late"),
        (W, cos(W).ravel("F").reshape(3, 4), "C order and Fortran order"),
        (W.ravel(), cos(W).ravel("F"), "if w[0:12] is a matrix of shape (3, 4)"),
        (V, np.r_[G[:6].reshape(2, 3).ravel("F"), G[6:]], "if w[0:6] is a matrix of shape (2, 3)"),
        (V, G / exp(V), "A factor of exp(w) is missing. That is the chain rule's"),
        (V, changed(G, 7, lambda g: g / exp(V[7])), "A factor of exp(w) is missing in w[7]."),
    ],
)
def test_the_cause_is_named(w, claim, words):
    assert words in report_on(waves, claim, w).diagnosis[0]


def test_gradients_that_are_given_in_the_wrong_order():
    report = report_on(
        np.multiply, lambda up, a, b: (up * a, up * b), B, V[:4], check=check_backward
    )
    assert "was given for x2 is the one for x1" in report.diagnosis[0]


@pytest.mark.parametrize("seed", range(12))
def test_no_cause_is_named_for_random_errors(seed):
    rng = np.random.default_rng(seed)
    w = rng.normal(size=rng.integers(2, 9))
    errors = rng.normal(size=w.size) * (rng.permutation(w.size) <= rng.integers(w.size))
    assert report_on(waves, cos(w) + errors, w).diagnosis[0].startswith("It is wrong in")


@pytest.mark.parametrize(("times", "verdict"), [(1, "right"), (2, "wrong")])
def test_a_row_of_a_jacobian_in_small_units_is_judged_by_its_own_size(times, verdict):
    def f(w):
        return np.array(
            [1e6 * w[0] ** 2, 1e-3 * w[0] * w[1], np.sin(w[0]) ** 2 + np.cos(w[0]) ** 2]
        )

    def jacobian(w):
        return np.array([[2e6 * w[0], 0], [times * 1e-3 * w[1], 1e-3 * w[0]], [0, 0]])

    report = check_formula(f, jacobian, [0.4, -0.3], raise_on_failure=False)
    assert report.verdict == verdict
    assert report or np.argwhere(report.errors).tolist() == [[1, 0]]


def test_a_loss_whose_backward_ignores_the_upstream_gradient():
    report = check_backward(
        lambda x: x @ x, lambda up, x: 2 * x, [0.3, 0.5], raise_on_failure=False
    )
    assert report.diagnosis == ("A factor of the upstream gradient is missing.",)


def test_no_penalty_is_named_where_l1_and_l2_look_alike():
    c = np.arange(1.0, 6.0)
    report = check_formula(lambda w: c @ w + w @ w, c, np.ones(5), raise_on_failure=False)
    assert report.diagnosis[0].startswith("A term is missing: add 2. To see how")


def test_a_gap_that_only_rtol_excuses_is_not_put_down_to_rounding():
    report = check_formula(lambda x: 1e4 + np.sin(x), 2.0, 0.1, rtol=1e-3, raise_on_failure=False)
    assert (report.verdict, "rtol" in report.summary) == ("inconclusive", True)
