"""Why an op fails alone. Each suspicion gives its cause in words, if more probes bear it out."""

import itertools
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from . import probes
from .guard import Crash
from .operations import DISTINCT_INDEX, MATRIX, MULTIPLY, REPEATED_INDEX, Array
from .programs import Term, Unfit, call, gradients, leaf, terms
from .subject import Failure, Subject, sample


class Rule:
    """Suspicions about an op that fails alone. It is the first step of the failing program."""

    def __init__(self, engine: Subject, failure: Failure) -> None:
        self.engine, self.failure = engine, failure
        self.step = next(term for term in terms(failure.program) if term.form)
        assert self.step.form
        self.form = self.step.form
        self.shapes = tuple(x.value.shape for x in self.step.operands)
        self.position = int(failure.term is self.step.operands[-1]) * (self.form.arity - 1)
        self.operand = "ab"[self.position]
        self.fresh = [sample(self.form, self.shapes, seed) for seed in (11, 12, 13)]

    def cause(self) -> str:
        if self.failure.attribute == "data":
            if self.failure.term in self.step.operands:
                return f"a wrong forward value: `{self.form}` does not leave its operand as it was."
            return self.swapped() or f"a wrong forward value from `{self.form}`."
        if crash := self.failure.crash:
            return self.unseeded() or self.broadcast() or self.raised(crash)
        suspicions = self.unseeded, self.broadcast, self.swapped, self.transposed, self.repeated
        for suspicion in suspicions:
            if cause := suspicion():
                return cause
        return self.wrong_rule()

    def raised(self, crash: Crash) -> str:
        name = self.engine.name
        if not crash.__cause__:
            return f"`{self.form}` does not return a {name}."
        when = "" if self.engine.run(self.step, backward=False) else " in backward()"
        cause = f"`{self.form}` raises an exception{when}."
        if re.search(rf"unsupported operand.*'{name}'", str(crash)):
            cause += f" Is a {name} used where its `.data` is meant?"
        if when and re.search("'(float|int)' object has no attribute '(ndim|shape)'", str(crash)):
            cause += " Is a gradient a plain number? With arrays, start from `np.ones(shape)`."
        return cause

    def claimed(self, step: Term, last: Term | None = None) -> Array:
        """The engine's gradient for the operand in question, in a program that ends with `last`."""
        operand = step.operands[self.position]
        grad = self.engine.differentiate(self.engine.finish(last or step), operand)
        return grad if grad.any() else np.zeros_like(operand.value)

    def right(self, step: Term) -> Array:
        return gradients(self.engine.finish(step))[step.operands[self.position]]

    def unseeded(self) -> str | None:
        engine, program = self.engine, self.failure.program
        if program.value.size > 1 and MULTIPLY in engine.forms:
            product = sample(MULTIPLY, (MATRIX, MATRIX))
            if engine.differentiate(product, product).tolist() == 1:
                return "`backward()` starts from one number, but y is an array. Start from ones."
        worked = any(ran and not failure for (_, ran), failure in engine.results.items())
        if worked or engine.differentiate(program, program).any() or self.claimed(self.step).any():
            return None
        return "`backward()` does not start from y.grad = 1, so every gradient is 0."

    def broadcast(self) -> str | None:
        if self.form.shapes or len(set(self.shapes)) == 1:
            return None
        if self.engine.run(self.engine.finish(sample(self.form, (MATRIX, MATRIX)))):
            return None
        full = self.step.value.shape
        position = self.shapes[0] == full if self.failure.crash else self.position
        name, shape = "ab"[position], self.shapes[position]
        if shape == full or self.engine.run(self.step, backward=False):
            return None
        added = len(full) - len(shape)
        axes = [f"axis {n}, which was added" for n in range(added)] + [
            f"axis {n}, which was stretched and must keep its length of 1"
            for n, length in enumerate(shape, added)
            if length != full[n]
        ]
        return (
            f"a missing or misplaced sum over a broadcast axis. `{self.form}` is right for equal "
            f"shapes, but {name} went from {shape} to {full}. "
            f"Sum its gradient over {', and '.join(axes)}."
        )

    def swapped(self) -> str | None:
        words = self.form.template.split()
        if len(words) != 3 or words[1] not in ("-", "/", "**", "@"):
            return None
        mirror = replace(self.form, template=" ".join(reversed(words)))
        with suppress(Unfit):
            for step in self.fresh:
                step = call(self.form, *(leaf(abs(x.value)) for x in step.operands))
                other = call(mirror, *step.operands)
                if self.failure.attribute == "grad":
                    alike = self.engine.agree(self.claimed(step), self.right(other))
                else:
                    found = self.engine.run(step, backward=False)
                    alike = self.engine.agree(found.actual if found else step.value, other.value)
                if not alike:
                    return None
            what = "is computed" if self.failure.attribute == "data" else "is differentiated"
            return f"swapped operands: `{self.form}` {what} as `{mirror}`."
        return None

    def transposed(self) -> str | None:
        if "@" not in self.form.formula + self.form.template or MULTIPLY not in self.engine.forms:
            return None
        right, other = [("grad @ b.T", "b"), ("a.T @ grad", "a")][self.position]
        square = [sample(self.form, ((3, 3), (3, 3)), seed) for seed in (11, 12)]
        claims = [self.claimed(step, probes.weighted(step)) for step in square]
        for pair in itertools.product(["grad", "grad.T"], [other, f"{other}.T"]):
            for formula in {" @ ".join(pair), " @ ".join(pair[::-1])} - {right}:
                grad = probes.weights((3, 3)).value
                guesses = [
                    eval(formula, {"grad": grad, other: step.operands[1 - self.position].value})
                    for step in square
                ]
                if all(map(self.engine.agree, claims, guesses)):
                    return (
                        f"a transposed matrix product: `{self.form}` gives {self.operand} the "
                        f"gradient `{formula}`, where it should be `{right}`."
                    )
        return None

    def repeated(self) -> str | None:
        if self.form is not REPEATED_INDEX:
            return None
        distinct = self.engine.finish(call(DISTINCT_INDEX, *self.step.operands))
        right = self.right(self.step)
        once = np.minimum(right, right.max() / 2)
        if self.engine.run(distinct) or not self.engine.agree(self.claimed(self.step), once):
            return None
        return (
            "a repeated index is counted once. NumPy's `grad[index] += ...` keeps only the last "
            "write to each place; `np.add.at` adds them all."
        )

    def wrong_rule(self) -> str:
        agree, step = self.engine.agree, self.step
        rule = f"the rule of `{self.form}`" + (f" for {self.operand}" * (self.form.arity - 1))
        if not self.engine.run(self.engine.finish(step)):  # it is right as the last op
            claims = [self.claimed(step, probes.weighted(step, first)) for first in (4, 7)]
            if all(agree(claim, self.right(step)) for claim in claims):
                return f"{rule} ignores the upstream gradient. Multiply its slope by that."
            if not self.failure.actual.any():
                return (
                    f"nodes are visited in the wrong order, or not at all. `{self.form}` is right "
                    "as the last op, but passes nothing back when another follows it."
                )
            unit = self.claimed(step, call(MULTIPLY, step, leaf(np.ones_like(step.value))))
            if agree(unit, 2 * self.right(step)):
                return (
                    f"a node is visited twice. `{self.form}` is right as the last op, but passes "
                    "its gradient back twice when another follows it."
                )
            if not agree(unit, self.right(step)):
                return f"`{self.form}` is right as the last op, but not when another follows it."
            cause = f"a wrong rule: {rule} is right only when the upstream gradient is 1."
            return cause + " Does each element of it go to its place?" * bool(self.form.shapes)
        pairs = [(self.claimed(probe), self.right(probe)) for probe in [step, *self.fresh]]
        for factor, effect in [(0, "passes nothing back"), (-1, "has the wrong sign")]:
            if all(agree(claim, factor * right) for claim, right in pairs):
                return f"a wrong rule: {rule} {effect}."
        if self.form is MULTIPLY and all(np.all(claim == 1) for claim, _ in pairs):
            return f"a wrong rule: {rule} always gives 1, or backward() sets every gradient to 1."
        if (shape := pairs[0][0].shape) != self.shapes[self.position]:
            return f"a wrong rule: {rule} gives shape {shape}, not {self.shapes[self.position]}."
        return f"a wrong rule: {rule} gives the wrong slope."
