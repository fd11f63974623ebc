"""Every call in the table: NumPy's values, dtypes and errors, and finite differences."""

import warnings

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_edu as tg
from tests.numpy_functions.calls import CALLS, draw, function_of, results, scalar_function
from tinygrad_edu import Tensor
from tinygrad_edu.core import dispatch, methods
from tinygrad_edu.core.buffer import values_of
from tinygrad_edu.ops import CORE_OPS, TABLE

pytestmark = pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
STEP = 1e-6


def assert_like_numpy(f, arrays):
    """The same results, or an error of the same class."""
    tensors = [Tensor(x, x.dtype.kind == "f") for x in arrays]
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = results(f, arrays)
        except (ValueError, IndexError, TypeError, RuntimeError) as error:
            with pytest.raises(type(error).mro()[-4]):  # ValueError for AxisError, and so on
                f(*tensors)
            return
        got = [np.asarray(values_of(x)) for x in results(f, tensors)]
    for ours, theirs in zip(got, map(np.asarray, expected), strict=True):
        tolerance = 1e-12 if arrays[0].dtype == np.float64 else 1e-4
        assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


def assert_like_finite_differences(f, arrays, directions):
    def along(g):
        return lambda xs: sum(np.sum(a * b) for a, b in zip(g(xs), directions, strict=True))

    def difference(g):
        ends = [[x + h * d for x, d in zip(arrays, directions, strict=True)] for h in (STEP, -STEP)]
        return (g(ends[0]) - g(ends[1])) / (2 * STEP)

    loss = scalar_function(f)
    slope = along(tg.grad(loss))
    for exact, g in (slope, loss), (along(tg.grad(slope)), slope):
        assert_allclose(exact(arrays), difference(g), 1e-5, 1e-7 * (1 + abs(g(arrays))))


@pytest.mark.parametrize("call", CALLS)
@settings(max_examples=2, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32))
def test_a_call(call, seed):
    f, names = function_of(call)
    arrays = draw(names, seed)
    assert_like_numpy(f, draw(names, seed, np.float32))
    assert_like_numpy(f, arrays)
    assert_like_finite_differences(f, arrays, [x - 0.5 for x in draw(names, seed + 1)])


@pytest.mark.parametrize("call", CALLS)
def test_a_call_on_integers_and_on_other_shapes(call):
    """Most of these shapes are errors, which must be NumPy's."""
    f, names = function_of(call)
    arrays = draw(names, 0)
    assert_like_numpy(f, [np.asarray(x * 100).astype(int) for x in arrays])
    largest = np.argmax([x.size for x in arrays])
    for shape in (), (4,), (4, 4), (1, 1), (2, 4, 4):
        arrays[largest] = np.random.default_rng(0).uniform(0.2, 0.9, shape)
        assert_like_numpy(f, arrays)


def test_the_table_has_every_function(monkeypatch):
    reached = set()
    monkeypatch.setattr(methods, "find", lambda f: reached.add(f) or dispatch.find(f))
    for f, names in map(function_of, CALLS):
        f(*[Tensor(x) for x in draw(names, 0)])
    ufuncs = {op.forward for op in TABLE.values() if op not in CORE_OPS}
    expected = {*dispatch.TENSOR_ONLY, *(f for f in ufuncs if isinstance(f, np.ufunc))}
    assert {f for f in expected - reached if f.__name__ != "outer"} == set()
    assert len(reached) > 130
