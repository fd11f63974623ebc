"""The checks can fail: break each built-in rule in several ways, and each is caught and named."""

import copy
from functools import partial

import numpy as np
import pytest
from hypothesis import Phase, find, settings

import tinygrad_edu as tg
from tinygrad_edu.check import gradcheck
from tinygrad_edu.check.properties import calls
from tinygrad_edu.check.properties.calls import domain_of
from tinygrad_edu.ops import CORE_OPS, TABLE

RULES = [(op.name, i) for op in CORE_OPS for i in range(len(op.vjps) or 2) if op.rule(i)]


def rule_for(op, position):
    """As `op.rule`, but it stays the same when the op is patched."""
    return copy.copy(op).rule(position)


def breakages(op, position):
    rule = rule_for(op, position)
    yield lambda *args, **params: -rule(*args, **params)
    yield lambda *args, **params: 2 * rule(*args, **params)
    yield lambda *args, **params: 1.0001 * rule(*args, **params)
    yield lambda grad, out, *inputs, **params: rule(out, out, *inputs, **params)
    if op.name != "add":  # whose two rules are the same
        yield from (other for other in op.vjps if other and other is not rule)


def telling_call(op, position):
    """A small call, off the kinks, at which the rule has something to get wrong."""

    def small(call):
        if op.name == "where" and len(np.unique(call.inputs[0])) < 2:
            return False  # both branches must be taken
        if not isinstance(op.shapes, str):
            return True  # it has one example of its shapes
        sizes = [x.size for x in call.inputs]
        return position < len(sizes) and sizes[position] in (2, 3) and max(sizes) <= 6

    # Hypothesis gives the shapes. Values that all differ are quicker to draw here.
    layout, params = find(
        calls(op), small, settings=settings(max_examples=1000, phases=[Phase.generate])
    )
    rng = np.random.default_rng(0)
    for _ in range(100):
        inputs = [redraw(rng, x, domain_of(op, i)) for i, x in enumerate(layout)]
        out = np.asarray(op(*inputs, **params))
        slope = op.rule(position)(rng.normal(size=out.shape), out, *inputs, **params)
        if abs(slope).max() > 0.1:
            return inputs, params
    raise AssertionError(f"the rule of {op.name} was all but zero on every call")


def all_at_once(rules, *args, **params):
    return [rule and rule(*args, **params) for rule in rules]


def redraw(rng, x, domain):
    if x.dtype.kind == "f":
        return np.asarray(rng.uniform(max(domain.low, -2), min(domain.high, 2), x.shape))
    return x


@pytest.mark.parametrize(("name", "position"), RULES)
def test_a_broken_rule_is_caught_and_named(name, position, monkeypatch):
    op = TABLE[name]
    inputs, params = telling_call(op, position)
    # The op is buried in others, none of which is the op itself.
    before = tg.negative if name != "negative" else TABLE["positive"]
    after = tg.sin if name != "sin" else tg.cos

    def f(x):
        return after(op(*inputs[:position], before(x), *inputs[position + 1 :], **params))

    x = before(inputs[position])
    assert gradcheck(f, x)
    rules = [rule_for(op, i) for i in range(len(op.vjps) or len(inputs))]
    for broken in list(breakages(op, position)):
        changed = [*rules[:position], broken, *rules[position + 1 :]]
        if op.vjps:
            monkeypatch.setattr(op, "vjps", changed)
        else:
            monkeypatch.setattr(op, "backward", partial(all_at_once, changed))
        report = gradcheck(f, x, raise_on_failure=False)
        assert (report.verdict, report.op, report.argument) == ("wrong", name, position)
