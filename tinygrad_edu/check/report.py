"""The result of a check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from .slope import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["right", "wrong", "inconclusive"]


@dataclass(frozen=True)
class Element:
    """One element of one gradient, as claimed and as measured."""

    name: str
    index: tuple[int, ...]
    at: float
    claimed: float
    numerical: float
    error: float
    one_sided: tuple[float, float] | None = None  # on a kink
    of: str = ""  # which output these are slopes of, if there are several

    @property
    def label(self) -> str:
        return f"{self.name}{list(self.index) or ''}"

    def __str__(self) -> str:
        measured = f"{self.numerical:.10g}"
        if self.one_sided:
            measured = "{:.10g} to {:.10g} (a kink)".format(*self.one_sided)
        return (
            f"at {self.label} = {self.at:.10g}{self.of and f', for {self.of}'}\n"
            f"    claimed    {self.claimed:.10g}\n"
            f"    numerical  {measured} +/- {self.error:.0e}"
        )


@dataclass(frozen=True, repr=False)
class Report:
    """A verdict with its reasons. It is truthy only if the gradient is right."""

    verdict: Verdict
    summary: str
    diagnosis: tuple[str, ...] = ()
    worst: Element | None = None
    op: str | None = None  # from gradcheck: the op whose rule is wrong,
    argument: int | None = None  # for which of its arguments, counting from 0,
    site: str | None = None  # and the file and line that called it
    # Computes steps and central differences for the worst element, when they are wanted.
    differences: Callable[[], tuple[Floats, Floats]] | None = field(default=None, compare=False)
    source: str = ""  # whose gradient it was
    verdicts: Mapping[str, Verdict] = field(default_factory=dict, hash=False)  # for each input
    calls: int = field(default=0, compare=False)  # of the user's function
    # For a wrong Jacobian: claimed minus numerical. 0 where they match, NaN where not measured.
    errors: Floats | None = field(default=None, compare=False)

    def __bool__(self) -> bool:
        return self.verdict == "right"

    def __repr__(self) -> str:
        lines = [f"{self.verdict}: {self.summary}{self.source and f' (checked: {self.source})'}"]
        if self.worst and not self:
            lines.append(f"  Worst {self.worst}")
        lines += [f"  {line}" for line in self.diagnosis]
        if self.site:
            lines.append(f"  {self.op} was called at {self.site}")
        if len(self.verdicts) > 1 and not self:
            for verdict in ("wrong", "inconclusive", "right"):
                if names := [name for name, own in self.verdicts.items() if own == verdict]:
                    lines.append(f"  {verdict}: {', '.join(names)}")
        return "\n".join(lines)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "differences": None}  # it holds the user's function

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the worst element's error against step size, and return the axes.

        A right gradient makes a V, between rounding and curvature. A wrong one has a flat floor.
        For a wrong Jacobian, the plot is a map of its wrong entries.
        """
        if self.worst is None or (self.differences is None and self.errors is None):
            raise ValueError(f"nothing to plot, as no slope was measured: {self.summary}")
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        if self.errors is not None:
            return _map_errors(ax, self.errors, self.worst)
        assert self.differences is not None
        steps, quotients = self.differences()
        curves = [(self.worst.claimed, "from the claimed gradient", "o-")]
        if not self:
            curves.append((self.worst.numerical, "from the numerical gradient", ".--"))
        for target, label, style in curves:
            distance = abs(quotients - target)
            shown = np.isfinite(distance) & (distance > 0)
            ax.plot(steps[shown], distance[shown], style, label=label)
        if not any(np.size(curve.get_xdata()) for curve in ax.lines):  # as for a straight line
            ax.set(xlim=(steps[0], steps[-1]), ylim=(1e-16, 1))
        ax.set(xscale="log", yscale="log", xlabel="step", ylabel="distance of central difference")
        ax.set_title(f"Gradient for {self.worst.label}: {self.verdict}", parse_math=False)
        ax.legend()
        return ax


def _map_errors(ax: "Axes", errors: Floats, worst: Element) -> "Axes":
    """One row for each output and one column for each element of the input, both flattened."""
    from matplotlib import colormaps
    from matplotlib.colors import Normalize
    from matplotlib.ticker import MaxNLocator

    outputs = errors.shape[: errors.ndim - len(worst.index)]
    matrix = errors.reshape(int(np.prod(outputs)), -1)
    largest = float(np.nanmax(abs(matrix)))
    # A small error beside a large one must not fade to white, so colours start at a quarter.
    visible = np.sign(matrix) * np.maximum(abs(matrix), largest / 4)
    colours = colormaps["bwr"].with_extremes(bad="0.8")
    scale = Normalize(-largest, largest)
    image = ax.imshow(visible, colours, scale, aspect="auto")
    rows, columns = np.nonzero(abs(matrix) > 0)
    if max(matrix.shape) > 100 and len(rows) <= 1000:  # an entry may be smaller than a pixel
        ax.scatter(columns, rows, 16, visible[rows, columns], cmap=colours, norm=scale)
    bar = ax.figure.colorbar(image, ax=ax, label="claimed − numerical")
    ticks = [-largest, -largest / 4, 0, largest / 4, largest]
    labels = [f"{-largest:.2g}", f"0 to {-largest / 4:.2g}", "right", f"0 to {largest / 4:.2g}"]
    bar.set_ticks(ticks, labels=[*labels, f"{largest:.2g}"])
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    unmeasured = " (grey: not measured)" if np.isnan(matrix).any() else ""
    ax.set_xlabel(f"element of {worst.name}{unmeasured}", parse_math=False)
    ax.set_ylabel("output")
    ax.set_title(f"Wrong entries of the Jacobian for {worst.name}", parse_math=False)
    return ax


class CheckFailed(AssertionError):
    """A check did not pass. Its `report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def leaving_out(report: Report, names: Sequence[str]) -> Report:
    """The report, with a first line that names the inputs that were not checked."""
    if not names:
        return report
    were = "was" if len(names) == 1 else "were"
    return replace(report, summary=f"{report.summary}; {', '.join(names)} {were} not checked")


def deliver(report: Report, raise_on_failure: bool) -> Report:
    """Return a report, or raise it if the check failed and the user wants that."""
    __tracebackhide__ = True  # pytest then points at the user's call
    if raise_on_failure and not report:
        raise CheckFailed(report)
    return report
