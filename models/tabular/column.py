"""One column of text, and its two readings: as numbers, or as labels."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, compress, islice

import numpy as np

from ..console import InputError, shorten
from ..metrics import Array

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null"}
BREAK = "\r"  # comes between cells. None holds it, since every line ending is read as \n.
TRUTH = {"no": "0", "false": "0", "yes": "1", "true": "1"}
SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|##+)")
# A number dressed for display: 1,234.5 or 1 234 or 3,61 or $12 or 45% or (7).
DIGITS = r"(\d{1,3}([,.'’\s]\d{2,3})*[,.'’\s]\d{3}|\d+)([.,]\d+)?([eE][-+]?\d+)?"
FORMATTED_NUMBER = re.compile(rf"[-+(]?[$€£¥₩₹]?\s?-?{DIGITS}\s?[%$€£¥₩₹]?[-)]?")
POINT_GROUPED = re.compile(r"\s*-?[1-9]\d{0,2}\.\d{3}\s*")


def to_number(cell: str) -> float:
    """The cell's value, or NaN if it is not a plain number."""
    try:
        return math.nan if "_" in cell else float(cell.replace("−", "-"))  # float("1_2") is 12
    except ValueError:
        return math.nan


def to_label(cell: str) -> str:
    """One spelling for each label: 1.0 is 1, and Unicode is in its composed form."""
    if ("." in cell or "e+" in cell.lower()) and to_number(cell).is_integer():
        return str(int(to_number(cell)))
    return " ".join(unicodedata.normalize("NFC", cell).split())


def label_order(label: str) -> tuple[float, str, str]:
    """Sort numbers by value, before words in alphabetical order."""
    value = to_number(label)
    return math.inf if math.isnan(value) else value, label.casefold(), label


def look_up(function: Callable[[str], float], cells: Iterator[str], dtype: type) -> Array:
    """Apply `function` to every cell, stripped of spaces, by calling it on the distinct ones."""
    return np.fromiter(map(cache(lambda cell: function(cell.strip())), cells), dtype)


@dataclass
class Column:
    name: str
    pieces: list[str]  # runs of cells, joined: a string for each cell would take far more memory
    lines: Array

    def cells(self) -> Iterator[str]:
        """The cells in order. They may have spaces around them."""
        return chain.from_iterable(piece.split(BREAK) for piece in self.pieces)

    def cell(self, row: int) -> str:
        return next(islice(self.cells(), row, None)).strip()

    @cached_property
    def values(self) -> Array:
        """Each cell as a number, or NaN where it is missing or is text."""
        if not any("_" in piece for piece in self.pieces):
            # Quick, where every cell is a number, or is one of the usual spellings of none.
            filled = map({"": "nan", "NA": "nan"}.get, self.cells(), self.cells())
            for cells in self.cells(), filled:
                with suppress(ValueError):
                    return np.fromiter(cells, float, len(self.lines))
        return look_up(to_number, self.cells(), float)

    @cached_property
    def missing(self) -> Array:
        missing = np.isnan(self.values)
        if missing.any():
            words = compress(self.cells(), missing.tolist())
            missing[missing] = look_up(lambda cell: cell.lower() in MISSING, words, bool)
        return missing

    @cached_property
    def labels(self) -> tuple[list[str], Array]:
        """The distinct labels in order, and each row's place among them (−1 where missing)."""
        distinct = map(str.strip, set(self.cells()))
        spelling = {cell: to_label(cell) for cell in distinct if cell.lower() not in MISSING}
        usual: dict[str, str] = {}
        for cell in sorted((cell for cell in spelling if cell.lower() in TRUTH), reverse=True):
            spelling[cell] = usual.setdefault(cell.lower(), cell)  # Yes and YES are one label
        labels = sorted(set(spelling.values()), key=label_order)
        place = {label: index for index, label in enumerate(labels)}
        return labels, look_up(
            lambda cell: place.get(spelling.get(cell, ""), -1), self.cells(), int
        )

    def is_numeric(self, rows: Array) -> bool:
        """Whether these rows are meant as numbers, even if some are mistyped or formatted."""
        rows = rows[~self.missing[rows]]
        if not np.isnan(self.values[rows]).any():
            return True
        labels, codes = self.labels
        counts = np.bincount(codes[rows], minlength=len(labels))
        numeric = np.array(
            [not math.isnan(to_number(x)) or bool(FORMATTED_NUMBER.fullmatch(x)) for x in labels]
        )
        # Most cells, or most distinct values: one word may fill much of a column of numbers.
        return bool(counts[numeric].sum() > len(rows) / 2 or numeric[counts > 0].mean() > 0.5)

    def numbers(self, advice: str = "", typical: float = 0) -> Array:
        """The values, with NaN only where they are missing. Anything else is an error."""
        faulty = np.flatnonzero(~np.isfinite(self.values) & ~self.missing)
        if len(faulty) == 0:
            self.check_points(typical)
            return self.values
        if len(faulty) == np.sum(~self.missing):
            labels, codes = self.labels
            if all(label.lower() in TRUTH for label in labels):
                return np.array([*(TRUTH[label.lower()] for label in labels), "nan"], float)[codes]

        row = faulty[0]
        if np.isinf(self.values[row]):
            cause = "is infinite. Correct it, or leave it blank."
        elif FORMATTED_NUMBER.fullmatch(self.cell(row)):
            cause = (
                "has a decimal comma, a thousands separator or a symbol. "
                "Save plain numbers, like 1234.5."
            )
        else:
            cause = "is not a number. Correct it, or leave it blank."
            cause += " If this is a row of units or headings, delete it." if row == 0 else ""
        raise self.error(row, f"{cause} {advice}".strip())

    def check_points(self, typical: float) -> None:
        """Refuse points that seem to separate thousands.

        The sign of them is a column like 950, 1.200, 12.500, or 1.200 where 1500 is `typical`.
        """
        size = np.abs(self.values)
        has_hundreds = np.any(size[size >= 100] % 1 == 0)
        expects_thousands = abs(typical) >= 1000
        if np.any(size >= 1000) or not (has_hundreds or expects_thousands):
            return
        pointed = np.array(["." in cell for cell in self.cells()])
        is_mixed = np.any(~pointed & ~self.missing)
        grouped = map(POINT_GROUPED.fullmatch, compress(self.cells(), pointed))
        if pointed.any() and (is_mixed or expects_thousands) and all(grouped):
            raise self.error(
                int(pointed.argmax()),
                "may have a point as its thousands separator. Remove the points or, "
                "if they are decimal points, add a 0 to the end of this number.",
            )

    def check_labels(self, keep_case: bool) -> None:
        """Refuse a spreadsheet's error, and a label that may or may not be another one."""
        labels, codes = self.labels
        seen: dict[str, str] = {}
        for code, label in enumerate(labels):
            other = seen.setdefault(label.casefold(), label)
            if SPREADSHEET_ERROR.fullmatch(label):
                cause = "is a spreadsheet error. Correct it, or leave it blank."
            elif other != label and not keep_case:
                line = self.lines[np.argmax(codes == labels.index(other))]
                cause = (
                    f"differs only in letter case from {shorten(other)!r} on line {line}. "
                    "Spell them alike, or name the column in --categorical to keep them apart."
                )
            else:
                continue
            raise self.error(int(np.argmax(codes == code)), cause)

    def error(self, row: int, cause: str) -> InputError:
        cell = shorten(self.cell(row))
        return InputError(f"line {self.lines[row]}, column {self.name!r}: {cell!r} {cause}")
