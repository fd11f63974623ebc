"""One column of text, and its two readings: as numbers, or as labels."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..console import InputError, shorten
from ..metrics import Array
from . import numerals
from .numerals import FORMATTED_NUMBER, MISSING, matches, to_number

TRUTH = {"no": "0", "false": "0", "yes": "1", "true": "1"}
SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|##+)")
CODE = r".*\pL.*\d.*|\d{4,}-?[A-Z]{1,2}|\d+([-/]\d+)+"  # B/7 1052, 85123A or 51-62; not 12 kg
TWO_WAY_NUMBER = r"[-+−]?[1-9]\d?\d?[.,]\d\d\d"  # 1,234 or 1.234
FIRST_CELLS = 200  # they usually settle a question about the whole column


def to_label(cell: str) -> str:
    """One spelling for each label: 1.0 is 1, and Unicode is in its composed form."""
    if ("." in cell or "e+" in cell.lower()) and to_number(cell).is_integer():
        return str(int(to_number(cell)))
    return " ".join(unicodedata.normalize("NFC", cell).split())


def label_order(label: str) -> tuple[float, str, str]:
    """Sort numbers by value, before words in alphabetical order."""
    value = to_number(label)
    return math.inf if math.isnan(value) else value, label.casefold(), label


@dataclass(eq=False)
class Column:
    name: str
    text: pa.ChunkedArray  # the cells, which may have spaces around them
    lines: Array
    stated_decimal: str | None  # the --decimal option
    neighbours: Iterable["Column"] = field(repr=False)  # all the file's columns
    real_words: frozenset[str] = frozenset()  # labels here, though they usually mean missing

    def cell(self, row: int) -> str:
        return str(self.text[int(row)].as_py()).strip()

    def with_labels(self, labels: Iterable[str]) -> "Column":
        """This column, with any of `labels` read as a label even if it is a word such as NA."""
        words = frozenset(label for label in labels if label.lower() in MISSING)
        return replace(self, real_words=words) if words else self

    @cached_property
    def distinct(self) -> tuple[pa.Array, Array]:
        """The distinct cells, then stripped of spaces, and each row's place among them."""
        encoded = self.text.dictionary_encode().combine_chunks()
        return pc.utf8_trim_whitespace(encoded.dictionary), np.asarray(encoded.indices)

    @cached_property
    def has_marks(self) -> bool:
        """Whether any cell has a point or a comma."""
        anywhere = "(?s).*[.,].*"
        first = matches(self.text[:FIRST_CELLS], anywhere)
        return bool(first.any() or matches(self.distinct[0], anywhere).any())

    @cached_property
    def proven_decimal(self) -> str | None:
        if not self.has_marks:
            return None
        first = pc.utf8_trim_whitespace(self.text[:FIRST_CELLS])
        return numerals.proven_decimal(first) or numerals.proven_decimal(self.distinct[0])

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark: as stated, as this column proves, or as the rest of the file does."""
        if known := self.stated_decimal or self.proven_decimal:
            return known
        if not (self.has_marks and matches(self.distinct[0], TWO_WAY_NUMBER).any()):
            return "point"  # it makes no difference
        proven = {column.proven_decimal for column in self.neighbours} - {None}
        return proven.pop() if len(proven) == 1 else None

    @cached_property
    def _converted(self) -> tuple[Array, Array]:
        decimal = self.decimal or "point"
        first = self.text[:FIRST_CELLS]
        may_be_plain = not self.real_words and numerals.plain_numbers(first, decimal) is not None
        if may_be_plain and (values := numerals.plain_numbers(self.text, decimal)) is not None:
            return values, np.isnan(values)
        cells, codes = self.distinct
        missing = numerals.is_missing(cells)
        missing[missing] = [word not in self.real_words for word in cells.filter(missing).tolist()]
        return numerals.any_numbers(cells, decimal)[codes], missing[codes]

    @property
    def values(self) -> Array:
        """Each cell as a number, or NaN where it is missing or is text."""
        return self._converted[0]

    @property
    def missing(self) -> Array:
        return self._converted[1]

    @cached_property
    def labels(self) -> tuple[list[str], Array]:
        """The distinct labels in order, and each row's place among them (-1 where missing)."""
        cells, codes = self.distinct[0].tolist(), self.distinct[1]
        present = (c for c in cells if c.lower() not in MISSING or c in self.real_words)
        spelling = {cell: to_label(cell) for cell in present}
        if self.decimal == "comma":  # 1,0 is 1, as 1.0 is
            spelling = {cell: re.sub(r"^(-?\d+),0+$", r"\1", spelling[cell]) for cell in spelling}
        usual: dict[str, str] = {}
        for cell in sorted((cell for cell in spelling if cell.lower() in TRUTH), reverse=True):
            spelling[cell] = usual.setdefault(cell.lower(), cell)  # Yes and YES are one label
        labels = sorted(set(spelling.values()), key=label_order)
        place = {label: index for index, label in enumerate(labels)}
        return labels, np.array([place.get(spelling.get(cell, ""), -1) for cell in cells])[codes]

    def is_numeric(self, rows: Array) -> bool:
        """Whether the rows in this mask are meant as numbers, even if some are mistyped."""
        rows = rows & ~self.missing
        if not np.any(np.isnan(self.values) & rows):
            return True
        cells, codes = self.distinct
        counts = np.bincount(codes, rows, len(cells))
        numeric = matches(cells, "|".join([FORMATTED_NUMBER, *numerals.NUMBER.values()]))
        # Most cells, or most distinct values: one word may fill much of a column of numbers.
        if counts[numeric].sum() <= counts.sum() / 2 and numeric[counts > 0].mean() <= 0.5:
            return False
        # One or two codes among whole numbers may be typing errors. With more, all are codes.
        lettered = np.count_nonzero(counts[matches(cells, CODE) & ~numeric])
        return bool(lettered < 3 or np.any(np.abs(np.modf(self.values[rows])[0]) > 0))

    def numbers(self, advice: str = "", typical: float = 0) -> Array:
        """The values, with NaN only where they are missing. Anything else is an error."""
        is_settled = self.stated_decimal or self.proven_decimal or self.decimal == "comma"
        if self.has_marks and not is_settled:
            self.check_one_reading(typical)
        faulty = np.flatnonzero(~(np.isfinite(self.values) | self.missing))
        if len(faulty) == 0:
            return self.values
        if len(faulty) == np.sum(~self.missing):
            labels, codes = self.labels
            if all(label.lower() in TRUTH for label in labels):
                return np.array([*(TRUTH[label.lower()] for label in labels), "nan"], float)[codes]

        row = faulty[0]
        cell = pa.array([self.cell(row)])
        if np.isinf(self.values[row]):
            cause = "is infinite. Correct it, or leave it blank."
        elif numerals.proven_decimal(cell):
            cause = f"does not fit the column's decimal {self.decimal or 'point'}. Correct it."
        elif matches(cell, FORMATTED_NUMBER).any():
            cause = "has a symbol or unusual digit groups. Save plain numbers, like 1234.5."
        else:
            cause = "is not a number. Correct it, or leave it blank."
            cause += " If this is a row of units or headings, delete it." if row == 0 else ""
        raise self.error(row, f"{cause} {advice}".strip())

    def check_one_reading(self, typical: float) -> None:
        """Refuse 1,234 where nothing in the file says what the comma means.

        1.234 has a decimal point, unless the column is like 950, 1.200, 12.500, or the model
        knows that a `typical` value is in the thousands.
        """
        cells, codes = self.distinct
        two_way = matches(cells, TWO_WAY_NUMBER)
        if not two_way.any():
            return
        two_way, has_comma = two_way[codes], matches(cells, ".*,.*")[codes]
        in_doubt = two_way & has_comma & (self.decimal is None)
        others = np.abs(self.values[~two_way])
        if not np.any(others >= 1000) and (np.any(others >= 100) or abs(typical) >= 1000):
            in_doubt |= two_way & ~has_comma
        if in_doubt.any():
            row = int(in_doubt.argmax())
            cell = pa.array([self.cell(row)])
            readings = [
                f"{numerals.any_numbers(cell, decimal)[0]:g} (--decimal {decimal})"
                for decimal in numerals.NUMBER
            ]
            raise self.error(row, f"may mean {' or '.join(readings)}. Give one of these options.")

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
