"""From a failing program to a small one, and to a cause that further probes confirm.

The suspicions here concern the backward pass as a whole, and `rule_causes` has those about one op.
Each returns None if its probes do not bear it out.
"""

import itertools
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from . import probes
from .guard import Crash, Endless
from .operations import ADD, MATRIX, MEAN, MULTIPLY, SUM, Form
from .programs import Term, call, leaf, lone_steps, names, rewrite, smaller, terms
from .rule_causes import Rule
from .subject import Failure, Subject, sample


class Diagnosis(NamedTuple):
    failure: Failure
    cause: str
    form: Form | None = None  # the op at fault, if one is


def diagnose(engine: Subject, failure: Failure) -> Diagnosis:
    """Blame one op if it fails alone, and otherwise the way that the engine joins ops up."""
    if failure.crash and isinstance(failure.crash.__cause__, Endless):
        return Diagnosis(failure, "it does not finish.")
    usable = not failure.crash or still_works(engine)
    # A sum comes first, because the test of any other step on arrays ends with one.
    for step in sorted(lone_steps(failure.program), key=lambda x: x.form not in (SUM, MEAN)):
        found = next(filter(None, map(engine.run, probes.alone(engine, step))), None)
        if found and (usable or found is failure):
            return Diagnosis(found, Rule(engine, found).cause(), step.form)
    if not usable:
        return Diagnosis(failure, "it raises an exception.")
    failure = shrink(engine, failure)
    if failure.attribute == "grad":
        for suspicion in confused, overwritten, misordered, shared:
            if diagnosis := suspicion(engine, failure):
                return diagnosis
    return Diagnosis(failure, "each op is right alone, but together they fail.")


def still_works(engine: Subject) -> bool:
    """Whether the engine has survived a crash. A global tape may keep the entry that raised."""
    earlier = [text for (text, ran), failure in engine.results.items() if ran and not failure]
    with suppress(Crash):
        engine.execute("".join(f"{text}\ny.backward()" for text in earlier[:1]))
        return True
    return False


def shrink(engine: Subject, failure: Failure) -> Failure:
    size = len(terms(failure.program))
    for candidate in map(engine.finish, smaller(failure.program)):
        if len(terms(candidate)) < size and (found := engine.run(candidate)):
            return shrink(engine, found)
    return failure


def is_half(engine: Subject, failure: Failure | None) -> bool:
    return failure is not None and engine.agree(failure.actual, failure.right / 2)


def confused(engine: Subject, failure: Failure) -> Diagnosis | None:
    """`a * b + a * b` loses a share, though `a * b + a * c` does not."""
    if len(engine.basics) < 2:
        return None
    a, b = leaf(2), leaf(3)
    twins, unlike = (call(ADD, call(MULTIPLY, a, b), call(MULTIPLY, a, x)) for x in (b, leaf(4)))
    if not is_half(engine, engine.run(twins)) or engine.run(unlike):
        return None
    cause = "two nodes with equal numbers are taken for one. Tell nodes apart by `id`, not by `==`."
    return Diagnosis(failure, cause)


def overwritten(engine: Subject, failure: Failure) -> Diagnosis | None:
    """Two equal contributions to one gradient give just one. No order of visits can cause that."""
    cause = "a gradient is overwritten, not added to{}. A value used twice must get both shares."
    for step, join in itertools.product(lone_steps(failure.program), engine.basics[-1:]):
        if is_half(engine, engine.run(engine.finish(call(join, step, probes.again(step))))):
            return Diagnosis(failure, cause.format(f", in `{step.form}`"), step.form)
    for form in engine.basics:
        for x in leaf(3), call(form, leaf(2), leaf(3)):
            if is_half(engine, engine.run(call(form, x, x))):
                return Diagnosis(failure, cause.format(""))
    return None


def misordered(engine: Subject, failure: Failure) -> Diagnosis | None:
    """With positive slopes, too much means a path counted twice, and too little a path lost."""
    excess = [
        found.actual.sum() - found.right
        for found in map(engine.run, probes.diamonds(engine))
        if found and found.attribute == "grad"
    ]
    if not excess:
        return None
    if max(excess) > 0:
        cause = "a node is visited twice, so part of its gradient is passed back twice."
    else:
        cause = "nodes are visited in the wrong order: one is passed before its gradient is whole."
    return Diagnosis(failure, f"{cause} Visit each once, after every node that uses it.")


def shares_arrays(engine: Subject, program: Term) -> bool:
    """Whether, after backward(), the gradients of two variables overlap in memory."""

    def overlap(variables: dict[str, object]) -> bool:
        grads = [getattr(variables[name], "grad", None) for name in names(program).values()]
        arrays = [grad for grad in grads if isinstance(grad, np.ndarray)]
        return any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))

    with suppress(Crash):
        variables = engine.execute(f"{engine.source(program)}\ny.backward()")
        return bool(engine.guard.run(overlap, variables))
    return False


def shared(engine: Subject, failure: Failure) -> Diagnosis | None:
    """Gradients overlap, and all is well once a product with 1 makes a new array at every edge."""
    if len(engine.basics) < 2:
        return None
    plain_sum = engine.finish(sample(ADD, (MATRIX if engine.arrays else (),) * 2))
    apart = rewrite(failure.program, lambda x: call(MULTIPLY, x, leaf(np.ones_like(x.value))))
    overlap = shares_arrays(engine, failure.program) or shares_arrays(engine, plain_sum)
    if not overlap or engine.run(apart):
        return None
    return Diagnosis(
        failure,
        "two gradients share one array, so adding to one in place changes the other. "
        "Copy it, or write `grad = grad + ...` for `grad += ...`.",
    )
