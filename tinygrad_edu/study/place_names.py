"""Name values by where they were made: `blocks.0.attn`, or `h#7` for `h` at pass 7 of a loop."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from ..core.engine import Node
from .groups import Group
from .names import Names


def names_by_place(names: Names, nodes: Sequence[Node], ops: Sequence[Group]) -> dict[int, str]:
    """A unique name for each of the values that `names` knows, keyed by `id`."""
    # A series is what one instruction made, or was given as a constant, each time that it ran.
    series: dict[Hashable, list[int]] = defaultdict(list)
    op_of: dict[int, Group] = {}
    result = {key: names.shown(x) for key, x in names.objects.items()}
    labels = {key: getattr(x, "label", None) for key, x in names.objects.items()}
    plain = {key for key in names.constants if result[key] == names[key] and not labels[key]}
    for node, op in zip(nodes, ops, strict=True):
        calls = [g for g in op.outwards() if g.spot is op.spot and g.kind in ("op", "composite")]
        instruction = op.path, *(group.signature for group in calls)
        for position, x in enumerate([*node.inputs, node]):
            if x is node or (id(x) in plain and id(x) not in op_of):
                series[instruction, position].append(id(x))
                op_of[id(x)] = op

    # A name that the user gave stays, unless it is the name of the whole series.
    stems = {
        keys[0]: labels[keys[0]] or _stem(names, keys, op_of[keys[0]]) for keys in series.values()
    }
    for keys in series.values():
        chosen = Counter(names.chosen.get(key) for key in keys)
        is_shared = len(keys) > 1 and (not labels[keys[0]] or chosen[stems[keys[0]]] > 1)
        for key in keys:
            is_loss = names[key] == "loss" and not stems[keys[0]]
            if key == id(nodes[-1]) and (is_loss or key in names.chosen):
                continue
            if key not in names.chosen or (is_shared and names.chosen[key] == stems[keys[0]]):
                del result[key]

    taken = {*result.values(), *names.chosen.values()}
    counts: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    for keys in series.values():
        if all(key in result for key in keys):
            continue
        op, stem, mark = op_of[keys[0]], stems[keys[0]], "#" * (len(keys) > 1)
        if stem is None or stem + mark in taken:
            start = f"{stem}_" if stem else within(op.path, names.letter(keys[0]))
            numbered = (f"{start}{n}" for n in counts[start])
            stem = next(name for name in numbered if not {name, name + "#"} & taken)
        taken.add(stem + mark)
        for turn, key in enumerate(keys):
            result.setdefault(key, f"{stem}#{turn}" if mark else stem)
    return result


def within(path: str, name: str) -> str:
    """The full name of something inside the module at `path`."""
    return f"{path}.{name}" if path else name


def _stem(names: Names, keys: list[int], op: Group) -> str | None:
    """What the user would call a series: its variable, or the module or function that gave it."""
    held = [key for key in keys if key in names.chosen]
    # After a loop, its variable holds only the last value of the series.
    variable = names.chosen[keys[-1]] if held == keys[-1:] else None
    if keys[0] in names.constants:
        return variable
    assigned = module = function = None
    is_returned = False
    # Several calls may end with this op. The outermost gives the name.
    for group, outer in itertools.pairwise(op.outwards()):
        # The last pass of a loop is named as the others are.
        if group.ops.stop != op.ops.stop or (group.kind == "loop" and module):
            break
        if group.is_outcome and group.spot.assigned:
            assigned = within(outer.path, group.spot.assigned)
        is_returned |= group.is_outcome and group.spot is op.spot and op.spot.is_returned
        if group.kind == "module" and group.path != outer.path:
            module = f"{group.path}.out" if group.path.replace(".", "").isdigit() else group.path
    if is_returned and any(group.title == f"{op.spot.code.co_name}()" for group in op.outwards()):
        function = within(op.path, op.spot.code.co_name)
    return (module if len(keys) == 1 else None) or assigned or variable or module or function


def stem_of(name: str) -> str:
    """A name without its pass: `h` for `h#7`."""
    stem, mark, turn = name.rpartition("#")
    return stem if mark and turn.isdigit() else name


def relative(name: str, path: str) -> str:
    """A name as it would be written inside the module at `path`.

    >>> [relative(x, "blocks.1.attn") for x in ("blocks.1.attn.q", "blocks.1.norm", "blocks.0")]
    ['q', 'norm', 'blocks.0']
    """
    parts, shared = name.split("."), 0
    for n, (own, other) in enumerate(zip(parts[:-1], path.split("."), strict=False)):
        if own != other:
            break
        if not parts[n + 1][:1].isdigit():
            shared = n + 1
    return ".".join(parts[shared:])
