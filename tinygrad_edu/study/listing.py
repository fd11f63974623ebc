"""The user's code, for the page.

A page gets passed around, so it holds only the lines that made the graph, and the first line
of each loop around them. A key or a path on another line, or in a default argument, stays out.
"""

import linecache
from collections.abc import Iterable

from ..core.origin import file_and_line
from .bytecode import Spot
from .text import printable, shorten

LONGEST = 300  # characters in a line
LOOPS = ("for ", "async for ", "while ")


def lines_of(spots: Iterable[Spot]) -> dict[int, dict[int, str]]:
    """For the `id` of each code object, the text of its lines that are shown, by number."""
    functions: dict[int, dict[int, str]] = {}
    for spot in dict.fromkeys(spots):
        source, first = linecache.getlines(spot.code.co_filename), spot.span.lineno or 0
        shown = functions.setdefault(id(spot.code), {})
        if not 0 < first <= len(source):
            continue  # typed at a prompt, or the file has changed
        # In `for row in tensor:`, Python 3.11 counts the loop's whole body as the op's place.
        last = first if _is_loop(source[first - 1]) else spot.span.end_lineno or first
        numbers = list(range(first, min(last, len(source)) + 1))
        indent = _indent(source[first - 1])
        for n in range(first - 1, spot.code.co_firstlineno - 1, -1):
            if source[n - 1].strip()[:1] not in "#)" and _indent(source[n - 1]) < indent:
                indent = _indent(source[n - 1])
                numbers += [n] * _is_loop(source[n - 1])
        shown |= {n: shorten(_shown(source[n - 1].rstrip()), LONGEST) for n in numbers}
    return functions


def title_of(spot: Spot) -> str:
    """The file, and the function if it has a name."""
    file = file_and_line((spot.code.co_filename, 0)).removesuffix(":0")
    function = spot.code.co_qualname.rpartition("<locals>.")[2]
    return printable(file if function.startswith("<") else f"{file}, {function}")


def columns_of(spot: Spot) -> tuple[int, int]:
    """Where in its line, as shown, the instruction's own expression starts and ends."""
    first, last, start, stop = spot.span
    line = linecache.getline(spot.code.co_filename, first or 0).encode(errors="replace")
    if first != last or start is None or len(line) > LONGEST:
        return 0, 0
    start, stop = (len(_shown(line[:n].decode(errors="ignore"))) for n in (start, stop))
    return start, stop


def _shown(line: str) -> str:
    return printable(line.expandtabs(4))


def _is_loop(line: str) -> bool:
    return line.lstrip().startswith(LOOPS)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
