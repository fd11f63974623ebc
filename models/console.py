"""What the user sees in the terminal: errors, tables and progress bars."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """A fault in the user's file or options. The command prints it and exits with status 2."""


def shorten(text: str, limit: int = 40) -> str:
    """Fit the user's text on part of one line, with no control characters."""
    text = "".join(char if char.isprintable() else " " for char in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 3] + "..."


def listing(items: Sequence[str], limit: int = 12) -> str:
    """Join the first few items with commas, and count the rest."""
    shown = ", ".join(shorten(item, 100) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns: the first to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for first, *rest in [header, *rows]:
        print(" ", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
    print()


@contextmanager
def progress(
    total: int, label: str, unit: str, delay: float = 0.3
) -> Iterator[Callable[[int], object]]:
    """Give a function that advances a bar, which shows on a terminal after `delay` seconds."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=label, unit=unit, delay=delay, leave=False, ascii=True) as bar:
        yield bar.update
