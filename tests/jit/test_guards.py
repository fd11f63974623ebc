"""Python state: the compiled function follows it, or runs plain. It is never stale.

A test that takes `jit` as a fixture runs on both back ends. In the others, they do the same.
"""

import collections
import concurrent.futures
import copy
import dataclasses
import functools
import gc
import importlib
import logging
import math
import random
import sys
import time
import types
import weakref

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn, no_grad, optim
from tinygrad_edu.jit import allowed, jit

X = np.array([1.0, 2.0])
SCALE = 2.0
LOG = logging.getLogger("unused")


def helper(x):
    return x * SCALE


def follows(compiled, plain, changes, *args):
    """After each change, the compiled function agrees with the plain one, and is still compiled."""
    seen = set()
    for change in [lambda: None, *changes]:
        change()
        assert_allclose(compiled(*args), plain(*args))
        seen.add(repr(plain(*args)))
    assert len(seen) > len(changes) and compiled.plain_calls == 0


def test_a_global_read_through_a_helper(monkeypatch):
    def f(x):
        return helper(x)

    changes = [functools.partial(monkeypatch.setitem, globals(), "SCALE", s) for s in (3.0, 4.0, X)]
    changes.append(lambda: monkeypatch.setitem(globals(), "helper", lambda x: -x))
    follows(jit(f), f, changes, X)


@dataclasses.dataclass
class Config:
    scale: float = 2.0
    shift = 0.0

    @property
    def factor(self):
        return self.scale + self.shift


@dataclasses.dataclass(slots=True)
class Slotted:
    factor: float = 2.0


def test_attributes_of_every_kind(monkeypatch):
    config, slotted, space = Config(), Slotted(), types.SimpleNamespace(items={"a": [1.0]})

    @no_grad()
    def f(x, extra=(slotted,)):
        return x * (config.factor + extra[0].factor + sum(space.items["a"]))

    changes = [
        lambda: setattr(config, "scale", 5.0),
        lambda: monkeypatch.setattr(Config, "shift", 10.0),
        lambda: setattr(config, "shift", 20.0),
        lambda: setattr(slotted, "factor", 3.0),
        lambda: space.items["a"].append(100.0),
    ]
    follows(jit(f), f, changes, X)


def test_captured_arrays_and_tensors_are_inputs(jit):
    array, tensor = X.copy(), Tensor(X)

    def f():
        return np.sqrt(array) * tensor

    def rebind():
        nonlocal array, tensor
        array, tensor = X + 7, Tensor(X * 9)

    compiled = jit(f)
    follows(compiled, f, [lambda: array.fill(4), lambda: tensor.data.fill(3), rebind])
    assert compiled.traces == 1


def test_arguments_that_change(jit):
    f = jit(lambda x, by: x * by)
    for by in 2.0, 3.0, 4.0, 5.0:
        assert_allclose(f(X, by), X * by)
    assert f.traces == 2  # a number that has changed once becomes an input
    assert f(X.astype(np.float32), by=2.0).dtype == np.float32
    nested, g = [[1.0, 2.0]], jit(lambda rows: Tensor(X) * rows[0][1])
    follows(g, g.function, [lambda: nested[0].reverse()], nested)


def test_a_changing_number_used_by_python():
    f = jit(lambda x, n: x[:n].sum() * math.exp(n) + (1 if isinstance(n, int) else 9) + n % 2)
    for n in 1, 2, 0, 1:
        assert_allclose(f(X, n), f.function(X, n))
    assert f.plain_calls == 0


def test_one_tensor_twice_and_then_two():
    @jit
    def f(a, b):
        a.grad = b.grad = None
        (a * b).sum().backward()

    a, b = Tensor(X, requires_grad=True), Tensor(3 * X, requires_grad=True)
    for pair, expected in ((a, a), 2 * X), ((a, b), 3 * X), ((a, a), 2 * X), ((a, b), 3 * X):
        f(*pair)
        assert_allclose(a.grad, expected)


def test_an_array_that_is_a_weights_data(jit):
    w = Tensor(X)
    alias = w.data

    @jit
    def f():
        w.data += 1
        return alias * 2

    assert_allclose(f.repeat(3), [2 * (X + i) for i in (1, 2, 3)])


def test_a_method_on_two_instances():
    class Scaler(nn.Module):
        def __init__(self, by):
            self.by = Tensor(by)

        @jit
        def forward(self, x):
            return x * self.by

    two, three = Scaler(2.0), Scaler(3.0)
    assert_allclose([two(X), three(X), two.forward.repeat(1, X)[0]], [2 * X, 3 * X, 2 * X])


def test_a_compiled_layer_as_a_class_attribute_is_no_method():
    class Holder:
        squash = jit(nn.Tanh())

    assert_allclose(Holder().squash(X), np.tanh(X))


def test_counters_and_rebound_arrays_are_written_back(jit):
    count, state = 0, {"w": X}

    @jit
    def f():
        nonlocal count
        count += 1
        state["w"] = state["w"] + count
        return count

    assert [f(), f(), *f.repeat(8)] == list(range(1, 11))
    assert count == 10 and f.plain_calls == 0
    assert_allclose(state["w"], X + 55)


def test_a_branch_on_a_value_and_item(jit):
    f = jit(lambda x: x * x.sum().item() if x.sum() > 0 else -x)
    for x in X, -X, 2 * X, -2 * X:
        assert_allclose(f(Tensor(x)), f.function(x))
    assert (f.traces, f.plain_calls) == (2, 0)


def test_a_shape_that_depends_on_values(jit):
    f = jit(lambda x: x[x > 1.5].sum() / (1 + len(x[x > 1.5])))
    assert [f(X), f(X + 1), f(X)] == [1, 5 / 3, 1]


def test_an_index_out_of_range(jit):
    f = jit(lambda x, i: x[i] * 2)
    assert_allclose(f(X, np.array([-1, 0])), [4, 2])
    for index in [0, 2], [-3, 0]:
        with pytest.raises(IndexError):
            f(X, np.array(index))


def hazards():
    items, log, queue, config = iter(range(9)), [], collections.deque(), Config()

    def catching(x):
        try:
            return x
        finally:
            config.scale += 1

    return [
        (lambda x: x + np.random.rand(), "np.random.*Generator"),
        (lambda x: x + random.random(), "random.random.*Generator"),
        (lambda x: np.random.default_rng().random(2), "default_rng.*Generator"),
        (lambda x: nn.Linear(2, 1)(x).detach(), "Linear.*at random"),
        (lambda x: x + time.time(), "time.time"),
        (lambda x: x + next(items), "items.*iterator"),
        (lambda x: x * getattr(config, "sc" + "ale"), "getattr"),
        (lambda x: x * config.__dict__["scale"], "__dict__"),
        (lambda x: x * (x.sum().item().__class__ is float), "__class__"),
        (lambda x: print(end=""), "print"),
        (lambda x: queue.append(x), "queue.*deque"),
        (lambda x: log.append(x) or len(log), "adds items to `log`"),
        (catching, "a try statement, in catching"),
    ]


@pytest.mark.parametrize(("f", "message"), hazards())
def test_what_is_not_on_the_list_runs_plain_with_one_warning_that_names_it(f, message):
    compiled = jit(f)
    with pytest.warns(UserWarning, match=message) as caught:
        for _ in range(20 if "items" not in message else 3):
            compiled(X)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert compiled.plain_calls == (20 if "items" not in message else 3)


def test_an_unknown_instruction_runs_plain(monkeypatch):
    monkeypatch.setattr(allowed, "_INSTRUCTIONS", allowed._INSTRUCTIONS - {"UNARY_INVERT"})
    with pytest.warns(UserWarning, match="the instruction UNARY_INVERT"):
        assert jit(lambda a_new_name: ~a_new_name)(1) == -2


def test_a_trace_alters_nothing_and_sets_no_trace_function():
    model, count = nn.Linear(2, 1, rng=0), 0
    opt = optim.Adam(model.parameters())

    def step(x):
        nonlocal count
        count += 1
        model(helper(x)).sum().backward()
        opt.step()

    def state():
        spaces = vars(model), vars(opt), opt.state[0], vars(Tensor), vars(optim), globals()
        held = [x for space in spaces for x in space.values()]
        return [*map(id, held), count, model.weight.tolist(), model.bias.grad, sys.gettrace()]

    def watch(frame, event, argument):  # as another thread could, at any moment
        if frame.f_code in (step.__code__, helper.__code__, optim.Adam.update.__code__):
            seen.append(state())

    before, seen = state(), []
    sys.setprofile(watch)
    try:
        jit(step, backend="numpy")(X)
    finally:
        sys.setprofile(None)
    assert len(seen) >= 6 and all(x == before for x in seen)
    assert count == 1


def test_a_patched_layer_and_a_method_that_is_overridden_later(monkeypatch):
    class Squash(nn.Tanh):
        pass

    layer = Squash()

    def f(x):
        return layer(x)

    changes = [
        lambda: monkeypatch.setattr(nn.Tanh, "forward", lambda self, x: x * SCALE),
        lambda: monkeypatch.setitem(globals(), "SCALE", 7.0),
        lambda: setattr(Squash, "forward", lambda self, x: -x),
        lambda: setattr(layer, "forward", np.exp),
    ]
    follows(jit(f), f, changes, X)


def test_a_patched_tensor_runs_plain(monkeypatch):
    monkeypatch.setattr(Tensor, "scaled", lambda x: x * SCALE, raising=False)
    f = jit(lambda x: x.scaled())
    with pytest.warns(UserWarning, match="Tensor.scaled"):
        f(Tensor(X))
    monkeypatch.setitem(globals(), "SCALE", 7.0)
    assert f(Tensor(X)).tolist() == [7, 14]


def test_a_deep_copy_trains_itself():
    class Trainer:
        def __init__(self):
            self.w, self.step = Tensor(X), jit(self._step)

        def _step(self):
            self.w += 1

    trainer = Trainer()
    trainer.step()
    clone = copy.deepcopy(trainer)
    clone.step()
    assert (trainer.w.tolist(), clone.w.tolist()) == ([2, 3], [3, 4])


def test_a_compiled_layer_inside_a_module_is_trained():
    layer = nn.Linear(2, 1, rng=0)
    model = nn.Sequential(jit(layer))
    assert model[0].function is model[0].__wrapped__ is layer
    opt, before = optim.SGD(model.parameters(), lr=1), layer.weight.numpy()
    step = jit(lambda x: (model(x).sum().backward(), opt.step()))
    step(X)
    assert_allclose(layer.weight.numpy(), before - X[:, None])
    assert step.plain_calls == 0


@pytest.mark.parametrize("wrap", [np.array, Tensor])
def test_a_write_to_a_returned_view_reaches_its_source(jit, wrap):
    f = jit(lambda x: (x[:2], (y := x * 2), y.reshape(2, 2).T))
    for _ in range(2):
        x = wrap(np.ones(4))
        part, double, square = f(x)
        part[0], square[0, 1] = 5, 7
        assert (x.tolist(), double.tolist()) == ([5, 1, 1, 1], [2, 2, 7, 2])
    assert f.plain_calls == 0


@pytest.mark.parametrize(
    ("f", "good", "bad", "error"),
    [
        (lambda i: [X[i], 1][1], (0, 1), 2, IndexError),
        (lambda i: [X[i], 1][1], (np.array([0]),), np.array([2]), IndexError),
        (lambda n: [1 / n, 1][1], (1, 2), 0, ZeroDivisionError),
        (lambda t: [math.log(t), 1][1], (1.0, 2.0), -1.0, ValueError),
        (lambda a: [np.linalg.inv(a), 1][1], (np.eye(2),), np.ones((2, 2)), np.linalg.LinAlgError),
    ],
)
def test_an_unused_result_still_raises(jit, f, good, bad, error):
    compiled = jit(f)
    assert [compiled(x) for x in good] == [1] * len(good) and compiled.plain_calls == 0
    with pytest.raises(error):
        compiled(bad)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.sum().astype(np.float32),
        lambda x: x.cumsum().take([1, 0]),
        lambda x: x.astype(np.uint8).prod(),
        lambda x: x.sum(dtype=np.float32),
        lambda x: np.stack([x, x]).reshape(4, order="F"),
        lambda x: np.add(x[0].item(), 1),
        lambda x: tg.sum(x[0].item()),
    ],
)
def test_numpy_calls_give_numpys_types(jit, f):
    compiled = jit(f)
    for x in X, X + 1:
        assert type(compiled(x)) is type(f(x))
        assert_allclose(compiled(x), f(x), strict=True)
    assert compiled.plain_calls == 0


def test_a_forward_pass_with_side_effects_keeps_its_graph():
    w, mean = Tensor(X, requires_grad=True), np.zeros(2)

    @jit
    def forward(x):
        w.grad = None
        mean[:] = x
        return (w * x).sum()

    for x in X, 2 * X:
        forward(x).backward()
        assert_allclose([w.grad, mean], [x, x])


def test_an_array_has_only_the_methods_of_an_array():
    with pytest.raises(AttributeError, match="relu"):
        jit(lambda x: x.relu())(X)


def test_a_failed_check_leaves_the_generator_as_the_plain_function_does(jit):
    def run(wrap):
        rng, w = np.random.default_rng(0), Tensor(X, requires_grad=True)

        @wrap
        def step(x):
            (w * x * rng.random(2)).sum().backward()
            return rng.integers(9)

        results = [step(X), step(X)]
        with pytest.raises(tg.GradientError):
            step(X * np.inf)
        return [*results, step(X), rng.random(), *w.grad]

    assert_allclose(run(jit), run(lambda f: f))


def test_what_cannot_be_traced_runs_plain_and_says_so():
    total = np.zeros((1, 2))

    @jit
    def f(x):
        total.T[0] += x[0]

    with pytest.warns(UserWarning, match="uncompiled, because it writes into an array that has a"):
        f(X)
    f(X)
    assert total.tolist() == [[2, 0]]


def test_endless_variety_stops_being_traced():
    f = jit(lambda x, word: len(word))
    with pytest.warns(UserWarning, match="traced 16 times"):
        assert [f(X, "a" * n) for n in range(40)] == list(range(40))
    assert f.traces == 16


def test_inside_another_under_grad_and_before_backward():
    inner = jit(lambda x: x**3)
    outer = jit(lambda x: inner(x) + 1)
    for x in X, X + 1:
        assert_allclose(inner(x), x**3)
        assert_allclose(outer(x), x**3 + 1)
    assert outer.plain_calls == 0
    assert_allclose(tg.grad(lambda x: inner(2 * x).sum())(X), 24 * X**2)
    assert_allclose(tg.grad(jit(tg.grad(inner)))(2.0), 12)
    w = Tensor(X, requires_grad=True)
    inner(w).sum().backward()
    assert_allclose(w.grad, 3 * X**2)


def test_transforms_and_selection(jit):
    def f(x):
        return tg.where(x > 0, x.sqrt(), 0).sum()

    for transform in tg.grad, tg.hessian:
        compiled = jit(transform(f))
        for x in np.array([-1.0, 4.0]), np.array([9.0, 0.0]), X:
            assert_allclose(compiled(x), transform(f)(x))
        assert compiled.plain_calls == 0


def test_your_own_ops(jit):
    def untraceable(grad, out, x, by):
        return np.asarray(grad) * by

    by = X.copy()
    erf = tg.Op("erf", scipy.special.erf, [lambda g, out, x: g * np.exp(-x * x) * 2 / math.pi**0.5])
    scale = tg.Op("scale", lambda x, by: x * by, [untraceable])
    f = tg.grad(lambda x: erf(scale(x, by=by)).sum())
    follows(jit(f), f, [lambda: by.fill(0.5)], X)


def test_an_unknown_back_end():
    with pytest.raises(ValueError, match="numba"):
        jit(np.sum, backend="cuda")


def test_arrays_that_overlap_or_are_read_only_are_not_written_blindly(jit):
    @jit
    def f(a, b):
        a *= 2
        return b.sum()

    both = np.ones(4)
    assert [f(both[:2], both[2:]), f(both[:2], both[1:3])] == [2, 5]
    assert both.tolist() == [4, 4, 1, 1] and f.plain_calls == 1
    with pytest.raises(ValueError, match="read-only"):
        f(np.broadcast_to(X, 2), X)


def test_imports_inside_a_function(tmp_path, monkeypatch):
    package = tmp_path / "random_forest"
    package.mkdir()
    (package / "settings.py").write_text("class Config:\n    scale = 2.0\nconfig = Config()")
    (package / "__init__.py").write_text(
        "def f(x):\n    from .settings import config\n    if x is None:\n"
        "        import not_installed\n    return x * config.scale"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(package.name)
    follows(jit(module.f), module.f, [lambda: setattr(module.settings.config, "scale", 3.0)], X)


def test_it_runs_plain_only_when_the_branch_is_taken():
    calls = [0]

    @jit
    def f(x, loud):
        calls[0] += 1
        if loud:
            LOG.info("hello")
        return x + 1

    assert_allclose(f(X, False), X + 1)
    with pytest.warns(UserWarning, match="`LOG`, a Logger"):
        f(X, True)
    f(X, False)
    assert calls == [3] and f.plain_calls == 1


def test_threads_share_a_compiled_function(jit):
    w = Tensor(X)
    f = jit(lambda x: (x.sum() * w).numpy())
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: f(np.ones(n % 3)), range(60)))
    assert_allclose(results, [X * (n % 3) for n in range(60)])


def test_batches_are_not_kept_alive(jit):
    f, batch = jit(lambda batch: batch.scale * 2), Config(X.copy())
    assert_allclose(f(batch), 2 * X)
    array = weakref.ref(batch.scale)
    del batch
    gc.collect()
    assert array() is None


def test_repeat_writes_only_once_to_an_array_that_it_replaces(jit):
    state = [X.copy()]

    @jit
    def f():
        state[0] += 1
        state[0] = state[0] * 1

    f.repeat(3)
    first = state[0]
    f.repeat(9)
    assert_allclose([first, state[0]], [X + 4, X + 12])


def test_a_module_that_computes_its_attributes():
    settings, values = types.ModuleType("settings"), {"scale": 2.0}
    settings.__getattr__ = lambda name: values[name]

    def f(x):
        return x * settings.scale

    compiled = jit(f)
    with pytest.warns(UserWarning, match="settings.scale"):
        compiled(X)
    values.update(scale=3.0)
    assert_allclose(compiled(X), 3 * X)


def test_a_write_to_a_slice_reaches_its_tensor(jit):
    @jit
    def add_one(x):
        x += 1

    whole = Tensor(np.zeros((2, 2)))
    for row in 0, None, 0, 1:
        add_one(Tensor(X) if row is None else whole[row])
    assert whole.tolist() == [[2, 2], [1, 1]] and add_one.traces == 1
