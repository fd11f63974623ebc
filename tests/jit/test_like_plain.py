"""Steps as users write them. Each case builds (step, arguments of call i, state to look at)."""

import argparse
import collections
import contextlib
import dataclasses
import enum
import functools
import math
import types
import typing

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn, optim
from tinygrad_edu.jit import jit as numpy_jit

RNG = np.random.default_rng(0)
X, Y, LABELS = RNG.normal(size=(24, 3)), RNG.normal(size=(24, 2)), RNG.integers(2, size=24)
COMPILED, UNCOMPILED = [], []


def compiled(case):
    COMPILED.append(case)
    return case


def uncompiled(case):
    UNCOMPILED.append(case)
    return case


def rows(i):
    return X[i : i + 4], Y[i : i + 4]


def vector(i):
    return (X[i],)


def training(loss=None, update=None, model=None):
    model = nn.Linear(3, 2, rng=0) if model is None else model
    opt = optim.Adam(model.parameters(), lr=0.05)

    def step(*args):
        opt.zero_grad()
        value = loss(model, *args) if loss else nn.mse_loss(model(args[0]), args[1])
        value.backward()
        if update:
            update(opt)
        else:
            opt.step()
        return value

    return step, rows, lambda: [model.state_dict(), [p.grad for p in opt.params], opt.state]


@compiled
def clipping_by_norm():
    def update(opt):
        norm = math.sqrt(sum(float((p.grad**2).sum()) for p in opt.params))
        for p in opt.params:
            p.grad *= min(1.0, 0.1 / (norm + 1e-6))
        opt.step()

    return training(update=update)


@compiled
def clipping_in_place():
    def update(opt):
        for p in opt.params:
            np.clip(p.grad, -0.1, 0.1, out=p.grad)
            p.grad /= np.linalg.norm(p.grad)
        opt.step()

    return training(update=update)


@compiled
def adam_by_hand_in_place():
    m, v, t = [np.zeros((3, 2)), np.zeros(2)], [np.zeros((3, 2)), np.zeros(2)], 0

    def update(opt):
        nonlocal t
        t += 1
        for p, mean, square in zip(opt.params, m, v, strict=True):
            mean *= 0.9
            mean += 0.1 * p.grad
            square[:] = 0.99 * square + 0.01 * p.grad**2
            p.data -= 0.01 * math.sqrt(1 - 0.99**t) / (1 - 0.9**t) * mean / (square**0.5 + 1e-8)

    step, args, state = training(update=update)
    held = [*m, *v]
    return step, args, lambda: [state(), held, t]


@compiled
def momentum_in_a_dict_of_tensors():
    model = nn.Linear(3, 2, rng=0)
    velocity = dict.fromkeys(model.parameters(), 0.0)

    def update(opt):
        with tg.no_grad():
            for p in opt.params:
                velocity[p] = 0.9 * velocity[p] + p.grad
                p -= 0.1 * velocity[p]

    return training(update=update, model=model)


@compiled
def a_schedule_inside_the_step():
    clock = types.SimpleNamespace(t=0)

    def update(opt):
        clock.t += 1
        opt.lr = 0.05 * (1 + math.cos(math.pi * clock.t / 50)) * min(1, clock.t / 3)
        opt.step()

    return training(update=update)


@compiled
def slices_of_captured_arrays():
    step, _, state = training(lambda f, i: nn.mse_loss(f(X[i : i + 4]), Y[i : i + 4]))
    return step, lambda i: (i,), state


@compiled
def one_row_at_a_time():
    x = Tensor(X)
    step, _, state = training(lambda f, i: nn.mse_loss(f(x[i]), Y[i]))
    return step, lambda i: (np.int64(i),), state


@compiled
def a_cursor_into_a_tensor():
    x, i = Tensor(X), 0

    def loss(model):
        nonlocal i
        i = (i + 4) % 24
        return nn.mse_loss(model(x[i : i + 4, :]), Y[i : i + 4])

    step, _, state = training(loss)
    return step, lambda i: (), state


@compiled
def rebinding_data_leaves_the_old_array():
    w, history = Tensor(X[0], requires_grad=True), []

    def step(x):
        w.grad = None
        ((w * x) ** 2).sum().backward()
        w.data = w.data - 0.1 * w.grad

    return step, lambda i: history.append(w.data) or vector(i), lambda: [w, history]


@compiled
def arrays_that_trade_places():
    a, b = np.ones(2), np.zeros(2)

    def step():
        nonlocal a, b
        a, b = b, a
        a += b
        return a * 1

    return step, lambda i: (), lambda: [a, b]


@compiled
def one_record_twice_and_then_two():
    a, b = types.SimpleNamespace(v=1.0), types.SimpleNamespace(v=1.0)

    def step(p, q):
        p.v += 1
        return q.v

    return step, lambda i: (a, b if i % 3 else a), lambda: [a.v, b.v]


@compiled
def truth_values_of_numbers():
    return lambda k: ((k > 1) & (k < 5)) + ((k > 2) | (k < 1)) + ~k, lambda i: (i,), list


@uncompiled
def text_made_from_a_record():
    config = types.SimpleNamespace(mode="")
    return lambda: len(f"{config}"), lambda i: setattr(config, "mode", "a" * (i % 3)) or (), list


@compiled
def decorators_and_inherited_class_state():
    class Base:
        count = 0

        @classmethod
        def scale(cls, x):
            cls.count += 1
            return x * cls.count

        @functools.cached_property
        def two(self):
            return 2.0

    class Derived(Base):
        pass

    item = Derived()
    step = tg.no_grad()(lambda x: item.scale(x) * item.two)
    return step, vector, lambda: [Base.count, Derived.count]


@compiled
def an_op_from_scipy():
    def rule(grad, out, x):
        return grad * np.exp(x - out)

    op = tg.Op("logsumexp", lambda x: scipy.special.logsumexp(x), [rule])
    return training(lambda model, x, y: op(model(x)))


@compiled
def float_and_int_as_types():
    def step(x, k):
        whole = Tensor(x, dtype=float).astype(int).sum() + np.array(x, dtype=int).sum()
        return whole + isinstance(k, int | float) + (x.dtype == float) + int("3") + int(k)

    return step, lambda i: (5 * X[i], i + 0.5), list


@uncompiled
def an_op_that_cannot_be_traced_through():
    erf = tg.Op("erf", lambda x: np.vectorize(math.erf)(x), [lambda g, out, x: g * np.exp(-x * x)])
    return training(lambda model, x, y: erf(model(x)).sum())


@compiled
def an_embedding_and_one_hot_targets():
    table = Tensor(X, requires_grad=True)
    opt = optim.SGD([table], lr=0.1, momentum=0.5)

    def step(index):
        opt.zero_grad()
        loss = nn.cross_entropy(table[index], np.eye(3)[LABELS[np.asarray(index)]])
        loss.backward()
        opt.step()
        return {"loss": loss.item(), "right": float((table[index].argmax(1) == 0).mean())}

    return step, lambda i: (np.array([i, 2, 2]),), table.numpy


@compiled
def running_statistics():
    class Norm(nn.Module):
        def __init__(self):
            self.mean, self.var, self.seen = np.zeros(2), Tensor(np.ones(2)), 0

        def forward(self, x):
            self.mean += 0.1 * (x.data.mean(0) - self.mean)
            self.var = 0.9 * self.var + 0.1 * x.var(axis=0).detach()
            self.seen += len(x)
            return (x - self.mean) / self.var.sqrt()

    norm = Norm()
    step, args, state = training(model=nn.Sequential(nn.Linear(3, 2, rng=0), norm))
    return step, args, lambda: [state(), norm.mean, norm.seen]


@compiled
def a_class_that_draws_its_weights_at_random():
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(3, 2, rng=np.random.default_rng(0))

        def forward(self, x):
            return super().forward(x) * (2 if isinstance(self, Net) else 1)

    return training(model=Net())


@compiled
def dropout_and_printing_switched_off():
    class Dropout(nn.Module):
        training, rng = False, np.random.default_rng(0)

        def forward(self, x):
            if self.training:
                print("dropping")
                return x * (self.rng.random(x.shape) > 0.5)
            return x

    return training(model=nn.Sequential(nn.Linear(3, 2, rng=0), Dropout()))


@compiled
def a_new_dataclass_for_each_batch():
    batch = dataclasses.make_dataclass("Batch", ["x", "y"], frozen=True)
    step, _, state = training(lambda f, b: nn.mse_loss(f(b.x), b.y))
    return step, lambda i: (batch(*rows(i)),), state


@compiled
def named_tuples_enums_sets_and_partials():
    class Pair(typing.NamedTuple):
        a: typing.Any
        b: typing.Any = 2.0

    mode, names = enum.Enum("Mode", "TRAIN TEST"), {"a"}
    times, now = functools.partial(np.multiply, X[0]), mode.TRAIN
    table = collections.defaultdict(float, {(0, 1): 3.0})

    def args(i):
        names.update(["b"] * (i > 5))
        return (Pair(X[i]),)

    def step(pair):
        return Pair(times(pair.a) * table[0, 1], ("b" in names) + (now is mode.TRAIN))

    return step, args, list


@compiled
def two_optimizers_and_a_shared_layer():
    shared, head = nn.Linear(3, 3, rng=0), nn.Linear(3, 2, rng=1)
    model = nn.Sequential(shared, nn.Tanh(), shared, head)
    head.bias.requires_grad = False
    opts = optim.SGD(shared.parameters(), 0.1, 0.9), optim.AdamW(model.parameters())
    return training(update=lambda _: [opt.step() for opt in opts], model=model)


@compiled
def accumulating_over_three_calls():
    w, count = Tensor(X[0], requires_grad=True), [0]
    opt = optim.Adam([w])

    def step(x):
        ((w * x) ** 2).sum().backward()
        count[0] += 1
        if count[0] % 3 == 0:
            w.grad /= 3
            opt.step()
            w.grad.fill(0)

    return step, vector, lambda: [w.numpy(), w.grad, count]


@compiled
def attributes_that_the_step_creates():
    class Log:
        pass

    module = types.ModuleType("settings")

    def step(x):
        Log.last, module.last, rows_of.last = x + 1, x + 2, x + 3

    def rows_of():
        pass

    return step, vector, lambda: [Log.last, module.last, rows_of.last]


@compiled
def a_setter_runs_once():
    class Doubler:
        def __setattr__(self, name, value):
            object.__setattr__(self, name, 2 * value)

    box = Doubler()

    def step(x):
        box.value = x

    return step, vector, lambda: box.value


@compiled
def a_match_statement():
    config = dataclasses.make_dataclass("Config", ["scale", "shift"])
    settings = config(1.0, 0.0)

    def args(i):
        settings.scale, settings.shift = i // 3 + 0.5, i // 5
        return vector(i)

    def step(x):
        match settings:
            case config(a, shift=b):
                return a * x + b

    return step, args, list


@compiled
def text_made_from_a_number():
    return lambda x: len(str(x.sum())) + round(x[0], 2), lambda i: (np.ones(2) * (i % 2),), list


@compiled
def one_array_twice_and_then_two():
    return lambda a, b: a * (a is b), lambda i: (X, X if i % 2 else X + 1), list


@compiled
def an_op_that_reads_what_the_step_sets():
    config = types.SimpleNamespace(mode="off")
    op = tg.Op("f", lambda x: x * (config.mode == "on"), [lambda grad, out, x: grad])

    def step(x):
        config.mode = "on"
        y = op(x)
        config.mode = "off"
        return y

    return step, vector, list


@compiled
def an_op_made_inside_the_step():
    def relu(x):
        saved = {}

        def forward(x):
            saved["mask"] = x > 0
            return x * saved["mask"]

        return tg.Op("relu", forward, [lambda grad, out, x: grad * saved["mask"]])(x).sum()

    return tg.grad(relu), vector, list


@compiled
def an_op_that_saves_for_its_rule():
    saved = types.SimpleNamespace(mask=None)

    def forward(x):
        saved.mask = x > 0
        return x * saved.mask

    relu = tg.Op("relu", forward, [lambda grad, out, x: grad * saved.mask])
    return tg.grad(lambda x: relu(x).sum()), vector, list


@compiled
def writing_through_a_row():
    table = X.copy()

    def step(i):
        row = table[i]
        row += 1

    return step, lambda i: (np.int64(i % 3),), lambda: table


@uncompiled
def a_function_that_numpy_calls_back():
    config = types.SimpleNamespace(k=1.0)

    def step(x):
        config.k += 1
        return np.apply_along_axis(lambda row: row.sum() * config.k, 0, x)

    return step, lambda i: (X[i : i + 2],), list


@uncompiled
def a_caught_error_of_the_values():
    def step(a):
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError:
            return a * 0

    return step, lambda i: (np.eye(2) * i,), list


@uncompiled
def a_caught_error_of_the_tracer():
    def step(x):
        try:
            return np.array([x[0], x[1]])
        except TypeError:
            return np.zeros(2)

    return step, vector, list


@uncompiled
def an_overflow_that_is_to_raise():
    def step(x):
        try:
            with np.errstate(over="raise"):
                return np.exp(x)
        except FloatingPointError:
            return x

    return step, lambda i: (X[i] * 10.0**i,), list


@compiled
def a_comparison_gives_a_real_bool():
    def step(x, epoch):
        warm = epoch < 3
        return x * 0.1 if warm is True else x

    return step, lambda i: (X[i], i), list


@compiled
def a_test_for_nan_gives_a_real_bool():
    def update(opt):
        if math.isnan(opt.params[0].grad.sum().item()) is False:
            opt.step()

    return training(update=update)


@compiled
def a_changing_number_among_other_python_values():
    def step(n, t):
        return len(n * [0] + [1] * n) + len(n * "ab") + (n == "auto") + (t + 1).is_integer()

    return step, lambda i: (i % 2, i % 2 / 2), list


@compiled
def powers_whose_type_depends_on_a_sign():
    def step(n):
        return isinstance(2**n, int) + 2**n

    return step, lambda i: (3 - i,), list


@compiled
def two_equal_records():
    a, b = types.SimpleNamespace(v=1.0), types.SimpleNamespace(v=1.0)
    return lambda x: x * (2 if a == b else 3), lambda i: setattr(a, "v", i % 3) or (X[i],), list


@compiled
def numpy_truth_values_compared_by_identity():
    return lambda x: (x[0] > 0) is (x[1] > 0), vector, list


@compiled
def a_cached_property_that_is_deleted():
    class Settings:
        base = 1.0

        @functools.cached_property
        def scale(self):
            return 2 * self.base

    settings = Settings()

    def args(i):
        settings.base = i
        if i % 3 == 1:
            del settings.scale
        return vector(i)

    return lambda x: x * settings.scale, args, lambda: vars(settings)


@compiled
def zero_grad_of_a_module_with_all_sorts_of_attributes():
    class Net(nn.Module):
        def __init__(self):
            self.parts = types.SimpleNamespace(layer=nn.Linear(3, 2, rng=0))
            self.rng, self.activation = np.random.default_rng(0), lambda x: np.tanh(x)

        def forward(self, x):
            return self.activation(self.parts.layer(x)) + self.rng.normal()

    net = Net()
    return training(update=lambda opt: [opt.step(), net.zero_grad()], model=net)


class Dropout(nn.Module):
    def __init__(self, rng):
        self.rng, self.p = rng, 0.25

    def forward(self, x):
        return x * (self.rng.random(x.shape, dtype=np.float32) >= self.p) / (1 - self.p)


@compiled
def dropout_twice_from_one_generator():
    rng = np.random.default_rng(0)
    layers = nn.Linear(3, 5, rng=0), Dropout(rng), nn.Linear(5, 2, rng=1), Dropout(rng)
    step, args, state = training(model=nn.Sequential(*layers))
    return step, args, lambda: [state(), rng.random()]


@compiled
def draws_on_either_side_of_a_branch():
    rng = np.random.default_rng(0)

    def step(x, scale):
        batch = X[rng.integers(len(X), size=4)][rng.permutation(4)] + rng.choice(LABELS)
        rng.random(3)  # which is unused, and still moves the generator
        if rng.random() < 0.5:
            return batch + rng.uniform(0, scale)
        return batch * rng.normal(x.mean(), np.abs(x), (4, 3))

    return step, lambda i: (X[i], i + 1.0), rng.random


@compiled
def a_step_that_reads_the_optimizers_state():
    return training(update=lambda opt: [opt.step(), opt.state[0].update(m=opt.state[0]["m"] / 2)])


@compiled
def a_parameter_that_gets_no_gradient():
    model = nn.Sequential(nn.Linear(3, 2, rng=0), nn.Linear(2, 2, rng=1))
    return training(lambda f, x, y: nn.mse_loss(f[0](x), y), model=model)


@compiled
def settings_of_which_only_the_unread_are_unknown():
    settings = argparse.Namespace(scale=2.0, log=open)
    return lambda x: x * settings.scale, lambda i: setattr(settings, "scale", i) or (X[i],), list


@uncompiled
def a_dict_whose_order_changes():
    queue = {"a": 1, "b": 2}

    def step():
        first = next(iter(queue))
        queue[first] = queue.pop(first)

    return step, lambda i: (), lambda: queue


@compiled
def slices_that_see_each_others_writes():
    table = X.copy()

    def step(x):
        rows, column = table[1:3], table[:, 0]
        rows[1:] += x
        table[:2] *= 0.5
        table[1:] = table[:-1]
        column[0] = rows.sum()
        return rows, column * 1

    return step, vector, lambda: table


@compiled
def numpy_functions_of_an_array_and_a_tensor():
    def loss(model, x, y):
        z = model(x)
        mixed = np.hypot(y, z) + y % (z + 9) + np.logaddexp(y, z)
        return np.cumsum(np.sort(mixed), 0).sum() + np.linalg.slogdet(z.T @ z + np.eye(2))[1]

    return training(loss)


@uncompiled
def an_out_array_that_the_step_made():
    def step(x):
        total = np.zeros(3)
        np.cumsum(x, 0, None, total)
        return total

    return step, vector, list


@uncompiled
def a_shuffle_in_place():
    rng, order = np.random.default_rng(0), np.arange(5)
    return lambda: rng.shuffle(order), lambda i: (), lambda: order


@uncompiled
def an_abstract_class_asked_of_a_changing_number():
    return lambda t: 1 + isinstance(t, collections.abc.Iterable), lambda i: (i / 2,), list


@uncompiled
def a_user_dict():
    settings = collections.UserDict(k=1.0)
    return lambda x: x * settings["k"], lambda i: settings.update(k=i) or vector(i), list


@uncompiled
def a_method_of_an_enum():
    scale = [1.0]

    class Mode(enum.Enum):
        TRAIN = 1

        def scale(self):
            return scale[0]

    mode = Mode.TRAIN
    return lambda x: x * mode.scale(), lambda i: scale.insert(0, i) or vector(i), list


@uncompiled
def a_vectorized_function():
    scale = [1.0]
    f = np.vectorize(lambda x: x * scale[0])
    return lambda x: f(x) + f(1.0), lambda i: scale.insert(0, i) or vector(i), list


@uncompiled
def a_context_manager_as_a_decorator():
    count = [0]

    @contextlib.contextmanager
    def counted():
        count[0] += 1
        yield

    return counted()(lambda x: x * 2), vector, lambda: count


@uncompiled
def an_error_that_exit_swallows():
    class Quiet:
        def __enter__(self):
            pass

        def __exit__(self, *error):
            return True

    def step(i):
        with Quiet():
            return X[i + 20]
        return X[0]

    return step, lambda i: (i,), list


@uncompiled
def an_error_that_a_group_swallows():
    def step(i):
        row = X[0]
        try:
            row = X[i + 20]
        except* IndexError:
            pass
        return row

    return step, lambda i: (i,), list


@uncompiled
def writing_through_a_row_of_a_tensor():
    table = Tensor(X)

    def step(i):
        row = table[i]
        row += 1

    return step, lambda i: (i,), table.numpy


def flat(tree):
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in flat(branch)]
    return [] if tree is None else [tree.numpy() if isinstance(tree, Tensor) else np.array(tree)]


def compare(jit, case):
    (plain, plain_args, plain_state), (function, args, state) = case(), case()
    step = jit(function)
    got, expected = [], []
    for i in range(12):
        got += flat([step(*args(i)), state()])
        expected += flat([plain(*plain_args(i)), plain_state()])
    got += flat([step.repeat(9, *args(1)), state()])
    last = plain_args(1)
    expected += map(np.stack, zip(*[flat(plain(*last)) for _ in range(9)], strict=True))
    for mine, theirs in zip(got, expected + flat(plain_state()), strict=True):
        assert_allclose(mine, theirs, rtol=1e-8, atol=1e-12, strict=True)
    return step


@pytest.mark.parametrize("case", COMPILED)
def test_it_is_compiled_and_like_the_plain_function(jit, case):
    step = compare(jit, case)
    assert step.plain_calls == 0 and step.traces <= 6


@pytest.mark.parametrize("case", UNCOMPILED)
def test_it_runs_plain_and_says_so(case):
    with pytest.warns(UserWarning, match="uncompiled"):
        compare(numpy_jit, case)
