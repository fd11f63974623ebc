"""How numbers, dates and missing values are spelled. PyArrow matches and converts them."""

import math
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..metrics import Array

Cells: TypeAlias = pa.Array | pa.ChunkedArray

MISSING = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"}  # in any letter case
SPACERS = "'’ \u00a0\u2009\u202f"  # separate thousands, whatever the decimal mark
THOUSANDS = {"point": f"[,{SPACERS}]", "comma": f"[.{SPACERS}]"}
NUMBER = {
    decimal: rf"[-+−]?((([1-9]\d?\d?({THOUSANDS[decimal]}\d\d\d)+|\d+)({mark}\d*)?|{mark}\d+)"
    r"([eE][-+−]?\d+)?|(?i:inf|infinity))"
    for decimal, mark in [("point", r"\."), ("comma", ",")]
}
# Meant as a number, even if it cannot be read as one: $12 or 45% or (7) or 1,23,456.
_SYMBOL, _GROUP = "[$€£¥₩₹%]?", f"[,.{SPACERS}]"
FORMATTED_NUMBER = (
    rf"[-+(]?{_SYMBOL}[{SPACERS}]?-?(\d{{1,3}}({_GROUP}\d{{2,3}})*{_GROUP}\d{{3}}|\pN+)"
    rf"([.,]\pN+)?([eE][-+]?\d+)?[{SPACERS}]?{_SYMBOL}[-)]?"
)
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?i:(\d{4}[-/.년] ?\d\d?[-/.월] ?\d\d?[.일]?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} \d\d?,? \d{{4}})([ T].*\d:\d\d.*)?)"
)


def to_number(cell: str) -> float:
    """One cell's value, or NaN if it is not a plain number."""
    try:
        return math.nan if "_" in cell else float(cell.replace("−", "-"))  # float("1_2") is 12
    except ValueError:
        return math.nan


def matches(cells: Cells, pattern: str) -> Array:
    """Which cells the regular expression matches in full."""
    return np.asarray(pc.match_substring_regex(cells, f"^({pattern})$"))


def is_missing(cells: Cells) -> Array:
    return np.asarray(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)))


def plain_numbers(cells: pa.ChunkedArray, decimal: str) -> Array | None:
    """The quick conversion, with NaN where a cell is missing. None if any cell needs more care."""
    if decimal == "comma":  # a point would separate thousands, so let it fail the cast
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return np.asarray(pc.cast(cells, pa.float64()))
    cells = pc.ascii_trim_whitespace(cells)
    with suppress(pa.ArrowInvalid):
        return np.asarray(pc.cast(pc.if_else(is_missing(cells), "nan", cells), pa.float64()))
    return None


def any_numbers(cells: Cells, decimal: str) -> Array:
    """Each cell's value, allowing for thousands separators. NaN where it is not a number."""
    if (is_wide := matches(cells, ".*[０-９].*")).any():  # as East Asian keyboards type digits
        cells = pc.if_else(is_wide, pc.utf8_normalize(cells, "NFKC"), cells)
    cells = pc.if_else(matches(cells, NUMBER[decimal]), cells, "nan")
    cells = pc.replace_substring_regex(cells, THOUSANDS[decimal], "")
    cells = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
    return np.asarray(pc.cast(cells, pa.float64()))


def proven_decimal(cells: Cells) -> str | None:
    """The decimal mark that these numbers need: 3,61 needs "comma", but 1,234 and 12 need none."""
    point, comma = (matches(cells, NUMBER[decimal]) for decimal in ("point", "comma"))
    is_text = 2 * np.sum(point | comma) < np.sum(~is_missing(cells))
    if is_text or np.array_equal(point, comma):
        return None
    return "comma" if comma.sum() > point.sum() else "point"
