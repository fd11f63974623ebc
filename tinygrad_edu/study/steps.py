"""One op's part in the backward pass, as data and as text."""

import linecache
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.graph import Flow, apply_rule
from ..core.origin import file_and_line
from . import formulas
from .formulas import Naming, full_name
from .record import Record, Value
from .text import count, numbers, printable, shorten, table, term, wrap
from .worked_example import digits_for

Rows = list[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class Contribution:
    """What an op sent to one of its inputs."""

    to: str
    rule: str
    local: Any  # what the op's rule returned
    summed_axes: tuple[int, ...]  # those of `local` along which the input was broadcast
    value: Any  # `local`, summed over them
    total: Any  # the input's gradient so far
    use: int  # `total` covers this many of the input's uses,
    uses: int  # out of this many
    dropped: int  # elements that are 0, not NaN, because the result did not select them

    def rows(self) -> Rows:
        """Its lines in the printed step, each with a label."""
        name = term(self.to)
        rows = [("rule", f"{name}.grad {'+=' if self.uses > 1 else '='} {self.rule}")]
        if self.dropped:
            why = "that the result did not select: 0 is sent there, where the rule gives nan"
            rows.append(("drops", f"{count(self.dropped, 'element')} {why}"))
        if self.summed_axes:
            axes = " and ".join(f"axis {axis}" for axis in self.summed_axes)
            stretch = f"{name} was broadcast from {self.value.shape} to {self.local.shape}"
            rows.append(("sums", f"over {axes}, as {stretch}"))
            rows.append(("terms", numbers(self.local)))
        rows.append(("gives", numbers(self.value)))
        if self.uses > 1:
            progress = f"after {self.use} of its {self.uses} uses"
            rows.append(("total", f"{name}.grad = {numbers(self.total)}, {progress}"))
        return rows


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One op: the gradient that it was given, and what it sent on to each input."""

    number: int
    name: str
    op: str
    definition: str
    site: str  # the user's file and line number,
    line: str  # and the code there, if Python can find it
    values: dict[str, Any]  # the op's inputs and its result, as the forward pass recorded them
    upstream: Any
    contributions: list[Contribution]
    problem: str | None  # set on a step at which the pass went wrong
    call: str | None = None  # the composite function that the op is a part of, such as `var(x)`
    digits: int = 4  # as many as `values` need for the arithmetic to hold

    @property
    def title(self) -> str:
        return f"{term(self.name)} = {self.definition}"

    def __repr__(self) -> str:
        within = f", in {self.call}" if self.call else ""
        rows = [("op", f"{self.op}{within} at {self.site}")]
        rows += [("line", self.line)] * bool(self.line)
        for n, (name, data) in enumerate(self.values.items()):
            rows.append(("" if n else "values", f"{term(name)} = {numbers(data, self.digits)}"))
        rows.append(("upstream", f"{term(self.name)}.grad = {numbers(self.upstream, self.digits)}"))
        rows += [row for contribution in self.contributions for row in contribution.rows()]
        rows += [("PROBLEM", self.problem)] if self.problem else []
        return f"{wrap(self.title, f'Step {self.number}: ')}\n{table(rows)}"


def make_step(record: Record, value: Value, number: int) -> Step:
    """The step of the op that made `value`."""
    node = value.source
    given = zip([*node.inputs, node], [*node.operands, node.out], strict=True)
    composite = record.composite(value)
    return Step(
        number=number,
        name=value.name,
        op=printable(node.op.name),
        definition=formulas.definition(record, node),
        site=short_site(node),
        line=shorten(printable(linecache.getline(*node.site).strip()), 170, " ... "),
        values={record[x].name: data for x, data in given if id(x) in record.values},
        upstream=value.grad,
        contributions=[contribution(record, flow) for flow in value.sent],
        problem=" ".join(x.message for x in record.problems if x.at is value) or None,
        call=formulas.call(record, composite) if composite else None,
        digits=digits_for(value),
    )


def short_site(node: Any) -> str:
    """Where the user's code made the node, as "train.py:12"."""
    return printable(file_and_line(node.site))


@np.errstate(all="ignore")
def contribution(record: Record, flow: Flow, name: Naming = full_name) -> Contribution:
    """What went along one edge."""
    receiver, wide, narrow = record.receiver(flow), flow.local.shape, flow.contribution.shape
    added = len(wide) - len(narrow)
    axes = [axis for axis, n in enumerate(wide) if axis < added or n != narrow[axis - added]]
    unmasked = apply_rule(flow.node, flow.position, flow.upstream)
    return Contribution(
        to=name(receiver),
        rule=formulas.rule(record, flow, name),
        local=flow.local,
        summed_axes=tuple(axes),
        value=flow.contribution,
        total=flow.total,
        use=record.use[id(flow)],
        uses=len(receiver.received),
        dropped=int(np.count_nonzero(np.isnan(unmasked) & (flow.local == 0))),
    )
