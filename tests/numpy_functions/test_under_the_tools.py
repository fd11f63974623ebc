"""Every call in the table under explain, derive and jit, recorded at one point and run at another.

A sort or a median chooses other positions at the second point.
"""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_edu as tg
from tests.numpy_functions.calls import CALLS, draw, function_of, results
from tinygrad_edu import Tensor
from tinygrad_edu.core.origin import calls_of
from tinygrad_edu.jit import jit
from tinygrad_edu.study import derive, explain

pytestmark = pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")


@pytest.mark.parametrize("call", CALLS)
def test_a_call(call):
    f, names = function_of(call)
    here, there = draw(names, 1), draw(names, 2)
    weights = [np.cos(np.arange(np.size(y))).reshape(np.shape(y)) for y in results(f, here)]

    def loss(*arrays):
        return sum(np.sum(y * w) for y, w in zip(results(f, arrays), weights, strict=True))

    gradient = tg.grad(loss, range(len(names)))
    leaves = [Tensor(x, True, name=name) for x, name in zip(here, names, strict=True)]
    recorded = loss(*leaves)

    written = re.findall(r"(\w+)\(", call)
    for y in results(f, leaves):
        if isinstance(y, Tensor) and y.op and len(written) == 1 and call.endswith(")"):
            shown = [*(x.name for x in calls_of(y.origin)), y.op.name][0]
            assert shown in written or shown in ("gather", "sum", "mean", "reshape", "where")
    assert "Gradients of the leaves" in str(explain(recorded))

    reached = [x for x, g in zip(leaves, gradient(*here), strict=True) if g.any()] or leaves
    derivation, namespace = derive(recorded, reached), {}
    exec(derivation.source, namespace)
    given = dict(zip(names, there, strict=True))
    arguments = {key: given.get(key, x) for key, x in derivation.arguments.items()}
    expected = dict(zip(names, gradient(*there), strict=True))
    derived = namespace[derivation.function.__name__](**arguments)
    for x, got in zip(reached, derived if type(derived) is tuple else [derived], strict=True):
        assert_allclose(got, expected[x.name], 1e-9, 1e-12)


@pytest.mark.parametrize("call", CALLS)
def test_a_compiled_call(call):
    f, names = function_of(call)
    here, there = draw(names, 1), draw(names, 2)

    def loss(*arrays):
        return sum([np.sum(np.sin(y)) for y in leaves(f(*arrays))])

    gradient = tg.grad(loss, tuple(range(len(names))))
    compiled = jit(gradient)
    for arrays in here, here, there:
        for got, expected in zip(compiled(*arrays), gradient(*arrays), strict=True):
            assert_allclose(got, expected, 1e-9, 1e-12)
    assert compiled.plain_calls == 0


def leaves(y):
    return [part for x in y for part in leaves(x)] if isinstance(y, tuple | list) else [y]
