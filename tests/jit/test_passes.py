"""Each pass does its job, as the printed source shows."""

import numpy as np
from numpy.testing import assert_allclose

import tinygrad_edu as tg
from tinygrad_edu.jit import jit

X = np.array([1.0, 2.0])


def source(f, *args):
    compiled = jit(f)
    before = [np.copy(x) for x in args]
    assert_allclose(compiled(*args), f(*args))
    assert_allclose(args, before)
    return compiled.source


def test_common_subexpressions_are_computed_once():
    assert source(lambda x: np.exp(x * 2) + np.exp(x * 2), X).count("np.exp") == 1


def test_dead_code_and_its_inputs_are_dropped():
    text = source(lambda x, unused: [np.sin(unused), np.cos(x)][1], X, X)
    assert "sin" not in text and "unused" not in text


def test_constants_are_folded_and_ones_disappear():
    text = source(tg.grad(lambda x: (3 * np.sin(x)).sum()), X)
    assert "np.full" not in text and "3.0) * np.cos(" in text


def test_a_check_that_another_implies_is_dropped():
    from tinygrad_edu.ops.predicates import all_finite

    text = source(lambda x: x if all_finite(x) and all_finite(x * x + 1) else -x, X)
    assert text.count("all_finite") == 1


def test_large_buffers_are_reused_but_not_inputs_or_those_with_views():
    def f(x):
        a = np.exp(x)
        view = a[::-1]
        return np.sqrt(a + 1) * 2 + view

    assert source(f, np.linspace(0, 1, 5000)).count("out=") == 3


def test_names_stay_names():
    x = tg.Tensor(X, name="a); import os  # 한글\n")
    assert source(lambda: (x * 2).numpy()).startswith("def lambda2(a_import_os_한글):")
