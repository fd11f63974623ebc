"""A scene as PNG, drawn by matplotlib."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon, Rectangle
from matplotlib.path import Path

from .scene import COLOURS, CORNER, FONT_SIZE, HEADER, MARGIN, STYLES, Box, Edge, Label, Scene
from .text import escape

FONT = "DejaVu Sans Mono"  # it comes with matplotlib
LONGEST_SIDE, MOST_PIXELS = 60_000, 60e6


def png(compose: Callable[[Callable[[str], str]], Scene]) -> bytes:
    """`compose` makes the scene, given a function that rewrites each text."""
    scene = compose(str)
    letters = {c for box in scene.boxes for label in box.labels for c in label.text}
    fonts, missing = fonts_for(letters)
    if missing:
        warnings.warn(
            f"no font that matplotlib knows has {''.join(sorted(missing))!r}, so the PNG shows "
            "Python's escapes for them. Save as SVG, or install a font such as Noto Sans CJK and "
            "delete the font list in matplotlib.get_cachedir().",
            stacklevel=3,
        )
        scene = compose(lambda s: "".join(escape(c) if c in missing else c for c in s))

    width, height = scene.width + 2 * MARGIN, scene.height + 2 * MARGIN
    scale = min(2, LONGEST_SIDE / max(width, height), (MOST_PIXELS / (width * height)) ** 0.5)
    if scale < 0.75:
        raise ValueError(
            f"a PNG of this graph would need {width:,.0f} by {height:,.0f} pixels; save it as SVG"
        )
    with style.context("default"):  # a user's own settings might send the names through TeX
        figure = Figure(figsize=(width / 72, height / 72))  # so that a unit is a point
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set(xlim=(-MARGIN, width - MARGIN), ylim=(height - MARGIN, -MARGIN))
        axes.set_axis_off()
        for edge in scene.edges:
            _edge(axes, edge)
        for box in scene.boxes:
            _box(axes, box)
        for label in [*(label for box in scene.boxes for label in box.labels), *scene.legend]:
            _label(axes, label, fonts)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=72 * scale)
    return image.getvalue()


def fonts_for(letters: set[str]) -> tuple[list[str], set[str]]:
    """Installed fonts that have these letters between them, and the letters that none has."""
    # Last Resort, which comes with matplotlib, has a placeholder for every letter.
    usable = [f for f in font_manager.fontManager.ttflist if not f.name.startswith("Last Resort")]
    usable.sort(key=lambda f: (f.name != FONT, "Sans" not in f.name, f.name))
    fonts, missing = [FONT], {c for c in letters if not c.isascii()}
    for name in dict.fromkeys(f.name for f in usable if f.style == "normal" and f.weight == 400):
        if not missing:
            break
        file = font_manager.findfont(font_manager.FontProperties(family=[name]))
        font = font_manager.get_font(file)
        if found := {c for c in missing if font.get_char_index(ord(c))}:
            fonts.append(name)
            missing -= found
    return fonts, missing


def _edge(axes: Axes, edge: Edge) -> None:
    path = Path(edge.curve, [Path.MOVETO] + [Path.CURVE4] * (len(edge.curve) - 1))
    dashes = "solid" if edge.carries_gradient else (0, (3.3, 2.5))
    axes.add_artist(PathPatch(path, fill=False, color=edge.colour, lw=1.2, linestyle=dashes))
    axes.add_artist(Polygon(edge.arrow, color=edge.colour, lw=0))


def _box(axes: Axes, box: Box) -> None:
    (left, top, width, height), (fill, outline) = box.frame, STYLES[box.style]
    rounded = f"round,pad=0,rounding_size={CORNER}"
    card: dict[str, Any] = {"facecolor": "white", "edgecolor": outline, "lw": 1}
    for patch in (
        *(FancyBboxPatch((left + d, top + d), width, height, rounded, **card) for d in box.shadows),
        FancyBboxPatch((left, top), width, height, rounded, color="white", lw=0),
        FancyBboxPatch((left, top), width, HEADER, rounded, color=fill, lw=0),
        Rectangle((left, top + CORNER), width, HEADER - CORNER, color=fill, lw=0),
        FancyBboxPatch((left, top), width, height, rounded, fill=False, color=outline, lw=1.2),
    ):
        axes.add_artist(patch)


def _label(axes: Axes, label: Label, fonts: list[str]) -> None:
    bold = label.role == "title" and label.text.replace("…", "").isascii()  # others may lack bold
    weight, fonts = ("bold", [FONT]) if bold else ("normal", fonts)
    look = {"color": COLOURS[label.role], "family": fonts, "size": FONT_SIZE, "weight": weight}
    axes.text(label.x, label.y, label.text, look, parse_math=False)  # a $ is only a $
