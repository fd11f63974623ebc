"""Checked by mypy, and never run. Each `type: ignore` is an error that mypy must find."""

from typing import assert_type

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn


def use(x: Tensor) -> None:
    assert_type(x.sum(), Tensor)
    assert_type(x[0], Tensor)
    assert_type(2 * x, Tensor)
    assert_type(x.reshape(-1, 1).T.tanh().mean(axis=0), Tensor)
    assert_type(tg.exp(x), Tensor)
    assert_type(tg.maximum(0, x), Tensor)
    assert_type(tg.where(x > 0, 1.0, x), Tensor)
    assert_type(tg.softmax(x), Tensor)
    assert_type(tg.stack([x, x]), Tensor)
    assert_type(tg.dot([1.0], x), Tensor)
    assert_type(x.dot(np.ones(1)), Tensor)
    assert_type(nn.Linear(1, 1)(x), Tensor)
    assert_type(nn.mse_loss(x, [1.0]), Tensor)
    assert_type(x.item(), float)

    x.sum().bakward()  # type: ignore[attr-defined]
    x.sum(dim=0)  # type: ignore[call-arg]
    x.view(-1)  # type: ignore[attr-defined]
    nn.Parameter(x)  # type: ignore[attr-defined]
