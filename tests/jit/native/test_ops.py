"""Each kind of op gives NumPy's values, shapes and types."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import tinygrad_edu as tg
from tinygrad_edu.core.functions import index
from tinygrad_edu.jit.native import loader
from tinygrad_edu.jit.native.vector_math import C_LIBRARY, FUNCTIONS
from tinygrad_edu.jit.tracer import PYTHON_OPS
from tinygrad_edu.ops import TABLE
from tinygrad_edu.ops.predicates import all_between, all_finite
from tinygrad_edu.ops.structure import Slot, scatter_add
from tinygrad_edu.ops.windows import first_max, overlap_add, windows

SPECIAL = np.array([np.nan, -np.inf, -800, -2.5, -1, -0.0, 0, 1e-310, 0.5, 1, 3, 800, np.inf])


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_elementwise_op_at_special_values(compiled, dtype):
    ops = [op for op in TABLE.values() if op.elementwise and op.name not in ("astype", "where")]
    grid = [x.ravel().astype(dtype) for x in np.meshgrid(SPECIAL, SPECIAL, SPECIAL[[0, 4, 9]])]
    predicates = [np.sign, np.floor, np.ceil, np.rint, np.isnan, np.isinf, np.isfinite]

    def f(*xs):
        a, b, c = xs
        powers = [a**n for n in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5)]
        logic = [np.where(a, b, 2), (a < b) & ~(b >= c), np.logical_or(a, b != c), a == 0.5]
        return [
            *(op(*xs[: len(op.vjps)]) for op in ops),
            *(p(a) for p in predicates),
            *powers,
            *logic,
        ]

    kernel = compiled(f, *grid)
    with np.errstate(all="ignore"):
        for i, (got, want) in enumerate(zip(kernel.run(*grid), f(*grid), strict=True)):
            if want.dtype != bool:  # NumPy's own versions differ on (-inf) ** 0.5
                unsettled = (grid[0] == -np.inf) & ((np.abs(grid[1]) == 0.5) | (i > len(ops)))
                got, want = got[~unsettled], want[~unsettled]
            np.testing.assert_allclose(
                got, want, 8 * np.finfo(dtype).eps, 1e-320, strict=True, err_msg=str(i)
            )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_common_ufuncs_stay_in_the_loops(agrees, dtype):
    ufuncs = [
        getattr(np, name, None) or getattr(special, name) for name in [*FUNCTIONS, *C_LIBRARY]
    ]
    ufuncs += [special.expit, np.fabs, np.square, np.isnan, np.less, np.logical_or, np.divide]
    x = np.array([np.nan, -np.inf, -1, -0.3, 0, 0.6, 2.5], dtype)
    tolerance = 8 * np.finfo(dtype).eps
    agrees(lambda *xs: [f(*xs[: f.nin]) for f in ufuncs], x, x[::-1].copy(), tolerance=tolerance)


def test_powers_at_the_ends_of_the_range(compiled):
    x = np.array([-np.inf, -0.0, 1e155])
    root, inverse_square = compiled(lambda x: [x**0.5, x**-2], x).run(x)
    assert np.isnan(root[0]) and np.signbit(root[1])
    np.testing.assert_allclose(inverse_square, [0, np.inf, 1e-310], 1e-12)


def test_arithmetic_is_rounded_as_numpy_rounds_it(agrees):
    agrees(
        lambda a, b: [a * 3 - b, a / 7 + a * b, (a + 1e16) - 1e16],
        np.full(20, 0.1),
        np.full(20, 0.1 * 3),
        tolerance=0,
    )


def test_types_promote_as_in_numpy(agrees):
    single, labels = normal(5, dtype=np.float32), np.array([0, 1, 200, 3, 255], np.uint8)
    big = np.array([2**62, -(2**63), 5, 0, -7])

    def f(single, labels, big, flags, weak, strong):
        return [
            *(single * weak, single * strong, single + labels, single == 0.1, single + big),
            *(labels / 255, labels > -1, labels.astype(np.float32), labels[::2], flags * 2.0),
            *(big * 4 + big, big + big > big, np.maximum(big, 1), big.max(), big.min(), big.sum()),
            *(flags.sum(), tg.mean(flags), np.all(flags), np.any(flags), np.zeros_like(single)),
        ]

    agrees(f, single, labels, big, big > 0, 0.1, np.float64(0.1), tolerance=1e-7)


def test_reductions_along_every_axis(agrees):
    x = normal(3, 20, 2)
    holed = np.where(x > 2, np.nan, x)
    axes = [None, 0, -2, (0, 2), ()]
    agrees(lambda x: [f(x, axis) for f in (tg.sum, tg.max, tg.logsumexp) for axis in axes], x)
    agrees(lambda x: [x.max(1), x.min(), x.min(0, keepdims=True), np.any(x > 0, axis=2)], holed)


def test_a_long_float32_sum_keeps_its_digits(compiled):
    x = np.full(4_000_000, 0.1, np.float32)
    total, squares = compiled(lambda x: [x.sum(), x @ x], x).run(x)
    assert total.dtype == squares.dtype == np.float32
    assert (total, squares) == pytest.approx((400_000, 40_000), rel=1e-6)


def test_views_and_joins(agrees):
    def f(x, y):
        z = x * 2
        return [
            *(x, x, z, z.T, z.reshape(4, 6), z.T.reshape(-1), z[::-1, 1:, ::2], z[1, 2, 3]),
            *(z[None, ..., 0] + 1, np.broadcast_to(y, (2, 4)).reshape(8), tg.prod(z, 1)),
            *(
                np.concatenate([z, x[:, :1]], 1),
                np.stack([y, y + 1, -y], 1),
                z + z[::-1],
                (z + 1)[0],
            ),
        ]

    agrees(f, normal(2, 3, 4), normal(4))


def test_a_square_array_meets_its_own_transpose(agrees):
    def f(x):
        z = np.tanh(x)
        return [z + z.T, z - z.sum(0), z - z.sum(1), z - z.sum(1, keepdims=True), z @ z]

    agrees(f, normal(5, 5))


@pytest.mark.parametrize(
    "shapes",
    [
        [((7,), (7,)), ((7,), (7, 3)), ((3, 7), (7,)), ((5, 1), (1, 4)), ((2, 1, 3, 4), (5, 4, 2))],
        [((601, 11), (11, 3)), ((3, 601), (601, 2)), ((601, 21), (21,)), ((4,), (2, 4, 3))],
        [((23, 9), (9, 37)), ((2, 9, 17), (17, 33)), ((40, 2, 3), (40, 3, 2)), ((3, 5), (5, 530))],
    ],
)
@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 32), (32, 16), (64, 32)])
def test_matrix_products(agrees, monkeypatch, shapes, vector_bytes, registers):
    monkeypatch.setattr(loader, "VECTOR_BYTES", vector_bytes)
    monkeypatch.setattr(loader, "REGISTERS", registers)
    arrays = [normal(*shape) for pair in shapes for shape in pair]
    agrees(lambda *xs: [(a + 1) @ b for a, b in zip(xs[::2], xs[1::2], strict=True)], *arrays)


def test_large_products_go_to_blas_in_any_layout(agrees):
    def f(a, b, batch):
        return [np.tanh((a + 1) @ b), b.T @ np.exp(a).T, batch @ b[:, ::-1] + 1]

    agrees(f, normal(290, 170), normal(170, 190), normal(2, 150, 170), native=False)


def test_indexing_by_arrays_and_its_gradient(agrees):
    def f(x, i, j, k):
        everything = slice(None)
        keys = [(i,), (everything, j), (i, everything, j), (1, everything, j), (..., i, 2), (k,)]
        keys += [(None, i, j), (j, ..., i, everything), (slice(None, None, -1), 1)]
        picked = [index(x, key) for key in keys]
        for key, values in zip(keys, picked[:], strict=True):
            arrays = [part for part in key if hasattr(part, "shape")]
            slots = tuple(Slot.ARRAY if hasattr(part, "shape") else part for part in key)
            picked.append(scatter_add(values, *arrays, key=slots, shape=x.shape))
        return picked

    agrees(f, normal(3, 4, 5), np.array([[2], [-3]]), np.array([0, -1, 0], np.int32), np.array(1))


@pytest.mark.parametrize("pick", [lambda x, i: x[i], lambda x, i: x[np.arange(3), i]])
def test_an_index_out_of_range_fails_the_step(compiled, pick):
    x, good = normal(3, 3), np.array([2, -3, -1])
    gather = compiled(lambda x, i: [pick(x, i)], x, good)
    scatter = compiled(
        lambda x, i: [scatter_add(x[0], np.arange(3), i, key=(Slot.ARRAY,) * 2, shape=(4, 3))],
        x,
        good,
    )
    np.testing.assert_array_equal(gather.run(x, good)[0], pick(x, good))
    assert scatter.run(x, good)[0][1, 0] == x[0, 1]
    for bad in (3, -4, 2**63 - 1, -(2**63)):
        assert gather.run(x, np.array([0, bad, 1])) is None
        assert scatter.run(x, np.array([0, bad, 1])) is None


def test_sliding_windows_and_their_gradient(agrees):
    def f(image, line):
        results = []
        for x, size, stride, dilation in [
            (image, (3, 2), (1, 2), (2, 1)),
            (image, (2, 2), (2, 2), (1, 1)),  # these cover each element once
            (line, (5,), (1,), (1,)),  # these overlap within one vector
        ]:
            parts = windows(np.tanh(x), size=size, stride=stride, dilation=dilation)
            added = overlap_add(parts * 2, shape=x.shape, stride=stride, dilation=dilation)
            results += [parts, first_max(parts), added + x]
        return results

    agrees(f, normal(8, 6, 5), normal(601))


def test_inputs_of_any_layout(compiled):
    x = normal(6, 4)
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(float).reshape(6, 4)
    unaligned[...] = x
    layouts = [x, np.asfortranarray(x), normal(12, 8)[::-2, ::2], np.broadcast_to(x[0], (6, 4))]
    for traced in layouts[:2]:
        kernel = compiled(lambda x: [x * np.arange(4.0), x], traced)
        for given in (*layouts, unaligned):
            np.testing.assert_array_equal(kernel.run(given), [given * np.arange(4.0), given])


def test_what_has_no_loops_is_left_to_numpy(agrees):
    own = tg.Op("exp", lambda x, by: np.cumsum(x, 0) * by, vjps=None)  # a familiar name, too
    same = tg.Op("same", lambda x: x, vjps=None)

    def f(x, half, empty):
        z = x * 2
        return [
            *(own(z.T, by=3) + 1, same(z), same(x), z, np.argmax(z, axis=1) + 1, z[x > 0] * 2),
            *(fresh := np.argsort(z), fresh, same(fresh), fresh[::-1]),
            *(half * 2, half, (half + 1).astype(np.float64) + x[0], empty + 1, empty.sum() + z),
            *(z.astype(np.int64), np.arctan(z.sum()) * 2, np.sin(np.broadcast_to(z, (99, 4, 3)))),
        ]

    agrees(f, normal(4, 3), normal(3, dtype=np.float16), np.zeros((0, 3)), native=False)


def test_new_built_in_ops_need_no_word_in_the_back_end(agrees, compiled, monkeypatch):
    def built_in(name, forward, **facts):
        monkeypatch.setitem(TABLE, name, tg.Op(name, forward, vjps=None, **facts))
        return TABLE[name]

    frames = built_in("frames", lambda x: sliding_window_view(x, 3, 0), view=True)
    swish = built_in("swish", lambda x: x * tg.sigmoid(x), elementwise=True)
    backwards = built_in("backwards", lambda x: np.asarray(x)[::-1])  # a view, though unstated
    branchy = built_in("branchy", lambda x: x if x.sum() > 0 else -x)

    def f(x):
        framed = frames(np.exp(x)[::2])
        return [framed, framed @ framed.T, framed.T @ framed, swish(x), tg.norm(x * 1e200)]

    x = normal(41)
    agrees(f, x)
    agrees(lambda x: [backwards(x), np.exp(backwards(x)), backwards(x * 2), x], x, native=False)
    np.testing.assert_array_equal(x, normal(41))
    kernel = compiled(lambda x: [branchy(x)], abs(x))
    np.testing.assert_array_equal(kernel.run(-abs(x))[0], abs(x))


def test_a_numpy_result_of_another_shape_fails_the_step(compiled):
    kernel = compiled(lambda x: [x[x > 0] * 2], np.array([1.0, 2.0, -1.0]))
    assert kernel.run(np.array([-1.0, 3.0, 4.0]))[0].tolist() == [6, 8]
    assert kernel.run(np.array([-1.0, -3.0, 4.0])) is None


def test_checks(compiled):
    x = np.linspace(0, 1, 700)
    kernel = compiled(
        lambda x, y: [x + y], x, x, checks=lambda x, y: [all_finite(x * 2), all_between(y, 0, 1)]
    )
    assert kernel.run(x, x) is not None
    for where in (0, 699):
        for big, outside in [(1e308, 1.01), (np.nan, np.nan), (-np.inf, -1e-300)]:
            assert kernel.run(np.where(np.arange(700) == where, big, x), x) is None
            assert kernel.run(x, np.where(np.arange(700) == where, outside, x)) is None


def test_python_numbers_stay_pythons(compiled):
    add, divide, power, times = map(PYTHON_OPS.get, ("add", "divide", "power", "multiply"))

    def f(n, a, b):
        return [add(n, 1), divide(1, n), power(a, b), times(n, n), PYTHON_OPS["less"](n, a)]

    kernel = compiled(f, 3, 2.0, 0.5)
    for arguments in [(3, 2.0, 0.5), (-7, -2.0, 3.0)]:
        assert repr(kernel.run(*arguments)) == repr(tuple(f(*arguments)))
    # Division by zero, a complex number, an overflow, and integers that would be rounded or lost.
    for arguments in [
        (0, 2.0, 1.0),
        (1, -2.0, 0.5),
        (1, 9.0, 999.0),
        (2**53 + 1, 1.0, 1.0),
        (2**70, 1.0, 1.0),
    ]:
        assert kernel.run(*arguments) is None
