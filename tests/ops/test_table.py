"""Every op in the table, against finite differences. An op added to the table is tested too."""

import numpy as np
import pytest
from hypothesis import assume, given, settings

import tinygrad_edu as tg
from tinygrad_edu.check.properties import calls, check_op
from tinygrad_edu.ops import CORE_OPS, TABLE


@pytest.mark.parametrize("name", TABLE)
def test_op_to_second_order(name):
    """The ops outside the core get fewer examples here, and more in tests/numpy_functions."""
    check_op(TABLE[name], order=2, examples=20 if TABLE[name] in CORE_OPS else 6)


@pytest.mark.parametrize("name", TABLE)
def test_op_against_a_plain_central_difference(name):
    """An independent witness: it shares no arithmetic with the checker."""
    op, step = TABLE[name], 1e-6

    @settings(max_examples=8)
    @given(calls(op))
    def test(call):
        inputs, params = call
        assume(op.kink is None or np.all(op.kink(*inputs, **params) != 0))
        rng = np.random.default_rng(0)
        for i in [i for i in range(len(inputs)) if op.rule(i)]:

            def f(x, i=i):
                return op(*inputs[:i], x, *inputs[i + 1 :], **params)

            out, pullback = tg.vjp(f, inputs[i])
            upstream, direction = rng.normal(size=out.shape), rng.normal(size=inputs[i].shape)
            change = f(inputs[i] + step * direction) - f(inputs[i] - step * direction)
            expected = np.sum(upstream * change) / (2 * step)
            actual = np.sum(pullback(upstream) * direction)
            assert actual == pytest.approx(expected, rel=1e-4, abs=1e-7 * (1 + abs(out).max()))

    test()
