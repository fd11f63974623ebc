"""gradcheck on PyTorch, JAX and autograd. Each test is skipped if its library is absent."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tinygrad_edu import Tensor
from tinygrad_edu.check import gradcheck


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def failure(*arguments, **options):
    report = gradcheck(*arguments, raise_on_failure=False, **options)
    assert report.verdict == "wrong"
    return report


def cube(torch, slope):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, upstream):
            return slope(*ctx.saved_tensors) * upstream

    return Cube


def test_no_other_engine_is_imported_unless_it_is_used():
    code = (
        "import sys; from tinygrad_edu.check import gradcheck; gradcheck(lambda x: x.sin(), 1.0);"
        "print({'torch', 'jax', 'autograd', 'tinygrad_edu.check.engines'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_pytorchs_backward_is_what_is_checked(torch):
    x = torch.tensor([1.0, 2.0, 3.0])
    assert "PyTorch" in str(gradcheck(cube(torch, lambda x: 3 * x**2).apply, x, order=2))
    report = failure(cube(torch, lambda x: -100).apply, x)
    assert (report.op, report.source) == ("Cube", "PyTorch's gradient")
    assert (x.dtype, x.requires_grad) == (torch.float32, False)


def test_a_wrong_function_inside_a_larger_one_is_named(torch):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(x, gain):
            return x * gain

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, upstream):
            x, gain = ctx.saved_tensors
            return upstream * gain, -upstream * x

    right, scale = cube(torch, lambda x: 3 * x**2).apply, Scale.apply

    def f(p):
        return right(scale(right(p["x"]), p["gain"][0].exp())).sum()

    report = failure(f, {"x": torch.rand(3), "gain": [torch.rand(3)]})
    assert (report.op, report.argument) == ("Scale", 1)
    assert report.site.startswith(f"test_other_engines.py:{f.__code__.co_firstlineno + 1} ")
    assert report.diagnosis[1] == "The sign is flipped."
    assert report.verdicts == {"p['x']": "right", "p['gain'][0]": "wrong"}
    assert "apply" not in vars(torch.autograd.Function.__base__)


def test_a_function_whose_class_is_made_at_each_call_is_named(torch):
    report = failure(lambda x: cube(torch, lambda x: x**2).apply(x).sum(), torch.rand(4))
    assert (report.op, report.diagnosis[1]) == ("Cube", "It is too small by a factor of 3.")


def test_a_wrong_function_is_not_blamed_for_an_input_that_it_never_sees(torch):
    wrong, other = cube(torch, lambda x: x).apply, torch.rand(3, requires_grad=True)
    assert failure(lambda x: x * x.detach() + wrong(other), torch.rand(3)).op is None


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_inside_the_function_is_no_pass(torch, dtype):
    wrong, dtype = cube(torch, lambda x: 3.15 * x**2).apply, getattr(torch, dtype)
    for f in (lambda x: wrong(x).to(dtype), lambda x: wrong(x) + 0 * x.to(dtype)):
        report = gradcheck(f, torch.rand(3), raise_on_failure=False)
        assert (report.verdict, report.verdicts) == ("inconclusive", {"x": "inconclusive"})


def test_half_precision_from_jax_is_no_pass(jax):
    for dtype in (jax.numpy.float16, jax.numpy.bfloat16):
        x = jax.numpy.array([0.3])
        report = gradcheck(lambda x, d=dtype: jax.numpy.sin(x).astype(d), x, raise_on_failure=False)
        assert "half precision" in report.summary


def test_a_pytorch_layer_is_checked_for_its_input_too(torch):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return super().forward(cube(torch, lambda x: x).apply(x))

    layer, x = Layer(2, 2), torch.rand(2)
    assert failure(layer, x).verdicts == {"weight": "right", "bias": "right", "x": "wrong"}
    assert gradcheck(lambda m, x: m(x), layer, x).summary.endswith("; x was not checked")


def test_a_sparse_argument(torch):
    x = torch.rand(3, 1, requires_grad=True)
    assert gradcheck(lambda a, x: a @ x, torch.eye(3).to_sparse(), x)


def test_generators_and_all_that_a_module_keeps_are_left_as_they_were(torch):
    class Noisy(torch.nn.Linear):
        def forward(self, x, generator):
            self.log.append(x)
            self.counts["calls"] += 1
            self.total += 1
            noise = torch.rand(2, generator=self.own) + torch.rand(2, generator=generator)
            return super().forward(x) * noise * len(shared)

    layer, given, shared = Noisy(3, 2), torch.Generator(), []
    layer.log, layer.counts, layer.total = shared, {"calls": 0}, np.zeros(1)
    layer.own = torch.Generator()
    assert gradcheck(layer, torch.rand(3), given)
    assert (layer.log, layer.counts, layer.total.tolist()) == ([], {"calls": 0}, [0])
    assert layer.log is shared
    for generator in (given, layer.own):
        assert torch.equal(generator.get_state(), torch.Generator().get_state())


def test_a_module_in_another_thread_keeps_its_updates(torch):
    norm, calls = torch.nn.BatchNorm1d(2), []

    def f(x):
        calls.append(pool.submit(lambda: norm(torch.ones(3, 2).float())).result())
        return x.sin()

    with ThreadPoolExecutor(1) as pool:
        assert gradcheck(f, torch.ones(1))
    assert norm.num_batches_tracked == len(calls)


def test_a_cut_graph_and_a_wrong_second_derivative_in_pytorch(torch):
    assert "cut graph" in str(failure(lambda x: x * x.detach(), torch.rand(3)))
    assert "cut graph" in str(failure(lambda x: x.sum().item(), torch.rand(3)))
    report = failure(cube(torch, lambda x: 3 * x.detach() ** 2).apply, torch.rand(3), order=2)
    assert (report.op, report.summary[:10]) == ("Cube", "at order 2")


def test_a_float32_network_takes_few_calls(torch):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 3))
    x, labels = torch.randn(16, 20), torch.randint(3, (16,))
    report = gradcheck(lambda m, x, y: nn.functional.cross_entropy(m(x), y), model, x, labels)
    assert "771 elements" in report.summary
    assert report.calls < 600


@pytest.mark.parametrize("captured", [False, True])
def test_a_module_and_pytorchs_settings_are_left_as_they_were(torch, captured):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
    x = torch.randn(6, 3)
    if captured:
        model, x = model.double(), x.double()
    earlier = model(x).square().sum()
    earlier.backward(retain_graph=True)
    tensors = [*model.parameters(), *model.buffers()]
    places = [t.data_ptr() for t in tensors]
    before = copy.deepcopy([model.state_dict(), [p.grad for p in model.parameters()]])
    random = torch.get_rng_state()

    with torch.no_grad():
        assert gradcheck(lambda: model(x)) if captured else gradcheck(model, x)
        with pytest.raises(ZeroDivisionError):
            gradcheck(lambda m, x: (m(x), 1 / 0), model, x)
        assert not torch.is_grad_enabled()

    after = [model.state_dict(), [p.grad for p in model.parameters()]]
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert places == [t.data_ptr() for t in [*model.parameters(), *model.buffers()]]
    assert torch.equal(random, torch.get_rng_state())
    assert torch.get_default_dtype() == torch.float32
    earlier.backward()
    torch.testing.assert_close(model[3].weight.grad, 2 * before[1][4])


def test_a_captured_float32_value_is_an_error_that_says_what_to_do(torch):
    w = torch.randn(3, 3)
    with pytest.raises(TypeError, match="pass it as an argument"):
        gradcheck(lambda x: x @ w, torch.randn(3))
    assert gradcheck(lambda x, w: x @ w @ torch.eye(3), torch.randn(3).bfloat16(), w)


def test_a_backward_that_pytorch_refuses_is_wrong(torch):
    class Short(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, upstream: 2 * upstream[1:])

    assert failure(Short.apply, torch.ones(3)).op == "Short"


def test_choosing_the_engine(torch):
    with pytest.raises(TypeError, match='pass engine="torch"'):
        gradcheck(torch.sin, np.ones(2))
    assert "PyTorch" in gradcheck(torch.sin, np.array([1.0, 2.0]), engine="torch").source
    assert "tinygrad_edu" in gradcheck(np.sin, [1.0]).source
    with pytest.raises(TypeError, match="engine='torch'"):
        gradcheck(lambda x: torch.tensor(x.numpy()), [1.0])
    with pytest.raises(TypeError, match="PyTorch and tinygrad_edu"):
        gradcheck(lambda a, b: a, torch.ones(1), Tensor([1.0]))
    with pytest.raises(ValueError, match="engine must be"):
        gradcheck(np.sin, [1.0], engine="tensorflow")


def test_jax(jax):
    jnp = jax.numpy

    @jax.custom_vjp
    def wave(x):
        return jnp.sin(x)

    wave.defvjp(lambda x: (jnp.sin(x), x), lambda x, upstream: (1.001 * upstream * jnp.cos(x),))

    def f(p, key, squash=jnp.sin):
        return squash(p["w"][0]) * p["b"] + jax.random.normal(key)

    point, key = {"w": [jnp.array([0.5, 1.0])], "b": jnp.array(2.0)}, jax.random.key(0)
    assert gradcheck(f, point, key, order=2).source == "JAX's gradient"
    report = failure(lambda p: f(p, key, wave), point)
    assert report.verdicts == {"p['b']": "right", "p['w'][0]": "wrong"}
    assert "factor of 1.001" in str(report)
    assert gradcheck(jnp.sin, [0.5, 1.0], engine="jax")
    assert jnp.ones(1).dtype == np.float32


def test_a_flat_jax_function_is_told_from_one_that_ignores_its_argument(jax):
    x = -jax.numpy.ones(2)
    assert gradcheck(jax.nn.relu, x)
    assert "ignores" in gradcheck(lambda y: x * 2, x, raise_on_failure=False).summary


def test_autograd():
    anp = pytest.importorskip("autograd.numpy")
    from autograd.extend import defvjp, primitive

    wave = primitive(lambda x: np.sin(x))
    defvjp(wave, lambda out, x: lambda upstream: -upstream * anp.cos(x))
    point = {"w": np.float32([0.5, 1.0]), "b": 2.0}
    report = gradcheck(lambda p: anp.sin(p["w"]) * p["b"], point, engine="autograd", order=2)
    assert report.source == "autograd's gradient"
    report = failure(lambda p: wave(p["w"]) * p["b"], point, engine="autograd")
    assert (report.diagnosis, report.verdicts["p['b']"]) == (("The sign is flipped.",), "right")
