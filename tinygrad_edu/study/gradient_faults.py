"""Find where a gradient was lost or blown up on its way to a tensor, and say how.

Each search starts at the tensor with all of the trouble to explain, and walks towards the loss. An
op takes the share that it accounts for, and hands the rest on.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core.engine import unbroadcast
from ..core.graph import Flow, apply_rule
from ..ops import elementwise, products, reductions
from . import formulas, saturation
from .paths import gains, peak, size
from .record import Record, Value
from .steps import short_site
from .text import count, number, numbers, printable, term

TINY = 1e-3  # of the seed, for a whole gradient; of the largest element, for one element
LOST = 0.01  # an op or a sum that passes on less than this share has lost the gradient
NEGLIGIBLE = 1e-3  # a share of the trouble that is not worth following


class Cause(NamedTuple):
    """One finding about a gradient."""

    share: float  # how much of the lost or excess gradient it explains
    place: Hashable  # the same for the same cause on each pass of a loop
    text: str
    is_fault: bool  # if not, healthy networks have it too
    is_balance: bool = False  # terms cancel: the tensor is at a minimum, or the model needs none


def losses(record: Record, target: Value) -> Iterator[Cause]:
    """For a gradient that is tiny throughout: the links that lose nearly all they are given."""

    def explained(after: Any, before: float) -> float:
        """Of the powers of ten by which `after` falls short of the seed, this link's share."""
        if not size(after) < LOST * before:
            return 0
        if not size(after):
            return 1
        lost, short = before / size(after), peak(record.result.grad) / peak(after)
        return math.log(lost) / math.log(max(lost, short))

    shares = defaultdict(float, {target: 1.0})
    for value in record.values.values():
        if (share := shares.pop(value, 0)) < NEGLIGIBLE or not value.received:
            continue
        gross = sum(size(flow.contribution) for flow in value.received)
        if part := share * explained(value.grad, gross):
            is_fault = size(value.grad) < TINY * gross
            yield Cause(part, value, _in_the_sum(record, value), is_fault, value is target)
        for flow in (flows := _telling(value)):
            left, place = (share - part) / len(flows), _place(record, flow)
            given, local = size(flow.upstream), size(flow.local)
            if summed := left * explained(flow.contribution, local):
                is_fault = size(flow.contribution) < TINY * local
                yield Cause(summed, place, _in_the_broadcast(record, flow), is_fault, True)
            if ruled := (left - summed) * explained(flow.local, given):
                is_fault = local < TINY * given or _is_saturated(flow.node)
                if _cancels(flow):
                    text = _by_its_rule("Terms cancel", record, flow)
                    yield Cause(ruled, place, text, is_fault, flow.node.op is products.matmul)
                else:
                    yield Cause(ruled, place, _blocked(record, flow)[0], is_fault)
            shares[record[flow.node]] += left - summed - ruled


def holes(record: Record, target: Value) -> Iterator[Cause]:
    """For a gradient of which only some elements are faint: the ops that hold just those back."""
    pending = {target: (1.0, faint(target.grad))}
    for value in record.values.values():
        share, wanted = pending.pop(value, (0, None))
        if share < NEGLIGIBLE or not wanted.any():
            continue
        each = share / wanted.sum()
        if value is record.result:
            yield Cause(share, value, "The gradient given to explain has zeros of its own.", False)
            break
        flows = _telling(value)
        cancelled = wanted & (abs(value.grad) < LOST * sum(abs(f.contribution) for f in flows))
        if cancelled.any():
            yield Cause(each * cancelled.sum(), value, _in_the_sum(record, value), False)
        wanted, each = wanted & ~cancelled, each / len(flows)
        for flow in flows:
            own, place = wanted & _flat(flow), _place(record, flow)
            inherited = (
                wanted & ~own & (_response(flow, ~faint(flow.upstream)) <= TINY * _response(flow))
            )
            if own.any():
                text, is_fault = _blocked(record, flow, own)
                yield Cause(each * own.sum(), place, text, is_fault)
            if (by_chance := wanted & ~own & ~inherited & (flow.contribution == 0)).any():
                text = _by_its_rule("Terms cancel", record, flow)
                yield Cause(each * by_chance.sum(), place, text, False)
            if inherited.any():
                so_far, marked = pending.get(record[flow.node], (0, False))
                marked = marked | (_fed(flow, inherited) & faint(flow.upstream))
                pending[record[flow.node]] = so_far + each * inherited.sum(), marked


def stuck_layers(record: Record) -> dict[Any, Cause]:
    """By node, the layers that hold every earlier one back, even if some gradient gets through."""
    stuck = {}
    hidden: set[Value] = set()  # a sure prediction is saturated too, but no matrix follows it
    for flow in record.flows:
        node: Any = flow.node
        if node.out.size <= 1:  # a scalar is not a layer
            continue
        result, given = record[node], record.receiver(flow)
        if result in hidden or node.op is products.matmul:
            hidden.add(given)
        if saturation.is_dying(node):
            share, text = saturation.dead(node).mean(), _blocked(record, flow)[0]
        elif result in hidden and _is_saturated(node) and not _is_gate(record, result):
            share, text = saturation.saturated(node).mean(), _blocked(record, flow)[0]
        elif node.op is reductions.log_softmax and given.source.op is reductions.softmax:
            share, text = (
                1,
                (
                    f"Softmax twice: {_op(record, flow)} takes logits, but {term(given.name)} is a "
                    "softmax already. Pass it the scores from before the softmax."
                ),
            )
        else:
            continue
        stuck[node] = Cause(share, _place(record, flow), text, True)
    return stuck


def is_fitted(record: Record) -> bool:
    """Whether the loss is near 0 because the last layer meets its targets."""
    layers = [value for value in record.results if value.source.op is products.matmul]
    if not layers or record.result.data.size != 1 or not 0 < record.result.data.item() < LOST:
        return False
    inputs = (x for value in record.results[layers[-1].place + 1 :] for x in record.inputs(value))
    has_targets = any(x.kind == "constant" for x in inputs)
    # Small targets make any loss small, so the errors must be small beside the predictions' spread.
    rows = saturation.by_unit(layers[-1].data)
    spread = rows.std(axis=0).max(initial=0) if len(rows) > 1 else rows.std()
    errors = size(layers[-1].grad)
    return bool(has_targets and 0 < errors < min(0.1, spread / 4) * size(record.result.grad))


def drift(record: Record, path: list[Flow], grows: bool) -> Cause | None:
    """How the gradient explodes, or vanishes little by little, along its largest path."""
    sign = 1 if grows else -1
    powers = [sign * power for power in gains(record, path)]  # powers of ten, one for each link
    if (total := sum(powers)) <= 0:
        return None
    kinds: dict[Hashable, list[int]] = defaultdict(list)
    for n, flow in enumerate(path):
        op: Any = flow.node.op
        spot = record.ops[record[flow.node].place].spot
        kinds[op if op.saturates else (op, spot.code.co_filename, spot.span.lineno)].append(n)
    ranked = sorted(kinds.values(), key=lambda places: -sum(powers[n] for n in places))
    worst, repeats = ranked[0], len(ranked[0]) > 2
    if (grows or not repeats) and max(powers) > max(total / 2, -math.log10(LOST)):  # one op does it
        flow = path[powers.index(max(powers))]
        text = _by_its_rule("Large factor or slope", record, flow)
        text += " Scale the inputs or the starting weights down." * (not record.is_formula)
        return Cause(0.5, _place(record, flow), text, True) if grows and total > 3 else None
    # Any deep network drifts by a few powers of ten. The trouble is a factor that compounds.
    rate = sum(powers[worst[0] : worst[-1]]) / (len(worst) - 1) if repeats else 0
    if rate * len(worst) <= 3 and total <= (3 if grows else 6):
        return None
    parts = [
        f"{printable(node.op.name)} at {short_site(node)} multiplies it by about "
        f"{number(10 ** (sign * np.mean([powers[n] for n in places])), 2)} "
        f"({count(len(places), 'time')})"
        for places in ranked[:3]
        if sum(powers[n] for n in places) > total / 10
        for node in [record[path[places[0]].node].source]
    ]
    head = "It explodes" if grows else "It vanishes little by little"
    if rate > 0:
        head += f", by about {number(10 ** (sign * rate), 2)} at each of {len(worst):,} steps"
    cure = (
        "Scale the starting weights down, or clip the gradient."
        if grows
        else ("Use larger starting weights, ReLU, normalisation or skip connections.")
    )
    along = f" Along the largest path, {', and '.join(parts)}." if parts else ""
    return Cause(1, sign, f"{head}.{along} {cure}", True)


def short_memory(value: Value) -> Cause | None:
    """A weight that a loop uses on each pass can get all of its gradient from the last few."""
    sizes = [size(flow.contribution) for flow in reversed(value.received)]
    least = TINY**2 * max(sizes, default=0)
    faded = next((n for n, x in enumerate(sizes) if not x < least), 0)
    if faded < 3 or not any(sizes[:faded]):  # all zeros are padding, or a mask
        return None
    text = (
        f"It vanishes over time: the first {faded:,} of the {len(sizes):,} uses of "
        f"{term(value.name)} each bring under a millionth of what the largest does, so it learns "
        "nothing from those steps. If they matter, use an LSTM whose gates start open, or a "
        "shorter sequence."
    )
    return Cause(faded / len(sizes), "time", text, faded > len(sizes) * 2 / 3)


def faint(gradient: Any) -> Any:
    """The elements that are zero, or tiny beside the largest."""
    return np.abs(np.asarray(gradient, np.float64)) <= TINY * peak(gradient)


def _telling(value: Value) -> list[Flow]:
    """A use that sends nothing, as from an RNN's first state, does not tell why the rest do not."""
    return [flow for flow in value.received if size(flow.contribution)] or value.received


def _place(record: Record, flow: Flow) -> Hashable:
    op = record.ops[record[flow.node].place]
    return op.path, op.signature, flow.position


def _is_saturated(node: Any) -> bool:
    return bool(node.op.saturates and node.out.size and saturation.saturated(node).mean() > 0.5)


def _is_gate(record: Record, value: Value) -> bool:
    """The gates of an LSTM, and the curve inside a GELU, are meant to be fully open or shut."""
    users = {flow.node.op for flow in value.received}
    is_in_gelu = any(x.title.lower() == "gelu" for x in record.ops[value.place].outwards())
    return is_in_gelu or (
        value.source.op is elementwise.sigmoid and users == {elementwise.multiply}
    )


def _response(flow: Flow, where: Any = True) -> Any:
    """What the op itself does: its answer to a gradient near 1, with no pattern to cancel."""
    node: Any = flow.node
    probe = np.ones(node.out.shape)
    if node.op is products.matmul:  # with magnitudes, so that nothing cancels by chance
        rule: Any = node.op.rule(flow.position)
        local = rule(probe * where, node.out, *map(abs, node.operands))
    else:
        if not node.op.elementwise:
            probe += np.sin(np.arange(probe.size)).reshape(probe.shape) / 2
        local = apply_rule(node, flow.position, probe * where)
    return unbroadcast(abs(local), flow.contribution.shape, node)


def _flat(flow: Flow) -> Any:
    """The elements of the input to which the op passes nothing, or next to nothing."""
    node: Any = flow.node
    if node.op.saturates and node.out.shape == flow.contribution.shape:
        return saturation.saturated(node)
    response = np.asarray(_response(flow))
    if node.op is products.matmul or node.op.elementwise:
        return response <= TINY * response.max(initial=0, where=np.isfinite(response))
    return response == 0


def _fed(flow: Flow, marked: Any) -> Any:
    """The elements of the op's result that the marked elements of an input go into."""
    node: Any = flow.node
    if node.op.elementwise:
        return np.broadcast_to(marked, node.out.shape)
    if not (node.op.moves or node.op is products.matmul):
        return True
    inputs = list(node.operands)
    inputs[flow.position] = np.where(marked, np.nan, 0)
    return np.isnan(node.op.forward(*inputs, **node.params))


def _op(record: Record, flow: Flow) -> str:
    result = record[flow.node]
    text = f"{term(result.name)} = {formulas.definition(record, flow.node)}"
    if composite := record.composite(result):
        text += f", in {formulas.call(record, composite)}"
    return f"{text} at {short_site(flow.node)}"


def _cancels(flow: Flow) -> bool:
    """Whether an op lost the gradient because of how its terms fell, and not for its inputs."""
    node: Any = flow.node
    if node.op.elementwise or node.op.selects or node.op.moves:
        return False
    usual = size(_response(flow)) / node.out.size
    return bool(size(flow.local) / size(flow.upstream) < LOST * usual)


def _blocked(record: Record, flow: Flow, only: Any = None) -> tuple[str, bool]:
    """How the op holds the gradient back, at `only` these elements, and whether that is a fault."""
    node: Any = flow.node
    flat, op, name = _flat(flow), _op(record, flow), term(record.receiver(flow).name)
    given = f"{name} = {numbers(node.operands[flow.position])}"
    if only is not None and not (node.op is elementwise.relu or node.op.saturates):
        flat = only
    share = f"{flat.sum():,} of its {count(flat.size, 'element')}"
    if flat.ndim > 1 and (units := saturation.by_unit(flat).all(axis=0)).any():
        noun = "channel" if flat.ndim == 4 else "column"
        share += f" (in every row, at {units.sum():,} of its {count(units.size, noun)})"

    if node.op is elementwise.relu:
        text = f"{op} passes nothing back where {name} is not above 0, which is at {share}"
        if only is not None and not (record.is_formula or saturation.is_dying(node)):
            return f"ReLU off: {text}. That much is usual.", False
        return (
            f"Dead ReLU: {text}: {given}. Try a lower learning rate or other starting weights.",
            True,
        )
    if (
        node.op.saturates
        and flat.any()
        and (only is not None or node.op.elementwise or _is_saturated(node))
    ):
        text = f"Saturated {node.op.name}: {op} is nearly flat at {share}: {given}."
        is_fault = only is None or _is_saturated(node)
        return text + " Scale the inputs or the starting weights down." * is_fault, is_fault
    if node.op.selects or node.op.moves:
        return f"Not selected: {op} passes nothing back to {name} at {share}.", False
    if node.op not in (elementwise.multiply, products.matmul):
        return _by_its_rule("Zero or small slope", record, flow), False
    other, factor = node.inputs[1 - flow.position], numbers(node.operands[1 - flow.position])
    if id(other) in record.values:
        factor = f"{term(record[other].name)} = {factor}"
    # Zeros in data or in a mask are usual. A feature on a far smaller scale than the rest is not.
    is_fault = (flat & (flow.contribution != 0)).mean() > 0.1 and getattr(other, "op", None) is None
    if getattr(other, "op", None) is elementwise.relu:
        is_fault = saturation.is_dying(other)
        factor += f", which is 0 where its ReLU is {'dead' if is_fault else 'off'}"
    where = f" That leaves {name} next to nothing at {share}." * bool(flat.any())
    return f"Zero or small factor: {op} multiplies the gradient by {factor}.{where}", is_fault


def _by_its_rule(cause: str, record: Record, flow: Flow) -> str:
    inputs = record.inputs(record[flow.node])[:3]
    given = " and ".join(f"{term(x.name)} = {numbers(x.data)}" for x in inputs)
    return (
        f"{cause}: {_op(record, flow)} has the rule {formulas.rule(record, flow)}. At {given}, it "
        f"turns {numbers(flow.upstream)} into {numbers(flow.contribution)}."
    )


def _in_the_broadcast(record: Record, flow: Flow) -> str:
    return (
        f"Terms cancel: {term(record.receiver(flow).name)} was broadcast in {_op(record, flow)}, "
        f"and the gradients of its copies, {numbers(flow.local)}, add up to "
        f"{numbers(flow.contribution)}. So moving all the copies together does not change "
        f"{term(record.result.name)}, as at a minimum, or where a later op subtracts their mean."
    )


def _in_the_sum(record: Record, value: Value) -> str:
    largest = sorted(value.received, key=lambda flow: -size(flow.contribution))
    parts = [f"{numbers(f.contribution)} from {term(record[f.node].name)}" for f in largest[:3]]
    parts += [f"{len(largest) - 3:,} more"] * (len(largest) > 3)
    total = numbers(value.grad)
    return f"Paths cancel: {term(value.name)} gets {' and '.join(parts)}, which add up to {total}."
