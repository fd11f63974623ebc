"""The graph: ordering, accumulation, lifetime, and every way of cutting it by accident."""

import copy
import gc
import math
import pickle
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_edu as tg
from tinygrad_edu import GradientError, Tensor, nn, no_grad, optim


def T(values):
    return Tensor(values, requires_grad=True)


def test_a_value_used_twice_gets_the_sum():
    x = T(3)
    h = x * x
    (h * h + h).backward()
    assert x.grad == 114


def test_backward_twice_accumulates_on_leaves_only():
    x = T(1)
    y = (x * 2) * 3
    y.backward()
    y.backward()
    assert x.grad == 12


def test_a_long_chain_needs_no_recursion():
    y = x = T(0)
    for _ in range(200_000):
        y = y + 1
    y.backward()
    del y
    assert x.grad == 1


def test_a_dropped_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        h = T([1, 2]).exp()
        loss = (h * h).sum()
        loss.backward()
        probe = weakref.ref(h)
        del h
        assert probe() is not None
        del loss
        assert probe() is None
    finally:
        gc.enable()


def test_a_repeated_index_counts_each_time():
    x = T([1, 2, 3])
    x[[2, 0, 2, -1]].sum().backward()
    assert_array_equal(x.grad, [1, 0, 3])


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: np.array([2.0, 3.0]) * x, [2, 3]),
        (lambda x: np.array([[1.0, 2.0], [3.0, 4.0]]) @ x, [4, 6]),
        (lambda x: np.float64(2) * x, [2, 2]),
        (lambda x: [2, 3] * x, [2, 3]),
    ],
)
def test_numpy_on_the_left_keeps_the_graph(f, slope):
    x = T([1, 1])
    f(x).sum().backward()
    assert_array_equal(x.grad, slope)


def add_in_place(a):
    total = np.zeros(())
    total += a


@pytest.mark.parametrize(
    "cut",
    [
        lambda a: Tensor([a, a * a]),
        lambda a: Tensor(a),
        lambda a: np.array([a, a]),
        lambda a: np.asarray(a),
        lambda a: a * [a, a],
        lambda a: np.sum([a, a]),
        lambda a: math.exp(a),
        lambda a: float(a),
    ],
)
def test_conversions_never_cut_the_graph_silently(cut):
    with pytest.raises(TypeError, match=r"would cut its graph.*\.item\(\).*tg\.stack"):
        cut(T(2))


@pytest.mark.parametrize("f", [np.spacing, np.unique, np.subtract.reduce, add_in_place])
def test_an_unsupported_numpy_function_is_an_error(f):
    with pytest.raises(TypeError, match=r"has no rule for Tensors|takes no out="):
        f(T(2))


def test_grad_of_a_non_leaf_warns_unless_retained():
    h = T(2) * 3
    (h * h).backward()
    with pytest.warns(UserWarning, match="retain_grad"):
        assert h.grad is None
    h.retain_grad()
    (h * h).backward()
    assert h.grad == 12


def test_backward_needs_a_scalar_or_a_gradient():
    x = T([1, 2])
    with pytest.raises(GradientError, match=r"needs a scalar.*\.sum\(\)"):
        (x * 2).backward()
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        (x * 2).backward([1.0])
    with pytest.raises(GradientError, match="not finite"):
        (x * 2).backward([1.0, np.nan])
    assert x.grad is None
    (x * 2).backward([1, 10])
    assert_array_equal(x.grad, [2, 20])


def test_backward_needs_a_graph():
    with pytest.raises(GradientError, match="requires_grad=True"):
        (Tensor(1.0) * 2).backward()


def test_each_thread_has_its_own_mode():
    inside, done, x = threading.Event(), threading.Event(), T(1)
    seen = []

    def quiet():
        with no_grad():
            inside.set()
            done.wait(5)
            seen.append((x * 2).requires_grad)

    thread = threading.Thread(target=quiet)
    thread.start()
    inside.wait(5)
    seen.append((x * 2).requires_grad)
    done.set()
    thread.join()
    assert seen == [True, False]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_and_work(clone):
    def step(model, opt):
        opt.zero_grad()
        model(np.ones((3, 2))).square().sum().backward()
        opt.step()

    model = nn.Sequential(nn.Linear(2, 2, rng=0), nn.Tanh(), tg.sin)
    opt = optim.Adam(model.parameters(), lr=0.1)
    step(model, opt)
    before = model[0].weight.numpy()
    twin, twin_opt = clone((model, opt))
    assert_array_equal(twin[0].weight.grad, model[0].weight.grad)
    step(twin, twin_opt)
    assert_array_equal(model[0].weight.data, before)
    step(model, opt)
    assert_array_equal(model[0].weight.data, twin[0].weight.data)

    leaf = clone(Tensor([1, 2], requires_grad=True, dtype=np.float32, name="w"))
    assert (leaf.name, leaf.dtype, leaf.requires_grad) == ("w", np.float32, True)
    with pytest.raises(TypeError, match="detach"):
        clone(leaf * 2)


def test_the_import_loads_numpy_alone():
    heavy = "matplotlib", "sympy", "tqdm", "hypothesis", "numba", "scipy", "numpy.random"
    code = f"import sys, tinygrad_edu; print([m for m in {heavy} if m in sys.modules])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr


class TestYourOwnOp:
    def test_works_to_any_order(self):
        cube = tg.Op("cube", lambda x: x**3, vjps=[lambda grad, out, x: grad * 3 * x**2])
        assert_allclose(tg.grad(tg.grad(cube))(2.0), 12)

    def test_whole_numbers_can_pass_a_gradient_on(self):
        step = tg.Op("step", lambda x: np.where(x > 0, 1, -1), vjps=[lambda grad, out, x: grad])
        assert_array_equal(tg.grad(lambda w: (2 * step(w)).sum())([0.3, -0.2]), [2, 2])
        with pytest.raises(TypeError, match="complex"):
            tg.Op("fft", np.fft.fft, vjps=[lambda grad, out, x: grad])(T([1, 2]))

    def test_a_missing_rule_is_an_error(self):
        op = tg.Op("hypot", np.hypot, vjps=[lambda grad, out, a, b: grad * a / out])
        with pytest.raises(TypeError, match="hypot has no rule for input 1"):
            op(T(3), T(4))

    @pytest.mark.parametrize("rule", [lambda *_: None, lambda *_: np.ones(3), lambda *_: 1.0])
    def test_a_rule_of_the_wrong_shape_is_named(self, rule):
        with pytest.raises(ValueError, match="the rule of mine returned"):
            tg.Op("mine", np.exp, vjps=[rule])(T([1, 2])).sum().backward()

    def test_a_rule_cannot_write_to_a_shared_gradient(self):
        def rule(grad, out, x):
            grad *= 2
            return grad

        x = T([1, 2])
        with pytest.raises(ValueError, match="read-only"):
            (x + tg.Op("double", lambda x: 2 * x, vjps=[rule])(x)).sum().backward()

    def test_a_tensor_cannot_slip_past_the_inputs(self):
        w = T(2)
        scale = tg.Op("scale", lambda x, by=w: x * by, vjps=[lambda grad, out, x, by: grad * by])
        with pytest.raises(TypeError, match="not among its inputs"):
            scale(T(1))
        with pytest.raises(TypeError, match="keyword by="):
            scale(T(1), by=w)

    def test_an_array_keyword_is_recorded(self):
        scale = tg.Op("scale", lambda x, by: x * by, vjps=[lambda grad, out, x, by: grad * by])
        x, by = T(1), np.array(2.0)
        y = scale(x, by=by)
        by += 1
        y.backward()
        assert x.grad == 2


@pytest.mark.parametrize("shape", [(2, 2), (2,)])
def test_a_rule_may_not_return_an_array_whose_mask_would_be_lost(shape):
    mine = tg.Op("mine", np.add, vjps=[lambda grad, *_: np.ma.masked_array(grad, np.eye(2)), None])
    with pytest.raises(ValueError, match="the rule of mine returned MaskedArray"):
        mine(Tensor(np.ones(shape), requires_grad=True), np.ones((2, 2))).sum().backward()
