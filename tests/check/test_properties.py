"""The Hypothesis strategies, check_op, and random programs."""

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import tinygrad_edu as tg
from tinygrad_edu import Domain, Op
from tinygrad_edu.check import gradcheck
from tinygrad_edu.check.properties import (
    axes,
    broadcastable,
    check_op,
    indices,
    matmul_pairs,
    programs,
    tensors,
)
from tinygrad_edu.core.engine import topological_order
from tinygrad_edu.ops import CORE_OPS, TABLE

SEARCH = settings(max_examples=2000, phases=[Phase.generate, Phase.shrink])


def test_random_programs_give_no_false_alarm_and_reach_every_op():
    reached = set()

    @settings(max_examples=300)
    @given(programs())
    def test(program):
        gradcheck(program.function, *program.inputs)
        graph = topological_order(program.function(*program.inputs))
        reached.update(node.op.name for node in graph if node.op)

    test()
    assert reached == {op.name for op in CORE_OPS}


@given(programs(max_steps=5))
def test_random_programs_to_second_order(program):
    gradcheck(program.function, *program.inputs, order=2)


@given(programs())
def test_the_repr_of_a_program_is_a_script(program):
    exec(repr(program), script := {})
    assert script["f"](*script["inputs"]).item() == program.function(*program.inputs).item()


def test_a_failing_program_shrinks_to_one_line(monkeypatch):
    monkeypatch.setattr(tg.tanh, "vjps", [lambda grad, out, x: grad * (1 - out)])
    monkeypatch.setattr(f"{programs.__module__}.CORE_OPS", [tg.add, tg.sin, tg.tanh])  # for speed

    def fails(program):
        return "tanh" in program.source and not check(program)

    def check(program):
        return gradcheck(program.function, *program.inputs, raise_on_failure=False)

    program = find(programs(), fails, settings=SEARCH)
    assert program.source == "def f(x0):\n    v0 = tg.tanh(x0)\n    return v0.sum()\n"
    assert "v0 = tg.tanh(x0)" in check(program).site


def test_an_op_added_to_the_table_joins_the_programs(monkeypatch):
    new = Op("new", np.expm1, [lambda g, out, x: g * (out + 1)])
    monkeypatch.setitem(TABLE, "new", new)
    monkeypatch.setattr(f"{programs.__module__}.CORE_OPS", [*CORE_OPS, new])
    search = settings(SEARCH, phases=[Phase.generate])
    program = find(programs(), lambda program: "new" in program.source, settings=search)
    assert gradcheck(program.function, *program.inputs)


@given(broadcastable(3), matmul_pairs(), tensors(domain=Domain(100, 101)), st.data())
def test_strategies_give_valid_arguments(group, pair, x, data):
    assert (group[0] + group[1] + group[2]).requires_grad
    assert (pair[0] @ pair[1]).requires_grad
    assert np.all((x > 100) & (x < 101))
    assert x.sum(data.draw(axes(x.ndim))).size > 0
    assert x[data.draw(indices(x.shape))].size > 0


@pytest.mark.parametrize("shapes", ["(m,k),(k)->(m)", [(2, 3), (3,)]])
def test_check_op_over_a_signature_or_example_shapes(shapes):
    rules = [lambda grad, out, a, v: np.outer(grad, v), lambda grad, out, a, v: grad @ a]
    assert check_op(Op("matvec", np.matmul, rules, shapes=shapes), examples=5)


def doubles_in_place(x):
    x *= 2
    return x


@pytest.mark.parametrize(
    ("forward", "rule", "words"),
    [
        (lambda x: np.clip(x, 0, 6), lambda g, out, x: g * (x > 0), "mine(np.array(8.0))"),
        (np.sin, lambda g, out, x: g * np.cos(x.tolist()), "at order 2"),
        (np.log, lambda g, out, x: g / x, "not finite within its domain"),
        (doubles_in_place, lambda g, out, x: 2 * g, "writes to its input"),
        (lambda x: 2 * x, lambda g, out, x: doubles_in_place(g), "writes to an array"),
        (lambda x: x * np.float64(2), lambda g, out, x: 2 * g, "turns float32 into float64"),
        (np.positive, lambda g, out, x: (g + 1e6) - 1e6, "another gradient in float32"),
        (lambda x: x.T, lambda g, out, x: g, "rule of mine for argument 0"),
    ],
)
def test_check_op_finds(forward, rule, words):
    with pytest.raises(AssertionError) as failure:
        check_op(Op("mine", forward, [rule]))
    assert words in str(failure.value)


def test_check_op_tries_the_extremes_however_few_its_examples():
    relu6 = Op("relu6", lambda x: np.clip(x, 0, 6), [lambda grad, out, x: grad * (x > 0)])
    assert check_op(relu6, examples=1, raise_on_failure=False).verdict == "wrong"


def test_check_op_refuses_what_it_cannot_test():
    with pytest.raises(ValueError, match="no rule"):
        check_op(Op("floor", np.floor, vjps=None))
    with pytest.raises(ValueError, match="neither a signature"):
        check_op(Op("copy", np.copy, [lambda grad, out, x: grad], shapes="square"))
    with pytest.raises(ValueError, match="`kink` of copy is zero on every example"):
        check_op(Op("copy", np.copy, [lambda grad, out, x: grad], kink=np.zeros_like), examples=1)


def test_check_op_is_inconclusive_if_most_examples_are():
    op = Op("high", lambda x: 1e18 + np.sin(x), [lambda grad, out, x: grad * np.cos(x)])
    assert check_op(op, examples=3, raise_on_failure=False).verdict == "inconclusive"
