"""The layers, against PyTorch and against finite differences."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tinygrad_edu as tg
from tinygrad_edu import GradientError, Tensor, nn, optim
from tinygrad_edu.check import gradcheck
from tinygrad_edu.jit import jit
from tinygrad_edu.study import derive

# A layer's name, its arguments, its keywords and the shape of an input.
LAYERS = [
    ("Conv2d", (2, 3, 3), {}, (2, 2, 5, 4)),
    ("Conv2d", (2, 3, (2, 3), (2, 1), (1, 2), (1, 2)), {"bias": False}, (2, 2, 5, 4)),
    ("Conv2d", (1, 2, (2, 4)), {"padding": "same", "dilation": (3, 1)}, (1, 3, 4)),
    ("Conv2d", (2, 1, 1, 3, "valid"), {}, (1, 2, 5, 4)),
    ("Conv2d", (1, 1, 2, (2,), np.array([1, 0])), {}, (1, 1, 3, 4)),
    ("MaxPool2d", (2,), {}, (2, 2, 5, 4)),
    ("MaxPool2d", ((3, 2), 1, 1, (1, 2)), {}, (2, 4, 4)),
    ("AvgPool2d", (2,), {}, (2, 2, 5, 4)),
    ("AvgPool2d", (3, (2, 1), 1), {}, (1, 4, 4)),
    ("Flatten", (), {}, (2, 3, 2)),
    ("Flatten", (0, -2), {}, (2, 3, 2)),
    ("BatchNorm1d", (3,), {}, (4, 3)),
    ("BatchNorm1d", (2, 0.1, None, False), {}, (3, 2, 2)),
    ("BatchNorm1d", (2,), {"track_running_stats": False}, (4, 2)),
    ("BatchNorm2d", (2,), {"momentum": 0.3}, (2, 2, 2, 3)),
    ("LayerNorm", (4,), {}, (2, 2, 4)),
    ("LayerNorm", ([2, 3], 0.1), {"bias": False}, (2, 2, 3)),
    ("LayerNorm", (3,), {"elementwise_affine": False}, (3,)),
    ("GELU", (), {}, (2, 3)),
    ("GELU", ("tanh",), {}, (2, 3)),
    ("LeakyReLU", (), {}, (2, 3)),
    ("RNNCell", (3, 2), {}, (2, 3)),
    ("RNNCell", (3, 2, False, "relu"), {}, (3,)),
    ("LSTMCell", (3, 2), {}, (2, 3)),
    ("LSTMCell", (3, 2, False), {}, (3,)),
]
each_layer = pytest.mark.parametrize(("name", "args", "keywords", "shape"), LAYERS)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def random_layer(name, args, keywords, rng):
    layer = getattr(nn, name)(*args, **keywords)
    for p in layer.parameters():
        p.data = rng.normal(size=p.shape)
    return layer


def run(layer, x):
    """The layer's result. A cell takes two steps, so that its state is used."""
    if "Cell" not in type(layer).__name__:
        return layer(x)
    state = layer(x, layer(x * 0.5))
    return state[0] + 2 * state[1] if isinstance(state, tuple) else state


def assert_like_torch(torch, ours, theirs, *arrays):
    """The same result, and the same gradient for each array of floats."""
    mine = [Tensor(x, x.dtype.kind == "f") for x in arrays]
    others = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    result, expected = ours(*mine), theirs(*others)
    assert_allclose(result.numpy(), expected.detach().numpy(), atol=1e-12, strict=True)
    upstream = np.random.default_rng(1).normal(size=result.shape)
    result.backward(upstream)
    expected.backward(torch.tensor(upstream))
    for x, other in zip(mine, others, strict=True):
        if x.requires_grad:
            assert_allclose(x.grad, other.grad.numpy(), atol=1e-11)


@each_layer
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_layer_trains_and_predicts_as_in_pytorch(torch, name, args, keywords, shape):
    rng = np.random.default_rng(0)
    ours, theirs = (
        random_layer(name, args, keywords, rng),
        getattr(torch.nn, name)(*args, **keywords),
    )
    theirs.double().load_state_dict({k: torch.tensor(x) for k, x in ours.state_dict().items()})
    for training in True, True, False:
        ours.train(training), theirs.train(training)
        x = rng.normal(size=shape)
        assert_like_torch(torch, lambda x: run(ours, x), lambda x: run(theirs, x), x)
    for path, p in ours.named_parameters():
        assert_allclose(p.grad, theirs.get_parameter(path).grad.numpy(), atol=1e-11)
    for path, values in ours.state_dict().items():
        assert_allclose(values, theirs.state_dict()[path].numpy(), atol=1e-12, strict=True)


@each_layer
def test_a_layer_to_second_order(name, args, keywords, shape):
    rng = np.random.default_rng(0)
    layer = random_layer(name, args, keywords, rng)
    assert gradcheck(lambda x, layer: run(layer, x), rng.normal(size=shape), layer, order=2)


@each_layer
def test_a_layer_keeps_float32(name, args, keywords, shape):
    takes_dtype = name.startswith(("Conv", "Batch", "Layer")) or name.endswith("Cell")
    layer = getattr(nn, name)(*args, **keywords, **({"dtype": np.float32} if takes_dtype else {}))
    for training in True, False:
        assert run(layer.train(training), Tensor(np.ones(shape, np.float32))).dtype == np.float32


@pytest.mark.parametrize("shape", [(1, 1, 4, 4), (4, 2, 24, 24)])
def test_tied_maxima_go_to_the_first_as_in_pytorch(torch, shape):
    x = np.random.default_rng(0).integers(2, size=shape) - 1.0
    theirs = torch.nn.functional.max_pool2d
    assert_like_torch(torch, lambda x: nn.max_pool2d(x, 3, 2, 1), lambda x: theirs(x, 3, 2, 1), x)


def test_a_convolution_of_bytes_does_not_wrap_around():
    image, kernel = np.full((1, 2, 2), 200, np.uint8), np.full((1, 1, 2, 2), 2, np.uint8)
    assert nn.conv2d(image, kernel).item() == 1600
    assert nn.conv2d(image > 0, kernel > 0).item() == 4


@pytest.mark.parametrize(("dtype", "scale"), [("f2", 2.0**9), ("f4", 2.0**70), ("f8", 2.0**600)])
def test_normalisation_where_the_squares_overflow(dtype, scale):
    values, upstream = np.array([1.0, 2.0, 4.0]), [1.0, 0.0, -2.0]
    small, large = Tensor(values, True), Tensor(values * scale, True, dtype)
    expected, result = nn.layer_norm(small, 3, eps=0), nn.layer_norm(large, 3, eps=np.float64(1e-5))
    expected.backward(upstream)
    result.backward(upstream)
    tolerance = 50 * np.finfo(dtype).eps
    assert result.dtype == dtype
    assert_allclose(result.numpy(), expected.numpy(), tolerance)
    assert_allclose(large.grad * scale, small.grad, atol=tolerance / 4)


@pytest.mark.parametrize("backend", [None, "numpy", "numba"])
def test_a_batch_with_a_nan_leaves_the_running_statistics(backend):
    layer = nn.BatchNorm1d(1, momentum=None)
    forward = jit(layer, backend=backend) if backend else layer
    for last in 3.0, np.nan, 3.0:
        assert np.isnan(forward(np.array([[1.0], [last]])).numpy()).all() == np.isnan(last)
    assert (layer.running_mean, layer.running_var, layer.num_batches_tracked) == (2, 2, 2)


@pytest.mark.parametrize("padding_idx", [None, -1])
def test_embedding(torch, padding_idx):
    ours, theirs = nn.Embedding(4, 3, padding_idx), torch.nn.Embedding(4, 3, padding_idx).double()
    theirs.weight.data = torch.tensor(ours.weight.numpy())
    assert_like_torch(torch, ours, theirs, np.array([[0, 3], [3, 1]]))
    assert_allclose(ours.weight.grad, theirs.weight.grad.numpy())
    assert ours.weight.numpy()[3].any() == (padding_idx is None)


MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)
ATTENTION = [
    ([], {}),
    ([], {"is_causal": True, "scale": 0.3}),
    ([MASK], {}),
    ([np.where(MASK, np.arange(4.0), -np.inf)[None]], {}),
]


def attention_inputs():
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in [(2, 3, 2), (2, 4, 2), (2, 4, 3)]]


@pytest.mark.parametrize(("mask", "options"), ATTENTION)
def test_attention_as_in_pytorch(torch, mask, options):
    assert_like_torch(
        torch,
        lambda *args: nn.scaled_dot_product_attention(*args, **options),
        lambda *args: torch.nn.functional.scaled_dot_product_attention(*args, **options),
        *attention_inputs(),
        *mask,
    )


@pytest.mark.parametrize(("mask", "options"), ATTENTION)
def test_attention_to_second_order(mask, options):
    def attend(q, k, v):
        return nn.scaled_dot_product_attention(q, k, v, *mask, **options)

    assert gradcheck(attend, *attention_inputs(), order=2)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("labels", "ignored"), [([0, -100, 2], -100), ([1, 0, 1], 1), ([0, 7, 1], 7)]
)
def test_ignored_labels(torch, labels, ignored, reduction):
    options = {"ignore_index": ignored, "reduction": reduction}
    assert_like_torch(
        torch,
        lambda *args: nn.cross_entropy(*args, **options),
        lambda *args: torch.nn.functional.cross_entropy(*args, **options),
        np.random.default_rng(0).normal(size=(3, 3)),
        np.array(labels),
    )


@pytest.mark.parametrize(("limit", "order"), [(1, 2), (100, 2), (1, 1), (1, np.inf)])
def test_clipping_as_in_pytorch(torch, limit, order):
    grads = [np.array([3.0, -4.0]), np.array(12.0)]
    ours, theirs = [Tensor(g, True) for g in grads], [torch.tensor(g) for g in grads]
    for p, other, g in zip(ours, theirs, grads, strict=True):
        p.grad, other.grad = g, torch.tensor(g)
    length = optim.clip_grad_norm_([*ours, Tensor(1.0, True)], limit, order)
    assert length == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, limit, order).item())
    for p, other in zip(ours, theirs, strict=True):
        assert_allclose(p.grad, other.grad.numpy(), rtol=1e-14, strict=True)


def test_clipping_survives_huge_gradients_and_refuses_infinite_ones():
    w = Tensor([0, 0], True, np.float32)
    w.grad = [3e30, 4e30]
    optim.clip_grad_norm_(w, 1)
    assert_allclose(w.grad, [0.6, 0.8], rtol=1e-6)
    w.grad = [np.inf, 1]
    with pytest.raises(GradientError, match="not finite"):
        optim.clip_grad_norm_(w, 1)
    assert_array_equal(w.grad, [np.inf, 1])


def test_dropout():
    layer, x = nn.Dropout(0.25, rng=0), Tensor(np.ones(10_000), True, np.float32)
    first, second = layer(x), layer(x)
    first.sum().backward()
    assert_array_equal(np.unique(first.numpy()), np.float32([0, 4 / 3]), strict=True)
    assert first.mean().item() == pytest.approx(1, abs=0.02) and (first != second).any()
    assert_array_equal(x.grad, first.numpy())
    assert_array_equal(nn.Dropout(0.25, rng=0)(x).numpy(), first.numpy())
    assert layer.eval()(x) is x and not nn.Dropout(1)(x).any()


def small_cnn():
    features = nn.Sequential(
        nn.Conv2d(1, 2, 3, padding=1, rng=0), nn.BatchNorm2d(2), nn.MaxPool2d(2)
    )
    return nn.Sequential(features, nn.Flatten(), nn.Dropout(rng=1), nn.Linear(8, 3, rng=2))


IMAGES, LABELS = np.random.default_rng(0).normal(size=(3, 1, 4, 4)), np.array([0, 2, 1])


def test_repr_modules_and_modes():
    model = small_cnn()
    assert repr(model).splitlines() == [
        "Sequential()",
        "  0: Sequential()",
        "    0: Conv2d(weight: (2, 1, 3, 3), bias: (2,), stride=(1, 1), padding=(1, 1), "
        "dilation=(1, 1))",
        "    1: BatchNorm2d(weight: (2,), bias: (2,), num_features=2, eps=1e-05, momentum=0.1)",
        "    2: MaxPool2d(kernel_size=2, stride=2, padding=0, dilation=1)",
        "  1: Flatten(start_dim=1, end_dim=-1)",
        "  2: Dropout(p=0.5)",
        "  3: Linear(weight: (8, 3), bias: (3,))",
    ]
    assert [module.training for module in model.eval().modules()] == [False] * 8
    assert all(module.training for module in model.train().modules())


def test_repr_shows_functions_and_shared_layers():
    relu = nn.ReLU()
    lines = repr(nn.Sequential(relu, np.tanh, relu)).splitlines()
    assert lines == ["Sequential()", "  0: ReLU()", "  1: tanh", "  2: ReLU()"]


def test_running_statistics_are_saved():
    model, fresh = small_cnn(), small_cnn()
    model(IMAGES)
    fresh.load_state_dict(model.state_dict())
    assert fresh[0][1].num_batches_tracked == 1
    assert_array_equal(fresh.eval()(IMAGES).numpy(), model.eval()(IMAGES).numpy())


def test_gradcheck_replays_one_mask_and_leaves_the_state():
    model, twin = small_cnn(), small_cnn()
    assert gradcheck(model, IMAGES)
    assert_equal(model.state_dict(), twin.state_dict())
    assert_array_equal(model(IMAGES).numpy(), twin(IMAGES).numpy())


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_step_compiles_with_the_plain_steps_masks(backend):
    def step(model, optimizer):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(IMAGES), LABELS)
        loss.backward()
        optim.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    model = small_cnn()
    plain = model, optim.SGD(model.parameters(), 0.1)
    twin, compiled = copy.deepcopy(plain), jit(step, backend=backend)
    for _ in range(4):
        assert compiled(*twin).item() == pytest.approx(step(*plain).item(), rel=1e-9)
    assert compiled.plain_calls == 0
    for path, values in twin[0].state_dict().items():
        assert_allclose(values, model.state_dict()[path], atol=1e-10)


@pytest.mark.parametrize(
    ("layer", "shapes", "message"),
    [
        (small_cnn(), [(3, 2, 4, 4)], r"in Conv2d `0.0`, wants .*\(N, 1, H, W\).* \(3, 2, 4, 4\)"),
        (small_cnn(), [(3, 1, 6, 6)], r"Linear `3` wants .*\(..., 8\).* \(3, 18\)"),
        (nn.Conv2d(1, 1, 3), [(1, 2, 5)], r"Conv2d, wants images of at least 3 by 3"),
        (nn.AvgPool2d(2), [(4, 4)], r"AvgPool2d wants .*\(N, C, H, W\).* \(4, 4\)"),
        (nn.BatchNorm1d(3), [(2, 4)], r"BatchNorm1d wants .*\(N, 3\) or \(N, 3, L\).* \(2, 4\)"),
        (nn.BatchNorm1d(3), [(1, 3)], r"two or more values .* eval\(\)"),
        (nn.BatchNorm2d(3), [(2, 3, 4)], r"BatchNorm2d wants .*\(N, 3, H, W\)"),
        (nn.LayerNorm(3), [(3, 1)], r"LayerNorm, wants .* ends in \(3,\).* \(3, 1\)"),
        (nn.LSTMCell(3, 2), [(5, 4, 3)], r"LSTMCell wants one step"),
        (nn.RNNCell(3, 2), [(4, 3), (1, 2)], r"RNNCell wants a state of shape \(4, 2\)"),
        (nn.Flatten(), [(3,)], r"Flatten wants"),
        (nn.scaled_dot_product_attention, [(2, 1, 1), (3, 1, 1), (1, 1)], r"batch .* \(3, 1, 1\)"),
        (
            nn.scaled_dot_product_attention,
            [(2, 3), (4, 2), (4, 2)],
            r"a key of shape \(..., S, 3\)",
        ),
        (
            nn.scaled_dot_product_attention,
            [(2, 3), (4, 3), (4, 2), (4, 2)],
            r"attn_mask .* \(2, 4\)",
        ),
    ],
)
def test_a_wrong_shape_names_the_layer(layer, shapes, message):
    with pytest.raises(ValueError, match=message):
        layer(*map(np.ones, shapes))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Conv2d(2, 2, 3, groups=2), "Conv2d lacks PyTorch's groups="),
        (lambda: nn.Conv2d(2, 2, 3, device="cuda"), "lacks PyTorch's device="),
        (lambda: nn.MaxPool2d(2, ceil_mode=True), "lacks PyTorch's ceil_mode="),
        (lambda: nn.Embedding(2, 2, max_norm=1), "lacks PyTorch's max_norm="),
        (lambda: nn.ReLU(inplace=True), "lacks PyTorch's inplace="),
        (lambda: nn.cross_entropy([[0, 1]], [0], label_smoothing=0.1), "lacks label_smoothing="),
        (lambda: nn.LayerNorm(2, epsilon=1), "takes no epsilon="),
        (lambda: nn.Conv2d(2, 2, 0), "from 1 up as kernel_size"),
        (lambda: nn.Conv2d(2, 2, 3, 2, "same"), "stride of 1"),
        (lambda: nn.Linear(2, 2, device="cuda"), "Linear lacks PyTorch's device="),
        (lambda: nn.Linear(32 / 4, 2), "whole number from 1 up as n_in, not 8.0"),
        (lambda: nn.MaxPool2d(0), "MaxPool2d needs .* kernel_size"),
        (lambda: nn.AvgPool2d(2, padding=2), "at most half"),
        (lambda: nn.LayerNorm(2, eps=-1), "as eps"),
        (lambda: nn.BatchNorm1d(2, momentum=9), r"0\.\.1 as momentum"),
        (lambda: nn.Embedding(2, 2, 1.0), "as padding_idx"),
        (lambda: nn.Dropout(2), r"0\.\.1"),
        (lambda: nn.Embedding(2, 2)([-1]), "takes 0 to 1"),
        (lambda: nn.Embedding(2, 2)([0.5]), "integers"),
        (lambda: nn.LSTMCell(1, 1)(np.ones((2, 1)), np.ones((2, 1))), "as a pair"),
        (lambda: tg.nn.Tanh().train(IMAGES), "does not fit"),
    ],
)
def test_what_a_layer_cannot_do_is_an_error(make, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        make()


def test_a_derived_loss_takes_the_count_of_rows_as_an_argument():
    z = Tensor(np.eye(4), True)
    derived = derive(nn.cross_entropy(z, [0, -100, 1, 2]), z)
    assert 3 in [x for x in derived.arguments.values() if np.ndim(x) == 0]


def test_ignored_labels_compile():
    gradient = tg.grad(nn.cross_entropy)
    compiled = jit(gradient)
    for labels in [0, -100, 1], [-100, -100, 2]:
        assert_allclose(compiled(np.eye(3), np.array(labels)), gradient(np.eye(3), labels))
    assert compiled.plain_calls == 0
