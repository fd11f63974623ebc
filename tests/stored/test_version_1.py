"""What release 0.1.0 stored opens whole, and training goes on as it would have there."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn, optim

FOLDER = Path(__file__).with_name("version_1")
X, Y = np.arange(8.0).reshape(4, 2) / 8, np.array([[0.0], [1.0], [1.0], [0.0]])
OPTIMIZERS = {"sgd": optim.SGD, "adam": optim.Adam, "adamw": optim.AdamW}


@pytest.fixture
def stored():
    return pickle.loads((FOLDER / "objects.pickle").read_bytes())


def assert_goes_on_as_then(model, optimizer, expected):
    for _ in range(3):
        optimizer.zero_grad()
        model.loss(model(X), Y).backward()
        optimizer.step()
    state = model.state_dict()
    assert_array_equal(state.pop("counts"), [0, 1, 2])
    assert state.keys() == expected.keys()
    for path, values in expected.items():
        assert_allclose(state[path], values, rtol=1e-12)


def test_leaves(stored):
    leaf, constant = stored["leaf"], stored["constant"]
    assert repr(leaf) == "Tensor([3., 2.], dtype=float32, requires_grad=True, name='w')"
    leaf.sum().backward()
    assert_array_equal(leaf.grad, np.float32([7, 5]), strict=True)
    assert repr(constant) == "Tensor([1, 2])"


def test_a_users_op(stored):
    total = stored["op"](stored["leaf"], 1)
    assert total.tolist() == [4, 3] and not total.requires_grad


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_pickled_model_with_its_optimizer(stored, name):
    model, optimizer = stored[name]
    assert [p.label for p in model.parameters()] == ["0.weight", "0.bias", "4.weight", "4.bias"]
    assert model[0].bias.frozen
    assert_goes_on_as_then(model, optimizer, stored[f"{name} three steps later"])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_state_dicts(stored, name):
    model = nn.Sequential(nn.Linear(2, 3), tg.tanh, tg.softmax, nn.ReLU(), nn.Linear(3, 1))
    model.loss, model.scale, model.counts = nn.mse_loss, Tensor([0.0]), np.arange(3.0)
    model[0].bias.requires_grad = False
    with np.load(FOLDER / f"{name}.npz") as state, pytest.warns(match=r"lacks \['counts'\]"):
        model.load_state_dict(state)
    optimizer = OPTIMIZERS[name](model.parameters())
    optimizer.load_state_dict(stored[f"{name} state"])
    assert_goes_on_as_then(model, optimizer, stored[f"{name} three steps later"])


def test_functions_that_a_module_may_hold():
    held = pickle.loads((FOLDER / "functions.pickle").read_bytes())
    assert held == [tg.no_grad, Tensor.numpy, tg.norm, tg.grad, nn.cross_entropy]
