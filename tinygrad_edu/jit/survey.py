"""Find all the state that a function can reach, before running it.

The survey follows the names in the function's code from its arguments, closure, globals and
defaults, through helpers and objects. What it finds is of three kinds. Arrays, and numbers that are
known to vary, become inputs of the program. What no guard can watch becomes a trap. Everything else
is assumed to stay as it is, and gets a guard that checks so on each call.
"""

import builtins
import contextlib
import functools
import importlib
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import nn, optim
from ..core.buffer import values_of
from ..core.modes import recording
from ..core.tensor import Tensor
from ..ops import TABLE, Op
from ..optim import Optimizer
from . import purity, reach
from .guards import ABSENT, Guards, Place, Seen
from .purity import JitError, is_atom, is_trusted, names_in
from .stand_ins import Trap, trusted_stand_in

MAX_VALUES = 50_000
MAX_TRAPS = 16  # any more, and the function has surely wandered into some other library


class _Refused(Exception):
    """Holds a value that cannot be guarded, and the JitError that says why."""


class Survey(Guards):
    """`visit` guards a value, and returns what should stand in for it during the trace."""

    def __init__(
        self,
        attributes: frozenset[str],
        traps: dict[int, JitError],
        varies: Callable[[str, Any], bool],
    ) -> None:
        super().__init__()
        self.attributes = attributes  # the names to follow
        self.traps = traps
        self.varies = varies
        self.user_code: set[types.CodeType] = set()
        self.ops: list[Op] = []
        self.path: list[str] = []  # the labels that led to the value at hand
        self.count = 0

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Survey a call, and return the stand-ins for its three parts."""
        self.guard(f"{self.refer(recording.get, 'recording')}() is {recording.get()}")
        self.guard(f"len(args) == {len(args)}")
        code = getattr(function, "__code__", None)
        names = code.co_varnames[: code.co_argcount] if code else ()
        labels = [names[i] if i < len(names) else f"arg{i}" for i in range(len(args))]
        args = tuple(self.visit(x, f"args[{i}]", labels[i]) for i, x in enumerate(args))
        if kwargs:
            self.visit(kwargs, "kwargs", "kwargs")
        else:
            self.guard("not kwargs")
        label = getattr(function, "__name__", "function")
        function = self.visit(function, self.refer(function, label), label)
        self.guard_distinct(lambda x: isinstance(x, Tensor), "{}")
        if any("IS_OP" in names_in(code).opcodes for code in self.user_code):
            self.guard_distinct(lambda x: id(x) in self.interchangeable or type(x) is np.ndarray)
        stored = {
            name for code in self.user_code for name in names_in(code).stored if name[:2] != "__"
        }
        for holder, local, label in list(self.extensible):
            missing = sorted(stored - vars(holder).keys())
            self.follow(Place.attribute(holder, name, local, label) for name in missing)
        self.shadow(vars(optim), "float")  # which `opt.lr = ...` calls
        self.shadow(vars(nn.layers), "np")  # from which a new layer draws its weights
        return function, args, kwargs

    def visit(self, value: Any, code: str, label: str, state: bool = False) -> Any:
        """`code` reads the value at run time, and `label` is what the user calls it.

        `state` says that it belongs to an optimizer, and so is sure to vary.
        """
        self.count += 1
        if self.count > MAX_VALUES:
            raise purity.refuse(label, f"one of over {MAX_VALUES:,} Python values; use arrays")
        kind = type(value)
        is_number = kind in (int, float) or isinstance(value, np.integer | np.floating)
        if is_number and (state or self.varies(label, value)):
            return self.input(value, code, label)
        if is_atom(value):
            return self.guard_equal(value, code)
        if id(value) in self.seen:
            self.guard(f"{code} is {self.seen[id(value)].local}")
            return self.seen[id(value)].stand_in
        if kind is np.ndarray and value.dtype.kind in "fiub":
            tracer = self.input(value, code, label, private=state)
            self.seen[id(value)] = Seen(value, self.inputs[tracer.expr], tracer)
            return tracer
        self.path.append(label)
        try:
            stand_in = self.look_inside(value, code, label, state)
        except JitError as error:
            way = dict.fromkeys(self.path[:4])
            reached = f" (reached by {' > '.join(way)})" if len(way) > 2 else ""
            raise _Refused(value, JitError(f"{error}{reached}")) from None
        self.path.pop()
        self.seen[id(value)].stand_in = stand_in
        return stand_in

    def look_inside(self, value: Any, code: str, label: str, state: bool) -> Any:
        if id(value) in self.traps:
            self.guard_identity(value, code, label)
            return Trap(type(value), self.traps[id(value)])
        if isinstance(value, Tensor):
            return self.tensor(value, code, label)
        if isinstance(value, tuple | list | dict | set):
            return self.container(value, code, label, state)
        if type(value) is types.MethodType:  # a new object each time, so look at its parts
            local = self.guard_type(value, code, label)
            function = self.visit(value.__func__, f"{local}.__func__", label)
            owner = self.visit(value.__self__, f"{local}.__self__", "self")
            return types.MethodType(function, owner)
        if reach.is_record(value):
            self.interchangeable |= {id(value), id(getattr(value, "__dict__", value))}
            self.members(value, self.guard_type(value, code, label), label)
            return value
        return self.fixed(value, self.guard_identity(value, code, label), label)

    def follow(self, places: Iterable[Place], state: bool = False) -> None:
        for place in places:
            if self.places.setdefault((id(place.holder), place.key), place) is place:
                place.original = place.get()
                if place.original is not ABSENT:
                    place.stand_in = self.visit(place.original, place.code, place.label, state)

    def members(self, value: Any, local: str, label: str) -> None:
        if isinstance(value, Optimizer) and value.state:  # reading it separates what was joined
            self.guard(f"{local}.state")
        for place in reach.of_instance(self, value, local, label, self.attributes):
            self.follow([place], isinstance(value, Optimizer) and place.key in ("_state", "_lr"))
        if isinstance(value, Op):
            self.ops.append(value)

    def tensor(self, x: Tensor, code: str, label: str) -> Tensor:
        local = self.guard_type(x, code, label)
        self.guard(f"{local}._requires_grad is {x.requires_grad}")
        self.guard(f"{local}.op {'is' if x.is_leaf else 'is not'} None")
        if self.attributes & {"name", "label"}:
            self.guard_equal(x.label, f"{local}.label")
        label = x.label or label
        values = f"{self.refer(values_of, 'values_of')}({local})"
        tracer = self.input(values_of(x), values, label, private=True)
        tracer.shared = True  # a graph may hold it
        grad = None
        self.guard(f"{local}._grad {'is' if x._grad is None else 'is not'} None")
        if x._grad is not None:
            grad = self.input(x._grad, f"{local}._grad", f"{label}_grad", True, lazy=True)
        self.tensors[x] = tracer, grad
        self.members(x, local, label)
        return x

    def container(self, value: Any, code: str, label: str, state: bool) -> Any:
        local = self.guard_type(value, code, label)
        self.members(value, local, label)
        if isinstance(value, dict | set) and not all(map(is_atom, value)):
            self.guard(f"[*map(id, {local})] == {[*map(id, value)]}")
            for key in value:  # such as the tensors in `velocity[p]`
                if type(self.visit(key, self.refer(key, "key"), f"a key of {label}")) is Trap:
                    raise purity.unwatchable(key, f"a key of {label}")
        elif isinstance(value, dict | set) and not state:
            self.guard(f"[*{local}] == {self.refer(list(value), 'keys')}")
        else:
            self.guard(f"len({local}) == {len(value)}")
        if isinstance(value, tuple):  # it cannot hold stand-ins, so a new one stands in for it
            items = [
                self.visit(x, f"{local}[{i}]", f"{label}[{i}]", state) for i, x in enumerate(value)
            ]
            return tuple.__new__(type(value), items)
        self.containers.append((value, value.copy(), label))
        if not state:
            self.interchangeable.add(id(value))
        keys = range(len(value)) if isinstance(value, list) else list(value)
        for i, key in enumerate(() if isinstance(value, set) else keys):
            name = f"{label}[{key if is_atom(key) else i!r}]"
            self.follow([Place.item(value, key, f"{local}[{self.literal(key)}]", name)], state)
        return value

    def fixed(self, value: Any, local: str, label: str) -> Any:
        """Look inside an object that must stay the same object."""
        if isinstance(value, np.ufunc) or (isinstance(value, Op) and value in TABLE.values()):
            return value
        if isinstance(value, types.FunctionType):
            self.follow(reach.closure_of(self, value))
        if purity.is_library_code(value):
            return trusted_stand_in(value, label, self.tape)
        if isinstance(value, types.FunctionType):
            self.python_function(value, local, label)
        elif isinstance(value, functools.partial):
            func = self.visit(value.func, f"{local}.func", label)
            args = self.visit(value.args, f"{local}.args", f"{label}.args")
            keywords = self.visit(value.keywords, f"{local}.keywords", f"{label}.keywords")
            return lambda *more, **named: func(*args, *more, **{**keywords, **named})
        elif isinstance(value, staticmethod | classmethod | property):
            names = ("fget", "fset") if isinstance(value, property) else ("__func__",)
            parts = [self.visit(getattr(value, n), f"{local}.{n}", label) for n in names]
            return type(value)(*parts)
        elif isinstance(value, types.ModuleType):
            self.follow(reach.of_module(self, value, local, label, self.attributes))
        elif isinstance(value, type):
            constructor = {"__init__", "__post_init__"}
            self.follow(reach.of_class(self, value, label, self.attributes | constructor))
        else:
            self.members(value, local, label)
        return value

    def python_function(self, f: types.FunctionType, local: str, label: str) -> None:
        self.user_code.add(f.__code__)
        self.follow(reach.of_function(self, f, local, label, self.attributes))
        names = names_in(f.__code__)
        for name in sorted(names.globals - f.__globals__.keys()):
            self.shadow(f.__globals__, name)
        for name in sorted(names.imports):
            with contextlib.suppress(ImportError):  # the function will raise it, if it gets there
                self.imported(importlib.import_module(name, f.__globals__.get("__package__")))
                if not name.startswith("."):  # `import a.b` gives a
                    self.imported(importlib.import_module(name.partition(".")[0]))

    def imported(self, module: types.ModuleType) -> None:
        if is_trusted(module):  # an import inside a function gets the real thing, and no trap
            purity.check_trusted(module, module.__name__, self.attributes)
        self.visit(module, self.refer(module, "module"), module.__name__)

    def shadow(self, space: dict[str, Any], name: str) -> None:
        """Put a stand-in for a builtin or a library among some module's globals."""
        value = space.get(name, vars(builtins).get(name))
        if (stand_in := trusted_stand_in(value, name, self.tape)) is not value:
            place = Place.item(space, name, f"{self.refer(space, 'space')}[{name!r}]", name)
            place.original, place.stand_in = place.get(), stand_in
            self.places[id(space), name] = place


def survey(root: Any, varies: Callable[[str, Any], bool]) -> tuple[Survey, Any]:
    """The survey of (function, args, kwargs), and the stand-in for that triple.

    It starts again whenever it finds something to refuse, or code that uses more attributes.
    """
    attributes: frozenset[str] = frozenset()
    traps: dict[int, JitError] = {}
    while True:
        found = Survey(attributes, traps, varies)
        try:
            stand_in = found.call(*root)
        except _Refused as refused:
            value, error = refused.args
            traps[id(value)] = error
            if found.count > MAX_VALUES:
                raise error from None
            if len(traps) > MAX_TRAPS:
                raise next(iter(traps.values())) from None
            continue
        used = attributes.union(*(names_in(code).attributes for code in found.user_code))
        if used == attributes:
            return found, stand_in
        attributes = used
