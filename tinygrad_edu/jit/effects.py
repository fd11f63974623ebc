"""Write the second half of a compiled call: store what the function stored, return its result."""

import functools
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from ..core import buffer
from ..core.coerce import freeze
from ..core.engine import Node
from ..core.hints import GradientError
from ..core.modes import no_grad
from ..core.tensor import Tensor, from_values
from ..nested import flatten
from ..ops import Op
from ..ops.structure import astype
from ..symbolic import Expr, constant
from ..symbolic.expr import Untraceable
from .allowed import is_atom, is_data_only
from .capture import Capture, NeedsPlainCall
from .tensor_copy import TensorCopy
from .tracer import Tracer, signature


class _NoGraph:
    """The parents of a compiled step's loss. The backward pass is the first to look at them."""

    def __iter__(self) -> NoReturn:
        raise GradientError(
            "this tensor came from a compiled step, which keeps no graph. Call backward() inside "
            "the step, use .detach() for the value, or call step.function, the plain function."
        )


_NEW_DATA = "it gives out the .data of a tensor that it makes or assigns; use .numpy()"
_JIT, _NO_GRAPH = Op("jit", np.positive, vjps=None), _NoGraph()


def _without_graph(values: Any) -> Tensor:
    tensor = object.__new__(Tensor)
    Node.__init__(tensor, freeze(values), _JIT, (), (), None, _NO_GRAPH)  # type: ignore[arg-type]
    return tensor


def _leaf(values: Any, requires_grad: bool, keeps_grad: bool, name: str | None) -> Tensor:
    leaf = from_values(freeze(values))
    leaf._requires_grad, leaf._keeps_grad, leaf.name = requires_grad, keeps_grad, name
    return leaf


@no_grad()
def _part(x: Tensor, steps: list[tuple[Op, dict[str, Any]]]) -> Tensor:
    for op, params in steps:
        x = op(x, **params)
    return x


def is_numeric(x: Any) -> bool:
    """Whether this part of a result is one that `repeat` stacks."""
    return isinstance(x, Tensor | np.ndarray | np.number | np.bool_ | int | float)


def numeric_leaves(result: Any) -> list[Any]:
    return [buffer.values_of(x) for x in flatten(result)[0].values() if is_numeric(x)]


class Effects:
    """Compares the copies after a trace with what they held before it."""

    def __init__(self, capture: Capture, result: Any) -> None:
        self.capture = capture
        self.outputs: list[Expr] = []
        self.locals: list[str] = []  # each output's name in the code
        self.labels: dict[int, str] = {}  # what `source` calls some of the outputs
        self.positions: dict[int, tuple[Any, int]] = {}  # holds each value, so its id stays its own
        self.built: dict[int, tuple[Any, str]] = {}
        self.lines: list[str] = []  # make new objects
        self.commit: list[str] = []  # put them in place
        self.written: list[str] = []  # the tensors whose values change
        self.lent: list[str] = []  # the others whose .data was read
        self.existing = dict(capture.originals)
        self.memory: set[int] = set()  # of the real arrays that the function made and gives out
        self.overwritten = [  # the input arrays that it changes in place
            x
            for x, now in capture.tracers.items()
            if now.expr is not x and id(now) in self.existing
        ]
        self.can_loop = not capture.draws

        for value in numeric_leaves(result):
            self.add_output(value)
        self.results = len(self.outputs)
        for view, values in capture.unlinked_views:
            if view.out is not values or _is_changed(buffer.values_of(view), values):
                raise Untraceable("it writes into a view, or an array that has one")
        for x in capture.tensors:
            self.store_values(x)
        for expr in self.overwritten:
            self.commit.append(
                f"{capture.inputs[expr]}[...] = {self.output(capture.tracers[expr])}"
            )
        # The loss of a step that trains may go without its graph. Any other may be needed.
        self.trains = any(
            x._slots().get("_grad") is not x._before.get("_grad")
            and x._slots()["_grad"] is not None
            for x in capture.tensors
        ) or any(x._keeps_grad for x in capture.tensors if self.existing[id(x)] in self.written)
        self.store_variables()
        self.result = self.build(result, returned=True)
        self.feedback = dict(self.next_inputs())
        self.labels = {i: f"new_{x.name}" for x, i in self.feedback.items()} | self.labels
        self.labels |= dict.fromkeys(range(self.results), "result")

    def add_output(self, value: Any) -> None:
        self.positions.setdefault(id(value), (value, len(self.outputs)))
        self.outputs.append(value.expr if type(value) is Tracer else constant(value))
        self.locals.append(self.capture.identifier("out"))

    def position(self, value: Any) -> int:
        if id(value) not in self.positions:
            self.add_output(value)
        return self.positions[id(value)][1]

    def output(self, value: Any) -> str:
        return self.locals[self.position(value)]

    def call(self, function: Any, *arguments: str) -> str:
        name = self.capture.refer(function, getattr(function, "__name__", "function"))
        return f"{name}({', '.join(arguments)})"

    def store_values(self, x: TensorCopy) -> None:
        local, values = self.existing[id(x)], buffer.values_of(x)
        if values.dtype != x._first.dtype and not x._replaced:
            raise Untraceable("it turns an integer tensor into a float one")
        in_place = x._replaced[0] if x._replaced else values
        if changed := _is_changed(in_place, x._first):
            self.commit.append(self.call(buffer.assign, local, self.output(in_place)))
        if x._replaced:
            self.commit.append(self.call(buffer.rebind, local, self.output(values)))
        if changed or x._replaced:
            self.written.append(local)
        elif buffer.lent_array(x) is not None:
            self.lent.append(local)
        if buffer.lent_array(x) is not None:
            self.existing[id(values)] = "" if x._replaced else f"{local}.data"

    def store_variables(self) -> None:
        for holder in list(self.capture.holders):
            after, name = holder.after(), holder.label.rstrip(".")
            if any(key not in after for key in holder.before):
                raise Untraceable(f"it removes items from `{name}`")
            for key, value in after.items():
                if key in holder.before and holder.before[key] is value:
                    continue
                if (line := holder.store(key, self.build(value))) is None:
                    raise Untraceable(
                        f"it adds items to `{name}`; return them, and add them outside"
                    )
                self.commit.append(line)
        for x in self.capture.tensors:
            if id(grad := x._slots().get("_grad")) in self.positions:
                self.labels[self.position(grad)] = f"{x._first.expr.name}_grad"

    def build(self, value: Any, returned: bool = False) -> str:
        """Code that makes, from the program's outputs, what `value` stands for."""
        if id(value) in self.existing:
            if not self.existing[id(value)]:
                raise Untraceable(_NEW_DATA)
            self.can_loop &= returned  # a loop feeds back values, and cannot move objects about
            return self.existing[id(value)]
        if is_atom(value) and type(value) is not object:  # which is new on each call
            return self.capture.refer(value, "constant")
        if id(value) not in self.built:
            code, local = self.construct(value, returned), self.capture.identifier("new")
            if not code.isidentifier():
                self.lines.append(f"{local} = {code}")
            self.built[id(value)] = value, code if code.isidentifier() else local
        return self.built[id(value)][1]

    def construct(self, value: Any, returned: bool) -> str:
        kind, build = type(value), functools.partial(self.build, returned=returned)
        if kind is Tracer and value.view_of:
            self.can_loop &= returned
            view = value.view_of
            return self.call(view.func, f"*{build(view.args)}", f"**{build(view.keywords)}")
        if kind is np.ndarray:
            if value.dtype.hasobject:
                raise Untraceable("it makes an array of Python objects")
            owner = id(value if value.base is None else value.base)
            if owner in self.memory:
                raise Untraceable("it gives out two views of an array that it made")
            self.memory.add(owner)
        if kind is Tracer or kind is np.ndarray:
            return self.output(value)
        if kind is Tensor and value._grad is None:
            return self.tensor(value, returned)
        if kind is dict:
            return f"{{{', '.join(f'{build(key)}: {build(x)}' for key, x in value.items())}}}"
        if kind is slice:
            return f"slice({build(value.start)}, {build(value.stop)}, {build(value.step)})"
        if kind in (tuple, list) or is_data_only(kind):
            items = "".join(f"{build(x)}, " for x in value)
            if kind in (tuple, list):
                return f"({items})" if kind is tuple else f"[{items}]"
            return f"{self.capture.refer(kind, kind.__name__)}._make([{items}])"
        what = "tensor with a .grad" if kind is Tensor else kind.__name__
        raise Untraceable(f"it makes a new {what}; return arrays, tensors and numbers")

    def tensor(self, x: Tensor, returned: bool) -> str:
        values = buffer.values_of(x)
        if not x.is_leaf:
            if not returned:
                raise Untraceable("it keeps a tensor that has a graph; keep its .detach()")
            if not self.trains:
                raise NeedsPlainCall
            return self.call(_without_graph, self.output(values))
        if any(x is view for view, _ in self.capture.unlinked_views):
            raise Untraceable("it gives out a slice at a position that varies; give its .copy()")
        source = buffer.source_of(x)
        if source is x or not (x.ndim or id(source) in self.existing):
            if buffer.lent_array(x) is not None:
                self.existing[id(values)] = ""
                if id(values) in self.built:
                    raise Untraceable(_NEW_DATA)
            flags = map(str, (x._requires_grad, x._keeps_grad))
            return self.call(_leaf, self.output(values), *flags, repr(x.name))
        # A write to this part must reach its source, so take it from the source again.
        steps: list[Any] = []
        while type(values) is Tracer and values.view_of and values is not source.out:
            steps.insert(0, (values.view_of.func, values.view_of.keywords))
            values = values.view_of.args[0]
        code = self.build(source, returned)
        if values is not buffer.values_of(source) or code in self.written or x.requires_grad:
            raise Untraceable("it gives out a part of a tensor, which is a view; give its .copy()")
        self.can_loop &= returned
        return self.call(_part, code, self.capture.refer(steps, "steps"))

    def next_inputs(self) -> Iterator[tuple[Expr, int]]:
        """The output that each input takes in the next step of a loop, if it changes."""
        following: dict[Expr, Any] = {}
        for source, before in self.capture.assumed:
            try:
                now = source.now() if source.now else before
            except (LookupError, TypeError):  # the state has another structure now
                self.can_loop = False
                continue
            if type(before) is not Expr:  # a constant, or an object that was reached twice
                self.can_loop &= type(now) is not Tracer or id(now) in self.existing
                continue
            tracer = self.capture.tracers[before]
            now = tracer if now is before else now
            self.can_loop &= following.setdefault(before, now) is now
            self.can_loop &= signature(now) == signature(before.value)
            self.can_loop &= now is tracer or before not in self.overwritten
        for before, now in following.items():
            if self.can_loop and (type(now) is not Tracer or now.expr is not before):
                yield before, self.position(now)


def _is_changed(now: Any, before: Tracer) -> bool:
    """Reading `.data` makes a copy, which is no change."""
    expr = now.expr if type(now) is Tracer else None
    return now is not before and not (expr and expr.op is astype and expr.inputs[0] is before.expr)
