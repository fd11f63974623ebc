"""Autograd against the formulas that a textbook derives by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tinygrad_edu import Tensor
from tinygrad_edu.models.network import Network
from tinygrad_edu.models.tutorials.admissions import cross_entropy, squared_error, unit

SIZES = st.integers(1, 6)


def reals(shape):
    return arrays(float, shape, elements=st.floats(-1.5, 1.5), fill=st.nothing())


def sigmoid(h):
    return 1 / (1 + np.exp(-h))


@pytest.mark.parametrize(
    ("row_loss", "error_term"),
    [(squared_error, lambda y, p: (y - p) * p * (1 - p)), (cross_entropy, lambda y, p: y - p)],
    ids=["squared error", "cross-entropy"],
)
@given(st.data(), SIZES, SIZES)
def test_the_error_term(row_loss, error_term, data, rows, inputs):
    x = data.draw(reals((rows, inputs)))
    y = data.draw(arrays(float, rows, elements=st.sampled_from([0, 1])))
    w = Tensor(data.draw(reals(inputs)), requires_grad=True)
    h, p = unit(w, Tensor(x))
    h.retain_grad()
    row_loss(p, Tensor(y)).sum().backward()

    term = error_term(y, sigmoid(x @ w.numpy()))
    np.testing.assert_allclose(-h.grad, term, atol=1e-9)
    np.testing.assert_allclose(-w.grad, x.T @ term, atol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
@given(st.data(), SIZES, SIZES, SIZES)
def test_backpropagation_through_the_hidden_layer(classes, data, rows, inputs, hidden):
    network = Network(inputs, hidden, classes)
    state = {path: data.draw(reals(w.shape)) for path, w in network.state_dict().items()}
    network.load_state_dict(state)
    x = data.draw(reals((rows, inputs)))
    y = data.draw(arrays(int, rows, elements=st.integers(0, classes - 1)))
    network.loss(*network.batch(x, y)).backward()

    a = np.tanh(x @ state["hidden.weight"] + state["hidden.bias"])
    z = a @ state["output.weight"] + state["output.bias"]
    if classes == 2:
        output_error = (sigmoid(z) - y[:, None]) / rows
    else:
        output_error = (np.exp(z) / np.exp(z).sum(axis=1)[:, None] - np.eye(classes)[y]) / rows
    hidden_error = output_error @ state["output.weight"].T * (1 - a**2)
    by_hand = {
        "output.weight": a.T @ output_error,
        "output.bias": output_error.sum(axis=0),
        "hidden.weight": x.T @ hidden_error,
        "hidden.bias": hidden_error.sum(axis=0),
    }
    for path, parameter in network.named_parameters():
        np.testing.assert_allclose(parameter.grad, by_hand.pop(path), atol=1e-12)
    assert not by_hand
