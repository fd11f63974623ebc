"""Write the first half of a compiled call: test what the trace assumed, and load its inputs."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.coerce import freeze
from ..core.tensor import Tensor
from ..symbolic import Expr, Printer, variable
from .purity import same
from .tracer import Tape, Tracer

ABSENT = object()  # what an unset variable or attribute holds
MISS = object()  # the answer of a compiled call that does not apply


@dataclass
class Place:
    """A variable, attribute or item: somewhere that a function can read, and perhaps write."""

    holder: Any
    key: Any
    is_item: bool
    code: str  # reads it at run time
    target: str  # writes it at run time
    label: str
    original: Any = ABSENT
    stand_in: Any = ABSENT

    @classmethod
    def item(cls, holder: Any, key: Any, code: str, label: str) -> "Place":
        return cls(holder, key, True, code, code, label)

    @classmethod
    def attribute(cls, holder: Any, name: str, local: str, label: str) -> "Place":
        return cls(holder, name, False, f"{local}.{name}", f"{local}.{name}", f"{label}.{name}")

    @classmethod
    def entry(cls, instance: Any, name: str, local: str, label: str) -> "Place":
        """An attribute in an instance's own dict. Writing there runs no setter a second time."""
        target = f"{local}.__dict__[{name!r}]"
        return cls(vars(instance), name, True, f"{local}.{name}", target, f"{label}.{name}")

    def get(self) -> Any:
        try:
            if self.is_item:
                return self.holder[self.key]
            if isinstance(self.holder, type):
                return vars(self.holder)[self.key]
            return object.__getattribute__(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return ABSENT

    def put(self, value: Any) -> None:
        """Set it without running any of the user's code."""
        if self.get() is value:
            return
        owner = type if isinstance(self.holder, type) else object
        write: Any = operator.setitem if self.is_item else owner.__setattr__
        delete: Any = operator.delitem if self.is_item else owner.__delattr__
        if value is ABSENT:
            delete(self.holder, self.key)
        else:
            write(self.holder, self.key, value)


def keys_of(container: Any) -> Any:
    """Something that changes when a list, dict or set grows or shrinks."""
    if isinstance(container, list):
        return len(container)
    return (list if isinstance(container, dict) else set)(map(id, container))


@dataclass
class Seen:
    value: Any
    local: str  # its name in the generated code
    stand_in: Any


class Guards(Printer):
    """Collects the guards as lines of Python, and the state that they are about."""

    def __init__(self) -> None:
        super().__init__()
        for name in "args", "kwargs", "run", "outputs", "entry":
            self.identifier(name)
        self.miss = self.refer(MISS, "MISS")
        self.lines: dict[str, None] = {}  # in order, and each once
        self.loads: list[str] = []  # those of the lines that assign
        self.lazy: dict[Expr, list[str]] = {}  # lines that are needed only if the input is used
        self.inputs: dict[Expr, str] = {}
        self.exposed: dict[str, Any] = {}  # input arrays that could be some tensor's .data
        self.tracers: dict[Expr, Tracer] = {}  # each input's, which the function may write to
        self.tape = Tape(self.state, self.is_surveyed)
        self.seen: dict[int, Seen] = {}
        self.places: dict[tuple[int, Any], Place] = {}
        self.extensible: list[tuple[Any, str, str]] = []  # what may get new attributes
        self.interchangeable: set[int] = set()  # what can change, and is guarded only by build
        self.containers: list[tuple[Any, Any, str]] = []  # each with a copy and a label
        self.tensors: dict[Tensor, tuple[Tracer, Tracer | None]] = {}  # values and gradient

    def unless(self, condition: str) -> str:
        return f"if not ({condition}): return {self.miss}"

    def guard(self, condition: str) -> None:
        self.lines[self.unless(condition)] = None

    def load(self, code: str, label: str) -> str:
        local = self.identifier(label)
        self.lines[f"{local} = {code}"] = None
        self.loads.append(f"{local} = {code}")
        return local

    def guard_equal(self, value: Any, code: str) -> Any:
        old = self.refer(value, "value")
        self.guard(f"{code} is {old} or {self.refer(same, 'same')}({code}, {old})")
        return value

    def guard_identity(self, value: Any, code: str, label: str) -> str:
        local = self.refer(value, label)
        self.guard(f"{code} is {local}")
        self.seen[id(value)] = Seen(value, local, value)
        return local

    def guard_type(self, value: Any, code: str, label: str) -> str:
        """For tensors and containers, where another of the same build will do as well."""
        local = self.load(code, label)
        self.guard(f"type({local}) is {self.refer(type(value), type(value).__name__)}")
        self.seen[id(value)] = Seen(value, local, value)
        return local

    def input(
        self, value: Any, code: str, label: str, private: bool = False, lazy: bool = False
    ) -> Tracer:
        """Make an array or a number an input of the program."""
        local = self.identifier(label)
        condition = f"type({local}) is {self.refer(type(value), type(value).__name__)}"
        if type(value) is np.ndarray:
            dtype = self.refer(value.dtype, value.dtype.name)
            condition += f" and {local}.shape == {value.shape}"
            condition += (
                f" and ({local}.dtype is {dtype} or {local}.dtype == {dtype})"  # quick first
            )
            if not private:
                self.exposed[local] = value
            value = freeze(value.view())
        expr = variable(label, value)
        self.inputs[expr] = local
        self.loads.append(f"{local} = {code}")
        lines = [self.loads[-1], self.unless(condition)]
        if lazy:
            self.lazy[expr] = lines
        else:
            self.lines.update(dict.fromkeys(lines))
        self.tracers[expr] = Tracer(expr, self.tape)
        return self.tracers[expr]

    def guard_distinct(self, among: Callable[[Any], bool], key: str = "id({})") -> None:
        """What were different objects must be so again. That the same are the same is guarded."""
        items = [key.format(s.local) for s in self.seen.values() if among(s.value)]
        if len(items) > 1:
            self.guard(f"len({{{', '.join(items)}}}) == {len(items)}")

    def state(self) -> list[Any]:
        """Objects of which one or another is replaced whenever the surveyed state changes."""
        keys = [key for container, _, _ in self.containers for key in container]
        arrays = [tracer.expr for tracer in self.tracers.values()]
        return [*(place.get() for place in self.places.values()), *arrays, *keys]

    def is_surveyed(self, stand_in: Any) -> bool:
        return any(seen.stand_in is stand_in for seen in self.seen.values())

    def define(self, body: list[str]) -> Callable[..., Any]:
        source = "\n    ".join(["def entry(run, args, kwargs):", *body])
        exec(compile(source, "<jit guards>", "exec"), self.namespace)
        entry: Callable[..., Any] = self.namespace.pop("entry")
        return entry
