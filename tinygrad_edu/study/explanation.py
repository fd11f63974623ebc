"""explain(loss): the backward pass, step by step."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

from ..core.tensor import Tensor
from . import page
from .names import callers_variables
from .record import Record
from .scene import MOST_BOXES
from .steps import Step, is_the_spot, make_step
from .text import count, numbers, term, wrap
from .why import USUAL_CAUSES, Why, why

MOST_PRINTED = 200  # steps; of a longer pass, printing shows both ends
AT_EACH_END = 10


def explain(loss: Tensor, gradient: Any = None) -> "Explanation":
    """Watch the backward pass from `loss`. No `.grad` changes. `gradient` is as for backward().

    >>> x = Tensor(3.0, requires_grad=True, name="x")
    >>> [step.contributions[0].rule for step in explain(x.sin().exp())]
    ['loss.grad * loss', 'v1.grad * cos(x)']
    """
    record = Record(loss, callers_variables())
    if loss.requires_grad:
        record.watch_backward(gradient)
    return Explanation(record)


class Explanation(Sequence[Step]):
    """The steps of one backward pass. Print it, loop over it, ask it `why`, or `save` it."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._results = [record[node] for node in reversed(record.order) if node.op]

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

    def why(self, tensor: Tensor | str) -> Why:
        """The largest paths to a tensor's gradient, and why it is zero, tiny or missing."""
        return why(self._record, tensor)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page that steps forward and then backward through the graph."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"the page is HTML, so its name must end in .html, not {str(path)!r}")
        Path(path).write_text(page.document(self._record, self), encoding="utf-8")

    def _repr_html_(self) -> str | None:
        if not self._results or len(self._record.values) > MOST_BOXES:
            return None  # Jupyter then shows the text
        return page.embedded(self._record, self)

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
        if record.culprit and self._results:
            spot = next(n for n, value in enumerate(self._results) if is_the_spot(record, value))
            head += f" backward() would raise an error: see step {spot + 1}."
            shown.add(spot)

        parts, following = [wrap(head)], 0
        for n in sorted(shown):
            if n > following:
                parts.append(f"({count(n - following, 'step')}: index [{following}:{n}] for them)")
            parts.append(repr(self[n]))
            following = n + 1
        return "\n\n".join([*parts, self._gradients()])

    def _gradients(self) -> str:
        leaves = [value for value in self._record.values.values() if value.kind == "leaf"]
        lines = []
        for leaf in leaves[:MOST_PRINTED]:
            lines.append(f"{term(leaf.name)}.grad = {numbers(leaf.grad)}")
            if leaf.varies:
                lines[-1] += (
                    ". It was changed between its uses, so backward() would raise an error."
                )
        if len(leaves) > MOST_PRINTED:
            lines.append(f"and {len(leaves) - MOST_PRINTED:,} more")
        return "\n".join(["Gradients of the leaves:", *(wrap(line, "  ") for line in lines)])
