"""Group a graph's ops by the module, function call, loop pass or line that made them.

The engine notes the module calls and composite functions in progress, and the instruction that
called each op. The rest is read from the sequence of those instructions: a stretch of it inside one
function is a call, and a stretch that repeats is a loop.
"""

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..core.origin import Call, calls_of
from ..ops.structure import gather
from .bytecode import Spot, Spots

Kind = Literal["graph", "module", "composite", "function", "loop", "pass", "line", "op"]
MOST_ROUNDS, MOST_PERIODS = 20, 200  # they bound the search for loops in an irregular graph


@dataclass(eq=False, slots=True)
class Group:
    """A stretch of the forward pass: from the whole graph down to a single op."""

    kind: Kind
    title: str  # the module's class, the function's name or the op's name
    spot: Spot  # where it was called, or where its last op was
    members: list["Group"] = field(default_factory=list)
    path: str = ""  # of the innermost module that holds it, such as "blocks.0.attn"
    signature: Hashable = None  # equal for what the same code makes each time that it runs
    is_outcome: bool = False  # it gives the value of the user's expression, and not a step to it
    key: int = 0  # equal for a group and its counterparts in the other passes of a loop
    ops: range = range(0)  # the places of its ops in the forward pass
    parent: "Group | None" = None
    call: Call | None = None  # of a module or a composite function

    def walk(self) -> Iterator["Group"]:
        """This group and all that are in it, each before its members."""
        stack = [self]
        while stack:
            yield (group := stack.pop())
            stack += reversed(group.members)

    def outwards(self) -> Iterator["Group"]:
        """This group, then each that holds it."""
        group: Group | None = self
        while group:
            yield group
            group = group.parent


def group_ops(nodes: Sequence[Any], unroll: bool) -> Group:
    """The whole graph as a tree, given its ops in the order in which they ran.

    With `unroll`, the passes of a loop share no keys, so that each is drawn.
    """
    spots = Spots()
    root = Group("graph", "whole graph", spots.at(*nodes[-1].origin[:2]))
    stack = [root]  # the calls that are open
    for place, node in enumerate(nodes):
        calls = calls_of(node.origin)
        del stack[len(calls) + 1 :]
        while (last := stack[-1].call) and last.key != calls[len(stack) - 2].key:
            stack.pop()
        for call in calls[len(stack) - 1 :]:
            kind: Kind = "composite" if call.path is None else "module"
            spot, path = spots.at(call.code, call.offset), call.path or stack[-1].path
            stack.append(Group(kind, call.name, spot, path=path, call=call))
            stack[-2].members.append(stack[-1])
        spot, ops = spots.at(*node.origin[:2]), range(place, place + 1)
        if (
            spot.targets
            and node.op is gather
            and (row := node.params["key"][0]) in range(len(spot.targets))
        ):
            spot = spot.targets[row]
        stack[-1].members.append(Group("op", node.op.name, spot, [], stack[-1].path, ops=ops))
    for group in list(root.walk()):
        if group.members:
            _sign(group)
            group.members = _arrange(group)
    _link(root, {}, unroll)
    return root


def _sign(call: Group) -> None:
    """Give the members of a call their signatures, and mark those that are outcomes."""
    final = {member.spot: member.title for member in call.members}
    for spot, members in itertools.groupby(call.members, lambda member: member.spot):
        run = list(members)
        # Library code makes many ops for one instruction of the user's, and that is no loop.
        in_library = call.kind != "graph" and spot is call.spot
        numbered = in_library or (len(run) > 1 and len({(x.kind, x.title) for x in run}) > 1)
        for n, member in enumerate(run):
            is_last = member.title == final[spot] and (member is run[-1] or not numbered)
            member.is_outcome = is_last and not in_library
            if member.kind == "module":  # blocks.0 and blocks.1 are alike, but not q and k
                member.signature = spot, member.title, re.sub(r"\b\d+\b", "", member.path)
            else:
                member.signature = spot, member.title, n * numbered


def _arrange(call: Group) -> list[Group]:
    """The members of a call, grouped into the functions that it called, its loops and its lines."""
    home, members = call.members[-1].spot.code, []
    for _, same_code in itertools.groupby(call.members, lambda member: id(member.spot.code)):
        run = list(same_code)
        code = run[0].spot.code
        if code is home or code.co_name == "forward" or code.co_name[0] == "<" or len(run) == 1:
            members += run
        else:
            inside = _lines(_loops(run, call.path), call.path)
            members.append(_join("function", f"{code.co_name}()", inside, call.path, id(code)))
    return _lines(_loops(members, call.path), call.path)


def _join(kind: Kind, title: str, members: list[Group], path: str, sign: Hashable) -> Group:
    return Group(kind, title, members[-1].spot, members, path, (kind, sign))


def _loops(members: list[Group], path: str) -> list[Group]:
    """Turn each stretch that repeats into a loop. Short ones go first, being the inner loops."""
    # A short Sequential, such as Linear, ReLU, Linear, ReLU, is clearer drawn in full.
    fewest = 3 if all(member.kind == "module" for member in members) else 2
    for _ in range(MOST_ROUNDS):
        period, stretches = _repeats([member.signature for member in members], fewest)
        if not stretches:
            break
        for start, stop in reversed(stretches):
            body = tuple(member.signature for member in members[start : start + period])
            passes = [
                _join("pass", f"pass {n}", _lines(members[i : i + period], path), path, None)
                for n, i in enumerate(range(start, stop, period))
            ]
            members[start:stop] = [_join("loop", "loop", passes, path, body)]
    return members


def _repeats(signatures: list[Hashable], fewest: int) -> tuple[int, list[tuple[int, int]]]:
    """The shortest period with which anything repeats, and the start and stop of each stretch.

    A period over 1 must come round `fewest` times.

    >>> _repeats(list("xabababyabab"), 2)
    (2, [(1, 7), (8, 12)])
    """
    latest: dict[Hashable, int] = {}
    gaps = set()
    for place, signature in enumerate(signatures):
        gaps.add(place - latest.get(signature, place))
        latest[signature] = place
    codes = np.array([latest[signature] for signature in signatures])
    for period in sorted(gaps - {0})[:MOST_PERIODS]:
        matches = np.concatenate([[False], codes[period:] == codes[:-period], [False]])
        stretches, done = [], 0
        for start, stop in np.flatnonzero(np.diff(matches)).reshape(-1, 2).tolist():
            start = max(start, done)
            if (passes := (stop - start) // period + 1) >= (fewest if period > 1 else 2):
                stretches.append((start, done := start + passes * period))
        if stretches:
            return period, stretches
    return 0, []


def _lines(members: list[Group], path: str) -> list[Group]:
    """Group the ops and the module calls that one line of code made."""

    def line(member: Group) -> Hashable:
        is_on_a_line = member.kind in ("op", "composite", "module")
        return (member.spot.code.co_filename, member.spot.span.lineno) if is_on_a_line else member

    runs = [(sign, list(run)) for sign, run in itertools.groupby(members, line)]
    if len(runs) == 1:
        return members
    return [run[0] if len(run) == 1 else _join("line", "", run, path, sign) for sign, run in runs]


def _link(group: Group, keys: dict[Hashable, int], unroll: bool) -> None:
    """Fill in the parent, the key and the ops of everything in a group."""
    seen: dict[Hashable, int] = {}
    for member in group.members:
        occurrence = seen[member.signature] = seen.get(member.signature, 0) + 1
        identity = group.key, member.signature, (unroll or member.kind != "pass") and occurrence
        member.parent, member.key = group, keys.setdefault(identity, len(keys) + 1)
        _link(member, keys, unroll)
    if group.members:
        group.ops = range(group.members[0].ops.start, group.members[-1].ops.stop)
