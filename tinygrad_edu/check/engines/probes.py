"""The programs that an engine is tried on. Each adds one idea to those before it."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from .operations import ADD, MATRIX, MULTIPLY, SUM, Form, Shape
from .programs import Term, Unfit, call, leaf, terms
from .subject import Subject, sample

# An added axis, then a stretched one, then both at once.
BROADCASTS = [
    pair
    for small in [(3,), (), (2, 1), (1, 3), (1, 1), (1,)]
    for pair in [(MATRIX, small), (small, MATRIX)]
] + [((2, 1), (3,)), ((3, 3), (3,)), ((3, 3), (3, 1)), ((2, 2, 3), (3,)), ((2, 2, 3), (2, 1))]


def weights(shape: Shape, first: int = 4) -> Term:
    return leaf(first + np.arange(np.prod(shape, dtype=int)).reshape(shape))


def weighted(step: Term, first: int = 4) -> Term:
    """A step whose upstream gradient is not 1, and differs from element to element."""
    return call(MULTIPLY, step, weights(step.value.shape, first))


def again(step: Term) -> Term:
    return Term(step.value, step.form, step.operands)


def steps(engine: Subject, forms: Iterable[Form], arrays: bool) -> Iterator[Term]:
    """Each form called once on leaves, at several values and shapes."""
    for form in forms:
        if arrays:
            shapes = list(form.shapes) or [(MATRIX,) * form.arity]
            if engine.broadcasts and form.arity == 2 and not form.shapes:
                shapes += BROADCASTS
            yield from (sample(form, shape, seed) for seed, shape in enumerate(shapes))
            yield sample(form, shapes[0], seed=1)
        elif not form.shapes:
            yield from (sample(form, ((),) * form.arity, seed) for seed in range(2))
            for values in itertools.product([-1.5, 0.0, 2.5], repeat=form.arity):
                with suppress(Unfit):
                    yield call(form, *map(leaf, values))


def alone(engine: Subject, step: Term) -> Iterator[Term]:
    """Tests of one rule: as the last op, and then with another after it."""
    yield engine.finish(step)
    if MULTIPLY in engine.forms:
        yield engine.finish(weighted(step))


def rules(engine: Subject, forms: Iterable[Form], arrays: bool = False) -> Iterator[Term]:
    for step in steps(engine, forms, arrays):
        yield from alone(engine, step)


def reuses(engine: Subject, forms: Iterable[Form], arrays: bool = False) -> Iterator[Term]:
    """Programs that use a leaf twice, but no result of an op."""
    for form, join in itertools.product(forms, engine.basics[-1:]):
        for step in itertools.islice(steps(engine, [form], arrays), 1):
            if form.arity == 2:
                with suppress(Unfit):
                    yield engine.finish(call(form, step.operands[0], step.operands[0]))
            yield engine.finish(call(join, step, again(step)))
            beside = call(join, step, weights(step.value.shape))
            yield engine.finish(call(join, beside, again(step)))
            yield engine.finish(call(join, again(step), beside))


def diamonds(engine: Subject) -> Iterator[Term]:
    """Two paths of various lengths from one result to the end. All their slopes are positive."""
    if engine.basics:
        scale, join = engine.basics[0], engine.basics[-1]
        for lengths in [(0, 0), (1, 1), (0, 1), (1, 0), (0, 2), (2, 0), (1, 3), (3, 1), (0, 12)]:
            paths = [call(scale, leaf(2), leaf(3))] * 2
            for side, length in enumerate(lengths):
                for n in range(length):
                    paths[side] = call(scale, paths[side], leaf([1.5, 0.5, 1.25][(n + side) % 3]))
            yield call(join, *paths)


def random_programs(engine: Subject, forms: list[Form], arrays: bool, count: int) -> Iterator[Term]:
    rng = np.random.default_rng(0)
    if arrays:  # a result whose shape is not NumPy's would broadcast differently later on
        forms = [f for f in forms if not f.shapes or engine.follows_numpy(sample(f, f.shapes[0]))]
    else:
        forms = [form for form in forms if not form.shapes]
    shapes: list[Shape] = [MATRIX, MATRIX, (3, 2), (3, 3), (3,), (2, 1), (1, 3), ()]
    forms += [form for form in forms if form.arity == 2] * 3  # they are what joins paths
    for _ in range(count if forms else 0):
        chosen = [shapes[n] if arrays else () for n in rng.integers(len(shapes), size=3)]
        pool = [leaf(rng.integers(-12, 13, shape) / 4) for shape in chosen]
        for _ in range(rng.integers(4, 16)):
            form = forms[rng.integers(len(forms))]
            operands = [pool[-min(n, len(pool))] for n in rng.geometric(0.35, form.arity)]
            same_shape = len({x.value.shape for x in operands}) == 1
            if form.shapes or same_shape or engine.broadcasts:
                with suppress(Unfit):
                    if abs((step := call(form, *operands)).value).max() < 40:
                        pool.append(step)
        if (program := max(pool, key=lambda term: len(terms(term)))).form:
            yield engine.finish(program)


def everything(engine: Subject, count: int) -> Iterator[Term]:
    """All the probes but those of optional forms, with `count` random programs of each kind."""
    forms = [form for form in engine.forms if not form.optional]
    # sum is among the first because every probe of arrays ends with it.
    first = [form for form in forms if form in (SUM, MULTIPLY, ADD)]
    rest = [form for form in forms if form not in first]
    for arrays in engine.kinds:
        for group in first, rest:
            yield from rules(engine, group, arrays)
            yield from reuses(engine, group, arrays)
            yield from diamonds(engine)
    for arrays in engine.kinds:
        yield from random_programs(engine, forms, arrays, count)
