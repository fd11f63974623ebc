import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_edu import GradientError, Tensor, nn


class Net(nn.Module):
    def __init__(self):
        self.blocks = [nn.Linear(2, 2, rng=0), nn.Linear(2, 2, bias=False, rng=1)]
        self.extra = {"gain": Tensor(1.0, requires_grad=True)}
        self.tied, self.me = self.blocks[0], self
        self.offset = Tensor([1.0, 2.0])

    def forward(self, x):
        self.hidden = self.blocks[0](x + self.offset)
        return self.blocks[1](self.hidden) * self.extra["gain"]


PATHS = ["blocks.0.weight", "blocks.0.bias", "blocks.1.weight", "extra.gain"]


def test_parameters_are_found_once_and_stay_when_frozen():
    net = Net()
    net(np.ones(2))
    for parameter in net.parameters():
        parameter.requires_grad = False
    assert [path for path, _ in net.named_parameters()] == PATHS
    assert [parameter.label for parameter in net.parameters()] == PATHS


def test_a_weight_that_is_not_a_leaf_is_an_error():
    net = Net()
    net.scaled = Tensor([1.0], requires_grad=True) * 0.1
    with pytest.raises(GradientError, match="`scaled` is not a leaf"):
        net.parameters()


def test_a_parameter_cannot_be_replaced_by_something_untrainable():
    layer = nn.Linear(2, 2)
    for value in np.eye(2), Tensor(np.eye(2)), layer.weight * 0.1:
        with pytest.raises(TypeError, match=r"weight\.data = "):
            layer.weight = value
    layer.weight = Tensor(np.ones((3, 2)), requires_grad=True)
    assert repr(layer) == "Linear(weight: (3, 2), bias: (2,))"
    with pytest.raises(AttributeError, match="requires_grad=True"):
        nn.Parameter(1)


def test_initialisation_is_seeded_or_fresh_and_never_global():
    before = np.random.get_state()[1].copy()
    assert_array_equal(nn.Linear(9, 4, rng=1).weight.data, nn.Linear(9, 4, rng=1).weight.data)
    assert not np.array_equal(nn.Linear(9, 4).weight.data, nn.Linear(9, 4).weight.data)
    assert 0.3 < np.abs(nn.Linear(9, 99, rng=1).weight.data).max() <= 1 / 3
    assert_array_equal(np.random.get_state()[1], before)


def test_sequential():
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Tanh(), nn.Sigmoid())
    x = np.array([[1.0, -2.0]])
    h = np.tanh(np.maximum(x @ model[0].weight.data + model[0].bias.data, 0))
    assert_allclose(model(x).data, 1 / (1 + np.exp(-h)))
    assert list(model.state_dict()) == ["0.weight", "0.bias"]
    with pytest.raises(TypeError, match="one by one"):
        nn.Sequential([nn.Tanh()])


def test_state_loads_whole_or_not_at_all():
    net = Net()
    saved = net.state_dict()
    assert list(saved) == [*PATHS, "offset"]
    changed = {path: value + 1 for path, value in saved.items()}
    with pytest.raises(ValueError, match=r"`offset` has shape \(2,\)"):
        net.load_state_dict({**changed, "offset": np.ones(3)})
    with pytest.raises(ValueError, match="typo"):
        net.load_state_dict({**changed, "typo": 1})
    np.testing.assert_equal(net.state_dict(), saved)
    net.load_state_dict(changed)
    changed["offset"][:] = 0
    assert_array_equal(net.offset.data, [2, 3])


PAIRED = [nn.mse_loss, nn.binary_cross_entropy, nn.binary_cross_entropy_with_logits]


def test_loss_values():
    p, t = np.array([0.2, 0.7]), np.array([0.0, 0.9])
    entropy = -(t * np.log(p) + (1 - t) * np.log(1 - p))
    assert_allclose(nn.mse_loss(p, t).item(), 0.04)
    assert_allclose(nn.binary_cross_entropy(p, t, "none").data, entropy)
    logits = np.log(p / (1 - p))
    assert_allclose(nn.binary_cross_entropy_with_logits(logits, t, "sum").item(), entropy.sum())
    two = np.stack([np.zeros(2), logits], axis=1)
    assert_allclose(nn.cross_entropy(two, np.stack([1 - t, t], axis=1)).item(), entropy.mean())
    assert_allclose(nn.cross_entropy(two, [0, 1], "none").data, -np.log([0.8, 0.7]))
    assert_allclose(nn.binary_cross_entropy_with_logits([40], [1]).item(), np.exp(-40))


@pytest.mark.parametrize("loss", PAIRED)
def test_a_column_against_a_row_names_both_shapes(loss):
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        loss(np.full((3, 1), 0.5), np.ones(3))


@pytest.mark.parametrize(
    ("loss", "input", "target", "message"),
    [
        (nn.cross_entropy, np.zeros((2, 3)), [0, -1], r"0\.\.2.* from -1"),
        (nn.cross_entropy, np.zeros((2, 3)), [0, 3], r"0\.\.2.* to 3"),
        (nn.cross_entropy, np.zeros((2, 3)), [0.0, 1.0], "integers"),
        (nn.cross_entropy, np.zeros((2, 3)), [[0], [1]], r"\(2, 3\).*\(2, 1\)"),
        (nn.cross_entropy, np.zeros((2, 1)), [[0], [1]], "binary_cross_entropy_with_logits"),
        (nn.cross_entropy, np.zeros((2, 3, 4)), np.zeros((2, 3), int), "reshape"),
        (nn.cross_entropy, np.zeros(4), [1, 0, 0, 0], "binary_cross_entropy_with_logits"),
        (nn.cross_entropy, np.zeros((1, 2)), [[1, 1]], "add up to 1"),
        (nn.binary_cross_entropy, [1.5], [1], r"predictions must lie in 0\.\.1"),
        (nn.binary_cross_entropy, [0.5], [np.nan], "NaN"),
        (nn.binary_cross_entropy_with_logits, [0.5], [-1], r"targets must lie in 0\.\.1"),
    ],
)
def test_bad_targets(loss, input, target, message):
    with pytest.raises((ValueError, TypeError), match=message):
        loss(input, target)


def test_bad_reduction():
    with pytest.raises(ValueError, match="average"):
        nn.mse_loss([1], [1], "average")
