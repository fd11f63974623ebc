"""Lay a graph out from left to right, in the three stages of Sugiyama's method.

Put each box in a column, order each column so that few edges cross, and then choose heights. An
edge that skips columns gets a lane through each of them, so that it never runs over a box.
"""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

Point = tuple[float, float]
COLUMN_GAP, BOX_GAP, LANE_GAP = 24, 18, 9


class Rectangle(NamedTuple):
    left: float
    top: float
    width: float
    height: float


class Layout(NamedTuple):
    boxes: list[Rectangle]
    routes: dict[tuple[int, int], list[Point]]  # for each edge, points at which it is level
    width: float
    height: float


@dataclass(eq=False, slots=True)
class _Slot:
    """A place in a column: a box, or a lane, which has no size."""

    column: int
    width: float = 0
    height: float = 0
    before: list["_Slot"] = field(default_factory=list)
    after: list["_Slot"] = field(default_factory=list)
    y: float = 0  # of its middle; until heights are chosen, its rank in the column


def lay_out(sizes: Sequence[Point], inputs: Sequence[Sequence[int]]) -> Layout:
    """Place boxes of the given (width, height). Each comes after its inputs."""
    # An empty box at the end, which every loose end feeds, gives the search one place to start.
    count, used = len(sizes), {source for sources in inputs for source in sources}
    if len(loose := [box for box in range(count) if box not in used]) > 1:
        whole = lay_out([*sizes, (0, 0)], [*inputs, loose])
        routes = {edge: route for edge, route in whole.routes.items() if edge[1] < count}
        width = max(box.left + box.width for box in whole.boxes[:count])
        return Layout(whole.boxes[:count], routes, width, whole.height)

    depths = [0] * len(sizes)  # each box stands as far right as its uses allow
    for box in reversed(range(len(sizes))):
        for source in inputs[box]:
            depths[source] = max(depths[source], depths[box] + 1)
    deepest = max(depths)
    boxes = [_Slot(deepest - depth, *size) for depth, size in zip(depths, sizes, strict=True)]

    tracks = [[box] for box in boxes]  # a box, then the lanes that all of its edges share
    chains = {}
    for box, slot in enumerate(boxes):
        for source in inputs[box]:
            track, length = tracks[source], slot.column - boxes[source].column
            while len(track) < length:
                track.append(_Slot(track[-1].column + 1))
                _link(track[-2], track[-1])
            _link(track[length - 1], slot)
            chains[source, box] = [*track[:length], slot]

    columns = _columns(boxes[-1])
    _untangle(columns)
    for column in reversed(columns):
        _choose_heights(column)
    return _measure(columns, boxes, chains)


def _link(left: _Slot, right: _Slot) -> None:
    left.after.append(right)
    right.before.append(left)


def _columns(last: _Slot) -> list[list[_Slot]]:
    """A first order, with each op's inputs as they were written. A tree has no crossings in it."""
    columns = [[last]]
    while before := list(dict.fromkeys(x for slot in columns[-1] for x in slot.before)):
        columns.append(before)
    for column in columns:
        _rank(column)
    return columns[::-1]


def _rank(column: list[_Slot]) -> None:
    for rank, slot in enumerate(column):
        slot.y = rank


def _crossings(columns: list[list[_Slot]]) -> int:
    total = 0
    for column in columns:
        ends: list[float] = []
        for end in (y for slot in column for y in sorted(x.y for x in slot.after)):
            total += len(ends) - bisect.bisect(ends, end)  # edges that start above, and end below
            bisect.insort(ends, end)
    return total


def _untangle(columns: list[list[_Slot]]) -> None:
    """Sweep to and fro, moving each slot towards its neighbours, and keep the best order seen."""
    best, fewest = [column[:] for column in columns], _crossings(columns)
    for sweep in range(min(12, 100_000 // sum(map(len, columns))) if fewest else 0):
        side = "after" if sweep % 2 else "before"
        for column in columns[:: -1 if sweep % 2 else 1]:
            # A slot with no neighbour on this side keeps its place. Ties go each way in turn.
            free = [slot for slot in column if getattr(slot, side)][:: -1 if sweep % 4 > 1 else 1]
            moved = iter(sorted(free, key=lambda slot: fmean([x.y for x in getattr(slot, side)])))
            column[:] = [next(moved) if getattr(slot, side) else slot for slot in column]
            _rank(column)
        for column in columns:
            _swap_neighbours(column)
        if (crossings := _crossings(columns)) < fewest:
            best, fewest = [column[:] for column in columns], crossings
    columns[:] = best


def _swap_neighbours(column: list[_Slot]) -> None:
    for n in [*range(len(column) - 1), *reversed(range(len(column) - 2))]:
        upper, lower = column[n : n + 2]
        pairs = itertools.chain(
            itertools.product(upper.before, lower.before),
            itertools.product(upper.after, lower.after),
        )
        if sum((a.y > b.y) - (a.y < b.y) for a, b in pairs) > 0:
            column[n : n + 2] = lower, upper
    _rank(column)


def _choose_heights(column: list[_Slot]) -> None:
    """Put each slot level with its uses, as nearly as the order and the gaps allow.

    Less the room that those above it need, the heights must not fall. The nearest such heights
    are an isotonic regression: pool neighbours that are out of order, and give them their mean.
    """
    offsets = [0.0]
    for upper, lower in itertools.pairwise(column):
        gap = BOX_GAP if upper.height or lower.height else LANE_GAP
        offsets.append(offsets[-1] + (upper.height + lower.height) / 2 + gap)

    pools: list[tuple[float, float, int]] = []  # mean, weight, number of slots
    for slot, offset in zip(column, offsets, strict=True):
        lanes = [x for x in slot.after if not x.height and not slot.height]  # they run straight
        mean = fmean([x.y for x in lanes or slot.after] or [0]) - offset
        # Leaves and edges' lanes weigh little, so they move aside and the main line stays straight.
        weight, slots = (1e-8 if not slot.before else 1.0 if slot.height else 1e-4), 1
        while pools and pools[-1][0] > mean:
            other_mean, other_weight, other_slots = pools.pop()
            mean = (mean * weight + other_mean * other_weight) / (weight + other_weight)
            weight, slots = weight + other_weight, slots + other_slots
        pools.append((mean, weight, slots))
    means = [mean for mean, _, slots in pools for _ in range(slots)]
    for slot, mean, offset in zip(column, means, offsets, strict=True):
        slot.y = round(mean + offset)


def _measure(
    columns: list[list[_Slot]], boxes: list[_Slot], chains: dict[tuple[int, int], list[_Slot]]
) -> Layout:
    top = min(column[0].y - column[0].height / 2 for column in columns)
    bottom = max(column[-1].y + column[-1].height / 2 for column in columns)
    lefts, rights = [0.0], []
    for column in columns:
        rights.append(lefts[-1] + max(slot.width for slot in column))
        climb = max((abs(x.y - slot.y) for slot in column for x in slot.after), default=0)
        lefts.append(rights[-1] + COLUMN_GAP + min(climb // 8, 120))  # steep edges need room

    routes = {}
    for edge, chain in chains.items():
        points = [(rights[chain[0].column], chain[0].y - top)]
        for left, right in itertools.pairwise(chain):
            # Edges meet a box a little apart, each on the side that it comes from.
            sources, reach = [x.y for x in right.before], right.height / 3
            level = max(min(sources), min(max(sources), right.y))
            y = right.y + max(-reach, min(reach, (left.y - level) / 4))
            if y != left.y or right.height:
                points += [(rights[left.column], left.y - top), (lefts[right.column], y - top)]
        routes[edge] = list(dict.fromkeys(points))
    rectangles = [
        Rectangle(lefts[n], box.y - box.height / 2 - top, rights[n] - lefts[n], box.height)
        for box in boxes
        for n in [box.column]
    ]
    return Layout(rectangles, routes, rights[-1], bottom - top)
