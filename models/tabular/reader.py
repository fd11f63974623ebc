"""Read a CSV file, as people really save it, into columns of text."""

import codecs
import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ..console import InputError, listing, progress
from ..metrics import Array
from .column import BREAK, Column, to_number

MAX_BYTES = 10**9
MAX_CELLS = 10**8  # in the file, and again once it is encoded
CELLS_PER_CHUNK = 4_000  # only this many are Python strings at any one time
HEADER_RULE = "The first line must name the columns: delete any title or other rows above it."
TOTALS_RULE = "looks like a row of totals. Delete it or, if it is data, move it up from the end."
TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|average|mean|합계|총계|평균):?")

Record = tuple[int, list[str]]  # a row's line number and its cells


def name_key(name: str) -> str:
    """What two spellings of one column name have in common."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


@dataclass
class Table:
    columns: dict[str, Column]  # by name_key
    lines: Array  # the line of the file on which each row starts
    blank_lines: list[int]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> Column:
        key = name_key(name)
        if key in self.columns:
            return self.columns[key]
        if any(
            key == name_key(cell) for c in self.columns.values() for cell in islice(c.cells(), 20)
        ):
            advice = HEADER_RULE
        elif nearest := difflib.get_close_matches(key, self.columns, n=1):
            advice = f"Did you mean {self.columns[nearest[0]].name!r}?"
        else:
            advice = f"The columns are {listing([repr(c.name) for c in self.columns.values()])}."
        raise InputError(f"there is no column {name!r}. {advice}")

    def check_last_row(self) -> None:
        """Refuse a row of totals: one that says so, or whose numbers are all sums of the rest."""
        sums = []
        for column in self.columns.values():
            last = column.pieces[-1].rpartition(BREAK)[2].strip()
            if TOTAL.fullmatch(last) and len(self) > 2 and "".join(column.pieces).count(last) == 1:
                raise column.error(len(self) - 1, TOTALS_RULE)
            if np.isfinite(to_number(last)):
                others, total = (
                    np.nan_to_num(column.values[:-1], posinf=0, neginf=0),
                    column.values[-1],
                )
                # Among few rows, or numbers that cancel, a match could be chance.
                is_large = np.count_nonzero(others) >= 5 and abs(total) > 2 * abs(others).max()
                sums.append(is_large and np.isclose((others / total).sum(), 1, rtol=1e-6))
        if sums and all(sums):
            raise InputError(f"line {self.lines[-1]} {TOTALS_RULE}")


def read_table(path: str | Path, encoding: str = "utf-8") -> Table:
    """Read a file of comma-, semicolon- or tab-separated values with a header."""
    if Path(path).stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
    data = Path(path).read_bytes()
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig" if is_utf8 else encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding.") from None
    try:
        return parse(text)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8, or name its encoding: "
            "--encoding cp1252 (Western Windows), cp949 (Korean Windows) or utf-16, for example."
        ) from None


def parse(text: io.TextIOWrapper) -> Table:
    line_count = sum(1 for _ in text)
    text.seek(0)
    sample = list(islice(filter(str.strip, text), 50))
    separator = find_separator(sample)
    text.seek(0)
    blank_lines: list[int] = []
    records = read_records(text, separator, blank_lines)
    start = list(islice(records, 50))
    if len(start) < 2:
        raise InputError("the file has a header but no rows." if start else "the file is empty.")
    names = read_header(start[0][1])
    # Under unquoted commas, one cell too many might as well be a decimal comma.
    if (separator != "," or sample[1].startswith('"')) and has_row_numbers(start):
        names.insert(0, "")
    if line_count * len(names) > MAX_CELLS:
        raise InputError(
            f"{line_count:,} lines of {len(names):,} columns are over the limit of "
            f"{MAX_CELLS:,} cells. Use fewer rows or columns."
        )

    records = even_rows(chain(start[1:], records), start[0], start[1], len(names))
    lines: list[int] = []
    pieces: list[list[str]] = [[] for _ in names]  # for each column, one string from each chunk
    with progress(line_count, "reading", "line") as advance:
        while chunk := list(islice(records, max(100, CELLS_PER_CHUNK // len(names)))):
            numbers, rows = zip(*chunk, strict=True)
            lines += numbers
            for stored, cells in zip(pieces, zip(*rows, strict=True), strict=True):
                stored.append(BREAK.join(cells))
            advance(len(chunk))

    table = Table({}, np.array(lines), blank_lines)
    for position, name in enumerate(names):
        column = Column(name, pieces[position], table.lines)
        if name:
            table.columns[name_key(name)] = column
        elif position > 0 and not column.missing.all():  # an unnamed first column is an index
            raise InputError(f"column {position + 1} has values but no name. {HEADER_RULE}")
    return table


def find_separator(lines: list[str]) -> str:
    """Choose the separator that splits the most lines as it splits the header."""

    def evidence(separator: str) -> tuple[int, int]:
        widths = [re.sub('"[^"]*"', "", line).count(separator) for line in lines] or [0]
        return widths.count(widths[0]) if widths[0] else 0, sum(widths)

    return max(",;\t", key=evidence)


def read_records(text: io.TextIOWrapper, separator: str, blank: list[int]) -> Iterator[Record]:
    """Yield the rows that are not blank, and add the others' line numbers to `blank`."""
    # Strict parsing stops a stray quote from swallowing rows, but allows no space after a quote.
    padding = re.compile(f'" +(?={separator}|$)')
    lines = (padding.sub('"', line) if '" ' in line else line for line in text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            else:
                blank.append(line)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: a quote is unclosed or out of place ({error}).") from None


def read_header(header: list[str]) -> list[str]:
    """The column names, with "" for a column that has none."""
    names = [unicodedata.normalize("NFC", name.strip()) for name in header]
    if "\0" in "".join(names):
        raise InputError("the header holds NUL bytes. If the file is text, try --encoding utf-16.")
    while not names[-1]:
        names.pop()  # a trailing separator
    if names[0] == "Unnamed: 0":  # an index that has been through pandas twice
        names[0] = ""

    positions: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if name and (first := positions.setdefault(name_key(name), position)) != position:
            raise InputError(
                f"columns {first} and {position} have the duplicate name {name!r}. "
                f"Rename one of them. {HEADER_RULE}"
            )
    return names


def has_row_numbers(start: list[Record]) -> bool:
    """R's write.table starts each row with its number, and leaves that column out of the header."""
    header, *rows = (cells for _, cells in start)
    one_longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    return one_longer and len({row[0] for row in rows if row[0].isdigit()}) == len(rows) > 1


def even_rows(
    records: Iterator[Record], header: Record, first: Record, width: int
) -> Iterator[Record]:
    """Yield rows of exactly `width` cells: drop trailing separators, and refuse a ragged row."""
    expected = max(width, min(len(header[1]), len(first[1])))  # counting a trailing separator
    for line, cells in records:
        if len(cells) == width == expected:
            yield line, cells
            continue
        if len(cells) > width and any(map(str.strip, cells[width:])):
            advice = "Put quotes around a value with a separator in it, such as a decimal comma."
            if line < header[0] + 20:
                advice = f"{HEADER_RULE} {advice}"
            raise InputError(
                f"line {line}, column {width + 1}: the row has {len(cells)} cells, but line "
                f"{header[0]} names {width}. {advice}"
            )
        if len(cells) < width or (len(cells) < expected and not cells[-1]):
            raise InputError(
                f"line {line}, column {min(len(cells) + 1, width)}: the row has too few cells for "
                f"the {width} columns. Complete it or, if it is a note, delete it."
            )
        del cells[width:]
        yield line, cells
