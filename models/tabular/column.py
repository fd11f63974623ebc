"""One column of text, and its two readings: as numbers, or as labels."""

import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from models.console import InputError, shorten
from models.metrics import Array

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null"}
TRUTH = {"no": "0", "false": "0", "yes": "1", "true": "1"}
SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|##+)")
# A number dressed for display: 1,234.5 or 1 234 or 3,61 or $12 or 45% or (7).
DIGITS = r"(\d{1,3}([,.'’\s]\d{2,3})*[,.'’\s]\d{3}|\d+)([.,]\d+)?([eE][-+]?\d+)?"
FORMATTED_NUMBER = re.compile(rf"[-+(]?[$€£¥₩₹]?\s?-?{DIGITS}\s?[%$€£¥₩₹]?[-)]?")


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


@dataclass
class Column:
    name: str
    cells: Array
    lines: Array

    @cached_property
    def values(self) -> Array:
        """Each cell as a number, or NaN where it is missing or is text."""
        cells = self.cells.tolist()
        if "_" not in "".join(cells):
            with suppress(ValueError):
                return np.array(cells, float)  # quick, where every cell is a number
        value = {cell: to_number(cell) for cell in set(cells)}
        return np.array([value[cell] for cell in cells])

    @cached_property
    def missing(self) -> Array:
        missing = np.isnan(self.values)
        missing[missing] = [cell.lower() in MISSING for cell in self.cells[missing].tolist()]
        return missing

    @cached_property
    def labels(self) -> tuple[list[str], Array]:
        """The distinct labels in order, and each row's place among them (−1 where missing)."""
        cells = self.cells.tolist()
        spelling = {cell: to_label(cell) for cell in set(cells) if cell.lower() not in MISSING}
        usual: dict[str, str] = {}
        for cell in sorted((cell for cell in spelling if cell.lower() in TRUTH), reverse=True):
            spelling[cell] = usual.setdefault(cell.lower(), cell)  # Yes and YES are one label
        labels = sorted(set(spelling.values()), key=label_order)
        place = {label: index for index, label in enumerate(labels)}
        return labels, np.array([place.get(spelling.get(cell, ""), -1) for cell in cells])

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

    def numbers(self, advice: str = "") -> Array:
        """The values, with NaN only where they are missing. Anything else is an error."""
        faulty = np.flatnonzero(~np.isfinite(self.values) & ~self.missing)
        if len(faulty) == 0:
            self.check_points()
            return self.values
        if len(faulty) == np.sum(~self.missing):
            labels, codes = self.labels
            if all(label.lower() in TRUTH for label in labels):
                return np.array([*(TRUTH[label.lower()] for label in labels), "nan"], float)[codes]

        row = faulty[0]
        if np.isinf(self.values[row]):
            cause = "is infinite. Correct it, or leave it blank."
        elif FORMATTED_NUMBER.fullmatch(self.cells[row]):
            cause = (
                "has a decimal comma, a thousands separator or a symbol. "
                "Save plain numbers, like 1234.5."
            )
        else:
            cause = "is not a number. Correct it, or leave it blank."
            cause += " If this is a row of units or headings, delete it." if row == 0 else ""
        raise self.error(row, f"{cause} {advice}".strip())

    def check_points(self) -> None:
        """Refuse a column like 950, 1.200, 12.500, whose points seem to separate thousands."""
        whole = self.values == np.round(self.values)
        if np.any(np.abs(self.values) >= 1000) or not np.any(np.abs(self.values[whole]) >= 100):
            return
        pointed = np.strings.find(self.cells, ".") >= 0
        grouped = re.compile(r"-?[1-9]\d{0,2}\.\d{3}").fullmatch
        if pointed.any() and (whole & ~pointed).any() and all(map(grouped, self.cells[pointed])):
            raise self.error(
                int(pointed.argmax()),
                "may have a point as its thousands separator. Remove the points or, "
                "if they are decimal points, write one in every number of the column.",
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
        cell = shorten(self.cells[row])
        return InputError(f"line {self.lines[row]}, column {self.name!r}: {cell!r} {cause}")
