"""What a picture of the graph shows, and where. SVG, PNG, DOT and the page all draw this."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from . import formulas, text
from .layout import Point, Rectangle, lay_out
from .record import Record, Value

MOST_BOXES = 1_000

# The font is monospaced, so a text's width is known without the font at hand.
FONT_SIZE, CHARACTER, LINE = 12, 7.25, 16
PADDING, HEADER, MARGIN, CORNER, ARROW = 7, 23, 12, 5, 7
INK, GREY, BLUE, RED = "#1b1f24", "#66707a", "#0b5394", "#b3400a"
COLOURS = {"title": INK, "about": GREY, "value": BLUE, "grad": RED}
STYLES = {  # the header's fill and the outline
    "result": ("#e3edf8", "#5b7fa6"),
    "leaf": ("#fdeccd", "#c08a2b"),
    "constant": ("#eff0f2", "#a3aab1"),
    "culprit": ("#ffd2d2", "#d00000"),
}
MARKS = {"value": "= ", "grad": "∇ "}


class Label(NamedTuple):
    role: str  # a key of COLOURS
    text: str
    x: float
    y: float  # of its baseline


class Box(NamedTuple):
    style: str  # a key of STYLES
    frame: Rectangle
    labels: list[Label]


class Edge(NamedTuple):
    source: int
    target: int
    carries_gradient: bool
    curve: list[Point]  # a start, then two controls and an end for each cubic Bézier piece
    arrow: list[Point]

    @property
    def colour(self) -> str:
        return "#46525e" if self.carries_gradient else STYLES["constant"][1]


class Scene(NamedTuple):
    boxes: list[Box]  # one for each of the record's values, in order
    edges: list[Edge]
    legend: list[Label]
    width: float
    height: float


def check_size(boxes: int) -> None:
    if boxes > MOST_BOXES:
        raise ValueError(
            f"this graph has at least {boxes:,} values, and a picture holds {MOST_BOXES:,}. Draw "
            "an earlier tensor or fewer time steps, use arrays in place of loops over numbers, or "
            "read it as text with print(explain(loss))."
        )


def compose(record: Record, spell: Callable[[str], str] = str) -> Scene:
    """`spell` rewrites each text before it is measured, for a format that lacks some letters."""
    values = list(record.values.values())
    check_size(len(values))
    place = {value: n for n, value in enumerate(values)}
    contents = [{role: spell(s) for role, s in _lines(record, value).items()} for value in values]
    sizes = []
    for value, lines in zip(values, contents, strict=True):
        totals = [gradient_line(flow.total) for flow in value.received[:-1]]  # the page shows these
        columns = max(map(text.width, [*lines.values(), *totals]))
        sizes.append((round(columns * CHARACTER) + 2 * PADDING, HEADER + LINE * len(lines) - 8))
    layout = lay_out(sizes, [[place[x] for x in record.inputs(value)] for value in values])

    boxes = []
    for value, lines, frame in zip(values, contents, layout.boxes, strict=True):
        baselines = [16, *range(HEADER + LINE, int(frame.height), LINE)]
        labels = [
            Label(role, line, frame.left + PADDING, frame.top + y)
            for (role, line), y in zip(lines.items(), baselines, strict=True)
        ]
        boxes.append(Box("culprit" if record.is_culprit(value) else value.kind, frame, labels))
    edges = []
    for (source, target), points in layout.routes.items():
        carries = any(x is values[source].source for _, x in values[target].source.parents)
        edges.append(Edge(source, target, carries, *_curve(points)))

    legend, x = [], 0.0
    for role, words in _legend(record, [line for lines in contents for line in lines.values()]):
        legend.append(Label(role, spell(words), x, layout.height + 26))
        x += (text.width(spell(words)) + 3) * CHARACTER
    return Scene(boxes, edges, legend, max(layout.width, x - 3 * CHARACTER), layout.height + 30)


def gradient_line(gradient: object) -> str:
    return MARKS["grad"] + text.brief(gradient)


def _lines(record: Record, value: Value) -> dict[str, str]:
    title, op = text.shorten(value.name, 40), value.kind
    if value.kind == "result":
        title += f" = {text.shorten(formulas.definition(record, value.source), 48)}"
        op = text.shorten(text.printable(value.source.op.name), 24)
    lines = {
        "title": title,
        "about": f"{op} · {value.data.shape or 'scalar'}",
        "value": MARKS["value"] + ("differs by use" if value.varies else text.brief(value.data)),
    }
    if value.grad is not None:
        lines["grad"] = gradient_line(value.grad)
    return lines


def _legend(record: Record, lines: list[str]) -> list[tuple[str, str]]:
    legend = [("value", MARKS["value"] + "value")]
    if record.result.grad is not None:
        legend.append(
            ("grad", f"{MARKS['grad']}gradient of {text.shorten(record.result.name, 40)}")
        )
    if any(" … " in line for line in lines):
        legend.append(("about", "least … greatest element"))
    if record.culprit:
        legend.append(("about", "red box: where the numbers stop being finite"))
    return legend


def _curve(points: list[Point]) -> tuple[list[Point], list[Point]]:
    """A smooth line that is level at each point, and the arrowhead that it ends in."""
    x, y = points[-1]
    curve = [points[0]]
    for (x0, y0), (x1, y1) in itertools.pairwise([*points[:-1], (x - ARROW, y)]):
        curve += [((x0 + x1) / 2, y0), ((x0 + x1) / 2, y1), (x1, y1)]
    return curve, [(x, y), (x - ARROW, y - 3.5), (x - ARROW, y + 3.5)]
