"""The command: write a starter, or mark the learner's file and show what to do next."""

import argparse
import shlex
from pathlib import Path

import tinygrad_edu

from ..console import InputError
from ..tutorials import applicants
from .lesson import Lesson, lessons, page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write your own autograd engine, stage by stage. If FILE does not exist, write a starter "
        "there. Otherwise mark it, and show the first stage that fails. FILE is never changed."
    )
    parser.add_argument("file", type=Path, metavar="FILE", help="your engine: my_engine.py, say")
    parser.add_argument("--hint", action="store_true", help="show a hint, not the lesson")
    parser.add_argument("--solution", action="store_true", help="show a solution, not the lesson")
    parser.add_argument("--stage", type=int, metavar="N", help="show the text of stage N")
    parser.add_argument(
        "--data", type=Path, metavar="CSV", help="the real student_data.csv, for the last stage"
    )


def heading(text: str) -> str:
    return f"\n{text}\n{'=' * len(text)}\n"


def show_stage(number: int, lesson: Lesson, args: argparse.Namespace) -> None:
    print(heading(f"Stage {number}: {lesson.title}"))
    texts = [f"Hint:\n\n{lesson.hint}"] if args.hint else []
    if args.solution:
        texts.append(f"A solution. Add or replace these, and keep the rest:\n\n{lesson.solution}")
    print("\n\n".join(texts) or lesson.text)


def run(args: argparse.Namespace) -> int:
    """Carry out the command. The exit status is 1 while a stage fails, and otherwise 0."""
    path, course = args.file, lessons()
    if path.suffix != ".py":
        raise InputError(f"{path} is not a Python file. Give a name such as my_engine.py.")
    if args.stage is not None and not 1 <= args.stage <= len(course):
        raise InputError(f"--stage must be from 1 to {len(course)}, not {args.stage}.")
    real = applicants.read(args.data) if args.data else None
    command = f"tinygrad-edu course {shlex.quote(str(path))}"

    if not path.exists():
        with path.open("x", encoding="utf-8") as file:
            file.write(page("starter.txt"))
        print(f"Wrote {path}. In {len(course)} stages, you will make an autograd engine of it.")
        show_stage(args.stage or 1, course[(args.stage or 1) - 1], args)
        print(f"\nEdit the file, then have it marked: {command}")
        return 0

    from .stages import mark  # here, so that the other commands do not load the checker

    passed, text = mark(path, real)
    if passed is None:
        if args.stage:
            show_stage(args.stage, course[args.stage - 1], args)
            print()
        print(f"{path} does not run, so no stage can be marked.\n\n{text}")
        return 1
    for number, lesson in enumerate(course, 1):
        state = "passed" if number <= passed else "next" if number == passed + 1 else ""
        print(f"{state:>8}  {number:>2}. {lesson.title}")
    done = passed == len(course)
    if args.stage or args.hint or args.solution or not done:
        number = args.stage or min(passed + 1, len(course))
        show_stage(number, course[number - 1], args)
    elif done:
        print(heading("What your engine can do"), text, sep="\n")
        folder = str(Path(tinygrad_edu.__file__).parent)
        print(heading("Your engine and ours"), page("end.md").format(folder=folder), sep="\n")
    if not done:
        print(heading(f"Why stage {passed + 1} does not pass yet"), text, sep="\n")
        if " = Value(" in text:
            print(f"\nTo try those lines, paste them into: python -i {shlex.quote(str(path))}")
        print(f"\nEdit the file, then run this again: {command}")
        print("Add --hint or --solution if you are stuck, or --stage N to read another stage.")
        if passed:
            print("If this stage passed before, your last edit broke it.")
    return 0 if done else 1
