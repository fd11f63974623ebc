"""Copies of objects and of their classes, so that a method too finds only copies."""

from __future__ import annotations

import abc
import argparse
import inspect
import types
import typing
from typing import TYPE_CHECKING, Any

from ..joined import Joined, join
from ..nn import Module
from ..optim import Optimizer
from ..symbolic.expr import Untraceable
from .allowed import is_engine, is_users
from .guards import Source
from .namespaces import Holder, Namespace

if TYPE_CHECKING:
    from .capture import Capture


class ClassCopy(type):
    """The copy of a class. It has the copies of its bases, and the real one if that is ours."""

    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(_original(value.__class__), _original(cls))

    def __repr__(cls) -> str:
        return repr(_original(cls))


def _original(kind: type) -> type:
    original: type = vars(kind).get("_jit_original", kind)
    return original


class ObjectCopy:
    """The base of every class's copy."""

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("__") and not _is_internal(type(self), name):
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
    """An attribute of a class's copy, which is copied when it is looked up."""

    def __init__(self, capture: Capture, kind: type, name: str) -> None:
        self.capture, self.kind, self.name = capture, kind, name
        self.copies: dict[type, Any] = {}  # by the class through which it was found

    def look_up(self, owner: type) -> Any:
        """The copy, guarded so that no class between `owner` and this one overrides it."""
        capture, name, real = self.capture, self.name, vars(self.kind)[self.name]
        label, copy = f"{self.kind.__name__}.{name}", capture.classes[self.kind]
        if name in ("__getattr__", "__exit__") and not is_engine(self.kind):  # they catch errors
            raise capture.remember(Untraceable(f"it uses `{label}`"))
        if type(real) is types.FunctionType and getattr(owner, name) is real:
            return capture.copy(real, Source(f"{capture.refer(owner, 'cls')}.{name}", label))
        for below in owner.__mro__[: owner.__mro__.index(self.kind)]:
            if name not in vars(below):
                capture.guard(f"{name!r} not in {capture.refer(vars(below), below.__name__)}")
        code = f"{capture.refer(vars(self.kind), self.kind.__name__)}[{name!r}]"

        def now() -> Any:
            return value if vars(copy)[name] is self else vars(copy)[name]

        value: Any = capture.copy(real, Source(code, label, now))
        return value

    def value(self, owner: type) -> Any:
        if owner not in self.copies:
            self.copies[owner] = self.look_up(_original(owner))
        return self.copies[owner]

    def __get__(self, instance: Any, owner: type) -> Any:
        if self.kind is Module and instance is not None:
            self.capture.note_use(instance, self.name)
        value = self.value(owner)
        bind = getattr(type(value), "__get__", None)
        return bind(value, instance, owner) if bind else value


class DataMember(Member):
    """A member that also handles assignment, as a property does."""

    def __set__(self, instance: Any, value: Any) -> None:
        self.value(type(instance)).__set__(instance, value)


_MARKERS = (object, abc.ABC, typing.Generic)  # bases that add no behaviour
_RECORDS = (types.SimpleNamespace, argparse.Namespace)
_NOT_COPIED = {"__dict__", "__weakref__", "__slots__", "__module__", "__doc__", "__qualname__"}
_NOT_COPIED |= {"__init_subclass__", "__abstractmethods__", "__orig_bases__"}
_WRITTEN_IN_PYTHON, _IMMUTABLE = 1 << 9, 1 << 8  # of a class's __flags__


def is_plain_class(kind: type) -> bool:
    """Whether all of an instance's state is in attributes, and all its behaviour in Python."""
    return type(kind) in (type, abc.ABCMeta) and all(
        base in (*_MARKERS, types.SimpleNamespace, *argparse.Namespace.__mro__)
        or (is_engine(base) and issubclass(base, Module | Optimizer | Joined))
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
            if name in _NOT_COPIED or type(member) is types.MemberDescriptorType:
                continue
            if not _is_internal(kind, name):
                sets = hasattr(type(member), "__set__")
                members[name] = (DataMember if sets else Member)(capture, kind, name)
    if is_engine(kind):  # so that the engine's isinstance and super() work on the copy
        bases.insert(0, kind)
    if kind not in (*_RECORDS, Joined):
        _guard_members(capture, kind)
    if not any(issubclass(base, ObjectCopy) for base in bases):
        bases.append(ObjectCopy)
    copy = capture.classes[kind] = ClassCopy(kind.__name__, tuple(bases), members)
    if isinstance(kind, abc.ABCMeta):
        copy.__abstractmethods__ = kind.__abstractmethods__  # type: ignore[attr-defined]
        token = capture.refer(abc.get_cache_token, "registrations")  # which isinstance reads
        capture.guard(f"{token}() == {abc.get_cache_token()}")
    local = capture.refer(kind, kind.__name__)
    capture.originals[id(copy)] = local

    def store(name: str, value: str) -> str:
        return f"setattr({local}, {name!r}, {value})"

    capture.holders.append(Holder(kind.__name__, dict(vars(copy)), lambda: vars(copy), store))
    return copy


def _guard_members(capture: Capture, kind: type) -> None:
    """A class could gain a special method or a property, which Python finds without a look-up."""
    members = capture.refer(vars(kind), kind.__name__)
    if is_engine(kind):
        capture.guard(f"len({members}) == {len(vars(kind))}")
        return
    capture.guard(f"[*{members}] == {[*vars(kind)]}")
    for name, member in vars(kind).items():
        if not name.startswith("__") and not hasattr(type(member), "__get__"):
            capture.guard_type(member, Source(f"{members}[{name!r}]", name))


def _is_internal(kind: type, name: str) -> bool:
    """Whether this is a private method of the engine, which need not be watched for patches."""
    private = issubclass(kind, Joined) or (name.startswith("_") and not name.startswith("__"))
    method = inspect.getattr_static(kind, name, None) if private else None
    return type(method) is types.FunctionType and is_engine(method)


def _parents(kind: type) -> list[type]:
    return [] if kind in _RECORDS else [base for base in kind.__bases__ if base not in _MARKERS]


def copy_object(capture: Capture, value: Any, local: str, label: str) -> Any:
    copy: Any = object.__new__(copy_class(capture, type(value)))
    if slots := _slots(type(value)):
        real, code = _attributes(value), f"{capture.refer(_attributes, 'attributes')}({local})"
    else:
        real, code = vars(value), f"{local}.__dict__"
    if isinstance(value, Optimizer):
        real = real | {"_joined": _prepare_optimizer(capture, value, local)}
    space = Namespace(capture, real, capture.load(code, f"{label}_vars"), f"{label}.")
    if slots:
        space.store = lambda name, x: (
            f"object.__setattr__({local}, {name!r}, {x})" if name in slots else None
        )
    if isinstance(value, Optimizer | Joined):
        space.state_names = ("_state", "_lr", "state")
    if isinstance(value, Optimizer) and real["_joined"]:
        capture.joined.append(space)
    object.__setattr__(copy, "__dict__", space)
    return copy


def _prepare_optimizer(capture: Capture, optimizer: Optimizer, local: str) -> Joined | None:
    """Have each call find the state joined, as plain steps leave it, or else separate."""
    if capture.joins and (joined := optimizer._joined or _joined(optimizer)):
        join = f"{local}._joined = {capture.refer(_joined, 'joined')}({local})"
        capture.lines[f"if {local}._joined is None: {join}"] = None
        return joined
    capture.guard(f"{local}._joined is None or {local}.state")
    optimizer._separate()
    return None


def _joined(optimizer: Optimizer) -> Joined | None:
    moving = [p.requires_grad for p in optimizer.params]
    return join(optimizer.params, optimizer.state, moving) if optimizer._can_join() else None


def _slots(kind: type) -> tuple[str, ...]:
    members = (item for base in filter(is_users, kind.__mro__) for item in vars(base).items())
    return tuple(name for name, x in members if type(x) is types.MemberDescriptorType)


def _attributes(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return getattr(value, "__dict__", {}) | slots
