"""What a picture of the graph shows, and where. SVG, PNG, DOT and the page all draw this."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import text
from .captions import Captions
from .folding import Part, View, fold, fold_to_fit, openable
from .groups import Group
from .layout import Point, Rectangle, lay_out
from .record import Record

MOST_BOXES = 1_000
MOST_LAID_OUT = 80  # boxes; a view with more is known not to fit a screen

# The font is monospaced, so a text's width is known without the font at hand.
FONT_SIZE, CHARACTER, LINE = 12, 7.25, 16
PADDING, HEADER, MARGIN, CORNER, ARROW = 7, 23, 12, 5, 7
INK, GREY, BLUE, PURPLE = "#1b1f24", "#525b65", "#0b5394", "#6b2fb3"  # red is for problems alone
COLOURS = {"title": INK, "count": INK, "about": GREY, "value": BLUE, "grad": PURPLE}
STYLES = {  # the header's fill and the outline
    "result": ("#e3edf8", "#5b7fa6"),
    "group": ("#d5eee4", "#2f8568"),
    "leaf": ("#fdeccd", "#c08a2b"),
    "constant": ("#eff0f2", "#a3aab1"),
    "culprit": ("#ffd2d2", "#d00000"),
}


class Label(NamedTuple):
    role: str  # a key of COLOURS
    text: str
    x: float
    y: float  # of its baseline


class Box(NamedTuple):
    style: str  # a key of STYLES
    frame: Rectangle
    labels: list[Label]
    shadows: tuple[float, ...]  # the offsets of the cards behind it, if it is repeated


class Edge(NamedTuple):
    source: int
    target: int
    carries_gradient: bool
    curve: list[Point]  # a start, then two controls and an end for each cubic Bézier piece
    arrow: list[Point]

    @property
    def colour(self) -> str:
        return "#46525e" if self.carries_gradient else STYLES["constant"][1]


class Panel(NamedTuple):
    """A view, and how to write its boxes."""

    view: View
    captions: Captions
    heading: str = ""


class Scene(NamedTuple):
    boxes: list[Box]  # one for each part of each panel
    edges: list[Edge]
    legend: list[Label]  # and the headings
    width: float
    height: float


def check_size(boxes: int) -> None:
    if boxes > MOST_BOXES:
        raise ValueError(
            f"this graph needs {boxes:,} boxes, and a picture holds {MOST_BOXES:,}. Draw an "
            "earlier tensor, use arrays in place of loops over numbers, or read it as text with "
            "print(explain(loss))."
        )


def fit(record: Record, groups: Sequence[Group], room: Point, is_live: bool = False) -> Panel:
    """The most detailed panel of a group's inside that has `room`, or else the smallest."""

    def excess(view: View, captions: Captions) -> float:
        if len(view.parts) > MOST_LAID_OUT:
            return 1000 * len(view.parts)
        scene = _lay_out(record, Panel(view, captions), str, 0, 0)
        return max(1, scene.width / room[0], scene.height / room[1])

    full, compact = (Captions(record, x, is_live) for x in (False, True))
    view = fold(record, groups, openable(record))
    if excess(view, compact) > 1:
        view = fold_to_fit(record, groups, lambda view: excess(view, compact))
    return Panel(view, full if excess(view, full) == 1 else compact)


def compose(record: Record, panels: Sequence[Panel], spell: Callable[[str], str] = str) -> Scene:
    """The panels, one below another, and a legend.

    `spell` rewrites each text before it is measured, for a format that lacks some letters.
    """
    boxes: list[Box] = []
    edges, legend, width, y = [], [], 0.0, 4.0
    for panel in panels:
        if panel.heading:
            legend.append(Label("title", spell(panel.heading), 0, y := y + 2 * LINE))
            y += LINE
        scene = _lay_out(record, panel, spell, y, len(boxes))
        boxes += scene.boxes
        edges += scene.edges
        width, y = max(width, scene.width), y + scene.height
    if panels[0].captions.is_live:  # the page has a legend of its own
        return Scene(boxes, edges, legend, width, y)

    x, y = 0.0, y + 30
    for role, words in _legend(record, boxes):
        length = text.width(spell(words)) * CHARACTER
        if x and x + length > max(width, 600):
            x, y = 0, y + LINE
        legend.append(Label(role, spell(words), x, y))
        x += length + 3 * CHARACTER
    width = max(width, *(label.x + text.width(label.text) * CHARACTER for label in legend))
    return Scene(boxes, edges, legend, width, y + 4)


def _lay_out(
    record: Record, panel: Panel, spell: Callable[[str], str], top: float, first_box: int
) -> Scene:
    parts, captions = panel.view.parts, panel.captions
    check_size(len(parts))
    place = {part: n for n, part in enumerate(parts)}
    contents = [{role: spell(s) for role, s in captions.of(part).items()} for part in parts]
    sizes = []
    for part, lines in zip(parts, contents, strict=True):
        columns = max(map(text.width, [*lines.values(), *captions.others(part)]))
        sizes.append((round(columns * CHARACTER) + 2 * PADDING, HEADER + LINE * len(lines) - 8))
    layout = lay_out(sizes, [[place[x] for x in part.inputs] for part in parts])

    boxes = []
    for part, lines, frame in zip(parts, contents, layout.boxes, strict=True):
        frame = frame._replace(top=frame.top + top)
        baselines = [16, *range(HEADER + LINE, int(frame.height), LINE)]
        labels = [
            Label(role, line, frame.left + PADDING, frame.top + y)
            for (role, line), y in zip(lines.items(), baselines, strict=True)
        ]
        times = sorted({*part.counts.values()})
        is_repeated = not part.is_carried and max(times, default=1) > 1
        if is_repeated:
            count = (
                "↻ " * part.feeds_itself + f"×{times[0]:,}" + f"–{times[-1]:,}" * (len(times) > 1)
            )
            x = frame.left + frame.width - len(count) * CHARACTER
            labels.append(Label("count", count, x, frame.top - 3))
        boxes.append(Box(_style(record, part), frame, labels, (5, 2.5) * is_repeated))
    edges = []
    for (source, target), points in layout.routes.items():
        carries = parts[target].inputs[parts[source]]
        curve = _curve([(x, y + top) for x, y in points])
        edges.append(Edge(first_box + source, first_box + target, carries, *curve))
    return Scene(boxes, edges, [], layout.width, layout.height)


def _style(record: Record, part: Part) -> str:
    for problem in record.problems:
        spans = (group.ops for group in part.groups())
        is_inside = problem.at is problem.culprit or part.is_closed
        if problem.culprit in part.values or (
            is_inside and any(problem.at.place in x for x in spans)
        ):
            return "culprit"
    if part.is_closed and part.kind != "composite":
        return "group"
    return next(reversed(part.values)).kind


def _legend(record: Record, boxes: list[Box]) -> list[tuple[str, str]]:
    lines = [label.text for box in boxes for label in box.labels]
    result = text.shorten(record.result.name, 40)
    entries = [
        ("value", "= value", True),
        ("grad", f"∇ gradient of {result}", record.result.grad is not None),
        ("about", "least … greatest element", any(" … " in line for line in lines)),
        ("about", "± largest magnitude", any("±" in line for line in lines)),
        ("about", "× passes of a loop, drawn once", any(box.shadows for box in boxes)),
        ("about", "↻ each feeds the next", any("↻" in line for line in lines)),
        ("about", "green: a group of ops", any(box.style == "group" for box in boxes)),
        *(("about", f"red: {text.shorten(x.headline, 80)}", True) for x in record.problems[:1]),
    ]
    return [(role, words) for role, words, is_needed in entries if is_needed]


def _curve(points: list[Point]) -> tuple[list[Point], list[Point]]:
    """A smooth line that is level at each point, and the arrowhead that it ends in."""
    x, y = points[-1]
    curve = [points[0]]
    for (x0, y0), (x1, y1) in itertools.pairwise([*points[:-1], (x - ARROW, y)]):
        curve += [((x0 + x1) / 2, y0), ((x0 + x1) / 2, y1), (x1, y1)]
    return curve, [(x, y), (x - ARROW, y - 3.5), (x - ARROW, y + 3.5)]
