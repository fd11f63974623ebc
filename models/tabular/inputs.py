"""The matrix of a model's inputs, in memory that follows the size of the table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np

from tinygrad_edu import Tensor

from ..metrics import Array
from .features import Categorical, Feature
from .reader import Table

MAX_WRITTEN_OUT = 500  # inputs, if leaving columns as codes can keep to that,
SPARE_CELLS = 10**7  # and so many cells, beyond twice the table's own
FEW_CATEGORIES = 8  # a column with no more is always written out
CELLS_AT_ONCE = 2**17  # a block of this size stays in the cache while its columns are filled

Matrix = TypeVar("Matrix", Array, Tensor)


@dataclass
class Lookup:
    """A categorical column that is left as codes: one-hot rows times weights is a row lookup."""

    place: slice  # among the inputs
    shares: Array

    def times(self, weights: Matrix, codes: Matrix, known: Matrix) -> Matrix:
        """What the centred one-hot rows would add. `known` is 0 for a missing label, else 1."""
        own = weights[self.place]
        product: Matrix = (own[codes] - self.shares @ own) * known
        return product


@dataclass
class Inputs:
    """Stands for the (rows, width) matrix: `x[rows]` and `x @ weights` work as on an array."""

    dense: Array  # the inputs that are written out,
    places: Array  # and where they are among all the inputs
    codes: Array  # (rows, lookups), with -1 where missing
    lookups: list[Lookup]

    @property
    def width(self) -> int:
        return len(self.places) + sum(len(lookup.shares) for lookup in self.lookups)

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Array | slice) -> "Inputs":
        return replace(self, dense=self.dense[rows], codes=self.codes[rows])

    def __matmul__(self, weights: Array) -> Array:
        product: Array = self.dense @ weights[self.places]
        for lookup, codes in zip(self.lookups, self.codes.T, strict=True):
            product += lookup.times(weights, codes, codes[:, None] >= 0)
        return product


def encode(features: Sequence[Feature], table: Table) -> Inputs:
    """The inputs for the whole table. The widest columns stay as codes if the rest need room."""
    cells = [feature.read(table[feature.name]) for feature in features]
    edges = accumulate((feature.width for feature in features), initial=0)
    places = [slice(*pair) for pair in pairwise(edges)]
    width = places[-1].stop
    room = min(MAX_WRITTEN_OUT, 2 * len(features) + SPARE_CELLS // len(table))
    lookups: dict[int, Lookup] = {}
    for n, feature in sorted(enumerate(features), key=lambda pair: -pair[1].width):
        if isinstance(feature, Categorical) and feature.width > FEW_CATEGORIES and width > room:
            lookups[n] = Lookup(places[n], np.array(feature.shares))
            width -= feature.width

    written = [n for n in range(len(features)) if n not in lookups]
    dense = np.empty((len(table), width))
    step = max(1024, CELLS_AT_ONCE // max(width, 1))
    for start in range(0, len(table) if written else 0, step):
        block = [features[n].encode(cells[n][start : start + step]).T for n in written]
        dense[start : start + step] = np.vstack(block).T
    positions = [k for n in written for k in range(places[n].start, places[n].stop)]
    codes = np.array([cells[n] for n in lookups], int).reshape(len(lookups), len(table)).T
    return Inputs(dense, np.array(positions, int), codes, list(lookups.values()))
