"""Plot the size of values and gradients by layer and by time step."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..ops.elementwise import relu
from . import saturation
from .place_names import stem_of
from .raster import fonts_for
from .record import Record, Value
from .scene import BLUE, GREY, PURPLE, STYLES
from .text import escape, shorten

MOST_LABELS, MOST_SERIES = 50, 6
PALETTE = [BLUE, "#e69f00", "#009e73", PURPLE, "#56b4e9", GREY]
RED = STYLES["culprit"][1]
Series = dict[str, list[Value]]  # the values of each layer, one for each time step


class Plot(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


@np.errstate(all="ignore")
def plot(record: Record, path: str | os.PathLike[str] | None) -> Figure:
    """Rows for values, gradients and stuck units. Columns by layer and, if any, by time step."""
    if not record.results:
        raise ValueError("no op was recorded, so there is nothing to plot")
    layers = _layers(record)
    in_time = {name: values for name, values in layers.items() if len(values) > 1}
    fonts, missing = fonts_for({c for name in layers for c in name})

    def label(name: str, longest: int = 30) -> str:
        text = "".join(escape(c) if c in missing else c for c in shorten(name, longest))
        return text.replace("$", r"\$")  # or matplotlib would read it as a formula

    look = {"font.family": ["DejaVu Sans", *fonts], "font.size": 11, "axes.titlelocation": "left"}
    with style.context(["default", look]):  # a user's own settings might send names through TeX
        figure = Plot(figsize=(12 if in_time or len(layers) > 12 else 8, 7), layout="constrained")
        grid = figure.subplots(
            3, 1 + bool(in_time), sharex="col", squeeze=False, height_ratios=[3, 3, 2]
        )
        _by_layer(record, grid[:, 0], layers, label)
        if in_time:
            _by_time(grid[:, 1], in_time, label)
        for values, gradients, shares in grid.T:
            _logarithmic(values, "value (RMS)")
            _logarithmic(gradients, "gradient (RMS)")
            shares.set(ylim=(-0.03, 1.03), ylabel="dead or saturated")
            shares.yaxis.set_major_formatter(PercentFormatter(1))
        figure.align_ylabels()
        for axes in grid.flat:
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.3)
        if record.problems:
            figure.suptitle(label(record.problems[0].headline, 90), color=RED)
        if path is not None:
            figure.savefig(path)
    return figure


def _layers(record: Record) -> Series:
    """The activations, and the results of modules. Without modules, those of lines and matrices."""
    ends = {group.ops[-1] for group in record.groups if group.kind == "module" and group.path}
    if not ends:
        ends = {x.ops[-1] for x in record.groups if x.is_outcome and x.spot.assigned}
        ends.discard(record.result.place)
    chosen = [x for x in record.results if x.place in ends or _share(x) is not None]
    # A loop runs over time if it uses the same weights on each pass, and otherwise over layers.
    over_layers = set()
    for loop in (group for group in record.groups if group.kind == "loop"):
        first, second = (_weights(record, one.ops) for one in loop.members[:2])
        if first and not first & second:
            over_layers.add(loop)
    layers: Series = defaultdict(list)
    for value in chosen if len(chosen) > 1 else record.results:
        loops = [group for group in record.ops[value.place].outwards() if group.kind == "loop"]
        is_timed = any(loop not in over_layers for loop in loops)
        name = stem_of(value.name) if is_timed else value.name
        layers[name if _share(value) is None else f"{name} ({value.source.op.name})"].append(value)
    return layers


def _weights(record: Record, ops: range) -> set[Value]:
    made = record.results[ops.start : ops.stop]
    return {x for value in made for x in record.inputs(value) if x.kind == "leaf"}


def _share(value: Value) -> float | None:
    """How much of an activation is dead or saturated; None for any other op."""
    node = value.source
    if not (node.out.size and (node.op is relu or node.op.saturates)):
        return None
    return float((saturation.dead if node.op is relu else saturation.saturated)(node).mean())


def _rms(arrays: Sequence[Any]) -> float:
    values = np.concatenate([np.ravel(x) for x in arrays], dtype=np.float64)
    peak = np.abs(values).max(initial=0)  # scaled, since the squares may overflow or underflow
    return float(peak * np.sqrt(np.mean(np.square(values / peak)))) if 0 < peak < np.inf else peak


def _by_layer(record: Record, column: Any, layers: Series, label: Callable[[str], str]) -> None:
    values, gradients, shares = column
    values.set_title("By layer")
    values.plot(
        [_rms([x.data for x in xs]) for xs in layers.values()], "o-", color=BLUE, label="layers"
    )
    gradients.plot(
        [_rms([x.grad for x in xs]) for xs in layers.values()], "o-", color=PURPLE, label="layers"
    )
    # A weight stands at the layer that it first goes into.
    ends = [xs[0].place for xs in layers.values()]
    at = np.minimum(np.searchsorted(ends, [leaf.place for leaf in record.leaves]), len(ends) - 1)
    for axes, arrays in (values, "data"), (gradients, "grad"):
        sizes = [_rms([getattr(leaf, arrays)]) for leaf in record.leaves]
        axes.plot(at, sizes, "D", color=STYLES["leaf"][1], markersize=4, label="their weights")
        axes.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.95))

    bars = defaultdict(list)
    for n, xs in enumerate(layers.values()):
        if measured := [share for x in xs if (share := _share(x)) is not None]:
            bars["dead ReLUs" if xs[0].source.op is relu else "saturated"].append(
                (n, np.mean(measured))
            )
    for name, points in bars.items():
        colour = GREY if name == "saturated" else "black"
        drawn = shares.bar(*zip(*points, strict=True), 0.6, color=colour, label=name)
        if len(points) <= MOST_LABELS / 2:
            shares.bar_label(drawn, fmt="{:.0%}", fontsize=9)
    if bars:
        shares.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
    ticks = range(0, len(layers), -(-len(layers) // MOST_LABELS))
    names = [label(name) for name in layers]
    shares.set_xticks(
        ticks, [names[n] for n in ticks], rotation=50, ha="right", rotation_mode="anchor"
    )


def _by_time(column: Any, layers: Series, label: Callable[[str], str]) -> None:
    values, gradients, shares = column
    values.set_title("By time step")
    # The last of a pass are its state and its output, so keep those if there are too many.
    for colour, (name, xs) in zip(PALETTE, list(layers.items())[-MOST_SERIES:], strict=False):
        look = {"color": colour, "marker": "." if len(xs) <= 60 else "", "label": label(name)}
        values.plot([_rms([x.data]) for x in xs], **look)
        gradients.plot([_rms([x.grad]) for x in xs], **look)
        if _share(xs[0]) is not None:
            shares.plot([_share(x) for x in xs], **look)
    values.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    shares.set_xlabel("pass of the loop")
    shares.xaxis.set_major_locator(MaxNLocator(integer=True))


def _logarithmic(axes: Axes, title: str) -> None:
    """A log scale has no place for 0 or NaN, so those are marked along its edges."""
    points = np.concatenate([line.get_xydata() for line in axes.lines])
    x, y = points.T
    usable = y[np.isfinite(y) & (y > 0)]
    low, high = (usable.min(), usable.max()) if usable.size else (1, 1)
    low, high = np.clip([low, high], 1e-100, 1e100)  # beyond these, matplotlib's ticks overflow
    axes.set(ylabel=title, ylim=(low / 10, high * 10))
    axes.set_yscale("log", nonpositive="mask")
    axes.minorticks_off()
    edges = {"transform": axes.get_xaxis_transform(), "ha": "center"}
    for place in np.unique(x[y == 0]):
        axes.text(place, 0.02, "0", edges, color=GREY)
    for place in np.unique(x[~np.isfinite(y)]):
        axes.text(place, 0.9, "×", edges, color=RED)
