"""What a module finds among its attributes, and what it saves."""

import collections
import copy
import dataclasses
import functools
import logging
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from tinygrad_edu import GradientError, Tensor, nn, no_grad
from tinygrad_edu.jit import jit


class Holding(nn.Module):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return x


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    a: object


class Plain:
    def __init__(self, a):
        self.a = a

    def method(self, x):
        return self.a(x)


Pair = collections.namedtuple("Pair", "a b")


@pytest.mark.parametrize(
    ("hold", "path"),
    [
        (lambda layer: SimpleNamespace(a=layer), "a"),
        (lambda layer: SimpleNamespace(a=[Plain(layer)]), "a.0.a"),
        (Record, "a"),
        (lambda layer: Pair(1, layer), "1"),
        (lambda layer: collections.deque([layer]), "0"),
        (lambda layer: collections.UserDict(a=layer), "a"),
        (lambda layer: collections.ChainMap({"a": layer}), "a"),
        (lambda layer: {"a": layer}.values(), "0"),
        (lambda layer: np.array([layer], object), "0"),
        (lambda layer: lambda x: layer(x), "layer"),
        (lambda layer: Plain(layer).method, "self.a"),
        (lambda layer: layer.forward, "self"),
        (functools.partial, "func"),
        (lambda layer: nn.Sequential(jit(layer)), "0.function"),
    ],
)
def test_a_layer_is_found_in_any_holder(hold, path):
    layer, other = nn.Linear(2, 2), nn.Linear(2, 2)
    model = Holding(p=hold(layer))
    assert model.named_parameters() == [
        (f"p.{path}.weight", layer.weight),
        (f"p.{path}.bias", layer.bias),
    ]
    Holding(p=hold(other)).load_state_dict(model.state_dict())
    assert_equal(other.state_dict(), layer.state_dict())


def test_a_layer_in_a_set_is_refused_by_the_first_call():
    with pytest.raises(TypeError, match=r"`p` .* in a set.* use a list"):
        Holding(p={nn.Linear(1, 1)})(1)
    layer = nn.Linear(1, 1)
    assert len(Holding(layers=[layer], frozen={layer}).parameters()) == 2


def test_the_models_of_its_owner_or_of_a_logger_are_not_its_own():
    model, logger = Holding(layer=nn.Linear(1, 1)), logging.Logger("")
    model.trainer = SimpleNamespace(generator=model, critic=nn.Linear(1, 1))
    model.logger, logger.last_seen = logger, nn.Linear(1, 1)
    assert list(model.state_dict()) == ["layer.weight", "layer.bias"]


class Running(nn.Module):
    def __init__(self):
        self.mean = self.peak = np.zeros(2, int)
        self.stats = SimpleNamespace(count=np.zeros(()), names=np.array(["a", "b"]))
        self.out = None
        self.history = []

    def forward(self, x):
        self.mean, self.peak = self.mean / 2 + x / 2, np.maximum(self.peak, x)
        self.stats.count += 1
        self.out, self.cache = Tensor(x) * 2, x
        self.history.append(self.out)
        return self.out


def test_arrays_are_saved_and_what_forward_keeps_is_not():
    model, fresh = nn.Sequential(Running()), nn.Sequential(Running())
    with no_grad():
        model(np.array([1.0, 3.0]))
    state = pickle.loads(pickle.dumps(model)).state_dict()
    assert_equal(state, {"0.mean": [0.5, 1.5], "0.peak": [1, 3], "0.stats.count": 1})
    fresh.load_state_dict(state)
    assert_equal(fresh.state_dict(), state)
    fresh(np.ones(2))
    assert state["0.stats.count"] == 1


def test_an_array_that_you_add_later_is_saved():
    model = Running()
    model(np.ones(2))
    model.mask = Tensor([1.0, 0.0])
    assert set(model.state_dict()) == {"mask", "mean", "peak", "stats.count"}


def test_a_bad_array_loads_nothing_and_a_missing_one_warns():
    model = Running()
    with pytest.raises(ValueError, match=r"`peak` has shape \(2,\)"):
        model.load_state_dict({"mean": [1, 1], "peak": [1], "stats.count": 1})
    assert_array_equal(model.mean, [0, 0])
    with pytest.warns(match=r"lacks \['peak', 'stats.count'\]"):
        model.load_state_dict({"mean": [1, 1]})
    assert_equal(model.state_dict(), {"mean": [1, 1], "peak": [0, 0], "stats.count": 0})


def test_a_stored_value_that_forward_made_is_loaded_where_it_has_a_place():
    model = Running()
    model(np.ones(2))
    model.load_state_dict({**model.state_dict(), "out": [5.0, 6.0], "history.0": [1.0]})
    assert model.out.tolist() == [5, 6]


GLOBAL_LAYER = nn.Linear(1, 1, bias=False)


def paths(model):
    return [path for path, _ in model.named_parameters()]


def test_a_layer_is_found_where_vars_does_not_show_it():
    class Declared(nn.Module):
        __slots__ = ("slot",)
        shared = nn.Linear(1, 1, bias=False)

    model = Declared()
    model.slot, model.f = nn.Linear(1, 1, bias=False), lambda x: GLOBAL_LAYER(x)
    assert sorted(paths(model)) == ["f.GLOBAL_LAYER.weight", "shared.weight", "slot.weight"]
    assert paths(Holding(f=lambda x: x.GLOBAL_LAYER)) == []


def test_a_callback_to_the_module_hides_no_layer():
    model = Holding()
    model.p = SimpleNamespace(a=nn.Linear(1, 1, bias=False), done=model.forward)
    assert paths(model) == ["p.a.weight"]


def test_a_closure_over_the_whole_model_does_not_make_it_a_part_of_a_layer():
    model = Holding(a=nn.Linear(1, 1))
    model.part = Holding(f=lambda x: model.forward(x))
    model.part.eval()
    assert paths(model.part) == [] and model.training and len(paths(model)) == 2


def test_what_could_not_be_trained_is_refused():
    with pytest.raises(ValueError, match=r"two parts .* `d\.1`"):
        Holding(d={1: nn.Linear(1, 1), "1": nn.Linear(1, 1)}).parameters()
    with pytest.raises(GradientError, match=r"`p\.w` is not a leaf"):
        Holding(p=SimpleNamespace(w=Tensor(1.0, requires_grad=True) * 2)).parameters()


@pytest.mark.parametrize("start", [0, 0.0, np.float64(0), np.zeros(2, int), Tensor([0, 0])])
def test_a_running_mean_is_loaded_whatever_it_starts_as(start):
    class Mean(nn.Module):
        def __init__(self):
            self.mean = self.twice = copy.copy(start)

        def forward(self, x):
            self.mean, self.twice = self.mean + x, self.twice + 2 * x

    model, fresh = Mean(), Mean()
    model(np.array([0.25, 0.75]))
    fresh.load_state_dict(model.state_dict())
    assert (fresh.mean.tolist(), fresh.twice.tolist()) == ([0.25, 0.75], [0.5, 1.5])
    assert_equal(fresh.state_dict(), model.state_dict())


def test_a_numpy_number_and_an_array_in_a_tuple_are_loaded():
    fresh = Holding(mean=np.float64(0), pair=Pair(np.zeros(1, int), "b"))
    fresh.load_state_dict(Holding(mean=np.mean([1, 2]), pair=(np.array([0.5]),)).state_dict())
    assert type(fresh.mean) is np.float64
    assert (fresh.mean, fresh.pair.a.tolist(), fresh.pair.b) == (1.5, [0.5], "b")


def test_an_array_that_two_layers_share_stays_shared():
    counts = np.zeros(2)
    model = Holding(a=Holding(counts=counts), b=Holding(counts=counts))
    model.load_state_dict({"a.counts": [1, 2], "b.counts": [1, 2]})
    assert model.a.counts is model.b.counts and model.a.counts.tolist() == [1, 2]
