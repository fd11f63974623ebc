"""The formulas that derive arrives at, and how it writes them."""

import subprocess
import sys
import time

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import GradientError, Tensor, nn, optim
from tinygrad_edu.study.derivation import algebra, derive

X = np.random.default_rng(0).normal(size=(5, 3))
LABELS = np.array([1.0, 0, 0, 1, 1])
CLASSES = np.array([0, 2, 1, 1, 0])


def leaf(name, *shape):
    return Tensor(np.random.default_rng(len(shape)).normal(size=shape), True, name=name)


def named(name, tensor):
    tensor.name = name
    return tensor


def cross_entropy(p, y):
    return -(y * p.log() + (1 - y) * (1 - p).log()).sum()


LOSSES = {
    "as in the book": lambda h, p, y: cross_entropy(p, y),
    "signs inside": lambda h, p, y: np.sum(-y * np.log(p) - (1 - y) * np.log(1 - p)),
    "other way round": lambda h, p, y: np.sum((y - 1) * np.log1p(-p) - np.log(p) * y),
    "dot products": lambda h, p, y: -(y.T @ p.log() + (1 - y).T @ (1 - p).log()).sum(),
    "library": lambda h, p, y: nn.binary_cross_entropy(p, y, "sum"),
    "logits": lambda h, p, y: nn.binary_cross_entropy_with_logits(h, y, "sum"),
    "softplus": lambda h, p, y: (tg.softplus(h) - y * h).sum(),
}


@pytest.mark.parametrize("form", LOSSES)
@pytest.mark.parametrize("column", [False, True])
@pytest.mark.parametrize("as_tensor", [False, True])
def test_cross_entropy_however_it_is_written(form, column, as_tensor):
    x, y = X, LABELS[:, None] if column else LABELS
    if as_tensor:
        x, y = Tensor(x, name="x"), Tensor(y, name="y")
    w = leaf("w", 3, 1) if column else leaf("w", 3)
    h = x @ w + leaf("b")
    assert derive(LOSSES[form](h, named("p", h.sigmoid()), y), w).formula == "x.T @ (p - y)"


@pytest.mark.parametrize("dtype", [bool, np.uint8, int, np.float32])
def test_labels_of_any_type(dtype):
    x, y, w = X, LABELS.astype(dtype), leaf("w", 3)
    p = named("p", (x @ w).sigmoid())
    assert derive(cross_entropy(p, y), w).formula == "x.T @ (p - y)"


def test_the_chain_rule_line_by_line():
    x, y, w = X, LABELS, leaf("w", 3)
    p = named("p", named("h", x @ w).sigmoid())
    assert str(derive(cross_entropy(p, y), w)).splitlines() == [
        "h    = x @ w",
        "p    = sigmoid(h)",
        "loss = -(y * np.log(p) + (1 - y) * np.log(1 - p)).sum()",
        "",
        "dloss/dp = (1 - y) / (1 - p) - y / p",
        "         = (p - y) / (p * (1 - p))",
        "dloss/dh = dloss/dp * p * (1 - p)",
        "         = p - y",
        "dloss/dw = x.T @ dloss/dh",
        "         = x.T @ (p - y)",
        "",
        "A constant is read as 1 - y, which it equals.",
    ]


@pytest.mark.parametrize("sigmoid", [tg.sigmoid, lambda h: 1 / (1 + np.exp(-h))])
def test_error_terms(sigmoid):
    x, y, w, b = X, LABELS, leaf("w", 3), leaf("b")
    h = x @ w + b
    p = named("p", sigmoid(h))
    assert derive(((y - p) ** 2).sum() / 2, h).formula == "(p - y) * p * (1 - p)"
    loss = nn.binary_cross_entropy(p, y) + 0.5 * (w * w).sum()
    assert derive(loss, w).formula == "x.T @ (p - y) / 5 + w"
    assert derive(loss, b).formula == "(p - y).mean()"


def test_examples_in_columns():
    x, y, w = X.T.copy(), LABELS[None], leaf("w", 3, 1)
    p = named("p", (w.T @ x).sigmoid())
    assert derive(cross_entropy(p, y), w).formula == "x @ (p - y).T"


def test_a_hidden_layer_gives_textbook_backpropagation():
    x, y, W1, W2 = X, LABELS[:, None], leaf("W1", 3, 4), leaf("W2", 4, 1)
    a = named("a", (x @ W1).tanh())
    loss = cross_entropy(named("p", (a @ W2).sigmoid()), y)
    assert derive(loss, W2).formula == "a.T @ (p - y)"
    assert derive(loss, W1).formula == "x.T @ ((p - y) @ W2.T * (1 - a ** 2))"


@pytest.mark.parametrize("flatten", [lambda p: p.squeeze(), lambda p: p[:, 0]])
def test_terms_cancel_across_a_reshape(flatten):
    x, y, model = X, LABELS, nn.Sequential(nn.Linear(3, 1, rng=0), nn.Sigmoid())
    derivation = derive(cross_entropy(flatten(named("p", model(x))), y), model[0].weight)
    assert derivation.formula == "x.T @ (p - y[:, None])"
    assert "dloss/d0.weight" in str(derivation)


def test_a_value_that_is_computed_twice_is_one_value():
    x, y, w = X, LABELS, leaf("w", 3)
    loss = -(y * (x @ w).sigmoid().log() + (1 - y) * (1 - (x @ w).sigmoid()).log()).sum()
    assert derive(loss, w).formula == "x.T @ (v2 - y)"


def test_softmax_cross_entropy():
    x, labels, y, W = X, CLASSES, np.eye(3)[CLASSES], leaf("W", 3, 3)
    z = x @ W
    assert derive(nn.cross_entropy(z, labels), W).formula == "x.T @ (p - onehot(labels)) / 5"
    for p in z.softmax(), z.exp() / z.exp().sum(axis=1, keepdims=True):
        p.name = "p"
        assert derive(-(y * p.log()).sum(), W).formula == "x.T @ (p - y)"
        assert derive(-p[np.arange(5), labels].log().sum(), z).formula == "p - onehot(labels)"


def test_simplification_is_general():
    a, b = leaf("a", 3), Tensor([1.0, 2, 3], True, name="b")
    assert derive(((a * a - b * b) / (a - b)).sum(), a).formula == "np.full((3,), 1.0)"
    assert derive((a**3 / 3 + a * b * 0.5).sum(), a).formula == "a ** 2 + b / 2"
    t = named("t", a.tanh())
    assert derive(((1 + t) / (1 - t)).log().sum(), a).formula == "np.full((3,), 2.0)"


def test_constants_that_match_by_chance_stay_apart():
    w = leaf("w", 2)
    loss = (w * np.array([1.0, 0]) + w.exp() * np.array([0.0, 1]) + w**2 * np.array([1.0, 0])).sum()
    derivation = derive(loss, w)
    assert list(derivation.arguments) == ["w", "c1", "c2", "c3"]
    assert "read as" not in str(derivation)


def test_a_long_match_is_taken_even_if_nothing_cancels():
    y, w = np.tile(LABELS, 2), leaf("w", 10)
    assert list(derive((y * w.exp() + (1 - y) * w.sin()).sum(), w).arguments) == ["w", "y"]


def test_a_wrong_simplification_is_never_shown(monkeypatch):
    monkeypatch.setitem(algebra.OPERATORS, tg.subtract, lambda a, b: a + b)
    w = Tensor([-1.0, 4.0], True, name="w")
    loss = w.sqrt().sigmoid()[1]
    derivation = derive(loss, w)
    loss.backward()
    assert "Not simplified" in str(derivation)
    np.testing.assert_allclose(derivation.function(**derivation.arguments), w.grad)


def test_it_uses_the_recorded_values_and_changes_no_gradient():
    w = Tensor([1.0, 2.0], True, name="w")
    loss = (w**3).sum()
    derive(loss, w)
    assert w.grad is None
    loss.backward()
    optim.SGD([w], lr=0.1).step()
    derivation = derive(loss, w)
    assert derivation.function(**derivation.arguments).tolist() == w.grad.tolist() == [3, 12]


def test_a_product_before_a_matrix_product_is_bracketed():
    x, W = leaf("x", 2, 3), leaf("W", 3, 3)
    a = (x @ W).tanh()
    assert derive((x * a).sum(), x).formula == "(x * (1 - a ** 2)) @ W.T + a"


def test_latex():
    x, y, w = X, LABELS, leaf("theta1", 3)
    latex = derive(cross_entropy(named("p", (x @ w).sigmoid()), y), w)._repr_latex_()
    assert r"\frac{\partial \mathrm{loss}}{\partial \theta_{1}} &=" in latex
    assert r"&= {x}^{\top} \, \left(p - y\right)" in latex
    assert r"\odot p \odot \left(1 - p\right)" in latex
    assert r"&= -\mathbf{1}" in derive(-w.sum(), w)._repr_latex_()


@pytest.mark.parametrize(
    "name", ['"""\nraise SystemExit', "<script>$}%\\", "가중치", "np", "if", "2"]
)
def test_names_stay_text(name):
    w = Tensor([1.0, 2.0], True, name=name)
    derivation = derive((w**3).sum(), w)
    assert derivation.function(np.array([3.0, 4.0])).tolist() == [27, 48]
    assert len(str(derivation).splitlines()) == 3
    latex = derivation._repr_latex_()[2:-2]
    for escaped in r"\\", r"\$", r"\%", r"\{", r"\}":
        latex = latex.replace(escaped, "")
    assert not set(latex) & set("<>$%") and latex.count("{") == latex.count("}")


def test_bad_input_is_explained():
    w, unused = leaf("w", 3), leaf("unused")
    with pytest.raises(GradientError, match="no recorded path leads from `unused`"):
        derive(w.sum(), unused)
    with pytest.raises(GradientError, match="needs a scalar"):
        derive(w * 2, w)
    with pytest.raises(TypeError, match="a Tensor or a list of Tensors as wrt, not a ndarray"):
        derive(w.sum(), w.numpy())
    with pytest.raises(GradientError, match="no recorded path leads from `unused`"):
        derive(w.sum(), [w, unused])
    with pytest.raises(ValueError, match="wrt is empty"):
        derive(w.sum(), [])
    with pytest.raises(ValueError, match=r"must have shape \(3,\), not \(2,\)"):
        derive(w * 2, w, [1.0, 2.0])
    with pytest.raises(GradientError, match="not finite: log"):
        derive((w * 0).log().sum(), w)
    with pytest.raises(GradientError, match="NaN: sqrt"):
        derive(((w * 0).sqrt() ** 2).sum(), w)


def test_large_graphs_are_refused_and_hard_ones_finish():
    a = value = leaf("a")
    for _ in range(40):  # written out, this is a fraction of degree 2**40
        value = value / (1 + value * value)
    start = time.process_time()
    text = str(derive(value, a))
    assert "Not simplified" not in text and max(map(len, text.splitlines())) <= 100
    for _ in range(20_000):
        value = value + 1
    with pytest.raises(ValueError, match="20,120 ops, and derive takes at most 1,000"):
        derive(value, a)
    assert time.process_time() - start < 10


def test_sympy_is_not_imported_until_it_is_needed():
    code = "import sys, tinygrad_edu.study.derivation; sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_what_is_printed_is_ascii():
    x, y, w = X, LABELS, leaf("w", 3)
    derivation = derive(cross_entropy((x @ w).sigmoid(), y) + (w * np.arange(3)).sum(), w)
    assert str(derivation).isascii() and derivation.source.isascii()
