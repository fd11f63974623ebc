"""Find all the state that a function can reach, before running it.

The survey follows the names in the function's code from its arguments, closure, globals and
defaults, through helpers and objects. What it finds is of two kinds. Arrays, and numbers that are
known to vary, become inputs of the program. Everything else is assumed to stay as it is, and gets a
guard that checks so on each call.
"""

import builtins
import functools
import importlib
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.storage import recording, values_of
from ..core.tensor import Tensor
from ..nn import Module
from ..ops import TABLE, Op
from ..optim import Optimizer
from . import purity
from .guards import ABSENT, Guards, Place
from .purity import is_atom, is_trusted, names_in

MAX_VALUES = 50_000
_HEAP_TYPE = 1 << 9  # the flag of a class written in Python, whose state is all in attributes
_PLAIN_BASES = (object, types.SimpleNamespace, tuple, list, dict)


class Survey(Guards):
    """`visit` guards a value, and returns what should stand in for it during the trace."""

    def __init__(self, attributes: frozenset[str], varies: Callable[[str, Any], bool]) -> None:
        super().__init__()
        self.attributes = attributes  # the names to follow
        self.used: set[str] = set()  # those in the code found; if there are more, survey again
        self.varies = varies
        self.ops: list[Op] = []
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
        self.guard_distinct(Tensor)
        return function, args, kwargs

    def visit(self, value: Any, code: str, label: str, state: bool = False) -> Any:
        """`code` reads the value at run time, and `label` is what the user calls it."""
        self.count += 1
        if self.count > MAX_VALUES:
            raise purity.refuse(label, f"one of over {MAX_VALUES:,} Python values; use arrays")
        kind = type(value)
        if kind in (int, float) or isinstance(value, np.integer | np.floating):
            if state or self.varies(label, value):
                return self.input(value, code, label)
        elif kind is np.ndarray and value.dtype.kind in "fiub":
            return self.input(value, code, label, private=state)
        if is_atom(value):
            return self.guard_equal(value, code)
        if id(value) in self.seen:
            self.guard(f"{code} is {self.seen[id(value)].local}")
            return self.seen[id(value)].stand_in
        if isinstance(value, Tensor):
            return self.tensor(value, code, label)
        if isinstance(value, tuple | list | dict):
            return self.container(value, code, label, state)
        if kind is types.MethodType:  # a new object each time, so look at its parts
            local = self.guard_type(value, code, label)
            self.visit(value.__func__, f"{local}.__func__", label)
            stand_in = kind(value.__func__, self.visit(value.__self__, f"{local}.__self__", "self"))
        else:
            stand_in = self.fixed(value, self.guard_identity(value, code, label), label)
        self.seen[id(value)].stand_in = stand_in
        return stand_in

    def follow(self, place: Place, state: bool = False) -> None:
        if self.places.setdefault((id(place.holder), place.key), place) is not place:
            return
        place.original = place.get()
        if place.original is not ABSENT:
            place.stand_in = self.visit(place.original, place.code, place.label, state)

    def tensor(self, x: Tensor, code: str, label: str) -> Tensor:
        local = self.guard_type(x, code, label)
        self.guard(f"{local}._requires_grad is {x.requires_grad}")
        self.guard(f"({local}.op is None) is {x.is_leaf}")
        if self.attributes & {"name", "label"}:
            self.guard_equal(x.label, f"{local}.label")
        label = x.label or label
        values = f"({local}.out if {local}._lent is None else {local}._lent)"
        tracer = self.input(values_of(x), values, label, private=True)
        grad = None
        self.guard(f"({local}._grad is None) is {x._grad is None}")
        if x._grad is not None:
            grad = self.input(x._grad, f"{local}._grad", f"{label}_grad", True, lazy=True)
        self.tensors[x] = tracer, grad
        self.members(x, local, label)
        return x

    def container(self, value: Any, code: str, label: str, state: bool) -> Any:
        local = self.guard_type(value, code, label)
        self.members(value, local, label)
        if isinstance(value, dict) and not state:
            if not all(is_atom(key) for key in value):
                raise purity.refuse(label, "a dict whose keys can change; use strings or numbers")
            self.guard(f"[*{local}] == {self.refer(list(value), 'keys')}")
        else:
            self.guard(f"len({local}) == {len(value)}")
        if isinstance(value, tuple):  # it cannot hold stand-ins, so a new one stands in for it
            items = [
                self.visit(x, f"{local}[{i}]", f"{label}[{i}]", state) for i, x in enumerate(value)
            ]
            self.seen[id(value)].stand_in = stand_in = tuple.__new__(type(value), items)
            return stand_in
        self.containers.append((value, value.copy(), label))
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            place = Place.item(value, key, f"{local}[{self.literal(key)}]", f"{label}[{key!r}]")
            self.follow(place, state)
        return value

    def fixed(self, value: Any, local: str, label: str) -> Any:
        """Look inside an object that must stay the same object."""
        if isinstance(value, np.ufunc) or (isinstance(value, Op) and value in TABLE.values()):
            return value
        if isinstance(value, types.FunctionType):
            self.python_function(value, local, label)
        elif isinstance(value, functools.partial):
            func, args, keywords = value.func, value.args, value.keywords
            func = self.visit(func, f"{local}.func", label)
            args = self.visit(args, f"{local}.args", f"{label}.args")
            self.visit(keywords, f"{local}.keywords", f"{label}.keywords")
            return lambda *more, **named: func(*args, *more, **{**keywords, **named})
        elif isinstance(value, staticmethod | classmethod | property):
            for name in ("fget", "fset") if isinstance(value, property) else ("__func__",):
                self.visit(getattr(value, name), f"{local}.{name}", label)
        elif isinstance(value, types.ModuleType | type) and is_trusted(value):
            purity.check_trusted(value, label, self.attributes)
        elif isinstance(value, types.ModuleType):
            for name in sorted(self.attributes & vars(value).keys()):
                self.follow(Place.attribute(value, name, local, label))
        elif isinstance(value, type):
            self.methods(value, label, self.attributes | {"__init__", "__post_init__"})
        elif purity.is_trusted_routine(value):
            purity.check_trusted(value, label, self.attributes)
        else:
            self.members(value, local, label)
        return value

    def python_function(self, f: types.FunctionType, local: str, label: str) -> None:
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            if name != "__class__":  # which is there for super()
                code = f"{self.refer(cell, 'cell')}.cell_contents"
                self.follow(Place(cell, "cell_contents", False, code, code, name))
        if is_trusted(f):
            purity.check_trusted(f, label, self.attributes)
            return
        self.guard(f"{local}.__code__ is {self.refer(f.__code__, 'code')}")
        names = names_in(f.__code__)
        self.used |= names.attributes
        for name in sorted(names.attributes & purity.UNSAFE_ATTRIBUTES):
            raise purity.refuse(name, "a way to read state by a computed name; write the name out")
        defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(f, name)]
        for name in (*defaults, *sorted(self.attributes & vars(f).keys())):
            self.follow(Place.attribute(f, name, local, label))
        space = self.refer(f.__globals__, "space")
        for name in sorted(names.globals):
            if name not in f.__globals__:
                self.guard(f"{name!r} not in {space}")
                purity.check_trusted(vars(builtins).get(name), name, self.attributes)
            self.follow(Place.item(f.__globals__, name, f"{space}[{name!r}]", name))
        for name in sorted(names.imports):
            for module in map(importlib.import_module, {name, name.partition(".")[0]}):
                self.visit(module, self.refer(module, "module"), module.__name__)

    def members(self, value: Any, local: str, label: str) -> None:
        """The attributes of an instance, and what its classes add."""
        kind = type(value)
        if kind in (Tensor, tuple, list, dict) or purity.home(kind) == "contextlib":
            return
        if isinstance(value, np.errstate | np.finfo | types.MemberDescriptorType):
            return
        if not all(c.__flags__ & _HEAP_TYPE or c in _PLAIN_BASES for c in kind.__mro__):
            raise purity.unwatchable(value, label)
        if hasattr(kind, "__next__") or "random" in purity.home(kind):
            raise purity.unwatchable(value, label)
        if isinstance(value, Module) and not value._called:
            value._label()  # as its first call would
        names = self.attributes | _read_by_library(value)
        self.methods(kind, label, names)
        slots = {name for base in kind.__mro__ for name in vars(base).get("__slots__", ())}
        for name in sorted(names & slots - set(dir(Tensor) if isinstance(value, Tensor) else ())):
            self.follow(Place.attribute(value, name, local, label))
        if hasattr(value, "__dict__"):
            self.guard(f"len({local}.__dict__) == {len(vars(value))}")
            for name in sorted(names):  # those that it lacks too, since the function may set them
                state = isinstance(value, Optimizer) and name in ("state", "_lr")
                code = f"{local}.{name}"
                self.follow(Place.item(vars(value), name, code, f"{label}.{name}"), state)
        if isinstance(value, Op):
            self.ops.append(value)

    def methods(self, kind: type, label: str, names: frozenset[str]) -> None:
        for base in kind.__mro__:
            if is_trusted(base) or base in _PLAIN_BASES:
                continue
            if not base.__flags__ & _HEAP_TYPE:
                raise purity.refuse(label, f"from the module {base.__module__}; pass in its result")
            if vars(base).keys() & {"__getattr__", "__getattribute__"}:
                raise purity.refuse(label, "an object that computes its attributes; pass them in")
            space = self.refer(vars(base), base.__name__)
            self.guard(f"len({space}) == {len(vars(base))}")
            for name, member in vars(base).items():
                implicit = name.startswith("__") and isinstance(member, types.FunctionType)
                field = purity.home(type(member)) == "collections"  # of a named tuple
                if (name in names and not field) or (implicit and name not in purity.LIFECYCLE):
                    place = Place.attribute(base, name, self.refer(base, "cls"), base.__name__)
                    place.code = f"{space}[{name!r}]"
                    self.follow(place)


def _read_by_library(value: Any) -> set[str]:
    """The attributes that our own classes read: `forward`, `weight`, `betas` and so on."""
    if purity.home(type(value)).startswith(__package__):
        return {"function"}  # a compiled function inside another is traced through
    names = {"vjps"} if isinstance(value, Op) else set()
    for base in type(value).__mro__:
        if purity.home(base).startswith("tinygrad_edu."):
            for name, member in vars(base).items():
                method = member.fget if isinstance(member, property) else member
                if isinstance(method, types.FunctionType) and name not in purity.LIFECYCLE:
                    names |= names_in(method.__code__).attributes
    if isinstance(value, Module):  # parameters() reaches these without naming them
        leaves = (path for path, x in value._members() if isinstance(x, Module) or x.is_leaf)
        names |= {path.partition(".")[0] for path in leaves} & vars(value).keys()
    return {name for name in names if name.isidentifier()}


def survey(root: Any, varies: Callable[[str, Any], bool]) -> tuple[Survey, Any]:
    """The survey of (function, args, kwargs), and the stand-in for that triple."""
    attributes: frozenset[str] = frozenset()
    while True:
        found = Survey(attributes, varies)
        stand_in = found.call(*root)
        if found.used <= attributes:
            return found, stand_in
        attributes |= found.used
