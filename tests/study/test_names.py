"""Every tool calls a value by the same name."""

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn
from tinygrad_edu.study import derive, draw, explain


def titles(steps):
    return [step.title for step in reversed(steps)]


@pytest.mark.parametrize("wrap", [np.array, Tensor])
def test_variables_name_what_has_no_name(wrap):
    x, y, w = wrap([[1.0, 2.0], [3.0, -1.0]]), wrap([1.0, 0.0]), Tensor([0.1, 0.2], True)
    p = tg.sigmoid(x @ w)
    loss = -(y * p.log() + (1 - y) * (1 - p).log()).sum()
    shown, svg, derivation = titles(explain(loss)), draw(loss).svg, derive(loss, w)
    assert shown[:2] == ["v1 = x @ w", "p = sigmoid(v1)"]
    assert "v6 = (1 - y) * v5" in shown
    assert all(title in svg for title in shown)
    assert "p    = sigmoid(v1)" in str(derivation)
    assert derivation.formula == "x.T @ (p - y)"


def test_a_constant_is_named_after_what_it_was_made_from():
    y, t, p = np.array([1.0, 0, 1]), Tensor(1.0), Tensor([0.2, 0.3, 0.4], True)
    assert titles(explain(nn.mse_loss(p, y)))[0] == "v1 = p - y"
    assert titles(explain((-y * p).sum()))[0] == "v1 = (-y) * p"
    assert "v2 = (1 - t) * p" in titles(explain((t * p + (1 - t) * p).sum()))
    assert titles(explain((y / 2 * p).sum()))[0] == "v1 = c1 * p"
    assert titles(explain(tg.where(p > 0, p, 0).sum()))[0] == "v1 = where(mask1, p, 0)"


def test_labels_that_count_up_are_not_taken_for_the_rows():
    z, labels = Tensor(np.eye(3), True), np.arange(3)
    assert derive(nn.cross_entropy(z, labels), z).formula == "(p - onehot(labels)) / 3"


def test_names_are_unique_and_labels_win():
    a, b, c = (Tensor(1.0, True, name=name) for name in ("v1", "v1", "loss"))
    v2 = Tensor(2.0, True, name="w")
    w = Tensor(3.0, True)
    shown = titles(explain(a * b + c + v2 * w))
    assert shown == ["v2 = v1 * v1_2", "v3 = v2 + loss", "v4 = w * w1", "v5 = v3 + v4"]


def test_a_named_value_and_its_unnamed_twin_are_one():
    h, y = Tensor([0.1, 0.2], True), np.array([1.0, 0.0])
    p = h.sigmoid()
    loss = -(y * p.log() + (1 - y) * (1 - h.sigmoid()).log()).sum()
    assert derive(loss, h).formula == "p - y"
    assert derive(loss, p).formula == "-y / p"
