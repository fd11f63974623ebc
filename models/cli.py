"""The `tinygrad-edu` command."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from . import course
from .console import InputError
from .tutorials import admissions, applicants, infection, overfitting

HEADER = {"yes": True, "no": False}


def run_command(args: argparse.Namespace) -> None:
    if args.data and args.name not in (None, "admissions"):
        raise InputError("--data is for admissions. For any other table, use `tinygrad-edu fit`.")
    # Read it now, so that a bad file fails before any training.
    real = applicants.read(args.data, args.encoding, args.decimal) if args.data else None
    tutorials: dict[str, Callable[[Path], None]] = {
        "infection": infection.run,
        "overfitting": overfitting.run,
        "admissions": partial(admissions.run, real=real),
    }
    args.out.mkdir(parents=True, exist_ok=True)
    for name in [args.name] if args.name else tutorials:
        tutorials[name](args.out)
        print(f"Figures, graph and step-through page: {args.out / name}*\n")


def fit_command(args: argparse.Namespace) -> None:
    from .tabular import fit  # here, so that the other commands do not load PyArrow
    from .tabular.report import print_report, save_run

    args.out.mkdir(parents=True, exist_ok=True)  # fail before the training, not after it
    result = fit(
        args.file,
        args.target,
        hidden=args.hidden,
        folds=args.folds,
        categorical=args.categorical,
        numeric=args.numeric,
        drop=args.drop,
        seed=args.seed,
        encoding=args.encoding,
        header=HEADER.get(args.header),
        decimal=args.decimal,
    )
    kept = save_run(result, args.out)
    print_report(result)
    print(f"Saved {args.out / 'model.npz'}, with learning curves, a confusion matrix and ROC.")
    if kept:
        print(f"The earlier run is kept as {', '.join(map(str, kept))}.")


def predict_command(args: argparse.Namespace) -> None:
    from .tabular import load

    prediction = load(args.model).predict(
        args.file, args.encoding, header=HEADER.get(args.header), decimal=args.decimal
    )
    for note in prediction.notes:
        print(note, file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the CSV is the same in every locale
    prediction.write_csv(sys.stdout)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tinygrad-edu", description="Example models, trained by a small autograd."
    )
    commands = parser.add_subparsers(required=True)

    run = commands.add_parser("run", help="reproduce the tutorials")
    run.set_defaults(command=run_command)
    names = ["infection", "overfitting", "admissions"]
    run.add_argument("name", nargs="?", choices=names, help="which one (default: all three)")
    run.add_argument("--data", type=Path, metavar="FILE", help="the real student_data.csv")

    fit = commands.add_parser("fit", help="train a classifier on your own CSV file")
    fit.set_defaults(command=fit_command)
    fit.add_argument("file", type=Path, help="a CSV file")
    fit.add_argument(
        "--target",
        required=True,
        metavar="COLUMN",
        help="the column to predict: its name or, with no header, its number",
    )
    fit.add_argument("--hidden", type=int, default=0, metavar="N", help="add N hidden units")
    fit.add_argument("--folds", type=int, metavar="K", help="cross-validate on K folds")
    fit.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    for option, effect in [
        ("--categorical", "read these columns as labels"),
        ("--numeric", "read these columns as quantities"),
        ("--drop", "leave these columns out"),
    ]:
        fit.add_argument(
            option, nargs="+", action="extend", default=[], metavar="COLUMN", help=effect
        )

    predict = commands.add_parser("predict", help="classify the rows of a CSV file, as CSV")
    predict.set_defaults(command=predict_command)
    predict.add_argument("model", type=Path, help="a model.npz that fit wrote")
    predict.add_argument("file", type=Path, help="a CSV file with the model's columns")

    lessons = commands.add_parser("course", help="write your own autograd, and have it marked")
    lessons.set_defaults(command=course.run)
    course.add_arguments(lessons)

    for command in run, fit:
        command.add_argument("--out", type=Path, default="out", metavar="DIR", help="default: out")
    for command in run, fit, predict:
        command.add_argument("--encoding", default="utf-8", help="of the CSV file (default: utf-8)")
        command.add_argument(
            "--decimal",
            choices=["point", "comma"],
            help="the decimal mark (default: as the file shows)",
        )
    for command in fit, predict:
        command.add_argument(
            "--header",
            choices=HEADER,
            help="whether a row names the columns (default: as the file shows)",
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names the terminal cannot show
    # PyArrow's own allocator reserves a gigabyte at once, which `ulimit -v` would count.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    args = make_parser().parse_args(argv)
    try:
        status: int = args.command(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flush fails
        return 141
    except (InputError, OSError) as error:
        print(f"tinygrad-edu: error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        advice = "Use fewer rows or columns, or fewer --hidden units."
        print(f"tinygrad-edu: error: out of memory. {advice}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status


if __name__ == "__main__":
    sys.exit(main())
