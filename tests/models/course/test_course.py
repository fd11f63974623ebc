import ast
import inspect
import re
from pathlib import Path

import pytest
from micrograd import engine as micrograd

import tinygrad_edu
from tinygrad_edu.check.engines import check_engine
from tinygrad_edu.models.course import finale, stages
from tinygrad_edu.models.course.lesson import FOLDER, lessons, page

LESSONS = lessons()
LAST = len(LESSONS)


def merge(body, additions):
    """Add or replace definitions by name, as a learner who copies a solution does."""
    for new in additions:
        old = next((x for x in body if getattr(x, "name", None) == new.name), None)
        if old is None:
            body.append(new)
        elif isinstance(old, ast.ClassDef):
            merge(old.body, new.body)
        else:
            body[body.index(old)] = new


def solved(stage):
    tree = ast.parse(page("starter.txt"))
    for lesson in LESSONS[:stage]:
        merge(tree.body, ast.parse(lesson.solution).body)
    return ast.unparse(tree)


@pytest.fixture(autouse=True)
def few_random_programs(monkeypatch):
    monkeypatch.setattr(stages, "RANDOM_PROGRAMS", 5)


@pytest.fixture
def course(command, tmp_path):
    """Mark this source. Give the status, the number of stages passed, and the output."""

    def course(source, *options):
        path = tmp_path / "mine.py"
        path.write_bytes(content := source.encode())
        status, out, err = command("course", path.name, *options)
        assert path.read_bytes() == content and list(tmp_path.iterdir()) == [path]
        assert err == "" and "Traceback" not in out
        return status, len(re.findall(r"^  passed ", out, re.MULTILINE)), out

    return course


def test_a_missing_file_gets_the_starter_and_the_first_lesson(command, tmp_path):
    status, out, _ = command("course", "mine.py")
    assert status == 0 and LESSONS[0].text in out
    assert (tmp_path / "mine.py").read_text() == page("starter.txt")


@pytest.mark.parametrize("stage", range(LAST))
def test_each_solution_passes_its_stage_and_not_the_next(course, stage):
    status, passed, out = course(solved(stage))
    assert (status, passed) == (1, stage)
    assert LESSONS[stage].text in out and LESSONS[stage].hint not in out


def test_the_whole_solution_reaches_the_tutorials_figures(course):
    status, passed, out = course(solved(LAST))
    assert (status, passed) == (0, LAST) and "Your engine and ours" in out
    assert re.search(r"loss at step 20,000 +3\.6230\d\d +3\.623064", out)
    assert re.search(r"weight of rank 4 +(-\d\.\d{6}) +\1", out)
    assert len(re.findall(r" \[0\.377541, -0\.817574, 0\.880797\]", out)) == 2


def test_the_real_applicants_give_the_reference_weights(data_dir, course, monkeypatch):
    monkeypatch.setattr(finale, "train_infection", lambda *_: [])
    out = course(solved(LAST), "--data", data_dir / "student_data.csv")[2]
    assert re.search(r"weight of gre +0\.140977 .*weight of rank 4 +-0\.973340 ", out, re.DOTALL)


def test_the_whole_solution_passes_check_engine():
    exec(solved(LAST), definitions := {})
    assert check_engine(definitions["Value"])


@pytest.mark.parametrize(
    ("stage", "old", "new", "cause"),
    [
        (1, "other.data, [self, other])", "other.data, [self])", "does not remember b"),
        (1, "self.data * other.data", "self.data + other.data", "wrong forward value"),
        (1, "self.data * other.data", "self.data * other", "TypeError"),
        (2, "grad * other.data", "other.data", "ignores the upstream"),
        (
            2,
            "grad * other.data",
            "grad * other",
            "in backward(). Is a Value used where its `.data`",
        ),
        (3, "+= rule", "= rule", "overwritten"),
        (4, "reversed(topological_order(self))", "topological_order(self)", None),
        (4, "if node not in seen", "if True", "visited twice"),
        (
            4,
            "(result):\n    order, seen = ([], set())",
            "(result, order=[], seen=set()):",
            "earlier",
        ),
        (5, "-self + other", "self - other", "Swapped operands"),
        (6, "length == 1", "False", "which was stretched"),
        (6, "while grad.ndim > len(shape)", "while False", "which was added"),
        (6, "np.ones(self.data.shape)", "np.float64(1)", "starts from one number"),
        (7, "self.data.T @ grad", "grad.T @ self.data", "it should be `a.T @ grad`"),
        (8, "grad * out * (1 - out)", "grad * self.data * (1 - self.data)", "`a.sigmoid()`"),
        (8, "grad * np.ones(self.data.shape)", "grad", "`a.sum()` raises"),
        (9, "np.add.at(spread, index, grad)", "spread[index] += grad", "counted once"),
        (10, "p.data - self.lr", "p.data + self.lr", "uphill"),
        (10, "self.t += 1", "self.t = 1", "`t` stays at 1"),
        (10, "self.t = 0", "self.t = -1", "Is `t` 1 in the first step?"),
        (10, "self.t += 1", "self.t = 1e9", "not divided by"),
        (10, "np.sqrt(v_hat) + 1e-08", "np.sqrt(v_hat + 1e-08)", "under the square root"),
        (10, "p.grad = np.zeros(p.data.shape)", "pass", "does not clear"),
        (10, "p.data = p.data", "data = p.data", "as they were"),
        (10, "self.t += 1", "self.u += 1", "self.u += 1"),
        (11, "(y - p) ** 2 / 2", "(y - p) ** 2", "the right loss"),
        (11, "(y - p) ** 2 / 2", "(y - p) * (y.data - p.data) / 2", "loses a gradient"),
        (11, "(y - p) * p * (1 - p)", "y - p", "`error_term` is not"),
        (11, "self.lr = lr", "self.lr = 0.1", "goes astray"),
    ],
)
def test_a_mistake_is_named_at_its_stage(course, monkeypatch, stage, old, new, cause):
    if stage > len(stages.ENGINE_STAGES):  # the engine is right, and marking it again is slow
        monkeypatch.setattr(stages, "mark_engine", lambda *_: None)
    assert old in solved(stage)
    status, passed, out = course(solved(stage).replace(old, new))
    # An order that is not reversed breaks even a chain, and so an earlier stage.
    assert (status, passed) == (1, stage - 1 if cause else 1)
    assert (cause or "wrong order") in " ".join(out.partition("does not pass yet")[2].split())


def test_a_right_but_exponential_backward_does_not_pass_the_order(course):
    walk = """
def backward(self, share=1.0):
    self.grad += share
    for parent, rule in zip(self.parents, self.rules):
        parent.backward(rule(share))
Value.backward = backward
"""
    _, passed, out = course(solved(3) + walk)
    assert passed == 3 and "follows every path" in out


def test_arrays_that_start_from_one_number_are_told_so(course):
    _, passed, out = course(solved(5).replace("self.data = data", "self.data = np.array(data)"))
    assert passed == 5 and "starts from one number" in out


def test_a_later_edit_that_breaks_an_earlier_stage_is_explained(course):
    out = " ".join(course(solved(6).replace("np.ones(self.data.shape)", "1.0"))[2].split())
    assert "start from `np.ones(shape)`" in out and "your last edit broke it" in out


def test_unfinished_work_on_a_later_stage_does_not_fail_an_earlier_one(course):
    assert course(solved(7) + "\nValue.sum = Value.log = lambda self: 1 / 0")[1] == 7


def test_an_engine_of_another_design_is_marked(course):
    assert course(inspect.getsource(micrograd))[1] == 5


def test_a_tape_of_positions_counts_as_remembering(course):
    source = """
TAPE = []
class Value:
    def __init__(self, data, edges=()):
        self.data, self.grad, self.place = data, 0.0, len(TAPE)
        TAPE.append((self, edges))
    def __add__(self, other):
        return Value(self.data + other.data, [(self.place, 1), (other.place, 1)])
    def __mul__(self, other):
        return Value(self.data * other.data, [(self.place, other.data), (other.place, self.data)])
    def backward(self):
        self.grad = 1.0
        for node, edges in reversed(TAPE):
            for place, slope in edges:
                TAPE[place][0].grad += slope * node.grad
        TAPE.clear()
"""
    assert course(source)[1] == 4


def test_hints_and_solutions_come_on_request(course):
    out = course(solved(2), "--hint")[2]
    assert LESSONS[2].hint in out and LESSONS[2].solution not in out
    assert LESSONS[2].solution in course(solved(2), "--solution")[2]
    status, _, out = course(solved(2), "--stage", 7)
    assert status == 1 and LESSONS[6].text in out and "Why stage 3" in out


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Value\n", 'mine.py", line 1\n    class Value'),
        ("x = 1\nprint(y)\n", 'mine.py", line 2'),
        ("raise SystemExit(3)", "SystemExit"),
        ("", "no class Value"),
        ("class Value: pass", "takes no arguments"),
    ],
)
def test_a_file_that_does_not_work_gets_a_message(course, source, message):
    status, passed, out = course(source)
    assert (status, passed) == (1, 0) and message in out


def test_a_file_saved_on_windows_with_experiments_in_it(course):
    source = "\ufeff" + solved(2) + "\nprint('noise')\nif __name__ == '__main__':\n    1 / 0\n"
    _, passed, out = course(source.replace("\n", "\r\n"))
    assert passed == 2 and "noise" not in out


@pytest.mark.parametrize("arguments", [["notes.txt"], ["a.py", "--stage", 0], ["no/such.py"]])
def test_bad_arguments_are_refused(command, tmp_path, arguments):
    status, _, err = command("course", *arguments)
    assert status == 2 and "error" in err and not list(tmp_path.iterdir())


def test_each_stage_is_short_and_reads_in_a_terminal():
    sizes = [len(re.findall(r"^.*\S", solved(n), re.MULTILINE)) for n in range(LAST + 1)]
    assert all(sizes[n + 1] - sizes[n] <= 21 for n in range(LAST))
    for file in FOLDER.iterdir():
        assert page(file.name).isascii()
    assert all(len(line) <= 80 for x in LESSONS for line in f"{x.text}\n{x.hint}".splitlines())


def test_the_last_page_names_code_that_exists():
    references = re.findall(r"([\w/]+\.py)(?:: ([\w, ]+))?", page("end.md"))
    assert len(references) > 10
    for file, names in references:
        source = (Path(tinygrad_edu.__file__).parent / file).read_text(encoding="utf-8")
        for name in filter(None, names.split(", ")):
            assert re.search(rf"^( *def |class )?{name}\b", source, re.MULTILINE), (file, name)
