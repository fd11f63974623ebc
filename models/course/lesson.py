"""The course's texts. A stage's file has a title, the lesson, a hint and a solution."""

import textwrap
from importlib.resources import files
from typing import NamedTuple

FOLDER = files(__package__) / "lessons"


class Lesson(NamedTuple):
    title: str
    text: str
    hint: str
    solution: str  # the definitions that the stage adds or replaces


def page(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def read_lesson(name: str) -> Lesson:
    heading, _, rest = page(name).partition("\n")
    text, _, rest = rest.partition("## Hint\n")
    hint, _, solution = rest.partition("## Solution\n")
    parts = (part.strip("\n") for part in (text, hint, textwrap.dedent(solution)))
    return Lesson(heading.removeprefix("# "), *parts)


def lessons() -> list[Lesson]:
    names = sorted(file.name for file in FOLDER.iterdir() if file.name[0].isdigit())
    return [read_lesson(name) for name in names]
