"""How each column becomes inputs. Every choice is learned from the training rows alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..console import listing, shorten
from ..metrics import Array
from .column import TRUTH, Column, to_label
from .leaks import is_identifier
from .numerals import DATE, matches
from .reader import Table

ABBREVIATION = re.compile("[A-Z]{2,5}")
WITH_UNIT = r"-?[\d.,]+ [\pL°/]{1,6}"  # 39.1 mm
MANY_LABELS = 10_000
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
        low, high = values.min(), values.max()
        size = max(-low, high)  # divided out first, so that squaring cannot overflow
        shrunk = values / size
        # A flag stays on the scale of a one-hot column.
        is_flag = (low, high) == (0, 1) and np.isin(values, (0, 1)).all()
        mean = shrunk.mean()
        shrunk -= mean
        scale = 1 if is_flag else np.sqrt(np.square(shrunk, out=shrunk).mean()) * size
        return cls(name, float(mean * size), float(scale))

    def read(self, column: Column) -> Array:
        """Each row's number, or NaN."""
        return column.numbers(typical=self.mean)

    def encode(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            standard = values / self.scale - self.mean / self.scale
        standard[np.isnan(values)] = 0
        # Any model is saturated long before ±1e9, and what lies beyond might overflow in it.
        clipped: Array = standard.clip(-1e9, 1e9, out=standard)
        return clipped[:, None]


@dataclass
class Categorical:
    """A column of labels, one-hot and centred. A missing or unseen one is the average label: 0."""

    name: str
    categories: list[str]
    shares: list[float]

    @property
    def width(self) -> int:
        return 1 if len(self.categories) == 2 else len(self.categories)  # two need only one flag

    def read(self, column: Column) -> Array:
        """Each row's place among the categories, or -1. Letter case counts only where it must."""
        column = column.with_labels(self.categories)

        def loosely(label: str) -> str:
            label = to_label(label.replace(",", ".")) if column.decimal == "comma" else label
            return TRUTH.get(label.lower(), label.casefold())

        exact = {category: code for code, category in enumerate(self.categories)}
        loose: dict[str, int] = {}
        for category, code in exact.items():
            loose[loosely(category)] = -1 if loosely(category) in loose else code
        column.check_labels(keep_case=True)
        labels, codes = column.labels
        places = [exact.get(label, loose.get(loosely(label), -1)) for label in labels]
        return np.array([*places, -1])[codes]

    def encode(self, codes: Array) -> Array:
        one_hot = np.arange(len(self.categories))[-self.width :, None] == codes
        centred: Array = one_hot - np.array(self.shares[-self.width :])[:, None]
        centred[:, codes < 0] = 0
        return centred.T


Feature = Numeric | Categorical


def learn_feature(column: Column, rows: Array, kind: str | None, y: Array) -> Feature | str:
    """Learn a column's encoding from the mask `rows`, or give the reason to leave it out.

    `kind` is "numeric" or "categorical" where the user has said which it is. `y` is the classes.
    """
    present = rows & ~column.missing
    if not present.any():
        return "empty"
    if kind == "numeric" or (kind is None and column.is_numeric(present)):
        places = np.flatnonzero(present)
        values = column.numbers(OVERRIDE)[places]
        if values.min() == values.max():
            return "constant"
        if kind is None and is_identifier(column.name, values, y[places]):
            return "identifier"
        return Numeric.learn(column.name, values)

    cells, codes = column.distinct
    seen = np.flatnonzero(np.bincount(codes, present))
    # As categories, dates would be learned by heart, and every later one would be unseen.
    if kind is None and matches(cells, DATE)[seen].all():
        return "date"
    most = max(2, present.sum() / 2)
    has_unit = matches(cells, WITH_UNIT)[seen].all()
    varied = "numbers with a unit: delete the unit" if has_unit else "identifier or free text"
    if kind is None and len(seen) > max(most, MANY_LABELS):  # too many to be worth respelling
        return varied

    column = with_real_na(column, rows, is_stated=kind is not None)
    labels, codes = column.labels
    counts = np.bincount(codes + 1, rows)[1:]
    seen = np.flatnonzero(counts)
    if kind is None and len(seen) > most + len(column.real_words):
        return varied
    column.check_labels(keep_case=kind is not None)
    if len(seen) == 1:
        return "constant"
    shares = counts[seen] / counts.sum()
    return Categorical(column.name, [labels[code] for code in seen], shares.tolist())


def with_real_na(column: Column, rows: Array, is_stated: bool) -> Column:
    """Read NA as a label among others like EU and APAC, or among words that --categorical names.

    It stays missing if another column of the file has NA in place of a number.
    """
    if not matches(column.distinct[0], "NA").any() or column.is_numeric(rows):
        return column
    labels = column.labels[0]
    if all(label.lower() in TRUTH for label in labels):
        return column
    is_real = is_stated or (
        all(map(ABBREVIATION.fullmatch, labels))
        and not any(
            matches(other.text.filter(other.missing), " *NA *").any() and other.is_numeric(rows)
            for other in column.neighbours
        )
    )
    return column.with_labels(["NA"]) if is_real else column


def describe_gaps(features: Sequence[Feature], table: Table) -> list[str]:
    """Say which cells of the table the encoding had to fill in."""
    missing, unseen, real = [], [], []
    for feature in features:
        column, name = table[feature.name], shorten(feature.name)
        if isinstance(feature, Categorical):
            column = column.with_labels(feature.categories)
            real += [f"{word} in {name}" for word in sorted(column.real_words)]
        if column.missing.any():
            missing.append(f"{name} ({column.missing.sum():,})")
        if isinstance(feature, Categorical):
            new = (feature.read(column) < 0) & ~column.missing
            if new.any():
                labels, codes = column.labels
                names = listing([repr(labels[code]) for code in np.unique(codes[new])], 5)
                unseen.append(
                    f"Unseen in training, so treated as missing: {names} in {name} "
                    f"({new.sum():,}, first on line {column.lines[new.argmax()]})"
                )
    filled = [f"Missing values, filled with the training average: {', '.join(missing)}"]
    kept = [f"Read as a category, not as missing: {listing(real)}"]
    return (filled if missing else []) + (kept if real else []) + unseen
