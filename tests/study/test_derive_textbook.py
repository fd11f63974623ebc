"""The forms that textbooks give, from the ways that people spell the forward pass."""

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn
from tinygrad_edu.study import derive

LABELS = np.array([0, 2, 1, 1, 0])
DATA = {"g": (5, 3), "D": (5, 3), "A": (3, 3), "B": (3, 3), "a": (3,), "b": (3,)}
WEIGHTS = {"x": (5, 3), "z": (5, 3), "gamma": (3,), "beta": (3,), "v": (3,), "X": (3, 3)}


def run(script, seed):
    """Run statements that are separated by semicolons. The last is the arguments of derive."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(LABELS)
    scope = {"np": np, "tg": tg, "nn": nn, "derive": derive, "eps": 1e-5, "labels": labels}
    scope |= {"y": np.eye(3)[labels], "signs": 2.0 * (labels > 0) - 1}
    scope |= {name: rng.normal(size=shape) for name, shape in DATA.items()}
    scope |= {name: Tensor(rng.normal(size=shape), True) for name, shape in WEIGHTS.items()}
    *statements, scope["call"] = script.split("; ")
    exec("\n".join(statements), scope)
    return scope


def formula(script):
    """The formula, once its source has matched backward() on other inputs too."""
    scope = run(script, seed=0)
    derivation = eval(f"derive({scope['call']})", scope)
    assert "Not simplified" not in str(derivation) and derivation._repr_latex_()

    other = run(script, seed=1)
    out, wrt, *upstream = eval(other["call"], other)
    out.backward(*upstream)
    functions = {}
    exec(derivation.source, functions)
    arguments = (other[name] for name in derivation.arguments)
    values = (x.numpy() if isinstance(x, Tensor) else x for x in arguments)
    results = functions[derivation.function.__name__](*values)
    for x, result in zip(wrt, results, strict=True) if type(wrt) is list else [(wrt, results)]:
        np.testing.assert_allclose(result, x.grad, rtol=1e-7, atol=1e-9, strict=True)
    return derivation.formula


STATISTICS = [
    "mu = x.mean({0}); var = ((x - mu) ** 2).mean({0}); std = np.sqrt(var + eps)",
    "mu = x.mean({0}); std = (x.var({0}) + eps) ** 0.5",
    "std = x.std({0}); mu = x.mean({0})",
    "mu = x.mean({0}); std = np.sqrt((x * x).mean({0}) - mu**2 + eps)",
]


@pytest.mark.parametrize("statistics", STATISTICS)
@pytest.mark.parametrize("along", ["axis=0", "axis=-1, keepdims=True"])
def test_batch_and_layer_normalisation(statistics, along):
    script = f"{statistics.format(along)}; xhat = (x - mu) / std; (xhat * g).sum(), x"
    assert formula(script) == f"(g - g.mean({along}) - xhat * (g * xhat).mean({along})) / std"


CENTRED = "g - g.mean(axis=0) - xhat * (g * xhat).mean(axis=0)"
ROWS = "axis=-1, keepdims=True"
SOFTMAX = "e = np.exp(z - z.max(1, keepdims=True)); p = e / e.sum(1, keepdims=True)"
FORMS = {
    # Normalisation
    "mu = 1 / 5 * x.sum(0); xmu = x - mu; sq = xmu**2; var = 1 / 5 * sq.sum(0); "
    "root = np.sqrt(var + eps); r = 1 / root; xhat = xmu * r; gamma * xhat + beta, "
    "[x, gamma, beta], g": [f"({CENTRED}) * r * gamma", "(g * xhat).sum(axis=0)", "g.sum(axis=0)"],
    "r = (x.var(0) + eps) ** -0.5; xhat = (x - x.mean(0)) * r; xhat, x, g": f"({CENTRED}) * r",
    "std = x.std(0); gamma * (x - x.mean(0)) / std + beta, [x, gamma], g": [
        f"({CENTRED}) * gamma / std",
        "(g * xhat).sum(axis=0)",
    ],
    "std = x.std(0); (x - x.mean(0)) / std * gamma, x, g": f"({CENTRED}) * gamma / std",
    "h = gamma * x; std = h.std(0); xhat = (h - h.mean(0)) / std; xhat, x, g": (
        f"({CENTRED}) * gamma / std"
    ),
    "std = (x + z).std(0); (x + z - (x + z).mean(0)) / std + 1, x, g": f"({CENTRED}) / std",
    "std = x.std(0, ddof=1); xhat = (x - x.mean(0)) / std; xhat, x, g": (
        "(g - g.mean(axis=0) - xhat * (g * xhat).sum(axis=0) / 4) / std"
    ),
    "std = x.std(0); xhat = (x - x.mean(0)) / (std + eps); xhat, x, g": (
        "(g - g.mean(axis=0)) / (std + 1e-05) - xhat * (g * xhat).mean(axis=0) / std"
    ),
    "s = x.std(1); xhat = (x - x.mean(1)[:, None]) / s[:, None]; xhat, x, g": (
        f"(g - g.mean({ROWS}) - xhat * (g * xhat).mean({ROWS})) / s[:, None]"
    ),
    "h = D @ X + beta; std = np.sqrt(h.var(0) + eps); xhat = (h - h.mean(0)) / std; "
    "((xhat.relu() @ A - y) ** 2).mean(), [X, beta]": [
        f"D.T @ (({CENTRED}) / std)",
        "np.zeros((3,))",
    ],
    "rms = np.sqrt((x**2).mean(1, keepdims=True) + eps); u = x / rms; u, x, g": (
        f"(g - u * (g * u).mean({ROWS})) / rms"
    ),
    "r = np.linalg.norm(v); u = v / r; u @ a, v": "(a - u * (a * u).sum()) / r",
    "np.linalg.norm(A @ v - b) ** 2, v": "2 * (A.T @ (A @ v - b))",
    "u = v / np.linalg.norm(v); (u * u).sum(), v": "np.zeros((3,))",
    # Softmax
    f"{SOFTMAX}; -(y * np.log(p)).sum(), z": "p - y",
    f"{SOFTMAX}; -np.log(p[np.arange(5), labels]).mean(), z": "(p - onehot(labels)) / 5",
    f"{SOFTMAX}; p, z, g": f"(g - (g * p).sum({ROWS})) * p",
    "s = z - z.max(); (y * (np.log(np.exp(s).sum(1, keepdims=True)) - s)).sum(), z": "p - y",
    "e = np.exp(v - v.max()); p = e / e.sum(); -np.log(p[1]), v": "p - onehot(1)",
    "m = z.max(1); (m + np.log(np.exp(z - m[:, None]).sum(1))).sum(), z": "softmax(z, axis=-1)",
    # Logistic regression
    "m = -signs * (D @ v); np.log(1 + np.exp(m)).sum(), v": "-D.T @ (signs * sigmoid(m))",
    "h = D @ v; (np.log1p(np.exp(h)) - signs * h).sum(), v": "D.T @ (p - signs)",
    "t = 1.0 * (labels > 0); not_t = 1 - t; p = (D @ v).sigmoid(); "
    "-(t * p.log() + not_t * (1 - p).log()).sum(), v": "D.T @ (p - t)",
    # Matrix calculus
    "v @ A @ v / 2, v": "(A + A.T) @ v / 2",
    "0.5 * v @ (A @ v) - b @ v, v": "(A + A.T) @ v / 2 - b",
    "0.5 * (v - a).T @ A @ (v - a), v": "(A + A.T) @ (v - a) / 2",
    "a @ X @ b, X": "np.outer(a, b)",
    "((X @ A.T - B) ** 2).sum() / 2, X": "(X @ A.T - B) @ A",
    "np.trace(X), X": "np.eye(3)",
    "np.trace(A @ X @ B), X": "A.T @ B.T",
    "np.trace(0.5 * X.T @ A @ X), X": "(A + A.T) @ X / 2",
    "np.trace(X @ X @ X), X": "3 * (X.T @ X.T)",
    "Y = np.linalg.inv(X); np.trace(Y @ A), X": "-Y.T @ A.T @ Y.T",
    "Y = np.linalg.inv(X); a @ Y @ b, X": "-Y.T @ np.outer(a, b) @ Y.T",
    "np.linalg.slogdet(X)[1], X": "np.linalg.inv(X).T",
    "np.linalg.slogdet(x.T @ x)[1] / 2, x": "x @ np.linalg.inv(x.T @ x)",
    "d = np.linalg.det(X); d, X": "d * np.linalg.inv(X).T",
    "u = np.linalg.solve(X, v); u, [X, v], a": [
        "-np.outer(np.linalg.solve(X.T, a), u)",
        "np.linalg.solve(X.T, a)",
    ],
    "u = np.linalg.solve(X, A); np.trace(u), X": "-np.linalg.inv(X).T @ u.T",
    "np.einsum('ij,jk->ik', x, X), X, g": "np.einsum('ik,ij->jk', g, x)",
    # Layers
    "x @ X + beta, [x, X, beta], g": ["g @ X.T", "x.T @ g", "g.sum(axis=0)"],
    "h = (X @ v).tanh(); h, [v, X], a": [
        "X.T @ (a * (1 - h ** 2))",
        "np.outer(a * (1 - h ** 2), v)",
    ],
}


@pytest.mark.parametrize("script", FORMS)
def test_forms(script):
    assert formula(script) == FORMS[script]


def test_a_layer_starts_at_its_inputs():
    first, w = Tensor([[1.0, 2.0]], True), Tensor([[3.0], [4.0]], True)
    x, dout = first.exp(), np.array([[2.0]])
    derivation = derive(x @ w, (x, w), dout)
    assert derivation.source.splitlines()[3] == "def backward(dout, x, w):"
    assert "exp" not in str(derivation) and "dloss/dout = dout" in str(derivation)
    dx, dw = derivation.function(np.array([[1.0]]), np.array([[5.0, 6.0]]), w.numpy())
    assert dx.tolist() == [[3, 4]] and dw.tolist() == [[5], [6]]


def test_wrt_may_be_a_models_parameters():
    model, x = nn.Linear(2, 1, rng=0), np.array([[1.0, 2.0], [3.0, -1.0]])
    h = model(x)
    derivation = derive((h**2).sum() / 2, model.parameters())
    assert derivation.formula == ["x.T @ h", "h.sum(axis=0)"]
    assert len(derive(h.sum(), [h]).function()) == 1


@pytest.mark.parametrize("f", [np.linalg.norm, lambda w: np.linalg.norm(w) ** 2, np.std])
def test_a_norm_has_slope_zero_at_zeros(f):
    w = Tensor([3.0, 4.0], True)
    assert derive(f(w), w).function(np.zeros(2)).tolist() == [0, 0]


def test_a_constant_that_adds_up_to_one_by_chance_is_not_relied_on():
    b, y = Tensor(2.0, True), np.array([0.0, 1.0, 0.0])
    assert derive((b * y).sum(), b).formula == "y.sum()"


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(3, affine=False), nn.LayerNorm(3, 1e-5, False)])
def test_the_librarys_normalisation_layers(layer):
    x, g = Tensor(np.arange(12.0).reshape(4, 3) ** 2, True), np.sin(np.arange(12)).reshape(4, 3)
    along = ROWS if isinstance(layer, nn.LayerNorm) else "axis=0"
    expected = f"(g - g.mean({along}) - xhat * (g * xhat).mean({along})) / "
    assert derive(layer(x) + 1, x, g).formula.startswith(expected)


@pytest.mark.parametrize("layer, along", [(nn.BatchNorm1d, "axis=0"), (nn.LayerNorm, ROWS)])
def test_normalisation_between_other_layers(layer, along):
    blocks = [[nn.Linear(4, 4, rng=i), layer(4), nn.ReLU()] for i in range(2)]
    model, x = nn.Sequential(*blocks[0], *blocks[1]), np.random.default_rng(0).normal(size=(8, 4))
    found = derive((model(x) ** 2).mean(), model[0].weight).formula
    assert found.startswith(f"x.T @ ((g2 - g2.mean({along}) - xhat * (g2 * xhat).mean({along})) / ")


def test_a_layers_other_inputs_are_leaves():
    x, w = Tensor([[1.0, 2.0]], True), Tensor([[3.0, 4.0]], True)
    assert list(derive(x @ w.exp().T, x, [[1.0]]).arguments) == ["g", "w"]


def test_a_zero_that_the_backward_pass_misses_by_rounding():
    rng = np.random.default_rng(0)
    x, g, b = rng.normal(size=(20_000, 3)), rng.normal(size=(20_000, 3)), Tensor(np.ones(3), True)
    h = x + b
    assert derive((h - h.mean(0)) / h.std(0), b, g + 1).formula == "np.zeros((3,))"
