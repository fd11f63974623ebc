"""Each exercise fails as it is given, and passes with the change that solutions.md shows."""

import re
import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "exercises"

each_exercise = pytest.mark.parametrize(
    "exercise", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem
)


def solution(exercise):
    """The (wrong line, right line) pairs in the exercise's section."""
    text = (FOLDER / "solutions.md").read_text(encoding="utf-8")
    section = text.split(f"## {exercise.name}\n")[1].split("\n## ")[0]
    return re.findall(r"^-(.*\n)\+(.*\n)", section, re.MULTILINE)


def verdict(exercise, changes, folder):
    source = exercise.read_text(encoding="utf-8")
    for wrong, right in changes:
        assert source.count(wrong) == 1
        source = source.replace(wrong, right)
    script = folder / exercise.name
    script.write_text(source, encoding="utf-8")
    return runpy.run_path(str(script))["report"].verdict


@each_exercise
def test_it_is_wrong_until_every_line_is_mended(exercise, tmp_path, capsys):
    changes = solution(exercise)
    assert changes
    for left_out in changes:
        assert verdict(exercise, [c for c in changes if c != left_out], tmp_path) == "wrong"
    assert verdict(exercise, [], tmp_path) == "wrong"
    assert capsys.readouterr().out.startswith("wrong")


@each_exercise
def test_its_solution_is_right(exercise, tmp_path, capsys):
    assert verdict(exercise, solution(exercise), tmp_path) == "right"
    assert capsys.readouterr().out.startswith("right")


def test_the_second_order_exercise_is_right_to_first_order(tmp_path):
    assert verdict(FOLDER / "second_order.py", [("order=2", "order=1")], tmp_path) == "right"


def test_the_index_lists_every_exercise():
    listed = re.findall(r"\]\((\w+\.py)\)", (FOLDER / "README.md").read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(path.name for path in FOLDER.glob("*.py"))
