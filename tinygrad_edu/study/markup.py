"""A scene as SVG, and as DOT."""

from collections.abc import Iterable
from html import escape

from .layout import Point
from .scene import COLOURS, CORNER, FONT_SIZE, HEADER, MARGIN, STYLES, Box, Edge, Label, Scene

FONTS = "'DejaVu Sans Mono', Menlo, Consolas, 'Liberation Mono', monospace"


def svg(scene: Scene) -> str:
    """It has no ids and no style sheet, so any number of them can share a page."""
    width, height = scene.width + 2 * MARGIN, scene.height + 2 * MARGIN
    size = f'width="{width:.0f}" height="{height:.0f}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="{FONTS}" '
            f'font-size="{FONT_SIZE}" viewBox="{-MARGIN} {-MARGIN} {width:.0f} {height:.0f}">',
            f'<rect x="{-MARGIN}" y="{-MARGIN}" {size} fill="white"/>',
            *map(_edge, scene.edges),
            *map(_box, scene.boxes),
            *map(_label, scene.legend),
            "</svg>\n",
        ]
    )


def _points(points: Iterable[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _edge(edge: Edge) -> str:
    dashes = "" if edge.carries_gradient else ' stroke-dasharray="4 3"'
    return (
        f'<g class="edge" data-source="{edge.source}" data-target="{edge.target}" '
        f'color="{edge.colour}"><path d="M{_points(edge.curve[:1])} C{_points(edge.curve[1:])}" '
        f'fill="none" stroke="currentColor" stroke-width="1.2"{dashes}/>'
        f'<polygon points="{_points(edge.arrow)}" fill="currentColor"/></g>'
    )


def _box(box: Box) -> str:
    (left, top, width, height), (fill, outline) = box.frame, STYLES[box.style]
    shape = f'x="{left}" y="{top}" width="{width}" height="{height}" rx="{CORNER}"'
    behind = "".join(
        f'<rect {shape} fill="white" stroke="{outline}" transform="translate({d} {d})"/>'
        for d in box.shadows
    )
    return (
        f'<g class="box {box.style}">{behind}<rect {shape} fill="{fill}"/>'
        f'<rect x="{left}" y="{top + HEADER}" width="{width}" height="{height - HEADER}" '
        f'rx="{CORNER}" fill="white"/>'
        f'<rect x="{left}" y="{top + HEADER}" width="{width}" height="{CORNER}" fill="white"/>'
        f'<rect class="frame" {shape} fill="none" stroke="{outline}" stroke-width="1.2"/>'
        f"{''.join(map(_label, box.labels))}</g>"
    )


def _label(label: Label) -> str:
    weight = ' font-weight="bold"' if label.role in ("title", "count") else ""
    return (
        f'<text class="{label.role}" x="{label.x:.1f}" y="{label.y:.1f}" '
        f'fill="{COLOURS[label.role]}"{weight}>{escape(label.text)}</text>'
    )


def dot(scene: Scene) -> str:
    """The same boxes and edges, for Graphviz to lay out in its own way."""
    lines = ["rankdir=LR", 'node [shape=box, style="rounded,filled", fontname=monospace]']
    for n, box in enumerate(scene.boxes):
        # Graphviz reads both backslash escapes and HTML entities in a label.
        texts = [escape(label.text).replace("\\", "\\\\") + "\\l" for label in box.labels]
        fill, outline = STYLES[box.style]
        lines.append(f'n{n} [label="{"".join(texts)}", fillcolor="{fill}", color="{outline}"]')
    for edge in scene.edges:
        style = "solid" if edge.carries_gradient else "dashed"
        lines.append(f'n{edge.source} -> n{edge.target} [color="{edge.colour}", style={style}]')
    return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
