"""Legal Python that could tell a trace from a plain call. Compiled or not, it must act the same.

Each case takes `wrap`, which is `jit` or nothing, and yields what a caller would see.
"""

import abc
import collections
import contextlib
import enum
import functools
import math
import threading
import types
import warnings

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import Tensor
from tinygrad_edu.jit import jit
from tinygrad_edu.ops import TABLE, Op

X = np.arange(1.0, 7.0).reshape(2, 3)
CASES = []


def case(function):
    CASES.append(function)
    return function


def outcome(f, *args):
    try:
        return f(*args)
    except (ArithmeticError, TypeError) as error:
        return type(error)


@case
def numbers_and_strings_compared_by_identity(wrap):
    default = 0.1
    yield from map(wrap(lambda lr: 1 if lr is default else lr), [0.2, 0.3, default, 0.4])
    yield from map(wrap(lambda v: v is np.nan), [1.0, 2.0, np.nan, float("nan")])
    yield from map(wrap(lambda v: v in (None, math.nan)), [1.0, 2.0, math.nan, float("nan")])
    word = "ab"
    yield from map(wrap(lambda text: text is word), [word, "".join(word)])


@case
def calls_that_return_their_argument(wrap):
    yield wrap(lambda x: (np.atleast_1d(x) is x, x.astype(float, copy=False) is x))(X)


@case
def results_that_are_not_numbers(wrap):
    yield wrap(lambda x: x.dtype)(X)
    new, record = wrap(lambda: object()), types.SimpleNamespace()
    yield new() is new()
    yield wrap(lambda: np.array([record, None]))()[0] is record


@case
def text_made_of_code(wrap):
    class Mine:
        pass

    for value in float, math.exp, np.eye, np.array, math, Mine:
        yield wrap(lambda x: str(x))(value).replace(str(value), "the same")
        yield wrap(lambda x: x.__name__)(value)


@case
def an_eq_that_compares_dicts(wrap):
    class Point:
        def __init__(self, x):
            self.x = x

        def __eq__(self, other):
            return self.__dict__ == other.__dict__

    yield wrap(lambda a, b: a == b)(Point(1), Point(2))


@case
def objects_that_share_their_attributes(wrap):
    class Borg:
        pass

    def step():
        a.count += 1
        return b.count

    a, b = Borg(), Borg()
    a.__dict__ = b.__dict__ = {"count": 0}
    yield wrap(step)()


@case
def a_loop_that_an_index_error_ends(wrap):
    class Window:
        def __getitem__(self, i):
            return X[0, self.start + i]

    window, total = Window(), wrap(lambda rows: sum(rows))
    for window.start in 2, 1, 0:
        yield total(window)


@case
def arrays_whose_order_in_memory_changes(wrap):
    def poke(x):
        x.ravel()[0] = 9

    poke, flat, stored = wrap(poke), wrap(lambda x: x.ravel()), wrap(lambda x: x.copy().ravel("K"))
    for order in "FC":
        x = np.array(X, order=order)
        poke(x)
        flat(x)[1] = 8
        yield x, stored(x)
    yield wrap(lambda x: x.copy())(X.astype(">f8")).dtype


@case
def arguments_that_change_after_the_call(wrap):
    def step(x):
        axes, levels = [1, 0], np.array([20.0, 50.0])
        results = np.transpose(x, axes), np.percentile(x, q=levels)
        axes.reverse()
        levels[0] = 0
        return results

    yield wrap(step)(X)


@case
def a_list_that_is_changed_and_put_back(wrap):
    def step(a, b):
        a.append(0)
        return len(b), a.pop()

    step, one = wrap(step), [1]
    yield step(one, [1]), step(one, one)


@case
def errors_that_numpy_is_set_to_raise(wrap):
    invert = wrap(lambda x: 1 / x)
    for mode in "ignore", "raise", "ignore":
        with np.errstate(divide=mode):
            yield outcome(invert, X - 1)


@case
def an_unused_result_that_overflows(wrap):
    step = wrap(lambda x, n: (x + n, 1)[1])
    for n in 1, 2, 300:
        yield outcome(step, np.ones(2, np.uint8), n)


@case
def patches_made_after_the_trace(wrap):
    slope = wrap(tg.grad(lambda x: x.tanh().sum()))
    patches = [(Tensor, "tanh", lambda x: 2 * x), (TABLE["tanh"], "vjps", [lambda g, out, x: g])]
    for patch in patches:
        yield slope(X)
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(*patch)
            yield slope(X)


@case
def state_kept_on_what_is_not_copied(wrap):
    def write(value):
        holder.state = value

    def function():
        pass

    member = enum.Enum("Mode", "TRAIN").TRAIN
    record = type("Record", (collections.namedtuple("Record", "a"),), {})(1)
    number = type("Number", (np.float64,), {})(1)
    op = Op("double", lambda x: 2 * x, vjps=None)
    for holder in member, record, number, op, functools.partial(function), tg.grad, Tensor:
        set_state, read = wrap(write), wrap(lambda: holder.state)  # noqa: B023
        try:
            for value in range(3):
                set_state(value)
                yield holder.state, read()
        finally:
            with contextlib.suppress(AttributeError):
                del holder.state


@case
def classes_that_change(wrap):
    class Base(abc.ABC):
        @abc.abstractmethod
        def run(self): ...

    class Mine:
        unused = 0

    test = wrap(lambda x: (bool(x), isinstance(x, Base)))
    yield test(Mine())
    del Mine.unused
    Mine.__bool__ = lambda self: False
    yield test(Mine())
    Base.register(Mine)
    yield test(Mine())
    yield outcome(wrap(lambda: Base() and 1))

    Mine.size, mine, size = 1, Mine(), wrap(lambda x: x.size)
    mine.size = 2
    yield size(mine)
    Mine.size = property(lambda self: 3)
    yield size(mine)

    layer, truth = tg.nn.Tanh(), wrap(lambda x: bool(x))
    yield truth(layer)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(tg.nn.Tanh, "__len__", lambda self: 0, raising=False)
        yield truth(layer)


@case
def an_operand_that_numpy_calls_into(wrap):
    class Offset:
        def __array__(self, dtype=None, copy=None):
            return np.full(3, self.size)

    offset, shift = Offset(), wrap(lambda x, by: x + by)
    for offset.size in 1.0, 2.0:
        yield shift(X, offset)


@case
def a_gradient_that_depends_on_a_global_parameter(wrap):
    space = {"w": Tensor(X, requires_grad=True), "__name__": "user"}
    yield wrap(tg.grad(eval("lambda x: (x * w).sum()", space)))(X)


@case
def a_choice_among_values_of_several_types(wrap):
    rng = np.random.default_rng(0)
    step = wrap(lambda: [2 * x if x else x for x in [rng.choice([1, None, 2.5])]])
    yield [step() for _ in range(12)]


@case
def results_of_numpy_that_depend_on_values(wrap):
    power = wrap(lambda x, n: np.linalg.matrix_power(x, n))
    yield [power(np.diag([1, 2]), n) for n in (2, 1, -1, 3, -2)]
    differences = wrap(lambda x, n: np.diff(x, n))
    yield [differences(X[0], n).base is X for n in (2, 1, 0)]
    same = wrap(lambda x, n: np.linalg.matrix_power(x, n) is x)
    yield [same(np.eye(2), n) for n in (3, 2, 1, 4)]
    lengths = wrap(lambda x: (np.linalg.norm(x), np.std(x)))
    with np.errstate(over="ignore"):
        yield [lengths(np.array([-1.0, 1.0, -1.0, 1.0]) * size) for size in (1, 1e200)]


@case
def writes_through_one_element(wrap):
    def bump(x, i):
        element = x[i, 0, ...] if isinstance(x, np.ndarray) else x[i, 0]
        element += 1

    for x in X.copy(), Tensor(X):
        step = wrap(bump)
        for i in 0, 1, 0:
            step(x, i)
        yield x
    element = wrap(lambda x: x[0, 0])(x)
    element += 1
    yield x


@case
def a_rule_that_the_function_replaces(wrap):
    def replace():
        op.vjps[0] = None

    op = Op("arctan", np.arctan, vjps=[lambda grad, out, x: grad])
    yield wrap(replace)(), op.vjps


@pytest.mark.parametrize("case", CASES)
def test_it_acts_as_the_plain_function(case):
    expected = [repr(x) for x in case(lambda f: f)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit runs this function uncompiled")
        assert [repr(x) for x in case(jit)] == expected


def test_a_file_is_written_on_every_call(tmp_path):
    path = tmp_path / "ones"
    save = jit(lambda name: np.ones(2).dump(name))
    with pytest.warns(UserWarning, match="`dump`"):
        save(str(path))
    path.unlink()
    save(str(path))
    assert path.exists()


def test_undoing_a_draw_repeats_no_other_threads(monkeypatch):
    rng, drawn = np.random.default_rng(0), []
    other = threading.Thread(target=lambda: drawn.append(rng.random()))
    step = jit(lambda x: rng.random() if x.sum() > 0 else 0.0)
    step(X)

    def run_while_another_draws(*inputs):
        other.start()
        other.join(0.05)  # it must still be waiting when this call's draw is undone

    monkeypatch.setattr(step, "_variants", (step._last._replace(run=run_while_another_draws),))
    step(-X)
    other.join()
    drawn += rng.random(2).tolist()
    assert drawn == np.random.default_rng(0).random(4).tolist()[1:]
