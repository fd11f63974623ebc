"""The step-through page. Every frame is written out here; page.js only shows one at a time."""

import json
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources
from string import Template

import numpy as np

from . import markup
from .record import Record, Value
from .scene import MARGIN, Scene, compose, gradient_line
from .steps import Rows, Step
from .text import numbers, term


def document(record: Record, steps: Sequence[Step]) -> str:
    return _fill(record, compose(record), steps)


def embedded(record: Record, steps: Sequence[Step]) -> str:
    """For a notebook. In a frame of its own, a page shares no keys, styles or ids with another."""
    scene = compose(record)
    height = min(scene.height + 2 * MARGIN, 480) + 380
    return (
        f'<iframe title="The backward pass, step by step" sandbox="allow-scripts" '
        f'style="width: 100%; height: {height:.0f}px; border: 1px solid #d5dae0" '
        f'srcdoc="{escape(_fill(record, scene, steps))}"></iframe>'
    )


def _fill(record: Record, scene: Scene, steps: Sequence[Step]) -> str:
    if not steps:
        raise ValueError("no op was recorded, so there is nothing to step through")
    files = resources.files(__package__)
    return Template(files.joinpath("page.html").read_text("utf-8")).substitute(
        name=escape(record.result.name),
        picture=markup.svg(scene),
        least_width=round(0.8 * scene.width),  # a wider graph scrolls, so as to stay legible
        frames="\n".join(_frames(record, list(steps))),
        script=files.joinpath("page.js").read_text("utf-8"),
    )


def _frames(record: Record, steps: list[Step]) -> Iterator[str]:
    values = list(record.values.values())
    place = {value: n for n, value in enumerate(values)}
    results = [value for value in values if value.kind == "result"]

    def frame(
        phase: str, title: str, tables: list[Rows], lit: Value | None, grads: dict[Value, object]
    ) -> str:
        lines = {place[value]: gradient_line(grad) for value, grad in grads.items()}
        return (
            f'<section hidden data-phase="{phase}" data-box="{place[lit] if lit else ""}" '
            f'data-gradients="{escape(json.dumps(lines))}"><h2>{escape(title)}</h2>'
            f"<div>{''.join(map(_table, tables))}</div></section>"
        )

    given = [(x.kind, f"{term(x.name)} = {numbers(x.data)}") for x in values if x.kind != "result"]
    yield frame("Start", "What the forward pass is given", [given], None, {})

    fails_forward = not np.isfinite(record.result.data).all()  # else it goes wrong only backward
    for value, step in zip(results, reversed(steps), strict=True):
        problem = step.problem_rows() if fails_forward else []
        yield frame("Forward", step.title, [step.forward_rows() + problem], value, {})

    for value, step in zip(reversed(results), steps, strict=True):
        totals = {value: value.grad} | {record.receiver(flow): flow.total for flow in value.sent}
        tables = [step.backward_rows() + step.problem_rows(), step.forward_rows()]
        yield frame("Backward", step.title, tables, value, totals)

    leaves = [x for x in values if x.kind == "leaf"]
    rows = [("leaf", f"{term(x.name)}.grad = {numbers(x.grad)}") for x in leaves]
    rows += [row for step in steps for row in step.problem_rows()][:1]
    yield frame("Done", "The gradients of the leaves", [rows], None, {})


def _table(rows: Rows) -> str:
    cells = (
        f'<tr class="{label.lower()}"><th>{label}</th><td>{escape(text)}</td></tr>'
        for label, text in rows
    )
    return f"<table>{''.join(cells)}</table>"
