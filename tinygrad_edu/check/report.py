"""The result of a check."""

from collections.abc import Callable
from dataclasses import dataclass, field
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
            f"    numerical  {measured} ± {self.error:.0e}"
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

    def __bool__(self) -> bool:
        return self.verdict == "right"

    def __repr__(self) -> str:
        lines = [f"{self.verdict}: {self.summary}"]
        if self.worst and not self:
            lines.append(f"  Worst {self.worst}")
        lines += [f"  {line}" for line in self.diagnosis]
        if self.site:
            lines.append(f"  {self.op} was called at {self.site}")
        return "\n".join(lines)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "differences": None}  # it holds the user's function

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the worst element's error against step size, and return the axes.

        A right gradient makes a V, between rounding and curvature. A wrong one has a flat floor.
        """
        if self.worst is None or self.differences is None:
            raise ValueError(f"nothing to plot, as no slope was measured: {self.summary}")
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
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


class CheckFailed(AssertionError):
    """A check did not pass. Its `report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def deliver(report: Report, raise_on_failure: bool) -> Report:
    __tracebackhide__ = True  # pytest then points at the user's call
    if raise_on_failure and not report:
        raise CheckFailed(report)
    return report
