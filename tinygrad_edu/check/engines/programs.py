"""Small programs: their source text, their right gradients, and smaller versions of them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .operations import Array, Form

LETTERS = "abcdefghkmnpqrstuvw"  # for variables; the result is always y


class Unfit(ValueError):
    """The operands are outside a form's domain, or have shapes that it cannot take."""


@dataclass(frozen=True, eq=False)
class Term:
    """A variable of a program, with its right value. The last term stands for the whole program."""

    value: Array
    form: Form | None = None  # None for a leaf
    operands: tuple["Term", ...] = ()


def leaf(value: ArrayLike) -> Term:
    return Term(np.asarray(np.round(np.asarray(value, float), 2)))


def call(form: Form, *operands: Term) -> Term:
    values = [operand.value for operand in operands]
    ranks = [[len(shape) for shape in shapes] for shapes in form.shapes]
    if (not ranks or [x.ndim for x in values] in ranks) and np.all(form.domain(*values)):
        with suppress(ValueError, IndexError):  # NumPy's verdict on the shapes
            if (result := np.asarray(form.compute(*values))).size:
                return Term(result, form, operands)
    raise Unfit(str(form))


def terms(program: Term) -> list[Term]:
    """The program's variables in the order of its lines, which starts with the leaves."""
    seen: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in seen:
            for operand in term.operands:
                visit(operand)
            seen[term] = None

    visit(program)
    return sorted(seen, key=lambda term: term.form is not None)


def names(program: Term) -> dict[Term, str]:
    order = terms(program)
    named = {term: LETTERS[n] if n < len(LETTERS) else f"v{n}" for n, term in enumerate(order)}
    return {**named, program: "y"}


def gradients(program: Term) -> dict[Term, Array]:
    """The gradient of the sum of the result for each leaf, by the complex-step method.

    f(x + ih) = f(x) + ih f'(x) + O(h^2), so the imaginary part gives the slope with no subtraction
    to lose digits in. It shares no rule with any engine, ours included.
    """
    order, step = terms(program), 1e-30
    values = {term: term.value.astype(complex) for term in order}
    result = {term: np.zeros(term.value.shape) for term in order if term.form is None}
    for source, gradient in result.items():
        for index in np.ndindex(gradient.shape):
            values[source][index] += step * 1j
            for term in order:
                if term.form:
                    values[term] = term.form.compute(*(values[x] for x in term.operands))
            gradient[index] = values[program].imag.sum() / step
            values[source][index] = source.value[index]
    return result


def rewrite(program: Term, change: Callable[[Term], Term], old: Term | None = None) -> Term:
    """Rebuild the program, passing each use of `old`, or of every term, through `change`."""
    rebuilt: dict[Term, Term] = {}
    for term in terms(program):
        operands = [change(rebuilt[x]) if old in (x, None) else rebuilt[x] for x in term.operands]
        rebuilt[term] = call(term.form, *operands) if term.form else term
    return rebuilt[program]


def lone_steps(program: Term) -> Iterator[Term]:
    """Each step as a program of its own, with leaves for operands."""
    for step in terms(program):
        if step.form:
            with suppress(Unfit):
                yield call(step.form, *(leaf(x.value) for x in step.operands))


def smaller(program: Term) -> Iterator[Term]:
    """Programs with fewer steps: cut short, or with a step made a leaf, or with one skipped."""
    steps = [term for term in terms(program)[:-1] if term.form]
    yield from steps
    for step in steps:
        with suppress(Unfit):
            constant = leaf(step.value)
            yield rewrite(program, lambda _: constant, step)  # noqa: B023 (called at once)
        for position, operand in enumerate(step.operands):
            if operand.value.shape == step.value.shape:
                with suppress(Unfit):
                    yield rewrite(program, lambda term: term.operands[position], step)  # noqa: B023
