"""Ops of any number of inputs, and what keeps the engine quick on long graphs and easy to read."""

import inspect
import pydoc
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_edu as tg
from tinygrad_edu import GradientError, Tensor, nn, optim
from tinygrad_edu.core.origin import calls_of
from tinygrad_edu.ops import structure


def T(values, dtype=None):
    return Tensor(values, True, dtype)


def test_one_backward_serves_any_number_of_inputs_once():
    calls = []

    def backward(grad, out, *factors):
        calls.append(len(factors))
        return [grad * out / x for x in factors]

    product = tg.Op("product", lambda *factors: np.prod(factors), backward=backward)
    a, b = T(2), T(5)
    product(a, 3.0, b, a).backward()
    assert (a.grad, b.grad, calls) == (60, 12, [4])
    assert tg.grad(tg.grad(lambda x: product(x, x, x)))(2.0) == pytest.approx(12)


def test_an_input_with_no_rule_is_an_error():
    with pytest.raises(TypeError, match="no rule for input 1"):
        tg.Op("plus", np.add, vjps=[lambda grad, out, a, b: grad])(1, T(1))
    with pytest.raises(ValueError, match="plus returned NoneType"):
        tg.Op("plus", np.add, backward=lambda grad, out, a, b: [grad, None])(1, T(1)).backward()


def test_an_input_of_a_join_that_is_not_selected_contributes_nothing():
    x = T([0, 4, 9])
    tg.stack([x[i].sqrt() for i in range(3)])[1].backward()
    assert_array_equal(x.grad, [0, 0.25, 0])


def test_the_rows_of_a_table_share_one_array_of_zeros(monkeypatch):
    table, sizes = T(np.ones((500, 8))), []
    loss = sum((table[i] * i).sum() for i in range(500))
    zeros = np.zeros
    monkeypatch.setattr(
        np, "zeros", lambda shape, *rest: sizes.append(shape) or zeros(shape, *rest)
    )
    loss.backward()
    assert sizes == [(500, 8)]
    assert_array_equal(table.grad[:, 3], np.arange(500))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradients_of_small_parts_and_of_the_whole_add_up_in_any_order(seed, dtype):
    rng = np.random.default_rng(seed)
    x, expected = T(rng.normal(size=(60, 40)), dtype), np.zeros((60, 40))
    keys = [
        (3, 4),
        5,
        np.s_[:, 2],
        [1, 1, -1],
        ([0, 0], [2, 2]),
        rng.random(60) < 0.1,
        ...,
        np.s_[9:],
    ]
    h, loss = x * 1, 0
    for i in rng.integers(len(keys), size=8):
        weights = rng.integers(9, size=expected[keys[i]].shape).astype(dtype)
        loss = loss + (h[keys[i]] * weights).sum()
        np.add.at(expected, keys[i], weights)
    loss.backward()
    assert_array_equal(x.grad, expected.astype(dtype), strict=True)


def test_a_large_gather_respects_selection():
    x = T(np.arange(2000.0))
    x.sqrt()[4].backward()
    assert x.grad[4] == 0.25 == x.grad.sum()
    assert type(structure.gather.rule(0)(x.grad[4], None, x.grad, key=(4,))) is np.ndarray


@pytest.mark.parametrize("f", [lambda w: np.linalg.norm(w) ** 2, tg.norm, lambda w: (w + 5).std()])
def test_a_length_of_zero_has_slope_zero_and_no_curvature(f):
    assert_array_equal(tg.grad(f)(np.zeros(3)), [0, 0, 0])
    with pytest.raises(GradientError, match="no second derivative"):
        tg.hessian(f)(np.zeros(3))


@pytest.mark.parametrize(
    ("dtype", "unit"), [("f4", 1e-30), ("f4", 1e20), ("f8", 1e-200), ("f8", 1e200), ("f2", 100)]
)
def test_a_length_neither_overflows_nor_underflows(dtype, unit):
    rtol = 4 * np.finfo(dtype).eps
    x = T(np.array([[3, 4], [0, 0]]) * unit, dtype)
    lengths = tg.norm(x, axis=1)
    lengths.sum().backward()
    assert lengths.dtype == dtype
    assert_allclose(lengths.numpy(), [5 * unit, 0], rtol)
    assert_allclose(x.grad, [[0.6, 0.8], [0, 0]], rtol)
    assert_allclose(tg.grad(tg.std)(x.numpy()[0]), [-0.5, 0.5], rtol)


@pytest.mark.parametrize(
    ("f", "cure"),
    [
        (lambda w: np.ones((2, 3)).dot(w), "X @ w"),
        (lambda w: w.max(Tensor(0)), r"tg\.maximum"),
        (lambda w: np.min(w, w), r"tg\.minimum"),
        (lambda w: tg.max(w, np.zeros(3)), r"tg\.maximum"),
    ],
)
def test_a_near_miss_gets_its_cure(f, cure):
    with pytest.raises(TypeError, match=cure):
        f(T([-1, 2, 3]))


def test_numpys_keywords():
    t = T([-1, 0.5, 3])
    assert np.allclose(t, b=t) is True
    assert np.clip(t, a_min=0, a_max=1).tolist() == [0, 0.5, 1]


def test_plotting_a_result_points_to_numpy():
    from matplotlib.figure import Figure

    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        Figure().subplots().plot((T([[1, 2], [3, 4]]) * 2)[:, 0])


def test_a_node_knows_the_calls_that_made_it():
    model = nn.Sequential(nn.Sequential(nn.Linear(1, 2), tg.var))
    calls = calls_of(model([[1.0]]).origin)
    assert [(c.name, c.path) for c in calls] == [
        ("Sequential", ""),
        ("Sequential", "0"),
        ("var", None),
    ]
    assert calls_of((T(1) * 2).origin) == []


def test_one_op_forward_and_backward_is_a_short_read():
    a, b, entered = T(2), T(3), set()

    def note(frame, event, argument):
        code = frame.f_code
        if event == "call" and Path(tg.__file__).parent in Path(code.co_filename).parents:
            entered.add((code.co_filename, code.co_name))

    sys.setprofile(note)
    try:
        (a * b).backward()
    finally:
        sys.setprofile(None)
    named = {(file, name) for file, name in entered if not name.startswith("<")}
    assert len(named) <= 16 and len({file for file, _ in entered}) <= 7


def test_everything_public_is_documented():
    owners = [tg, nn, optim]
    owners += [x for m in owners for x in map(m.__dict__.get, m.__all__) if inspect.isclass(x)]
    for owner in owners:
        for name in getattr(owner, "__all__", None) or dir(owner):
            member = inspect.getattr_static(owner, name)
            if not name.startswith("_") and (callable(member) or isinstance(member, property)):
                assert inspect.getdoc(getattr(owner, name)), (owner, name)
                assert not isinstance(member, tg.Op) or "derivative" in member.doc, name
    assert "Its derivative is exp(x)" in pydoc.render_doc(tg.exp)


def test_dir_lists_only_what_works():
    x = T([[1.0]])
    assert [name for name in {*dir(x), *dir(Tensor)} if not hasattr(x, name)] == []


def test_one_backward_counts_even_with_vjps_of_none():
    double = tg.Op("double", lambda x: 2 * x, vjps=None, backward=lambda grad, out, x: [2 * grad])
    assert tg.grad(lambda x: double(x) + x)(1.0) == 3


def test_the_mean_of_more_terms_than_float16_can_count():
    x = tg.Tensor(np.ones(70_000), requires_grad=True, dtype=np.float16)
    x.mean().backward()
    assert x.grad[0] == np.float16(1 / 70_000) > 0


@pytest.mark.parametrize("backward", [lambda grad, *_: grad, lambda grad, *_: [grad]])
def test_one_backward_must_give_a_gradient_for_each_input(backward):
    outer = tg.Op("outer", np.outer, backward=backward)
    with pytest.raises(ValueError, match="a gradient for each of its inputs"):
        outer(T([1, 2]), T([3, 4])).sum().backward()


@pytest.mark.parametrize("rows", [8192, 9001])
def test_a_weights_gradient_over_a_long_batch(rows):
    rng = np.random.default_rng(0)
    x, upstream, w = rng.normal(size=(rows, 30)), rng.normal(size=(rows, 9)), T(np.ones((30, 9)))
    (x @ w).backward(upstream)
    np.testing.assert_allclose(w.grad, x.T @ upstream, atol=1e-10)
