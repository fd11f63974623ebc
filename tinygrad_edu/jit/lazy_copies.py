"""Copies of namespaces, objects, classes and tensors, whose parts are copied as they are read.

So the guards cover exactly what the function read, and what it never read may be anything.
"""

from __future__ import annotations

import abc
import argparse
import builtins
import contextlib
import functools
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core import buffer
from ..core.engine import Node
from ..core.origin import in_a_call
from ..core.tensor import Tensor
from ..nn import Module
from ..optim import Optimizer
from ..symbolic.expr import Untraceable
from .allowed import is_engine, is_users
from .guards import Source
from .tracer import index

if TYPE_CHECKING:
    from .capture import Capture


class Holder(NamedTuple):
    """Something that the function may store values in. What differs afterwards was stored."""

    label: str
    before: Mapping[Any, Any]
    after: Callable[[], Mapping[Any, Any]]
    store: Callable[[Any, str], str | None]  # the line that stores at a key, if that is possible


class Namespace(dict[str, Any]):
    """The copy of a module's globals, or of an object's attributes."""

    def __init__(self, capture: Capture, real: dict[str, Any], local: str, prefix: str) -> None:
        self.capture, self.real, self.local, self.prefix = capture, real, local, prefix
        self.before: dict[str, Any] = {}
        self.state_names: tuple[str, ...] = ()
        self.store: Callable[[str, str], str | None] = lambda name, x: f"{local}[{name!r}] = {x}"
        capture.namespaces.append(self)
        capture.holders.append(
            Holder(prefix, self.before, lambda: dict(dict.items(self)), lambda *x: self.store(*x))
        )

    def preset(self, name: str, value: Any) -> None:
        self[name] = self.before[name] = value

    def __contains__(self, name: Any) -> bool:
        """Whether the name is set. Asking is what copies it, or guards that it is missing."""
        if dict.__contains__(self, name):
            return True
        if name not in self.real:
            self.capture.guard(f"{name!r} not in {self.local}")
            return False
        now = functools.partial(dict.get, self, name)
        source = Source(
            f"{self.local}[{name!r}]", self.prefix + name, now, name in self.state_names
        )
        self.preset(name, self.capture.copy(self.real[name], source))
        return True

    def __missing__(self, name: str) -> Any:
        if name in self:
            return dict.__getitem__(self, name)
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (which would recur)

    def __iter__(self) -> Iterator[str]:
        self.capture.guard(f"[*{self.local}] == {self.capture.refer([*self.real], 'names')}")
        return iter([name for name in {**self.real, **dict(dict.items(self))} if name in self])

    def keys(self) -> Any:
        return dict.fromkeys([*iter(self)]).keys()

    def items(self) -> Any:
        return {name: self[name] for name in self}.items()

    def values(self) -> Any:
        return [self[name] for name in self]

    def __len__(self) -> int:
        return len(self.keys())


class Globals(Namespace):
    """A function's globals, behind which lie the builtins."""

    def __init__(self, capture: Capture, real: dict[str, Any], prefix: str) -> None:
        super().__init__(capture, real, capture.refer(real, "space"), prefix)
        self.preset("__name__", real.get("__name__"))
        self.preset("__builtins__", {"__import__": self._import})

    def __missing__(self, name: str) -> Any:
        if name in self:
            return dict.__getitem__(self, name)
        code = f"{self.capture.refer(vars(builtins), 'builtins')}[{name!r}]"
        return self.capture.copy(vars(builtins)[name], Source(code, name))

    def _import(self, name: str, _: Any, __: Any, names: Any = (), level: int = 0) -> Any:
        module = __import__(name, self.real, None, names, level)
        if names == []:  # this comes from C code; an import statement passes None or a tuple
            return module
        code = f"{self.capture.refer(sys.modules, 'modules')}[{module.__name__!r}]"
        return self.capture.copy(module, Source(code, module.__name__))


class ModuleCopy:
    """Stands for a Python module. Its attributes are its functions' globals."""

    def __init__(self, module: types.ModuleType, space: Namespace, label: str) -> None:
        vars(self).update(parts=(module, space, label))

    __class__ = property(lambda self: types.ModuleType)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__") and name != "__name__":
            return object.__getattribute__(self, name)
        module, space, label = vars(self)["parts"]
        if not is_users(module):
            getattr(module, name)  # a library may load its parts on first use
        prefix, space.prefix = space.prefix, f"{label}."
        found, space.prefix = name in space, prefix
        if not found:
            raise Untraceable(f"it uses `{label}.{name}`, which the module computes or lacks")
        return space[name]

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)["parts"][1][name] = value


# Objects and their classes


class ClassCopy(type):
    """The copy of a class. It has the copies of its bases, and the real one if that is ours."""

    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(_original(value.__class__), _original(cls))


def _original(kind: type) -> type:
    original: type = vars(kind).get("_jit_original", kind)
    return original


class ObjectCopy:
    """The base of every class's copy."""

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("__"):
            _ = name in object.__getattribute__(self, "__dict__")  # which copies it
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        raise Untraceable("it makes text of an object's address")


class _Attributes:
    """SimpleNamespace, written in Python so that it can be copied as any other class is."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, type(self)) and dict(vars(self)) == dict(vars(other))


class Member:
    """An attribute of a class's copy, which is copied when it is first looked up."""

    def __init__(self, capture: Capture, kind: type, name: str) -> None:
        self.capture, self.kind, self.name = capture, kind, name

    @functools.cached_property
    def value(self) -> Any:
        capture, kind, name = self.capture, self.kind, self.name
        label, copy = f"{kind.__name__}.{name}", capture.classes[kind]
        if name in ("__getattr__", "__exit__") and not is_engine(kind):  # both can catch an error
            raise capture.remember(Untraceable(f"it uses `{label}`"))
        code = f"{capture.refer(_space(kind), kind.__name__)}[{name!r}]"
        now = lambda: self.value if vars(copy)[name] is self else vars(copy)[name]  # noqa: E731
        return capture.copy(vars(kind)[name], Source(code, label, now))

    def __get__(self, instance: Any, owner: type) -> Any:
        mro = _original(owner).__mro__
        for below in mro[: mro.index(self.kind)]:  # a subclass could come to override it
            if self.name not in vars(below):
                space = self.capture.refer(_space(below), below.__name__)
                self.capture.guard(f"{self.name!r} not in {space}")
        if self.kind is Module and self.name == "__call__" and instance is not None:
            self.capture.note_call(instance)
        if self.kind is Module and self.name == "__setattr__" and not in_a_call():
            self.capture.sets_module_state = True
        bind = getattr(type(self.value), "__get__", None)
        return bind(self.value, instance, owner) if bind else self.value


class DataMember(Member):
    """A member that also handles assignment, as a property does."""

    def __set__(self, instance: Any, value: Any) -> None:
        type(self.value).__set__(self.value, instance, value)


@functools.lru_cache(maxsize=1024)
def _space(kind: type) -> Mapping[str, Any]:
    """A live view of a class's own attributes; the same object each time."""
    return vars(kind)


_MARKERS = (object, abc.ABC, typing.Generic)  # bases that add no behaviour
_RECORDS = (types.SimpleNamespace, argparse.Namespace)
_NOT_COPIED = {"__dict__", "__weakref__", "__slots__", "__module__", "__doc__", "__qualname__"}
_NOT_COPIED |= {"__init_subclass__", "__abstractmethods__", "__orig_bases__"}
_WRITTEN_IN_PYTHON, _IMMUTABLE = 1 << 9, 1 << 8  # of a class's __flags__


def is_plain_class(kind: type) -> bool:
    """Whether all of an instance's state is in attributes, and all its behaviour in Python."""
    return type(kind) in (type, abc.ABCMeta) and all(
        base in (*_MARKERS, *_RECORDS)
        or (is_engine(base) and issubclass(base, Module | Optimizer))
        or (
            is_users(base)
            and base.__flags__ & (_WRITTEN_IN_PYTHON | _IMMUTABLE) == _WRITTEN_IN_PYTHON
            and vars(base).keys().isdisjoint({"__getattribute__", "__del__", "__new__"})
        )
        for base in kind.__mro__
    )


def copy_class(capture: Capture, kind: type) -> type:
    if kind in capture.classes:
        return capture.classes[kind]
    members: dict[str, Any] = {"_jit_original": kind}
    bases = [copy_class(capture, base) for base in kind.__bases__ if base in _parents(kind)]
    if kind in _RECORDS:
        bases = [_Attributes, ObjectCopy]
    else:
        for name, member in vars(kind).items():
            if name not in _NOT_COPIED and type(member) is not types.MemberDescriptorType:
                sets = hasattr(type(member), "__set__")
                members[name] = (DataMember if sets else Member)(capture, kind, name)
    if is_engine(kind):  # so that the engine's isinstance and super() work on the copy
        bases.insert(0, kind)
    elif kind not in _RECORDS:  # it could gain a special method, which is never looked up by name
        capture.guard(f"len({capture.refer(_space(kind), kind.__name__)}) == {len(vars(kind))}")
    if not any(issubclass(base, ObjectCopy) for base in bases):
        bases.append(ObjectCopy)
    copy = capture.classes[kind] = ClassCopy(kind.__name__, tuple(bases), members)
    local = capture.refer(kind, kind.__name__)
    capture.originals[id(copy)] = local

    def store(name: str, value: str) -> str:
        return f"setattr({local}, {name!r}, {value})"

    capture.holders.append(Holder(kind.__name__, dict(vars(copy)), lambda: vars(copy), store))
    return copy


def _parents(kind: type) -> list[type]:
    return [] if kind in _RECORDS else [base for base in kind.__bases__ if base not in _MARKERS]


def copy_object(capture: Capture, value: Any, local: str, label: str) -> Any:
    if isinstance(value, Optimizer) and value._joined:
        _ = value.state  # reading it gives each parameter its own state again
    if isinstance(value, Optimizer):
        capture.guard(f"{local}._joined is None or {local}.state")
    copy: Any = object.__new__(copy_class(capture, type(value)))
    if slots := _slots(type(value)):
        real, code = _attributes(value), f"{capture.refer(_attributes, 'attributes')}({local})"
    else:
        real, code = vars(value), f"{local}.__dict__"
    space = Namespace(capture, real, capture.load(code, f"{label}_vars"), f"{label}.")
    if slots:
        space.store = lambda name, x: (
            f"object.__setattr__({local}, {name!r}, {x})" if name in slots else None
        )
    if isinstance(value, Optimizer):
        space.state_names = ("_state", "_lr")
    object.__setattr__(copy, "__dict__", space)
    return copy


def _slots(kind: type) -> tuple[str, ...]:
    members = (item for base in filter(is_users, kind.__mro__) for item in vars(base).items())
    return tuple(name for name, x in members if type(x) is types.MemberDescriptorType)


def _attributes(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return getattr(value, "__dict__", {}) | slots


# Tensors


class TensorCopy(Tensor):
    """The copy of a leaf. It holds a tracer, and takes a traced index."""

    LAZY = ("_requires_grad", "_keeps_grad", "_grad", "_name", "_path")

    def __init__(self, capture: Capture, real: Tensor, local: str, source: Source) -> None:
        label, now = real.name or source.label, source.now or (lambda: self)
        code = f"{capture.refer(buffer.values_of, 'values_of')}({local})"
        values = buffer.values_of(real)
        place = Source(code, label, lambda: buffer.values_of(now()))
        self._first = capture.input(values, place, typed=True)
        self._first.read_only = True
        Node.__init__(self, self._first)
        for slot in self._slots():
            delattr(self, slot)
        self._parts = capture, real, local, label, now
        self._before: dict[str, Any] = {}
        self._replaced: list[Any] = []  # the values that it had at each `x.data = ...`
        holder = Holder(label, self._before, self._slots, lambda slot, x: f"{local}.{slot} = {x}")
        capture.holders.append(holder)

    def __getattr__(self, slot: str) -> Any:
        if slot not in self.LAZY:
            raise AttributeError(f"a Tensor has no attribute {slot}")
        capture, real, local, label, now = self._parts
        code = f"{local}.{slot}" if hasattr(Node, slot) else f"getattr({local}, {slot!r}, None)"
        source = Source(code, label + slot, lambda: getattr(now(), slot, None))
        self._before[slot] = capture.copy(getattr(real, slot, None), source)
        setattr(self, slot, self._before[slot])
        return self._before[slot]

    def _slots(self) -> dict[str, Any]:
        """Those of the lazy slots that have been read or set."""
        found = {}
        for slot in self.LAZY:
            with contextlib.suppress(AttributeError):
                found[slot] = object.__getattribute__(self, slot)
        return found

    def __getitem__(self, key: Any) -> Any:
        result, is_view = index(self, key)
        if is_view:
            self._parts[0].unlinked_views.append((result, result.out))
        return result

    def _set_data(self, values: Any) -> None:
        if values is not buffer.lent_array(self):
            self._replaced.append(buffer.values_of(self))
        vars(Tensor)["data"].fset(self, values)

    data = vars(Tensor)["data"].setter(_set_data)
