"""explain(loss): the backward pass, step by step."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, overload

from numpy.typing import ArrayLike

from ..core.tensor import Tensor
from ..nn import Module
from . import page
from .names import callers_variables
from .record import Record, earlier_passes
from .steps import Step, make_step
from .text import count, numbers, term, wrap
from .why import USUAL_CAUSES, Why, why, why_overall

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PRINTED = 200  # steps; of a longer pass, printing shows both ends
AT_EACH_END = 10
MOST_IN_A_NOTEBOOK = 1_000  # steps; a longer pass would swell the notebook, so it shows as text


def explain(loss: Tensor, gradient: ArrayLike | Tensor | None = None) -> "Explanation":
    """Watch the backward pass from `loss`. No `.grad` changes. `gradient` is as for backward().

    >>> x = Tensor(3.0, requires_grad=True, name="x")
    >>> [step.contributions[0].rule for step in explain(x.sin().exp())]
    ['loss.grad * loss', 'v1.grad * cos(x)']
    """
    record = Record(loss, callers_variables())
    record.models += callers_variables(lambda x: isinstance(x, Module)).values()
    if loss.requires_grad:
        record.watch_backward(gradient)
    return Explanation(record)


class Explanation(Sequence[Step]):
    """The steps of one backward pass. Print it, loop over it, ask `why`, `plot` or `save` it."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._results = record.results[::-1]

    def __len__(self) -> int:
        return len(self._results)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        if isinstance(index, slice):
            return [self[n] for n in range(len(self))[index]]
        return make_step(self._record, self._results[index], index % len(self) + 1)

    def why(self, tensor: Tensor | str | None = None) -> Why:
        """What is wrong with a tensor's gradient, if anything, and the paths that it comes by.

        Without a tensor, what is wrong with the gradient of any leaf.
        """
        return why_overall(self._record) if tensor is None else why(self._record, tensor)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Plot the size of values and gradients, by layer and by time step. Save it to `path`."""
        from .plot import plot  # matplotlib is slow to load

        return plot(self._record, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page that steps forward and then backward through the graph."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"the page is HTML, so its name must end in .html, not {str(path)!r}")
        Path(path).write_text(page.document(self._record), encoding="utf-8")

    def _repr_html_(self) -> str | None:
        if not 0 < len(self) <= MOST_IN_A_NOTEBOOK:
            return None  # Jupyter then shows the text
        return page.embedded(self._record)

    def __repr__(self) -> str:
        record, name = self._record, term(self._record.result.name)
        if record.result.grad is None:
            head = f"{name} has no graph. If it comes from a leaf that requires a gradient:"
            return "\n".join([wrap(head), *(wrap(cause, "- ") for cause in USUAL_CAUSES)])
        head = (
            f"Backward from {name} = {numbers(record.result.data)}, in {count(len(self), 'step')}."
        )
        shown = set(range(len(self)))
        if len(self) > MOST_PRINTED:
            shown = {*range(AT_EACH_END), *range(len(self) - AT_EACH_END, len(self))}
        parts, following = [wrap(head)], 0
        for problem in record.problems[:AT_EACH_END]:
            spot = len(self) - 1 - problem.at.place
            refusal = ", so backward() would raise an error" * problem.is_refused
            parts[0] += "\n" + wrap(f"{problem.headline}{refusal}: see step {spot + 1}.")
            shown.add(spot)
        for n in sorted(shown):
            if n > following:
                parts.append(f"({count(n - following, 'step')}: index [{following}:{n}] for them)")
            parts.append(repr(self[n]))
            following = n + 1
        return "\n\n".join([*parts, self._gradients()])

    def _gradients(self) -> str:
        leaves = self._record.leaves
        lines = [f"{term(x.name)}.grad = {numbers(x.grad)}" for x in leaves[:MOST_PRINTED]]
        if len(leaves) > MOST_PRINTED:
            lines.append(f"and {len(leaves) - MOST_PRINTED:,} more")
        lines += list(filter(None, map(earlier_passes, leaves)))[:1]
        return "\n".join(["Gradients of the leaves:", *(wrap(line, "  ") for line in lines)])
