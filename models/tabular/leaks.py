"""Columns that a model would learn for the wrong reason: identifiers, and copies of the target."""

import re

import numpy as np

from ..metrics import Array

# The values cannot tell sparse, shuffled serial numbers from a quantity. Only this name can.
CALLED_ID = re.compile(r"(?i:(\b|_)id)$|[a-z]I[dD]$")
MIN_ROWS = 10
MAX_GRID = 50  # so few numbers on a grid, such as ages 20, 22, 24..., are a quantity


def is_identifier(name: str, values: Array, y: Array) -> bool:
    """Whether these numbers name their rows. They and the classes `y` are in the file's order."""
    if not (is_whole(values[:100]) and is_whole(values)):  # the first few usually settle it
        return False
    ordered, rows = np.sort(values), len(values)
    gaps = np.diff(ordered)
    repeats = np.sum(gaps == 0)
    if CALLED_ID.search(name) and repeats < rows / 2:
        return True
    if rows < MIN_ROWS or repeats > rows / 10:
        return False
    step = gaps.min()
    if rows <= MAX_GRID and step > 1 and not np.any(gaps % step):
        return False

    # Measurements that lie this close together would coincide about so many times.
    chance_repeats = rows / (3 * np.median(gaps))
    rising = np.mean(np.diff(values) > 0)
    follows_rows = max(rising, 1 - rising) > 0.85
    is_sorted_by_class = np.count_nonzero(np.diff(y)) < len(np.unique(y))
    digits = {len(f"{value:.0f}") for value in ordered[[0, -1]]}
    return bool(
        (repeats == 0 and np.median(gaps) == 1)  # a count of the rows, in any order
        or chance_repeats >= 5 * repeats + (3 if follows_rows else 7)
        or (follows_rows and is_sorted_by_class)
        or (len(digits) == 1 and ordered[0] >= 1e7 and np.mean(values % 10 == 0) < 0.5)  # phones
    )


def is_whole(values: Array) -> bool:
    """Whether these are whole numbers that could have been written out in digits."""
    return bool(np.all(values == np.round(values)) and np.abs(values).max() < 1e30)


def gives_away(values: Array, y: Array) -> bool:
    """Whether rows that are neighbours by value nearly always share a class. Rows are shuffled."""
    counts = np.bincount(y)
    by_chance = len(y) - np.sum(counts**2) / len(y)
    changes = np.count_nonzero(np.diff(y[np.argsort(values, kind="stable")]))
    unavoidable = np.count_nonzero(counts) - 1
    return bool(by_chance >= unavoidable + 7 and changes - unavoidable < 0.1 * by_chance)
