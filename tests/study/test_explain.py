import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn, optim
from tinygrad_edu.check.properties import programs
from tinygrad_edu.study import draw, explain
from tinygrad_edu.study.text import width


def leaf(values, name="w"):
    return Tensor(values, requires_grad=True, name=name)


def test_a_step_has_the_op_the_line_the_rule_and_the_numbers():
    x, w = Tensor([[1.0, 2.0], [3.0, 4.0]], name="x"), leaf([1.0, -1.0])
    h = x @ w
    h.name = "h"
    step = explain((h * h).sum())[-1]
    assert (step.number, step.op, step.title, step.line) == (3, "matmul", "h = x @ w", "h = x @ w")
    assert step.site.startswith("test_explain.py:")
    assert step.upstream.tolist() == [-2, -2]
    (sent,) = step.contributions
    assert (sent.to, sent.rule, sent.value.tolist()) == ("w", "x.T @ h.grad", [-8, -12])


def test_a_value_used_twice_shows_its_running_total():
    w = leaf(3.0)
    steps = explain(w * w + w)
    sent = [c for step in steps for c in step.contributions if c.to == "w"]
    assert [(c.value, c.total, c.use) for c in sent] == [(1, 1, 1), (3, 4, 2), (3, 7, 3)]
    assert "w.grad = 4, after 2 of its 3 uses" in str(steps)


def test_a_broadcast_shows_its_sum():
    step = explain((np.ones((2, 3, 4)) * leaf(np.ones((3, 1)))).sum())[-1]
    (sent,) = step.contributions
    assert (sent.summed_axes, sent.local.shape) == ((0, 2), (2, 3, 4))
    assert sent.value.tolist() == [[8], [8], [8]]
    assert "over axis 0 and axis 2, as w was broadcast from (3, 1) to (2, 3, 4)" in str(step)
    assert "shape (2, 3, 4), all 1" in str(step)


@given(programs())
def test_random_programs_agree_with_backward(program):
    loss = program.function(*program.inputs)
    steps = explain(loss)
    text = str(steps)
    assert ".vjps[" not in text  # every built-in rule has a formula
    assert max(map(width, text.splitlines())) <= 100
    answers = [steps.why(x) for x in program.inputs]
    assert all(x.grad is None for x in program.inputs)
    loss.backward()
    for x, why in zip(program.inputs, answers, strict=True):
        np.testing.assert_array_equal(why.gradient, x.grad)
        assert why.gradient is None or why.gradient.all() or why.reasons or why.notes
        assert (text + str(why)).isascii()
        if why.paths and why.path_count == len(why.paths):
            np.testing.assert_allclose(sum(p.gradient for p in why.paths), x.grad, atol=1e-8)


def test_backward_and_an_optimizer_step_change_nothing_shown():
    model, x = nn.Sequential(nn.Linear(2, 2, rng=0), nn.Tanh()), np.array([[1.0, 2.0]])
    loss = model(x).sum()

    def shown():
        return str(explain(loss)), str(explain(loss).why(model[0].weight)), draw(loss).svg

    before = shown()
    assert "0.weight.grad = 0.c1.T @ 0.v1.grad" in before[0]
    loss.backward()
    grad = model[0].weight.grad.copy()
    optim.SGD(model.parameters(), lr=1).step()
    x[:] = 9
    assert shown() == before
    np.testing.assert_array_equal(model[0].weight.grad, grad)


def test_a_leaf_changed_between_uses_is_shown_as_each_op_saw_it():
    w = leaf(1.0)
    first = w * 2
    w.data += 1
    loss = first + w * 3
    assert [step.values["w"] for step in explain(loss)[1:]] == [2, 1]
    assert "changed between its uses" in str(explain(loss))
    assert "differs by use" in draw(loss).svg


def newton(grad, out, x):
    for _ in range(40):
        out = (out + x / out) / 2
    return grad / (2 * out)


@pytest.mark.parametrize(
    ("rule", "shown"),
    [
        (lambda grad, out, x: grad * np.reciprocal(2 * out), "loss.grad * reciprocal(2 * loss)"),
        (lambda grad, out, x: np.array(grad / (2 * out)), "root.vjps[0](loss.grad, loss, w), wri"),
        (newton, "root.vjps[0](loss.grad, loss, w), written at test_explain.py:"),
    ],
)
def test_a_users_op_shows_its_formula_or_where_its_rule_is(rule, shown):
    (sent,) = explain(tg.Op("root", np.sqrt, vjps=[rule])(leaf(4.0)))[0].contributions
    assert sent.rule.startswith(shown)
    assert sent.value == 0.25


@pytest.mark.parametrize(
    ("function", "values", "op"),
    [
        (lambda w: (1 - w.sigmoid()).log().sum(), [40.0], "log"),
        (lambda w: (w.sqrt() ** 2).sum(), [0.0, 1.0], "sqrt"),
        (lambda w: w.exp().sum(), [np.nan], "exp"),
    ],
)
def test_a_pass_that_ends_in_nan_is_marked_at_the_spot(function, values, op):
    w = leaf(values)
    loss = function(w)
    steps = explain(loss)
    (spot,) = [step for step in steps if step.problem]
    assert spot.op == op
    assert f"see step {spot.number}." in str(steps)
    assert steps.why(w).reasons == [spot.problem]
    assert draw(loss).svg.count("box culprit") == 1


def test_an_infinite_gradient_is_marked_though_backward_allows_it():
    loss = leaf([0.0, 4.0]).sqrt().sum()
    steps = explain(loss)
    assert [step.op for step in steps if step.problem] == ["sqrt"]
    assert "The gradient of w is infinite: see step 2." in str(steps)
    assert draw(loss).svg.count("box culprit") == 1


def test_digits_are_enough_for_the_arithmetic():
    p = leaf(12.0).sigmoid()
    q = 1 - p
    assert "p = 0.99999386\n" in str(explain(q)[0])
    assert "p = 0.99999386\n" in str(explain(q)[1])  # its rule has 1 - p too
    assert "= 0.99999386<" in draw(q).svg


def test_a_composite_goes_by_the_name_that_was_called():
    w = leaf([[1.0, 2.0, 4.0]])
    spread = w.var(axis=1)
    assert {step.call for step in explain(spread)} == {"var(w, axis=1)"}
    assert "mean, in var(w, axis=1) at" in str(explain(spread))
    assert "spread = var(w, axis=1)" in draw(spread).svg
    assert "mean" not in draw(spread).svg
    assert "mean" in draw(spread, inside="var").svg


def test_a_users_forward_function_is_not_run_again():
    calls = []
    noisy = tg.Op(
        "noisy", lambda x: calls.append(x) or x * 2, [lambda g, out, x: 2 * g], elementwise=True
    )
    loss = noisy(leaf([0.0, 1.0])).square().sum()
    steps = explain(loss)
    assert all([str(steps), str(steps.why("w")), steps._repr_html_(), draw(loss).svg])
    assert len(calls) == 1


def test_an_unselected_nan_is_no_problem():
    w = leaf([-1.0, 4.0])
    kept = w.relu()
    steps = explain(tg.where(w > 0, kept.sqrt(), 0).sum())
    assert not any(step.problem for step in steps)
    assert [step.op for step in steps if step.contributions[0].dropped] == ["sqrt"]
    assert steps.why(kept).gradient.tolist() == [0, 0.25]


def test_odd_names_fit_and_stay_on_their_line():
    w = leaf(np.full((3, 4), -1.234e-100), "가중치" * 60 + "\n\x1b[2J")
    steps = explain((w * w).sum())
    text = f"{steps}\n{steps.why(w)}"
    assert max(map(width, text.splitlines())) <= 100
    assert "\x1b" not in text
    assert explain(leaf(1.0, "a + b") * 2)[0].definition == "`a + b` * 2"


def test_a_long_pass_prints_its_ends_and_its_problem():
    y = leaf(1.0)
    for n in range(1_001):
        y = (y - y).log() if n == 500 else y + 1
    steps = explain(y)
    text = str(steps)
    assert len(steps) == 1_002
    assert text.count("\nStep ") == 21
    assert "PROBLEM   log at" in text
    assert steps._repr_html_() is None


@pytest.mark.parametrize(
    "function",
    [
        lambda: (leaf(np.zeros((0, 3))) @ leaf(np.ones((3, 2)))).relu().sum(),
        lambda: (Tensor(np.ones(20), True, np.float16, "w") * 300).square().mean(),
        lambda: (leaf([1e308, 1e-320]) * leaf([1, 1e-3])).sum(),
        lambda: eval("(w * w).sum()", {"w": leaf([1.0, 2.0])}),  # it has no source
    ],
)
def test_every_display_takes_odd_graphs(function):
    loss = function()
    steps = explain(loss)
    assert "w.grad" in str(steps)
    assert "gradient" in str(steps.why("w"))
    assert "w.grad" in steps._repr_html_()
    assert "∇" in draw(loss).svg


def test_what_is_not_a_scalar_tensor():
    w = leaf([1.0, 2.0])
    with pytest.raises(TypeError, match="not float"):
        explain(w.sum().item())
    with pytest.raises(tg.GradientError, match="needs a scalar"):
        explain(w * 2)
    assert explain(w * 2, [1, 3]).why(w).gradient.tolist() == [2, 6]
    assert "has no graph" in str(explain(w.detach().sum()))


def test_importing_and_drawing_svg_load_nothing_heavy():
    code = (
        "import sys, tinygrad_edu as tg, tinygrad_edu.study as study\n"
        "study.draw(tg.Tensor(1.0, True) * 2).svg\n"
        "assert not {'matplotlib', 'sympy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(tg.__file__).parents[1])


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "study_tools.py"))
    printed = capsys.readouterr().out
    assert "h.grad = p.grad * (p * (1 - p))" in printed
    assert "dloss/dw" in printed
    assert {path.name for path in tmp_path.iterdir()} == {
        "study_graph.png",
        "sizes.png",
        "backward.html",
    }
