"""Mutation and aliasing."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_edu as tg
from tinygrad_edu import GradientError, Tensor, nn, no_grad, optim


def T(values):
    return Tensor(values, requires_grad=True)


def test_operands_and_indices_count_as_they_were_recorded():
    x, scale, index, constant = T([1, 2, 3]), np.array([5.0, 7.0]), np.array([0, 1]), Tensor(2.0)
    borrowed = constant.data
    y = (x[index] * scale * constant).sum()
    scale[:], index[:], borrowed[...] = 0, 2, 0
    y.backward()
    assert_array_equal(x.grad, [10, 14, 0])


def test_the_constructor_and_the_readers_copy():
    source = np.array([1.0, 2.0])
    x = T(source)
    source[:] = 0
    x.numpy()[:] = 0
    x.detach().data[:] = 0
    assert_array_equal(x.data, [1, 2])


def test_a_view_of_a_lent_tensor_is_not_disturbed():
    c, w = Tensor([1.0, 2.0]), T([1, 1])
    borrowed = c.data
    y = (c.reshape(1, 2) * w).sum()
    borrowed[:] = 0
    y.backward()
    assert_array_equal(w.grad, [1, 2])


def through_data(w):
    w.data += 1


def through_no_grad(w):
    with no_grad():
        w += 1


def through_a_step(w):
    w.grad = 1.0
    optim.SGD([w], lr=1).step()
    w.grad = None


@pytest.mark.parametrize("lent", [False, True])
@pytest.mark.parametrize("change", [through_data, through_no_grad, through_a_step])
def test_a_changed_leaf_is_named(change, lent):
    w = T([3])
    if lent:
        assert w.data == 3
    y = w * w
    change(w)
    with pytest.raises(GradientError, match="`w` has changed since `y` was computed"):
        y.backward()
    assert w.grad is None


def test_a_changed_intermediate_is_named():
    h = T([3]) * 2
    h.data += 1
    with pytest.raises(GradientError, match="`h` has changed"):
        (h * h).backward()


def test_reading_data_is_no_change():
    w = T([3, np.nan])
    y = w[0] * w[0]
    assert w.data[0] == 3
    y.backward()
    assert_array_equal(w.grad, [6, 0])


def test_both_hand_written_updates_keep_the_leaf():
    w = original = T([1, 2])
    (w * w).sum().backward()
    with no_grad():
        w -= 0.1 * w.grad
    borrowed = w.data
    w.data -= 0.1 * w.grad
    with no_grad():
        w *= 10
    assert w is original and w.is_leaf and w.requires_grad
    assert_allclose(borrowed, [6, 12])


def test_everyday_habits():
    p = Tensor([1, 2])
    p.requires_grad = True
    p.data[1] += 0.5
    (p * p).sum().backward()
    assert_array_equal(p.grad, [2, 5])
    p.grad = 0.0
    assert_array_equal(p.grad, [0, 0])
    p.grad = None
    assert p.grad is None
    assert not no_grad()(lambda: p * 2)().requires_grad
    with no_grad():
        p[0] = 7
        p[1] -= 0.5
    assert_array_equal(p.data, [7, 2])


def test_shapes_of_data_and_grad_are_kept():
    p = T([1, 2])
    with pytest.raises(ValueError, match="shape"):
        p.grad = np.ones(3)
    with pytest.raises(ValueError, match="shape"):
        p.data = np.ones(3)
    with no_grad(), pytest.raises(ValueError, match="shape"):
        p += np.ones((2, 2))


@pytest.mark.parametrize("start", [int, Tensor, lambda zero: Tensor(0.0)])
def test_a_running_total_keeps_the_graph(start):
    x, total = T(2), start(0)
    for _ in range(3):
        total += x * x
    total.backward()
    assert x.grad == 12


def test_writing_into_a_graph_points_to_where():
    x = T([1, 2])
    for target, value in [(x, 1), (x * 2, 1), (Tensor([0.0, 0.0]), x[0])]:
        with pytest.raises(GradientError, match="where"):
            target[0] = value
    with pytest.raises(GradientError, match="no_grad"):
        x += 1


def test_a_write_to_a_view_reaches_the_whole():
    def edit(w):
        w[0][1] = 5
        w[1] -= 1
        for row in w:
            row *= 2
        column = w.T[0]
        column += 10
        return w

    w = T(np.zeros((2, 2)))
    with no_grad():
        edit(w)
    assert_array_equal(w.numpy(), edit(np.zeros((2, 2))))
    w.reshape(-1).data[0] = 7
    assert w[0, 0] == 7


def test_a_view_of_a_tensor_that_moved_on_cannot_be_written():
    w = Tensor(np.zeros((2, 2)))
    row = w[0]
    w += 1
    with pytest.raises(GradientError, match="index that tensor again"):
        row += 1
    assert row.data.tolist() == [0, 0] and w.data.tolist() == [[1, 1], [1, 1]]


def test_a_moving_average_is_updated_outside_no_grad_too():
    averages = [Tensor([10.0])]
    for average in averages:
        average *= 0.9
        average += 0.1 * T([20])
    assert averages[0].item() == 11


def test_leaves_own_their_gradients():
    a, b = T([[1, 2]]), T([[3, 4]])
    y = (a.reshape(-1) + b.reshape(-1)).sum()
    y.backward()
    y.backward()
    a.grad += 1
    assert_array_equal(a.grad, [[3, 3]])
    assert_array_equal(b.grad, [[2, 2]])


@pytest.mark.parametrize("f", [lambda x: x.flatten(), lambda x: x.prod(0), lambda x: x.clip()])
@pytest.mark.parametrize("dtype", [int, float])
def test_what_numpy_copies_is_no_view(f, dtype):
    x = Tensor([[1, 2]], dtype=dtype)
    y = f(x)
    y += 10
    assert x.tolist() == [[1, 2]]


def test_an_update_of_a_recorded_slice_is_not_lost_silently():
    row = T([[1, 2]])[0]
    with no_grad(), pytest.raises(GradientError, match=r"\.data"):
        row -= 1


def each_element(w):
    for p in w:
        p -= 1


def each_elements_data(w):
    for i in range(len(w)):
        w[i].data -= 1


def each_element_rebound(w):
    for p in w:
        p.data = p.numpy() - 1


@pytest.mark.parametrize("write", [each_element, each_elements_data, each_element_rebound])
@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_a_write_to_an_element_of_a_parameter_reaches_it(write, shape):
    w = T(np.reshape([1, 2], shape))
    with no_grad():
        write(w)
    assert w.numpy().ravel().tolist() == [0, 1]


def test_an_element_of_a_constant_is_a_copy_as_in_numpy():
    x = Tensor([1.0, 2.0])
    total = x[0]
    total += x[1]
    assert (total.item(), x.tolist()) == (3, [1, 2])


def test_an_update_under_no_grad_keeps_a_results_graph():
    a, scale = T(3), T(0.5)
    h = a * 2
    with no_grad():
        h *= scale
    (h * h).backward()
    assert (a.grad, scale.grad) == (6, None)


def test_setting_data_cannot_cut_a_graph():
    layer = nn.Linear(1, 1, bias=False)
    before = layer.weight.numpy()
    for put in (
        lambda w: setattr(layer.weight, "data", w),
        lambda w: layer.load_state_dict({"weight": w}),
    ):
        with pytest.raises(GradientError, match="would cut its graph"):
            tg.grad(lambda w, put=put: put(w) or (layer([[1.0]]) ** 2).sum())([[3.0]])
    assert_array_equal(layer.weight.numpy(), before)
    layer.weight.data = layer.weight * 0
    assert layer.weight.item() == 0


def test_a_long_chain_of_views():
    whole = x = Tensor(np.zeros(2001))
    for _ in range(2000):
        x = x[1:]
    x[0] = 5
    assert whole.tolist()[-2:] == [0, 5]


def peak_bytes(f):
    tracemalloc.start()
    try:
        f()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("keeps_the_array", [False, True])
def test_a_written_table_is_not_copied_at_each_use(keeps_the_array):
    table = T(np.ones((2000, 64)))
    kept = table.data if keeps_the_array else None
    table.data[0] = 2
    peak = peak_bytes(lambda: sum(table[i].sum() for i in range(100)).backward())
    assert peak < 4 * table.size * 8 and table.grad.sum() == 6400
    assert kept is None or kept is table.data


@pytest.mark.parametrize("hold", [lambda a: a, lambda a: a[:1], memoryview])
def test_a_lent_array_that_is_still_held_stays_live(hold):
    x, w = Tensor([0.0, 1.0]), T([1, 1])
    held = hold(x.data)
    first = (x * w).sum()
    held[0] = -0.0
    assert np.signbit((x * 1).numpy()[0])
    held[0] = 7.0
    (first + (x * w).sum()).backward()
    assert_array_equal(w.grad, [7, 2])


def test_a_table_whose_data_was_read_is_not_compared_at_each_use(monkeypatch):
    comparisons, equal = [], np.array_equal
    monkeypatch.setattr(np, "array_equal", lambda *a, **k: comparisons.append(1) or equal(*a, **k))
    w = T(np.ones((50, 2)))
    h = w * 2
    assert h.data.sum() == 200
    y = sum(h[i].sum() + w[i].sum() for i in range(50))
    assert w.data.sum() == 100
    y.backward()
    assert len(comparisons) == 2 and w.grad.sum() == 300


def test_adding_a_result_into_a_part_of_a_constant_changes_nothing():
    x = Tensor(np.zeros((2, 2)))
    for key in 0, (0, 0):
        with pytest.raises(GradientError, match="cut the graph"):
            x[key] += T(1) * 2
    assert not x.any()


def test_a_written_slice_cannot_be_written_after_its_source_is_replaced():
    w = Tensor(np.zeros((2, 2)))
    row = w[0]
    row[0] = 1
    w.data = np.full((2, 2), 5.0)
    with pytest.raises(GradientError, match="index that tensor again"):
        row[1] = 2
    assert row.tolist() == [1, 0] and (w == 5).all()


def test_whole_division_in_place_reaches_the_leaf():
    w = original = T([5, 7])
    with no_grad():
        w %= 3
        w //= 2
    assert w is original and w.tolist() == [1, 0]
