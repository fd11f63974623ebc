"""The places that code can reach through a function, a class or an instance."""

import dataclasses
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ..nn import Module
from ..ops import Op
from . import purity
from .guards import Guards, Place
from .purity import is_trusted, names_in

# A class written in Python, whose state is all in attributes, is on the heap and can be changed.
_IMMUTABLE, _HEAP = 1 << 8, 1 << 9
_PLAIN_BASES = (object, types.SimpleNamespace, tuple, list, dict)
# Python's own objects, such as loggers, files and queues, are there for their effects.
_STATEFUL = sys.stdlib_module_names - {"collections", "types"}


def is_record(value: Any) -> bool:
    """A bundle of values, such as a batch, that may well be a new object on each call."""
    kind = type(value)
    return kind is types.SimpleNamespace or dataclasses.is_dataclass(kind)


def closure_of(found: Guards, f: types.FunctionType) -> Iterator[Place]:
    for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
        if name != "__class__":  # which is there for super()
            code = f"{found.refer(cell, 'cell')}.cell_contents"
            yield Place(cell, "cell_contents", False, code, code, name)


def of_function(
    found: Guards, f: types.FunctionType, local: str, label: str, names: frozenset[str]
) -> Iterator[Place]:
    """The defaults, attributes and globals of a user's function."""
    found.guard(f"{local}.__code__ is {found.refer(f.__code__, 'code')}")
    own = names_in(f.__code__)
    for name in sorted(own.attributes & purity.UNSAFE_ATTRIBUTES):
        raise purity.refuse(name, "a way to read state by a computed name; write the name out")
    defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(f, name)]
    for name in (*defaults, *sorted(names & vars(f).keys())):
        yield Place.attribute(f, name, local, label)
    found.extensible.append((f, local, label))
    space = found.refer(f.__globals__, "space")
    for name in sorted(own.globals):
        if name not in f.__globals__:
            found.guard(f"{name!r} not in {space}")
        yield Place.item(f.__globals__, name, f"{space}[{name!r}]", name)


def of_module(
    found: Guards, module: types.ModuleType, local: str, label: str, names: frozenset[str]
) -> Iterator[Place]:
    for name in sorted(names & set(dir(module))):
        getattr(module, name, None)  # some load their parts on first use
        yield Place.attribute(module, name, local, label)
    if "__getattr__" in vars(module):
        yield Place.attribute(module, "__getattr__", local, label)
    found.extensible.append((module, local, label))


def of_instance(
    found: Guards, value: Any, local: str, label: str, names: frozenset[str]
) -> Iterator[Place]:
    """The attributes of an instance, and what its classes add."""
    kind = type(value)
    if kind in (Tensor, tuple, list, dict, set) or purity.home(kind) == "contextlib":
        return
    if isinstance(value, np.errstate | np.finfo | types.MemberDescriptorType):
        return
    stateful = purity.home(kind).partition(".")[0] in _STATEFUL and not is_trusted(kind)
    stateful = stateful or purity.is_random(kind) or hasattr(kind, "__next__")
    if stateful or not all(map(_is_open, kind.__mro__)):
        raise purity.unwatchable(value, label)
    if hasattr(kind, "__array__") and not isinstance(value, Tensor):
        raise purity.refuse(label, f"a {kind.__name__}; pass in np.asarray({label})")
    if isinstance(value, Module) and not value._called:
        value._label()  # as its first call would
    names |= _read_by_library(value)
    if "__repr__" in names and is_record(value):  # its text shows every field
        names = names.union(getattr(value, "__dict__", ()))
    yield from of_class(found, kind, label, names)
    slots = {name for base in kind.__mro__ for name in vars(base).get("__slots__", ())}
    for name in sorted(names & slots - set(dir(Tensor) if isinstance(value, Tensor) else ())):
        yield Place.attribute(value, name, local, label)
    if hasattr(value, "__dict__"):
        found.guard(f"len({local}.__dict__) == {len(vars(value))}")
        for name in sorted(names):  # those that it lacks too, since the function may set them
            yield Place.entry(value, name, local, label)


def of_class(found: Guards, kind: type, label: str, names: frozenset[str]) -> Iterator[Place]:
    for base in kind.__mro__:
        if is_trusted(base) or base in _PLAIN_BASES or purity.home(base) == "collections":
            continue
        if not _is_open(base):
            raise purity.refuse(label, f"from the module {base.__module__}; pass in its result")
        if vars(base).keys() & {"__getattr__", "__getattribute__"}:
            raise purity.refuse(label, "an object that computes its attributes; pass them in")
        local, space = found.refer(base, "cls"), found.refer(vars(base), base.__name__)
        found.guard(f"len({space}) == {len(vars(base))}")
        found.extensible.append((base, local, base.__name__))
        for name, member in vars(base).items():
            implicit = name.startswith("__") and isinstance(member, types.FunctionType)
            field = name in getattr(base, "_fields", ())  # of a named tuple
            if (name in names and not field) or (implicit and name not in purity.LIFECYCLE):
                place = Place.attribute(base, name, local, base.__name__)
                place.code = f"{space}[{name!r}]"
                yield place


def _is_open(kind: type) -> bool:
    """Whether all that the class adds to an object can be seen from Python."""
    is_dict = issubclass(kind, dict) and purity.home(kind) == "collections"
    return kind.__flags__ & (_HEAP | _IMMUTABLE) == _HEAP or kind in _PLAIN_BASES or is_dict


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
