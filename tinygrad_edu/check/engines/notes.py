"""What right engines do differently. These are reported, and never held against an engine."""

import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from .causes import shares_arrays
from .guard import Crash
from .operations import ADD, FORMS, MATRIX
from .subject import Subject, sample

DEPTH = 2_000  # twice Python's usual limit on recursion
REPLAYS = (
    "Each backward() also passes back every earlier graph, which spoils training. Is the list of "
    "nodes kept between calls, as a global or a default argument such as `order=[]`?"
)


def gradient(engine: Subject, value: float, lines: str) -> float:
    """`a.grad` after `lines`, in which `a` is a leaf that holds the value and `b` holds 1."""
    start = f"a = {engine.literal(np.array(value))}\nb = {engine.literal(np.array(1.0))}\n"
    return float(engine.evaluate(start + lines, "a.grad").sum())


def replays_old_graphs(engine: Subject) -> bool:
    """Whether backward() also adds to the gradients of a graph that it has no part in."""
    with suppress(Crash):
        return gradient(engine, 2.0, "y = a + b\ny.backward()\nz = b + b\nz.backward()") > 1.5
    return False


def unknown_methods(engine: Subject) -> list[str]:
    """Public methods that take no argument, as an activation does, and that no form calls."""
    known = {"backward", "zero_grad", *(form.method for form in FORMS)}
    return [
        name
        for name, method in vars(type(engine.example)).items()
        if inspect.isfunction(method) and method.__code__.co_argcount == 1
        if name not in known and not name.startswith("_")
    ]


def follows_every_path(engine: Subject) -> bool:
    """Whether the work of backward() grows with the number of paths, and not of nodes."""
    work = []
    for depth in 5, 10:
        with suppress(Crash):
            start = f"y = {engine.literal(np.array(1.0))}\n"
            engine.execute(start + "y = y + y\n" * depth + "y.backward()")
        work.append(engine.guard.lines)
    return work[1] > 10 * work[0]  # twice the nodes, but 32 times the paths


def refusals(engine: Subject) -> Iterator[str]:
    """Forms that were left out because they raise: one for each line of the learner's that does."""
    places = set()
    for form, crash in engine.refused.items():
        if crash.place and form not in engine.forms and crash.place not in places:
            places.add(crash.place)
            name = type(crash.__cause__).__name__
            yield f"`{form.label}` was left out, as it raises {name} at {crash.place}."


def notes(engine: Subject) -> Iterator[str]:
    if engine.number != "{}":
        yield f"It fails on a plain number, so 2.0 was given as {engine.number.format(2.0)}."
    if unknown := unknown_methods(engine):
        listed = textwrap.shorten(", ".join(unknown), 100, placeholder=" ...")
        yield f"These methods are unknown to the marker, and were not called: {listed}."
    for form in engine.forms:
        if form.method in ("relu", "abs", "__abs__"):
            try:
                slope = gradient(engine, 0.0, f"{form}.backward()")
                yield f"At its kink, a = 0, `{form}` takes the slope {slope + 0:g}."
            except Crash:
                yield f"At its kink, a = 0, `{form}` raises an exception."
    if ADD not in engine.forms:
        return
    try:
        total = gradient(engine, 2.0, "y = a + b + b\ny.backward()\ny.backward()")
        effect = {1.0: "leaves the gradients as they were", 2.0: "doubles the gradients"}.get(
            total, f"makes a gradient of 1 into {total:g}, as the inner nodes keep their old ones"
        )
    except Crash:
        effect = "raises an exception"
    yield f"A second backward() on one graph {effect}."
    if engine.arrays and shares_arrays(engine, engine.finish(sample(ADD, (MATRIX, MATRIX)))):
        yield "After `a + b`, two gradients are one array. Changing one in place changes both."
    if replays_old_graphs(engine):
        yield REPLAYS
    if follows_every_path(engine):
        yield "backward() follows every path separately, so each `y = y + y` doubles its time."
    try:
        gradient(engine, 2.0, f"y = a\nfor _ in range({DEPTH}): y = y + b\ny.backward()")
    except Crash as crash:
        if isinstance(crash.__cause__, RecursionError):
            yield f"backward() is recursive: a chain of {DEPTH:,} ops raises RecursionError."
