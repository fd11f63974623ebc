"""Run the probes, and write the report."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..report import Report, deliver
from . import probes
from .causes import diagnose
from .guard import Crash
from .notes import notes, refusals
from .operations import FORMS, MATRIX, MULTIPLY, Array
from .programs import Term, names
from .subject import MISSING, Subject

RANDOM_PROGRAMS = 150  # on numbers, and as many again on arrays
NO_BREAK = "\N{NO-BREAK SPACE}"


@dataclass(frozen=True, repr=False)
class EngineReport(Report):
    """The usual report. On a failure, `summary` is the cause and `op` is the call at fault."""

    program: str = ""  # fails when it is pasted and run
    error: str = ""  # the exception that it raises, with the learner's line
    tested: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        lists = {"Tested": self.tested, "Not found": self.missing}
        lines = [
            f"{title}: " + "; ".join(item.replace(" ", NO_BREAK) for item in items)
            for title, items in lists.items()
            if items
        ]
        lines += [*self.diagnosis, *(f"Note: {note}" for note in self.notes)]
        details = "\n".join(wrap(line, indent="  ") for line in lines)
        # The program starts in the first column, since Python would refuse it indented.
        parts = [wrap(f"{self.verdict}: {self.summary}"), self.program, self.error, details]
        return ("\n\n" if self.program else "\n").join(filter(None, parts))


def wrap(text: str, indent: str = "") -> str:
    """Break a paragraph into lines, but not inside `code`."""
    text = re.sub("`.*?`", lambda code: code[0].replace(" ", NO_BREAK), text)
    lines = textwrap.fill(
        text, 80, initial_indent=indent, subsequent_indent=indent * 2, break_on_hyphens=False
    )
    return lines.replace(NO_BREAK, " ")


def show(value: Array) -> str:
    if value is MISSING:
        return "None"
    text = np.array2string(value + 0, separator=", ", formatter={"all": "{:.7g}".format})
    return " ".join(text.split())


def listing(source: str, expression: str = "", *right_and_actual: Array) -> str:
    """A failing program, ready to paste."""
    lines = ["import numpy as np", source] if "np." in source + expression else [source]
    if expression:
        lines.append(f"print({expression})")
    lines += map("# {:<7} {}".format, ["right:", "actual:"], map(show, right_and_actual))
    return "\n".join(lines)


def first_fault(
    engine: Subject, programs: Iterable[Term], backward: bool = True
) -> EngineReport | None:
    """Run programs until one fails, and report on that one."""
    for program in programs:
        if failure := engine.run(program, backward):
            failure, cause, form = diagnose(engine, failure)
            source = engine.source(failure.program)
            if backward and failure.attribute != "data":
                source += "\ny.backward()"
            text = listing(source)
            if failure.term:
                expression = f"{names(failure.program)[failure.term]}.{failure.attribute}"
                text = listing(source, expression, failure.right, failure.actual)
            op, error = str(form) if form else None, str(failure.crash or "")
            return EngineReport("wrong", cause, op=op, program=text, error=error)
    return None


def script_fault(
    engine: Subject,
    source: str,
    expression: str,
    right: Array,
    cause: str,
    mistakes: Mapping[str, Array] | None = None,
) -> EngineReport | None:
    """Test a program that is given as text. `mistakes` has the results of more exact causes."""
    try:
        actual = engine.evaluate(source, expression)
    except Crash as crash:
        text = listing(source, expression)
        return EngineReport("wrong", "this raises an exception.", program=text, error=str(crash))
    if engine.agree(actual, right):
        return None
    causes = (text for text, result in (mistakes or {}).items() if engine.agree(actual, result))
    text = listing(source, expression, right, actual)
    return EngineReport("wrong", next(causes, cause), program=text)


def side_branch_fault(engine: Subject) -> EngineReport | None:
    """Test a graph with a result that does not lead to y, which no other probe has."""
    if MULTIPLY not in engine.forms:
        return None
    a, b = (engine.literal(np.array(x)) for x in (2.0, 3.0))
    source = f"a = {a}\nb = {b}\nc = a * b\nunused = c * b\ny = c * b\ny.backward()"
    cause = "a result that y does not use upsets backward(). Visit only the nodes that lead to y."
    return script_fault(engine, source, "a.grad", np.array(9.0), cause)


def optional_fault(engine: Subject) -> EngineReport | None:
    """Test the forms that an engine may refuse, and drop each one that raises an exception."""
    for form in [form for form in engine.forms if form.optional]:
        programs = [
            program
            for arrays in engine.kinds
            for probe in (probes.rules, probes.reuses)
            for program in probe(engine, [form], arrays)
        ]
        failure = next(filter(None, map(engine.run, programs)), None)
        if failure and failure.crash:
            engine.forms.remove(form)
            engine.refused[form] = failure.crash
        elif failure:
            return first_fault(engine, programs)
    return None


def inventory(engine: Subject) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What was tested, and what was not found. An absent method is listed in its first form."""
    tried = {term.form for term in engine.tried}
    tested = [form.label for form in engine.forms if form in tried]
    missing, listed = [], {form.method for form in [*engine.forms, *engine.refused]}
    for form in FORMS:
        absent = form.method not in listed and (engine.arrays or not form.shapes)
        if absent or (form in engine.refused and form not in engine.forms):
            missing.append(form.label)
            listed.add(form.method)
    elementwise = [term for term in engine.tried if term.form and not term.form.shapes]
    mixed = any(len({x.value.shape for x in term.operands}) > 1 for term in elementwise)
    for feature, found, used in [
        ("arrays", engine.arrays, any(term.value.ndim for term in engine.tried)),
        ("broadcasting", engine.broadcasts, mixed),
    ]:
        if used or not found:
            (tested if found else missing).append(feature)
    return tuple(tested), tuple(missing)


def mark(engine: Subject) -> EngineReport:
    remarks, array = [], probes.weights(MATRIX)
    has_no_sum = engine.arrays and engine.finish(array) is array
    if has_no_sum and np.isnan(engine.differentiate(array, array)).any():
        engine = engine.limited_to([str(f) for f in engine.forms if not f.shapes], arrays=False)
        remarks.append("Arrays were left out: backward() refuses one, and there is no sum().")
    report = first_fault(engine, probes.everything(engine, RANDOM_PROGRAMS))
    report = side_branch_fault(engine) if report is None else report
    if report is None:
        remarks += notes(engine)
        report = optional_fault(engine)  # last, as a crash can leave a global tape unusable
        remarks += refusals(engine)
    if report is not None:
        remarks = ["Marking stops at the first fault. Mend it, and the rest will be tested."]
    elif count := sum(backward for _, backward in engine.results):
        report = EngineReport("right", f"{engine.name} passes all {count:,} programs.")
    else:
        report = EngineReport("inconclusive", f"{engine.name} has no operator or method to test.")
    tested, missing = inventory(engine)
    return replace(report, tested=tested, missing=missing, notes=tuple(remarks))


def check_engine(cls: Callable[..., object], *, raise_on_failure: bool = True) -> EngineReport:
    """Mark a micrograd-style autograd engine, and say what is wrong with it.

    `cls(data)` must make a leaf; it is given `requires_grad=True` if it takes that. Its values need
    `.data`, `.grad` and `.backward()`. Whichever operators and methods it has are tested, alone and
    in seeded random programs, on arrays too if it takes them.

    A failure comes with its cause and a few lines that reproduce it. It raises `CheckFailed`,
    unless `raise_on_failure` is false.
    """
    __tracebackhide__ = True
    if not callable(cls):
        raise TypeError(f"check_engine takes the class itself, not a {type(cls).__name__} object")
    try:
        report = mark(Subject(cls))
    except Crash as crash:
        report = EngineReport("wrong", "it cannot make a value from 2.0.", error=str(crash))
    deliver(report, raise_on_failure)
    return report
