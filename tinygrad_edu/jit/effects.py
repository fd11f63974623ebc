"""Write the second half of a compiled call: store what the function stored, return its result."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from ..core.buffer import assign, lent_array, rebind, values_of
from ..core.coerce import freeze
from ..core.engine import Node
from ..core.hints import GradientError
from ..core.tensor import Tensor, from_values
from ..ops import Op
from ..ops.structure import astype
from ..symbolic import Expr, constant
from ..symbolic.expr import Untraceable
from .guards import ABSENT, Guards, keys_of
from .purity import is_atom, refuse
from .tracer import Tracer


class NeedsGraph(Exception):
    """The caller may call backward() on the result, so the plain function has to record it."""


class _NoGraph:
    def __iter__(self) -> NoReturn:
        raise GradientError(
            "this tensor came from a compiled step, which keeps no graph. Call backward() inside "
            "the step, use .detach() for the value, or call step.function, the plain function."
        )


_SEALED = Op("jit", np.positive, vjps=None), (), (), None, _NoGraph()


def _sealed(values: Any) -> Tensor:
    result = object.__new__(Tensor)
    Node.__init__(result, freeze(values), *_SEALED)  # type: ignore[arg-type]
    return result


def _leaf(values: Any, requires_grad: bool = False, name: str | None = None) -> Tensor:
    leaf = from_values(freeze(values))
    leaf.requires_grad, leaf.name = requires_grad, name
    return leaf


def map_leaves(f: Callable[[Any], Any], tree: Any) -> Any:
    """Apply f to the tensors, arrays and numbers in a result made of tuples, lists and dicts."""
    if isinstance(tree, Tensor | np.ndarray | np.number | np.bool_ | int | float):
        return f(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(f, x) for key, x in tree.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))([map_leaves(f, x) for x in tree])
    return tree


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(lambda x: found.append(values_of(x)), tree)
    return found


class Effects:
    """Compares the state after a trace with that before. Make it while the stand-ins are in."""

    def __init__(
        self, found: Guards, rebound: set[Tensor], result: Any, args: Any, kwargs: Any
    ) -> None:
        self.found = found
        self.rebound = rebound
        self.outputs: list[Expr] = []
        self.locals: list[str] = []
        self.built: dict[int, tuple[Any, str]] = {}  # holds each object, so its id stays its own
        self.indices: dict[int, tuple[Any, int]] = {}
        self.lines: list[str] = []  # make new objects
        self.commit: list[str] = []  # put them in place
        self.written: list[Tensor] = []
        # The input arrays that it changes in place, and all the arrays that are there already.
        self.overwritten = [x for x, tracer in found.tracers.items() if tracer.expr is not x]
        self.existing = {
            id(lent_array(x)): f"{found.seen[id(x)].local}.data"
            for x in found.tensors
            if lent_array(x) is not None and x not in rebound
        } | {id(s.stand_in): s.local for s in found.seen.values() if type(s.value) is np.ndarray}
        self.can_loop = True
        self.labels: dict[int, str] = {}

        for value in leaves(result):
            self.add_output(value)
        self.results = len(self.outputs)
        self.store_tensors()
        for x in self.overwritten:
            self.commit.append(f"{found.inputs[x]}[...] = {self.output(found.tracers[x])}")
        self.trains = bool(self.commit)
        self.store_places()
        self.result = self.build(result, returned=True)
        self.feedback = dict(self.next_inputs(args, kwargs))
        self.labels |= {
            i: f"new_{x.name}" for x, i in self.feedback.items() if i not in self.labels
        }
        self.labels |= dict.fromkeys(range(self.results), "result")

    def add_output(self, value: Any) -> None:
        self.indices.setdefault(id(value), (value, len(self.outputs)))
        self.outputs.append(value.expr if isinstance(value, Tracer) else constant(value))
        self.locals.append(self.found.identifier("out"))

    def index(self, value: Any) -> int:
        if id(value) not in self.indices:
            self.add_output(value)
        return self.indices[id(value)][1]

    def output(self, value: Any) -> str:
        return self.locals[self.index(value)]

    def store_tensors(self) -> None:
        for x, (values, grad) in self.found.tensors.items():
            local = self.found.seen[id(x)].local
            if x in self.rebound:
                self.written.append(x)
                store = self.found.refer(rebind, "rebind")
                self.commit.append(f"{store}({local}, {self.output(values_of(x))})")
            elif values_of(x) is not values and not _only_copies(values_of(x), values):
                self.written.append(x)
                store = self.found.refer(assign, "assign")
                self.commit.append(f"{store}({local}, {self.output(values_of(x))})")
            if x._grad is not grad:
                self.commit.append(f"{local}._grad = {self.build(x._grad)}")
                if x._grad is not None:
                    self.labels[self.index(x._grad)] = f"{values.expr.name}_grad"

    def store_places(self) -> None:
        for container, before, label in self.found.containers:
            if keys_of(container) != keys_of(before):
                raise refuse(label, "a container that it grows or shrinks; return the new values")
        for place in self.found.places.values():
            now = place.get()
            if now is ABSENT and place.stand_in is not ABSENT:
                raise refuse(place.label, "something that it deletes; set it to None")
            if now is not place.stand_in:
                self.commit.append(f"{place.target} = {self.build(now)}")
                if id(place.holder) in self.found.interchangeable:
                    self.found.guard_distinct(lambda x: id(x) in self.found.interchangeable)

    def build(self, value: Any, returned: bool = False) -> str:
        """Code that makes, from the program's outputs, what `value` stands for."""
        if id(value) in self.existing:
            self.can_loop &= returned
            return self.existing[id(value)]
        if isinstance(value, Tracer | np.ndarray):
            return self.output(value)
        if is_atom(value):
            return self.found.literal(value)
        if id(value) in self.found.seen:
            self.can_loop &= returned  # a loop feeds back values, and cannot move objects about
            return self.found.seen[id(value)].local
        if id(value) not in self.built:
            code, local = self.construct(value, returned), self.found.identifier("new")
            self.lines.append(f"{local} = {code}")
            self.built[id(value)] = value, local
        return self.built[id(value)][1]

    def construct(self, value: Any, returned: bool) -> str:
        refer, kind = self.found.refer, type(value)
        if kind is Tensor and value._grad is None:
            values = self.output(values_of(value))
            if value.is_leaf:
                return f"{refer(_leaf, 'leaf')}({values}, {value.requires_grad}, {value.name!r})"
            if not returned:
                raise Untraceable("it keeps a tensor that has a graph; keep its .detach()")
            if not self.trains:
                raise NeedsGraph
            return f"{refer(_sealed, 'sealed')}({values})"
        if kind is dict and all(map(is_atom, value)):
            items = [f"{self.build(key)}: {self.build(x, returned)}" for key, x in value.items()]
            return f"{{{', '.join(items)}}}"
        if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(kind, "_make")):
            maker = refer(getattr(kind, "_make", kind), kind.__name__)
            return f"{maker}([{', '.join(self.build(x, returned) for x in value)}])"
        what = "tensor with a .grad" if kind is Tensor else kind.__name__
        raise Untraceable(f"it makes a new {what}; return arrays, tensors and numbers")

    def next_inputs(self, args: Any, kwargs: Any) -> Iterator[tuple[Expr, int]]:
        """Load the inputs again from the new state, to see what the next step would get."""
        scope = {"args": args, "kwargs": kwargs}
        for line in self.found.loads:
            # If the state has another build now, the guards will fail and there will be no loop.
            with contextlib.suppress(Exception):
                exec(line, self.found.namespace, scope)
        for expr, local in self.found.inputs.items():
            now = scope.get(local)
            if expr in self.overwritten and now is not self.found.tracers[expr]:
                self.can_loop = False  # the next step would write to another array
            if isinstance(now, Tracer) and now.expr is expr:
                continue
            if _signature(now.expr.value if isinstance(now, Tracer) else now) == _signature(
                expr.value
            ):
                yield expr, self.index(now)


def _signature(value: Any) -> tuple[Any, ...]:
    return type(value), getattr(value, "shape", None), getattr(value, "dtype", None)


def _only_copies(now: Any, before: Tracer) -> bool:
    """Whether `.data` was read, and not written."""
    return isinstance(now, Tracer) and now.expr.op is astype and now.expr.inputs[0] is before.expr
