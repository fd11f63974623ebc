"""draw(loss): a picture of the graph."""

import math
import os
from functools import partial
from pathlib import Path

from ..core.engine import topological_order
from ..core.hints import GradientError
from ..core.tensor import Tensor
from . import folding, markup
from .captions import Captions
from .folding import Part, View
from .groups import Group
from .names import callers_variables
from .record import FEW_OPS, Record, check_tensor
from .scene import MOST_LAID_OUT, Panel, check_size, compose, fit
from .text import FEW, count, printable, shorten

SCREEN = 1256, 690  # a picture is folded to fit 1280 by 720 pixels, with its margins
ROOM = SCREEN[0], SCREEN[1] - 60  # and its legend
MOST_ROWS = 5


def draw(
    loss: Tensor,
    path: str | os.PathLike[str] | None = None,
    *,
    inside: str | None = None,
    fold: bool = True,
) -> "Picture":
    """Draw the graph behind `loss`, and save it if `path` names a .svg, .png or .dot file.

    A large graph is folded to fit a screen: a loop is drawn once, and a module or a function may be
    one box. `inside` names the module or function to draw alone, such as "blocks.0.attn". With
    `fold=False` every op has a box.

    No `.grad` changes. A result that is not a scalar is drawn without gradients.

    >>> x = Tensor(3.0, requires_grad=True, name="x")
    >>> "loss = x * x" in draw(x * x).svg
    True
    """
    check_tensor(loss)
    if not fold and inside is None:
        check_size(len(topological_order(loss)))  # before any time is spent on it
    if not loss.requires_grad:
        raise GradientError(
            "this tensor has no graph to draw. Compute it outside no_grad(), from a tensor with "
            "requires_grad=True."
        )
    record = Record(loss, callers_variables(), fold)
    if loss.size == 1:
        record.watch_backward()
    picture = Picture(record, _panels(record, inside, fold))
    if path is not None:
        picture.save(path)
    return picture


def _panels(record: Record, inside: str | None, fold: bool) -> list[Panel]:
    """The graph and then, while there is room below, the inside of its largest closed group."""
    groups = record.groups[:1] if inside is None else [_call_named(record, inside)]
    if not groups:  # a leaf alone
        return [Panel(View([], [Part({record.result: None})]), Captions(record))]
    if not fold:
        view = folding.fold(record, groups, {group.key for group in record.groups})
        return [Panel(view, Captions(record))]
    # A few ops on a few numbers are there to be checked by hand, so they are never narrowed.
    is_small = len(record.ops) <= FEW_OPS and all(
        x.data.size <= FEW for x in record.values.values()
    )
    whole = fit(record, groups, (math.inf, math.inf) if is_small else ROOM)
    panels, last = [whole] if is_small else _wrapped(record, whole), whole
    while calls := [x for x in last.view.parts if x.kind in ("module", "function", "loop")]:
        part = max(calls, key=lambda part: folding.count_ops(part.groups()))
        if len(part.groups()[0].ops) < 5:  # too small to be worth a panel, as a Linear is
            break
        name = last.captions.of(part)["title"]
        heading = f"Inside {name} ({shorten(printable(part.groups()[0].title), 40)}):"
        last = fit(record, part.groups(), ROOM)._replace(heading=heading)
        if not 1 < sum(bool(x.group) for x in last.view.parts) <= MOST_LAID_OUT:
            break
        scene = compose(record, longer := [*panels, *_wrapped(record, last)])
        if scene.width > SCREEN[0] or scene.height > SCREEN[1]:
            break
        panels = longer
    return panels


def _wrapped(record: Record, panel: Panel) -> list[Panel]:
    """The panel in as few rows as fit across the screen, or as it is if that takes too many."""
    for many in range(1, MOST_ROWS + 1) if len(panel.view.parts) <= MOST_LAID_OUT else ():
        first, *rest = folding.in_rows(panel.view, many)
        rows = [panel._replace(view=first), *(Panel(x, panel.captions, "Continued:") for x in rest)]
        if compose(record, rows).width <= SCREEN[0]:
            return rows
    return [panel]


def _call_named(record: Record, name: str) -> Group:
    """The first call of the module with this path or class, or of the function with this name."""
    calls: dict[str, Group] = {}
    for group in record.groups:
        if group.kind == "module" and group.path:
            calls.setdefault(group.path, group)
        if group.kind in ("module", "function", "composite"):
            calls.setdefault(group.title.removesuffix("()"), group)
    if name not in calls:
        known = shorten(", ".join(calls), 300, " ... ") or "none"
        raise ValueError(f"no module or function in this graph is called {name!r}; it has {known}")
    return calls[name]


class Picture:
    """A drawn graph. Jupyter shows it; elsewhere, `save` it."""

    def __init__(self, record: Record, panels: list[Panel]) -> None:
        self._compose = partial(compose, record, panels)
        self._scene = self._compose()

    @property
    def svg(self) -> str:
        """The picture as SVG."""
        return markup.svg(self._scene)

    @property
    def dot(self) -> str:
        """The same boxes and edges in Graphviz's language."""
        return markup.dot(self._scene)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture in the format that the file's ending names."""
        match Path(path).suffix.lower():
            case ".svg":
                content = self.svg.encode()
            case ".dot" | ".gv":
                content = self.dot.encode()
            case ".png":
                from .raster import png  # matplotlib is slow to load

                content = png(self._compose)
            case _:
                raise ValueError(f"the name must end in .svg, .png or .dot, not {str(path)!r}")
        Path(path).write_bytes(content)

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return (
            f"<picture of {count(len(self._scene.boxes), 'value')}; .save('graph.svg') writes it>"
        )
