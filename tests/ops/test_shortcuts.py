"""The quicker ways give what NumPy's usual way gives, on arrays large enough to take them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_edu.ops import shortcuts

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("shape", [(200, 3), (9, 20, 3), (2, 5, 20, 4)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_reduce(ufunc, keepdims, shape, order):
    x, last = np.asarray(RNG.normal(size=shape), order=order), len(shape) - 1
    for axis in 0, 1, -1, (last,), tuple(range(last)), (0, last), None:
        expected = ufunc.reduce(x, axis, keepdims=keepdims)
        assert_allclose(
            shortcuts.reduce(ufunc, x, axis, keepdims), expected, atol=1e-12, strict=True
        )


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_selection_at_special_values(dtype):
    x = RNG.choice([np.nan, np.inf, -np.inf, 0, 1.5, -2], size=(100, 200)).astype(dtype).T
    mask = RNG.random((3, 200, 100)) < 0.5
    assert_array_equal(shortcuts.zero_unless(mask, x), np.where(mask, x, 0), strict=True)
    assert_array_equal(shortcuts.at_least_zero(x), np.maximum(x, 0), strict=True)
