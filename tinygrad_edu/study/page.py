"""The step-through page. Every word and number is written here, and page.js arranges them."""

import itertools
import json
from collections import defaultdict
from html import escape
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from ..core.graph import Flow
from ..symbolic import ordered
from . import formulas, listing, markup
from .folding import Part
from .formulas import Naming
from .groups import Group
from .place_names import stem_of
from .record import Record, Value
from .scene import Panel, compose, fit
from .steps import contribution
from .text import FEW, number, numbers, printable, span, term
from .why import why_overall
from .worked_example import digits_for, digits_for_sum, subscript, telling_element, work_out

Json = dict[str, Any]
MOST_STEPS = 5_000
# The size of a view in pixels, so that it is enlarged a little in a window of 1280 by 720. An
# inner view is lower, to leave room for the buttons that lead out of it.
ROOM, INNER_ROOM = (1130, 280), (1130, 230)
MAP_ROWS, MAP_COLUMNS = 10, 40  # the corner of an array that its heat map shows
SHADES = "abcdefghijklmnopqrs"  # from the most negative to the most positive


def embedded(record: Record) -> str:
    """For a notebook. In a frame of its own, a page shares no keys, styles or ids with another."""
    return (
        '<iframe title="The backward pass, step by step" sandbox="allow-scripts" '
        'style="width: 100%; height: 720px; border: 1px solid #d5dae0" '
        f'srcdoc="{escape(document(record))}"></iframe>'
    )


@np.errstate(all="ignore")
def document(record: Record) -> str:
    """The page, as one file."""
    if not record.results:
        raise ValueError("no op was recorded, so there is nothing to step through")
    if len(record.results) > MOST_STEPS:
        raise ValueError(
            f"this pass has {len(record.results):,} steps, and a page holds {MOST_STEPS:,}. "
            "Explain fewer time steps, or use print(), why() or plot(), which have no limit."
        )
    files = resources.files(__package__)
    data = json.dumps(_Writer(record).page(), separators=(",", ":"))
    return Template(files.joinpath("page.html").read_text("utf-8")).substitute(
        name=escape(record.result.name),
        data=data.replace("<", "\\u003c"),  # so that no name can end the script
        style=files.joinpath("page.css").read_text("utf-8"),
        script=files.joinpath("page.js").read_text("utf-8"),
    )


class _Writer:
    """Writes the page's data. An op is known by its place in the forward pass."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.ids = {value: n for n, value in enumerate(record.values.values())}
        self.arrays: dict[str, int] = {}  # many gradients are passed on unchanged, so share them
        # Gives each id() the next free number when it is first looked up.
        self.functions: dict[int, int] = defaultdict(itertools.count().__next__)

    def page(self) -> Json:
        record, verdict = self.record, why_overall(self.record)
        given = [x for x in record.values.values() if x.kind == "leaf" or x.is_held]
        page = {
            "result": f"{term(record.result.name)} = {numbers(record.result.data)}",
            "views": self.views(),
            "ops": [self.op(value) for value in record.results],
            "sums": {self.ids[x]: self.sum(x) for x in self.ids if len(x.received) > 1},
            "given": [self.card(x.name, x.data) for x in given if x.kind != "result"],
            "leaves": [
                self.card(f"{term(x.name)}.grad", x.grad) | self.link(x) for x in record.leaves
            ],
            "verdict": [verdict.summary, *verdict.reasons, *verdict.notes],
            "problems": [
                {
                    "op": x.at.place,
                    "forward": x.is_forward,
                    "headline": x.headline,
                    "text": x.message,
                }
                for x in record.problems
            ],
            "code": self.code(),
        }
        return page | {"arrays": [json.loads(array) for array in self.arrays]}

    def code(self) -> Json:
        """The user's code, by the key of its function."""
        spots = [group.spot for group in self.record.groups if group.kind in ("op", "module")]
        lines = listing.lines_of(spots)
        return {
            str(self.functions[key]): {
                "name": listing.title_of(spot),
                "lines": sorted(lines[key].items()),
            }
            for key, spot in {id(spot.code): spot for spot in spots}.items()
        }

    def link(self, value: Value) -> Json:
        """A value, and the op that completes its gradient."""
        source = {"source": self.record[value.received[-1].node].place} if value.received else {}
        return {"id": self.ids[value], **source}

    def views(self) -> list[Json]:
        """The whole graph, then the inside of each group that is closed in an earlier view."""
        queue = [self.record.groups[:1]]
        views: list[Json] = []
        for groups in queue:
            panel = fit(self.record, groups, INNER_ROOM if views else ROOM, is_live=True)
            inside = {}
            for n, part in enumerate(panel.view.parts):
                if part.is_closed:
                    inside[n] = len(queue)
                    queue.append(part.groups())
            views.append(self.view(panel, inside))
        return views

    def view(self, panel: Panel, inside: dict[int, int]) -> Json:
        def member(part: Part, value: Value, group: Group | None) -> Json:
            totals = [(self.record[flow.node].place, flow.total) for flow in value.received]
            if value is self.record.result:
                totals = [(value.place, value.grad)]
            return self.link(value) | {
                "made": value.place if value.kind == "result" else -1,
                "ops": [group.ops.start, group.ops.stop] if group else [value.place] * 2,
                "name": self.title(group) if group else "",
                "lines": panel.captions.of(part, value),
                "totals": [(op, panel.captions.gradient([total])) for op, total in totals],
            }

        boxes = [
            {"inside": inside.get(n), "members": [member(part, *x) for x in part.values.items()]}
            for n, part in enumerate(panel.view.parts)
        ]
        return {"svg": markup.svg(compose(self.record, [panel])), "boxes": boxes}

    def title(self, group: Group) -> str:
        if group.kind == "line":
            return f"line {group.spot.span.lineno}"
        return printable(
            _module(group.path) if group.kind == "module" and group.path else group.title
        )

    def op(self, value: Value) -> Json:
        record, node, group = self.record, value.source, self.record.ops[value.place]
        name, digits = formulas.local_names(record, value), digits_for(value)
        forward, own = formulas.forward(record, node, name), term(name(value))
        composite = record.composite(value)
        places = [_module(group.path)] * bool(group.path)
        places += [outer.title for outer in group.outwards() if outer.kind == "function"]
        if turn := value.name.removeprefix(stem_of(value.name)):
            places.append(f"pass {turn[1:]}")
        places += [formulas.call(record, composite, name)] if composite else []
        index = telling_element(value.data)
        worked = work_out(forward, index) if value.data.size else []
        given = {x.name: x.value for x in forward.inputs if x.name}
        return {
            "id": self.ids[value],
            "title": f"{own} = {formulas.definition(record, node, name)}",
            "where": ", ".join(map(printable, places)),
            "inputs": [self.ids[x] for x in record.inputs(value)],
            "worked": [own + subscript(index), *worked] if worked else [],
            "cards": [self.card(*x, digits) for x in [*given.items(), (own, value.data)]],
            "rules": [self.rule(flow, name, digits) for flow in value.sent],
            "function": self.functions[id(group.spot.code)],
            "line": [group.spot.span.lineno, *listing.columns_of(group.spot)],
        }

    def rule(self, flow: Flow, name: Naming, digits: int) -> Json:
        sent = contribution(self.record, flow, name)
        formula, index = formulas.backward(self.record, flow, name), telling_element(sent.value)
        gives = f"{term(sent.to)}.grad" if sent.uses == 1 else f"{term(sent.to)}'s share"
        used = {x.name: x.value for x in ordered([formula]) if x.name} if formula else {}
        used = used or {f"{term(name(self.record[flow.node]))}.grad": flow.upstream}
        worked = work_out(formula, index) if formula and sent.value.size else []
        if sent.dropped and worked[-1:] == ["nan"]:
            worked = []
        rows = dict(sent.rows())
        return {
            "to": self.ids[self.record.receiver(flow)],
            "use": sent.use,
            "text": rows["rule"],
            "notes": [f"It {verb} {rows[verb]}." for verb in ("drops", "sums") if verb in rows],
            "worked": [gives + subscript(index), *worked] if worked else [],
            "cards": [*(self.card(*x, digits) for x in used.items()), self.card(gives, sent.value)],
        }

    def sum(self, value: Value) -> Json:
        """One element of the gradient of a value that is used several times, term by term."""
        index = telling_element(value.grad)
        parts = [flow.contribution[index].sum() for flow in value.received]  # 0, if it is empty
        total = value.grad[index].sum()
        digits = digits_for_sum(parts, total)
        users = [self.record[flow.node] for flow in value.received]
        return {
            "title": f"{term(value.name)} has {len(users):,} uses, whose shares add up",
            "element": f"{term(value.name)}.grad{subscript(index)}",
            "terms": [
                (x.place, x.name, number(p, digits)) for x, p in zip(users, parts, strict=True)
            ],
            "total": number(total),
            "card": self.card(f"{term(value.name)}.grad", value.grad),
        }

    def card(self, title: str, values: Any, digits: int = 4) -> Json:
        array = json.dumps(_array(np.asarray(values), digits))
        return {"title": title, "array": self.arrays.setdefault(array, len(self.arrays))}


def _module(path: str) -> str:
    return f"layer {path}" if path.isdigit() else path


def _array(values: Any, digits: int) -> Json:
    """An array's first elements, a heat map of its corner, and a line about all of it."""
    shape, about = str(values.shape or ""), ""
    if not values.size:
        return {"shape": shape, "first": [], "heat": [], "whole": True}
    first = grid = values.reshape(-1, (values.squeeze().shape or (1,))[-1])
    if values.size > FEW or grid.shape[1] > 6:
        about = f"{span(values, '{} to {}', 2)}, {_percent(values == 0)} zeros"
        first = grid[:2, :3]
    rows = [[number(x, digits) for x in row] for row in first]

    peak = np.abs(values[np.isfinite(values)], dtype=float).max(initial=0) or 1
    if len(grid) == 1 and first is not grid:  # a long vector is wrapped, as text is
        lines = [grid[0, n : n + MAP_COLUMNS] for n in range(0, grid.size, MAP_COLUMNS)[:MAP_ROWS]]
    else:
        lines = list(grid[: max(MAP_ROWS, len(first)), :MAP_COLUMNS])
    heat = []
    for line in lines:
        line = line.astype(float)
        levels = np.sign(line) * np.ceil(9 * np.sqrt(np.abs(line) / peak))  # only 0 is level 0
        heat.append("".join(SHADES[int(x) + 9] if abs(x) < 10 else "!" for x in levels.tolist()))
    return {"shape": shape, "about": about, "first": rows, "heat": heat, "whole": first is grid}


def _percent(mask: Any) -> str:
    share = 100 * mask.mean()
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"
