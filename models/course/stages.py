"""What each stage asks of the learner's file. A marker returns what is wrong, or None."""

import sys
import types
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tinygrad_edu.check.engines import probes
from tinygrad_edu.check.engines.guard import Crash, Guard
from tinygrad_edu.check.engines.marking import EngineReport, first_fault, side_branch_fault, wrap
from tinygrad_edu.check.engines.notes import REPLAYS, follows_every_path, replays_old_graphs
from tinygrad_edu.check.engines.operations import MATRIX, MULTIPLY
from tinygrad_edu.check.engines.subject import Subject, sample

from ..tutorials.applicants import Applicants
from . import adam, finale

RANDOM_PROGRAMS = 40  # at each stage
Fault = EngineReport | str | None


def explain(fault: Fault) -> str:
    """A marker's finding as text, which is empty if there is no fault."""
    if not isinstance(fault, EngineReport):
        return fault or ""
    cause = wrap(fault.summary[0].upper() + fault.summary[1:])
    return "\n\n".join(filter(None, [cause, fault.program, fault.error]))


def remembers(engine: Subject) -> Fault:
    steps = probes.steps(engine, engine.forms, arrays=False)
    if wrong := explain(first_fault(engine, steps, backward=False)):
        return wrong
    if engine.has("backward"):  # the next stage shows if it remembers, perhaps on a tape
        return None
    for form in engine.forms:
        # However a result keeps its operands, each then has one more reference to it.
        variables = engine.execute(engine.source(sample(form, ((), ()))))
        before = [sys.getrefcount(variables[name]) for name in "ab"]
        engine.execute(f"z = {form}", variables)
        after = [sys.getrefcount(variables[name]) for name in "ab"]
        if forgotten := [x for x, old, new in zip("ab", before, after, strict=True) if new <= old]:
            return wrap(
                f"`{form}` has the right data, but does not remember {' or '.join(forgotten)}. "
                "Keep the Values themselves in the result, and not their `.data`."
            )
    return None


def chains(engine: Subject) -> Fault:
    if absent := [name for name in ("grad", "backward") if not engine.has(name)]:
        return f"A Value has no {' and no '.join(f'`.{name}`' for name in absent)} yet."
    return first_fault(engine, probes.rules(engine, engine.forms))


def adds_up(engine: Subject) -> Fault:
    return first_fault(engine, probes.reuses(engine, engine.forms))


def is_right(engine: Subject) -> Fault:
    return first_fault(engine, probes.everything(engine, RANDOM_PROGRAMS))


def is_ordered(engine: Subject) -> Fault:
    if wrong := explain(is_right(engine)) or explain(side_branch_fault(engine)):
        return wrong
    if follows_every_path(engine):
        return wrap(
            "The gradients are right, but backward() follows every path separately. Each "
            "`y = y + y` doubles its time, so 50 of them would take years. Visit each node once."
        )
    return wrap(REPLAYS) if replays_old_graphs(engine) else None


def takes_arrays(engine: Subject) -> Fault:
    if not engine.arrays:
        return "`Value(2.0).data` is not a NumPy array yet, or a Value cannot hold a matrix."
    engine.broadcasts = True  # so that a refusal to broadcast is shown, and not skipped
    return is_right(engine)


class Stage(NamedTuple):
    calls: str  # the new ones that it needs, with semicolons between
    marker: Callable[[Subject], Fault]
    arrays: bool = False


ENGINE_STAGES = [
    Stage("a + b; a * b", remembers),
    Stage("", chains),
    Stage("", adds_up),
    Stage("", is_ordered),
    Stage(
        "a + 4.0; a * 4.0; 4.0 + a; 4.0 * a; -a; a - b; a - 4.0; 2 - a; "
        "a ** 2; a ** 3; a ** -1; a ** 0.5; a / b; a / 4.0; 4.0 / a",
        is_right,
    ),
    Stage("", takes_arrays, arrays=True),
    Stage("a @ b", takes_arrays, arrays=True),
    Stage("a.sigmoid(); a.log(); a.sum()", takes_arrays, arrays=True),
    Stage("a[1]; a[1:]; a[:, 1]; a[[2, 0]]; a[[0, 0, 2]]", takes_arrays, arrays=True),
]


def mark_engine(engine: Subject, number: int) -> Fault:
    """Mark one stage. Calls that belong to later ones are left out, even if they are there."""
    stage = ENGINE_STAGES[number]
    calls = [c for earlier in ENGINE_STAGES[: number + 1] for c in earlier.calls.split("; ") if c]
    part = engine.limited_to(calls, stage.arrays)
    if stage.arrays and engine.arrays:
        # An engine that starts only from one number, as PyTorch does, needs its sum early.
        summing = engine.limited_to([*calls, "a.sum()"], arrays=True)
        product = sample(MULTIPLY, (MATRIX, MATRIX))
        if part.run(product) and not summing.run(summing.finish(product)):
            part = summing
    if absent := [c for c in calls if c not in {str(f) for f in part.forms if not f.optional}]:
        crashes = [
            f"\n\n`{f}` raises {crash}" for f, crash in engine.refused.items() if str(f) in absent
        ]
        return wrap(f"Not there yet: {', '.join(f'`{c}`' for c in absent)}.") + "".join(crashes[:1])
    return stage.marker(part)


def load(path: Path) -> dict[str, Any]:
    """Run the file as an import would, but leave no bytecode beside it. It may raise Crash."""
    source, file = path.read_bytes(), str(path.resolve())
    module = sys.modules["learner"] = types.ModuleType("learner")  # dataclasses look it up there
    module.__file__ = file
    sys.path.insert(0, folder := str(path.resolve().parent))  # it may import its neighbours
    try:
        Guard([file]).run(lambda: exec(compile(source, file, "exec"), vars(module)), limited=False)
    finally:
        sys.path.remove(folder)
    return vars(module)


def mark(path: Path, real: Applicants | None = None) -> tuple[int | None, str]:
    """How many stages pass, or None if the file does not run; and why, or what it achieved."""
    try:
        definitions = load(path)
    except Crash as crash:
        return None, str(crash)
    if not callable(definitions.get("Value")):
        return 0, "The file has no class Value. If yours has another name, add `Value = ThatName`."
    passed = 0
    try:
        engine = Subject(definitions["Value"], definitions)
        markers = [partial(mark_engine, engine, n) for n in range(len(ENGINE_STAGES))]
        markers += [partial(f, engine) for f in (adam.mark, finale.mark)]
        for passed, marker in enumerate(markers):
            if wrong := explain(marker()):
                return passed, wrong
        reached, figures = finale.train(engine, real)
    except Crash as crash:
        return passed, str(crash)
    return passed + reached, figures
