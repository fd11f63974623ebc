"""Each pass removes its kind of work, and leaves the result as it was."""

import collections
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_edu as tg
from tinygrad_edu.jit import emit, jit
from tinygrad_edu.ops.predicates import all_finite

X = np.array([1.0, 2.0])


@pytest.fixture
def work(monkeypatch):
    """work(f, *args) counts, by op, the steps that reach the back end."""
    programs, compile_program = [], emit.compile_program
    monkeypatch.setattr(emit, "compile_program", lambda p: programs.append(p) or compile_program(p))

    def count(f, *args):
        assert_allclose(jit(f)(*args), f(*args))
        return collections.Counter(step.op.name for step in programs[-1].steps())

    return count


def test_common_subexpressions_are_computed_once(work):
    assert work(lambda x: np.exp(x * 2) + np.exp(x * 2), X) == {"multiply": 1, "exp": 1, "add": 1}


def test_dead_code_is_dropped(work):
    assert work(lambda x, unused: [np.sin(unused).sum(), np.cos(x)][1], X, X) == {"cos": 1}


def test_constants_are_folded_and_ones_disappear(work):
    steps = work(tg.grad(lambda x: (3 * np.sin(x)).sum()), X)
    assert steps["multiply"] == 2 and not steps["broadcast_to"]


def test_a_check_that_another_implies_is_dropped(work):
    assert (
        work(lambda x: x if all_finite(x) and all_finite(x * x + 1) else -x, X)["all_finite"] == 1
    )


def test_large_arrays_are_reused_but_not_inputs_or_those_with_views():
    def f(x):
        a = np.exp(x)
        view = np.flip(a)
        return np.sqrt(np.cos(a) + 1) * np.exp(np.flip(x))[0].item() + view

    x, compiled = np.linspace(0, 1, 50_000), jit(f)
    assert_allclose(compiled(x), f(x))
    assert_allclose(x, np.linspace(0, 1, 50_000))
    chain = jit(lambda x: np.sin(np.cos(np.exp(x))))
    chain(x)
    tracemalloc.start()
    chain(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * x.nbytes


@pytest.mark.parametrize("name", ["a); import os  # 한글\n", "np", "result", "class", ""])
def test_any_text_can_name_a_tensor_or_a_key(name):
    table = {name: tg.Tensor(X, name=name)}
    compiled = jit(lambda: {name: (table[name] * 2).numpy()})
    assert compiled()[name].tolist() == [2, 4] and compiled.plain_calls == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (1, 4), (70, 30), (300, 30), (0, 2)])
def test_quicker_calls_give_the_same_values_and_types(shape, dtype):
    def f(x, one):
        sums = [x.sum(axis, keepdims=keep) for axis in (None, 0, 1) for keep in (False, True)]
        slices = tg.grad(lambda a: (a[1:] ** 2).sum() + a[:2].sum() + a[:, ::2].relu().sum())(x)
        return (
            *sums,
            slices,
            np.maximum(x, 0),
            x + one,
            1e-3 * x,
            x * np.float64(2),
            np.where(x > 0, np.log(x), 0),
        )

    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    compiled, one = jit(f), np.ones((1, 1), dtype)
    with np.errstate(invalid="ignore"):
        for got, expected in zip(compiled(x, one), f(x, one), strict=True):
            assert type(got) is type(expected)
            assert_allclose(got, expected, atol=3e-4 if dtype is np.float32 else 1e-12, strict=True)
    assert compiled.plain_calls == 0
