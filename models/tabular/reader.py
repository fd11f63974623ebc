"""Read a CSV file, as people really save it, into columns of text."""

import codecs
import csv
import difflib
import io
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..console import InputError, listing, progress
from ..metrics import Array
from .column import Column
from .layout import SAMPLE_LINES, Layout, Record, find_layout, name_key, read_records
from .numerals import matches

MAX_BYTES = 10**9
MAX_CELLS = 10**8
ROWS_PER_CHUNK = 500  # only so many are Python strings at any one time
TOTALS_RULE = "looks like a row of totals. Delete it or, if it is data, move it up from the end."
TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|average|mean|합계|총계|평균):?")

Rows = tuple[list[pa.ChunkedArray], Array]  # each column's cells, and each row's line number


@dataclass
class Table:
    columns: dict[str, Column]  # by name_key
    lines: Array  # the line of the file on which each row starts
    blank_lines: Array
    layout: Layout

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> Column:
        key, top = name_key(name), self.layout.top[0]
        if key in self.columns:
            return self.columns[key]
        if not self.layout.has_header:
            advice = (
                f"Line {top} is read as data, so the columns are named {self.span}. "
                "If it is a header, give --header yes."
            )
        elif nearest := difflib.get_close_matches(key, self.columns, n=1):
            advice = f"Did you mean {self.columns[nearest[0]].name!r}?"
        else:
            advice = f"The columns are {listing([repr(c.name) for c in self.columns.values()])}."
        if self.layout.has_header and key.isdecimal():
            advice += f" If line {top} is data and not their names, give --header no."
        raise InputError(f"there is no column {name!r}. {advice}")

    @property
    def width(self) -> int:
        """How many columns there are, without the empty ones that trailing separators make."""
        columns = list(self.columns.values())
        while len(columns) > 1 and matches(columns[-1].text, " *").all():
            columns.pop()
        return len(columns)

    @property
    def span(self) -> str:
        names = list(self.columns)
        return f"{names[0]} to {names[self.width - 1]}"

    def notes(self, names: Sequence[str]) -> list[str]:
        """What was decided about the file's layout, and about these columns of numbers."""
        notes = []
        if titles := self.layout.title_lines:
            where = f"lines {titles[0]} to {titles[-1]}" if titles[1:] else f"line {titles[0]}"
            notes.append(f"Skipped as a title or notes: {where}")
        if not self.layout.has_header:
            notes.append(f"No header: every row is data, and the columns are named {self.span}")
        if commas := [name for name in names if self[name].decimal == "comma"]:
            notes.append(f"Read with a decimal comma: {listing(commas)}")
        return notes

    def check_last_row(self) -> None:
        """Refuse a row of totals: one that says so, or whose numbers are all sums of the rest."""
        sums = []
        for column in self.columns.values():
            if TOTAL.fullmatch(column.cell(-1)) and len(self) > 2:
                codes = column.distinct[1]
                if np.sum(codes == codes[-1]) == 1:
                    raise column.error(len(self) - 1, TOTALS_RULE)
            if np.isfinite(total := column.values[-1]):
                others = np.nan_to_num(column.values[:-1], posinf=0, neginf=0)
                # Among few rows, or numbers that cancel, a match could be chance.
                is_large = np.count_nonzero(others) >= 5 and abs(total) / 2 > abs(others).max()
                sums.append(is_large and np.isclose((others / total).sum(), 1, rtol=1e-6))
        if sums and all(sums):
            raise InputError(f"line {self.lines[-1]} {TOTALS_RULE}")


def read_table(
    path: str | Path,
    encoding: str = "utf-8",
    *,
    header: bool | None = None,
    decimal: str | None = None,
    wanted: Sequence[str] = (),
) -> Table:
    """Read a file of separated values. The names of `wanted` columns help to find its header."""
    if decimal not in (None, "point", "comma"):
        raise InputError(f"--decimal must be point or comma, not {decimal!r}.")
    if header not in (None, True, False):
        raise InputError(f"header must be True, False or None, not {header!r}.")
    if Path(path).stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
    layout, (cells, lines) = parse(read_as_utf8(path, encoding), header, wanted)
    pa.default_memory_pool().release_unused()  # the parser's buffers, which NumPy can reuse

    blank = np.ones(len(lines), bool)
    for text in cells:
        if blank.any():
            blank &= np.asarray(pc.binary_length(pc.utf8_trim_whitespace(text))) == 0
    if blank.any():
        cells = [text.filter(~blank) for text in cells]

    table = Table({}, lines[~blank], lines[blank], layout)
    for position, (name, text) in enumerate(zip(layout.names, cells, strict=True)):
        column = Column(name, text, table.lines, decimal, table.columns.values())
        if name:
            table.columns[name_key(name)] = column
        elif position > 0 and not column.missing.all():  # an unnamed first column is an index
            raise InputError(
                f"column {position + 1} has values but no name on line {layout.top[0]}."
            )
    return table


def read_as_utf8(path: str | Path, encoding: str) -> bytes:
    """The file as PyArrow takes it: in UTF-8, with plain line ends and no byte-order mark."""
    data = io.BytesIO()
    try:
        with open(path, encoding=encoding) as text:
            shutil.copyfileobj(text, codecs.getwriter("utf-8")(data))
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8, or name its encoding: "
            "--encoding cp1252 (Western Windows), cp949 (Korean Windows) or utf-16, for example."
        ) from None
    return data.getvalue().removeprefix(codecs.BOM_UTF8)


def parse(data: bytes, header: bool | None, wanted: Sequence[str]) -> tuple[Layout, Rows]:
    sample = list(islice(io.BytesIO(data), SAMPLE_LINES))
    layout = find_layout([line.decode() for line in sample], header, wanted)
    if (line_count := data.count(b"\n")) * len(layout.names) > MAX_CELLS:
        raise InputError(
            f"{line_count:,} lines of {len(layout.names):,} columns are over the limit of "
            f"{MAX_CELLS:,} cells. Use fewer rows or columns."
        )
    start = sum(map(len, sample[: layout.first[0] - 1]))
    return layout, parse_regular(data, start, layout) or parse_by_row(data[start:], layout)


def parse_regular(data: bytes, start: int, layout: Layout) -> Rows | None:
    """The rows from byte `start`, if each is one line with the same number of cells.

    PyArrow is quick, but it forgives stray quotes and its errors have no line numbers. So any
    other file gives None here, and is left to `parse_by_row`.
    """
    width, separator = len(layout.names), layout.separator
    ends = rf"\x{ord(separator):02x}\n"
    cell = rf'("([^"\n]|"")*"|[^"{ends}]*)'
    body, well_quoted = memoryview(data)[start:], f"({cell}[{ends}])*{cell}"
    if data.find(b'"', start) >= 0 and not matches(pa.array([body], pa.binary()), well_quoted)[0]:
        return None
    # PyArrow's parser ends the process if it runs out of memory, so let NumPy fail first.
    np.empty(3 * len(body), np.uint8)
    names = [str(n) for n in range(max(width, len(layout.first[1])))]
    try:
        columns = pyarrow.csv.read_csv(
            pa.py_buffer(body),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).columns
    except pa.ArrowInvalid:
        return None
    longest = [pc.max(pc.binary_length(text)).as_py() for text in columns]
    if max(longest) > csv.field_size_limit() or any(longest[width:]):
        return None
    return columns[:width], np.arange(len(columns[0])) + layout.first[0]


def parse_by_row(body: bytes, layout: Layout) -> Rows:
    """The rows of a file that is irregular, or an error with its place."""
    text = map(bytes.decode, io.BytesIO(body))
    records = even_rows(read_records(text, layout.separator, layout.first[0]), layout)
    lines: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in layout.names]
    with progress(body.count(b"\n"), "reading", "line") as advance:
        while chunk := list(islice(records, ROWS_PER_CHUNK)):
            numbers, rows = zip(*chunk, strict=True)
            lines += numbers
            for stored, cells in zip(chunks, zip(*rows, strict=True), strict=True):
                stored.append(pa.array(cells, pa.string()))
            advance(len(chunk))
    return [pa.chunked_array(stored) for stored in chunks], np.array(lines)


def even_rows(records: Iterator[Record], layout: Layout) -> Iterator[Record]:
    """Yield rows with one cell for each name: drop trailing separators, and refuse a ragged row."""
    width = len(layout.names)
    expected = max(width, min(len(layout.top[1]), len(layout.first[1])))  # with a trailing one
    for line, cells in records:
        if not any(map(str.strip, cells)):
            cells = [""] * width
        elif any(map(str.strip, cells[width:])):
            raise InputError(
                f"line {line}, column {width + 1}: the row has {len(cells)} cells, but the table "
                f"that starts on line {layout.top[0]} has {width} columns. Put quotes around a "
                "value with a separator in it, such as a decimal comma."
            )
        elif len(cells) < width or (len(cells) < expected and not cells[-1]):
            raise InputError(
                f"line {line}, column {min(len(cells) + 1, width)}: the row has too few cells for "
                f"the {width} columns. Complete it or, if it is a note, delete it."
            )
        yield line, cells[:width]
