"""What a trace shares with the program, uncopied: the engine, NumPy's settings, ops and enums.

These must hold none of the user's code or state, before the trace, after it and on every call.
"""

import contextvars
import enum
import types
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ..ops import TABLE, Op, is_built_in
from ..symbolic.expr import Untraceable
from .allowed import is_engine, is_users
from .guards import Guards
from .namespaces import Namespace
from .tracer import errors_have_effects

_OP_ATTRIBUTES = vars(Op("example", np.positive, doc="An op with every attribute.")).keys()

# The context variables in which np.seterr keeps its settings. np.geterr takes far longer to read.
_ERROR_SETTINGS = contextvars.Context()
_ERROR_SETTINGS.run(np.seterr, all="ignore")


class Shared:
    """The objects whose attributes no guard reads, and to which no compiled call can assign."""

    def __init__(self) -> None:
        self.watched: dict[int, tuple[Any, str, dict[str, Any]]] = {}

    def watch(self, value: Any, label: str) -> None:
        attributes = getattr(value, "__dict__", None)
        if attributes is None or isinstance(attributes, Namespace) or id(value) in self.watched:
            return
        self.watched[id(value)] = value, label, dict(attributes)
        if isinstance(value, enum.EnumType):
            members: Any = value.__members__.values()
            for member in members:
                self.watch(member, label)
        if isinstance(value, Op | types.FunctionType):
            for name in attributes.keys() - _OP_ATTRIBUTES - {"__wrapped__"}:
                raise Untraceable(f"`{label}` has an attribute of yours, `{name}`")

    def refuse_changes(self) -> None:
        """Undo any assignment that the trace made to one of them, and raise Untraceable."""
        changed = None
        for value, label, before in self.watched.values():
            for name, now in [*vars(value).items()]:
                is_pythons = name[0] == name[-1] == "_"  # such as what a Flag caches
                if not is_pythons and (name not in before or before[name] is not now):
                    setattr(value, name, before[name]) if name in before else delattr(value, name)
                    changed = f"{label}.{name}"
        if changed:
            raise Untraceable(f"it assigns to `{changed}`")


def guard_engine(guards: Guards) -> None:
    """Guard NumPy's error settings and Tensor's methods, and refuse those that are the user's."""
    unchanged = [
        f"{guards.refer(setting.get, 'setting')}(None) is {guards.refer(setting.get(None), 'old')}"
        for setting in _ERROR_SETTINGS
    ]
    alike = f"{guards.refer(errors_have_effects, 'have_effects')}() is {errors_have_effects()}"
    guards.guard(f"{' and '.join(unchanged) or False} or {alike}")
    members = vars(Tensor).values()
    guards.guard(f"[*{guards.refer(members, 'members')}] == {guards.refer([*members], 'old')}")
    for base in Tensor.__mro__[:-1]:
        for name, member in vars(base).items():
            part = getattr(member, "fget", member)
            if isinstance(part, types.FunctionType):
                is_ours = not is_users(part)
            else:
                is_slot = isinstance(part, types.MemberDescriptorType)
                is_ours = is_slot or name.startswith("__") or is_engine(type(part))
            if not is_ours:
                raise Untraceable(f"`Tensor.{name}` has been patched")
    for op in dict.values(TABLE):  # those that are loaded
        for part in op.forward, op.backward, *(op.vjps or ()):
            if isinstance(part, types.FunctionType) and is_users(part):
                raise Untraceable(f"`{op.name}` has been patched")


def guard_ops(guards: Guards) -> None:
    """Guard that the built-in ops that the trace applied keep their functions and rules."""
    ops = [op for op in dict.fromkeys(x.op for x in guards.tape.steps) if op and is_built_in(op)]
    names = [guards.refer(op, op.name) for op in ops]
    parts = ", ".join(f"{op}.forward, {op}.backward, {op}.vjps" for op in names)
    old = [part for op in ops for part in (op.forward, op.backward, op.vjps and [*op.vjps])]
    guards.guard(f"[{parts}] == {guards.refer(old, 'old')}")
