"""The arithmetic that the page works out is right, as a reader would redo it."""

import json
import re

import numpy as np
import pytest
from hypothesis import given

from tinygrad_edu import Tensor
from tinygrad_edu.check.properties import programs
from tinygrad_edu.ops import TABLE
from tinygrad_edu.study import explain, page

FUNCTIONS = {**vars(np), **TABLE}


def worked(steps):
    data = json.loads(re.search('json">(.*)</script>', page.document(steps._record))[1])
    return [x["worked"] for op in data["ops"] for x in (op, *op["rules"]) if x["worked"]]


def test_a_matrix_product_and_a_broadcast():
    x, w, b = np.arange(1.0, 11).reshape(5, 2), Tensor([0.5, -1.0], True), Tensor(2.0, True)
    h = x @ w + b
    shown = {forms[0]: forms[1:] for forms in worked(explain(h, np.full(5, 2.0)))}
    assert shown["w.grad[0]"] == [
        "x[0, 0] * v1.grad[0] + x[1, 0] * v1.grad[1] + (3 more terms)",
        "1 * 2 + 3 * 2 + 42",
        "50",
    ]
    assert shown["b.grad"][1:] == ["2 + 2 + 6", "10"]


def test_digits_are_enough():
    p = Tensor(12.0, True).sigmoid()
    q = 1 - p
    assert ["q", "1 - p", "1 - 0.99999386", "6.144e-6"] in worked(explain(q))


@given(programs())
def test_random_programs(program):
    loss = program.function(*program.inputs)
    for forms in worked(explain(loss)) if loss.op else []:
        if len(forms) > 3:
            with np.errstate(all="ignore"):
                redone = eval(forms[-2], FUNCTIONS)
            assert redone == pytest.approx(float(forms[-1]), rel=0.01, abs=1e-9), forms
