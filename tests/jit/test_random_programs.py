"""Compiled against plain, on random programs over the whole op table."""

import numpy as np
from hypothesis import given, settings
from numpy.testing import assert_allclose

import tinygrad_edu as tg
from tinygrad_edu.check.properties import programs
from tinygrad_edu.ops import TABLE


def test_values_and_gradients_agree(jit):
    @settings(max_examples=100 if jit.keywords["backend"] == "numpy" else 10)
    @given(programs())
    def agree(program):
        function = program.function
        # TABLE loads ops on demand, so it is not on the allow-list. A dict is.
        used = {name: op for name, op in TABLE.items() if repr(name) in program.source}
        function.__globals__["TABLE"] = used
        plain = tg.value_and_grad(function, range(len(program.arrays)))
        compiled = jit(plain)
        for scale in 1, 1 + 1e-4:  # other values than those that were traced
            arrays = [x * scale for x in program.arrays]
            (value, grads), (expected, expected_grads) = compiled(*arrays), plain(*arrays)
            size = max(1, abs(expected), *(np.abs(g).max(initial=0) for g in expected_grads))
            for a, b in zip((value, *grads), (expected, *expected_grads), strict=True):
                assert_allclose(a, b, rtol=0, atol=1e-10 * size, strict=True)
        assert compiled.plain_calls == 0

    agree()
