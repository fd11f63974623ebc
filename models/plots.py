"""The look that every figure shares. No display is needed."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tinygrad_edu import Tensor
from tinygrad_edu.study import draw, explain

from .metrics import Array

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
KOREAN_FONTS = ["Noto Sans CJK JP", "Noto Sans CJK KR", "Malgun Gothic", "Apple SD Gothic Neo"]


@contextmanager
def figure(
    path: Path, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 4.8)
) -> Iterator[Any]:
    """Give matplotlib axes to draw on, and save them afterwards. Panels share their scales."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.font_manager import get_font_names

    style: Any = {
        "axes.prop_cycle": f"cycler(color={[colour[1:] for colour in COLOURS]})",
        "axes.spines.right": False,
        "axes.spines.top": False,
        "font.family": ["DejaVu Sans", *sorted(set(KOREAN_FONTS) & set(get_font_names()))],
        "text.parse_math": False,  # a $ in the user's text is a dollar
        "text.usetex": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # it is drawn as a box
        canvas = Figure(figsize=size, layout="constrained")
        yield canvas.subplots(rows, columns, sharex=True, sharey=True)
        canvas.savefig(path, dpi=120)


def save_graph(loss: Tensor, out: Path, name: str) -> None:
    """Save the graph of a loss, and a page that steps through its backward pass."""
    draw(loss, out / f"{name}_graph.svg")
    explain(loss).save(out / f"{name}_backward.html")


def scatter_classes(axes: Any, points: Array, y: Array, names: tuple[str, str]) -> None:
    """Plot two classes of points, told apart by shape as well as by colour."""
    for k, (marker, size) in enumerate([("o", 36), ("^", 54)]):
        style = {"marker": marker, "color": COLOURS[k], "edgecolors": "white", "linewidths": 0.5}
        axes.scatter(*points[y == k].T, s=size, label=names[k], **style)
