"""The lines of text in a box."""

import linecache
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import formulas, text
from .folding import Part
from .groups import Group
from .place_names import relative, stem_of, within
from .record import Record, Value
from .worked_example import digits_for

Lines = dict[str, str]  # by role: "title", "about", "value" and "grad"
VARIOUS = "input"  # for a box whose values on different passes have unlike names


@dataclass
class Captions:
    """Writes the boxes of one view, in full or in a narrow form for a graph with many columns."""

    record: Record
    is_compact: bool = False
    is_live: bool = False  # the page will rewrite each box for the pass that it has come to
    _written: dict[Any, Lines] = field(default_factory=dict)

    def of(self, part: Part, only: Value | None = None) -> Lines:
        """The lines for all the values that a box stands for, or for `only` one."""
        values = [only] if only else list(part.values)
        key = values[0], len(values), only, part.values[values[-1]], part.is_carried
        if key not in self._written:
            lines = self._written[key] = self._lines(part, values)
            if self.is_compact and self.is_live and only is None and "grad" in lines:
                del lines["value"]  # the page writes the value, and later the gradient, on one line
        return self._written[key]

    def others(self, part: Part) -> Iterator[str]:
        """Every line that the page may write into the box."""
        for value in part.values if self.is_live else ():
            yield from self.of(part, value).values()
            yield from (self.gradient([flow.total]) for flow in value.received[:-1])

    def gradient(self, arrays: Sequence[Any]) -> str:
        return "∇ " + (self._listed(arrays) or self._span(arrays))

    def _lines(self, part: Part, values: list[Value]) -> Lines:
        last, group = values[-1], part.values[values[-1]]
        named = [x for x in values if x.kind == last.kind]
        name = _common(
            [relative(x.name, part.paths.get(x, "")) for x in named],
            last.kind == "result" and not group,
        )
        shapes = {x.data.shape for x in values}
        shape = "shapes vary" if len(shapes) > 1 else str(last.data.shape or "scalar")
        if group:
            kind, what = self._made_by(group, part.paths[last], part if len(values) > 1 else None)
        else:
            kind, what = ("input" if last.kind == "result" else last.kind), ""
        if part.is_carried:
            kind = "pass before" if last.kind == "result" else "at first"
            if values[0].is_held and values[0].kind != last.kind:
                name = f"{values[0].name}, then {name}"

        data = [x.data for x in values]
        listed = self._listed(data, self._digits(last) if len(values) == 1 else 4)
        if any(x.changed_at is not None for x in values):
            listed = "differs by use"
        if self.is_compact:
            lines = {"title": text.shorten(name, 18), "about": what or kind}
            if not (group or part.is_carried):
                del lines["about"]
            is_finite = all(np.isfinite(x).all() for x in data)
            lines["value"] = f"= {listed}" if listed else shape if is_finite else self._span(data)
        else:
            title = text.shorten(name, 40) + (f" = {what}" if what else "")
            lines = {"title": title, "about": f"{kind} · {shape}"}
            lines["value"] = f"= {listed or self._span(data)}"
        if grads := [x.grad for x in values if x.grad is not None]:
            lines["grad"] = self.gradient(grads)
        return lines

    def _made_by(self, group: Group, path: str, merged: Part | None) -> tuple[str, str]:
        """What kind of op or group it is, and its formula: for every pass, if they are `merged`."""
        kind, longest = text.shorten(text.printable(group.title), 24), 11 if self.is_compact else 20
        if group.kind == "line":
            line = linecache.getline(group.spot.code.co_filename, group.spot.span.lineno or 0)
            code = text.printable(
                re.sub(r"^\s*([\w., ]+[-+]?=(?!=)|return )?|\b(self|nn|np|tg)\.", "", line).strip()
            )
            layers = [relative(x.path, group.path) for x in group.members if x.kind == "module"]
            if len(layers) > 1 and all(layers):
                code = text.printable(", ".join(layers))
            return text.count(len(group.ops), "op"), _cut(code, 17 if self.is_compact else 40)
        if group.kind not in ("op", "composite"):
            return kind, ""

        def name(value: Value) -> str:  # each name is cut alone, so that no operator is lost
            local = relative(value.name, group.path)
            if self.record.by_name.get(within(path, local), value) is not value:
                local = relative(value.name, path)  # another box of the view has the short name
            local = stem_of(local)
            sources = [x for x in merged.inputs if value in x.values] if merged else []
            if sources and self.of(sources[0])["title"] == VARIOUS:
                return VARIOUS
            return text.shorten(re.sub(r"\b\d+\b", "*", local) if merged else local, longest)

        if group.kind == "op":
            node = self.record.results[group.ops.start].source
            formula = formulas.definition(self.record, node, name)
        else:
            formula = formulas.call(self.record, group, name)
        if self.is_compact and len(formula) > 14:
            formula = re.sub(r"(?<=\w)([(\[]).{2,}([)\]])$", r"\1…\2", formula)
            if group.kind == "composite":
                is_last = group.ops.stop == len(self.record.results)  # a loss keeps its long name
                formula = f"{text.shorten(text.printable(group.title), 40 if is_last else 14)}(…)"
        return kind, _cut(formula, 48)

    def _digits(self, value: Value) -> int:
        """As many as the op that made it, and the first few that use it, need."""
        users = [self.record[flow.node] for flow in value.received[:3]]
        return max(map(digits_for, [value] * (value.kind == "result") + users), default=4)

    def _listed(self, arrays: Sequence[Any], digits: int = 4) -> str:
        """Every element, if there is one small array and they fit."""
        values = np.asarray(arrays[0])
        if len(arrays) > 1 or not 0 < values.size <= text.FEW:
            return ""
        listed = text.listed(values, digits - (digits == 4 and values.ndim > 0))
        room = (14 if self.is_compact else 24) + (digits - 4) * values.size
        return listed if len(listed) <= room or not values.ndim else ""

    def _span(self, arrays: Sequence[Any]) -> str:
        values = np.concatenate([np.ravel(x) for x in arrays])
        if not self.is_compact or not values.size:
            return text.span(values, "{} … {}", 3)
        if not np.isfinite(values).all():
            return "has " + text.number(values[~np.isfinite(values)][0])
        peak = float(np.abs(values).max())
        return "±" + text.number(peak, 2) if peak else "all 0"


def _cut(formula: str, characters: int) -> str:
    return formula if len(formula) <= characters else formula[: characters - 1] + "…"


def _common(names: list[str], is_input: bool = False) -> str:
    """One name for the values of all the passes.

    >>> _common(["h#0", "h#1"]), _common(["blocks.0.attn", "blocks.1.attn"])
    ('h', 'blocks.*.attn')
    """
    if len(names) == 1:
        return names[0]
    paths = [stem_of(name).split(".") for name in names]
    columns = [set(column) for column in zip(*paths, strict=False)]
    if len(set(map(len, paths))) > 1 or all(len(column) > 1 for column in columns):
        return VARIOUS if is_input else f"{stem_of(names[0])}, …"
    shared = [column.pop() if len(column) == 1 else "*" for column in columns]
    if shared[0] == "*":  # the layers of a Sequential
        shared[0] = f"{paths[0][0]}…{paths[-1][0]}"
    return ".".join(shared)
