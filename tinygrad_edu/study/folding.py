"""Fold a graph: one box for a closed group, and one for all the passes of a loop."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .groups import Group
from .record import Record, Value


@dataclass(eq=False, slots=True)
class Part:
    """What one box stands for: an op, a closed group or an input, each time that it occurs."""

    values: dict[Value, Group | None] = field(default_factory=dict)  # each with what made it
    inputs: dict["Part", bool] = field(default_factory=dict)  # with whether a gradient goes back
    paths: dict[Value, str] = field(default_factory=dict)  # of the module that each is seen from
    counts: Counter[Group] = field(
        default_factory=Counter
    )  # its values in each of the view's groups
    feeds_itself: bool = False  # it is closed, and takes what it made on the pass before
    is_carried: bool = False  # it is an input that the pass before made

    @property
    def group(self) -> Group | None:
        return next(iter(self.values.values()))

    @property
    def kind(self) -> str:
        return self.group.kind if self.group else "input"

    @property
    def is_closed(self) -> bool:
        return self.kind not in ("input", "op")

    def groups(self) -> list[Group]:
        """The op or the closed group, each time that it occurs."""
        return list(filter(None, self.values.values()))


class View(NamedTuple):
    """The inside of a group, and of its counterparts in other passes, as boxes."""

    groups: Sequence[Group]
    parts: list[Part]  # each after its inputs


def fold(record: Record, groups: Sequence[Group], opened: Container[int]) -> View:
    """The view in which the groups whose keys are in `opened` are open, and the others closed."""
    made: dict[int, Part] = {}
    given: dict[Hashable, Part] = {}
    for whole in groups:
        part_of: dict[Value, Part] = {}
        rank: dict[Part, int] = {}
        carried: dict[Value, Part] = {}  # and the inputs from outside
        for group in _visible(record, whole, opened):
            part = made.setdefault(group.key, Part())
            rank.setdefault(part, len(rank))
            results = record.results[group.ops.start : group.ops.stop]
            part.values[results[-1]], part.paths[results[-1]] = group, whole.path
            part.counts[whole] += 1
            for result in results:
                part_of[result], node = part, result.source
                for position, x in enumerate(node.inputs):
                    if (value := record.values.get(id(x))) is None:
                        continue
                    source = part_of.get(value)
                    if source is part and part.is_closed:
                        part.feeds_itself |= value.place < group.ops.start
                        continue
                    if source is None or rank[source] >= rank[part]:
                        # An input is known by its first use, so h0 shares a box with each later h.
                        if value not in carried:
                            is_parameter = bool(getattr(x, "path", None))
                            first_use = record.ops[result.place].key, position, is_parameter
                            carried[value] = given.setdefault(first_use, Part())
                            carried[value].counts[whole] += 1
                        carried[value].values[value], carried[value].paths[value] = None, whole.path
                        carried[value].is_carried |= source is not None
                        source = carried[value]
                    part.inputs[source] = part.inputs.get(source) or value.kind != "constant"

    # A layer's own weights, and the constants that it makes for itself, stay inside its box.
    uses = Counter(source for part in made.values() for source in part.inputs)
    ordered: dict[Part, None] = {}
    for part in made.values():
        own = {"constant"} if part.kind == "composite" else {"constant", "leaf"}
        for source in list(part.inputs):
            is_own = all(x.kind in own and not x.is_held for x in source.values)
            is_hidden = is_own and part.is_closed and uses[source] == 1
            if is_hidden or (source.group and source not in ordered):  # or later, if passes differ
                del part.inputs[source]
            else:
                ordered[source] = None
        ordered[part] = None
    return View(groups, list(ordered))


def _visible(record: Record, whole: Group, opened: Container[int]) -> Iterator[Group]:
    for member in whole.members:
        # A group with one member adds nothing, but a composite function is shown by its name.
        is_wrapper = len(member.members) == 1 and member.kind != "composite"
        if member.kind == "module":  # such as ReLU
            first = record.results[member.ops.start]
            is_wrapper = len(member.ops) == 1 and len(record.inputs(first)) == 1
        if member.members and (member.key in opened or member.kind == "pass" or is_wrapper):
            yield from _visible(record, member, opened)
        else:
            yield member


def openable(record: Record) -> set[int]:
    """The keys of every group but the composite functions, which the user knows as one op."""
    return {group.key for group in record.groups if group.kind != "composite"}


def fold_to_fit(record: Record, groups: Sequence[Group], excess: Callable[[View], float]) -> View:
    """Open what there is room for: the model's structure, then the groups that hold most ops.

    `excess` says how many times too large a view is, and is 1 if it fits.
    """
    opened: set[int] = set()
    refused: set[Hashable] = set()  # keys, and "call" once a module or function has not fitted
    view, total = fold(record, groups, opened), count_ops(groups)
    least = excess(view)
    while True:
        alike: dict[Hashable, list[Group]] = {}  # every Linear opens, or none does
        for group in (group for part in view.parts for group in part.groups()):
            is_call = group.kind in ("module", "function")
            if (
                group.kind not in ("op", "composite")
                and ("call" if is_call else group.key) not in refused
            ):
                alike.setdefault(group.title if is_call else group.key, []).append(group)
        if not alike:
            return view
        batch = max(alike.values(), key=lambda same: (_is_structure(same[0]), count_ops(same)))
        keys, is_call = {group.key for group in batch}, batch[0].kind in ("module", "function")
        # With the model itself or its main loop closed, a view would show next to nothing.
        is_model = len(batch) == len(groups) and batch[0].path == groups[0].path
        is_bulk = count_ops(batch) > total * (0.75 if batch[0].kind == "line" else 0.5)
        must_open = is_model and is_bulk and (is_call or _is_structure(batch[0]))
        if is_call and not must_open:  # a call is clearer than the lines of code inside it
            keys |= {line.key for call in batch for line in call.members if line.kind == "line"}
        trial = fold(record, groups, opened | keys)
        if (size := excess(trial)) <= least or must_open:
            view, opened, least = trial, opened | keys, size
        else:
            # No small layer is opened beside a larger one that is closed.
            refused |= keys | ({"call"} if is_call or _is_structure(batch[0]) else set())


def _is_structure(group: Group) -> bool:
    """Whether it is a loop, or a line that calls modules: closed, these hide the model's shape."""
    calls_modules = group.kind == "line" and any(x.kind == "module" for x in group.members)
    return calls_modules or group.kind == "loop"


def in_rows(view: View, count: int) -> list[View]:
    """A long view cut into rows. What a row takes from an earlier one is drawn again."""
    made = [part for part in view.parts if part.group]
    rows, length = [], -(-len(made) // count)
    for start in range(0, len(made), length):
        copies: dict[Part, Part] = {}
        for part in made[start : start + length]:
            for source in part.inputs:
                if source not in copies:
                    copies[source] = replace(
                        source, values=dict.fromkeys(source.values), inputs={}, feeds_itself=False
                    )
            copies[part] = replace(part, inputs={copies[x]: y for x, y in part.inputs.items()})
        rows.append(View(view.groups, list(copies.values())))
    return rows


def count_ops(groups: Sequence[Group]) -> int:
    return sum(len(group.ops) for group in groups)
