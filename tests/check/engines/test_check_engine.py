import inspect
import re
import runpy
import sys

import numpy as np
import pytest
from micrograd import engine as micrograd

from tinygrad_edu import Tensor
from tinygrad_edu.check import CheckFailed, Report
from tinygrad_edu.check.engines import check_engine, guard, marking, probes
from tinygrad_edu.check.engines.causes import diagnose
from tinygrad_edu.check.engines.subject import Subject

CAUSES = {
    "wrong rule": "a wrong rule: the rule of `a.tanh()` gives the wrong slope",
    "negative side": "a wrong rule: the rule of `a.relu()`",
    "upstream": "`a.tanh()` ignores the upstream gradient",
    "overwritten": "overwritten, not added",
    "order": "visited in the wrong order",
    "twice": "visited twice",
    "added axis": "Sum its gradient over axis 0, which was added.",
    "stretched axis": "Sum its gradient over axis 1, which was stretched",
    "swapped": "swapped operands: `2 - a` is computed as `a - 2`",
    "transposed": "`grad @ b`, where it should be `grad @ b.T`",
    "repeated": "a repeated index is counted once",
    "shared": "two gradients share one array",
    "forward": "a wrong forward value from `a.relu()`",
}
BY_VALUE = "__eq__, __hash__ = lambda a, b: (a.data, a._prev) == (b.data, b._prev), lambda a: 0"


@pytest.fixture(autouse=True)
def few_random_programs(monkeypatch):
    monkeypatch.setattr(marking, "RANDOM_PROGRAMS", 40)


def check(cls):
    return check_engine(cls, raise_on_failure=False)


@pytest.fixture
def edited_micrograd(tmp_path):
    """micrograd's real Value, with pieces of its source replaced."""

    def edit(*changes):
        source = inspect.getsource(micrograd)
        for old, new in changes:
            assert old in source
            source = source.replace(old, new, 1)
        (path := tmp_path / "mine.py").write_text(source)
        return runpy.run_path(str(path))["Value"]

    return edit


def test_a_right_engine_passes(design):
    report = check_engine(design(None))
    assert isinstance(report, Report) and report.verdict == "right"
    assert {"a @ b", "a[[0, 0, 2]]", "2 - a", "arrays", "broadcasting"} <= set(report.tested)
    assert {"a.exp()", "a / b", "a.sum(axis=0)"} <= set(report.missing)
    assert "a @ b for shapes (2, 3) and (3,)" in report.missing
    assert "two gradients are one array" in " ".join(report.notes)
    assert "`a.relu()` takes the slope 1." in report.notes[0]


@pytest.mark.parametrize("bug", CAUSES)
def test_a_planted_bug_is_named_and_its_program_shows_it(design, bug, capsys):
    report = check(design(bug))
    assert report.verdict == "wrong" and CAUSES[bug] in report.summary
    assert str(report).isascii() and f"\n{report.program}\n" in str(report)
    assert len(report.program.splitlines()) <= 14

    def printed(cls):
        exec(report.program, {"Value": cls})
        return numbers(capsys.readouterr().out)

    def numbers(text):
        return [float(x) for x in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", text)]

    right, actual = map(numbers, report.program.splitlines()[-2:])
    assert right != actual
    assert printed(design(bug)) == pytest.approx(actual, rel=1e-6)
    assert printed(design(None)) == pytest.approx(right, rel=1e-6)


def test_micrograd_passes_with_notes():
    report = check_engine(micrograd.Value)
    assert "a.relu()" in report.tested and {"arrays", "a.tanh()"} <= set(report.missing)
    kink, second, depth, power = report.notes
    assert re.match(r"`a \*\* b` was left out, as it raises AssertionError at engine.py:\d+", power)
    assert "slope 0" in kink and "second backward()" in second and "RecursionError" in depth


def test_our_tensor_passes():
    report = check_engine(Tensor)
    assert {"a ** b", "a @ b for shapes (2, 2, 3) and (3, 4)", "a.max()"} <= set(report.tested)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "self.grad += (out.data > 0)",
            "self.grad = (out.data > 0)",
            "not added to, in `a.relu()`",
        ),
        ("other.grad += out.grad", "other.grad -= out.grad", "`a + b` for b has the wrong sign"),
        ("other.grad += self.data * out.grad", "pass", "`a * b` for b passes nothing back"),
        ("other.data * out.grad", "other.data * out.grad**2", "only when the upstream gradient"),
        ("(other * self.data**(other-1))", "(2 * self.data)", "the rule of `a ** 3`"),
        ("v._backward()", "v._backward(); [x._backward() for x in v._prev]", "visited twice"),
        ("v._backward()", "v.grad = 1", "sets every gradient to 1"),
        ("return self * -1", "return -self.data", "`-a` does not return a Value"),
        ("reversed(topo)", "topo", "wrong order"),
        ("if v not in visited", "if True", "visited twice"),
        ("def relu", f"{BY_VALUE}\n    def relu", "two nodes with equal numbers are taken for one"),
        ("self.grad = 1\n", "pass\n", "does not start from y.grad = 1"),
        ("return other * self**-1", "return self / other", "`4.0 / a` is computed as `a / 4.0`"),
        ("return self * -1", "self.data *= -1; return self", "does not leave its operand"),
        (
            "return other + (-self)",
            "out = self - other; out.data *= -1; return out",
            "`2 - a` is differentiated as `a - 2`",
        ),
    ],
)
def test_a_slip_in_micrograd_is_named(edited_micrograd, old, new, cause):
    assert cause in check(edited_micrograd((old, new))).summary


def test_a_fault_that_needs_several_ops_is_found_by_a_random_program_and_shrunk(edited_micrograd):
    slip = "(out.data > 0) * out.grad * (1 if self._op != '+' else 2)"
    report = check(edited_micrograd(("(out.data > 0) * out.grad", slip)))
    assert report.summary == "each op is right alone, but together they fail."
    assert len(re.findall(r"^\w+ = (?!Value)", report.program, re.MULTILINE)) == 2


@pytest.mark.parametrize("bug", ["overwritten", "twice", "shared", "upstream", "repeated"])
def test_the_cause_is_the_same_when_a_random_program_finds_the_fault(design, bug):
    engine = Subject(design(bug))
    forms = [form for form in engine.forms if not form.optional]
    failures = filter(None, map(engine.run, probes.random_programs(engine, forms, True, 300)))
    assert CAUSES[bug] in diagnose(engine, next(failures)).cause


def test_an_exception_is_reported_with_the_learners_line(edited_micrograd):
    report = check(edited_micrograd(("other.data * out.grad", "other.data * out.gard")))
    assert (report.verdict, report.op) == ("wrong", "a * b")
    assert re.search(r"AttributeError.*gard.*\n.*mine.py\", line \d+.*\n.*out.gard", report.error)
    assert "tinygrad_edu" not in report.error


def test_a_method_that_always_raises_is_a_fault_and_not_missing(edited_micrograd):
    report = check(edited_micrograd(("return self * -1", "return slef * -1")))
    assert report.op == "-a" and "NameError" in report.error


def test_an_endless_loop_is_stopped(edited_micrograd, monkeypatch):
    monkeypatch.setattr(guard, "LINE_LIMIT", 10_000)
    tracer = sys.gettrace()
    report = check(edited_micrograd(("build_topo(self)", "while True: topo = []")))
    assert "does not finish" in report.summary and "while True" in report.error
    assert sys.gettrace() is tracer


def test_the_learners_printing_is_not_shown(edited_micrograd, capsys):
    assert check(edited_micrograd(("topo = []", "topo = []; print('here')")))
    assert capsys.readouterr().out == ""


def test_counting_uses_that_do_not_lead_to_the_result_is_a_fault():
    class Counts:
        def __init__(self, data, edges=()):
            self.data, self.grad, self.edges, self.uses = data, 0, edges, 0
            for x, _ in edges:
                x.uses += 1

        def __mul__(self, other):
            return Counts(self.data * other.data, [(self, other.data), (other, self.data)])

        def backward(self, upstream=1):
            self.grad, self.uses = self.grad + upstream, self.uses - 1
            for x, slope in self.edges if self.uses <= 0 else ():
                x.backward(self.grad * slope)

    report = check(Counts)
    assert "a result that y does not use" in report.summary
    assert report.program.endswith("print(a.grad)\n# right:  9\n# actual: 0")


def test_replaying_old_graphs_and_unknown_methods_are_notes(edited_micrograd):
    changes = [("backward(self):", "backward(self, topo=[]):"), ("topo = []", ""), ("relu", "gelu")]
    notes = " ".join(check_engine(edited_micrograd(*changes)).notes)
    assert "every earlier graph" in notes and "were not called: gelu." in notes


@pytest.mark.parametrize("design", ["closures"], indirect=True)
def test_keeping_axes_of_length_one_is_not_a_fault(design):
    cls = design(None)
    make = cls.__init__

    def total(self, axis=None, keepdims=True):
        out = self.data.sum(axis, keepdims=True)
        return self.record(out, [self], lambda g: [g * np.ones(self.data.shape)])

    cls.sum = total
    assert "a.sum(axis=-1)" in check_engine(cls).missing
    cls.__init__ = lambda self, data: make(self, np.atleast_2d(data))
    del cls.__getitem__
    assert "a.sum(axis=1, keepdims=True)" in check_engine(cls).tested


def test_walking_every_path_is_a_note():
    class Paths:
        def __init__(self, data, edges=()):
            self.data, self.grad, self.edges = np.float32(data), 0, edges

        def __add__(self, other):
            return Paths(self.data + other.data, [(self, 1), (other, 1)])

        def __mul__(self, other):
            return Paths(self.data * other.data, [(self, other.data), (other, self.data)])

        def backward(self, upstream=1):
            self.grad += upstream
            for x, slope in self.edges:
                x.backward(upstream * slope)

    assert "follows every path" in " ".join(check_engine(Paths).notes)


@pytest.mark.parametrize("design", ["op classes"], indirect=True)
def test_an_engine_that_cannot_start_from_an_array_and_has_no_sum_is_not_accused(design):
    del (cls := design(None)).sum
    report = check_engine(cls)
    assert "Arrays were left out" in report.notes[0] and "arrays" in report.missing


@pytest.mark.parametrize(("axes", "given"), [(0, "np.array(2.0)"), (1, "np.array([2.0])")])
def test_an_engine_that_takes_only_arrays_is_given_them(axes, given):
    class Arrays:
        def __init__(self, data, inputs=()):
            assert np.size(data) == 1
            self.data, self.grad, self.inputs = data, 0, inputs

        def __mul__(self, other):
            return Arrays(self.data * other.data, [(self, other), (other, self)])

        def backward(self, upstream=1):
            assert self.data.ndim >= axes
            self.grad += upstream
            for x, other in self.inputs:
                x.backward(upstream * other.data)

    assert given in check_engine(Arrays).notes[0]


def test_a_constructor_that_fails_only_with_requires_grad_is_reported():
    class Typo:
        def __init__(self, data, requires_grad=False):
            self.data, self.grad = data, np.zero(()) if requires_grad else None

    assert "np.zero(())" in check(Typo).error


def test_a_failure_raises_by_default(design):
    with pytest.raises(CheckFailed, match="overwritten") as caught:
        check_engine(design("overwritten"))
    assert caught.value.report.verdict == "wrong"


def test_what_is_not_an_engine():
    class Empty:
        def __init__(self, data):
            self.data = data

    assert check(Empty).verdict == "inconclusive"
    assert "cannot make a value" in check(dict).summary
    with pytest.raises(TypeError, match="the class itself"):
        check_engine(micrograd.Value(1.0))
