"""Write the first half of a compiled call: test what the trace assumed, and load its inputs."""

import collections
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..core.coerce import freeze
from ..symbolic import Expr, Printer, variable
from .allowed import same
from .tracer import Tape, Tracer

MISS = object()  # the answer of a compiled call that does not apply


class Source(NamedTuple):
    """Where a value comes from: an argument, variable, attribute or item."""

    code: str  # reads the real value, in the guards
    label: str  # what the user calls it
    now: Callable[[], Any] | None = None  # reads the copy's present value, if that can be replaced
    is_state: bool = False  # it belongs to an optimizer, and so is sure to vary

    def item(self, container: str, key: Any, key_code: str, label: str) -> "Source":
        """The source of one of this value's items. `container` is this value's name in the code."""
        now = self.now
        return Source(
            f"{container}[{key_code}]", label, now and (lambda: now()[key]), self.is_state
        )


class Guards(Printer):
    """Collects the guards as lines of Python, and the inputs that they load."""

    def __init__(self) -> None:
        super().__init__()
        self.refer(_still_equal, "still_equal")
        for name in "args", "kwargs", "run", "outputs", "entry":
            self.identifier(name)
        self.miss = self.refer(MISS, "MISS")
        self.lines: dict[str, None] = {}  # in order, and each once
        self.tape = Tape()
        self.inputs: dict[Expr, str] = {}  # each input of the program, and its name in the code
        self.tracers: dict[Expr, Tracer] = {}  # the tracer that began as each input
        self.assumed: list[tuple[Source, Any]] = []  # each constant and input, for `repeat`

    def guard(self, condition: str) -> None:
        self.lines[f"if not ({condition}): return {self.miss}"] = None

    def load(self, code: str, label: str) -> str:
        """A local variable that holds what `code` reads."""
        if code.isidentifier():
            return code
        local = self.identifier(label)
        self.lines[f"{local} = {code}"] = None
        return local

    def guard_identity(self, value: object, source: Source) -> str:
        local = self.refer(value, source.label)
        if source.code != local:
            self.guard(f"{source.code} is {local}")
        return local

    def guard_type(self, value: object, source: Source) -> str:
        """For a value whose parts are guarded too, so that another like it will do as well."""
        local = self.load(source.code, source.label)
        self.guard(f"type({local}) is {self.refer(type(value), type(value).__name__)}")
        return local

    def guard_equal(self, value: object, source: Source) -> None:
        self.assumed.append((source, value))
        if value is None or type(value) is bool:
            self.guard(f"{source.code} is {value}")
        else:
            old, code = self.refer(value, "value"), source.code
            self.guard(f"{code} is {old} or still_equal({code}, {old!r}, globals())")

    def guard_distinct(self, objects: Iterable[tuple[object, str]]) -> None:
        """Guard that no two of these, each given with its name, have become one object."""
        by_type = collections.defaultdict(list)
        for value, local in objects:
            by_type[type(value)].append(local)
        for names in by_type.values():
            if len(names) > 6:
                self.guard(f"len({{*map(id, ({', '.join(names)}))}}) == {len(names)}")
            else:  # quicker, for a few
                for i, first in enumerate(names):
                    for second in names[:i]:
                        self.guard(f"{first} is not {second}")

    def input(self, value: Any, source: Source, typed: bool = False) -> Tracer:
        """Make an array or a number an input of the program. `typed` skips the test of its type."""
        local = self.load(source.code, source.label) if typed else self.guard_type(value, source)
        if type(value) is np.ndarray:
            dtype = self.refer(value.dtype, value.dtype.name)
            self.guard(f"{local}.shape == {value.shape}")
            self.guard(f"{local}.dtype is {dtype} or {local}.dtype == {dtype}")  # `is` is quicker
        tracer = self.new_input(value, local, source.label)
        self.assumed.append((source, tracer.expr))
        return tracer

    def new_input(self, value: Any, local: str, label: str) -> Tracer:
        expr = variable(label, freeze(value.view()) if type(value) is np.ndarray else value)
        self.inputs[expr], self.tracers[expr] = local, Tracer(expr, self.tape)
        return self.tracers[expr]

    def define(self, body: list[str]) -> Callable[..., Any]:
        source = "\n    ".join(["def entry(run, args, kwargs):", *body])
        exec(compile(source, "<jit guards>", "exec"), self.namespace)
        entry: Callable[..., Any] = self.namespace.pop("entry")
        return entry


def _still_equal(value: object, name: str, constants: dict[str, Any]) -> bool:
    """Whether `value` acts as a constant does. If so it takes its place, as `is` is quicker."""
    if equal := same(value, constants[name]):
        constants[name] = value
    return equal
