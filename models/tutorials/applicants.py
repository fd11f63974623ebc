"""The admissions data: read from a file or simulated, plotted, and turned into inputs."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..console import InputError
from ..metrics import Array
from ..plots import figure, scatter_classes

COLUMNS = "admit", "gre", "gpa", "rank"
RANKS = np.arange(1, 5)
MIN_ROWS = 20


class Applicants(NamedTuple):
    admit: Array
    gre: Array
    gpa: Array
    rank: Array
    skipped: int = 0  # rows of the file

    def inputs(self) -> Array:
        """The tutorial's six inputs: the two scores scaled to at most 1, and the rank one-hot."""
        return np.column_stack([self.gre / 800, self.gpa / 4, self.rank[:, None] == RANKS])


def simulate() -> Applicants:
    """400 applicants with the real file's statistics, admitted by UCLA's published fit to it."""
    rng = np.random.RandomState(1)  # the first seed whose test rows have a typical admission rate
    draws = rng.standard_normal((400, 2))
    a, b = ((draws - draws.mean(axis=0)) / draws.std(axis=0)).T
    gre = np.clip(np.round((588 + 116 * a) / 20) * 20, 220, 800)
    gpa = np.minimum(3.39 + 0.38 * (0.38 * a + np.sqrt(1 - 0.38**2) * b), 4).round(2)
    rank = rng.permutation(np.repeat(RANKS, [61, 151, 121, 67]))
    by_rank = np.array([0, -0.675443, -1.340204, -1.551464])
    logit = -3.989979 + 0.002264 * gre + 0.804038 * gpa + by_rank[rank - 1]
    admit = rng.uniform(size=400) < 1 / (1 + np.exp(-logit))
    return Applicants(admit.astype(float), gre, gpa, rank)


def read(path: str | Path, encoding: str = "utf-8", decimal: str | None = None) -> Applicants:
    """Read a file like student_data.csv. A row that lacks a value is skipped, and counted."""
    from ..tabular.reader import read_table  # it loads PyArrow

    table = read_table(path, encoding, decimal=decimal, header=True, wanted=COLUMNS)
    values = np.array([table[name].numbers() for name in COLUMNS])
    admit, gre, gpa, rank = values
    for name, is_valid, rule in [
        ("admit", np.isin(admit, (0, 1)), "0 or 1, no or yes"),
        ("gre", (gre >= 0) & (gre <= 800), "from 0 to 800"),
        ("gpa", (gpa >= 0) & (gpa <= 5), "from 0 to 5"),
        ("rank", np.isin(rank, RANKS), "1, 2, 3 or 4"),
    ]:
        if (faulty := ~is_valid & ~table[name].missing).any():
            raise table[name].error(int(faulty.argmax()), f"must be {rule}.")
        if table[name].missing.all():
            raise InputError(f"column {name!r} has no values.")
    complete = ~np.isnan(values).any(axis=0)
    if complete.sum() < MIN_ROWS:
        raise InputError(f"{path} has {complete.sum()} complete rows, and {MIN_ROWS} are needed.")
    if np.ptp(admit[complete]) == 0:
        raise InputError("column 'admit' has a single class. Both outcomes are needed.")
    return Applicants(
        admit[complete], gre[complete], gpa[complete], rank[complete], np.sum(~complete)
    )


def plot(data: Applicants, out: Path) -> None:
    points = np.column_stack([data.gre, data.gpa])
    outcomes = "rejected", "admitted"
    with figure(out / "admissions.png") as axes:
        scatter_classes(axes, points, data.admit, outcomes)
        axes.set(xlabel="GRE score", ylabel="grade point average", title="All applicants")
        axes.legend()
    with figure(out / "admissions_by_rank.png", rows=2, columns=2, size=(9, 7)) as panels:
        for axes, rank in zip(panels.flat, RANKS, strict=True):
            rows = data.rank == rank
            scatter_classes(axes, points[rows], data.admit[rows], outcomes)
            title = f"Rank {rank}: {data.admit[rows].sum():.0f} of {rows.sum()} admitted"
            axes.set(xlabel="GRE score", ylabel="grade point average", title=title)
            axes.label_outer()
        panels[0, 0].legend()
