"""Every op in the table through explain, derive and both back ends of jit, small and large.

Compiled code reuses the memory of large arrays, so an op that may return a view, and does not say
so, would have the caller's array overwritten.
"""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_edu as tg
from docs.op_table import examples
from tinygrad_edu import Tensor
from tinygrad_edu.check.properties.calls import domain_of
from tinygrad_edu.jit import jit
from tinygrad_edu.ops import TABLE
from tinygrad_edu.study import derive, explain

LARGE = 5000  # elements


def enlarged(op, shapes, params):
    """The example's shapes and keywords, grown until the first input is large."""

    def grown(shape):
        return (shape[0] * LARGE // 2, *shape[1:])

    if op.name == "convolve":
        return [(LARGE,), (7,)], params
    if op.name == "einsum" or op.shapes == "matmul":
        return [(71, 71)] * 2, params
    if op.name == "overlap_add":
        return [(*shapes[0][:-1], LARGE)], params | {"shape": (*params["shape"][:-1], LARGE)}
    if op.shapes in ("index", "scatter"):
        wide = {"shape": (params["shape"][0], LARGE)} if "shape" in params else {}
        return [(2, LARGE), shapes[1]], params | wide
    if op.shapes in ("reshape", "broadcast_to"):
        return [grown(shapes[0])], {"shape": (-1,) if op.view else (2, *grown(shapes[0]))}
    if re.match(r"[(\[]", str(op.shapes)) and not {"axis", "size"} & set(
        params
    ):  # a stack of matrices
        return [(LARGE // 2, *shape) for shape in shapes], params
    return [grown(shape) for shape in shapes], params


def call_of(op, large, seed):
    """The op as a function of its float inputs, and values for those."""
    inputs, params = examples(op)[0]
    shapes = [x.shape for x in inputs]
    if large:
        shapes, params = enlarged(op, shapes, params)
    rng, arrays = np.random.default_rng(seed), {}
    for i, (x, shape) in enumerate(zip(inputs, shapes, strict=True)):
        if x.dtype.kind == "f":
            arrays[i] = max(domain_of(op, i).low, 0) + rng.uniform(0.1, 0.9, shape)
            if not op.elementwise and len(shape) > 1:  # far from singular, with eigenvalues apart
                arrays[i] += np.eye(*shape[-2:]) * (2 + 3 * (np.arange(shape[-1]) % 2))
    constants = [np.resize(x, shape) for x, shape in zip(inputs, shapes, strict=True)]

    def loss(*floats):
        given = dict(zip(arrays, floats, strict=True))
        out = op(*[given.get(i, x) for i, x in enumerate(constants)], **params)
        return np.sum(np.sin(out))

    return loss, list(arrays.values())


def gradient_of(loss, arrays):
    return tg.value_and_grad(loss, tuple(range(len(arrays))))


def assert_close(got, expected):
    for a, b in zip(got, expected, strict=True):
        assert_allclose(a, b, 1e-9, 1e-11, strict=True)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", TABLE)
def test_explain_and_derive(name, large):
    loss, arrays = call_of(TABLE[name], large, seed=0)
    assert not large or arrays[0].size >= LARGE
    leaves = [Tensor(x, True, name=f"x{i}") for i, x in enumerate(arrays)]
    recorded = loss(*leaves)
    steps = explain(recorded)
    assert len(steps) == 3 and ".vjps[" not in steps[0].contributions[0].rule
    sent = [x.value for x in steps[-1].contributions]
    assert_close(sent, gradient_of(loss, arrays)(*arrays)[1])

    derivation, namespace = derive(recorded, leaves), {}
    exec(derivation.source, namespace)
    others = call_of(TABLE[name], large, seed=1)[1]
    given = {f"x{i}": x.copy() for i, x in enumerate(others)}
    arguments = {key: given.get(key, x) for key, x in derivation.arguments.items()}
    derived = namespace[derivation.function.__name__](**arguments)
    expected = gradient_of(loss, others)(*others)[1]
    assert_close(derived if type(derived) is tuple else [derived], expected)
    assert_close(given.values(), others)


# Native code takes a while to compile, so one function holds several ops.
GROUPS = [list(TABLE)[i : i + 15] for i in range(0, len(TABLE), 15)]


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("names", GROUPS, ids=lambda names: f"{names[0]}-{names[-1]}")
def test_jit(names, backend, large):
    if backend == "numba":
        pytest.importorskip("llvmlite")
    gradients = [gradient_of(*call_of(TABLE[name], large, 0)) for name in names]

    def everything(arguments):
        return [gradient(*arrays) for gradient, arrays in zip(gradients, arguments, strict=True)]

    compiled = jit(everything, backend)
    for seed in 0, 0, 1:
        arguments = [call_of(TABLE[name], large, seed)[1] for name in names]
        copies = [[x.copy() for x in arrays] for arrays in arguments]
        results = zip(
            names, compiled(arguments), everything(copies), arguments, copies, strict=True
        )
        for name, got, expected, used, unused in results:
            for a, b in zip([got[0], *got[1]], [expected[0], *expected[1]], strict=True):
                assert_allclose(a, b, 1e-9, 1e-11, strict=True, err_msg=name)
            for a, b in zip(used, unused, strict=True):
                assert_array_equal(a, b, f"{name} overwrote its input")
    assert compiled.plain_calls == 0
