"""The engine under test: what it offers, and what it makes of a program."""

import copy
import functools
import inspect
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from .guard import Crash, Guard
from .operations import ADD, FORMS, MATRIX, MEAN, MULTIPLY, SUM, Array, Form, Shape
from .programs import LETTERS, Term, Unfit, call, gradients, leaf, names, terms

NUMBERS = "{}", "np.array({})", "np.array([{}])"  # ways to give a class one number
MISSING = np.zeros(())  # stands for None, which some engines use for a gradient of 0
PLAIN = (type(None), int, float, tuple, np.float32, np.float64, np.ndarray)  # no engine's values


@dataclass(frozen=True)
class Failure:
    """A program that crashed, or in which the `.data` or `.grad` of `term` is wrong."""

    program: Term
    crash: Crash | None = None
    term: Term | None = None
    attribute: str = ""
    right: Array = field(default_factory=lambda: np.array(np.nan))
    actual: Array = field(default_factory=lambda: np.array(np.nan))


def as_array(value: object) -> Array:
    """A copy of `.data` or `.grad` as an array. Some engines wrap a gradient in their own class."""
    if value is None:
        return MISSING
    if not isinstance(value, Real | np.ndarray | np.generic):
        value = getattr(value, "data", value)
    return np.array(np.asarray(value), dtype=float)


@functools.cache
def sample(form: Form, shapes: tuple[Shape, ...], seed: int = 0) -> Term:
    """Call a form on short numbers within its domain. For seed 0 they are all positive.

    A small matrix has no number twice, so it is never its own transpose.
    """
    rng = np.random.default_rng(seed)
    pool = np.array([1.5, 2.5, 3.0, 0.5, 0.75, 1.25])
    pool = np.append(pool, -pool) if seed else pool
    for _ in range(10_000):
        values = [rng.choice(pool, shape, replace=math.prod(shape) > 6) for shape in shapes]
        if len({str(x) for x in values}) == len(values):  # equal operands would hide a swap
            with suppress(Unfit):
                return call(form, *map(leaf, values))
        pool = abs(pool) if rng.random() < 0.1 else pool  # for domains such as that of log
    raise Unfit(str(form))


class Subject:
    """A micrograd-style class. Raises Crash if it cannot even hold a number.

    In the course, `module` is the learner's file. Programs can use what it defines, call the class
    `Value`, and give it plain numbers only.
    """

    def __init__(self, cls: Callable[..., object], module: dict[str, Any] | None = None) -> None:
        name = "Value" if module else getattr(cls, "__name__", "")
        self.name = name if name.isidentifier() and name not in [*LETTERS, "y"] else "Engine"
        self.globals: dict[str, Any] = {**(module or {}), "np": np, self.name: cls}
        members = [cls, *(m for base in getattr(cls, "__mro__", ()) for m in vars(base).values())]
        files = [member.__code__.co_filename for member in members if inspect.isfunction(member)]
        self.guard = Guard([*files, module["__file__"]] if module else files)
        self.results: dict[tuple[str, bool], Failure | None] = {}
        self.refused: dict[Form, Crash] = {}  # forms of a method that it has, which raised
        self.tried: set[Term] = set()  # of the programs that were run backward

        self.example = example = self._find_constructor(NUMBERS[:1] if module else NUMBERS)
        single = self.guard.run(lambda: "32" in str(getattr(example.data, "dtype", "")))
        self.tolerance = 2e-3 if single else 1e-5
        self.forms = [form for form in FORMS if self.has(form.method)]
        # micrograd's Value can hold an array, but only because it never looks at what it is given.
        meant_for_arrays = any(form.shapes for form in self.forms) or any(
            self.has(name) and isinstance(getattr(example, name), np.ndarray)
            for name in ("data", "grad")
        )
        self.arrays = meant_for_arrays and not self._crash(leaf(np.ones(MATRIX)))
        self.forms = [form for form in self.forms if self.arrays or not form.shapes]
        self._drop_refused_forms()
        self.broadcasts = self.arrays and not any(
            self._crash(sample(form, (MATRIX, (3,)))) for form in self.basics
        )

    def _find_constructor(self, numbers: Collection[str]) -> Any:
        """Settle how to write a leaf that holds a number, and return such a leaf."""
        examples, crashes = {}, []
        for self.keyword in [", requires_grad=True", ""]:
            for self.number in numbers:
                try:
                    source = f"a = {self.literal(np.array(2.0))}\na.data"
                    examples[self.number] = self.execute(source)["a"]
                except Crash as crash:
                    crashes.append(crash)
            if examples or not isinstance(crashes[-1].__cause__, TypeError):
                break
        if not examples:
            raise crashes[-len(numbers)]
        # An engine for arrays may accept a float, and fail only when it asks for the shape.
        for self.number, example in examples.items():
            with suppress(Crash):
                self.execute(f"y = {' * '.join([self.literal(np.array(2.0))] * 2)}\ny.backward()")
                return example
        self.number = next(iter(examples))
        return examples[self.number]

    def has(self, name: str) -> bool:
        with suppress(Crash):
            return hasattr(type(self.example), name) or self.guard.run(hasattr, self.example, name)
        return False

    def _crash(self, program: Term) -> Crash | None:
        return failure.crash if (failure := self.run(program, backward=False)) else None

    def _drop_refused_forms(self) -> None:
        """Drop `a + 4.0` if only `a + b` works. A method that never works stays, and will fail."""
        for form in self.forms:
            shapes = form.shapes[0] if form.shapes else ((),) * form.arity
            if crash := self._crash(step := sample(form, shapes)):
                self.refused[form] = crash
            elif step.value.size > 1 and not self.run(step, False) and not self.follows_numpy(step):
                self.refused[form] = Crash("Its result keeps an axis that NumPy drops.")
        working = {form.method for form in self.forms if form not in self.refused}
        self.forms = [f for f in self.forms if f not in self.refused or f.method not in working]

    def follows_numpy(self, step: Term) -> bool:
        """Whether the result has NumPy's very shape, and so can be broadcast against others."""
        with suppress(Crash):
            return self.evaluate(self.source(step), "y.data").shape == step.value.shape
        return False

    def limited_to(self, calls: Collection[str], arrays: bool) -> "Subject":
        """The same engine, as if it had only these calls, which are written like `a * b`."""
        part = copy.copy(self)
        part.arrays, part.broadcasts = self.arrays and arrays, self.broadcasts and arrays
        part.forms = [form for form in self.forms if str(form) in calls]
        return part

    @property
    def basics(self) -> list[Form]:
        """`*` and `+`, as far as it has them. Probes of other forms are put together with these."""
        return [form for form in (MULTIPLY, ADD) if form in self.forms]

    @property
    def kinds(self) -> list[bool]:
        """The values of `arrays` to make probes with: numbers first."""
        return [False, True] if self.arrays else [False]

    def finish(self, term: Term) -> Term:
        """Reduce a result to one number if the engine can, as many start from nothing else."""
        total = next((form for form in (SUM, MEAN) if form in self.forms), None)
        if total is None or not term.value.ndim:
            return term
        return Term(np.asarray(total.compute(term.value)), total, (term,))

    def literal(self, value: Array) -> str:
        data = (self.number if not value.ndim else "np.array({})").format(value.tolist())
        return f"{self.name}({data}{self.keyword})"

    def source(self, program: Term) -> str:
        """The forward pass as Python. This very text is run, so a pasted copy does the same."""
        name = names(program)
        return "\n".join(
            f"{name[term]} = {term.form.template.format(*map(name.get, term.operands))}"
            if term.form
            else f"{name[term]} = {self.literal(term.value)}"
            for term in name
        )

    def execute(self, source: str, variables: dict[str, Any] | None = None) -> dict[str, Any]:
        """Run source text, and return its variables."""
        variables = variables or dict(self.globals)
        self.guard.run(exec, compile(source, "<program>", "exec"), variables)
        return variables

    def evaluate(self, source: str, expression: str) -> Array:
        """The numbers that an expression gives, once the source text has run."""
        value = self.execute(f"{source}\n_ = {expression}")["_"]
        return np.asarray(self.guard.run(as_array, value))

    def differentiate(self, program: Term, term: Term) -> Array:
        """The engine's gradient for one term of a program, or NaN if that crashes."""
        with suppress(Crash):
            source = f"{self.source(program)}\ny.backward()"
            return self.evaluate(source, f"{names(program)[term]}.grad")
        return np.array(np.nan)

    def agree(self, actual: Array, right: Array) -> bool:
        """Whether two results are equal up to rounding. A plain 0 stands for zeros of any shape."""
        if actual.shape == () and actual == 0:
            actual = np.zeros_like(right)
        if actual.shape != right.shape and not actual.size == right.size == 1:
            return False
        return bool(abs(actual - right).max() <= self.tolerance * (1 + abs(right).max()))

    def run(self, program: Term, backward: bool = True) -> Failure | None:
        """What goes wrong in a program, if anything.

        Results are kept, so that a diagnosis can cite earlier probes even if a crash has since
        left the engine unusable, as it can a global tape.
        """
        key = self.source(program), backward
        if key not in self.results:
            if backward:
                self.tried.update(terms(program))
            try:
                self.results[key] = self._compare(program, *key)
            except Crash as crash:
                self.results[key] = Failure(program, crash)
        return self.results[key]

    def _compare(self, program: Term, source: str, backward: bool) -> Failure | None:
        variables, name = self.execute(source), names(program)
        for x in name.values():
            if (kind := type(variables[x])) in PLAIN:
                raise Crash(f"{x} is of type {kind.__name__}.")
        data = self.guard.run(lambda: {t: as_array(variables[x].data) for t, x in name.items()})
        for term, actual in data.items():
            # Whether a result keeps axes of length 1 is a convention: only the numbers must agree.
            if not self.agree(actual.squeeze(), term.value.squeeze()):
                return Failure(program, None, term, "data", term.value, actual)
        if backward:
            self.execute("y.backward()", variables)
            for term, right in gradients(program).items():
                actual = self.guard.run(lambda x: as_array(x.grad), variables[name[term]])
                if not self.agree(actual, right.reshape(data[term].shape)):
                    return Failure(program, None, term, "grad", right, actual)
        return None
