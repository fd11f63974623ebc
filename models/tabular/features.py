"""Turn columns into a matrix of inputs. Every choice is learned from the training rows alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..console import InputError, listing, shorten
from ..metrics import Array
from .column import TRUTH, Column
from .reader import MAX_CELLS, Table

ID_NAME = re.compile(
    r"(?i:(\b|_)(id|no|number|key|index|code|phone))\.?$|[a-z]I[dD]$|번호$"
    r"|^Unnamed: 0|^\.\.\.1$"  # what pandas and R call an index that they have read back
)
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    r"(\d{4}[-/.년] ?\d\d?[-/.월] ?\d\d?[.일]?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} \d\d?,? \d{{4}})([ T].*\d:\d\d.*)?",
    re.IGNORECASE,
)
OVERRIDE = "If the column does not hold numbers, name it in --categorical or --drop."


@dataclass
class Numeric:
    """A column of numbers, standardised. A missing value becomes the mean, which is then 0."""

    name: str
    mean: float
    scale: float

    width = 1

    @classmethod
    def learn(cls, name: str, values: Array) -> "Numeric":
        size = np.abs(values).max()  # divided out first, so that squaring cannot overflow
        is_flag = np.isin(values, (0, 1)).all()  # stays on the scale of a one-hot column
        scale = 1.0 if is_flag else np.std(values / size) * size
        return cls(name, float(np.mean(values / size) * size), float(scale))

    def encode(self, column: Column) -> Array:
        with np.errstate(over="ignore"):
            standard = column.numbers(typical=self.mean) / self.scale - self.mean / self.scale
        # Any model is saturated long before ±1e9, and what lies beyond might overflow in it.
        return np.where(column.missing, 0, standard.clip(-1e9, 1e9))[:, None]


@dataclass
class Categorical:
    """A column of labels, one-hot and centred. A missing or unseen one is the average label: 0."""

    name: str
    categories: list[str]
    shares: list[float]

    @property
    def width(self) -> int:
        return 1 if len(self.categories) == 2 else len(self.categories)  # two need only one flag

    def codes(self, column: Column) -> Array:
        """Each row's place among the categories, or −1. Letter case counts only where it must."""

        def loosely(label: str) -> str:
            return TRUTH.get(label.lower(), label.casefold())

        exact = {category: code for code, category in enumerate(self.categories)}
        loose: dict[str, int] = {}
        for category, code in exact.items():
            loose[loosely(category)] = -1 if loosely(category) in loose else code
        column.check_labels(keep_case=True)
        labels, codes = column.labels
        places = [exact.get(label, loose.get(loosely(label), -1)) for label in labels]
        return np.array([*places, -1])[codes]

    def encode(self, column: Column) -> Array:
        codes = self.codes(column)
        one_hot = codes[:, None] == np.arange(len(self.categories))[-self.width :]
        centred: Array = one_hot - np.array(self.shares[-self.width :])
        centred[codes < 0] = 0
        return centred


Feature = Numeric | Categorical


def learn_feature(column: Column, rows: Array, kind: str | None) -> Feature | str:
    """Learn a column's encoding from `rows`, or give the reason to leave it out.

    `kind` is "numeric" or "categorical" where the user has said which it is.
    """
    rows = rows[~column.missing[rows]]
    if len(rows) == 0:
        return "empty"
    if kind == "numeric" or (kind is None and column.is_numeric(rows)):
        values = column.numbers(OVERRIDE)[rows]
        if values.min() == values.max():
            return "constant"
        if kind is None and is_identifier(column, values):
            return "identifier"
        return Numeric.learn(column.name, values)

    labels, codes = column.labels
    seen, counts = np.unique(codes[rows], return_counts=True)
    # As categories, dates would be learned by heart, and every later one would be unseen.
    if kind is None and all(DATE.fullmatch(labels[code]) for code in seen):
        return "date"
    if kind is None and len(seen) > max(2, len(rows) / 2):
        return "identifier or free text"
    column.check_labels(keep_case=kind is not None)
    if len(seen) == 1:
        return "constant"
    shares = counts / len(rows)
    return Categorical(column.name, [labels[code] for code in seen], shares.tolist())


def is_identifier(column: Column, values: Array) -> bool:
    """Whole numbers that count the file's rows, or mostly differ and have a name like `user_id`."""
    if np.any(values != np.round(values)):
        return False
    distinct = len(np.unique(values))
    if ID_NAME.search(column.name):
        return distinct > len(values) / 2
    return distinct == len(values) >= 10 and values.max() < values.min() + len(column.lines)


def encode(features: Sequence[Feature], table: Table) -> Array:
    """The (rows, inputs) matrix for the whole table."""
    columns = [table[feature.name] for feature in features]
    width = sum(feature.width for feature in features)
    if len(table) * width > MAX_CELLS:
        widest = max(features, key=lambda feature: feature.width)
        raise InputError(
            f"{len(table):,} rows of {width:,} inputs are over the limit of {MAX_CELLS:,} encoded "
            f"cells. Use fewer rows, or fit with --drop: {widest.name!r} makes {widest.width:,}."
        )
    return np.hstack([f.encode(column) for f, column in zip(features, columns, strict=True)])


def describe_gaps(features: Sequence[Feature], table: Table) -> list[str]:
    """Say which cells of the table the encoding had to fill in."""
    missing, unseen = [], []
    for feature in features:
        column, name = table[feature.name], shorten(feature.name)
        if column.missing.any():
            missing.append(f"{name} ({column.missing.sum():,})")
        if isinstance(feature, Categorical):
            new = (feature.codes(column) < 0) & ~column.missing
            if new.any():
                labels, codes = column.labels
                names = listing([repr(labels[code]) for code in np.unique(codes[new])], 5)
                unseen.append(
                    f"Unseen in training, so treated as missing: {names} in {name} "
                    f"({new.sum():,}, first on line {column.lines[new.argmax()]})"
                )
    filled = [f"Missing values, filled with the training average: {', '.join(missing)}"]
    return (filled if missing else []) + unseen
