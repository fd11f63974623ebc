"""Work out from a file's first lines how it is laid out: its separator, titles and header."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import mode
from typing import Literal

from ..console import InputError
from .numerals import DATE, MISSING

SAMPLE_LINES = 500
MAX_TITLE_ROWS = 100
TELLING_COLUMNS = 100  # so many are enough to tell a header from data
SEPARATOR_LINE = re.compile(r'(?i)"?sep=([\t -~])"?[,;\t ]*\n')  # Excel's
FIGURE = re.compile(rf"\W*\d[\d\W]*(e[-+]?\d+)?|{DATE}", re.IGNORECASE)  # number or date

Record = tuple[int, list[str]]  # a row's line number and its cells
Role = Literal["header", "data", "unclear"]


@dataclass
class Layout:
    separator: str
    names: list[str]  # "" for a column that has none
    has_header: bool
    top: Record  # the header, or else the first row of data
    first: Record  # the first row of data
    title_lines: list[int]


def name_key(name: str) -> str:
    """What two spellings of one column name have in common."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def read_records(
    lines: Iterable[str], separator: str, start: int = 1, strict: bool = True
) -> Iterator[Record]:
    """Split lines, of which the first has the number `start`, into rows of cells."""
    # Strict parsing stops a stray quote from swallowing rows, but allows no space after a quote.
    padding = re.compile(f'" +(?={re.escape(separator)}|$)')
    lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = start
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"line {line}: a cell is over the limit of {csv.field_size_limit():,} characters. "
                "Shorten it or, if it starts with a quote, close the quote."
            ) from None
        raise InputError(f"line {line}: a quote is unclosed or out of place ({error}).") from None


def find_layout(lines: list[str], header: bool | None, wanted: Sequence[str]) -> Layout:
    """`header` is the option, if given. The `wanted` column names help to find the header."""
    if "\0" in "".join(lines[:1]):
        raise InputError("the file holds NUL bytes. If it is text, try --encoding utf-16.")
    stated = SEPARATOR_LINE.fullmatch("".join(lines[:1]))
    skip = 1 if stated else 0
    separator = stated[1] if stated else find_separator(lines)
    records = read_records(lines[skip:], separator, 1 + skip, strict=False)
    sample = [(line, cells) for line, cells in records if any(map(str.strip, cells))]
    if not sample:
        raise InputError("the file is empty.")
    rows = [[cell.strip() for cell in cells] for _, cells in sample]
    top, role = find_top(rows, wanted if header is not False else ())
    if header is None and role == "unclear":
        raise InputError(
            f"line {sample[top][0]} could be the names of the columns, or a row of data. "
            "Say which with --header yes or --header no."
        )
    has_header = role == "header" if header is None else header
    if top + has_header == len(sample):
        list(read_records(lines[skip:], separator, 1 + skip))  # is an unclosed quote the cause?
        raise InputError("the file has a header but no rows.")

    first = sample[top + has_header]
    if has_header:
        names = read_header(rows[top])
        # Under unquoted commas, one cell too many might as well be a decimal comma.
        is_quoted = lines[first[0] - 1].startswith('"')
        if (separator != "," or is_quoted) and has_row_numbers(rows[top], rows[top + 1 :]):
            names.insert(0, "")
    else:
        names = [str(n + 1) for n in range(mode(map(len, rows[top:])))]
    titles = [line for line, _ in sample[:top]]
    return Layout(separator, names, has_header, sample[top], first, titles)


def find_separator(lines: list[str]) -> str:
    """Choose the separator that splits the most lines alike."""
    unquoted = [line for line in re.sub('"[^"]*"', "_", "".join(lines)).split("\n") if line.strip()]

    def agreement(separator: str) -> int:
        counts = [line.count(separator) for line in unquoted] or [0]
        usual = mode(counts[len(counts) // 2 :])  # the later lines are below any titles
        if separator == ",":
            return counts.count(usual) if usual else 0
        # Rows may differ by one from the header, through row names or a trailing separator.
        return sum(count > 0 and abs(count - usual) <= 1 for count in counts) if usual else 0

    best = max("\t;,|", key=agreement)  # in a tie with semicolons, the commas are decimal
    return best if agreement(best) else max(",;\t", key="".join(unquoted[:1]).count)


def find_top(rows: list[list[str]], wanted: Sequence[str]) -> tuple[int, Role]:
    """Which row starts the table, below any titles and notes, and what that row is."""
    body = rows[len(rows) // 2 :]
    length = mode(map(len, body))
    body = [row for row in body if len(row) == length]
    width = max(n + 1 for row in body for n, cell in enumerate(row) if cell)
    columns = [
        ColumnSample(
            Counter(row[n] for row in rows if n < len(row) and is_present(row[n])),
            holds_figures([row[n] for row in body if is_present(row[n])]),
        )
        for n in range(min(width, TELLING_COLUMNS))
    ]

    def filled(index: int) -> int:
        return sum(map(bool, rows[index]))

    def spans_table(index: int) -> bool:
        row = rows[index]
        unnamed_index = not row[0] and len(row) == width
        return filled(index) + unnamed_index > width / 2 and width - 1 <= len(row) <= length + 1

    roles: list[Role] = []  # down to the first row that is plainly the table's data
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        roles.append(role_of(row, columns))
        if roles[-1] == "data" and spans_table(index):
            break

    # A name such as 3 may be a position, so to find it in a row proves nothing.
    names = set(map(name_key, wanted)) - {str(n + 1) for n in range(length + 1)}
    found = [len(names.intersection(map(name_key, row))) for row in rows[: len(roles)]]
    named = [
        index
        for index, role in enumerate(roles)
        if found[index] and (role != "data" or found[index] == len(names) > 1)
    ]
    if named:
        return max(named, key=lambda index: (found[index], filled(index))), "header"
    top = next((i for i, role in enumerate(roles) if role == "data" or spans_table(i)), 0)
    if roles[top] == "data":  # a row above it that has a cell for each column may be sparse data
        for index, row in enumerate(rows[:top]):
            pairs = zip(row, columns, strict=False)
            if len(row) == length and not any(is_present(c) and s.holds_figures for c, s in pairs):
                return index, "unclear"
    return top, roles[top]


@dataclass
class ColumnSample:
    counts: Counter[str]
    holds_figures: bool  # once past the top of the file


def is_present(cell: str) -> bool:
    return cell.lower() not in MISSING


def holds_figures(cells: list[str]) -> bool:
    """Whether these are numbers or dates, but for a typing error or a repeated header."""
    return sum(bool(FIGURE.fullmatch(cell)) for cell in cells) > 0.9 * len(cells)


def role_of(row: list[str], columns: list[ColumnSample]) -> Role:
    """Judge a row by whether its cells are like the others in their columns."""
    cells = [(cell, column) for cell, column in zip(row, columns, strict=False) if is_present(cell)]
    figures = [cell for cell, _ in cells if FIGURE.fullmatch(cell)]
    words = [(cell, column) for cell, column in cells if not FIGURE.fullmatch(cell)]
    recurring = sum(column.counts[cell] > 1 for cell, column in words)
    heads_figures = any(column.holds_figures for _, column in words)
    if not figures and (heads_figures or not recurring):
        return "header"

    # The only value that occurs once, in a column of categories, is likely to be its name.
    unique = sum(
        column.counts[cell] == 1 == list(column.counts.values()).count(1)
        for cell, column in words
        if column.counts.total() > 10
    )
    # Numbers can be names too, when they go up evenly: 0, 1, 2 or 2019, 2020.
    whole = [int(cell) for cell in figures if cell.isdecimal() and len(cell) < 9]
    steps = {b - a for a, b in pairwise(whole)}
    is_series = len(whole) == len(figures) and len(steps) == 1 and min(steps) > 0
    is_series = is_series and (len(whole) > 2 or (steps == {1} and whole[0] > 1))
    heads_index = not row[0] and max(columns[0].counts.values(), default=0) == 1
    is_like_data = bool(figures) or recurring > len(words) / 2
    is_like_names = (
        heads_figures or heads_index or is_series or (unique > 0 and unique >= recurring)
    )
    return "data" if is_like_data and not is_like_names else "unclear"


def read_header(header: list[str]) -> list[str]:
    """The column names, with "" for a column that has none."""
    names = [unicodedata.normalize("NFC", name) for name in header]
    while not names[-1]:
        names.pop()  # a trailing separator
    if names[0] == "Unnamed: 0":  # an index that has been through pandas twice
        names[0] = ""

    positions: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if name and (first := positions.setdefault(name_key(name), position)) != position:
            raise InputError(
                f"columns {first} and {position} have the duplicate name {name!r}. "
                "Rename one of them or, if the file has no header, give --header no."
            )
    return names


def has_row_numbers(header: list[str], rows: list[list[str]]) -> bool:
    """R's write.table starts each row with its number, and leaves that column out of the header."""
    rows = rows[:50]
    one_longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    return one_longer and len({row[0] for row in rows if row[0].isdigit()}) == len(rows) > 1
